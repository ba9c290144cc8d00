"""Decision problems: a cost table, with the words in which a verdict on it is given."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxreject import _checks, costs
from jaxreject._errors import InputError
from jaxreject.verify._calling import Floats, float64_on_cpu
from jaxreject.verify._multiclass import check_size
from jaxreject.verify._search import Indices


class Problem(NamedTuple):
    """`table[y, a]` is the cost of action a at label y. `labels` is empty if they are classes."""

    name: str
    table: Floats
    actions: tuple[str, ...]
    labels: tuple[str, ...] = ()

    @property
    def is_classification(self) -> bool:
        return np.array_equal(self.table, 1 - np.eye(len(self.table)))

    @property
    def rejection_cost(self) -> float | None:
        """The cost of the last action, if this is a table of rejection."""
        last = self.table[:, -1]
        rejects = self._replace(table=self.table[:, :-1]).is_classification and not np.ptp(last)
        return float(last[0]) if rejects else None


def _classes(count: int) -> tuple[str, ...]:
    return tuple(f"class {k}" for k in range(count))


def classification(classes: int) -> Problem:
    check_size(classes, classes)
    return Problem(f"classification on {classes} classes", 1 - np.eye(classes), _classes(classes))


def rejection(classes: int, cost: float) -> Problem:
    check_size(classes + 1, classes)
    with float64_on_cpu():
        table = np.asarray(costs.rejection(classes, cost=cost))
    name = f"rejection at cost {cost:g} on {classes} classes"
    return Problem(name, table, (*_classes(classes), "rejection"))


def outcomes(classes: int, experts: int) -> tuple[Indices, Indices]:
    """The labels of deferral, as true classes `[N]` and experts' answers `[N, experts]`.

    An outcome is a class and which experts have it right. One who is wrong names the next class.
    """
    check_size(classes + experts, classes * 2 ** min(experts, 32))
    rows = np.array(list(itertools.product(range(classes), *[(0, 1)] * experts)))
    return rows[:, 0], (rows[:, :1] + rows[:, 1:]) % classes


def deferral(classes: int, experts: int, fee: float) -> Problem:
    truths, answers = outcomes(classes, experts)
    with float64_on_cpu():
        table = np.asarray(costs.deferral(truths, answers, num_classes=classes, fee=fee))
    people = [f"expert {j}" for j in range(experts)] if experts > 1 else ["the expert"]
    whom = f"{experts} experts" if experts > 1 else "1 expert"
    marks = ["/".join(row) for row in np.where(answers == truths[:, None], "right", "wrong")]
    return Problem(
        f"deferral to {whom}{f' at fee {fee:g}' if fee else ''} on {classes} classes",
        table,
        (*_classes(classes), *(f"deferral to {person}" for person in people)),
        tuple(
            f"class {y} & expert{'s' * (experts > 1)} {mark}"
            for y, mark in zip(truths, marks, strict=True)
        ),
    )


def from_table(table: ArrayLike, num_classes: int) -> Problem:
    values = costs.checked_table(table)
    rows, columns = values.shape
    if rows != num_classes:
        raise InputError(
            f"`table` must have one row for each of the loss's labels, and `num_classes` says "
            f"that there are {num_classes}; got shape {values.shape}. With a table, `num_classes` "
            "does not count a reject output."
        )
    name = f"a table of {rows} labels and {columns} actions"
    problem = Problem(name, values, tuple(f"action {a}" for a in range(columns)))
    if (cost := problem.rejection_cost) is not None and 0 <= cost <= 1:
        return rejection(rows, cost)
    return classification(rows) if problem.is_classification else problem


def stated(num_classes: int, table: ArrayLike | None) -> Problem:
    """The problem that a caller's keywords state."""
    _checks.count("num_classes", num_classes, least=2)
    return classification(num_classes) if table is None else from_table(table, num_classes)


def table_problem(
    name: str, values: ArrayLike, classes: Sequence[str], actions: Sequence[str]
) -> Problem:
    """A user's table, with the names that its file gives to its rows and columns."""
    table = from_table(values, len(classes)).table
    title = f"the costs in {name} on {len(classes)} classes and {len(actions)} actions"
    return Problem(title, table, tuple(map(repr, actions)), tuple(map(repr, classes)))
