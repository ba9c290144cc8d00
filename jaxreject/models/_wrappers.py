"""Layers that go before or after any network."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from numpy.typing import NDArray

from jaxreject.models._sparse import takes_sparse

_ROWS_AT_ONCE = 1024


class InputStatistic(nnx.Variable):
    """A figure measured on the training inputs. The optimiser leaves it alone."""


class Standardized(nnx.Module):
    """`network` on inputs of zero mean and unit variance, by `train_inputs`' statistics.

    Images `[N, height, width, channels]` are scaled by channel and all else by feature. The
    statistics are variables of the model, so its checkpoint takes raw inputs, and images travel to
    the devices as bytes.
    """

    def __init__(self, network: Any, train_inputs: NDArray[Any]) -> None:
        axes = (0, 1, 2) if train_inputs.ndim == 4 else (0,)
        mean = train_inputs.mean(axes, np.float64, keepdims=True)
        # In pieces: a float64 copy of byte images is eight times their size.
        pieces = np.split(train_inputs, range(_ROWS_AT_ONCE, len(train_inputs), _ROWS_AT_ONCE))
        squares = sum(np.square(piece - mean).sum(axes, keepdims=True) for piece in pieces)
        deviation = np.sqrt(squares * (mean.size / train_inputs.size))
        constant = deviation <= np.finfo(np.float32).eps * np.abs(mean)
        self.mean = InputStatistic(jnp.asarray(mean, jnp.float32))
        self.deviation = InputStatistic(jnp.asarray(np.where(constant, 1, deviation), jnp.float32))
        self.network = network

    def __call__(self, inputs: Array) -> Array:
        return self.network((inputs - self.mean[...]) / self.deviation[...])


class NormalizedOutputs(nnx.Module):
    """`network` followed by batch normalisation, which the cost-sensitive loss needs."""

    def __init__(self, network: Any, num_outputs: int) -> None:
        self.network = network
        self.norm = nnx.BatchNorm(num_outputs, momentum=0.9, rngs=nnx.Rngs(0))

    @property
    def takes_sparse(self) -> bool:
        return takes_sparse(self.network)

    def __call__(self, inputs: Array) -> Array:
        return self.norm(self.network(inputs))
