"""Delimited text and Excel workbooks: rows of cells, among which the table is still to be found.

The standard library's parser keeps cells and lines exact. openpyxl parses XML with defusedxml.
"""

import contextlib
import csv
import datetime
import io
import itertools
import pathlib
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from jaxreject._errors import InputError, Option, input_error
from jaxreject.data import _files
from jaxreject.data._frame import EITHER_WAY, Frame, Row, check_unique, transposed
from jaxreject.data._options import ReadOptions
from jaxreject.data._parsing import LABEL_NAMES, Names, listing

_SAMPLE_ROWS = 60
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)

_DELIMITERS = ",;\t|"

_EITHER_WAY = re.compile(EITHER_WAY)
_WORKBOOK_DAMAGE = (*_files.UNPACKING_ERRORS, LookupError, SyntaxError, TypeError, ValueError)


class _Layout(NamedTuple):
    """The column names, where in the sample the data starts, and the evidence for both."""

    names: list[str]
    start: int
    has_header: bool
    matches: int


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _sample_of(rows: Iterator[Row], options: ReadOptions) -> list[Row]:
    """Takes the first rows that are not blank."""
    start = options.header_line or 1
    # A lone empty cell is a quoted one: a missing value in a file of one column.
    filled = (row for row in rows if row[0] >= start and (_filled(row[1]) or row[1] == [""]))
    return list(itertools.islice(filled, _SAMPLE_ROWS))


def _names_in(cells: list[str]) -> list[str]:
    names = [" ".join(cell.split()) for cell in cells]
    return [names[0].removeprefix("# "), *names[1:]]  # As `numpy.savetxt` writes a header.


def _matches(sample: list[Row], row: int, wanted: Sequence[str]) -> int:
    """How many wanted names a row has. One that comes again below it is a value, such as "y"."""
    cells = sample[row][1]
    names = _names_in(cells)
    found = set(Names(names, "").select(wanted))
    below = [other for _, other in sample[row + 1 :] if other != cells and len(other) == len(cells)]
    repeated = (
        name
        for i, name in enumerate(names)
        if name in found and any(other[i] == cells[i] for other in below)
    )
    return len(found) - (len(set(repeated)) if row else 0)


def _find_header(sample: list[Row], options: ReadOptions, wanted: Sequence[str]) -> _Layout:
    filled = [_filled(cells) for _, cells in sample]
    nearly_full = sorted(filled)[len(filled) // 2] - 1
    # A title fills fewer cells than data does, so the header is no later than the fullest row.
    last = 0 if options.header_line else filled.index(max(filled))
    matches = [_matches(sample, row, wanted) for row in range(last + 1)]
    if any(matches):
        row = max(range(last + 1), key=lambda i: (matches[i], filled[i] >= nearly_full, -i))
    else:
        row = next((i for i in range(last) if filled[i] >= max(2, nearly_full)), last)
    return _Layout(_names_in(sample[row][1]), row + 1, True, matches[row])


def _usual_width(sample: list[Row]) -> int:
    return sorted(len(cells) for _, cells in sample)[len(sample) // 2]


def _given_names(sample: list[Row], options: ReadOptions, expected: Sequence[str]) -> _Layout:
    """By `options.columns`. A later file may lack those not `expected`, the label first."""
    names, width = Names(options.columns, ""), _usual_width(sample)
    label, ignore = names.select(options.label or LABEL_NAMES), names.select(options.ignore)
    cost = names.among([options.cost_column or ""]) + names.select(options.expert)
    needed = set(names.among(expected))
    absences = [label, label + cost, label + ignore, label + cost + ignore, names.all]
    choices = [
        [name for name in names.all if name in needed or name not in absent]
        for absent in [[], *(absences if expected else [])]
    ]
    chosen = next((choice for choice in choices if len(choice) == width), names.all)
    if not any(_filled(cells[len(chosen) :]) for _, cells in sample):
        chosen = chosen + [""] * (width - len(chosen))
    # In a file to predict on, a full-width row with one value is an example with gaps.
    padded = not expected and len(names.all) > 2
    is_title = [(_filled(c) if padded else len(c)) == 1 < len(chosen) for _, c in sample]
    start = is_title.index(False) if False in is_title and len(chosen) >= len(names.all) else 0
    return _Layout(chosen, start, False, int(len(chosen) == width))


def _layout_of(sample: list[Row], options: ReadOptions, expected: Sequence[str]) -> _Layout:
    """`expected` are the columns that an earlier file had, or that a caller looks for."""
    wanted = [*(options.label or LABEL_NAMES), *options.ignore, *expected]
    if not options.columns:
        return _find_header(sample, options, wanted)
    header = _find_header(sample, options, options.columns)
    if header.matches > min(len(options.columns), _filled(header.names)) / 2:
        return header
    return _given_names(sample, options, expected)


def _ends_in_totals(frame: Frame) -> bool:
    """Whether the last row says "Total" and holds the sum of a column."""
    columns = map(frame.verbatim, frame.names.all)
    if len(frame) < 3 or not any(_TOTAL.fullmatch(cells[-1].as_py()) for cells in columns):
        return False
    readings = (frame.parsed(name) for name in frame.names.all)
    both_ways = (values for each in readings for values in (each.point, each.comma))
    finite = (np.nan_to_num(values, posinf=0, neginf=0) for values in both_ways)
    return any(v[-1] and np.isclose(v[:-1].sum(), v[-1], rtol=1e-3) for v in finite)


def _data_rows(
    path: pathlib.Path, rows: Iterator[Row], layout: _Layout, header: list[str] | None, pad: bool
) -> Iterator[Row]:
    width = len(layout.names)
    named = max((i + 1 for i, name in enumerate(layout.names) if name), default=width)
    for line, cells in rows:
        blank = not any(map(str.strip, cells)) and not (width == 1 and cells == [""])
        if blank or (cells == header and width > 1):
            continue
        if len(cells) != width:
            if any(map(str.strip, cells[width:])) or (len(cells) < named and not pad):
                source = "the header" if layout.has_header else Option("columns")
                raise input_error(
                    "{path}, line {line}: {count} cells ({cells}), where {source} has {width}. Fix "
                    "or remove the line, and quote cells that hold the delimiter; or check "
                    "{option.delimiter} and {option.header_line}.",
                    path=path,
                    line=line,
                    count=len(cells),
                    cells=listing(cells, 4),
                    source=source,
                    width=width,
                )
            cells = cells[:width] + [""] * (width - len(cells))
        yield line, cells


def _noting_empty(rows: Iterator[Row], lines: list[int], sheet: bool) -> Iterator[Row]:
    """Adds to `lines` those of the empty rows. In text, a line with no delimiter is no row."""
    for line, cells in rows:
        if (sheet or len(cells) > 1) and not any(map(str.strip, cells)):
            lines.append(line)
        yield line, cells


def _frame_of(
    path: pathlib.Path,
    rows: Iterator[Row],
    options: ReadOptions,
    expected: Sequence[str],
    *,
    sheet: bool = False,
) -> Frame:
    """The table in `rows`. A `sheet` does not store the empty cells at the end of a row."""
    empty: list[int] = []
    rows = _noting_empty(rows, empty, sheet)
    sample = _sample_of(rows, options)
    if not sample:
        raise input_error(
            "{path} has no rows of data. Check the file and {option.header_line}.", path=path
        )
    layout = _layout_of(sample, options, expected)
    _files.MAX_COLUMNS.check(path, len(layout.names))
    check_unique(path, filter(None, layout.names), options.ignore)
    header = sample[layout.start - 1][1] if layout.has_header else None
    first = sample[layout.start :]
    if header and len(header) > 1 and first and not "".join(first[0][1]).strip("-= "):
        del first[0]  # A rule under the header.
    body = _data_rows(path, itertools.chain(first, rows), layout, header, sheet)
    columns, lines = transposed(body, len(layout.names))
    named = {
        name or f"column {index}": cells
        for index, (name, cells) in enumerate(zip(layout.names, columns, strict=True), 1)
        if name or pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells), "")).as_py()
    }
    frame = Frame(path, named, lines, options, "row" if sheet else "line")
    if titles := sample[: layout.start - layout.has_header]:
        frame.note("title", "the text up to line {line} is skipped as a title.", line=titles[-1][0])
    if _ends_in_totals(frame):
        frame.note("totals", "it is skipped as a row of totals.", row=-1)
        frame.drop_last_row()
    above = sample[layout.start - 1][0] if layout.start else (options.header_line or 1) - 1
    # A sheet also stores the rows below its data that were only formatted.
    frame.empty_lines = [n for n in empty if above < n and not (sheet and n > frame.lines[-1])]
    return frame


class _BadQuote(InputError):
    pass


@contextlib.contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(_files.MAX_BYTES.most)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _csv_rows(path: pathlib.Path, content: bytes, delimiter: str, **dialect: Any) -> Iterator[Row]:
    padded = delimiter == " " or f'{delimiter} "'.encode() in content
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=padded, **dialect)
    line = 1
    try:
        for cells in reader:
            # A stray quote that another one closes would swallow the rows between them.
            if dialect.get("strict") and reader.line_num > line and len(cells) > 1:
                spanned = max(cells, key=lambda cell: cell.count("\n"))
                if delimiter == "\t" and spanned.count("\t") >= len(cells) - 1:
                    raise csv.Error("it runs over whole rows")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadQuote(
            f"{path}, line {line}: a quoted cell is not closed properly ({error}). "
            'Close it, and write a quote inside a cell as "".'
        ) from None


class _Fit(NamedTuple):
    """How well a delimiter fits, from the weightiest evidence down."""

    names_found: int
    convincing: bool
    evenness: float
    splits: bool
    earliness: int = 0  # A wrong delimiter may fit the rows only by taking the header for a title.


def _fit(head: bytes, delimiter: str, sample: list[Row], layout: _Layout) -> _Fit:
    width = len(layout.names) if layout.has_header else _usual_width(sample)
    widths = [len(cells) for _, cells in sample[layout.start if layout.has_header else 0 :]]
    evenness = widths.count(width) / max(1, len(widths))
    if width == 1 and not layout.matches:
        return _Fit(0, False, 0, False)
    # With no header to go by, a comma that a space follows is more likely part of a sentence.
    mark = delimiter.encode()
    prose = (
        not layout.has_header and delimiter in ",;" and head.count(mark + b" ") == head.count(mark)
    )
    splits = width > 1 and not prose
    return _Fit(layout.matches, splits and evenness > 0.6, evenness, splits, -layout.start * splits)


def _delimiter(
    path: pathlib.Path, content: bytes, options: ReadOptions, expected: Sequence[str]
) -> str:
    """The one that finds the columns asked for, and then gives rows of one width."""
    fits = {}
    head = content[: max(1 << 20, 4 * content.find(b"\n"))]
    head = head if len(head) == len(content) else head[: head.rfind(b"\n") + 1] or content
    for delimiter in _DELIMITERS:
        if sample := _sample_of(_csv_rows(path, head, delimiter), options):
            _files.MAX_COLUMNS.check(path, len(sample[0][1]))
            layout = _layout_of(sample, options, expected)
            fits[delimiter] = _fit(head, delimiter, sample, layout)
    if not fits:
        return ","
    top = max(fits.values())
    best = [delimiter for delimiter, fit in fits.items() if fit == top]
    if not top.splits:  # One column, whose text may hold any of them further on.
        return min(best, key=lambda delimiter: content.count(delimiter.encode()))
    if len(best) > 1 and top.evenness == 1:
        raise input_error(
            "{path} splits evenly at both {marks[0]!r} and {marks[1]!r}. Choose with "
            "{option.delimiter}.",
            path=path,
            marks=best,
        )
    return best[0]


def _parse_csv(
    path: pathlib.Path,
    content: bytes,
    delimiter: str,
    options: ReadOptions,
    expected: Sequence[str],
) -> Frame:
    def attempt(content: bytes, **dialect: Any) -> Frame:
        return _frame_of(path, _csv_rows(path, content, delimiter, **dialect), options, expected)

    with contextlib.suppress(_BadQuote):
        return attempt(content, strict=True)
    after_quote = rb'" +(?=' + re.escape(delimiter.encode()) + rb"|$)"
    try:
        return attempt(re.sub(after_quote, b'"', content, flags=re.MULTILINE), strict=True)
    except _BadQuote:
        if delimiter != "\t":
            raise
    # Many programs write tab-separated text with no quoting at all.
    return attempt(content, quoting=csv.QUOTE_NONE)


def read_csv(path: pathlib.Path, options: ReadOptions, expected: Sequence[str]) -> Frame:
    content, doubt, encoding = _files.read_text(path, options.encoding)
    delimiter = options.delimiter
    if hint := re.match(rb'"?sep=([ -~\t])"?[,;\t]*(?=\n)', content, re.IGNORECASE):  # Excel's own.
        content, delimiter = content[hint.end() :], delimiter or hint[1].decode()
    with _long_cells():
        delimiter = delimiter or _delimiter(path, content, options, expected)
        frame = _parse_csv(path, content, delimiter, options, expected)
    # Semicolons are what a spreadsheet writes where 1.234 means over a thousand.
    frame.usual_decimal = None if delimiter == ";" else "."
    frame.doubt = doubt
    frame.read_as(
        "text in {encoding}, with {mark!r} between cells", encoding=encoding, mark=delimiter
    )
    return frame


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # The sheet shows 7 as 007.
    return "" if value is None else str(value)


def _sheet_rows(sheet: Any, stored: set[str]) -> Iterator[Row]:
    """Adds to `stored` the numbers whose text, such as 1.125, could also be read as thousands."""
    sheet.reset_dimensions()  # Some writers state too small a range, which would cut the data.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        texts = [_cell_text(cell) for cell in cells]
        floats = (str(cell.value) for cell in cells if isinstance(cell.value, float))
        stored.update(filter(_EITHER_WAY.match, floats))
        yield number, texts if any(texts) else []


def _choose_sheet(
    path: pathlib.Path, book: Any, options: ReadOptions, expected: Sequence[str]
) -> Any:
    if options.sheet is not None:
        return book[Names(book.sheetnames, path, "sheet").one(options.sheet, Option("sheet"))]
    layouts = {
        sheet.title: _layout_of(sample, options, expected)
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and (sample := _sample_of(_sheet_rows(sheet, set()), options))
    }
    # The columns that are looked for count first. Then a sheet of one column is only remarks.
    matches = {title: (each.matches, len(each.names) > 1) for title, each in layouts.items()}
    best = [title for title, count in matches.items() if count == max(matches.values())]
    if len(best) > 1:
        raise input_error(
            "{path} has data in the sheets {best}. Choose with {option.sheet}.",
            path=path,
            best=listing(best),
        )
    return book[best[0]] if best else book.worksheets[0]


def _read_sheet(
    path: pathlib.Path, sheet: Any, options: ReadOptions, expected: Sequence[str]
) -> Frame:
    stored: set[str] = set()
    frame = _frame_of(path, _sheet_rows(sheet, stored), options, expected, sheet=True)
    for name in frame.names.all:
        if all(text in stored for text in frame.distinct(name)[0] if _EITHER_WAY.match(text)):
            frame.typed.add(name)
    frame.read_as("a workbook, from its sheet {sheet!r}", sheet=sheet.title)
    return frame


def _check_formulas(path: pathlib.Path, sheet: Any, formulas: Any) -> None:
    """A formula that no spreadsheet has computed would pass for an empty cell."""
    formulas.reset_dimensions()
    for cells, sources in zip(sheet.iter_rows(), formulas.iter_rows(), strict=True):
        for cell, source in zip(cells, sources, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{path}, cell {source.coordinate}: the formula has no stored result. "
                    "Open the file in a spreadsheet and save it."
                )


def read_xlsx(path: pathlib.Path, options: ReadOptions, expected: Sequence[str]) -> Frame:
    with zipfile.ZipFile(path) as archive:
        _files.MAX_BYTES.check(path, sum(member.file_size for member in archive.infolist()))
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            f"Reading {path} needs openpyxl. In the project's folder run "
            "`pip install '.[xlsx]'`, or save the sheet as CSV."
        ) from None
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles that it skips.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with contextlib.closing(book):
                sheet = _choose_sheet(path, book, options, expected)
                frame = _read_sheet(path, sheet, options, expected)
                if any("" in frame.distinct(name)[0] for name in frame.names.all):
                    formulas = openpyxl.load_workbook(file, read_only=True)
                    _check_formulas(path, sheet, formulas[sheet.title])
                return frame
    except InputError:
        raise
    except _WORKBOOK_DAMAGE as error:
        raise _files.damaged(path, error) from None
