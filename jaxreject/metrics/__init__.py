"""Metrics, as fractions. They take NumPy, JAX or anything else that `np.asarray` takes."""

from jaxreject.metrics._rejection import (
    RiskCoverage,
    accepted_error,
    rejection_rate,
    risk_coverage,
    zero_one_c,
)

__all__ = ["RiskCoverage", "accepted_error", "rejection_rate", "risk_coverage", "zero_one_c"]
