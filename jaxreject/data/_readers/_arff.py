"""Weka's ARFF, with Mulan's and MEKA's ways to mark labels.

Parsed here because SciPy's reader takes neither sparse rows nor strings.
"""

import io
import itertools
import pathlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject._errors import InputError
from jaxreject.data import _files, _limits
from jaxreject.data._names import listing
from jaxreject.data._options import ReadOptions
from jaxreject.data._readers import _arff_header
from jaxreject.data._readers._arff_sparse import SparseRows
from jaxreject.data._tables import Grid, Row, transposed


def _dense_rows(path: pathlib.Path, lines: Iterable[tuple[int, str]], width: int) -> Iterator[Row]:
    for number, line in lines:
        cells = _arff_header.split_cells(line, width)
        if len(cells) != width and cells[width:] != [""]:
            raise InputError(
                f"{path}, line {number}: {len(cells)} values for {width} attributes. Mend the "
                "line, quote values that hold a comma, and leave out instance weights."
            )
        yield number, cells[:width]


def _check_levels(grid: Grid, name: str, levels: list[str]) -> None:
    cells = grid.stored(name) if isinstance(grid, SparseRows) else grid.verbatim(name)
    if stray := {value.strip() for value in cells.unique().to_pylist()} - {*levels, "?"}:
        values, codes = grid.distinct(name)
        wrong = np.array([value in stray for value in values])[codes]
        raise grid.error(name, wrong, f"and its @attribute allows {listing(levels)}. Mend either.")


def _is_unknown(line: str, index: int, width: int) -> bool:
    """Whether the row has a bare ? for the attribute at `index`."""
    if line[0] != "{":
        return _arff_header.raw_cells(line, width)[index].strip() == "?"
    tokens = _arff_header.TOKEN.findall(line[1:-1])
    return (index, "?") in zip(map(int, tokens[::2]), tokens[1::2], strict=True)


def _unknown_rows(content: bytes, grid: Grid, index: int) -> NDArray[Any]:
    lines, width = content.split(b"\n"), len(grid.names.all)
    rows = _arff_header.code_lines(lines[number - 1] for number in grid.lines)
    return np.array([_is_unknown(line, index, width) for _, line in rows])


def read(path: pathlib.Path, options: ReadOptions, expected: Sequence[str]) -> Grid:
    content, doubt, encoding = _files.read_text(path, options.encoding)
    lines = _arff_header.code_lines(io.BytesIO(content))
    relation, attributes = _arff_header.read_header(path, lines)
    labels: list[str] = []
    notes: list[str] = []
    source = ""
    if not expected:
        labels, source, notes = _arff_header.declared_labels(
            path, relation, attributes, options.labels_xml
        )
        if not labels and not options.label:
            labels = _arff_header.last_as_class(path, attributes)
            source = "the last attribute"
    first = list(itertools.islice(lines, 1))
    lines = itertools.chain(first, lines)
    if first and re.search(rb"\n[ \t]*\{", content):
        grid: Grid = SparseRows(path, lines, attributes)
    else:
        _limits.COLUMNS.check(path, len(attributes))
        columns, numbers = transposed(_dense_rows(path, lines, len(attributes)), len(attributes))
        grid = Grid(path, {a.name: c for a, c in zip(attributes, columns, strict=True)}, numbers)
    for index, (name, kind, levels, asks) in enumerate(attributes):
        if asks:
            grid.unknown[name] = _unknown_rows(content, grid, index)
        if levels:
            _check_levels(grid, name, levels)
        if kind:
            grid.kinds[name] = kind
    grid.labels, grid.labels_source = labels, source
    grid.typed, grid.doubt = set(grid.kinds), doubt
    grid.notes += notes
    grid.read_as(f"ARFF in {encoding}")
    return grid
