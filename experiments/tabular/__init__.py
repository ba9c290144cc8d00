"""The default for tables and text, beside scikit-learn."""
