"""Metrics for selective classification, calibration and ranking. Rates are fractions of 1."""

from jaxreject.metrics._calibration import (
    Bins,
    CalibrationErrors,
    brier_score,
    calibration_errors,
    calibration_noise_floor,
    log_loss,
    smooth_ece,
    top_label,
    top_label_calibration_errors,
)
from jaxreject.metrics._inputs import checked_mask as checked_mask
from jaxreject.metrics._inputs import checked_numbers as checked_numbers
from jaxreject.metrics._ranking import (
    RiskCoverage,
    augrc,
    aurc,
    average_precision,
    mean_average_precision,
    risk_coverage,
)
from jaxreject.metrics._rejection import (
    accepted_error,
    expected_cost,
    rejection_rate,
    zero_one_c,
    zero_one_c_interval,
)
from jaxreject.metrics._rejection import mean_interval as mean_interval
from jaxreject.metrics._streaming import CalibrationState, RejectionFigures, RejectionState
from jaxreject.metrics._top_k import calibration_at_k, precision_at_k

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
    "calibration_at_k",
    "calibration_errors",
    "calibration_noise_floor",
    "expected_cost",
    "log_loss",
    "mean_average_precision",
    "precision_at_k",
    "rejection_rate",
    "risk_coverage",
    "smooth_ece",
    "top_label",
    "top_label_calibration_errors",
    "zero_one_c",
    "zero_one_c_interval",
]
