"""Tables and plots. Nothing else in the library draws."""

from jaxreject.reports._comparison import comparison as comparison
from jaxreject.reports._page import Page as Page
from jaxreject.reports._page import page as page
from jaxreject.reports._plots import BLUE as BLUE
from jaxreject.reports._plots import GREY as GREY
from jaxreject.reports._plots import ORANGE as ORANGE
from jaxreject.reports._plots import RED as RED
from jaxreject.reports._plots import (
    learning_curve,
    rejections_per_class,
    reliability_diagrams,
    risk_against_coverage,
)
from jaxreject.reports._plots import new_figure as new_figure
from jaxreject.reports._ranking import Ranking as Ranking
from jaxreject.reports._terminal import print_parts as print_parts
from jaxreject.reports._verification import consistency_gaps, loss_curves, properness_curves

__all__ = [
    "consistency_gaps",
    "learning_curve",
    "loss_curves",
    "properness_curves",
    "rejections_per_class",
    "reliability_diagrams",
    "risk_against_coverage",
]
