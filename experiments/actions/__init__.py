"""`python -m experiments.actions` measures deferral to real people, and abstention per label."""
