"""A `Dataset` in batches: their order, and their arrays."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jaxreject.data import Dataset, Stream, checked_inputs
from jaxreject.training._step import Batch

_DENSIFIED_VALUES = 2**21


def steps_per_epoch(num_examples: int, batch_size: int) -> int:
    """How many steps `fit` takes in an epoch: what an optax schedule needs to know."""
    return math.ceil(num_examples / batch_size)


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
    count = max(_DENSIFIED_VALUES // (plan.shape[1] * inputs.shape[1]), 1)
    for start in range(0, len(plan), count):
        rows = plan[start : start + count]
        yield from inputs[rows.ravel()].toarray().reshape(*rows.shape, -1)


def input_batches(inputs: Any, plan: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """An array for each row of `plan`. Sparse data stays sparse until here."""
    if isinstance(inputs, Stream):
        return inputs.batches(plan)
    return _densified(inputs, plan) if sparse.issparse(inputs) else (inputs[rows] for rows in plan)


def batches(data: Dataset, plan: NDArray[Any]) -> Iterator[Batch]:
    for rows, inputs in zip(plan, input_batches(data.inputs, plan), strict=True):
        yield Batch(inputs, *targets(data, rows))


def first_input(inputs: Any) -> NDArray[Any]:
    """A batch of one example."""
    return next(input_batches(checked_inputs(inputs), np.zeros((1, 1), int)))
