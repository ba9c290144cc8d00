"""From inputs as they were read to inputs for a network, by figures of the training rows alone."""

import dataclasses
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from jaxreject import _checks, _storage
from jaxreject._dataset import (
    NUMERIC,
    Column,
    Dataset,
    Matrix,
    Numbers,
    Stream,
    Table,
    checked_inputs,
)
from jaxreject._errors import InputError, check_choice, input_error
from jaxreject.data import _drift, _features
from jaxreject.data._features import Record
from jaxreject.data._images import EncodedImages, Pictures, Resizing, open_images
from jaxreject.data._options import ReadOptions
from jaxreject.data._parsing import Names, listing, truth

_VERSION = 3
_ROWS_SAMPLED = 2000
# Past this many features, unused ones are worth dropping and single ones not worth watching.
_MANY_FEATURES = 10_000

# A cell's columns within its block, and their values. None leaves the row to the general way.
_Entries = tuple[Sequence[int], Sequence[float]] | None
_Cell = Callable[[Any], _Entries]

_NUMBERS = (int, float, np.integer, np.float64)
# Not 1.234, whose point may group thousands.
_PLAIN_NUMBER = re.compile(r"-?\d+(\.(\d\d?|\d{4,}))?", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Preprocessing from `fit_encoder`. Call it on a `Dataset` to get numeric inputs for a network.

    Attributes:
        shape: The shape of one encoded example.
        sparse: Whether encoded inputs are a CSR array.
        columns: For a table, what was fitted on each column that is used.
        feature_names: For a matrix, the names of its columns, if its file had any.
        fills: For a dense matrix with names, the means that replace missing values in later files.
        scales: For a sparse matrix, each feature's largest magnitude.
        pixels: Whether the inputs are grey or RGB bytes, so that image files can be used too.
        table_names: For a table, all its input columns in order, used or not.
        seen: For a dense matrix, statistics of each feature. A table has them in `columns`.
        used: For a sparse matrix that is compacted, the features that are kept, of `width`.
        interpolation: How image files are resized: `bicubic`, or by default `bilinear`.
        crop_pct: The share of an image file's shorter side that is kept, at its centre. By default
            the whole image is stretched.
        bits: How many bits of a 16-bit image are in use. By default all.
    """

    shape: tuple[int, ...]
    sparse: bool = False
    columns: list[Record] | None = dataclasses.field(default=None, repr=False)
    feature_names: list[str] | None = dataclasses.field(default=None, repr=False)
    fills: list[float] | None = dataclasses.field(default=None, repr=False)
    scales: list[float] | None = dataclasses.field(default=None, repr=False)
    pixels: bool = dataclasses.field(default=False, repr=False)
    table_names: list[str] | None = dataclasses.field(default=None, repr=False)
    seen: list[Record] | None = dataclasses.field(default=None, repr=False)
    used: list[int] | None = dataclasses.field(default=None, repr=False)
    width: int | None = dataclasses.field(default=None, repr=False)
    interpolation: str | None = dataclasses.field(default=None, repr=False)
    crop_pct: float | None = dataclasses.field(default=None, repr=False)
    bits: int | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.interpolation is not None:
            check_choice("interpolation", self.interpolation, ("bicubic", "bilinear"))
        if self.crop_pct is not None:
            _checks.Interval(0, 1, "(]").check("crop_pct", self.crop_pct)
        if self.bits is not None:
            _checks.Interval(8, 16).check("bits", self.bits)

    def __call__(self, data: Dataset) -> Dataset:
        inputs = self.encode(data.inputs)
        return dataclasses.replace(data, inputs=inputs, feature_names=None, notes=())

    def encode(self, inputs: ArrayLike | Numbers | Table) -> Numbers:
        """Encodes inputs that have no labels: a `Table`, an array or a sparse matrix."""
        if self.columns is not None:
            blocks = map(_features.encode, self.columns, _matched(self.columns, inputs))
            return _features.side_by_side(list(blocks), csr=self.sparse)
        inputs = checked_inputs(inputs)
        if isinstance(inputs, Pictures):
            resizing = Resizing(self.interpolation or "bilinear", self.crop_pct, self.bits or 16)
            inputs = inputs.resized(resizing)
        if self.used is not None and inputs.shape[1:] == (self.width,):
            inputs = _features.as_csr(inputs)[:, self.used]
        if inputs.shape[1:] != self.shape:
            wanted = ", ".join(map(str, ("N", *([self.width] if self.width else self.shape))))
            raise InputError(
                f"The inputs must have shape ({wanted}); got {inputs.shape}. "
                "Give data like the training data."
            )
        if self.scales is None:
            dense = inputs if isinstance(inputs, np.ndarray | Stream) else inputs.toarray()
            return self._clipped(dense) if self._limits else dense
        matrix = _features.as_csr(inputs)
        # A feature that no training row has would only meet weights that were never trained.
        scales = np.array(self.scales, np.float32)
        matrix.data /= np.where(scales > 0, scales, np.inf)[matrix.indices]
        matrix.eliminate_zeros()
        return matrix

    @functools.cached_property
    def _limits(self) -> dict[int, list[float]]:
        return {i: seen["within"] for i, seen in enumerate(self.seen or ()) if "within" in seen}

    def _clipped(self, inputs: np.ndarray | Stream) -> np.ndarray:
        clipped = np.array(_features.as_dense(inputs), np.float32)
        for index, (low, high) in self._limits.items():
            clipped[:, index] = clipped[:, index].clip(low, high)
        return clipped

    def _drift_of(self, inputs: Numbers | Table) -> _drift.Drift:
        """How inputs, before they are encoded, differ from the training rows, if it knows those."""
        if self.columns and "seen" in self.columns[0]:
            stray = inputs.stray if isinstance(inputs, Table) else {}
            return _drift.compare(self.columns, _matched(self.columns, inputs), stray)
        if not self.seen or isinstance(inputs, Table | Stream) or inputs.shape[1:] != self.shape:
            return _drift.Drift((), {})
        if inputs.shape[0] == 1 and isinstance(inputs, np.ndarray):
            floors, ceilings = self._fences
            if ((floors <= inputs) & (inputs <= ceilings)).all():
                return _drift.Drift((), {})
        names = self.feature_names or [f"feature {index}" for index in range(len(self.seen))]
        records = [{"name": n, "seen": seen} for n, seen in zip(names, self.seen, strict=True)]
        columns = [Column("number", values) for values in _features.as_dense(inputs).T]
        return _drift.compare(records, columns, {})

    @functools.cached_property
    def _fences(self) -> np.ndarray:
        return np.array([seen["fence"] for seen in self.seen or ()]).T

    @functools.cached_property
    def _row_encoder(self) -> "_RowEncoder | None":
        if not self.columns or "seen" not in self.columns[0]:
            return None
        return _RowEncoder(self.columns, self.table_names or (), csr=self.sparse)

    def __getstate__(self) -> dict[str, Any]:
        """The fields, without what is cached."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def to_json(self) -> dict[str, Any]:
        """The encoder as plain lists, numbers and strings, for `json.dump`."""
        fields = {name: value for name, value in self.__getstate__().items() if value is not None}
        return {"version": _VERSION, **fields, "shape": list(self.shape)}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Encoder":
        try:
            fields = {**record, "shape": tuple(record["shape"])}
            _storage.check_version("The stored encoder", fields.pop("version"), _VERSION)
            return cls(**fields)
        except (KeyError, TypeError) as error:
            raise InputError(f"The stored encoder is damaged ({error}). Train again.") from None


def _matched(records: list[Record], table: object) -> list[Column]:
    """The table's column for each record."""
    if not isinstance(table, Table):
        raise InputError(
            f"The training data had the columns {listing(r['name'] for r in records)}. "
            "Give a file that has them."
        )
    names, columns = Names(table.columns, "The table", "input column"), []
    for record in records:
        column = table.columns[names.one(record["name"], "an input of the training data")]
        if (column.kind in NUMERIC) != (record["kind"] in NUMERIC):
            raise InputError(
                f"Column {record['name']!r} is a {column.kind} here and was a {record['kind']} in "
                "training. Read the file with `data.load_inputs`."
            )
        columns.append(column._replace(kind=record["kind"]))
    return columns


def _fit_table(table: Table, ngrams: bool, clip: bool) -> Encoder:
    wide = len(table.columns) > _features.WIDE
    records = [
        {"name": name, "kind": column.kind, **record}
        for name, column in table.used().items()
        if (record := _features.fit(column, wide=wide, ngrams=ngrams, clip=clip))
    ]
    if not records:
        raise input_error(
            "Nothing can be learnt from {columns}: no value or word is in two training rows. Check "
            "{option.label}, {option.ignore} and {option.delimiter}.",
            columns=listing(table.columns),
        )
    sample, width, nonzeros = table[:: max(1, len(table) // _ROWS_SAMPLED)], 0, 0
    for record in records:
        name = record["name"]
        record["seen"] = _drift.summarise(record, table.columns[name], table.stray.get(name))
        if order := table.date_orders.get(name):
            record["order"] = order
        block = _features.encode(record, sample.columns[name])
        width, nonzeros = width + block.shape[1], nonzeros + _features.nonzeros_in(block)
    is_sparse = _features.is_sparse(nonzeros, (len(sample), width))
    return Encoder((width,), is_sparse, records, table_names=list(table.columns))


def _fit_sparse(inputs: Any, names: list[str] | None, compact: bool) -> Encoder:
    width = int(inputs.shape[1])
    scales = np.zeros(width, np.float32)
    np.maximum.at(scales, inputs.indices, abs(inputs.data.astype(np.float32)))
    used = np.flatnonzero(scales).tolist()
    if not (compact and width > _MANY_FEATURES and 0 < len(used) < width / 2):
        return Encoder((width,), True, feature_names=names, scales=scales.tolist())
    names, kept = names and [names[index] for index in used], scales[used].tolist()
    return Encoder((len(used),), True, feature_names=names, scales=kept, used=used, width=width)


def _features_seen(inputs: Numbers, clip: bool) -> list[Record] | None:
    if not isinstance(inputs, np.ndarray) or inputs.ndim != 2 or inputs.shape[1] > _MANY_FEATURES:
        return None
    records = [_drift.summarise_numbers(values) for values in inputs.T]
    for record, values in zip(records, inputs.T, strict=True):
        if clip and (within := _features.limits(values)):
            record["within"] = within
    return records


def _are_pixels(inputs: Numbers) -> bool:
    if inputs.dtype != np.uint8 or inputs.shape[3:] not in ((1,), (3,)):
        return False
    # Masks and the digits are bytes too, but their white is 1 or 16, and a file's is 255.
    return isinstance(inputs, Stream) or bool(inputs.max() > 16)


def fit_encoder(
    train: Dataset, *, compact: bool = False, ngrams: bool = False, rescale: bool = True
) -> Encoder:
    """Fits the preprocessing of the inputs, using only the training set.

    In a table, numbers are standardised, with the mean and a flag where they are missing;
    categories become one-hot and text TF-IDF. Each sparse feature is divided by its largest
    magnitude. Dense arrays and images pass through.

    With `compact`, unused sparse features are dropped if there are over 10,000 features and `train`
    uses under half. With `ngrams`, text also gets word bigrams and character 2- to 5-grams within
    words. With `rescale`, a few huge values in a dense column are clipped to just beyond the
    others, and 16-bit images are scaled by the bits that they use.

    Examples:
        >>> from scipy import sparse
        >>> train = Dataset(sparse.csr_array([[4.0, 0.0], [2.0, -5.0]]), [0, 1])
        >>> fit_encoder(train)(train).inputs.toarray().tolist()
        [[1.0, 0.0], [0.5, -1.0]]
    """
    inputs = train.inputs
    if isinstance(inputs, Table):
        return _fit_table(inputs, ngrams, rescale)
    shape = tuple(map(int, inputs.shape[1:]))
    names = None if train.feature_names is None else list(train.feature_names)
    if not isinstance(inputs, np.ndarray | Stream):
        return _fit_sparse(inputs, names, compact)
    seen = _features_seen(inputs, rescale)
    if names is None:
        bits = inputs.bits if rescale and isinstance(inputs, Pictures) else None
        return Encoder(shape, pixels=_are_pixels(inputs), seen=seen, bits=bits)
    if isinstance(inputs, Stream):
        inputs = inputs.read(slice(None, None, max(1, len(inputs) // _ROWS_SAMPLED)))
    return Encoder(shape, feature_names=names, fills=inputs.mean(0, np.float64).tolist(), seen=seen)


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _number_cell(record: Record) -> tuple[int, _Cell]:
    width, (floor, ceiling) = 1 + record["flag_missing"], record["seen"]["fence"]
    centre, scale = record["centre"], record["scale"] or math.inf
    low, high = record.get("within", (-math.inf, math.inf))
    gap = None
    if _drift.misses_often(record["seen"]):
        gap = (0, 1), ((record["fill"] - centre) / scale, 1.0)

    def entries(cell: Any) -> _Entries:
        if isinstance(cell, np.float32):
            cell = float(str(cell))  # As it reads in a file.
        if _is_missing(cell):
            return gap
        if record["kind"] == "yes/no":
            cell = truth(str(cell)) if isinstance(cell, str | bool | np.bool_) else None
        elif isinstance(cell, str) and _PLAIN_NUMBER.fullmatch(cell):
            cell = float(cell)
        if not isinstance(cell, _NUMBERS) or not floor <= cell <= ceiling:
            return None
        return (0,), ((min(max(cell, low), high) - centre) / scale,)

    return width, (lambda _: None) if record["kind"] == "date" else entries


def _category_cell(record: Record) -> tuple[int, _Cell]:
    width, find = _features.category_index(record)

    def entries(cell: Any) -> _Entries:
        text = str(cell) if type(cell) in (str, int) else ""
        # A reader tidies the spaces and the accents of other cells.
        is_tidy = text == unicodedata.normalize("NFC", " ".join(text.split()))
        return ((index,), (1.0,)) if text and is_tidy and (index := find(text)) >= 0 else None

    return width, entries


def _text_cell(record: Record) -> tuple[int, _Cell]:
    weights, words = _features.TfIdf(record), len(record["words"])

    def entries(cell: Any) -> _Entries:
        if not isinstance(cell, str) or "\u200b" in cell:  # A reader trims that one.
            return None
        columns, values = weights.entries(cell)
        return (columns, values) if columns and columns[0] < words else None

    return weights.width, entries


def _length(values: Any) -> int | None:
    is_sequence = isinstance(values, list | tuple) or (
        isinstance(values, np.ndarray) and values.ndim
    )
    return len(values) if is_sequence else None


def _cells_of_row(rows: Any, orders: Sequence[Sequence[str]]) -> Mapping[str, Any] | None:
    """The cells by name, if `rows` is one row. An array has its columns in one of `orders`."""
    if hasattr(rows, "iloc") and rows.ndim == 2 and len(rows) == 1:
        names = rows.columns.tolist()
        cells = dict(zip(names, rows.to_numpy()[0], strict=True))
        return cells if len(cells) == len(names) else None
    if isinstance(rows, dict) and all(_length(values) == 1 for values in rows.values()):
        return {name: values[0] for name, values in rows.items()}
    if _length(rows) == 1:
        fitting = (names for names in orders if len(names) == _length(rows[0]))
        return next((dict(zip(names, rows[0], strict=True)) for names in fitting), None)
    return None


class _RowEncoder:
    """Encodes a single row that is like the training rows, without the fixed costs of a table.

    Reading, checking and encoding a column takes a fraction of a millisecond, however short it is.
    Here a cell takes a microsecond. Whatever might need a second look is left to that general way.
    """

    def __init__(self, records: Sequence[Record], names: Sequence[str], *, csr: bool) -> None:
        kinds = {"category": _category_cell, "text": _text_cell}
        self._columns, self._width, self._csr = [], 0, csr
        for record in records:
            width, entries = kinds.get(record["kind"], _number_cell)(record)
            self._columns.append((record["name"], self._width, entries))
            self._width += width
        self._orders = [names, [record["name"] for record in records]]

    def __call__(self, rows: Any) -> Matrix | None:
        cells = _cells_of_row(rows, self._orders)
        if cells is None or all(_is_missing(cells.get(name)) for name, *_ in self._columns):
            return None
        columns, values = list[int](), list[float]()
        for name, start, entries in self._columns:
            if name not in cells or (found := entries(cells[name])) is None:
                return None
            columns += [start + column for column in found[0]]
            values += found[1]
        if self._csr:
            parts = np.array(values, np.float32), np.array(columns), np.array([0, len(values)])
            return sparse.csr_array(parts, shape=(1, self._width))
        row = np.zeros((1, self._width), np.float32)
        row[0, columns] = values
        return row


@dataclasses.dataclass(frozen=True, eq=False)
class Inputs:
    """The result of `load_inputs`, in the source's order. It unpacks as its first four fields.

    Attributes:
        inputs: Encoded: an array, a CSR array or a `Stream`.
        costs: `[N]`, if the source has the cost column.
        kept: The text of each column that was asked for, by its name in the file. Images come with
            their paths.
        skipped: What is wrong with each skipped image, by its row. Those rows are in `kept`, and
            not in `inputs` or `costs`.
        empty: The positions of the source's empty rows. They are in no other field.
        account: How the source was read, and why.
        notes: What the reader assumed or left out.
        changes: With `check_drift`, how whole columns differ from the training data's.
        outside: With `check_drift`, the reason for each row of `inputs` that is out of
            distribution.
    """

    inputs: Numbers | Table
    costs: NDArray[Any] | None = None
    kept: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    skipped: Mapping[int, str] = dataclasses.field(default_factory=dict)
    empty: Sequence[int] = ()
    account: Sequence[str] = ()
    notes: Sequence[str] = ()
    changes: Sequence[str] = ()
    outside: Mapping[int, str] = dataclasses.field(default_factory=dict)

    def __getitem__(self, index: int | slice) -> Any:
        return (self.inputs, self.costs, self.kept, self.skipped)[index]


class InputSchema(NamedTuple):
    """What a trained model asks of a source that it is to predict on."""

    encoder: Encoder
    options: ReadOptions
    keep: Sequence[str] = ()
    skip_unreadable: bool = False

    @property
    def columns(self) -> list[str]:
        """The names of the inputs, if they have any."""
        encoder = self.encoder
        return [record["name"] for record in encoder.columns or ()] or encoder.feature_names or []

    def pictures(self, images: EncodedImages, indices: NDArray[Any] | None = None) -> Inputs:
        """Those at `indices`, or all, in the shape and the depth of the training images."""
        indices = np.arange(len(images)) if indices is None else indices
        shape, bits = self.encoder.shape, self.encoder.bits or 16
        inputs, skipped, notes = open_images(
            images, indices, shape, bits, skip=self.skip_unreadable
        )
        return Inputs(inputs, skipped=skipped, notes=notes)

    def refuse_keep(self, source: object) -> None:
        if self.keep:
            raise input_error(
                "{source} has no named columns. Leave out {option.keep}.", source=source
            )
