"""Matplotlib figures of training, calibration and verification, and the text of the reports."""

from jaxreject.reports._comparison_table import ComparisonTable as ComparisonTable
from jaxreject.reports._figures import Predictions as Predictions
from jaxreject.reports._figures import TopClasses as TopClasses
from jaxreject.reports._findings import class_mismatch as class_mismatch
from jaxreject.reports._findings import doubts as doubts
from jaxreject.reports._findings import fit_warnings as fit_warnings
from jaxreject.reports._findings import label_mismatch as label_mismatch
from jaxreject.reports._findings import mismatch as mismatch
from jaxreject.reports._findings import rule_gains_nothing as rule_gains_nothing
from jaxreject.reports._findings import training_gains_nothing as training_gains_nothing
from jaxreject.reports._plots import BLUE as BLUE
from jaxreject.reports._plots import GREY as GREY
from jaxreject.reports._plots import ORANGE as ORANGE
from jaxreject.reports._plots import RED as RED
from jaxreject.reports._plots import comparison as comparison
from jaxreject.reports._plots import (
    learning_curve,
    rejections_per_class,
    reliability_diagrams,
    risk_against_coverage,
)
from jaxreject.reports._plots import new_figure as new_figure
from jaxreject.reports._render import Page as Page
from jaxreject.reports._render import print_parts as print_parts
from jaxreject.reports._report import Report as Report
from jaxreject.reports._report import build_report as build_report
from jaxreject.reports._report import headline as headline
from jaxreject.reports._report import learning_section as learning_section
from jaxreject.reports._report import name_of as name_of
from jaxreject.reports._verification import (
    consistency_gaps,
    decision_simplex,
    loss_curves,
    properness_curves,
)
from jaxreject.reports._wording import describe_goal as describe_goal
from jaxreject.reports._wording import describe_risk as describe_risk

__all__ = [
    "consistency_gaps",
    "decision_simplex",
    "learning_curve",
    "loss_curves",
    "properness_curves",
    "rejections_per_class",
    "reliability_diagrams",
    "risk_against_coverage",
]
