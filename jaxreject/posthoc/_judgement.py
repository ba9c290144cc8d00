"""Whether new labelled rows bear out what a rule promised."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray
from scipy import special

from jaxreject.metrics import mean_interval

Verdict = Literal["holds", "unclear", "broken"]

# A rule that keeps its promises is called broken with at most this chance: half for the new rows'
# luck, and half for that of the rows that it was fitted on.
_ALARM = 0.05


class Promise(NamedTuple):
    """That the mean of what `values` are drawn from is at most, or at least, `target`.

    Attributes:
        limit: What it may reach before it is broken, if that is past the target.
        fitted_on: For a promise that holds on average over the fit's rows, their number.
        span: The least and the most that a value can be.
    """

    name: str
    values: NDArray[Any]
    target: float | None = None
    at_most: bool = True
    class_index: int | None = None
    limit: float | None = None
    fitted_on: int | None = None
    span: tuple[float, float] = (0, 1)


class Check(NamedTuple):
    """One promise of a rule, on new rows.

    Attributes:
        name: The figure, in words.
        class_index: The class that it is for, if it is for one.
        rows: How many rows bear on it.
        value: The figure on those rows, or None without any.
        low: The lower end of its interval. All of a judgement's intervals hold together at 95%.
        high: The upper end.
        at_most: Whether the figure should be at most the target, and not at least.
        target: What was asked for, or None if nothing was promised.
        limit: The target, eased by its own uncertainty. A guarantee on average lets one fitted
            rule fall a little short.
        verdict: "holds" if the interval is within the target, "broken" if it is past the limit,
            and else "unclear".
    """

    name: str
    class_index: int | None
    rows: int
    value: float | None
    low: float
    high: float
    at_most: bool
    target: float | None
    limit: float | None
    verdict: Verdict


class Judgement(NamedTuple):
    """What new rows say of a rule.

    Attributes:
        verdict: "broken" if any check is, "holds" if all do, and else "unclear".
        checks: One for each promise.
    """

    verdict: Verdict
    checks: tuple[Check, ...]


def _limit(promise: Promise, tail: float) -> float | None:
    if promise.target is None or promise.fitted_on is None:
        return promise.target if promise.limit is None else promise.limit
    # A threshold with this many of n + 1 ranks beyond it has a beta-distributed share beyond it.
    ranks = promise.fitted_on + 1
    beyond = ranks * (promise.target if promise.at_most else 1 - promise.target)
    share = float(special.betaincinv(beyond, ranks - beyond, 1 - tail))
    if promise.at_most:
        return max(share, promise.target)
    return min(1 - share, promise.target)


def _check(promise: Promise, tail: float, repeats: float) -> Check:
    values, target, limit = promise.values, promise.target, _limit(promise, tail)
    low, high = mean_interval(values, promise.span, tail, repeats=repeats)
    verdict: Verdict = "unclear"
    if target is not None and limit is not None:
        holds = high <= target if promise.at_most else low >= target
        broken = low > limit if promise.at_most else high < limit
        verdict = "holds" if holds else "broken" if broken else "unclear"
    value = float(values.mean()) if values.size else None
    seen = promise.name, promise.class_index, values.size, value, low, high
    return Check(*seen, promise.at_most, promise.target, limit, verdict)


def judgement(promises: Sequence[Promise], repeats: float = 1.0) -> Judgement:
    """The promises share the chance of a false alarm equally (Bonferroni)."""
    checks = tuple(_check(promise, _ALARM / 2 / len(promises), repeats) for promise in promises)
    verdicts = {check.verdict for check in checks}
    if "broken" in verdicts:
        return Judgement("broken", checks)
    return Judgement("holds" if verdicts == {"holds"} else "unclear", checks)
