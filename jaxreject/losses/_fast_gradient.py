"""A hand-written gradient by the logits, with every other derivative left to autodiff."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxreject._kernels import kernel
from jaxreject._numerics import Pair

RowLoss = Callable[..., Array]
_Arguments = tuple[Any, ...]


def _varies(tangent: Any) -> bool:
    is_zero = tangent is None or isinstance(tangent, SymbolicZero)
    return not is_zero and tangent.dtype != jax.dtypes.float0


def _change(function: RowLoss, primals: _Arguments, tangents: _Arguments, like: Array) -> Array:
    """The JVP of `function`, which is differentiated only by the arguments that vary."""
    places = [place for place, tangent in enumerate(tangents) if _varies(tangent)]
    if not places:
        return jnp.zeros_like(like)

    def varied(*arguments: Array) -> Array:
        return function(
            *(dict(enumerate(primals)) | dict(zip(places, arguments, strict=True))).values()
        )

    return jax.jvp(varied, [primals[at] for at in places], [tangents[at] for at in places])[1]


def with_gradient(
    plain: RowLoss, value_and_slopes: Callable[..., Pair], slopes: RowLoss | None = None
) -> RowLoss:
    """The loss `plain(logits, *others)`, which has one value for each row or for each logit.

    Its value and its gradient by the logits come from `value_and_slopes`, which is never
    differentiated. Higher derivatives are those of `slopes`, by default the gradient of `plain`.
    """
    loss = jax.custom_jvp(kernel(lambda *given: value_and_slopes(*given)[0]))
    both = jax.custom_jvp(kernel(value_and_slopes))
    slopes = slopes or jax.grad(lambda *given: plain(*given).sum())

    def first_order(primals: _Arguments, tangents: _Arguments) -> tuple[Array, Array, Array]:
        values, gradient = both(*primals)
        change = _change(plain, primals, (None, *tangents[1:]), values)
        if _varies(tangents[0]):
            change += jnp.sum(gradient * tangents[0], range(values.ndim, gradient.ndim))
        return values, gradient, change

    def second_order(primals: _Arguments, tangents: _Arguments) -> tuple[Pair, Pair]:
        values, gradient, change = first_order(primals, tangents)
        return (values, gradient), (change, _change(slopes, primals, tangents, gradient))

    loss.defjvp(lambda *given: first_order(*given)[::2], symbolic_zeros=True)
    both.defjvp(second_order, symbolic_zeros=True)
    return loss


def with_own_gradient(value_and_slopes: Callable[..., Pair]) -> RowLoss:
    """`with_gradient`, where both results of `value_and_slopes` can be differentiated."""
    value, slopes = (lambda *given, at=at: value_and_slopes(*given)[at] for at in range(2))
    return with_gradient(value, value_and_slopes, slopes)
