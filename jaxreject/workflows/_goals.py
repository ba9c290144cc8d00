"""From a user's options to the one goal that they state."""

import dataclasses
import os
from collections.abc import Sequence

from jaxreject import data, methods, posthoc
from jaxreject._errors import input_error
from jaxreject._storage import Path


def asked_goal(
    *,
    cost: float | None = None,
    max_risk: float | None = None,
    delta: float = 0.05,
    per_class: posthoc.PerClass | None = None,
    coverage: float | None = None,
    sets: float | None = None,
    class_sets: float | None = None,
    max_miss_rate: float | None = None,
    cost_column: str | None = None,
    cost_table: Path | None = None,
    expert: Sequence[str] = (),
    fee: float | None = None,
) -> posthoc.Goal | None:
    """The one goal that these options state, if they state any."""
    if per_class is not None and max_risk is None:
        raise input_error(
            "{option.per_class} applies {option.max_risk} to each class, so give that too. For "
            "prediction sets that cover each class, give {option.class_sets}."
        )
    for name, share in (("sets", sets), ("class_sets", class_sets)):
        if share is not None:  # These goals call it `coverage`, which is another option here.
            posthoc.FRACTION.check(name, share)
    table = None if cost_table is None else os.fspath(cost_table)
    defers = bool(expert) or fee is not None
    goals = {
        "cost": None if cost is None else posthoc.Cost(cost),
        "max_risk": None if max_risk is None else posthoc.error_budget(max_risk, delta, per_class),
        "coverage": None if coverage is None else posthoc.Coverage(coverage),
        "sets": None if sets is None else posthoc.Sets(sets),
        "class_sets": None if class_sets is None else posthoc.ClassSets(class_sets),
        "max_miss_rate": None if max_miss_rate is None else posthoc.MissRate(max_miss_rate),
        "cost_column": None if cost_column is None else posthoc.Cost(None),
        "cost_table": None if table is None else posthoc.LeastCost(cost_table=table),
        "expert" if expert else "fee": posthoc.Deferring(fee=fee or 0.0) if defers else None,
    }
    given = {name: goal for name, goal in goals.items() if goal is not None}
    if len(given) > 1:
        options = " and ".join(f"{{option.{name}}}" for name in given)
        raise input_error(options + " are different goals. Give one of them.")
    posthoc.FRACTION.check("delta", delta)
    return next(iter(given.values()), None)


def resolve_goal(
    rows: data.Dataset, asked: posthoc.Goal | None = None, method: methods.Method | None = None
) -> posthoc.Goal:
    """As `methods.resolve_goal`, where a table of costs may still be in its file."""
    has_classes_alone = not rows.multilabel and rows.experts is None
    if isinstance(asked, posthoc.LeastCost) and asked.cost_table is not None and has_classes_alone:
        file = data.load_cost_table(asked.cost_table).for_classes(rows.class_names)
        asked = dataclasses.replace(asked, table=file.values.tolist(), actions=file.actions)
    return methods.resolve_goal(rows, asked, method)
