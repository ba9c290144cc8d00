"""exp and log, on the ranges that the losses need, to a few units in the last place.

On a CPU an elementwise loss waits on one long chain of arithmetic, and XLA's general `exp`, `log`
and `log1p` make up most of it. So a CPU takes polynomials, and other back ends their own
instructions. These are values only: `_numerics` gives the derivatives.

Each polynomial ends in a `where`. Otherwise XLA's CPU back end draws it into a sum that follows,
and stores each coefficient once for every element.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Chebyshev, Polynomial

from jaxreject._backend import by_backend

_Function = Callable[..., Array]

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_SHORT_LOG_2 = 355 / 512  # So few bits that its product with an exponent is exact.
_UNDERFLOW = 88  # exp(-88) is under the least normal number.
_ROOT_HALF = np.float32(math.sqrt(0.5))

# One dispatch outside `jit`, and one trace for each shape inside it.
kernel = functools.partial(jax.jit, inline=True)


def _polynomial(function: Any, low: float, high: float, degree: int) -> Callable[[Array], Any]:
    """The polynomial that meets `function` at the Chebyshev points of [low, high]."""
    fit = Chebyshev.interpolate(function, degree, domain=[low, high])
    *lower, leading = fit.convert(kind=Polynomial).coef.tolist()
    return lambda x: functools.reduce(lambda total, c: total * x + c, reversed(lower), leading)


_EXPM1_RATIO = _polynomial(lambda x: np.expm1(x) / x, -0.35, 0.35, 5)
_LOG1P_RATIO_ABOVE_0 = _polynomial(lambda x: np.log1p(x) / x, 0, 1, 8)
_LOG1P_RATIO_AROUND_0 = _polynomial(lambda x: np.log1p(x) / x, 0.5**0.5 - 1, 2**0.5 - 1, 8)


def _elsewhere(plain: _Function) -> Callable[[_Function], _Function]:
    """Keeps the decorated function for float32 on a CPU, and gives the rest to `plain`."""

    def confine(fast: _Function) -> _Function:
        @kernel
        @functools.wraps(fast)
        def chosen(*arrays: Array) -> Array:
            if arrays[0].dtype != jnp.float32:
                return plain(*arrays)
            return by_backend(*arrays, cpu=fast, default=plain)

        return chosen

    return confine


def _exp_of_minus(x: Array) -> Array:
    halvings = jnp.round(x * (1 / math.log(2)))
    rest = halvings * _SHORT_LOG_2 - x + halvings * (math.log(2) - _SHORT_LOG_2)
    # Adding 2**23 leaves a small whole number in the lowest bits.
    exponent = (2.0**_MANTISSA_BITS + _EXPONENT_BIAS - halvings).view(jnp.int32)
    value = (1 + rest * _EXPM1_RATIO(rest)) * (exponent << _MANTISSA_BITS).view(jnp.float32)
    return jnp.where(x > _UNDERFLOW, 0, value)


# exp(-x), for x of at least -88.
exp_of_minus = _elsewhere(lambda x: jnp.exp(-x))(_exp_of_minus)


@_elsewhere(lambda x: 1 / (1 + jnp.exp(-x)))
def sigmoid(x: Array) -> Array:
    return jnp.where(x < -_UNDERFLOW, 0, 1 / (1 + _exp_of_minus(x)))


@kernel
def sigmoids(x: Array) -> tuple[Array, Array]:
    """sigmoid(x) and sigmoid(-x)."""
    tail = exp_of_minus(jnp.abs(x))
    larger = 1 / (1 + tail)
    return jnp.where(x < 0, tail * larger, larger), jnp.where(x < 0, larger, tail * larger)


@_elsewhere(lambda x: jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x))))
def softplus(x: Array) -> Array:
    tail = _exp_of_minus(jnp.abs(x))
    excess = tail * _LOG1P_RATIO_ABOVE_0(tail)
    return jnp.where(x < 0, excess, x + excess)


@_elsewhere(lambda rest, q: jnp.where(q < 0.5, -jnp.log1p(-q), -jnp.log(rest)))
def minus_log(rest: Array, q: Array) -> Array:
    """-log(rest), for a normal number `rest` = 1 - q. Near 1 it takes its digits from q."""
    bits = rest.view(jnp.int32)
    exponent = (bits - _ROOT_HALF.view(np.int32)) >> _MANTISSA_BITS
    offset = (bits - (exponent << _MANTISSA_BITS)).view(jnp.float32) - 1
    offset = jnp.where(exponent < 0, offset, -q)
    return exponent.astype(jnp.float32) * -math.log(2) - offset * _LOG1P_RATIO_AROUND_0(offset)


def unshared(x: Array) -> Array:
    """x, such that XLA does not store what it computed from x to use it for this too.

    On a GPU a transcendental function is cheaper than a trip to memory, though XLA stores its
    result for a second use. It does not see through this shift by 0.
    """
    return (x.view(f"int{8 * x.dtype.itemsize}") << 0).view(x.dtype)


def power(base: Array, exponent: Array) -> Array:
    """base ** exponent, for a base and an exponent of at least 0."""
    value = jnp.exp(exponent * jnp.log(base))
    for usual in (0, 1, 2, 4):  # Under `jit`, a known exponent leaves only one of these choices.
        value = jnp.where(exponent == usual, base**usual, value)
    return value
