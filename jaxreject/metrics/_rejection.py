"""How well a classifier with a reject option, or any other actions, does, and how sure that is."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from jaxreject import _checks, costs
from jaxreject.decisions import REJECT
from jaxreject.metrics import _inputs

DECISION = _checks.Interval(REJECT, np.inf, "[)", "A decision is a class index, or REJECT (-1).")
LABEL = _checks.Interval(0, np.inf, "[)", "Leave out padding and unlabelled rows with `where`.")


def _upper_end(shares: NDArray[Any], tail: float, repeats: float) -> float:
    """Gaffke's (2005) bound on a mean in [0, 1], through the beta with the same two moments.

    It weighs the values, and one more of 1, by a flat Dirichlet draw. For values of 0 and 1 that
    is exactly Clopper and Pearson's bound.
    """
    values, weights = np.append(shares, 1.0), np.append(np.full(shares.size, 1 / repeats), 1)
    mean = np.average(values, weights=weights)
    variance = np.average(np.square(values - mean), weights=weights) / (weights.sum() + 1)
    if values.min() == 1 or variance <= 0:
        return 1.0
    size = mean * (1 - mean) / variance - 1
    return float(special.betaincinv(mean * size, (1 - mean) * size, 1 - tail))


def mean_interval(
    values: NDArray[Any],
    span: tuple[float, float] = (0, 1),
    tail: float = 0.025,
    *,
    repeats: float = 1.0,
) -> tuple[float, float]:
    """The interval that every report, verdict and metric gives for a mean of values within `span`.

    Each end is wrong with a chance of `tail`. Every `repeats` values count as one independent
    draw.
    """
    values = np.asarray(values, np.float64)
    least = float(values.min(initial=span[0]))  # A weighted value may lie outside the span.
    width = float(values.max(initial=span[1])) - least or 1.0
    shares = (values - least) / width
    low, high = 1 - _upper_end(1 - shares, tail, repeats), _upper_end(shares, tail, repeats)
    return least + width * low, least + width * high


def _indices(
    name: str, value: ArrayLike, interval: _checks.Interval, known: _inputs.Mask
) -> NDArray[Any]:
    array = _inputs.kept(_inputs.checked_numbers(name, value, known), known)
    _checks.integers(name, array)
    interval.check(name, array)
    return array


def _outcomes(
    decisions: ArrayLike, labels: ArrayLike, known: _inputs.Mask
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Which of the unmasked examples were rejected, and which were answered wrongly."""
    answers = _indices("decisions", decisions, DECISION, known)
    labels = _checks.as_numpy(labels)
    _checks.shape("labels", labels, np.shape(decisions), meaning="one for each decision")
    rejected = answers == REJECT
    return rejected, ~rejected & (answers != _indices("labels", labels, LABEL, known))


def _costs_paid(
    decisions: ArrayLike, labels: ArrayLike, cost: ArrayLike, where: ArrayLike | None
) -> NDArray[np.float64]:
    decisions = _checks.as_numpy(decisions)
    known = _inputs.full_mask(where, "decisions", decisions)
    rejected, wrong = _outcomes(decisions, labels, known)
    price = _checks.cost_shape(cost, decisions.shape)
    if price.ndim:
        price = _inputs.kept(price, known)
    _checks.COST.check("cost", price)
    return np.where(rejected, np.asarray(price, np.float64), wrong)


def zero_one_c(
    decisions: ArrayLike, labels: ArrayLike, *, cost: ArrayLike, where: ArrayLike | None = None
) -> float:
    r"""The 0-1-c risk: the mean cost of the decisions $d_i$, where rejecting costs $c_i$.

    $$
    \frac{1}{n} \sum_i \begin{cases}
    c_i & \text{if } d_i \text{ rejects} \\
    [d_i \ne y_i] & \text{otherwise}
    \end{cases}
    $$

    `cost` is one number, or one for each example. Here and in the other rejection metrics, `where`
    is shaped like the decisions, and false for examples to leave out, whatever they hold.

    Examples:
        >>> zero_one_c([0, 1, REJECT, REJECT], [0, 0, 1, 1], cost=0.25)
        0.375
    """
    return float(np.mean(_costs_paid(decisions, labels, cost, where)))


def zero_one_c_interval(
    decisions: ArrayLike,
    labels: ArrayLike,
    *,
    cost: ArrayLike,
    level: float = 0.95,
    seed: int = 0,
    where: ArrayLike | None = None,
) -> tuple[float, float]:
    """A confidence interval for the 0-1-c risk, which reflects the sampling of the examples.

    It is the Clopper-Pearson interval if every cost is 0 or 1, and otherwise approximates the bound
    of Gaffke (2005), so it allows for mistakes that the sample happens to lack. It does not cover
    variation between training runs. It is deterministic, so `seed` has no effect.
    """
    _checks.Interval(0, 1, "()").check("level", level)
    return mean_interval(_costs_paid(decisions, labels, cost, where).ravel(), tail=(1 - level) / 2)


def rejection_rate(decisions: ArrayLike, *, where: ArrayLike | None = None) -> float:
    """The share of examples that were rejected: one minus the coverage."""
    known = _inputs.full_mask(where, "decisions", decisions)
    return float(np.mean(_indices("decisions", decisions, DECISION, known) == REJECT))


def accepted_error(
    decisions: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> float:
    """The selective risk: the error rate on accepted examples, or NaN if there are none."""
    rejected, wrong = _outcomes(decisions, labels, _inputs.full_mask(where, "decisions", decisions))
    return float("nan") if rejected.all() else float(wrong.sum() / (~rejected).sum())


def expected_cost(
    actions: ArrayLike, labels: ArrayLike, *, table: ArrayLike, where: ArrayLike | None = None
) -> float:
    r"""The mean cost of the actions $a_i$ under a cost matrix $C$.

    $$
    \frac{1}{n} \sum_i C_{y_i a_i}
    $$

    Args:
        actions: Columns of the table. `REJECT` is the last.
        labels: The same shape, rows of the table.
        table: `[K, A]`, the finite cost of each action under each true class.
        where: The same shape, false for examples to leave out, whatever they hold.

    Examples:
        >>> expected_cost([0, 0, 1, REJECT], [0, 1, 1, 1], table=[[0, 1, 2], [10, 0, 2]])
        3.0
    """
    paid, actions, labels = costs.checked_table(table), *map(_checks.as_numpy, (actions, labels))
    _checks.shape("labels", labels, actions.shape, meaning="one for each action")
    known = _inputs.full_mask(where, "actions", actions)
    rows = _checks.Interval(0, paid.shape[0], "[)", f"A label is a row of `table`. {LABEL.advice}")
    advice = "An action is a column of `table`, or REJECT (-1) for the last."
    columns = _checks.Interval(REJECT, paid.shape[1], "[)", advice)
    cells = _indices("labels", labels, rows, known), _indices("actions", actions, columns, known)
    return float(np.mean(paid[cells]))
