"""Excel workbooks, through openpyxl, which parses their XML with defusedxml."""

import contextlib
import datetime
import pathlib
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from jaxreject._errors import InputError
from jaxreject.data import _files, _limits, _tables
from jaxreject.data._names import Names, listing
from jaxreject.data._options import ReadOptions
from jaxreject.data._tables import Grid, Row

_EITHER_WAY = re.compile(_tables.EITHER_WAY)
_DAMAGE = (*_files.UNPACKING_ERRORS, LookupError, SyntaxError, TypeError, ValueError)


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # The sheet shows 7 as 007.
    return "" if value is None else str(value)


def _rows(sheet: Any, stored: set[str]) -> Iterator[Row]:
    """Adds to `stored` the numbers whose text, such as 1.125, could also be read as thousands."""
    sheet.reset_dimensions()  # Some writers state too small a range, which would cut the data.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        texts = [_text(cell) for cell in cells]
        floats = (str(cell.value) for cell in cells if isinstance(cell.value, float))
        stored.update(filter(_EITHER_WAY.match, floats))
        yield number, texts if any(texts) else []


def _fit(layout: _tables.Layout) -> tuple[int, bool]:
    """The columns that are looked for count first. Then a sheet of one column is only remarks."""
    return layout.matches, len(layout.names) > 1


def _choose(path: pathlib.Path, book: Any, options: ReadOptions, expected: Sequence[str]) -> Any:
    if options.sheet is not None:
        return book[Names(book.sheetnames, path, "sheet").one(options.sheet, "--sheet")]
    matches = {
        sheet.title: _fit(_tables.layout_of(sample, options, expected))
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and (sample := _tables.sample_of(_rows(sheet, set()), options))
    }
    best = [title for title, count in matches.items() if count == max(matches.values())]
    if len(best) > 1:
        raise InputError(f"{path} has data in the sheets {listing(best)}. Choose with --sheet.")
    return book[best[0]] if best else book.worksheets[0]


def _read_sheet(
    path: pathlib.Path, sheet: Any, options: ReadOptions, expected: Sequence[str]
) -> Grid:
    stored: set[str] = set()
    grid = _tables.grid_of(path, _rows(sheet, stored), options, expected, sheet=True)
    for name in grid.names.all:
        if all(text in stored for text in grid.distinct(name)[0] if _EITHER_WAY.match(text)):
            grid.typed.add(name)
    grid.read_as(f"a workbook, from its sheet {sheet.title!r}")
    return grid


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


def read(path: pathlib.Path, options: ReadOptions, expected: Sequence[str]) -> Grid:
    with zipfile.ZipFile(path) as archive:
        _limits.BYTES.check(path, sum(member.file_size for member in archive.infolist()))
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
                sheet = _choose(path, book, options, expected)
                grid = _read_sheet(path, sheet, options, expected)
                if any("" in grid.distinct(name)[0] for name in grid.names.all):
                    formulas = openpyxl.load_workbook(file, read_only=True)
                    _check_formulas(path, sheet, formulas[sheet.title])
                return grid
    except InputError:
        raise
    except _DAMAGE as error:
        raise _files.damaged(path, error) from None
