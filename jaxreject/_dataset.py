"""Examples: a `Dataset`, and the `Table`, `Stream` or `ArrayTree` that may hold its inputs."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from jaxreject import _checks
from jaxreject._errors import InputError

Kind = Literal["number", "yes/no", "date", "category", "text"]
Role = Literal["identifier", "recoding", "key", "time", "date"]
NUMERIC = ("number", "yes/no", "date")

# A reader streams inputs that would take more than this in memory.
LARGE_BYTES = 2**29

_SCANNED_BYTES = 2**22
_MOST_WORKERS = 8
_BATCHES_AHEAD = 2
_SOFT_LABEL = _checks.Interval(
    0, 1, advice="Give one 0/1 column for each label, or flatten a column of classes to `[N]`."
)
# The fields with a row for each example, beside the inputs. Stored fingerprints depend on their
# order, so a new one goes last.
_PER_EXAMPLE = ("labels", "costs", "known", "soft_labels", "experts", "groups", "times", "weights")


class Column(NamedTuple):
    """Floats with NaN where missing if the kind is numeric, else strings with "" there.

    A date is a number of days since 1970.
    """

    kind: Kind
    values: NDArray[Any]

    def missing(self) -> NDArray[Any]:
        return np.isnan(self.values) if self.kind in NUMERIC else self.values == ""


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """One or more columns of equal length, by name. An `Encoder` makes network inputs of them.

    `date_orders` has the order of day and month, such as "dmy", for each column that showed one.
    `stray` has, for a column of dates or of yes and no, which filled cells are neither.
    `roles` has what the columns are for that are no ordinary inputs.
    """

    columns: dict[str, Column]
    date_orders: dict[str, str] = dataclasses.field(default_factory=dict)
    stray: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)
    roles: dict[str, Role] = dataclasses.field(default_factory=dict, kw_only=True)

    def used(self) -> dict[str, Column]:
        """The columns to learn from. Of those with a role, only the dates that order the rows."""
        return {n: c for n, c in self.columns.items() if self.roles.get(n) in (None, "date")}

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).values)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    def __getitem__(self, rows: NDArray[Any] | slice) -> "Table":
        taken = {name: Column(c.kind, c.values[rows]) for name, c in self.columns.items()}
        stray = {name: at[rows] for name, at in self.stray.items()}
        return Table(taken, self.date_orders, stray, roles=self.roles)


@contextlib.contextmanager
def without_absl_log() -> Iterator[None]:
    log = logging.getLogger("absl")
    disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = disabled


@functools.cache
def _import_grain() -> Any:
    """On first use, and without its notice about a profiler that is not used here."""
    with without_absl_log(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # From Orbax, which it imports.
        import grain
    return grain


class Stream:
    """Inputs that stay on disk, and that Grain prefetches as training needs them.

    It stands in for an array `[N, ...]` in a `Dataset`. A slice, a mask or an array of row numbers
    selects another stream without reading any data, and `read` returns an array.

    Args:
        source: Anything with a length whose `source[i]` is one example's array, always the same,
            such as a memory map or a `grain.MapDataset`. Several threads read it at once.
        fingerprint: A string that changes whenever the content does. Without one, a run reads all
            of `source` once more to tell whether it has changed.
        workers: The number of prefetching threads. By default one for each core, up to 8.

    Examples:
        >>> stream = Stream([np.full(2, i) for i in range(5)])
        >>> stream[::2].shape, stream[::2].read([2, 0]).tolist()
        ((3, 2), [[4, 4], [0, 0]])
    """

    def __init__(
        self, source: Any, *, fingerprint: str | None = None, workers: int | None = None
    ) -> None:
        if not hasattr(source, "__len__") or not hasattr(source, "__getitem__") or not len(source):
            raise InputError("A stream's source needs a length above 0, and `source[i]`.")
        first = np.asarray(source[0])
        if first.dtype.kind not in "biuf":
            raise InputError(
                f"A stream's `source[0]` must be an array of numbers; got {type(source[0])}. "
                "Map each record to its input."
            )
        self.workers = min(os.cpu_count() or 1, _MOST_WORKERS) if workers is None else workers
        _checks.count("workers", self.workers)
        self.dtype, self._example_shape = first.dtype, first.shape
        self._source, self._fingerprint = source, fingerprint
        self._rows = np.arange(len(source))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._example_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"Stream(shape={self.shape}, dtype={self.dtype})"

    def __getitem__(self, rows: Any) -> "Stream":
        selected = copy.copy(self)
        selected._rows = self._rows[rows]
        if selected._rows.ndim != 1:
            raise TypeError("Index a stream by a slice or an array. For one example, use `read`.")
        return selected

    def _example(self, row: int) -> NDArray[Any]:
        example = np.asarray(self._source[row])
        if example.shape != self._example_shape:
            raise InputError(
                f"Example {row} has shape {example.shape}, and the first has "
                f"{self._example_shape}. Give them all one shape."
            )
        if example.dtype.kind == "f" and not np.isfinite(example).all():
            raise InputError(f"Example {row} has NaN or infinity. Fill it in or drop it.")
        return example

    def read(self, rows: Any = slice(None)) -> NDArray[Any]:
        """The examples at `rows`, as one array."""
        return np.stack([self._example(row) for row in self._rows[rows].tolist()])

    def batches(self, plan: Sequence[Any] | NDArray[Any]) -> Iterator[NDArray[Any]]:
        """Yields `read(rows)` for each entry of `plan`, in order, prefetching a few batches."""
        if len(plan):
            grain = _import_grain()
            ahead = grain.ReadOptions(self.workers, self.workers + _BATCHES_AHEAD)
            steps = grain.MapDataset.range(len(plan))
            yield from steps.map(lambda step: self.read(plan[step])).to_iter_dataset(ahead)

    def _contents(self) -> Iterator[bytes]:
        """Each example's bytes, in order."""
        size = max(1, _SCANNED_BYTES // max(1, self.read([0]).nbytes))
        for batch in self.batches([slice(i, i + size) for i in range(0, len(self), size)]):
            yield from (example.tobytes() for example in batch)

    def fingerprint(self) -> str:
        """A hash that changes with the content and with the selected rows."""
        digest = hashlib.sha256(repr((self.shape, self._fingerprint)).encode())
        if self._fingerprint is not None:
            digest.update(self._rows.astype(np.int64).data)
        else:
            for content in self._contents():
                digest.update(content)
        return digest.hexdigest()


@dataclasses.dataclass(frozen=True, eq=False)
class ArrayTree:
    """Several inputs for each example: a pytree of arrays `[N, ...]`, which is indexed as one."""

    tree: Any

    @property
    def shape(self) -> tuple[Any, ...]:
        """N, and then an example's shape in each leaf."""
        leaves = jax.tree.leaves(self.tree)
        return (len(leaves[0]), *(leaf.shape[1:] for leaf in leaves))

    def __getitem__(self, rows: Any) -> "ArrayTree":
        return ArrayTree(jax.tree.map(lambda leaf: leaf[rows], self.tree))


def leaves_of(inputs: Any) -> list[Any]:
    """The arrays of an `ArrayTree`, or else the one that `inputs` is."""
    return jax.tree.leaves(inputs.tree) if isinstance(inputs, ArrayTree) else [inputs]


def is_tree(inputs: Any, size: int | None) -> bool:
    """Whether these are several arrays for `size` examples. A list may also be one array's rows."""
    if type(inputs) not in (list, tuple):
        return isinstance(inputs, Mapping) or not jax.tree_util.all_leaves([inputs])
    if any(np.shape(leaf)[:1] != (size,) for leaf in jax.tree.leaves(inputs[:1])):
        return False
    return len(inputs) != size or len({(np.shape(x), np.asarray(x).dtype) for x in inputs}) > 1


def checked_tree(inputs: Any) -> Any:
    """An `ArrayTree`, each of whose leaves is checked as inputs are."""
    is_own_mapping = isinstance(inputs, Mapping) and jax.tree_util.all_leaves([inputs])
    inputs = dict(inputs) if is_own_mapping else inputs  # Such as a tokeniser's result.

    def is_numbers(node: Any) -> bool:
        is_list = isinstance(node, list)
        return is_list and not any(hasattr(x, "shape") for x in jax.tree.leaves(node[:1]))

    tree = jax.tree.map(lambda x: checked_inputs(np.asarray(x)), inputs, is_leaf=is_numbers)
    if len({len(leaf) for leaf in jax.tree.leaves(tree)}) != 1:
        shapes = jax.tree.map(np.shape, tree)
        raise InputError(f"Each array of `inputs` needs a row for each example; got {shapes}.")
    return ArrayTree(tree)


def joined(parts: Sequence[Any]) -> Any:
    """The rows of several arrays, sparse arrays or `ArrayTree`s, one after the other."""
    if isinstance(parts[0], ArrayTree):
        return ArrayTree(jax.tree.map(lambda *leaves: joined(leaves), *(p.tree for p in parts)))
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


Matrix: TypeAlias = NDArray[Any] | sparse.csr_array
Numbers: TypeAlias = Matrix | Stream  # What a network takes.


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Dataset:
    """A labelled data set. Use `dataclasses.replace` to change fields; it validates the result.

    Attributes:
        inputs: An array `[N, ...]`, a `Stream` in its place, a SciPy CSR array `[N, D]`, or a
            `Table` that is still to be encoded. Images are `[N, height, width, channels]`. For
            `training.fit` it may be any pytree of arrays `[N, ...]`, such as a dictionary.
        labels: `[N]`, integers in [0, K). For multi-label data `[N, K]`, booleans or soft labels
            in [0, 1].
        class_names: K names. By default "0", "1" and so on, up to the largest label.
        costs: `[N]` or None. A rejection cost for each example, which replaces the method's.
        known: `[N, K]` or None. False where a multi-label example's label is not known; `labels`
            holds 0 there.
        feature_names: The D names of an array's columns, where its file has them.
        notes: What the reader assumed or left out, for `describe`. A report shows them, but for
            lines that are indented, which is where to quote a cell or a path.
        soft_labels: `[N, K]` or None. Non-negative class weights to train on in place of `labels`,
            such as smoothed labels or votes. Splits and metrics still use `labels`.
        experts: `[N, J]` or None. The class that each of J experts predicted, or -1 if not asked.
            The model may then defer to them. For one expert, `[N]` is enough.
        expert_names: J names. By default "expert 0", "expert 1" and so on.
        account: The format and labels that the reader detected, and why, for `describe`.
        groups: `[N]` numbers or strings, or None. The examples of a group, such as one patient's
            visits, stay on one side of every split and fold, and count once in a guarantee.
        times: `[N]` numbers or `datetime64`, or None. With them, the latest examples are held out.
        weights: `[N]` or None. How much each example counts in the loss, in the validation metrics
            and in a rule's fit. Only their ratios matter, and 0 leaves an example out.
        untrained: In a held-out set, the classes that no training example has.
    """

    inputs: Numbers | Table
    labels: NDArray[Any]
    class_names: tuple[str, ...]
    costs: NDArray[Any] | None
    known: NDArray[Any] | None
    feature_names: tuple[str, ...] | None = dataclasses.field(repr=False)
    notes: tuple[str, ...] = dataclasses.field(repr=False)
    soft_labels: NDArray[Any] | None = dataclasses.field(repr=False)
    experts: NDArray[Any] | None = dataclasses.field(repr=False)
    expert_names: tuple[str, ...] = dataclasses.field(repr=False)
    account: tuple[str, ...] = dataclasses.field(repr=False)
    groups: NDArray[Any] | None = dataclasses.field(repr=False)
    times: NDArray[Any] | None = dataclasses.field(repr=False)
    weights: NDArray[Any] | None = dataclasses.field(repr=False)
    untrained: tuple[int, ...] = dataclasses.field(repr=False)

    def __init__(
        self,
        inputs: Any,
        labels: ArrayLike,
        class_names: Sequence[str] | None = None,
        costs: ArrayLike | None = None,
        known: ArrayLike | None = None,
        *,
        feature_names: Sequence[str] | None = None,
        notes: Sequence[str] = (),
        soft_labels: ArrayLike | None = None,
        experts: ArrayLike | None = None,
        expert_names: Sequence[str] | None = None,
        account: Sequence[str] = (),
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        untrained: Sequence[int] = (),
    ) -> None:
        labels = _checks.as_numpy(labels)
        if is_tree(inputs, len(labels) if labels.ndim else None):
            inputs = checked_tree(inputs)
        inputs = inputs if isinstance(inputs, Table) else checked_inputs(inputs)
        size = inputs.shape[0]
        known = None if known is None else _checks.as_numpy(known)
        if soft_labels is not None:
            soft_labels = _checked_soft_labels(soft_labels, labels, class_names, size)
            if class_names is None:
                class_names = [str(index) for index in range(soft_labels.shape[1])]
        if labels.ndim == 2:
            labels, names = _checked_label_sets(labels, class_names, known, size)
        elif known is None:
            labels, names = _checked_classes(labels, class_names, size)
        else:
            raise InputError(
                "`known` is for multi-label data. Drop the examples with no class, or give them "
                "`weights` of 0."
            )
        if costs is not None:
            costs = _checks.as_numpy(costs)
            _checks.shape("costs", costs, (size,), meaning="one for each input")
            _checks.COST.check("costs", costs)
        if weights is not None:
            weights = _checks.as_numpy(weights)
            _checks.shape("weights", weights, (size,), meaning="one for each input")
            _checks.NON_NEGATIVE.check("weights", weights)
            weights = weights.astype(np.float64, copy=False)
        if experts is not None:
            experts, expert_names = _checked_experts(experts, expert_names, labels, len(names))
        if feature_names is not None and (len(feature_names),) != inputs.shape[1:]:
            raise InputError(f"`feature_names` must name each column of inputs {inputs.shape}.")
        vars(self).update(
            inputs=inputs,
            labels=labels,
            class_names=tuple(map(str, names)),
            costs=costs,
            known=known,
            feature_names=None if feature_names is None else tuple(feature_names),
            notes=tuple(notes),
            account=tuple(account),
            soft_labels=soft_labels,
            groups=None if groups is None else _checked_groups(groups, size),
            times=None if times is None else _checked_times(times, size),
            weights=weights,
            untrained=tuple(untrained),
            experts=experts,
            expert_names=() if experts is None else tuple(map(str, expert_names or ())),
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def multilabel(self) -> bool:
        return self.labels.ndim == 2

    def positives(self) -> NDArray[Any]:
        """Multi-label targets as booleans. A soft label of 0.5 or more counts as true."""
        return self.labels if self.labels.dtype == bool else self.labels >= 0.5

    def _per_example(self) -> dict[str, Any]:
        return {name: array for name in _PER_EXAMPLE if (array := vars(self)[name]) is not None}

    def take(self, rows: NDArray[Any] | slice) -> "Dataset":
        """The examples at `rows`, with the same classes."""
        taken = {name: array[rows] for name, array in self._per_example().items()}
        return dataclasses.replace(self, inputs=self.inputs[rows], notes=(), account=(), **taken)

    def fingerprint(self) -> str:
        """A hash that changes with any input, label, class name or cost."""
        digest = hashlib.sha256(repr((self.inputs.shape, self.class_names)).encode())
        for array in (*_arrays(self.inputs), *self._per_example().values()):
            if array.dtype == object:
                digest.update(ascii(array.tolist()).encode())
            else:
                digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        return digest.hexdigest()[:16]


class Source(NamedTuple):
    """A loaded data source: its training examples, and its own test set if it has one."""

    train: Dataset
    test: Dataset | None = None


def concatenated(parts: Sequence[Dataset]) -> Dataset:
    """The examples of datasets that have the same classes and fields."""
    fields = {n: joined([vars(p)[n] for p in parts]) for n in ("inputs", *parts[0]._per_example())}
    return dataclasses.replace(parts[0], **fields)


def with_classes(data: Dataset, names: Sequence[str]) -> Dataset:
    """The same examples, numbered by `names`. Those hold the data's own in any order, and more."""
    if data.class_names == tuple(names):
        return data
    index = {name: i for i, name in enumerate(names)}
    codes = np.array([index[name] for name in data.class_names])

    def widened(array: NDArray[Any] | None, fill: bool) -> Any:
        if array is None:
            return None
        wide = np.full((len(array), len(names)), fill, array.dtype)
        wide[:, codes] = array
        return wide

    return dataclasses.replace(
        data,
        labels=widened(data.labels, False) if data.multilabel else codes[data.labels],
        class_names=tuple(names),
        known=widened(data.known, True),
        soft_labels=widened(data.soft_labels, False),
        experts=None if data.experts is None else np.append(codes, -1)[data.experts],
    )


def _arrays(inputs: Numbers | Table | ArrayTree) -> Iterator[NDArray[Any]]:
    if isinstance(inputs, Table):
        yield np.array([column.kind for column in inputs.columns.values()], object)
        yield from (column.values for column in inputs.columns.values())
        if inputs.roles:
            yield np.array(list(inputs.used()), object)
    elif isinstance(inputs, Stream):
        yield np.array([inputs.fingerprint()], object)
    elif isinstance(inputs, np.ndarray | ArrayTree):
        yield from leaves_of(inputs)
    else:
        yield from (inputs.indptr.astype(np.int64), inputs.indices.astype(np.int64), inputs.data)


def _checked_classes(
    labels: NDArray[Any], class_names: Sequence[str] | None, size: int
) -> tuple[NDArray[Any], Sequence[Any]]:
    _checks.shape("labels", labels, (size,), meaning="one for each input")
    _checks.integers("labels", labels)
    names = range(int(labels.max()) + 1) if class_names is None else class_names
    _checks.Interval(0, len(names), "[)", "Number the classes from 0.").check("labels", labels)
    return labels.astype(np.int32), names


def _checked_soft_labels(
    soft_labels: ArrayLike, labels: NDArray[Any], class_names: Sequence[str] | None, size: int
) -> NDArray[Any]:
    if labels.ndim == 2:
        raise InputError(
            "`soft_labels` is for single-label data. For multi-label data, give shares in [0, 1] "
            "as `labels`."
        )
    weights = _checks.as_numpy(soft_labels)
    meaning = "a row for each input and a column for each class"
    if weights.ndim != 2:
        raise InputError(f"`soft_labels` must have {meaning}; got shape {weights.shape}.")
    width = weights.shape[1] if class_names is None else len(class_names)
    _checks.shape("soft_labels", weights, (size, width), meaning=meaning)
    _checks.NON_NEGATIVE.check("soft_labels", weights)
    return weights if weights.dtype == np.float64 else weights.astype(np.float32, copy=False)


def _checked_experts(
    experts: ArrayLike, names: Sequence[str] | None, labels: NDArray[Any], num_classes: int
) -> tuple[NDArray[Any], Sequence[str]]:
    if labels.ndim == 2:
        raise InputError("Experts predict one class, but this data is multi-label.")
    answers = _checks.as_numpy(experts)
    answers = answers[:, None] if answers.ndim == 1 else answers
    names = names or [f"expert {j}" for j in range(max(answers.shape[-1:], default=1) or 1)]
    meaning = "a row for each input and a column for each expert"
    _checks.shape("experts", answers, (len(labels), len(names)), meaning=meaning)
    _checks.integers("experts", answers)
    if (wrong := (answers.astype(int) < -1) | (answers >= num_classes)).any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"`experts[{row}, {column}]` is {answers[row, column]}, which is not a class from 0 to "
            f"{num_classes - 1}. Fix it, or write -1 if the expert was not asked."
        )
    return answers.astype(np.int32), names


def _checked_groups(groups: ArrayLike, size: int) -> NDArray[Any]:
    keys = np.asarray(groups)
    _checks.shape("groups", keys, (size,), meaning="one for each input")
    texts = keys.astype(str) if keys.dtype.kind in "OfMm" else np.zeros(0, str)
    if (missing := np.isin(texts, ("None", "nan", "<NA>", "NaT"))).any():
        raise InputError(f"`groups[{missing.argmax()}]` is missing. Give that example a group.")
    return keys if keys.dtype.kind in "biufU" else keys.astype(str)


def _checked_times(times: ArrayLike, size: int) -> NDArray[Any]:
    moments = np.asarray(times)
    _checks.shape("times", moments, (size,), meaning="one for each input")
    if moments.dtype.kind == "M":
        return (moments - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    if moments.dtype.kind not in "iuf":
        raise InputError(f"`times` must be numbers or `datetime64`; got {moments.dtype}.")
    return moments.astype(np.float64, copy=False)


def _checked_label_sets(
    labels: NDArray[Any], class_names: Sequence[str] | None, known: NDArray[Any] | None, size: int
) -> tuple[NDArray[Any], Sequence[Any]]:
    names = range(labels.shape[1]) if class_names is None else class_names
    meaning = "a row for each input and a column for each label"
    _checks.shape("labels", labels, (size, len(names)), meaning=meaning)
    if known is not None:
        _checks.shape("known", known, labels.shape, meaning="like `labels`")
        if known.dtype != bool:
            raise InputError(f"`known` must be booleans; got {known.dtype}.")
        labels = np.where(known, labels, np.zeros((), labels.dtype))
    if labels.dtype != bool:
        _SOFT_LABEL.check("labels", labels)
    return labels.astype(np.float32 if labels.dtype.kind == "f" else bool, copy=False), names


def checked_inputs(inputs: ArrayLike | Numbers | Table) -> Numbers:
    """One or more examples, all finite numbers, as a NumPy array, a CSR array or a `Stream`."""
    if isinstance(inputs, Stream) and len(inputs):
        return inputs  # It checks each example as it reads it.
    if isinstance(inputs, ArrayTree):
        return inputs
    if isinstance(inputs, Table):
        raise InputError("`inputs` is a raw table. Encode it first: see `data.fit_encoder`.")
    is_sparse = sparse.issparse(inputs)
    array: Any = sparse.csr_array(inputs) if is_sparse else _checks.as_numpy(inputs)
    if array.dtype.kind in "OSUMmc":
        raise InputError(f"`inputs` must be an array of numbers; got {array.dtype}.")
    if array.ndim == 0 or 0 in array.shape:
        raise InputError(f"`inputs` needs at least one example; got shape {array.shape}.")
    if is_sparse and not array.has_canonical_format:
        array = array.copy()
        array.sum_duplicates()
    values = array.data if is_sparse else array
    if (
        array.dtype.kind == "f"
        and not np.isfinite([values.min(initial=0), values.max(initial=0)]).all()
    ):
        row = np.argwhere(~np.isfinite(values))[0, 0]
        row = np.searchsorted(array.indptr, row, "right") - 1 if is_sparse else row
        raise InputError(f"Example {row} of `inputs` has NaN or infinity. Fill it in or drop it.")
    return array
