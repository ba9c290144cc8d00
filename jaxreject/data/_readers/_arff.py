"""Weka's ARFF, with Mulan's and MEKA's ways to mark labels.

Parsed here because SciPy's reader takes neither sparse rows nor strings.
"""

import io
import itertools
import pathlib
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxreject._errors import InputError
from jaxreject.data import _files, _limits
from jaxreject.data._names import listing
from jaxreject.data._options import ReadOptions
from jaxreject.data._readers import _arff_header
from jaxreject.data._readers._arff_sparse import SparseRows
from jaxreject.data._tables import Grid, Row, transposed


def _dense_rows(path: pathlib.Path, lines: Iterable[tuple[int, str]], width: int) -> Iterator[Row]:
    for number, line in lines:
        cells = _arff_header.split_cells(line)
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


def read(path: pathlib.Path, options: ReadOptions, expected: Sequence[str]) -> Grid:
    content, doubt = _files.read_text(path, options.encoding)
    lines = _arff_header.code_lines(io.BytesIO(content))
    relation, attributes = _arff_header.read_header(path, lines)
    labels: list[str] = []
    if not expected:
        labels = _arff_header.declared_labels(path, relation, attributes, options.labels_xml)
        if not labels and not options.label:
            labels = _arff_header.last_as_class(path, attributes)
    first = list(itertools.islice(lines, 1))
    lines = itertools.chain(first, lines)
    if first and re.search(rb"\n[ \t]*\{", content):
        grid: Grid = SparseRows(path, lines, attributes)
    else:
        _limits.COLUMNS.check(path, len(attributes))
        columns, numbers = transposed(_dense_rows(path, lines, len(attributes)), len(attributes))
        grid = Grid(path, {a.name: c for a, c in zip(attributes, columns, strict=True)}, numbers)
    for name, kind, levels in attributes:
        if levels:
            _check_levels(grid, name, levels)
        if kind:
            grid.kinds[name] = kind
    grid.labels, grid.typed, grid.doubt = labels, set(grid.kinds), doubt
    return grid
