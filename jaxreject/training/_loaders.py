"""A user's own pipeline: a Grain dataset, or any iterable of batches."""

import itertools
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.data import Dataset, Source, Splits, Stream, checked_inputs

Fields = dict[str, Any]

# The keywords of `Dataset`, with the keys by which a batch may call them.
_KEYS = {
    "inputs": ("inputs", "input", "x", "image", "images", "features"),
    "labels": ("labels", "label", "y", "target", "targets"),
    "costs": ("costs", "cost"),
    "known": ("known", "where"),
    "experts": ("experts",),
    "soft_labels": ("soft_labels",),
}
_MOST_COUNTED = 1_000_000
_FORMS = (
    "Give a `data.Dataset(inputs, labels)`, or an iterable of batches, each a pair "
    "`(inputs, labels)` or a dictionary with those keys."
)
_ENDLESS = "The batches never end. Give `steps_per_epoch` for training, and end the validation's."


def _fields(batch: Any) -> Fields:
    if isinstance(batch, Dataset):
        batch = vars(batch)
    elif isinstance(batch, tuple | list) and len(batch) == 2:
        batch = dict(zip(("inputs", "labels"), batch, strict=True))
    if not isinstance(batch, Mapping):
        raise InputError(f"{_FORMS} Got an element of type {type(batch).__name__}.")
    given = {key: value for key, value in batch.items() if value is not None}
    found = {name: given[k] for name, keys in _KEYS.items() for k in keys[::-1] if k in given}
    if not found.keys() >= {"inputs", "labels"}:
        raise InputError(f"{_FORMS} Got the keys {', '.join(map(repr, batch))}.")
    inputs = checked_inputs(found.pop("inputs"))
    return {"inputs": inputs} | {name: _checks.as_numpy(value) for name, value in found.items()}


def _is_one_example(fields: Fields) -> bool:
    labels = fields["labels"]
    if labels.ndim != 1:
        return labels.ndim == 0
    return len(labels) != fields["inputs"].shape[0] and labels.max(initial=0) <= 1


def _repeats_forever(source: Any) -> bool:
    """Grain gives such a dataset the largest length, and an `IterDataset` hides that."""
    if hasattr(source, "__len__"):
        return len(source) > sys.maxsize // 2**20
    return any(map(_repeats_forever, getattr(source, "parents", ())))


def dataset_of(fields: Fields, names: Sequence[str], *, multilabel: bool) -> Dataset:
    """Rows of labels are class weights, unless the method is for multi-label data."""
    if fields["labels"].ndim == 2 and not multilabel:
        fields = fields | {"labels": fields["labels"].argmax(1), "soft_labels": fields["labels"]}
    return Dataset(**fields, class_names=names)


class _Inputs:
    """A `Stream`'s source, over single examples."""

    def __init__(self, examples: Any) -> None:
        self._examples = examples

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, row: int) -> NDArray[Any]:
        return _fields(self._examples[row])["inputs"]


class Loader:
    """Batches in the user's order, pass after pass; or single examples that can be indexed."""

    def __init__(self, source: Iterable[Any]) -> None:
        if isinstance(source, Source | Splits):  # Its test part would pass for a batch.
            raise InputError(f"Give one part of the {type(source).__name__}, such as its `train`.")
        if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
            raise InputError(f"{_FORMS} Got a {type(source).__name__}.")
        self._iterator: Any = iter(source)
        if (first := next(self._iterator, None)) is None:
            raise InputError(f"There is no batch. {_FORMS}")
        self.is_spent_by_a_pass = self._iterator is source
        self._source: Any = (
            itertools.chain([first], self._iterator) if self.is_spent_by_a_pass else source
        )
        self.first = _fields(first)
        self.has_single_examples = _is_one_example(self.first)
        if self.has_single_examples and not hasattr(source, "__getitem__"):
            raise InputError("These are single examples. Batch them, as with Grain's `.batch(n)`.")

    @property
    def inputs(self) -> Any:
        """Those of the first batch."""
        return self.first["inputs"][None] if self.has_single_examples else self.first["inputs"]

    def _one_pass(self) -> Iterator[Any]:
        if _repeats_forever(self._source):
            raise InputError(_ENDLESS)
        for count, batch in enumerate(self._source):
            if count == _MOST_COUNTED and not hasattr(self._source, "__len__"):
                raise InputError(_ENDLESS)
            yield batch

    def length(self) -> int:
        """The batches in a pass. A source that does not know reads them once."""
        if self.is_spent_by_a_pass:
            raise InputError(
                "An iterator runs out after one pass. Give what makes it, such as a list or a "
                "Grain dataset, or cut it into epochs with `steps_per_epoch`."
            )
        if hasattr(self._source, "__len__") and not _repeats_forever(self._source):
            return len(self._source)
        return sum(1 for _ in self._one_pass())

    def gathered(self) -> Fields:
        """One whole pass. Single examples' inputs stay where they are."""
        streamed = self.has_single_examples
        names = [name for name in self.first if not (streamed and name == "inputs")]
        rows = [[fields[name] for name in names] for fields in map(_fields, self._one_pass())]
        join: Any = np.stack if streamed else np.concatenate
        if streamed and len(rows) != len(self._source):
            raise InputError("Some examples are filtered out. Batch the rest, as with `.batch(n)`.")
        fields = dict(zip(names, map(join, zip(*rows, strict=True)), strict=True))
        return fields | {"inputs": Stream(_Inputs(self._source))} if streamed else fields

    def batches(self, position: bytes | None) -> Iterator[Fields]:
        """Pass after pass, from the start or from Grain's `position`."""
        while True:
            self._iterator = iter(self._source)
            is_empty = position is None  # A stored position may be the end of a pass.
            if position is not None:
                is_raw = isinstance(self._state(), bytes)
                self._iterator.set_state(position if is_raw else json.loads(position))
                position = None
            for batch in self._iterator:
                is_empty = False
                yield _fields(batch)
            if is_empty:
                raise InputError(
                    "The batches ran out before training ended. Give a source that can be iterated "
                    "again, or fewer `epochs` or `steps_per_epoch`."
                )

    def _state(self) -> Any:
        return getattr(self._iterator, "get_state", lambda: None)()

    def position(self) -> bytes | None:
        """Where a Grain iterator stands."""
        state = self._state()
        if state is None or isinstance(state, bytes):
            return state
        return json.dumps(state, default=lambda number: number.item()).encode()
