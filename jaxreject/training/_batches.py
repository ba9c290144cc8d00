"""A `Dataset` in batches: their order, their arrays, and each host's share."""

import abc
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from flax import nnx
from numpy.typing import NDArray
from scipy import sparse

from jaxreject import models, runs
from jaxreject._dataset import ArrayTree, Dataset, Stream, checked_inputs
from jaxreject.training._devices import Devices

_DENSIFIED_VALUES = 2**21
_LEAST_ROOM = 512


class Batch(NamedTuple):
    """With a label for each token, all but the inputs has a row for each token."""

    inputs: Any
    labels: Any
    loss_arguments: dict[str, Any]  # What the data has for each example besides, such as a cost.
    weights: Any = None


def steps_per_epoch(num_examples: int, batch_size: int) -> int:
    """The number of steps that `fit` takes in an epoch, for building an optax schedule."""
    return math.ceil(num_examples / batch_size)


def epoch_steps(num_examples: int, folds: int, batch_size: int) -> int:
    """`steps_per_epoch` of a member, which leaves out one of several folds."""
    return steps_per_epoch(num_examples - (num_examples // folds if folds > 1 else 0), batch_size)


def epoch_plan(num_examples: int, batch_size: int, *, seed: int, epoch: int) -> NDArray[Any]:
    """The rows of each step: all, shuffled, in full batches. The last is filled from the first.

    Padding would bias the batch statistics, and dropping the remainder would lose examples.
    """
    order = np.random.default_rng([seed, epoch]).permutation(num_examples)
    return np.resize(order, (steps_per_epoch(num_examples, batch_size), batch_size))


def targets(data: Dataset, rows: Any = slice(None)) -> tuple[NDArray[Any], dict[str, Any]]:
    """What a loss is given beside the logits: the labels, and its keywords."""
    labels = data.labels if data.soft_labels is None else data.soft_labels
    keywords = {"cost": data.costs, "where": data.known, "experts": data.experts}
    return labels[rows], {name: a[rows] for name, a in keywords.items() if a is not None}


def _densified(inputs: Any, plan: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Several batches at a time: SciPy's indexing has a fixed cost, which shows on a short step."""
    count = max(_DENSIFIED_VALUES // (math.prod(plan.shape[1:]) * inputs.shape[1]), 1)
    for start in range(0, len(plan), count):
        rows = plan[start : start + count]
        yield from inputs[rows.ravel()].toarray().reshape(*rows.shape, -1)


def shares_of(model: nnx.Module, inputs: Any, devices: Devices) -> int | None:
    """For how many devices these inputs become `SparseRows`, if `model` gets those.

    Hosts must agree on the shapes of a step, so several get dense batches.
    """
    is_packed = sparse.issparse(inputs) and models.takes_sparse(model) and not devices.span_hosts
    return len(devices) if is_packed else None


def _packed(inputs: Any, plan: NDArray[Any], shares: int) -> Iterator[models.SparseRows]:
    """A new width compiles anew. So all batches have one, rounded up to three binary digits."""
    by_member = plan.reshape(*plan.shape[:2], -1).swapaxes(1, 2)
    parts = [[inputs[rows] for rows in batch] for batch in by_member]
    used = [[np.flatnonzero(np.bincount(part.indices)) for part in batch] for batch in parts]
    most = max(len(columns) for batch in used for columns in batch)
    unit = max(2 ** (most.bit_length() - 3), _LEAST_ROOM)
    size, room = plan.shape[1], min(unit * (most // unit + 1), inputs.shape[1])
    places = np.zeros(inputs.shape[1], int)
    for batch, batch_used in zip(parts, used, strict=True):
        columns = np.zeros((room, len(batch)), np.int32)
        values = np.zeros((size, len(batch), room), np.float32)
        for member, (part, own) in enumerate(zip(batch, batch_used, strict=True)):
            columns[: len(own), member], places[own] = own, np.arange(len(own))
            rows = np.repeat(np.arange(size), np.diff(part.indptr))
            values[rows, member, places[part.indices]] = part.data
        fields: Any = (
            np.tile(columns, (shares, 1)).reshape(-1, *plan.shape[2:]),
            values.reshape(*plan.shape[1:], room),
        )
        yield models.SparseRows(*fields)


def input_batches(inputs: Any, plan: NDArray[Any], shares: int | None = None) -> Iterator[Any]:
    """An array for each entry of `plan`, which is `[batches, size]` or `[batches, size, members]`.

    Sparse data stays sparse until here or, packed for that many devices' `shares`, to the end.
    """
    if shares is not None:
        return _packed(inputs, plan, shares)
    if isinstance(inputs, ArrayTree):
        return (inputs[rows].tree for rows in plan)
    if isinstance(inputs, Stream):
        read = inputs.batches(plan.reshape(len(plan), -1))
        return (batch.reshape(*plan.shape[1:], *batch.shape[1:]) for batch in read)
    return _densified(inputs, plan) if sparse.issparse(inputs) else (inputs[rows] for rows in plan)


def scaled(weights: NDArray[Any]) -> NDArray[Any]:
    """Weights with the same ratios, whose sum float32 can hold."""
    return (weights / (weights.max() or 1)).astype(np.float32)


def batches(data: Dataset, plan: NDArray[Any], shares: int | None = None) -> Iterator[Batch]:
    weights = None if data.weights is None else scaled(data.weights)
    for rows, inputs in zip(plan, input_batches(data.inputs, plan, shares), strict=True):
        yield Batch(inputs, *targets(data, rows), None if weights is None else weights[rows])


def first_input(inputs: Any, count: int = 1) -> Any:
    """A batch of the first `count` examples, as a model takes it."""
    inputs = checked_inputs(inputs)
    return next(input_batches(inputs, np.arange(count)[None] % inputs.shape[0]))


class Feed(abc.ABC):
    """Training batches, from any step on.

    Attributes:
        sample: The examples, or as many as show what they are like. With a label for each token,
            it has a row for each token, and no real inputs.
        inputs: Those of the sample's examples.
        label_shape: That of an example's labels, without an axis of classes.
        epoch_steps: The batches in an epoch.
        batch_size: Of a full batch.
    """

    sample: Dataset
    inputs: Any
    label_shape: tuple[int, ...] = ()
    epoch_steps: int
    batch_size: int

    @abc.abstractmethod
    def batches(self, step: int, devices: Devices) -> Iterator[Batch]:
        """Without end, from the one that follows `step` steps."""

    def position(self) -> runs.Arrays:
        """What a checkpoint needs beyond the step's number, under names that start with `feed.`."""
        return {}

    def restore(self, snapshot: runs.Arrays) -> None:  # noqa: B027
        """Takes up the `position` that is in a checkpoint."""


class ShuffledFeed(Feed):
    """A `Dataset`, in an order that depends on a member's seed and the epoch alone.

    The batches of several members lie side by side: `[batch, members, ...]`.
    """

    def __init__(
        self,
        data: Dataset,
        seeds: Sequence[int],
        rows: Sequence[NDArray[Any]],
        *,
        batch_size: int,
        epoch_steps: int,
        shares: int | None,
    ) -> None:
        """Each member has a seed, and the rows that it sees. For `shares` see `input_batches`."""
        self.sample, self.inputs, self._shares = data, data.inputs, shares
        self.batch_size, self.epoch_steps = batch_size, epoch_steps
        self._seeds, self._rows = seeds, rows

    def _plan(self, epoch: int) -> NDArray[Any]:
        orders = (
            rows[epoch_plan(len(rows), self.batch_size, seed=seed, epoch=epoch)]
            for rows, seed in zip(self._rows, self._seeds, strict=True)
        )
        plans = [np.resize(order, (self.epoch_steps, self.batch_size)) for order in orders]
        return np.stack(plans, axis=-1) if len(plans) > 1 else plans[0]

    def batches(self, step: int, devices: Devices) -> Iterator[Batch]:
        finished, position = divmod(step, self.epoch_steps)
        for epoch in itertools.count(finished + 1):
            plan = devices.local_rows(self._plan(epoch)[position:])
            yield from batches(self.sample, plan, self._shares)
            position = 0
