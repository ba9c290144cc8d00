"""From the rows of a CSV file or a sheet to a grid: titles, the header, and empty rows."""

import itertools
import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from jaxreject._errors import InputError
from jaxreject.data import _limits
from jaxreject.data._names import LABEL_NAMES, Names, listing
from jaxreject.data._options import ReadOptions
from jaxreject.data._tables import _numbers
from jaxreject.data._tables._grid import Grid, Row, check_unique, transposed

_SAMPLE_ROWS = 60
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)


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


def _find_header(sample: list[Row], options: ReadOptions, wanted: Sequence[str]) -> Layout:
    filled = [_filled(cells) for _, cells in sample]
    nearly_full = sorted(filled)[len(filled) // 2] - 1
    # A title fills fewer cells than data does, so the header is no later than the fullest row.
    last = 0 if options.header_line else filled.index(max(filled))
    matches = [_matches(sample, row, wanted) for row in range(last + 1)]
    if any(matches):
        row = max(range(last + 1), key=lambda i: (matches[i], filled[i] >= nearly_full, -i))
    else:
        row = next((i for i in range(last) if filled[i] >= max(2, nearly_full)), last)
    return Layout(_names_in(sample[row][1]), row + 1, True, matches[row])


def _usual_width(sample: list[Row]) -> int:
    return sorted(len(cells) for _, cells in sample)[len(sample) // 2]


def _given_names(sample: list[Row], options: ReadOptions, expected: Sequence[str]) -> Layout:
    """`--columns`. A later file may lack those that are not `expected`, the label first."""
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
    return Layout(chosen, start, False, int(len(chosen) == width))


def layout_of(sample: list[Row], options: ReadOptions, expected: Sequence[str]) -> Layout:
    """`expected` are the columns that an earlier file had, or that a caller looks for."""
    wanted = [*(options.label or LABEL_NAMES), *options.ignore, *expected]
    if not options.columns:
        return _find_header(sample, options, wanted)
    header = _find_header(sample, options, options.columns)
    if header.matches > min(len(options.columns), _filled(header.names)) / 2:
        return header
    return _given_names(sample, options, expected)


def evenness(sample: list[Row], layout: Layout) -> tuple[int, float]:
    """The usual number of cells in a row, and the share of the rows that have it."""
    width = len(layout.names) if layout.has_header else _usual_width(sample)
    widths = [len(cells) for _, cells in sample[layout.start if layout.has_header else 0 :]]
    return width, widths.count(width) / max(1, len(widths))


def _ends_in_totals(grid: Grid) -> bool:
    """Whether the last row says "Total" and holds the sum of a column."""
    columns = map(grid.verbatim, grid.names.all)
    if len(grid) < 3 or not any(_TOTAL.fullmatch(cells[-1].as_py()) for cells in columns):
        return False
    readings = (_numbers.readings(grid.cells(name)) for name in grid.names.all)
    both_ways = (values for each in readings for values in (each.point, each.comma))
    finite = (np.nan_to_num(values, posinf=0, neginf=0) for values in both_ways)
    return any(v[-1] and np.isclose(v[:-1].sum(), v[-1], rtol=1e-3) for v in finite)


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


def _noting_empty(rows: Iterator[Row], lines: list[int], sheet: bool) -> Iterator[Row]:
    """Adds to `lines` those of the empty rows. In text, a line with no delimiter is no row."""
    for line, cells in rows:
        if (sheet or len(cells) > 1) and not any(map(str.strip, cells)):
            lines.append(line)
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
    empty: list[int] = []
    rows = _noting_empty(rows, empty, sheet)
    sample = sample_of(rows, options)
    if not sample:
        raise InputError(f"{path} has no rows of data. Check the file and --header-line.")
    layout = layout_of(sample, options, expected)
    _limits.COLUMNS.check(path, len(layout.names))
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
    grid = Grid(path, named, lines, "row" if sheet else "line")
    if titles := sample[: layout.start - layout.has_header]:
        grid.note(f"the text up to line {titles[-1][0]} is skipped as a title.")
    if _ends_in_totals(grid):
        grid.note("it is skipped as a row of totals.", -1)
        grid.drop_last_row()
    above = sample[layout.start - 1][0] if layout.start else (options.header_line or 1) - 1
    # A sheet also stores the rows below its data that were only formatted.
    grid.empty_lines = [n for n in empty if above < n and not (sheet and n > grid.lines[-1])]
    return grid
