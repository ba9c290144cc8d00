"""The goals' guarantees by simulation, and calibration beside scikit-learn's."""
