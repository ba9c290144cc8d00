"""A single row that is like the training rows, encoded without the fixed costs of a table.

Reading, checking and encoding a column takes a fraction of a millisecond, however short it is. Here
a cell takes a microsecond. Whatever might need a second look is left to that general way.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from jaxreject.data._encoding import _seen
from jaxreject.data._encoding._features import Record, category_index
from jaxreject.data._encoding._text import TfIdf
from jaxreject.data._matrices import Matrix
from jaxreject.data._names import truth

# A cell's columns within its block, and their values. None leaves the row to the general way.
Entries = tuple[Sequence[int], Sequence[float]] | None
Cell = Callable[[Any], Entries]

_NUMBERS = (int, float, np.integer, np.float64)
# Not 1.234, whose point may group thousands.
_PLAIN_NUMBER = re.compile(r"-?\d+(\.(\d\d?|\d{4,}))?", re.ASCII)


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _number(record: Record) -> tuple[int, Cell]:
    width, (floor, ceiling) = 1 + record["flag_missing"], record["seen"]["fence"]
    centre, scale = record["centre"], record["scale"] or math.inf
    low, high = record.get("within", (-math.inf, math.inf))
    gap = None
    if _seen.misses_often(record["seen"]):
        gap = (0, 1), ((record["fill"] - centre) / scale, 1.0)

    def entries(cell: Any) -> Entries:
        if isinstance(cell, np.float32):
            cell = float(str(cell))  # As it reads in a file.
        if _is_missing(cell):
            return gap
        if record["kind"] == "yes/no":
            cell = truth(str(cell)) if isinstance(cell, str | bool | np.bool_) else None
        elif isinstance(cell, str) and _PLAIN_NUMBER.fullmatch(cell):
            cell = float(cell)
        if not isinstance(cell, _NUMBERS) or not floor <= cell <= ceiling:
            return None
        return (0,), ((min(max(cell, low), high) - centre) / scale,)

    return width, (lambda _: None) if record["kind"] == "date" else entries


def _category(record: Record) -> tuple[int, Cell]:
    width, find = category_index(record)

    def entries(cell: Any) -> Entries:
        text = str(cell) if type(cell) in (str, int) else ""
        # A reader tidies the spaces and the accents of other cells.
        is_tidy = text == unicodedata.normalize("NFC", " ".join(text.split()))
        return ((index,), (1.0,)) if text and is_tidy and (index := find(text)) >= 0 else None

    return width, entries


def _text(record: Record) -> tuple[int, Cell]:
    weights, words = TfIdf(record), len(record["words"])

    def entries(cell: Any) -> Entries:
        if not isinstance(cell, str) or "\u200b" in cell:  # A reader trims that one.
            return None
        columns, values = weights.entries(cell)
        return (columns, values) if columns and columns[0] < words else None

    return weights.width, entries


def _length(values: Any) -> int | None:
    is_sequence = isinstance(values, list | tuple) or (
        isinstance(values, np.ndarray) and values.ndim
    )
    return len(values) if is_sequence else None


def _cells(rows: Any, orders: Sequence[Sequence[str]]) -> Mapping[str, Any] | None:
    """The cells by name, if `rows` is one row. An array has its columns in one of `orders`."""
    if hasattr(rows, "iloc") and rows.ndim == 2 and len(rows) == 1:
        names = rows.columns.tolist()
        cells = dict(zip(names, rows.to_numpy()[0], strict=True))
        return cells if len(cells) == len(names) else None
    if isinstance(rows, dict) and all(_length(values) == 1 for values in rows.values()):
        return {name: values[0] for name, values in rows.items()}
    if _length(rows) == 1:
        fitting = (names for names in orders if len(names) == _length(rows[0]))
        return next((dict(zip(names, rows[0], strict=True)) for names in fitting), None)
    return None


class OneRow:
    """Made once for a table's `records`, which must say what was `seen`."""

    def __init__(self, records: Sequence[Record], names: Sequence[str], *, csr: bool) -> None:
        kinds = {"category": _category, "text": _text}
        self._columns, self._width, self._csr = [], 0, csr
        for record in records:
            width, entries = kinds.get(record["kind"], _number)(record)
            self._columns.append((record["name"], self._width, entries))
            self._width += width
        self._orders = [names, [record["name"] for record in records]]

    def __call__(self, rows: Any) -> Matrix | None:
        cells = _cells(rows, self._orders)
        if cells is None or all(_is_missing(cells.get(name)) for name, *_ in self._columns):
            return None
        columns, values = list[int](), list[float]()
        for name, start, entries in self._columns:
            if name not in cells or (found := entries(cells[name])) is None:
                return None
            columns += [start + column for column in found[0]]
            values += found[1]
        if self._csr:
            parts = np.array(values, np.float32), np.array(columns), np.array([0, len(values)])
            return sparse.csr_array(parts, shape=(1, self._width))
        row = np.zeros((1, self._width), np.float32)
        row[0, columns] = values
        return row
