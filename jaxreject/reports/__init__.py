"""Tables and plots. Nothing else in the library draws."""

from jaxreject.reports._plots import learning_curve, rejections_per_class, risk_against_coverage

__all__ = ["learning_curve", "rejections_per_class", "risk_against_coverage"]
