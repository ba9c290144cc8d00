"""Metrics, as fractions. They take NumPy, JAX or anything else that `np.asarray` takes."""

from jaxreject.metrics._calibration import (
    Bins,
    CalibrationErrors,
    calibration_errors,
    calibration_noise_floor,
    top_label,
    top_label_calibration_errors,
)
from jaxreject.metrics._coverage import RiskCoverage, augrc, aurc, risk_coverage
from jaxreject.metrics._inputs import checked_mask as checked_mask
from jaxreject.metrics._inputs import checked_numbers as checked_numbers
from jaxreject.metrics._intervals import mean_interval as mean_interval
from jaxreject.metrics._ranking import average_precision, mean_average_precision
from jaxreject.metrics._rejection import (
    accepted_error,
    expected_cost,
    rejection_rate,
    zero_one_c,
    zero_one_c_interval,
)
from jaxreject.metrics._scores import brier_score, log_loss
from jaxreject.metrics._smooth import smooth_ece
from jaxreject.metrics._streaming import CalibrationState, RejectionFigures, RejectionState

__all__ = [
    "Bins",
    "CalibrationErrors",
    "CalibrationState",
    "RejectionFigures",
    "RejectionState",
    "RiskCoverage",
    "accepted_error",
    "augrc",
    "aurc",
    "average_precision",
    "brier_score",
    "calibration_errors",
    "calibration_noise_floor",
    "expected_cost",
    "log_loss",
    "mean_average_precision",
    "rejection_rate",
    "risk_coverage",
    "smooth_ece",
    "top_label",
    "top_label_calibration_errors",
    "zero_one_c",
    "zero_one_c_interval",
]
