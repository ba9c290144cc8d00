"""A classifier's test figures, beside those of simpler ways to read the same network."""

import math
from typing import Any

from numpy.typing import ArrayLike, NDArray

from jaxreject import metrics, posthoc
from jaxreject.data import Splits
from jaxreject.methods import Method
from jaxreject.training import Classifier

Figures = dict[str, float | None]


def figures(decisions: ArrayLike, labels: ArrayLike, cost: float) -> Figures:
    """The three figures of a row of results. An undefined one is None, JSON's null."""
    error = metrics.accepted_error(decisions, labels)
    return {
        "zero_one_c": metrics.zero_one_c(decisions, labels, cost=cost),
        "rejection_rate": metrics.rejection_rate(decisions),
        "accepted_error": None if math.isnan(error) else error,
    }


def baselines(
    classifier: Classifier, method: Method, splits: Splits, test_logits: NDArray[Any]
) -> dict[str, Figures]:
    """Never abstaining, and thresholding where the network has probabilities."""
    decisions = {"never_abstain": classifier.rule.best_class(test_logits)}
    if method.has_probabilities and not method.reject_outputs:
        decisions["thresholding"] = posthoc.CostRule(method.cost)(test_logits)
    elif method.has_probabilities and splits.validation is not None:
        # A surrogate's softmax is a power of the posterior, so it is never offered uncalibrated.
        classes = slice(splits.train.num_classes)
        held_out = classifier.logits(splits.validation)[:, classes]
        temperature = posthoc.fit_temperature(held_out, splits.validation.labels)
        rule = posthoc.CostRule(method.cost, temperature)
        decisions["scaled_thresholding"] = rule(test_logits[:, classes])
    return {name: figures(d, splits.test.labels, method.cost) for name, d in decisions.items()}
