"""Files that hold their inputs as one matrix or array: NumPy's .npz, and LIBSVM text.

Pickled arrays are never loaded. LIBSVM's `labels index:value ...` is parsed by scikit-learn.
"""

import io
import math
import pathlib
import re
import struct
import zipfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.typing import NDArray
from scipy import sparse

from jaxreject import _dataset
from jaxreject._dataset import Dataset, Numbers, Source, Stream, checked_inputs
from jaxreject._errors import InputError, Option, input_error
from jaxreject.data import _features, _files, _labels, _tables
from jaxreject.data._encoder import Inputs, InputSchema
from jaxreject.data._frame import ArrayFrame, Frame, as_text
from jaxreject.data._options import ReadOptions, refuse_options
from jaxreject.data._parsing import LABEL_NAMES, natural_order

_INPUT_NAMES = ("inputs", "x", "features", "images", "data")
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")
_SPLIT = re.compile(r"(train|test)_(.+)|(.+)_(train|test)", re.IGNORECASE)
# A zip member's own header ends with the lengths of its name and its extra field.
_MEMBER_HEADER = struct.Struct("<26xHH")

# The extreme classification repository's first line: rows, features and labels.
_LIBSVM_HEADER = re.compile(rb"(\d+)\s+(\d+)\s+(\d+)")
_LIBSVM_LABELS = re.compile(rb"(?:[^\s:,]+(?:\s*,\s*[^\s:,]+)*,?(?=\s|$))?")
_FOR_COLUMNS = ("label", "ignore", "cost_column", "expert", "columns", *_tables.KIND_OPTIONS)


class _Layout(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def _layout_of(path: pathlib.Path, member: zipfile.ZipInfo) -> _Layout | None:
    """None unless the member is plain numbers, stored row after row."""
    if member.compress_type != zipfile.ZIP_STORED:
        return None
    with path.open("rb") as file:
        try:
            file.seek(member.header_offset)
            start = file.seek(sum(_MEMBER_HEADER.unpack(file.read(_MEMBER_HEADER.size))), 1)
            first = npy.read_magic(file) == (1, 0)
            read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            shape, by_column, dtype = read(file)
        except (OSError, ValueError, struct.error) as error:
            raise _files.damaged(path, error) from None
        offset = file.tell()
    if by_column or dtype.kind not in "biuf" or not shape:
        return None
    if offset - start + math.prod(shape) * dtype.itemsize != member.file_size:
        raise _files.damaged(path, ValueError(f"{member.filename} does not fit its shape {shape}"))
    return _Layout(offset, shape, dtype)


class _Rows:
    """A `Stream`'s source, which reads a row where it lies in the file.

    A memory map would count each page that it touches as resident.
    """

    def __init__(self, path: pathlib.Path, layout: _Layout) -> None:
        self._path, self._layout = path.absolute(), layout
        self._bytes = math.prod(layout.shape[1:]) * layout.dtype.itemsize

    def __len__(self) -> int:
        return self._layout.shape[0]

    def __getitem__(self, row: int) -> NDArray[Any]:
        offset, shape, dtype = self._layout
        try:
            with self._path.open("rb") as file:
                file.seek(offset + row * self._bytes)
                values = np.frombuffer(file.read(self._bytes), dtype).reshape(shape[1:])
        except (OSError, ValueError) as error:
            raise _files.damaged(self._path, error) from None
        return values.astype(dtype.newbyteorder("="), copy=False)


def _with_channels(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Single numbers and grey images get an axis of features."""
    return (*shape, 1) if len(shape) in (1, 3) else shape


def _integers(path: pathlib.Path, labels: NDArray[Any]) -> NDArray[Any]:
    """Classes that were saved as floats, as integers."""
    if labels.dtype.kind != "f":
        return labels
    if (wrong := ~(abs(labels) < 2**31) | (labels != np.round(labels))).any():
        template = (
            "{path}: example {argmax} has the label {labels}, which is not a class. Give whole "
            "numbers or names, or check {option.label}."
        )
        raise input_error(template, path=path, argmax=wrong.argmax(), labels=labels[wrong][0])
    return labels.astype(np.int64)


def _classes(archive: ArrayFrame, parts: list[NDArray[Any]]) -> tuple[list[NDArray[Any]], Any]:
    names = archive.class_names()
    if all(part.ndim == 2 and ((part == 0) | (part == 1)).all() for part in parts):
        if any((part.sum(1) != 1).any() for part in parts) or archive.names.get("known"):
            return [part.astype(bool) for part in parts], names
        return [part.argmax(1) for part in parts], names or range(parts[0].shape[1])
    if any(part.ndim != 1 for part in parts):
        return parts, names
    parts = [_integers(archive.path, part) for part in parts]
    if names and all(part.dtype.kind in "iu" for part in parts):
        return parts, names
    texts = [as_text(part).tolist() for part in parts]
    seen = natural_order({text for part in texts for text in part} - set(names or ()))
    index = {name: i for i, name in enumerate([*(names or ()), *seen])}
    _files.MAX_CLASSES.check(archive.path, len(index))
    return [np.array([index[text] for text in part], np.int32) for part in texts], list(index)


class Archive(ArrayFrame):
    """The arrays of a file. With a `split`, `x_train` or `train_x` goes by the name `x`."""

    def __init__(self, path: pathlib.Path, options: ReadOptions, split: str | None = None) -> None:
        self.has_split = False
        self._keys: dict[str, str] = {}
        self._taken: dict[str, str] = {}
        with zipfile.ZipFile(path) as archive:
            self._members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
        packed = (m for m in self._members.values() if m.compress_type != zipfile.ZIP_STORED)
        _files.MAX_PACKED_ARRAYS.check(path, sum(member.file_size for member in packed))
        for key in self._members:
            if not (split and (match := _SPLIT.fullmatch(key))):
                self._keys.setdefault(key, key)
            elif (match[1] or match[4]).lower() == split:
                self._keys[match[2] or match[3]], self.has_split = key, True
        super().__init__(path, self._keys, self._within_limit, options)

    def _within_limit(self, name: str) -> NDArray[Any]:
        _files.MAX_PACKED_ARRAYS.check(self.path, self._members[self._keys[name]].file_size)
        return self._whole(name)

    def _whole(self, name: str) -> NDArray[Any]:
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                array = arrays[self._keys[name]]
        except (*_files.UNPACKING_ERRORS, MemoryError, ValueError) as error:
            if "pickle" not in str(error):
                raise _files.damaged(self.path, error) from None
            raise InputError(
                f"{self.path}: array {name!r} holds pickled objects, which can run code when read. "
                "Save it as numbers or strings, as with `array.astype(str)`."
            ) from None
        if array.dtype.kind == "V":
            raise InputError(
                f"{self.path}: array {name!r} holds records, or a type such as bfloat16 whose name "
                "a .npz does not keep. Save it as float32, as with `array.astype('float32')`."
            )
        return array

    def _inputs(self, besides: Sequence[str] = ()) -> Numbers:
        inputs = self._find_inputs(besides)
        self.lines = np.arange(inputs.shape[0])
        return inputs

    def _find_inputs(self, besides: Sequence[str]) -> Numbers:
        options = self.options
        if set(_SPARSE_PARTS) <= set(self.names.all):
            self._taken["inputs"] = "a sparse matrix"
            return checked_inputs(self._sparse())
        labels = self.names.select(self._asked() or LABEL_NAMES)
        taken = {
            *labels,
            *self.names.select([*options.ignore, *options.expert, *besides]),
            options.cost_column,
            *_tables.split_columns(self).values(),
        }
        rest = [name for name in self.names.all if name not in {*taken, "class_names", "known"}]
        found = [name for name in self.names.among(_INPUT_NAMES) if name in rest] or rest
        if len(found) != 1:
            raise self.file_error(
                "It is unclear which array of {path} holds the inputs: it has {names}. Call it "
                "`inputs`, or leave out others with {option.ignore}."
            )
        member = self._members[self._keys[found[0]]]
        self._taken["inputs"] = repr(self._keys[found[0]])
        is_large = member.file_size > _dataset.LARGE_BYTES
        if is_large and (layout := _layout_of(self.path, member)):
            rows = _Rows(self.path, layout._replace(shape=_with_channels(layout.shape)))
            return Stream(rows, fingerprint=f"{member.CRC} {layout.dtype}")
        array = np.asarray(checked_inputs(self.array(found[0])))
        return array.reshape(_with_channels(array.shape))

    def _account(self) -> list[str]:
        taken = " and ".join(f"{name} as {role}" for role, name in sorted(self._taken.items()))
        return [f"Read {self.path.name} as arrays, with {taken}."]

    def _sparse(self) -> sparse.csr_array:
        """The arrays that `scipy.sparse.save_npz` writes."""
        *parts, shape = map(self.array, _SPARSE_PARTS)
        layout = self.optional("format")
        by_column = layout is not None and as_text(layout) == "csc"
        make = sparse.csc_array if by_column else sparse.csr_array
        try:
            matrix = make(tuple(parts), tuple(shape))
            matrix.check_format(full_check=True)
        except (TypeError, ValueError) as error:
            raise _files.damaged(self.path, error) from None
        _files.MAX_FEATURES.check(self.path, matrix.shape[1])
        return matrix

    def _asked(self) -> list[str]:
        """The label `y_train` means `y_test` in the test split."""
        matches = [(name, self.has_split and _SPLIT.fullmatch(name)) for name in self.options.label]
        return [match[2] or match[3] if match else name for name, match in matches]

    def _label_array(self) -> NDArray[Any]:
        found = self.names.select(self._asked(), Option("label")) or self.names.among(LABEL_NAMES)
        if len(found) != 1:
            raise self.file_error(
                "Name one array of labels with {option.label}. {path} has {names}."
            )
        member = self._members[self._keys[found[0]]]
        self._taken["labels"] = repr(self._keys[found[0]])
        # Labels are always held in memory, and have a limit of their own.
        if member.file_size > _files.MAX_BYTES.most and (at := _layout_of(self.path, member)):
            _files.MAX_LABEL_CELLS.check(self.path, math.prod(at.shape))
            labels = self._whole(found[0])
        else:
            labels = self.array(found[0])
        return labels[:, 0] if labels.shape[1:] == (1,) else np.atleast_1d(labels)

    def to_source(self, test: "Archive | None") -> Source:
        parts = [Archive(self.path, self.options, "train")]
        held = Archive((self if test is None else test).path, self.options, "test")
        if held.has_split or test is not None:
            parts.append(held)
        labels, names = _classes(parts[0], [part._label_array() for part in parts])
        stored, datasets = parts[0].class_names(), []
        for part, values in zip(parts, labels, strict=True):
            if stored is not None and part.class_names() not in (None, stored):
                (values,), names = _classes(part, [part._label_array()])
            inputs, costs = part._inputs(), part.costs(required=True)
            asked = part.names.select(self.options.expert, Option("expert"))
            classes = list(map(str, names or ()))
            experts = _labels.read_experts(part, asked, classes, by_index=stored is not None)
            fields = _tables.groups_and_times(part) | experts._asdict()
            fields |= {"known": part.optional("known"), "account": part._account()}
            try:
                datasets.append(Dataset(inputs, values, names, costs, **fields))
            except InputError as error:
                raise InputError(f"{part.path}: {error}") from None
        return Source(*datasets)

    def to_inputs(self, schema: InputSchema) -> Inputs:
        part = Archive(self.path, self.options, "test")
        part = part if part.has_split else Archive(self.path, self.options, "train")
        inputs = part._inputs(besides=schema.keep)
        return Inputs(inputs, part.costs(), part.kept(schema.keep), account=part._account())


def _parse_libsvm(rows: Sequence[bytes]) -> Any:
    """The rows' features, or None if any is malformed."""
    from sklearn.datasets import load_svmlight_file

    # The labels are read apart, as text, so each row gets a stand-in.
    content = io.BytesIO(b"0 " + b"\n0 ".join(rows))
    try:
        features, _ = load_svmlight_file(content, dtype=np.float32, zero_based=True)
    except (OverflowError, ValueError):
        return None
    return features if np.isfinite(features.data).all() else None


def _in_order(row: bytes) -> bytes:
    return b" ".join(sorted(row.split(), key=lambda pair: pair.partition(b":")[0].zfill(12)))


def _parse_features(frame: Frame, rows: list[bytes]) -> Any:
    if (features := _parse_libsvm(rows)) is not None:
        return features
    rows = [_in_order(re.sub(rb"qid:\S+", b"", row)) for row in rows]
    if (features := _parse_libsvm(rows)) is not None:
        return features
    low, high = 0, len(rows)  # scikit-learn does not say which row it refused.
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _parse_libsvm(rows[low:middle]) is None else (middle, high)
    fault = next((pair for pair in rows[low].split() if _parse_libsvm([pair]) is None), rows[low])
    raise InputError(
        f"{frame.place(low)}: expected index:value pairs with distinct indices up to "
        f"{_files.MAX_FEATURES.most:,} and finite values; got {fault.decode()!r:.60}. Fix the "
        "line."
    )


def _with_absent_labels(labels: _labels.Labels, count: int) -> _labels.Labels:
    """A column for each label that the header line counts, used or not."""
    index = {str(number): number for number in range(count)}
    if not set(labels.names) < index.keys():
        return labels
    _files.MAX_LABEL_CELLS.check("The data", len(labels.values) * count)
    values = np.zeros((len(labels.values), count), bool)
    values[:, [index[name] for name in labels.names]] = labels.values
    return labels._replace(values=values, names=list(index))


class _Libsvm(NamedTuple):
    """`features` has each index as it was written. The sizes are the header line's, or 0."""

    labels: Frame
    features: Any
    num_features: int
    num_labels: int

    def _has_index_zero(self) -> bool:
        return bool((self.features.indices == 0).any())

    def _first_index(self) -> int:
        """0 if that index occurs, or a header line counts more features than the last index."""
        return 0 if 0 < self.features.shape[1] <= self.num_features or self._has_index_zero() else 1

    def _window(self, first: int, width: int) -> Any:
        """The `width` features from index `first` on."""
        matrix = self.features
        shape = (matrix.shape[0], max(matrix.shape[1], first + width))
        parts = (matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32))
        return sparse.csr_array(parts, shape=shape)[:, first : first + width]

    def to_source(self, test: "_Libsvm | None") -> Source:
        reason = "is a LIBSVM file, whose columns have no names and whose labels come first"
        refuse_options(self.labels.options, _FOR_COLUMNS, f"{self.labels.path} {reason}")
        files = [self, test] if test else [self]
        frames, first = [file.labels for file in files], min(file._first_index() for file in files)
        width = max(max(file.features.shape[1] - first, file.num_features) for file in files)
        cells = (value for frame in frames for value in frame.distinct("label")[0])
        tags = "," if any(not value or "," in value for value in cells) else None
        matrices = _features.stored_alike([file._window(first, width) for file in files])
        labels = _labels.read_labels(frames, ["label"], tags=tags)
        if labels.values.ndim == 2:
            labels = _with_absent_labels(labels, self.num_labels)
        names = [str(first + index) for index in range(width)]
        return _tables.labelled_rows(frames, labels, matrices, names)

    def to_inputs(self, schema: InputSchema) -> Inputs:
        """The features of an earlier file. If that was LIBSVM too, their names are its indices."""
        schema.refuse_keep(path := self.labels.path)
        encoder, last = schema.encoder, self.features.shape[1] - 1
        names, width = encoder.feature_names or (), encoder.width or encoder.shape[0]
        places = zip(names, encoder.used or range(width), strict=False)
        offsets = {int(name) - place if name.isdecimal() else -1 for name, place in places}
        first = min(offsets) if offsets in ({0}, {1}) else self._first_index()
        # Among sparse features a new one is like an unseen word. Among dense ones it is a mistake.
        beyond = last >= first + width and not encoder.sparse
        if beyond or (first and self._has_index_zero()):
            raise InputError(
                f"{path} has feature {last if beyond else 0}, and the training data has {first} to "
                f"{first + width - 1}. Number the features as they are there."
            )
        _files.warn_of(self.labels.doubt)
        return Inputs(self._window(first, width), account=self.labels.account)


def read_libsvm(path: pathlib.Path, options: ReadOptions) -> _Libsvm:
    lines: list[int] = []
    labels, rows, header = [], [], None
    content, doubt, encoding = _files.read_text(path, options.encoding)
    for number, line in enumerate(io.BytesIO(content), 1):
        if not (line := line.partition(b"#")[0].strip()):
            continue
        if not lines and not header and (header := _LIBSVM_HEADER.fullmatch(line)):
            continue
        end = match.end() if (match := _LIBSVM_LABELS.match(line)) else 0
        lines.append(number)
        labels.append(line[:end].decode())
        rows.append(line[end:])
    size, num_features, num_labels = map(int, header.groups()) if header else (len(rows), 0, 0)
    if size != len(rows):
        raise InputError(
            f"The first line of {path} promises {size:,} rows, and it has {len(rows):,}. "
            "Copy the file again, or remove that line."
        )
    _files.MAX_FEATURES.check(path, num_features)
    _files.MAX_CLASSES.check(path, num_labels)
    frame = Frame(path, {"label": pa.array(labels, pa.string())}, lines, options)
    features, frame.doubt = _parse_features(frame, rows), doubt
    frame.read_as("LIBSVM in {encoding}, with the labels first on each line", encoding=encoding)
    _files.MAX_FEATURES.check(path, features.shape[1] - 1)
    return _Libsvm(frame, features, num_features, num_labels)
