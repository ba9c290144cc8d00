"""A hand-written gradient by the logits, with every other derivative left to autodiff."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxreject import _numerics

RowLoss = Callable[..., Array]


def with_fast_gradient(plain: RowLoss, *, slopes: RowLoss, value: RowLoss | None = None) -> RowLoss:
    """`plain(logits, *others)`, one value a row, whose gradient by the logits is `slopes`.

    `slopes`, and `value` if that is faster than `plain`, need not be differentiable.
    """
    gradient = _numerics.with_derivatives_of(jax.grad(lambda *given: plain(*given).sum()), slopes)
    return with_gradient(plain, slopes=gradient, value=value)


def with_gradient(plain: RowLoss, *, slopes: RowLoss, value: RowLoss | None = None) -> RowLoss:
    """The same, where `slopes` is itself differentiated. The loss may also be elementwise."""
    loss = jax.custom_jvp(value or plain)

    def by_other(place: int, primals: tuple[Any, ...], tangent: Array) -> Array:
        def varied(argument: Array) -> Array:
            return plain(*primals[:place], argument, *primals[place + 1 :])

        return jax.jvp(varied, (primals[place],), (tangent,))[1]

    def jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> _numerics.Pair:
        values = loss(*primals)
        change = jnp.zeros_like(values)
        for place, tangent in enumerate(tangents):
            if tangent is None or isinstance(tangent, SymbolicZero):
                continue
            if place == 0:
                change += jnp.sum(slopes(*primals) * tangent, range(values.ndim, tangent.ndim))
            elif tangent.dtype != jax.dtypes.float0:
                change += by_other(place, primals, tangent)
        return values, change

    loss.defjvp(jvp, symbolic_zeros=True)
    return loss
