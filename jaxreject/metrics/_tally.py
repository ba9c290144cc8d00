"""Exact sums inside `jit`, with no float64 and no int64.

A tally is a fixed-point number whose last axis holds five base-2**15 digits, from 2**-30 up.
Float32 stops counting at 2**24; integers add exactly and in any order. The spare bits let up
to 65,536 tallies be added, as `psum` does, before a carry is needed.
"""

import functools
from typing import Any

import chex  # type: ignore[import-untyped]
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxreject import _meshes

_BITS = 15
_BASE = 2**_BITS
_DIGITS, _FRACTION_DIGITS = 5, 2


def zeros(*shape: int) -> Array:
    return jnp.zeros((*shape, _DIGITS), jnp.int32)


def carried(tally: Array) -> Array:
    """The same number with every digit but the highest under the base."""
    chex.assert_axis_dimension(tally, -1, _DIGITS)
    digits = list(jnp.moveaxis(tally, -1, 0))
    for place in range(_DIGITS - 1):
        digits[place + 1] += digits[place] >> _BITS
        digits[place] &= _BASE - 1
    return jnp.stack(digits, axis=-1)


def add_up(values: Array, groups: Any = 0, num_groups: int = 1) -> Array:
    """`[num_groups]` tallies of booleans, or of numbers in [0, 1] rounded to 2**-30."""
    add = functools.partial(_add_up, num_groups=num_groups)
    return _meshes.auto_sharded(add, values, jnp.asarray(groups), keep=0)


def _add_up(values: Array, groups: Array, num_groups: int) -> Array:
    if values.dtype == bool:
        digits = {_FRACTION_DIGITS: values}
    else:
        fixed = jnp.round(values * float(_BASE**_FRACTION_DIGITS)).astype(jnp.int32)
        digits = {0: fixed & (_BASE - 1), 1: fixed >> _BITS}
    # No block is long enough for a digit's sum to overflow. Flattening would gather sharded values.
    blocks = jnp.arange(values.size).reshape(values.shape) >> _BITS
    sums = zeros(values.size // _BASE + 1, num_groups)
    for place, digit in digits.items():
        sums = sums.at[blocks, groups, place].add(digit.astype(jnp.int32))
    return carried(carried(sums).sum(axis=0, dtype=jnp.int32))


def read(tally: Array) -> NDArray[np.float64]:
    """The numbers, on the host."""
    return np.asarray(tally, np.float64) @ float(_BASE) ** (np.arange(_DIGITS) - _FRACTION_DIGITS)
