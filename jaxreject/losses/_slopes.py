"""Giving a loss a gradient that is written out."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxreject import _numerics


def with_slopes(plain: Callable[..., Array], slopes: Callable[..., Array]) -> Callable[..., Array]:
    """`plain(logits, ...)`, with `slopes(logits, ...)` for its gradient by the logits."""
    loss = jax.custom_jvp(plain)

    def varying(primals: tuple[Array, ...], place: int, argument: Array) -> Array:
        return plain(*primals[:place], argument, *primals[place + 1 :])

    def jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> _numerics.Pair:
        value = loss(*primals)
        change = jnp.zeros_like(value)
        for i, tangent in enumerate(tangents):
            if isinstance(tangent, SymbolicZero) or tangent.dtype == jax.dtypes.float0:
                continue
            if i == 0:
                change += jnp.sum(slopes(*primals) * tangent, range(value.ndim, tangent.ndim))
            else:
                alone = functools.partial(varying, primals, i)
                change += jax.jvp(alone, (primals[i],), (tangent,))[1]
        return value, change

    loss.defjvp(jvp, symbolic_zeros=True)
    return loss
