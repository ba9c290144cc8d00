"""The CSV file of predictions."""

import csv
import io
import pathlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxreject import _storage
from jaxreject._errors import InputError

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# What makes a spreadsheet evaluate a cell, with the full-width forms that some locales accept.
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]")
_ROWS_AT_ONCE = 1024


def _cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    text = "" if value is None or value != value else str(value)
    if isinstance(value, float | np.floating) or _NUMBER.fullmatch(text):
        return text
    return f"'{text}" if _FORMULA.match(text) else text


def cells(values: Any) -> list[str]:
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return np.where(np.isnan(values), "", values.astype(str)).tolist()
    return [_cell(value) for value in values]


def encoded(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO(newline="")
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def write_table(path: _storage.Path, columns: Mapping[str, Any]) -> None:
    """Writes columns of equal length as UTF-8 CSV. The file appears whole or not at all.

    Text that a spreadsheet would run as a formula gets an apostrophe before it, in the header too.
    Numbers stay numbers, booleans are `true` and `false`, and None or NaN is an empty cell.
    """
    path = pathlib.Path(path).expanduser()
    arrays = [np.asarray(c) if hasattr(c, "__array__") else c for c in columns.values()]
    if len(sizes := {len(array) for array in arrays}) != 1:
        raise InputError(f"`columns` must all have one length; got {sorted(sizes)}.")

    def pieces() -> Iterator[bytes]:
        yield encoded([cells(columns)])
        for start in range(0, max(sizes), _ROWS_AT_ONCE):
            piece = (cells(array[start : start + _ROWS_AT_ONCE]) for array in arrays)
            yield encoded(zip(*piece, strict=True))

    _storage.write_outputs({path: pieces()}, "predict")
