"""The table of goals: from a user's options to one, and to a stored file and back."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreject._errors import InputError
from jaxreject._storage import Path
from jaxreject.posthoc._budgets import PerClass, error_budget
from jaxreject.posthoc._class_answers import AnswersBudget
from jaxreject.posthoc._class_misses import MissesBudget
from jaxreject.posthoc._cost import Cost
from jaxreject.posthoc._coverage import Coverage
from jaxreject.posthoc._deferral import Deferring
from jaxreject.posthoc._goal import FRACTION, Goal
from jaxreject.posthoc._miss import MissRate
from jaxreject.posthoc._risk import ErrorBudget
from jaxreject.posthoc._rule import Rule
from jaxreject.posthoc._sets import ClassSets, Sets
from jaxreject.posthoc._table import LeastCost

_GOALS: dict[str, type[Goal]] = {
    goal.name: goal
    for goal in (
        Goal,
        Cost,
        ErrorBudget,
        AnswersBudget,
        MissesBudget,
        Coverage,
        Sets,
        ClassSets,
        MissRate,
        LeastCost,
        Deferring,
    )
}


def asked_goal(
    *,
    cost: float | None,
    max_risk: float | None,
    delta: float,
    cost_column: str | None,
    cost_table: Path | None,
    expert: Sequence[str],
    fee: float | None,
    coverage: float | None = None,
    per_class: PerClass | None = None,
    sets: float | None = None,
    class_sets: float | None = None,
    max_miss_rate: float | None = None,
) -> Goal | None:
    """The one goal that these options state, if they state any."""
    if per_class is not None and max_risk is None:
        raise InputError(
            "--per-class holds each class to --max-risk, so give that too. For prediction sets "
            "that cover each class, give --class-sets."
        )
    for flag, share in (("--sets", sets), ("--class-sets", class_sets)):
        if share is not None:  # These goals call it `coverage`, which is another option here.
            FRACTION.check(flag, share)
    goals = {
        "--cost": None if cost is None else Cost(cost),
        "--max-risk": None if max_risk is None else error_budget(max_risk, delta, per_class),
        "--coverage": None if coverage is None else Coverage(coverage),
        "--sets": None if sets is None else Sets(sets),
        "--class-sets": None if class_sets is None else ClassSets(class_sets),
        "--max-miss-rate": None if max_miss_rate is None else MissRate(max_miss_rate),
        "--cost-column": None if cost_column is None else Cost(None),
        "--cost-table": None if cost_table is None else LeastCost(cost_table=os.fspath(cost_table)),
        "--expert" if expert else "--fee": Deferring(fee=fee or 0.0)
        if expert or fee is not None
        else None,
    }
    given = {flag: goal for flag, goal in goals.items() if goal is not None}
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each say when to abstain. Give one of them.")
    FRACTION.check("delta", delta)
    return next(iter(given.values()), None)


def goal_of_rule(rule: Rule) -> Goal | None:
    """What a rule was made for, if it knows."""
    return rule._own_goal() or (None if rule.own_cost is None else Cost(rule.own_cost))


def goal_to_json(goal: Goal) -> dict[str, Any]:
    """Its name under `goal`, and its fields. A `metrics.json` has always had the first three."""
    return {"goal": goal.name, "cost": None, "max_risk": None, "delta": None, **vars(goal)}


def goal_from_json(record: Mapping[str, Any]) -> Goal:
    goal = _GOALS[record["goal"]]
    return goal(**{field.name: record[field.name] for field in dataclasses.fields(goal)})
