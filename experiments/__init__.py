"""Benchmarks and experiments. They call the library, and are no part of the package."""
