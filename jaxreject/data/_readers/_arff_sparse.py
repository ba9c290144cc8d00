"""The rows of a sparse ARFF file, `{index value, ...}`, kept as their stored entries."""

import pathlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from jaxreject._errors import InputError
from jaxreject.data import _tables
from jaxreject.data._names import Names
from jaxreject.data._readers._arff_header import TOKEN, Attribute, split_cells, unquoted
from jaxreject.data._tables import SparseGrid, distinct

_TOKENS_AT_ONCE = 1 << 18


def _tokens(line: str, width: int) -> list[str] | None:
    """Indices and values in turn, or None if the row is malformed."""
    if line[0] != "{":
        cells = split_cells(line, width)
        pairs = [token for i, cell in enumerate(cells) for token in (str(i), cell.strip())]
        return pairs if len(cells) == width else None
    body = line[1:-1]
    if "'" in body or '"' in body:
        tokens = [unquoted(token) for token in TOKEN.findall(body)]
    else:
        tokens = body.replace(",", " ").split()
    indices = "".join(tokens[::2]) or "0"
    whole = line[-1] == "}" and not len(tokens) % 2 and indices.isascii() and indices.isdigit()
    return tokens if whole else None


def _entries(
    path: pathlib.Path, lines: Iterable[tuple[int, str]], width: int
) -> Iterator[tuple[list[int], list[int], NDArray[Any], Any]]:
    """Line numbers, entries a line, indices and values, in pieces to keep Python strings few."""
    numbers: list[int] = []
    sizes: list[int] = []
    held: list[str] = []

    def piece() -> tuple[list[int], list[int], NDArray[Any], Any]:
        # Through floats, so that an index of any length fails the range check and not the cast.
        indices = pa.array(held[::2], pa.string()).cast(pa.float64()).to_numpy()
        return (
            numbers,
            sizes,
            np.minimum(indices, width).astype(np.int32),
            pa.array(held[1::2], pa.string()),
        )

    for number, line in lines:
        if (tokens := _tokens(line, width)) is None:
            raise InputError(
                f"{path}, line {number}: expected {{index value, ...}} or {width} values, with no "
                f"weight after them; got {line!r:.60}. Mend the line, or copy the file again."
            )
        numbers.append(number)
        sizes.append(len(tokens) // 2)
        held += tokens
        if len(held) >= _TOKENS_AT_ONCE:
            yield piece()
            numbers, sizes, held = [], [], []
    yield piece()


class SparseRows(SparseGrid):
    """An entry that is left out is 0, or a nominal attribute's first value."""

    def __init__(
        self, path: pathlib.Path, lines: Iterable[tuple[int, str]], attributes: list[Attribute]
    ) -> None:
        numbers, sizes, indices, values = zip(*_entries(path, lines, len(attributes)), strict=True)
        index = {attribute.name: i for i, attribute in enumerate(attributes)}
        super().__init__(path, index, np.concatenate(numbers).astype(np.int64))
        self._attributes = attributes
        rows = np.repeat(np.arange(len(self), dtype=np.int32), np.concatenate(sizes).astype(int))
        columns = np.concatenate(indices)
        order = np.argsort(columns, kind="stable")
        self._rows, self._indices = rows[order], columns[order]
        self._values = pa.concat_arrays(values).take(order)
        self._starts = np.searchsorted(self._indices, np.arange(len(attributes) + 1))
        twice = (np.diff(self._rows, prepend=-1) == 0) & (np.diff(self._indices, prepend=-1) == 0)
        if (wrong := twice | (self._indices == len(attributes))).any():
            raise InputError(
                f"{self.place(self._rows[wrong].min())}: an index is repeated or above "
                f"{len(attributes) - 1}, that of the last attribute. Indices start at 0."
            )

    def stored(self, name: str) -> Any:
        start, stop = self._starts[self._columns[name] :][:2]
        return self._values[start:stop]

    def verbatim(self, name: str) -> Any:
        index = self._columns[name]
        _, kind, levels, _ = self._attributes[index]
        rows = self._rows[self._starts[index] : self._starts[index + 1]]
        positions = np.full(len(self), len(rows))
        positions[rows] = np.arange(len(rows))
        absent = pa.array([levels[0] if levels else "0" if kind else ""])
        return pa.concat_arrays([self.stored(name), absent]).take(positions)

    def features(self, names: Sequence[str]) -> dict[str, tuple[int, str | None]]:
        """A feature for each number, and for each nominal value but the one that is left out."""
        features: dict[str, tuple[int, str | None]] = {}
        for name in names:
            index = self._columns[name]
            levels = self._attributes[index].levels
            if levels in (None, ["0"], ["0", "1"]):
                features[name] = (index, None)
            else:
                features |= {f"{name}={level}": (index, level) for level in (levels or [])[1:]}
        return features

    def matrix(self, features: Sequence[str]) -> sparse.csr_array:
        """`[N, len(features)]`, float32 CSR. An unknown value counts as one that is left out."""
        own = self.features(self.names.all)
        names = Names(own, self.path, "attribute")
        texts, codes = distinct(self._values)
        code_of = {text: code for code, text in enumerate(texts)}
        reading = _tables.readings(pa.array(texts, pa.string()))
        wrong = ~reading.missing & ~(abs(reading.point) <= np.finfo(np.float32).max)
        numbers = np.where(wrong | reading.missing, 0, reading.point).astype(np.float32)
        rows, values, unknown = [], [], False
        for feature in features:
            index, level = own[names.one(feature, "an input of the training data")]
            entries = slice(self._starts[index], self._starts[index + 1])
            mine = codes[entries]
            if level is None and wrong[mine].any():
                at = np.isin(np.arange(len(self)), self._rows[entries][wrong[mine]])
                raise self.error(
                    self._attributes[index].name, at, "which is not a number. Mend it."
                )
            unknown = unknown or code_of.get("?", -1) in mine
            rows.append(self._rows[entries])
            values.append(numbers[mine] if level is None else mine == code_of.get(level, -1))
        if unknown:
            self.note("inputs that are `?` are read as 0.")
        starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        parts = (np.concatenate(values, dtype=np.float32), np.concatenate(rows), starts)
        return sparse.csc_array(parts, shape=(len(self), len(features))).tocsr()
