"""From what the user typed to the reader for it. Each reader's parser loads on first use."""

import dataclasses
import importlib
import os
import pathlib
import re

import numpy as np
from scipy import sparse

from jaxreject._errors import InputError
from jaxreject.data import (
    _coco,
    _digits,
    _files,
    _folders,
    _idx,
    _matrices,
    _npz,
    _pictures,
    _pixels,
)
from jaxreject.data._dataset import Dataset, Source
from jaxreject.data._names import listing, plain
from jaxreject.data._options import DEFAULTS, FOR_PICTURES, ReadOptions, refuse_others
from jaxreject.data._stream import without_absl_log

Location = str | os.PathLike[str]

_TFDS_NAME = re.compile(r"[A-Za-z][\w-]*(/[\w.=,-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?")
_FILE_NAME = re.compile(
    r".*\.(csv|tsv|txt|parquet|xlsx|arff|libsvm|svm|npz|json|gz|bz2|xz)", re.IGNORECASE
)


def file_at(source: Location) -> pathlib.Path | None:
    path = pathlib.Path(source).expanduser()
    return path if source != "digits" and path.is_file() else None


def folder_of_pictures(source: Location) -> pathlib.Path | None:
    path = pathlib.Path(source).expanduser()
    return path if source != "digits" and path.is_dir() and not _idx.is_in(path) else None


def _import_tfds(name: str) -> None:
    """On first use, as it takes seconds."""
    try:
        # The package logs a failure and goes on half made. Its API's own module raises it.
        with without_absl_log():
            importlib.import_module("tensorflow_datasets.public_api")
    except Exception as error:  # protobuf's VersionError is no ImportError.
        mend = "--upgrade tensorflow-datasets"
        if "protobuf" in f"{type(error)} {error}".lower():
            mend = "'tensorflow-metadata<1.18'"
        raise InputError(
            f"{name!r} is no path, and TensorFlow Datasets, which may have it, fails to import "
            f"({type(error).__name__}: {error!s:.400}). Run `pip install {mend}` and restart "
            "Python, or give a data file or a folder."
        ) from error


def load_named(
    source: Location, options: ReadOptions = DEFAULTS, shape: tuple[int, ...] | None = None
) -> Source:
    """The digits, an IDX folder or a TFDS set. `shape` is what a trained model takes."""
    path = pathlib.Path(source).expanduser()
    if source == "digits" or path.is_dir():
        refuse_others(options, ["class_names"], f"{source} has arrays, and no picture files")
        return _digits.read() if source == "digits" else _idx.read(path)
    if path.exists():
        raise InputError(f"{path} is a pipe or a device. Save the data to a file.")
    if (
        isinstance(source, str)
        and _TFDS_NAME.fullmatch(source)
        and not _FILE_NAME.fullmatch(source)
        and not _pixels.is_picture_name(source)
    ):
        _import_tfds(source)
        from jaxreject.data import _tfds

        if shape and shape == (shape[0], shape[0], 3):
            options = dataclasses.replace(options, image_size=shape[0])
        return _tfds.read(source, options)
    raise InputError(f"{path} does not exist. Give a data file, a folder, `digits` or a TFDS name.")


def _listings(source: Location) -> list[_pictures.Listing] | None:
    """The pictures of a folder or of a COCO file."""
    if folder := folder_of_pictures(source):
        return _folders.read(folder)
    if (path := file_at(source)) and path.suffix.lower() == ".json":
        return [_coco.read_file(path)]
    return None


def _load_any(sources: list[Location], options: ReadOptions) -> Source:
    listings = [found for found in map(_listings, sources) if found]
    paths = [path for path in map(file_at, sources) if path]
    if not listings and len(paths) == len(sources):
        return _load_files(paths, options)
    if len(listings) < len(sources) and (listings or paths):
        for source in sources:
            if not pathlib.Path(source).expanduser().exists():
                load_named(source)  # A mistyped path is the likelier fault.
        raise InputError(f"{sources[0]} and --test {sources[1]} differ. Give two of a kind.")
    refuse_others(options, ["class_names", *FOR_PICTURES], f"{sources[0]} is not a data file")
    if listings:
        parts = listings[0] if len(listings) == 1 else [listings[0][0], listings[1][-1]]
        return _pictures.source_of(parts, options)
    first, *others = (load_named(source, options) for source in sources)
    return Source(first.train, others[0].test or others[0].train) if others else first


def _load_files(paths: list[pathlib.Path], options: ReadOptions) -> Source:
    first, *others = (_files.format_of(path) for path in paths)
    if any(other != first and {first, other} & {"npz", "libsvm"} for other in others):
        raise InputError(
            f"{paths[0]} is {first} and --test {paths[1]} is {others[0]}. Save both in one format."
        )
    if first in ("npz", "libsvm"):
        allowed = vars(options).keys() - {"image_column", *FOR_PICTURES}
        refuse_others(options, allowed, f"{paths[0]} has arrays, and no picture files")
    if first == "npz":
        return _npz.read(paths, options)
    from jaxreject.data import _libsvm, _tabular

    return (_libsvm if first == "libsvm" else _tabular).read(paths, options)


def _with_names(data: Dataset, options: ReadOptions) -> Dataset:
    """Gives numbered classes the names in `--class-names`."""
    if options.class_names is None:
        return data
    path = pathlib.Path(options.class_names).expanduser()
    text = _files.read_utf8(path, options.encoding).decode()
    names = {str(i): line.strip() for i, line in enumerate(text.strip().split("\n"))}
    if unnamed := [number for number in data.class_names if plain(number) not in names]:
        raise InputError(
            f"--class-names {path} names the classes 0 to {len(names) - 1}, and the data has "
            f"{listing(unnamed)}. Give one name on each line, starting with that of class 0."
        )
    if len(set(names.values()) - {""}) < len(names):
        raise InputError(f"--class-names {path} has an empty or repeated line. Remove it.")
    return dataclasses.replace(data, class_names=tuple(names[plain(n)] for n in data.class_names))


def _with_classes(data: Dataset, names: tuple[str, ...]) -> Dataset:
    codes = np.array([names.index(name) for name in data.class_names])
    if (weights := data.soft_labels) is not None:
        weights = np.zeros((len(data), len(names)), weights.dtype)
        weights[:, codes] = data.soft_labels
    labels = codes[data.labels]
    return dataclasses.replace(data, labels=labels, class_names=names, soft_labels=weights)


def _aligned(train: Dataset, test: Dataset) -> Source:
    """Refuses a test set that the model of `train` could not be scored on."""
    shapes = [(part.inputs.shape[1:], part.labels.shape[1:]) for part in (train, test)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"An example's inputs and labels have the shapes {shapes[0]} in the training data and "
            f"{shapes[1]} in the test data. Give --test a file of the same data set."
        )
    if train.class_names != test.class_names:
        names = tuple(dict.fromkeys(train.class_names + test.class_names))
        train, test = _with_classes(train, names), _with_classes(test, names)
    if not train.multilabel and not np.isin(test.labels, train.labels).any():
        seen, unseen = ([p.class_names[i] for i in np.unique(p.labels)] for p in (train, test))
        raise InputError(
            f"The test data's classes, {listing(unseen)}, are none of the training data's, "
            f"{listing(seen)}. Spell them alike in both."
        )
    if sparse.issparse(train.inputs) != sparse.issparse(test.inputs):
        inputs = _matrices.stored_as(test.inputs, csr=sparse.issparse(train.inputs))
        test = dataclasses.replace(test, inputs=inputs)
    return Source(train, test)


def load(
    source: Location, *, test: Location | None = None, options: ReadOptions = DEFAULTS
) -> Source:
    """Reads a file, a folder, `"digits"`, or a TFDS name such as `"fashion_mnist"`.

    An existing path wins over a TFDS name; a folder called digits is `"./digits"`.

    Args:
        source: A file may be CSV, TSV, Parquet, xlsx, ARFF, LIBSVM, .npz or COCO's JSON. A folder
            may have pictures by class, COCO or VOC annotations, or IDX files.
        test: The test data, in place of the source's own. It gets the same columns and classes.
        options: Which columns hold what, and how an ambiguous file is meant.

    Examples:
        >>> load("digits").train.inputs.shape
        (1797, 8, 8, 1)
    """
    train, held = _load_any([source] if test is None else [source, test], options)
    parts = Source(train) if held is None else _aligned(train, held)
    return Source(*(_with_names(part, options) for part in parts if part is not None))
