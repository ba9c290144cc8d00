"""The one record that every reader gives."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject import _checks
from jaxreject._errors import InputError


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Dataset:
    """Labelled examples in memory.

    Attributes:
        inputs: `[N, ...]`. Images are `[N, height, width, channels]`.
        labels: `[N]`, integers in [0, K).
        class_names: K names. By default "0", "1" and so on, up to the largest label.
        costs: `[N]` or None. The cost of abstaining on each example, in place of the method's.
    """

    inputs: NDArray[Any]
    labels: NDArray[Any]
    class_names: tuple[str, ...]
    costs: NDArray[Any] | None

    def __init__(
        self,
        inputs: ArrayLike,
        labels: ArrayLike,
        class_names: Sequence[str] | None = None,
        costs: ArrayLike | None = None,
    ) -> None:
        inputs, labels = checked_inputs(inputs), np.asarray(labels)
        _checks.shape("labels", labels, inputs.shape[:1], meaning="one for each input")
        _checks.integers("labels", labels)
        names = range(int(labels.max()) + 1) if class_names is None else class_names
        _checks.Interval(0, len(names), "[)", "Number the classes from 0.").check("labels", labels)
        if costs is not None:
            costs = np.asarray(costs)
            _checks.shape("costs", costs, labels.shape, meaning="one for each input")
            _checks.COST.check("costs", costs)
        vars(self).update(
            inputs=inputs,
            labels=labels.astype(np.int32),
            class_names=tuple(map(str, names)),
            costs=costs,
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def take(self, rows: NDArray[Any] | slice) -> "Dataset":
        """The examples at `rows`, with the same classes."""
        costs = None if self.costs is None else self.costs[rows]
        return Dataset(self.inputs[rows], self.labels[rows], self.class_names, costs)

    def fingerprint(self) -> str:
        """A hash that changes with any input, label, class name or cost."""
        digest = hashlib.sha256(repr((self.inputs.shape, self.class_names)).encode())
        for array in (self.inputs, self.labels, self.costs):
            if array is not None:
                digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        return digest.hexdigest()[:16]


def checked_inputs(inputs: ArrayLike) -> NDArray[Any]:
    """One or more examples, all finite numbers."""
    array = np.asarray(inputs)
    if array.dtype.kind in "OSU":
        raise InputError(f"`inputs` must be an array of numbers; got {array.dtype}.")
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"`inputs` needs at least one example; got shape {array.shape}.")
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(f"Example {row} of `inputs` has NaN or infinity. Fill it in or drop it.")
    return array


class Source(NamedTuple):
    """What a reader found: the training examples, and the source's own test split if it has one."""

    train: Dataset
    test: Dataset | None = None
