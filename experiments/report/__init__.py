"""`python -m experiments.report` turns the results into the docs' tables."""
