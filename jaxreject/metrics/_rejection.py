"""How well a classifier with a reject option does."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject import _checks
from jaxreject.decisions import REJECT
from jaxreject.metrics import _inputs

_DECISION = _checks.Interval(REJECT, np.inf, "[)", "A decision is a class index, or REJECT (-1).")
_LABEL = _checks.Interval(0, np.inf, "[)", "Leave out padding and unlabelled rows.")


def _indices(name: str, value: ArrayLike, interval: _checks.Interval) -> NDArray[Any]:
    array = _inputs.numbers(name, value)
    _checks.integers(name, array)
    interval.check(name, array)
    return array


def _outcomes(decisions: ArrayLike, labels: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    """Which examples were rejected, and which were answered wrongly."""
    decisions = _indices("decisions", decisions, _DECISION)
    labels = _indices("labels", labels, _LABEL)
    _checks.shape("labels", labels, decisions.shape, meaning="one for each decision")
    rejected = decisions == REJECT
    return rejected, ~rejected & (decisions != labels)


def zero_one_c(decisions: ArrayLike, labels: ArrayLike, *, cost: ArrayLike) -> float:
    """The 0-1-c risk: the mean of 0 for a right answer, 1 for a wrong one and `cost` for none.

    `cost` is one number, or one for each example.

    Example:
        >>> zero_one_c([0, 1, REJECT, REJECT], [0, 0, 1, 1], cost=0.25)
        0.375
    """
    rejected, wrong = _outcomes(decisions, labels)
    cost = _checks.cost_shape(cost, rejected.shape)
    _checks.COST.check("cost", cost)
    return float(np.mean(np.where(rejected, np.asarray(cost, np.float64), wrong)))


def rejection_rate(decisions: ArrayLike) -> float:
    """The share of examples that were rejected: one minus the coverage."""
    return float(np.mean(_indices("decisions", decisions, _DECISION) == REJECT))


def accepted_error(decisions: ArrayLike, labels: ArrayLike) -> float:
    """The error rate among the examples that were answered, or NaN if none was."""
    rejected, wrong = _outcomes(decisions, labels)
    return float("nan") if rejected.all() else float(wrong.sum() / (~rejected).sum())


class RiskCoverage(NamedTuple):
    """One point for each distinct confidence, from the most confident down.

    Attributes:
        threshold: The lowest confidence that is answered.
        coverage: The share of examples at or above it.
        risk: The error rate among those.
    """

    threshold: NDArray[Any]
    coverage: NDArray[np.float64]
    risk: NDArray[np.float64]


def risk_coverage(confidence: ArrayLike, errors: ArrayLike) -> RiskCoverage:
    """The error rate against the share answered, as a threshold on the confidence falls.

    Tied examples enter together, so the order of the rows does not matter.

    Args:
        confidence: Any score that is higher where the answer is likelier to be right.
        errors: The same shape, true where the model's best class is wrong.

    Example:
        >>> curve = risk_coverage([0.9, 0.6, 0.6, 0.8], [0, 1, 0, 0])
        >>> print(curve.coverage, curve.risk)
        [0.25 0.5  1.  ] [0.   0.   0.25]
    """
    confidence, errors = _inputs.numbers("confidence", confidence), _inputs.flags("errors", errors)
    _checks.shape("errors", errors, confidence.shape, meaning="one for each confidence")
    # Two plain sorts are several times faster than one argsort and its gathers.
    ranked, ranked_errors = np.sort(confidence, axis=None), np.sort(confidence[errors])
    starts = np.flatnonzero(np.append(True, ranked[1:] != ranked[:-1]))
    threshold, answered = ranked[starts], ranked.size - starts
    wrong = ranked_errors.size - np.searchsorted(ranked_errors, threshold)
    return RiskCoverage(threshold[::-1], (answered / ranked.size)[::-1], (wrong / answered)[::-1])
