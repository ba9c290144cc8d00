"""From a source to the rows that train, fit a rule and test it, for every job alike."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject import data, posthoc
from jaxreject._errors import InputError
from jaxreject.workflows._plan import SplitPlan


class Split(NamedTuple):
    """The parts, their `kind` for a report, and what there is to say of them."""

    parts: data.Splits
    kind: str
    account: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def described(self, source: data.Source) -> data.Description:
        summary, warnings = data.describe(source)
        return data.Description(summary + self.account, warnings + self.warnings)


def counted(rows: data.Dataset, goal: posthoc.Goal, seed: int) -> data.Dataset:
    """The held-out rows that count: all or, for a guarantee, one of each unit."""
    if rows.groups is None or not goal.needs_fresh_rows:
        return rows
    return rows.take(data.one_of_each(rows, seed))


def _kind(rows: data.Dataset, units: data.Dataset) -> tuple[str, tuple[str, ...]]:
    """And its account. `units` are the rows with their copies found."""
    kind, account, count = "rows", [], data.count_units(units)
    if rows.groups is not None:
        kind, account = "groups", [f"Groups: {count:,}. Each stays on one side of every split."]
    elif copies := len(units) - count:
        kind, account = "copies", [f"Copies: {copies:,} rows repeat others, and stay beside them."]
    return kind if rows.times is None else "time", tuple(account)


def split(source: data.Source, plan: SplitPlan, goal: posthoc.Goal) -> Split:
    if not plan.by_units:
        return Split(data.stratified_split(source, **plan.shares), "stratified")
    units = data.in_units(source)
    train, validation, test = data.split_units(units, **plan.shares)
    held = validation and counted(validation, goal, plan.seed), counted(test, goal, plan.seed)
    kind, account = _kind(source.train, units.train)
    warnings = []
    if lost := len(source.train) - len(units.train):
        warnings.append(
            f"{lost:,} of the {len(source.train):,} training rows are in the test data too"
            f"{', or in its groups' * (source.train.groups is not None)}, and are left out of "
            "training."
        )
    if untrained := np.isin(held[1].labels, test.untrained).sum():
        warnings.append(
            f"{untrained:,} of the {len(held[1]):,} test rows have a class that no training row "
            "has. An answer to such a row is a mistake, as it will be on new rows."
        )
    return Split(data.Splits(train, *held), kind, account, tuple(warnings))


def scored_units(rows: data.Dataset, logits: NDArray[Any], groups: Any) -> data.Dataset:
    """`rows` in these groups or else, as far as their logits show them, in sets of copies."""
    found = data.copied_scores(logits, rows.labels) if groups is None else groups
    return dataclasses.replace(rows, groups=found)


def of_scores(
    rows: data.Dataset, logits: NDArray[Any], share: float, seed: int, goal: posthoc.Goal
) -> Split:
    """A trained model's held-out rows: the `train` part fits its rule."""
    units = scored_units(rows, logits, rows.groups)
    if (count := data.count_units(units)) < 2 or share * count < 0.5:
        what = "rows" if count == len(rows) else "groups, or distinct rows,"
        raise InputError(
            f"{count} {what} are too few to fit on some and test on others. Bring more."
        )
    held = data.held_out(units, share, np.random.default_rng(seed))
    fit, test = (counted(units.take(part), goal, seed) for part in (~held, held))
    return Split(data.Splits(fit, None, test), *_kind(rows, units))
