"""From the rows of a CSV file or a sheet to a grid: titles, the header, and empty rows."""

import itertools
import pathlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from jaxreject._errors import InputError
from jaxreject.data import _limits
from jaxreject.data._grid import Grid, Row, check_unique, transposed
from jaxreject.data._names import LABEL_NAMES, Names, listing
from jaxreject.data._options import ReadOptions

_SAMPLE_ROWS = 60


class Layout(NamedTuple):
    """The column names, where in the sample the data starts, and the evidence for both."""

    names: list[str]
    start: int
    has_header: bool
    matches: int


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def sample_of(rows: Iterator[Row], options: ReadOptions) -> list[Row]:
    """Takes the first rows that are not blank."""
    start = options.header_line or 1
    # A lone empty cell is a quoted one: a missing value in a file of one column.
    filled = (row for row in rows if row[0] >= start and (_filled(row[1]) or row[1] == [""]))
    return list(itertools.islice(filled, _SAMPLE_ROWS))


def _find_header(sample: list[Row], options: ReadOptions, wanted: Sequence[str]) -> Layout:
    filled = [_filled(cells) for _, cells in sample]
    usual = sorted(filled)[len(filled) // 2]
    # A title fills fewer cells than data does, so the header is no later than the first full row.
    last = 0 if options.header_line else next(i for i, n in enumerate(filled) if n >= usual)
    if not options.header_line and filled[last] < max(filled):
        last = filled.index(max(filled))
    matches = [len(Names(cells, "").select(wanted)) for _, cells in sample[: last + 1]]
    if any(matches):
        row = max(range(last + 1), key=lambda i: (matches[i], filled[i] >= usual - 1, -i))
    else:
        row = next((i for i in range(last) if filled[i] >= max(2, usual - 1)), last)
    return Layout([" ".join(cell.split()) for cell in sample[row][1]], row + 1, True, matches[row])


def _given_names(sample: list[Row], options: ReadOptions, later: bool) -> Layout:
    """`--columns`. A later file may lack the columns that are no inputs."""
    names = Names(options.columns, "")
    label, ignore = names.select(options.label), names.select(options.ignore)
    cost = names.among([options.cost_column or ""])
    absences = [[], label, label + cost, label + ignore, label + cost + ignore] if later else [[]]
    choices = [[name for name in names.all if name not in absent] for absent in absences]
    width = sorted(len(cells) for _, cells in sample)[len(sample) // 2]
    chosen = next((choice for choice in choices if len(choice) == width), names.all)
    is_title = [len(cells) == 1 < len(chosen) for _, cells in sample]
    start = is_title.index(False) if False in is_title else 0
    return Layout(chosen, start, False, int(len(chosen) == width))


def layout_of(sample: list[Row], options: ReadOptions, expected: Sequence[str]) -> Layout:
    """`expected` are the columns that an earlier file had, or that a caller looks for."""
    wanted = [*(options.label or LABEL_NAMES), *options.ignore, *expected]
    if not options.columns:
        return _find_header(sample, options, wanted)
    header = _find_header(sample, options, options.columns)
    if header.matches > min(len(options.columns), _filled(header.names)) / 2:
        return header
    return _given_names(sample, options, later=bool(expected))


def agreement(sample: list[Row], layout: Layout) -> float:
    """The share of rows that are as wide as the header."""
    widths = [len(cells) for _, cells in sample[layout.start :]]
    return widths.count(len(layout.names)) / len(widths) if widths else 0


def _data_rows(
    path: pathlib.Path, rows: Iterator[Row], layout: Layout, header: list[str] | None, pad: bool
) -> Iterator[Row]:
    width = len(layout.names)
    named = max((i + 1 for i, name in enumerate(layout.names) if name), default=width)
    for line, cells in rows:
        blank = not any(map(str.strip, cells)) and not (width == 1 and cells == [""])
        if blank or (cells == header and width > 1):
            continue
        if len(cells) != width:
            if any(map(str.strip, cells[width:])) or (len(cells) < named and not pad):
                source = "the header" if layout.has_header else "--columns"
                raise InputError(
                    f"{path}, line {line}: {len(cells)} cells ({listing(cells, 4)}), where "
                    f"{source} has {width}. Mend or remove the line, and quote cells that hold "
                    "the delimiter; or check --delimiter and --header-line."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        yield line, cells


def grid_of(
    path: pathlib.Path,
    rows: Iterator[Row],
    options: ReadOptions,
    expected: Sequence[str],
    *,
    sheet: bool = False,
) -> Grid:
    """The table in `rows`. A `sheet` does not store the empty cells at the end of a row."""
    sample = sample_of(rows, options)
    if not sample:
        raise InputError(f"{path} has no rows of data. Check the file and --header-line.")
    layout = layout_of(sample, options, expected)
    _limits.COLUMNS.check(path, len(layout.names))
    check_unique(path, filter(None, layout.names))
    header = sample[layout.start - 1][1] if layout.has_header else None
    body = _data_rows(path, itertools.chain(sample[layout.start :], rows), layout, header, sheet)
    columns, lines = transposed(body, len(layout.names))
    named = {
        name or f"column {index}": cells
        for index, (name, cells) in enumerate(zip(layout.names, columns, strict=True), 1)
        if name or pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells), "")).as_py()
    }
    grid = Grid(path, named, lines, "row" if sheet else "line")
    if titles := sample[: layout.start - layout.has_header]:
        grid.notes.append(f"{path}: the text up to line {titles[-1][0]} is skipped as a title.")
    return grid
