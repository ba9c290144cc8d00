"""The scikit-learn face."""

from jaxreject.estimators._classifier import AbstainingClassifier

__all__ = ["AbstainingClassifier"]
