"""From files with named columns to datasets, whatever the format."""

import dataclasses
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreject._errors import InputError
from jaxreject.data import (
    _arff,
    _columns,
    _csv,
    _files,
    _labels,
    _limits,
    _matrices,
    _path_columns,
    _pictures,
    _xlsx,
)
from jaxreject.data._arff_sparse import SparseGrid
from jaxreject.data._dataset import Source
from jaxreject.data._grid import Grid
from jaxreject.data._names import listing
from jaxreject.data._numbers import NumberReader
from jaxreject.data._options import ReadOptions
from jaxreject.data._table import Table


def read_grid(path: pathlib.Path, options: ReadOptions, expected: Sequence[str] = ()) -> Grid:
    kind = _files.format_of(path)
    if kind == "arff":
        return _arff.read(path, options, find_labels=not expected)
    if kind == "parquet":
        from jaxreject.data import _parquet

        return _parquet.read(path, options)
    if kind in ("csv", "xlsx"):
        return (_csv if kind == "csv" else _xlsx).read(path, options, expected)
    raise InputError(f"{path} is a {kind} file, with no named columns. Give a table.")


def read_later_grid(path: pathlib.Path, options: ReadOptions, expected: Sequence[str]) -> Grid:
    """A file that `options` were not written for: where they fail, its dialect is detected."""
    detected = dataclasses.replace(options, delimiter=None, header_line=None, sheet=None)
    outcomes: list[Grid | InputError] = []
    for attempt in dict.fromkeys([options, detected]):
        try:
            grid = read_grid(path, attempt, expected)
        except InputError as error:
            outcomes.append(error)
            continue
        grid.later = True
        if len(grid.names.among(expected)) == len(expected):
            return grid
        outcomes.append(grid)
    grids = [outcome for outcome in outcomes if isinstance(outcome, Grid)]
    errors = [outcome for outcome in outcomes if isinstance(outcome, InputError)]
    best = max(grids, key=lambda grid: len(grid.names.among(expected)), default=None)
    if best is None or (errors and not best.names.among(expected)):
        raise errors[0]
    return best


def read_matrix(grid: Grid, features: Sequence[str], options: ReadOptions) -> Any:
    """Named numeric features. In a dense result a missing value is NaN."""
    if isinstance(grid, SparseGrid):
        return grid.matrix(features)
    reader = NumberReader(grid, options)
    own = [grid.names.one(name, "an input of the training data") for name in features]
    return np.stack([reader.read(name).astype(np.float32) for name in own], axis=1)


def _input_columns(grid: Grid, labels: Sequence[str], options: ReadOptions) -> list[str]:
    cost = [grid.names.one(options.cost_column, "--cost-column")] if options.cost_column else []
    others = {*labels, *cost, *grid.names.select(options.ignore, "--ignore")}
    if unused := [name for name in grid.labels if name not in others]:
        grid.notes.append(f"The file's other labels are left out: {listing(unused)}.")
    others.update(grid.labels)
    if names := [name for name in grid.names.all if name not in others]:
        return names
    raise InputError(
        f"{grid.path} has no column left to learn from, only {listing(grid.names.all)}. "
        "Check --label, --ignore and --delimiter."
    )


def _all_numbers(table: Table) -> bool:
    return all(c.kind == "number" and not np.isnan(c.values).any() for c in table.columns.values())


def _inputs(
    grids: Sequence[Grid], names: list[str], options: ReadOptions
) -> tuple[list[Any], list[str] | None]:
    """Each grid's inputs, and the features' names if the inputs are matrices."""
    first = grids[0]
    declared = first.kinds.keys() >= set(names) and not _columns.forced_kinds(first, options)
    if isinstance(first, SparseGrid):
        if declared and len(names) > _matrices.WIDE:
            features = list(first.features(names))
            return _matrices.settled([read_matrix(g, features, options) for g in grids]), features
        _limits.TABLE_CELLS.check(first.path, len(first) * len(names))
    table = _columns.infer_table(first, names, options)
    kinds = {name: column.kind for name, column in table.columns.items()}
    tables = [table, *(_columns.read_table(grid, kinds, options) for grid in grids[1:])]
    if not (declared and all(map(_all_numbers, tables))):
        return tables, None
    # An ARFF file of numbers is a matrix, as the same data in LIBSVM form is.
    columns = ([column.values for column in table.columns.values()] for table in tables)
    return _matrices.settled([np.stack(c, axis=1, dtype=np.float32) for c in columns]), names


def _of_pictures(
    grids: Sequence[Grid], column: str, labels: _labels.Labels, options: ReadOptions
) -> Source:
    albums = [_path_columns.album(grid, grid.names.one(column, "the pictures")) for grid in grids]
    rows = _labels.source_of(grids, [np.arange(len(grid)) for grid in grids], labels, options)
    return _pictures.source_of(list(map(_pictures.Listing, albums, filter(None, rows))), options)


def read(paths: Sequence[pathlib.Path], options: ReadOptions) -> Source:
    first = read_grid(paths[0], options)
    label_names = _labels.label_columns(first, options)
    names = _input_columns(first, label_names, options)
    if pictures := _path_columns.to_learn_from(first, names, options):
        names = [pictures]
    grids = [first, *(read_later_grid(path, options, names + label_names) for path in paths[1:])]
    labels = _labels.read(grids, label_names, options)
    if pictures:
        return _of_pictures(grids, pictures, labels, options)
    inputs, feature_names = _inputs(grids, names, options)
    return _labels.source_of(grids, inputs, labels, options, feature_names)
