"""A file of costs: the true classes down, and the actions across."""

from __future__ import annotations

import pathlib
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject._errors import InputError, Note, suggestion
from jaxreject.data import _files
from jaxreject.data._formats import Location, find
from jaxreject.data._options import DEFAULTS
from jaxreject.data._parsing import class_index, listing

if TYPE_CHECKING:
    from jaxreject.data._frame import Frame

_FORM = (
    "A cost table has a header that names the actions, and then a row for each true class: its "
    "name, and what each action costs."
)


class CostTable(NamedTuple):
    """`values[y, a]`, as the file has them. `places` says where each row is, for messages."""

    path: pathlib.Path
    classes: tuple[str, ...]
    actions: tuple[str, ...]
    values: NDArray[Any]
    places: tuple[str, ...]

    def _rows(self, classes: Sequence[str]) -> list[int]:
        index = class_index(classes)
        rows: dict[int, int] = {}
        for row, (name, place) in enumerate(zip(self.classes, self.places, strict=True)):
            if (found := index(name)) is None:
                raise InputError(
                    f"{place}: {name!r:.60} in the first column is none of the classes "
                    f"{listing(classes)}.{suggestion(name, classes)} {_FORM}"
                )
            if found in rows:
                raise InputError(f"{place}: the class {name!r} has a second row. Remove one.")
            rows[found] = row
        if absent := [name for found, name in enumerate(classes) if found not in rows]:
            raise InputError(f"{self.path} has no row for {listing(absent)}. {_FORM}")
        return [rows[found] for found in range(len(classes))]

    def for_classes(self, classes: Sequence[str]) -> CostTable:
        """With its rows in the order of `classes`. If each is an action too, those come first."""
        rows, named = self._rows(classes), list(map(class_index(classes), self.actions))
        absent = [name for found, name in enumerate(classes) if found not in named]
        others = [column for column, found in enumerate(named) if found is None]
        if len(named) - len(others) > len(classes) - len(absent):
            raise InputError(f"{self.path}: two actions in the header name one class. Remove one.")
        for column in others if len(absent) < len(classes) else ():
            if near := suggestion(self.actions[column], absent):
                raise InputError(
                    f"{self.path}: {self.actions[column]!r} in the header resembles a class that "
                    f"has no column.{near} Spell it like the class, or give it a clearly different "
                    "name."
                )
        columns = range(len(named)) if absent else [*map(named.index, range(len(classes))), *others]
        actions = [self.actions[c] if (k := named[c]) is None else classes[k] for c in columns]
        values, places = self.values[np.ix_(rows, columns)], [self.places[row] for row in rows]
        return CostTable(self.path, tuple(classes), tuple(actions), values, tuple(places))


def _classes_and_actions(frame: Frame) -> tuple[str, list[str]]:
    """The classes are first or, if that column can only be costs, in the first one of words."""
    first, *others = names = frame.names.all
    columns = {name: frame.parsed(name) for name in names}
    words = [name for name, c in columns.items() if not c.share() and not c.missing.all()]
    values = columns[first].point
    may_be_classes = not (values % 1).any() and len(set(values)) == len(values)
    if words and columns[first].share() == 1 and not may_be_classes:
        first, others = words[0], [name for name in names if name != words[0]]
    if remarks := [name for name in others if name in words]:
        template = "{path}: columns without numbers cannot be actions: {columns}."
        note = Note("no_actions", template, path=frame.path, columns=listing(remarks))
        warnings.warn(note, UserWarning, stacklevel=3)
    return first, [name for name in others if name not in remarks]


def load_cost_table(source: Location) -> CostTable:
    """From a table in any format that has named columns."""
    frame = find(pathlib.Path(source)).frame(DEFAULTS, labelled=False)
    if frame.has_arrays:
        raise InputError(f"{frame.path} has arrays. Save the costs as CSV. {_FORM}")
    _files.warn_of(frame.doubt)
    first, actions = _classes_and_actions(frame)
    if len(actions) < 2 or len(frame) < 2:
        raise InputError(
            f"{frame.path} has {len(frame)} rows under the header {listing(frame.names.all)}, and "
            f"needs two or more classes and actions. {_FORM}"
        )
    places = tuple(map(frame.place, range(len(frame))))
    classes = tuple(frame.cells(first).to_pylist())
    return CostTable(frame.path, classes, tuple(actions), frame.block(actions), places)
