"""`python -m experiments.runner CONFIG` trains a config's cells and records their results."""
