"""Arrays by name, as a grid is columns by name."""

import pathlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.data._names import Names
from jaxreject.data._options import ReadOptions


class Arrays:
    """`read` gives the array of a name, when it is asked for."""

    def __init__(
        self, path: pathlib.Path, names: Iterable[str], read: Callable[[str], NDArray[Any]]
    ) -> None:
        self.path, self.names, self._read = path, Names(names, path, "array"), read

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._read(name)

    def optional(self, name: str | None) -> NDArray[Any] | None:
        found = self.names.get(name) if name else None
        return None if found is None else self[found]

    def column(self, name: str, size: int) -> NDArray[Any]:
        array = self[name]
        if array.shape not in ((size,), (size, 1)):
            raise InputError(
                f"{self.path}: array {name!r} has shape {array.shape}. It needs one value for each "
                f"of the {size:,} examples."
            )
        return array.reshape(size)

    def texts(self, names: Sequence[str], size: int) -> dict[str, list[str]]:
        found = self.names.select(names, "--keep")
        return {name: as_text(self.column(name, size)).tolist() for name in found}

    def answers(self, names: Sequence[str], size: int) -> dict[str, list[str]]:
        """Each expert's answers as text. An array `[N, J]` holds J experts."""
        columns: dict[str, NDArray[Any]] = {}
        for name in self.names.select(names, "--expert"):
            if (array := self[name]).ndim == 2 and len(array) == size and array.shape[1] > 1:
                columns |= {f"{name}[{j}]": column for j, column in enumerate(array.T)}
            else:
                columns[name] = self.column(name, size)
        return {name: as_text(column).tolist() for name, column in columns.items()}

    def groups_and_times(self, options: ReadOptions, size: int) -> dict[str, Any]:
        stated = {"group": options.group, "time": options.time}
        return {
            f"{flag}s": self.column(found, size)
            for flag, name in stated.items()
            if name is not None and (found := self.names.get(name))
        }

    def costs(self, name: str | None, size: int) -> NDArray[Any] | None:
        if name is None or (found := self.names.get(name)) is None:
            return None
        costs = self.column(found, size)
        _checks.COST.check(found, costs)
        return costs.astype(np.float32)


def as_text(array: NDArray[Any]) -> NDArray[Any]:
    return (
        np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array.astype(str)
    )
