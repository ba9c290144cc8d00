"""Tables and plots. Nothing else in the library draws."""

from jaxreject.reports._plots import (
    learning_curve,
    rejections_per_class,
    reliability_diagrams,
    risk_against_coverage,
)
from jaxreject.reports._verification import consistency_gaps, properness_curves

__all__ = [
    "consistency_gaps",
    "learning_curve",
    "properness_curves",
    "rejections_per_class",
    "reliability_diagrams",
    "risk_against_coverage",
]
