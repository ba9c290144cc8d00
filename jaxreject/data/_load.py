"""From what the user typed to the reader for it. Each reader's parser loads on first use."""

import dataclasses
import os
import pathlib
import re

import numpy as np
from scipy import sparse

from jaxreject._errors import InputError
from jaxreject.data import _digits, _files, _idx, _matrices, _npz
from jaxreject.data._dataset import Dataset, Source
from jaxreject.data._names import listing, plain
from jaxreject.data._options import DEFAULTS, ReadOptions

Location = str | os.PathLike[str]

_TFDS_NAME = re.compile(r"[A-Za-z][\w-]*(/[\w.=,-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?")
_FILE_NAME = re.compile(
    r".*\.(csv|tsv|txt|parquet|xlsx|arff|libsvm|svm|npz|gz|bz2|xz)", re.IGNORECASE
)


def file_at(source: Location) -> pathlib.Path | None:
    path = pathlib.Path(source).expanduser()
    return path if source != "digits" and path.is_file() else None


def load_named(source: Location) -> Source:
    """A source that is not one file: the digits, an IDX folder or a TFDS set."""
    if source == "digits":
        return _digits.read()
    path = pathlib.Path(source).expanduser()
    if path.is_dir():
        return _idx.read(path)
    if path.exists():
        raise InputError(f"{path} is a pipe or a device. Save the data to a file.")
    if (
        isinstance(source, str)
        and _TFDS_NAME.fullmatch(source)
        and not _FILE_NAME.fullmatch(source)
    ):
        from jaxreject.data import _tfds  # TFDS takes seconds to import.

        return _tfds.read(source)
    raise InputError(
        f"{path} does not exist. Give a data file, `digits`, a TFDS name or an IDX folder."
    )


def _load_all_named(sources: list[Location], options: ReadOptions) -> Source:
    first, *others = (load_named(source) for source in sources if not file_at(source))
    if any(map(file_at, sources)):
        raise InputError(
            f"Only one of {sources[0]} and --test {sources[1]} is a file. Give two of a kind."
        )
    for name, value in vars(options).items():
        if value and name != "class_names":
            flag = name.replace("_", "-")
            raise InputError(f"{sources[0]} is not a data file. Leave out --{flag}.")
    return Source(first.train, others[0].test or others[0].train) if others else first


def _load_files(paths: list[pathlib.Path], options: ReadOptions) -> Source:
    first, *others = (_files.format_of(path) for path in paths)
    if any(other != first and {first, other} & {"npz", "libsvm"} for other in others):
        raise InputError(
            f"{paths[0]} is {first} and --test {paths[1]} is {others[0]}. Save both in one format."
        )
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
    return dataclasses.replace(data, labels=codes[data.labels], class_names=names)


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
    """Reads a file, `"digits"`, a folder of IDX files, or a TFDS name such as `"fashion_mnist"`.

    An existing path wins over a TFDS name; a folder called digits is `"./digits"`.

    Args:
        source: A file may be CSV, TSV, Parquet, xlsx, ARFF, LIBSVM or .npz.
        test: The test data, in place of the source's own. It gets the same columns and classes.
        options: Which columns hold what, and how an ambiguous file is meant.

    Example:
        >>> load("digits").train.inputs.shape
        (1797, 8, 8, 1)
    """
    sources = [source] if test is None else [source, test]
    paths = [path for path in map(file_at, sources) if path]
    if len(paths) == len(sources):
        train, held = _load_files(paths, options)
    else:
        train, held = _load_all_named(sources, options)
    parts = Source(train) if held is None else _aligned(train, held)
    return Source(*(_with_names(part, options) for part in parts if part is not None))
