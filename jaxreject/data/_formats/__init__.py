"""The table of formats, and the one place that chooses among them: by content, then by name."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import os
import pathlib
import re
import zipfile
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from jaxreject._dataset import (
    Dataset,
    Numbers,
    Source,
    Stream,
    Table,
    checked_inputs,
    without_absl_log,
)
from jaxreject._errors import InputError
from jaxreject.data import _features, _files, _images
from jaxreject.data._formats import _idx, _picture_sets
from jaxreject.data._formats._picture_sets import images_to_predict_on as images_to_predict_on
from jaxreject.data._options import ReadOptions

if TYPE_CHECKING:
    from jaxreject.data._frame import Frame

Location = str | os.PathLike[str]
IN_MEMORY = "<your table>"  # In place of a path, in messages and in a run's record.

_TFDS_NAME = re.compile(r"[A-Za-z][\w-]*(/[\w.=,-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?")
_FILE_NAME = re.compile(
    r".*\.(csv|tsv|txt|parquet|xlsx|arff|libsvm|svm|npz|json|gz|bz2|xz)", re.IGNORECASE
)
_LIBSVM_ROW = re.compile(r"[^\s:,]*(,\s*[^\s:,]+)*(\s+qid:\d+)?((^|\s+)\d+:[^\s:,;]+)+\s*(#.*)?")


class _Probe:
    """What tells a source's format. Nothing is read until a format asks, and then only once.

    Attributes:
        name: The text as typed. A `Path` has none, so it never names a data set.
    """

    def __init__(self, source: Location) -> None:
        self.name = source if isinstance(source, str) else None
        self.path = pathlib.Path(source).expanduser()
        self._suffixes = {suffix.lower() for suffix in self.path.suffixes[-2:]}

    @functools.cached_property
    def head(self) -> bytes:
        """The start of the file, unpacked."""
        return _files.read_bytes(self.path, head=True) if self.path.is_file() else b""

    @functools.cached_property
    def members(self) -> list[str] | None:
        """The names in a zip archive."""
        if not self.head.startswith(_files.ZIP):
            return None
        with _files.explaining_failures(self.path), zipfile.ZipFile(self.path) as archive:
            return archive.namelist()

    @functools.cached_property
    def _text(self) -> str:
        """What tells a format is ASCII, which in any encoding is what zeros and marks leave."""
        return (
            self.head.replace(b"\0", b"").decode("latin-1").lstrip("\xef\xbb\xbf\xfe\xff").strip()
        )

    @functools.cached_property
    def _lines(self) -> list[str]:
        lines = map(str.strip, self._text.splitlines())
        return [line for line in lines if line and line[0] not in "%#"]

    def is_xlsx(self) -> bool:
        return "xl/workbook.xml" in (self.members or ())

    def is_npz(self) -> bool:
        return self.members is not None and all(name.endswith(".npy") for name in self.members)

    def is_parquet(self) -> bool:
        return self.head.startswith(_files.PARQUET)

    def is_text(self) -> bool:
        other = self.head.startswith(_files.BINARY) or self._suffixes & {".json", ".jsonl"}
        return not other and bool(self._text)

    def is_arff(self) -> bool:
        declared = any(line.lower().startswith("@relation") for line in self._lines[:1])
        return self.is_text() and (declared or ".arff" in self._suffixes)

    def is_libsvm(self) -> bool:
        # The first items of a row tell, and the head may end in the middle of one.
        lines = self._lines[:20] if self.is_text() else []
        starts = [line if len(line) < 200 else line[:200].rsplit(None, 1)[0] for line in lines]
        pairs = sum(bool(_LIBSVM_ROW.fullmatch(start)) for start in starts)
        if self._suffixes & {".svm", ".libsvm", ".svmlight"}:
            return self.is_text()
        return 0 < pairs >= len(starts) / 2 and not self._suffixes & {".csv", ".tsv"}

    def is_folder_or_picture(self) -> bool:
        path = self.path
        return path.is_dir() or (path.is_file() and _images.is_picture_name(path.name))

    def is_tfds_name(self) -> bool:
        name = self.name or ""
        is_file_name = _FILE_NAME.fullmatch(name) or _images.is_picture_name(name)
        return bool(_TFDS_NAME.fullmatch(name)) and not is_file_name and not self.path.exists()

    def refusal(self) -> InputError:
        """Why no format claims it."""
        if not self.path.exists():
            others = ", a folder, `digits` or a TFDS name" if self.name else " or a folder"
            fault = f"does not exist. Give a data file{others}."
        elif not self.path.is_file():
            fault = "is a pipe or a device. Save the data to a file."
        elif self.members is not None:
            fault = f"is an archive, and neither xlsx nor .npz. Unpack it. {_files.FORMATS}"
        elif self._text:
            fault = f"is in a format that is not read. {_files.FORMATS}"
        else:
            fault = "is empty. Give a file with examples in it."
        return InputError(f"{self.path} {fault}")


class Format(NamedTuple):
    """A line of the table of formats. Its `kind` says what its `read` takes and gives.

    - "table": `read(path, options, expected)` gives a `Frame`, given the columns to look for.
    - "npz" and "libsvm": `read(path, options)` gives a file with `to_source` and `to_inputs`.
    - "images": `read(path)` lists the labelled training images, and any test images.
    - "set" and "own": `read(path, options)` gives a whole `Source`.

    A set that `resizes` may have images of any size. Only a user's own has `read_inputs`.
    """

    name: str
    kind: Literal["table", "npz", "libsvm", "images", "set", "own"]
    claims: Callable[[_Probe], bool]
    read: Callable[..., Any]
    resizes: bool = False
    read_inputs: Callable[[pathlib.Path, ReadOptions], Numbers | Table] | None = None


def _lazy(module: str, function: str = "read") -> Callable[..., Any]:
    """A format's function, whose parser is imported on first use."""

    def call(*arguments: object) -> Any:
        return getattr(importlib.import_module(f"{__name__}.{module}"), function)(*arguments)

    return call


def _read_digits(path: pathlib.Path, options: ReadOptions) -> Source:
    """scikit-learn's 1,797 handwritten digits of 8 x 8 pixels (Alpaydin and Kaynak, 1998).

    `half_digits` is the top half of each, as 32 numbers. A 2, a 3 and a 7 are often alike there.
    """
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = digits.images[..., None].astype(np.uint8)
    inputs = images[:, :4].reshape(len(images), -1) if path.name == "half_digits" else images
    return Source(Dataset(inputs, digits.target))


def _read_tfds(path: pathlib.Path, options: ReadOptions) -> Source:
    try:
        # The package logs a failure and goes on half made. Its API's own module raises it.
        with without_absl_log():
            importlib.import_module("tensorflow_datasets.public_api")
    except Exception as error:  # protobuf's VersionError is no ImportError.
        mend = "--upgrade tensorflow-datasets"
        if "protobuf" in f"{type(error)} {error}".lower():
            mend = "'tensorflow-metadata<1.18'"
        raise InputError(
            f"{path.as_posix()!r} is not an existing path, and TensorFlow Datasets, which may have "
            f"it, fails to import ({type(error).__name__}: {error!s:.400}). Run `pip install "
            f"{mend}` and restart Python, or give a data file or a folder."
        ) from error
    return _lazy("_tfds")(path, options)


# The first that claims a source reads it.
_FORMATS = [
    Format(
        "a named set", "set", lambda probe: probe.name in ("digits", "half_digits"), _read_digits
    ),
    Format("IDX", "set", lambda probe: _idx.claims(probe.path), _idx.read),
    Format(
        "COCO", "images", lambda probe: _picture_sets.is_coco(probe.path), _picture_sets.read_coco
    ),
    Format("VOC", "images", lambda probe: _picture_sets.is_voc(probe.path), _picture_sets.read_voc),
    Format("images", "images", _Probe.is_folder_or_picture, _picture_sets.read_folder),
    Format("xlsx", "table", _Probe.is_xlsx, _lazy("_spreadsheets", "read_xlsx")),
    Format("npz", "npz", _Probe.is_npz, _lazy("_matrices", "Archive")),
    Format("Parquet", "table", _Probe.is_parquet, _lazy("_arrow", "read_parquet")),
    Format("ARFF", "table", _Probe.is_arff, _lazy("_arff")),
    Format("LIBSVM", "libsvm", _Probe.is_libsvm, _lazy("_matrices", "read_libsvm")),
    Format("CSV", "table", _Probe.is_text, _lazy("_spreadsheets", "read_csv")),
    Format(
        "a TFDS name (no such path exists)", "set", _Probe.is_tfds_name, _read_tfds, resizes=True
    ),
]

frame_to_predict_on: Callable[..., Frame] = _lazy("_arrow", "frame_to_predict_on")


@dataclasses.dataclass(frozen=True)
class Reader:
    """A reader of your own file format, for `register_reader`. Its functions get a `pathlib.Path`.

    Attributes:
        name: The format's name in messages.
        claims: Whether a path is in this format. It is called for every source, even one that is a
            folder or does not exist.
        read: `read(path, options)` gives a `Dataset`, or a `Source` if the file has a test split.
        read_inputs: `read_inputs(path, options)` gives the inputs `[N, ...]` of a file that may
            have no labels: an array, a sparse matrix or a `Stream`. By default `read` is used.
    """

    name: str
    claims: Callable[[pathlib.Path], bool]
    read: Callable[[pathlib.Path, ReadOptions], Dataset | Source]
    read_inputs: (
        Callable[[pathlib.Path, ReadOptions], ArrayLike | sparse.sparray | Stream] | None
    ) = None

    def __post_init__(self) -> None:
        for field in ("claims", "read", "read_inputs"):
            function = getattr(self, field)
            if not callable(function) and (function is not None or field != "read_inputs"):
                raise InputError(
                    f"Reader {self.name!r}: `{field}` must be a function; got {function!r:.60}."
                )

    def _checked_source(self, path: pathlib.Path, options: ReadOptions) -> Source:
        found = self.read(path, options)
        source = found if isinstance(found, Source) else Source(found)
        for part in source[:1] if source.test is None else source:
            if not isinstance(part, Dataset):
                raise InputError(
                    f"Reader {self.name!r}: `read` gave {type(part).__name__} for {path}. Return "
                    "`data.Dataset(inputs, labels)`, or `data.Source(train, test)` of two such."
                )
        return source

    def _checked_inputs(self, path: pathlib.Path, options: ReadOptions) -> Numbers | Table:
        found: Any = self.read_inputs and self.read_inputs(path, options)
        try:
            return found if isinstance(found, Table) else checked_inputs(found)
        except ValueError as error:
            raise InputError(
                f"Reader {self.name!r}: `read_inputs` gave {type(found).__name__} for {path}. "
                f"Return the inputs alone, as an array [N, ...] of finite numbers. {error}"
            ) from None


def register_reader(reader: Reader) -> None:
    """Registers a reader for the rest of this process. It is tried before all other formats.

    It applies to training data, test data, data to predict on, and scores. It replaces a reader
    that was registered under the same name.
    """
    if not isinstance(reader, Reader):
        raise InputError(f"`reader` must be a `data.Reader`; got {type(reader).__name__}.")
    own = Format(
        reader.name, "own", lambda probe: reader.claims(probe.path), reader._checked_source
    )
    if reader.read_inputs is not None:
        own = own._replace(read_inputs=reader._checked_inputs)
    _FORMATS[:] = [own, *(each for each in _FORMATS if (each.name, each.kind) != own[:2])]


class Found(NamedTuple):
    """A source with its format. `typed` is its name in messages."""

    format: Format
    path: pathlib.Path
    typed: str

    def read(self, options: ReadOptions) -> Any:
        return self.format.read(self.path, options)

    def frame(
        self, options: ReadOptions, expected: Sequence[str] = (), *, labelled: bool = True
    ) -> Frame:
        """Its named columns or arrays. `expected` are those to look for."""
        if self.format.kind == "table":
            return self.format.read(self.path, options, expected)
        if self.format.kind == "npz":
            return self.read(options)
        if self.format.kind == "own":
            return self._inputs_as_scores(options, labelled)
        raise InputError(
            f"{self.typed} is {self.format.name}, with no named columns. Give a table or a .npz "
            "file."
        )

    def later_frame(self, options: ReadOptions, expected: Sequence[str]) -> Frame:
        """Where `options`, which were written for another table, fail, the dialect is detected."""
        detected = dataclasses.replace(options, delimiter=None, header_line=None, sheet=None)
        frames, errors = [], []
        for attempt in dict.fromkeys([options, detected]):
            try:
                frames.append(frame := self.frame(attempt, expected))
            except InputError as error:
                errors.append(error)
                continue
            frame.later = True
            if len(frame.names.among(expected)) == len(expected):
                return frame
        best = max(frames, key=lambda frame: len(frame.names.among(expected)), default=None)
        if best is None or (errors and not best.names.among(expected)):
            raise errors[0]
        return best

    def _inputs_as_scores(self, options: ReadOptions, labelled: bool) -> Frame:
        from jaxreject.data._frame import ArrayFrame

        if self.format.read_inputs and not labelled:
            data, inputs = None, self.format.read_inputs(self.path, options)
        else:
            train, test = self.read(options)
            data, inputs = test or train, (test or train).inputs
        if isinstance(inputs, Table):
            raise InputError(
                f"Reader {self.format.name!r} gave a table for {self.typed}. Scores are [N, K]."
            )
        arrays = {"scores": _features.as_dense(inputs)}
        if data and labelled:
            names = np.array(data.class_names)
            arrays["labels"] = data.labels if data.multilabel else names[data.labels]
            if inputs.shape[1:] == names.shape:
                arrays["class_names"] = names
            if options.cost_column and data.costs is not None:
                arrays[options.cost_column] = data.costs
        return ArrayFrame(self.path, arrays, arrays.__getitem__, options)


def find(source: Location | Any) -> Found:
    if not isinstance(source, str | os.PathLike):
        read = functools.partial(_lazy("_arrow", "read_memory"), source)
        memory = Format("a table in memory", "table", lambda _: False, read)
        return Found(memory, pathlib.Path(IN_MEMORY), IN_MEMORY)
    probe = _Probe(source)
    for candidate in _FORMATS:
        if candidate.claims(probe):
            return Found(candidate, probe.path, probe.name or str(probe.path))
    raise probe.refusal()
