"""Unlabelled data for a trained model."""

import pathlib
import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jaxreject._errors import InputError
from jaxreject.data import _files, _folders, _load, _npz, _pictures, _pixels
from jaxreject.data._encoder import Encoder
from jaxreject.data._options import DEFAULTS, ReadOptions, as_names


class Inputs(NamedTuple):
    """One row for each row of the source, in order.

    Attributes:
        inputs: Encoded: an array, a CSR array or a `Stream`.
        costs: `[N]`, if the source has the cost column.
        kept: The text of each column that was asked for, by its name in the file. Pictures come
            with their paths.
        skipped: What is wrong with each skipped picture, by its row. Those rows are in `kept`, and
            not in `inputs` or `costs`.
    """

    inputs: Any
    costs: NDArray[Any] | None
    kept: dict[str, list[str]]
    skipped: Mapping[int, str] = types.MappingProxyType({})


def _from_pictures(path: pathlib.Path, encoder: Encoder, keep: Sequence[str], skip: bool) -> Inputs:
    """A picture's file, or all those under a folder."""
    if not encoder.pixels:
        raise InputError(
            f"The model was not trained on 8-bit pictures, so it cannot read {path}. "
            "Give data like the training data."
        )
    if keep:
        raise InputError(f"{path} has no named columns. Leave out --keep.")
    root, files = (
        (path, _folders.files_under(path)) if path.is_dir() else (path.parent, [path.name])
    )
    if not (files := list(filter(_pixels.is_picture_name, files))):
        raise InputError(f"{path} has no pictures, such as .jpg or .png files. Check the path.")
    album = _pictures.Files(root, files)
    inputs, skipped = _pictures.stream(album, np.arange(len(album)), encoder.shape, skip=skip)
    return Inputs(
        inputs, None, {"path": [_folders.as_text(root / name) for name in files]}, skipped
    )


def _from_table_of_paths(
    path: pathlib.Path, encoder: Encoder, options: ReadOptions, keep: Sequence[str], skip: bool
) -> Inputs:
    from jaxreject.data import _numbers, _path_columns, _tabular

    grid = _tabular.read_later_grid(path, options, as_names(options.image_column))
    column = _path_columns.to_predict_on(grid, options)
    album = _path_columns.album(grid, column)
    inputs, skipped = _pictures.stream(album, np.arange(len(album)), encoder.shape, skip=skip)
    costs = _numbers.NumberReader(grid, options).costs(options.cost_column, required=False)
    costs = None if costs is None else np.delete(costs, list(skipped))
    return Inputs(inputs, costs, grid.texts([*keep, column], "--keep"), skipped)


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
    source: _load.Location, encoder: Encoder, options: ReadOptions, keep: Sequence[str], skip: bool
) -> Inputs:
    path = _load.file_at(source)
    picture = path if path and _pixels.is_picture_name(path.name) else None
    if pictures := picture or _load.folder_of_pictures(source):
        return _from_pictures(pictures, encoder, keep, skip)
    kind = path and _files.format_of(path)
    if path and kind == "npz":
        return _from_arrays(path, options, keep)
    if path and kind != "libsvm" and encoder.pixels:
        return _from_table_of_paths(path, encoder, options, keep, skip)
    if path and kind != "libsvm":
        return _from_table(path, encoder, options, keep)
    if keep:
        raise InputError(f"{source} has no named columns. Leave out --keep.")
    if path is None:
        train, test = _load.load_named(source, shape=encoder.shape)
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
    skip_unreadable: bool = False,
) -> Inputs:
    """Reads and encodes the examples to predict on. Labels are neither needed nor read.

    Args:
        source: As for `load`. Of a source with its own test split, that split is read. It
            may also be one picture, or a folder: then all pictures under it are read, by name.
        encoder: The training run's. Columns are matched to it by name.
        options: The training run's. Where they do not fit this file, its dialect is detected.
        keep: Columns to hand back as text, such as identifiers.
        skip_unreadable: Leave out pictures that cannot be read. The training run's choice does not
            carry over, since it would shift the rows unasked.
    """
    raw = _read(source, encoder, options, as_names(keep), skip_unreadable)
    return raw._replace(inputs=encoder.encode(raw.inputs))
