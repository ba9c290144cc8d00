"""The sentences that open a report, and those that say whether a goal holds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject._tasks._report import Table
from jaxreject.posthoc import Check, Goal, Judgement, Rows, interval_on

Show = Callable[[float], str]

_MOST_CHECKS = 10
_FINDINGS = {
    "holds": "agree with it",
    "unclear": "are too few to confirm or contradict it",
    "broken": "show that it is broken",
}

# The kinds of split that give a guarantee. "time" and "stratified" give none.
GUARANTEED_FOR = {
    "rows": "data like the rows that the rule was fitted on",
    "copies": "a new distinct row of such data",
    "groups": "a random row of a new group of such data",
}


def share(fraction: float) -> str:
    return f"{fraction:.2%}"


def does(goal: Goal, what: str) -> str:
    """What the rule does for its goal."""
    return f"{goal.wording[0].upper()}{goal.wording[1:]}, the rule {what}."


def gains(
    rows: Rows,
    paid: NDArray[Any],
    others: Mapping[str, NDArray[Any]],
    measure: str,
    show: Show,
    step: float,
) -> list[str]:
    """What a rule saves over `others`, and how sure that is, from each row's cost.

    `step` is the most by which two costs of one row can differ.
    """
    against = " and ".join(f"{show(other.mean())} for {name}" for name, other in others.items())
    name = min(others, key=lambda name: others[name].mean())
    saved = others[name] - paid
    low, high = interval_on(rows, saved, (-step, step))
    finding = "a clear gain" if low > 0 else "a clear loss" if high < 0 else "within chance"
    best = f"{name}, the cheaper of those," if len(others) > 1 else name
    return [
        f"{measure} is {show(paid.mean())}, against {against}.",
        f"Beside {best} it saves {show(saved.mean())}, which is {finding}: a 95% interval is "
        f"{show(low)} to {show(high)}.",
    ]


def _by_urgency(checks: Sequence[Check]) -> list[Check]:
    """The broken first, and among equals those that are furthest past their targets."""

    def urgency(check: Check) -> tuple[int, float]:
        excess = -np.inf if check.value is None else check.value - (check.target or 0)
        sign = 1 if check.at_most or check.value is None else -1
        return list(_FINDINGS).index(check.verdict), sign * excess

    return sorted(checks, key=urgency, reverse=True)


def _target(check: Check, show: Show) -> str:
    side = "at most" if check.at_most else "at least"
    if check.target is None or check.limit is None:
        return "none"
    eased = f" ({show(check.limit)} allowing for chance)" * (
        show(check.limit) != show(check.target)
    )
    return f"{side} {show(check.target)}{eased}"


def _measured(judgement: Judgement, show: Show) -> str:
    check = _by_urgency(judgement.checks)[0]
    if check.value is None:
        return f"no row shows the {check.name}"
    name = check.name + "," * ("," in check.name)
    return (
        f"the {name} is {show(check.value)} (95% interval {show(check.low)} to "
        f"{show(check.high)}), where the goal is {_target(check, show)}"
    )


def assurance(goal: Goal, judgement: Judgement, split: str | None) -> str:
    """How sure a goal is that comes with a guarantee, given the kind of `split` behind it."""
    found = f"{_FINDINGS[judgement.verdict]}: {_measured(judgement, share)}."
    if (scope := GUARANTEED_FOR.get(split or "rows")) is None:
        return f"As to the goal, these examples {found}"
    delta = vars(goal).get("delta")
    how = "on average" if delta is None else f"with {100 - 100 * delta:g}% confidence"
    return f"The goal is guaranteed {how} for {scope}, and these examples {found}"


def caveat(goal: Goal, split: str | None) -> list[str]:
    """What the figures of this kind of split do not show."""
    if split == "time":
        return [
            "This is a backtest on the latest rows. It promises nothing for later periods, which "
            "may differ from those."
        ]
    if not goal.needs_fresh_rows:
        return []
    if split == "stratified":
        return [
            "An earlier release split these rows by class, with no regard for copies, groups or "
            "time, so nothing is promised for new rows. For that, train in a new folder."
        ]
    if split in ("groups", "copies"):
        unit = "group" if split == "groups" else "set of copies"
        return [
            f"One row of each held-out {unit} counts, so this does not cover a stream in which a "
            f"large {unit} weighs more."
        ]
    return []


def verdict(judgement: Judgement, show: Show) -> list[str | Table]:
    """Whether the goal still holds, and the checks that say so."""
    if not judgement.checks or all(check.target is None for check in judgement.checks):
        return ["This rule has no goal, so there is none to break."]
    heading = {
        "holds": "The goal holds",
        "unclear": "The goal is not clearly broken, and not clearly kept",
        "broken": "The goal is broken",
    }[judgement.verdict]
    rows = [
        [
            check.name,
            f"{check.rows:,}",
            "n/a" if check.value is None else show(check.value),
            f"{show(check.low)} to {show(check.high)}",
            _target(check, show),
            check.verdict,
        ]
        for check in _by_urgency(judgement.checks)[:_MOST_CHECKS]
    ]
    some = (
        f"The {len(rows)} worst of {len(judgement.checks):,} checks, whose intervals hold together"
    )
    return [
        f"{heading}: {_measured(judgement, show)}.",
        Table(
            some if len(rows) < len(judgement.checks) else "Checks of the goal",
            ["", "rows", "found", "95% interval", "goal", "verdict"],
            rows,
        ),
    ]
