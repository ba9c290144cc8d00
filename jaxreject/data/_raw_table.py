"""Named columns as they were read, before any encoding."""

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Kind = Literal["number", "yes/no", "date", "category", "text"]
Role = Literal["identifier", "recoding", "key", "time", "date"]
NUMERIC = ("number", "yes/no", "date")


class Column(NamedTuple):
    """Floats with NaN where missing if the kind is numeric, else strings with "" there.

    A date is a number of days since 1970.
    """

    kind: Kind
    values: NDArray[Any]

    def missing(self) -> NDArray[Any]:
        return np.isnan(self.values) if self.kind in NUMERIC else self.values == ""


def as_shown(kind: Kind, value: float) -> str:
    """One of a numeric column's values, for a message."""
    return str(np.datetime64(int(value // 1), "D")) if kind == "date" else f"{value:.6g}"


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """One or more columns of equal length, by name. An `Encoder` makes network inputs of them.

    `date_orders` has the order of day and month, such as "dmy", for each column that showed one.
    `stray` has, for a column of dates or of yes and no, which filled cells are neither.
    `roles` has what the columns are for that are no ordinary inputs.
    """

    columns: dict[str, Column]
    date_orders: dict[str, str] = dataclasses.field(default_factory=dict)
    stray: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)
    roles: dict[str, Role] = dataclasses.field(default_factory=dict, kw_only=True)

    def used(self) -> dict[str, Column]:
        """The columns to learn from. Of those with a role, only the dates that order the rows."""
        return {n: c for n, c in self.columns.items() if self.roles.get(n) in (None, "date")}

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).values)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    def __getitem__(self, rows: NDArray[Any] | slice) -> "Table":
        taken = {name: Column(c.kind, c.values[rows]) for name, c in self.columns.items()}
        stray = {name: at[rows] for name, at in self.stray.items()}
        return Table(taken, self.date_orders, stray, roles=self.roles)
