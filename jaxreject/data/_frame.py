"""A file's named columns as text, which every tabular format is read into. It loads Arrow."""

import collections
import functools
import pathlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._dataset import Kind, Matrix
from jaxreject._errors import InputError, Message, Note, Option, input_error
from jaxreject.data._options import ReadOptions
from jaxreject.data._parsing import (
    MISSING,
    Names,
    ParsedNumbers,
    listing,
    parse_formatted_number,
    truth,
)

Row = tuple[int, list[str]]
DeclaredLabels = tuple[list[str], str, list[Note]]  # The columns, how in words, and any doubt.

_CELLS_AT_ONCE = 1 << 20
_BLANKS = " \t\n\r\u00a0\u2009\u202f\u200b\u3000"
_PLAIN = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"
EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def distinct(cells: Any) -> tuple[list[str], NDArray[Any]]:
    """The different values, and each cell's index among them."""
    encoded = cells.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _mask(array: Any) -> NDArray[Any]:
    return array.to_numpy(zero_copy_only=False)


def _parse_distinct(cells: Any) -> ParsedNumbers:
    """Arrow reads the plain numbers, and Python only what is left."""
    plain = _mask(pc.match_substring_regex(cells, _PLAIN))
    values = np.full(len(cells), np.nan)
    values[plain] = pc.replace_substring(cells.filter(plain), ",", ".").cast(pa.float64())
    point = np.where(_mask(pc.match_substring(cells, ",")), np.nan, values)
    comma = np.where(_mask(pc.match_substring(cells, ".")), np.nan, values)
    either = _mask(pc.match_substring_regex(cells, EITHER_WAY))
    for reading in (point, comma):
        grouped = either & np.isnan(reading)
        reading[grouped] = np.rint(values[grouped] * 1000)
    missing = np.zeros(len(cells), bool)
    if not plain.all():
        texts = cells.filter(~plain).to_pylist()
        missing[~plain] = [text.lower() in MISSING for text in texts]
        point[~plain], comma[~plain] = (
            [parse_formatted_number(text, mark) for text in texts] for mark in ".,"
        )
    return ParsedNumbers(point, comma, missing)


def parse_numbers(cells: Any) -> ParsedNumbers:
    encoded = cells.dictionary_encode()
    codes = encoded.indices.to_numpy()
    return ParsedNumbers(*(array[codes] for array in _parse_distinct(encoded.dictionary)))


class Frame:
    """Named columns of Arrow strings, "" where a cell is empty.

    Attributes:
        lines: Each row's line in the file, for messages.
        options: Those that it is read with.
        later: Whether the options were given for another file, and yield to this one's evidence.
        kinds: The kinds that the file declares for its columns.
        declared_labels: Finds the label columns that the file declares. A file to predict on need
            not declare any, so this waits until it is called.
        usual_decimal: The decimal mark to assume where no number shows it; None is "ask".
        typed: The columns that the format stores as numbers, so that a point is decimal.
        coded: The columns that it stores as categories, so that a number is only a code.
        unknown: For a column in which "?" is a value like any other, the rows that have none.
        empty_lines: The lines of the empty rows, which are not among the cells.
        account: How the file was read, and why.
        notes: What was assumed or left out.
        doubt: Why the text may have been read in the wrong encoding.
    """

    is_sparse = False
    has_arrays = False

    def __init__(
        self,
        path: pathlib.Path,
        columns: Mapping[str, Any],
        lines: Sequence[int] | NDArray[Any],
        options: ReadOptions,
        unit: str = "line",
    ) -> None:
        if not (len(lines) or self.has_arrays):
            raise InputError(f"{path} has no rows of data. Give a file with examples in it.")
        self.path, self.lines, self._columns, self._unit = path, np.asarray(lines), columns, unit
        self.names = Names(columns, path, "array" if self.has_arrays else "column")
        self.options, self.later = options, False
        self.kinds: dict[str, Kind] = {}
        self.declared_labels: Callable[[], DeclaredLabels] = lambda: ([], "", [])
        self.usual_decimal: str | None = "."
        self.typed: set[str] = set()
        self.coded: set[str] = set()
        self.unknown: dict[str, NDArray[Any]] = {}
        self.empty_lines: list[int] = []
        self.account: list[str] = []
        self.notes: list[Note] = []
        self.doubt: Note | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def width(self, name: str) -> int:
        """The number of values that each row has under this name."""
        return 1

    def verbatim(self, name: str) -> Any:
        cells = self._columns[name]
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells

    def cells(self, name: str) -> Any:
        return pc.utf8_trim(self.verbatim(name), _BLANKS)

    def distinct(self, name: str) -> tuple[list[str], NDArray[Any]]:
        return distinct(self.cells(name))

    def distinct_labels(self, name: str) -> tuple[list[str], NDArray[Any]]:
        """With "" where the label is `unknown`."""
        cells = self.cells(name)
        return distinct(
            pc.if_else(self.unknown[name], "", cells) if name in self.unknown else cells
        )

    def column(self, name: str) -> NDArray[Any]:
        values, codes = self.distinct(name)
        return np.array(values, object)[codes]

    def subcolumns(self, name: str) -> dict[str, NDArray[Any]]:
        """The text of each of a name's `width` columns."""
        return {name: self.column(name)}

    def kept(self, keep: Sequence[str]) -> dict[str, list[str]]:
        names = self.names.select(keep, Option("keep"))
        return {name: self.verbatim(name).to_pylist() for name in names}

    def any_match(self, name: str, pattern: str) -> bool:
        values = pc.utf8_trim(self.verbatim(name).unique(), _BLANKS)
        return pc.any(pc.match_substring_regex(values, pattern)).as_py()

    def parsed(self, name: str) -> ParsedNumbers:
        return parse_numbers(self.cells(name))

    def truths(self, name: str) -> NDArray[Any]:
        """1 and 0 for the spellings of yes and no, and NaN for all else."""
        values, codes = self.distinct(name)
        return np.array([truth(value) for value in values], float)[codes]

    @functools.cached_property
    def _marks_shown(self) -> set[str | None]:
        others = set(self.names.select([*self.options.label, *self.options.ignore]))
        names = (name for name in self.names.all if name not in others)
        columns = (parse_numbers(self.cells(name)[:1000]) for name in names)
        return {column.mark() for column in columns if column.share() > 0.5} - {None}

    def _decimal_mark(self, name: str, column: ParsedNumbers) -> str | None:
        """The one that the column shows, or else the options or the file's other columns."""
        differ = (column.point != column.comma) & ~np.isnan(column.point + column.comma)
        if (mark := column.mark()) or not differ.any():
            return mark
        if self.options.decimal and not self.later:
            return self.options.decimal
        points_only = (abs(column.point) < abs(column.comma))[differ].all()
        if points_only and name in self.typed:
            return "."
        if len(self._marks_shown) == 1:
            return next(iter(self._marks_shown))
        if mark := self.options.decimal or (self.usual_decimal if points_only else None):
            return mark
        raise self.cell_error(
            name,
            differ,
            "where the mark may be decimal or group thousands. "
            "Name the decimal mark with {option.decimal} ',' or {option.decimal} '.'.",
        )

    def numbers(
        self,
        name: str,
        column: ParsedNumbers | None = None,
        *,
        advice: str = "",
        finite: bool = True,
    ) -> NDArray[Any]:
        """Float64, NaN where a value is missing. Any other cell that is no number is an error."""
        column = column or self.parsed(name)
        values = column.comma if self._decimal_mark(name, column) == "," else column.point
        if (stray := np.isnan(values) & ~column.missing).any():
            if not np.isnan((flags := self.truths(name))[~column.missing]).any():
                return flags
            first = np.argmax(stray)
            other_mark = not np.isnan(column.point[first]) or not np.isnan(column.comma[first])
            fault = "has another decimal mark than the rest" if other_mark else "is not a number"
            raise self.cell_error(name, stray, f"which {fault}. Fix the cell{advice}.")
        if finite and (huge := abs(values) > np.finfo(np.float32).max).any():
            raise self.cell_error(
                name, huge, "which is too large to compute with. Fix or empty the cell."
            )
        return values

    def block(self, names: Sequence[str], *, finite: bool = True) -> NDArray[Any]:
        """`[N, width]` float64, of columns that may have no gap."""
        columns = []
        for name in names:
            columns.append(self.numbers(name, finite=finite))
            if (gaps := np.isnan(columns[-1])).any():
                raise self.cell_error(name, gaps, "and needs a number. Fill it in.")
        return np.stack(columns, axis=1)

    def features(self, names: Sequence[str]) -> Iterable[str]:
        """The names of the numeric features that these columns give."""
        return names

    def matrix(self, features: Sequence[str]) -> Matrix:
        """`[N, len(features)]` float32. In a dense result a missing value is NaN."""
        own = [self.names.one(name, "an input of the training data") for name in features]
        return np.stack([self.numbers(name).astype(np.float32) for name in own], axis=1)

    def costs(self, *, required: bool = False) -> NDArray[Any] | None:
        """Each row's cost of abstaining, if the options name such a column and the file has it."""
        name = self.options.cost_column
        if name is None or not (required or self.names.get(name)):
            return None
        name = self.names.one(name, Option("cost_column"))
        return self._checked_costs(name).astype(np.float32)

    def _checked_costs(self, name: str) -> NDArray[Any]:
        values = self.block([name])[:, 0]
        if (outside := ~_checks.COST.contains(values)).any():
            raise self.cell_error(name, outside, f"outside {_checks.COST}. {_checks.COST.advice}")
        return values

    def empty_rows(self) -> list[int]:
        """Where the empty rows stand among all rows."""
        before = np.searchsorted(self.lines, self.empty_lines)
        return (before + np.arange(len(before))).tolist()

    def drop_last_row(self) -> None:
        self.lines = self.lines[:-1]
        self._columns = {name: cells[:-1] for name, cells in self._columns.items()}

    def read_as(self, template: str, **values: Any) -> None:
        self.account.append(
            Message("Read {file} as " + template + ".", file=self.path.name, **values)
        )

    def place(self, row: Any) -> str:
        return f"{self.path}, {self._unit} {self.lines[row]}"

    def note(self, code: str, template: str, *, row: Any = None, **values: Any) -> None:
        """Names the file without its folder, and should quote no cell: it may reach a report."""
        place = self.path.name + ("" if row is None else f", {self._unit} {self.lines[row]}")
        self.notes.append(Note(code, "{place}: " + template, place=place, **values))

    def file_error(self, template: str, **values: Any) -> InputError:
        """The template may show the file's `path`, and the `names` of its columns."""
        return input_error(
            template, **{"path": self.path, "names": listing(self.names.all)} | values
        )

    def cell_error(
        self, name: str, wrong: NDArray[Any], template: str, **values: Any
    ) -> InputError:
        """An error about the first cell of a column at which `wrong` is true."""
        row = int(np.argmax(wrong))
        cell = self.cells(name)[row].as_py()
        start = "{place}: column {column!r} " + ("has {cell!r:.60}, " if cell else "is empty, ")
        return input_error(
            start + template, place=self.place(row), column=name, cell=cell, **values
        )


class ArrayFrame(Frame):
    """Named arrays as a table. One of `[N, K]` is a column of width K, and numbers stay numbers.

    `read` gives a name's array when it is asked for. The first one sets the number of rows.
    """

    has_arrays = True

    def __init__(
        self,
        path: pathlib.Path,
        names: Iterable[str],
        read: Callable[[str], NDArray[Any]],
        options: ReadOptions,
    ) -> None:
        super().__init__(path, dict.fromkeys(names), (), options, "example")
        self.array = read

    def optional(self, name: str) -> NDArray[Any] | None:
        found = self.names.get(name)
        return None if found is None else self.array(found)

    def class_names(self) -> list[str] | None:
        stored = self.optional("class_names")
        return None if stored is None else as_text(stored).ravel().tolist()

    def _rows(self, name: str, *, single: bool = False) -> NDArray[Any]:
        array = self.array(name)
        is_flat = array.ndim == 1 or (array.ndim == 2 and not (single and array.shape[1] > 1))
        if not (is_flat and array.size and len(self) in (0, len(array))):
            raise InputError(
                f"{self.path}: array {name!r} has shape {array.shape}. It needs one value "
                f"{'' if single else 'or one row '}for each of the {len(self) or 'N'} examples."
            )
        self.lines = np.arange(len(array))
        return array.reshape(len(array), -1)

    def width(self, name: str) -> int:
        return int(np.prod(self.array(name).shape[1:]))

    def column(self, name: str) -> NDArray[Any]:
        return self._rows(name, single=True)[:, 0]

    def subcolumns(self, name: str) -> dict[str, NDArray[Any]]:
        columns = as_text(self._rows(name)).T
        return {f"{name}[{j}]" if len(columns) > 1 else name: c for j, c in enumerate(columns)}

    def verbatim(self, name: str) -> Any:
        return pa.array(as_text(self.column(name)).tolist(), pa.string())

    def cells(self, name: str) -> Any:
        values = self.column(name)
        return pa.array(
            as_text(values * 1 if values.dtype == bool else values).tolist(), pa.string()
        )

    def block(self, names: Sequence[str], *, finite: bool = True) -> NDArray[Any]:
        arrays = [self._rows(name) for name in names]
        if any(array.dtype.kind not in "biuf" for array in arrays):
            raise self.file_error(
                "{path}: {names} must be numbers. Check {option.scores}.", names=listing(names)
            )
        return np.hstack(arrays, dtype=np.float64)

    def _checked_costs(self, name: str) -> NDArray[Any]:
        _checks.COST.check(name, values := self.column(name))
        return values


def as_text(array: NDArray[Any]) -> NDArray[Any]:
    return (
        np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array.astype(str)
    )


def check_unique(path: pathlib.Path, names: Iterable[str], ignore: Sequence[str] = ()) -> None:
    """A name that is left out anyway may repeat."""
    counts = collections.Counter(names)
    ignored = set(Names(counts, path).select(ignore))
    for name, count in counts.items():
        if count > 1 and name not in ignored:
            template = (
                "{path} has {count} columns called {name!r}. Rename one, or leave all out with "
                "{option.ignore}. If the file has no header, name its columns with "
                "{option.columns}."
            )
            raise input_error(template, path=path, count=count, name=name)


def transposed(rows: Iterable[Row], width: int) -> tuple[list[Any], list[int]]:
    """Columns and line numbers. Done in pieces: a Python string is 50 bytes more than its text."""
    pieces: list[list[Any]] = [[] for _ in range(width)]
    lines: list[int] = []
    cells: list[str] = []

    def flush() -> None:
        size = len(cells) // width
        order = np.arange(len(cells)).reshape(size, width).T.ravel()
        by_column = pa.array(cells, pa.string()).take(order)
        for index, column in enumerate(pieces):
            column.append(by_column.slice(index * size, size))
        cells.clear()

    for line, row in rows:
        lines.append(line)
        cells += row
        if len(cells) >= _CELLS_AT_ONCE:
            flush()
    flush()
    return [pa.chunked_array(column) for column in pieces], lines
