"""Which rows are no independent draws: those of one group, and copies of one row."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jaxreject.data._dataset import Dataset
from jaxreject.data._images import Pictures
from jaxreject.data._raw_table import Table
from jaxreject.data._stream import Stream

Codes = NDArray[np.int64]

# Repeats are chance if shuffled columns give this share of them. Columns that depend on each other
# repeat far more than shuffled ones, so the second share is enough where the labels differ too.
_EXPLAINED, _CONCEIVABLE = 0.5, 0.01
_DIFFERING = 0.05  # Of how often the labels of any two rows differ.
_MANY_VALUES, _MOST_SHUFFLED = 100, 1000
_BYTES_AT_ONCE = 2**22
_FEWEST_ERRORS = 3

_HASHED_STREAMS: weakref.WeakKeyDictionary[Stream, Codes] = weakref.WeakKeyDictionary()


def _hashes(items: Iterable[Any]) -> Codes:
    return np.fromiter(map(hash, items), np.int64)


def codes(values: NDArray[Any]) -> Codes:
    """Equal values, or equal rows, get one number. They count up in the order of appearance."""
    if values.ndim > 1:
        values = _hashes(row.tobytes() for row in values)
    elif values.dtype == object:
        values = _hashes(values)
    _, first, numbers = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def joint_codes(columns: Iterable[NDArray[Any]], size: int) -> Codes:
    """Rows that agree in all columns get one number."""
    joint = np.zeros(size, np.int64)
    for column in columns:
        joint = codes(joint * size + codes(column))
        if joint[-1] == size - 1:
            break
    return joint


def firsts(numbers: Codes) -> Codes:
    """The first row with each number."""
    return np.unique(numbers, return_index=True)[1]


def _row_hashes(inputs: Any) -> Codes:
    if isinstance(inputs, Pictures):
        return _hashes(inputs.contents())
    if isinstance(inputs, Stream):
        if inputs not in _HASHED_STREAMS:
            step = max(1, _BYTES_AT_ONCE // inputs.read([0]).nbytes)
            batches = inputs.batches([slice(i, i + step) for i in range(0, len(inputs), step)])
            _HASHED_STREAMS[inputs] = _hashes(row.tobytes() for rows in batches for row in rows)
        return _HASHED_STREAMS[inputs]
    if isinstance(inputs, np.ndarray):
        return _hashes(row.tobytes() for row in inputs)
    places, values = inputs.indices.astype(np.int64), inputs.data
    spans = map(slice, inputs.indptr[:-1], inputs.indptr[1:])
    return _hashes(places[span].tobytes() + values[span].tobytes() for span in spans)


def _columns(parts: Sequence[Any]) -> Iterator[NDArray[Any]]:
    """Each input's values, through all parts."""
    if isinstance(first := parts[0], Table):
        for name in first.used():
            yield np.concatenate([part.columns[name].values for part in parts])
    elif sparse.issparse(first):
        stacked = sparse.vstack(parts, "csc")
        yield from (stacked[:, [j]].toarray().ravel() for j in range(first.shape[1]))
    else:
        yield from (np.concatenate([part[:, j] for part in parts]) for j in range(first.shape[1]))


def _repeat_by_chance(parts: Sequence[Any], rows: Codes, labels: Codes) -> bool:
    """Whether the inputs have so few values that independent rows would repeat like this."""
    size, first, rng = len(rows), firsts(rows), np.random.default_rng(0)
    if isinstance(parts[0], Table):
        if any(column.kind == "text" for column in parts[0].used().values()):
            return False
    elif isinstance(parts[0], Stream) or parts[0].ndim != 2 or parts[0].shape[1] > _MOST_SHUFFLED:
        return False
    repeats = size - len(first)
    shuffled = size - 1 - joint_codes(map(rng.permutation, _columns(parts)), size).max()
    if shuffled < _CONCEIVABLE * repeats:
        return False
    usual = 1 - np.square(np.bincount(labels) / size).sum()
    if np.sum(labels != labels[first][rows]) > _DIFFERING * usual * repeats:
        return True
    # A measurement with a value for each distinct row repeats under any shuffle, as its copies do.
    values = (codes(c).max() + 1 for c in _columns(parts) if c.dtype.kind == "f" and (c % 1).any())
    is_measured = any(count > max(_MANY_VALUES, 0.9 * len(first)) for count in values)
    return bool(shuffled >= _EXPLAINED * repeats) and not is_measured


def copies(parts: Sequence[Dataset]) -> Codes | None:
    """For the rows of all parts in turn, a number that only copies share. None if none do."""
    inputs, size = [part.inputs for part in parts], sum(map(len, parts))
    if isinstance(inputs[0], Table):
        rows = joint_codes(_columns(inputs), size)
    else:
        if not any(isinstance(each, Stream) for each in inputs):
            arrays: list[Any] = inputs
            common = np.result_type(*(each.dtype for each in arrays))
            inputs = [each.astype(common, copy=False) for each in arrays]
        rows = codes(np.concatenate(list(map(_row_hashes, inputs))))
    if rows[-1] == size - 1:
        return None
    labels = codes(np.concatenate([part.labels for part in parts]))
    return None if _repeat_by_chance(inputs, rows, labels) else rows


def copied_scores(scores: NDArray[Any], labels: NDArray[Any]) -> Codes | None:
    """As `copies`, where only a model's scores are known.

    A tree gives many rows the same scores, and is then wrong on some of them. Among copies it is
    wrong on all or on none.
    """
    rows, truths = codes(scores), codes(labels)
    wrong = ((scores > 0) != (labels >= 0.5)).any(1) if labels.ndim == 2 else None
    wrong = scores.argmax(1) != labels if wrong is None else wrong
    sizes, mixed = np.bincount(rows), np.bincount(rows, truths != truths[firsts(rows)][rows]) > 0
    erring = (np.bincount(rows, wrong) > 0) & (sizes > 1)
    alike = np.sum(erring & ~mixed)
    return rows if alike >= max(_FEWEST_ERRORS, 0.75 * erring.sum()) else None
