"""The CSV file of predictions."""

import csv
import os
import pathlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxreject._errors import InputError

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# What makes a spreadsheet evaluate a cell, with the full-width forms that some locales accept.
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]")
_ROWS_AT_ONCE = 1024


def _cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    text = "" if value is None else str(value)
    if isinstance(value, float | np.floating) or _NUMBER.fullmatch(text):
        return text
    return f"'{text}" if _FORMULA.match(text) else text


def _cells(values: Any) -> list[str]:
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return values.astype(str).tolist()
    return [_cell(value) for value in values]


def write_table(path: str | os.PathLike[str], columns: Mapping[str, Any]) -> None:
    """Writes columns of equal length as UTF-8 CSV. The file appears whole or not at all.

    Text that a spreadsheet would run as a formula gets an apostrophe before it, in the header too.
    Numbers stay numbers, booleans are `true` and `false`, and None is an empty cell.
    """
    path = pathlib.Path(path).expanduser()
    arrays = [np.asarray(c) if hasattr(c, "__array__") else c for c in columns.values()]
    if len(sizes := {len(array) for array in arrays}) != 1:
        raise InputError(f"`columns` must all have one length; got {sorted(sizes)}.")
    # A link, a pipe or a device is written through, and not replaced.
    direct = path.is_symlink() or (path.exists() and not path.is_file())
    target = path if direct else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with target.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(_cells(columns))
            for start in range(0, max(sizes), _ROWS_AT_ONCE):
                piece = (_cells(array[start : start + _ROWS_AT_ONCE]) for array in arrays)
                writer.writerows(zip(*piece, strict=True))
        if not direct:
            target.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
    finally:
        if not direct and target.exists():
            target.unlink()
