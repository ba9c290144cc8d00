"""How well a classifier with a reject option does."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject import _checks
from jaxreject.decisions import REJECT
from jaxreject.metrics import _inputs

DECISION = _checks.Interval(REJECT, np.inf, "[)", "A decision is a class index, or REJECT (-1).")
LABEL = _checks.Interval(0, np.inf, "[)", "Leave out padding and unlabelled rows.")
_RESAMPLES = 2000


def _indices(name: str, value: ArrayLike, interval: _checks.Interval) -> NDArray[Any]:
    array = _inputs.checked_numbers(name, value)
    _checks.integers(name, array)
    interval.check(name, array)
    return array


def _outcomes(decisions: ArrayLike, labels: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    """Which examples were rejected, and which were answered wrongly."""
    decisions = _indices("decisions", decisions, DECISION)
    labels = _indices("labels", labels, LABEL)
    _checks.shape("labels", labels, decisions.shape, meaning="one for each decision")
    rejected = decisions == REJECT
    return rejected, ~rejected & (decisions != labels)


def _costs_paid(decisions: ArrayLike, labels: ArrayLike, cost: ArrayLike) -> NDArray[np.float64]:
    rejected, wrong = _outcomes(decisions, labels)
    cost = _checks.cost_shape(cost, rejected.shape)
    _checks.COST.check("cost", cost)
    return np.where(rejected, np.asarray(cost, np.float64), wrong)


def zero_one_c(decisions: ArrayLike, labels: ArrayLike, *, cost: ArrayLike) -> float:
    """The 0-1-c risk: the mean of 0 for a right answer, 1 for a wrong one and `cost` for none.

    `cost` is one number, or one for each example.

    Examples:
        >>> zero_one_c([0, 1, REJECT, REJECT], [0, 0, 1, 1], cost=0.25)
        0.375
    """
    return float(np.mean(_costs_paid(decisions, labels, cost)))


def zero_one_c_interval(
    decisions: ArrayLike, labels: ArrayLike, *, cost: ArrayLike, level: float = 0.95, seed: int = 0
) -> tuple[float, float]:
    """A percentile bootstrap interval for `zero_one_c`, over the draw of these examples.

    It says nothing of how the risk varies between training runs, and it is too narrow when there
    are only a few mistakes.
    """
    _checks.Interval(0, 1, "()").check("level", level)
    paid, counts = np.unique(_costs_paid(decisions, labels, cost), return_counts=True)
    # Resampling the counts of the distinct costs equals resampling the rows, in any order.
    rng, total = np.random.default_rng(seed), counts.sum()
    means = [rng.multinomial(total, counts / total) @ paid / total for _ in range(_RESAMPLES)]
    low, high = np.quantile(means, [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)


def rejection_rate(decisions: ArrayLike) -> float:
    """The share of examples that were rejected: one minus the coverage."""
    return float(np.mean(_indices("decisions", decisions, DECISION) == REJECT))


def accepted_error(decisions: ArrayLike, labels: ArrayLike) -> float:
    """The error rate among the examples that were answered, or NaN if none was."""
    rejected, wrong = _outcomes(decisions, labels)
    return float("nan") if rejected.all() else float(wrong.sum() / (~rejected).sum())
