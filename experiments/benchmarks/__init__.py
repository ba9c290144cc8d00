"""Speed, as ratios to peers measured in the same run. docs/benchmarks.md has the figures."""
