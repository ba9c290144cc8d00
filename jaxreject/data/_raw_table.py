"""Named columns as they were read, before any encoding."""

import dataclasses
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

Kind = Literal["number", "yes/no", "category", "text"]
NUMERIC = ("number", "yes/no")


class Column(NamedTuple):
    """Floats with NaN where missing if the kind is numeric, else strings with "" there."""

    kind: Kind
    values: NDArray[Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """One or more columns of equal length, by name. An `Encoder` makes network inputs of them."""

    columns: dict[str, Column]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).values)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    def __getitem__(self, rows: NDArray[Any] | slice) -> "Table":
        return Table({name: Column(c.kind, c.values[rows]) for name, c in self.columns.items()})
