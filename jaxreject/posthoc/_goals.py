"""The table of goals: from a user's options to one, and to a stored file and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxreject._errors import InputError
from jaxreject.posthoc._cost import Cost
from jaxreject.posthoc._goal import Goal
from jaxreject.posthoc._risk import FRACTION, ErrorBudget

_GOALS: dict[str, type[Goal]] = {goal.name: goal for goal in (Goal, Cost, ErrorBudget)}


def asked_goal(
    *, cost: float | None, max_risk: float | None, delta: float, cost_column: str | None
) -> Goal | None:
    """The one goal that these options state, if they state any."""
    flags = {"--cost": cost, "--max-risk": max_risk, "--cost-column": cost_column}
    if len(given := [flag for flag, value in flags.items() if value is not None]) > 1:
        raise InputError(f"{' and '.join(given)} each say when to abstain. Give one of them.")
    FRACTION.check("delta", delta)
    if max_risk is not None:
        return ErrorBudget(max_risk, delta)
    return Cost(cost) if given else None


def goal_to_json(goal: Goal) -> dict[str, Any]:
    """Its name under `goal`, and every goal's fields, with None for those of the others."""
    fields = (field.name for other in _GOALS.values() for field in dataclasses.fields(other))
    return {"goal": goal.name, **dict.fromkeys(fields), **dataclasses.asdict(goal)}


def goal_from_json(record: Mapping[str, Any]) -> Goal:
    goal = _GOALS[record["goal"]]
    return goal(**{field.name: record[field.name] for field in dataclasses.fields(goal)})
