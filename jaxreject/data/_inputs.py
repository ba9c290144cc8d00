"""Unlabelled data for a trained model."""

import pathlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jaxreject._errors import InputError
from jaxreject.data import _files, _load, _npz
from jaxreject.data._encoder import Encoder
from jaxreject.data._options import DEFAULTS, ReadOptions, as_names


class Inputs(NamedTuple):
    """One row for each row of the source, in order.

    Attributes:
        inputs: Encoded: an array or a CSR array.
        costs: `[N]`, if the source has the cost column.
        kept: The text of each column that was asked for, by its name in the file.
    """

    inputs: Any
    costs: NDArray[Any] | None
    kept: dict[str, list[str]]


def _from_table(
    path: pathlib.Path, encoder: Encoder, options: ReadOptions, keep: Sequence[str]
) -> Inputs:
    from jaxreject.data import _columns, _numbers, _tabular

    kinds = {record["name"]: record["kind"] for record in encoder.columns or ()}
    if not (names := list(kinds) or encoder.feature_names):
        raise InputError(
            f"{path} is a table, and the model was trained on arrays of shape {encoder.shape} "
            "with no column names. Save the data as .npz."
        )
    grid = _tabular.read_later_grid(path, options, names)
    if kinds:
        inputs: Any = _columns.read_table(grid, kinds, options)
    else:
        inputs = _tabular.read_matrix(grid, names, options)
        if not sparse.issparse(inputs):
            inputs = np.where(np.isnan(inputs), np.array(encoder.fills or 0, np.float32), inputs)
    costs = _numbers.NumberReader(grid, options).costs(options.cost_column, required=False)
    return Inputs(inputs, costs, grid.texts(keep, "--keep"))


def _from_arrays(path: pathlib.Path, options: ReadOptions, keep: Sequence[str]) -> Inputs:
    archive = _npz.Archive(path, "test")
    archive = archive if archive.has_split else _npz.Archive(path, "train")
    inputs = archive.inputs(options, besides=keep)
    size = inputs.shape[0]
    return Inputs(inputs, archive.costs(options.cost_column, size), archive.texts(keep, size))


def _read(
    source: _load.Location, encoder: Encoder, options: ReadOptions, keep: Sequence[str]
) -> Inputs:
    path = _load.file_at(source)
    kind = path and _files.format_of(path)
    if path and kind == "npz":
        return _from_arrays(path, options, keep)
    if path and kind != "libsvm":
        return _from_table(path, encoder, options, keep)
    if keep:
        raise InputError(f"{source} has no named columns. Leave out --keep.")
    if path is None:
        train, test = _load.load_named(source)
        return Inputs((test or train).inputs, None, {})
    from jaxreject.data import _libsvm

    width = encoder.shape[0]
    inputs = _libsvm.read_inputs(path, options, encoder.feature_names, width, encoder.sparse)
    return Inputs(inputs, None, {})


def load_inputs(
    source: _load.Location,
    encoder: Encoder,
    *,
    options: ReadOptions = DEFAULTS,
    keep: Sequence[str] = (),
) -> Inputs:
    """Reads and encodes the examples to predict on. Labels are neither needed nor read.

    Args:
        source: As for `load`. Of a source with its own test split, that split is read.
        encoder: The training run's. Columns are matched to it by name.
        options: The training run's. Where they do not fit this file, its dialect is detected.
        keep: Columns to hand back as text, such as identifiers.
    """
    raw = _read(source, encoder, options, as_names(keep))
    return raw._replace(inputs=encoder.encode(raw.inputs))
