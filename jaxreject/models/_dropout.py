"""Dropout that draws a byte for each unit."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxreject import _checks


class ByteDropout(nnx.Module):
    """`rate` is rounded down to 256ths. Whole random words would take much of a small step."""

    def __init__(self, rate: float, *, rngs: nnx.Rngs) -> None:
        _checks.Interval(0, 1, "[)").check("dropout", rate)
        self.rate, self._dropped = float(rate), int(256 * rate)
        self.deterministic = False  # `train()` and `eval()` set it.
        self.rngs: Any = rngs["dropout"].fork() if self._dropped else None

    def __call__(self, inputs: Array) -> Array:
        if self.deterministic or not self._dropped:
            return inputs
        *rows, width = inputs.shape
        words = jax.random.bits(self.rngs(), (*rows, math.ceil(width / 4)), jnp.uint32)
        draws = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(*rows, -1)[..., :width]
        return jnp.where(draws < self._dropped, 0, inputs * (256 / (256 - self._dropped)))
