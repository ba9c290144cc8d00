"""The order in which training sees its data."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jaxreject.data import Dataset, Stream
from jaxreject.training._step import Batch


def steps_per_epoch(num_examples: int, batch_size: int) -> int:
    """How many steps `fit` takes in an epoch: what an optax schedule needs to know."""
    return math.ceil(num_examples / batch_size)


def loss_arguments(data: Dataset, rows: Any = slice(None)) -> dict[str, Any]:
    arguments = {"cost": data.costs, "where": data.known}
    return {name: array[rows] for name, array in arguments.items() if array is not None}


def dense_rows(inputs: Any, rows: Any) -> NDArray[Any]:
    """One batch of inputs. Sparse data stays sparse until here."""
    if isinstance(inputs, Stream):
        return inputs.read(rows)
    return inputs[rows].toarray() if sparse.issparse(inputs) else inputs[rows]


def epoch_batches(data: Dataset, batch_size: int, *, seed: int, epoch: int) -> Iterator[Batch]:
    """Every example, shuffled, in full batches: the last is filled from the epoch's start.

    Padding would bias the batch statistics, and dropping the remainder would lose examples.
    """
    order = np.random.default_rng([seed, epoch]).permutation(len(data))
    for rows in np.resize(order, (steps_per_epoch(len(data), batch_size), batch_size)):
        yield Batch(dense_rows(data.inputs, rows), data.labels[rows], loss_arguments(data, rows))
