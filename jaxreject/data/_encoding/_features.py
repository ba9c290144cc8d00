"""From one column to its block of features. What is fitted is a record of plain data."""

import collections
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jaxreject.data import _matrices
from jaxreject.data._encoding import _text
from jaxreject.data._names import folded, plain
from jaxreject.data._raw_table import NUMERIC, Column

Record = dict[str, Any]

# A category or word of one training row can only be memorised.
_LEAST_ROWS = 2
_MOST_CATEGORIES = 10_000


def _commonest(counts: collections.Counter[str], most: int) -> list[str]:
    frequent = sorted(key for key, count in counts.items() if count >= _LEAST_ROWS)
    return sorted(sorted(frequent, key=lambda key: -counts[key])[:most])


def _fit_number(values: NDArray[Any], wide: bool) -> Record | None:
    present = values[~np.isnan(values)].astype(np.float64)
    if not len(present):
        return None
    mean, flag = float(present.mean()), len(present) < len(values)
    if wide and np.count_nonzero(present) < _matrices.MOSTLY_ZERO * len(present):
        centre, scale = 0.0, abs(present).max()  # Centring would fill in the zeros.
    else:
        centre, scale = mean, present.std() if np.ptp(present) else 0
    return {"fill": mean, "centre": centre, "scale": float(scale), "flag_missing": flag}


def _numbers(record: Record, values: NDArray[Any]) -> NDArray[Any]:
    missing = np.isnan(values)
    filled = np.where(missing, record["fill"], values.astype(np.float64))
    if "within" in record:  # New dates are nearly always later, and a network extrapolates badly.
        filled = filled.clip(*record["within"])
    # Of a column that was constant in training the network knows nothing, so it stays 0.
    scaled = (filled - record["centre"]) / (record["scale"] or np.inf)
    return np.stack([scaled, missing] if record["flag_missing"] else [scaled], 1, dtype=np.float32)


def _unpadded(value: str) -> str:
    """As a spreadsheet would save a code such as 02131."""
    return re.sub(r"^0+(?=\d+$)", "", folded(plain(value)))


def _one_hot(record: Record, values: NDArray[Any]) -> sparse.csr_array:
    exact = {category: i for i, category in enumerate(record["categories"])}
    alike = {folded(plain(category)): i for category, i in exact.items()}
    unpadded: dict[str, int] = {}
    for category, i in exact.items() if "seen" in record else ():  # Older runs answer as they did.
        unpadded[_unpadded(category)] = -1 if _unpadded(category) in unpadded else i
    index = {
        value: exact[value]
        if value in exact
        else alike.get(folded(plain(value)), unpadded.get(_unpadded(value), -1))
        for value in set(values)
    }
    codes = np.array([index[value] for value in values])
    (rows,) = np.nonzero(codes >= 0)
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, (rows, codes[rows])), shape=(len(values), len(exact)))


def fit(column: Column, *, wide: bool, ngrams: bool) -> Record | None:
    """None if nothing in the column can carry over to another row."""
    if column.kind == "date" and (record := _fit_number(column.values, wide=False)):
        return record | {"within": [float(f(column.values)) for f in (np.nanmin, np.nanmax)]}
    if column.kind in NUMERIC:
        return _fit_number(column.values, wide)
    if column.kind == "text":
        return _text.fit(column.values, least_rows=_LEAST_ROWS, ngrams=ngrams)
    categories = _commonest(collections.Counter(column.values), _MOST_CATEGORIES)
    return {"categories": categories} if categories else None


def encode(record: Record, column: Column) -> _matrices.Matrix:
    """`[N, width]`, dense for numbers and CSR for the rest."""
    if column.kind == "text":
        return _text.TfIdf(record).matrix(column.values)
    return (_numbers if column.kind in NUMERIC else _one_hot)(record, column.values)
