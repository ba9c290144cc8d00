"""Any loss under soft labels: the sum over k of `weights[k] loss(logits, k)`."""

import functools
from collections.abc import Callable
from typing import TypeVar

import chex  # type: ignore[import-untyped]
import jax
import jax.numpy as jnp
from jax import Array

from jaxreject import _checks, _meshes, _numerics, _softmax
from jaxreject.losses import _inputs

Base = Callable[[Array, Array], Array]
Loss = TypeVar("Loss", bound=Callable[..., Array])

# A list, and not a mark on each function, which `functools.wraps` would copy to a user's wrapper.
_TAKE_WEIGHTS: list[Callable[..., Array]] = []


def takes_weights(loss: Loss) -> Loss:
    """Declares that `under_weights` may hand this loss, or a `partial` of it, all the weights."""
    _TAKE_WEIGHTS.append(loss)
    return loss


def _takes_weights(base: Base) -> bool:
    while isinstance(base, functools.partial):
        base = base.func
    return any(base is loss for loss in _TAKE_WEIGHTS)


def call_base(base: Base, logits: Array, labels: Array) -> Array:
    """`base` on any leading axes, which it sees as one."""
    examples, rows = logits.shape[:-1], logits.reshape(-1, logits.shape[-1])
    values = jnp.asarray(base(rows, labels.reshape(rows.shape[:1] + labels.shape[len(examples) :])))
    _checks.shape("base(logits, labels)", values, rows.shape[:1], meaning="with no reduction")
    return values.reshape(examples)


def where_weighted(function: Callable[[Array], Array], x: Array, weights: Array) -> Array:
    """`function(x)`, shaped like `weights`, made safe to multiply by them.

    A weight of 0 times an infinite value or slope would be NaN, so there the term is a constant:
    itself if finite, and else 0. Other terms of no weight stay, for derivatives by the weights.
    """
    within = range(weights.ndim, x.ndim)
    trial, pullback = jax.vjp(function, jax.lax.stop_gradient(x))
    (slopes,) = pullback(jnp.ones_like(trial))
    silent = (weights == 0) & ~(jnp.isfinite(trial) & jnp.isfinite(slopes).all(axis=tuple(within)))
    constant = jax.lax.stop_gradient(jnp.where(jnp.isfinite(trial), trial, 0))
    return jnp.where(silent, constant, function(jnp.where(jnp.expand_dims(silent, within), 0, x)))


def under_weights(base: Base, logits: Array, weights: Array) -> Array:
    """The sum over k of `weights[..., k] base(logits, k)`, in memory linear in K.

    One of our own losses is called once. Any other is called with integer labels, class by class.
    Either way, a traced weight that is negative or not finite gives NaN.
    """
    chex.assert_equal_shape([logits, weights])
    if _takes_weights(base):
        return call_base(base, logits, weights)
    weights = _inputs.nan_for_bad(weights)

    @jax.checkpoint  # Or the gradient would keep K arrays as large as the logits.
    def loss_at(label: Array) -> Array:
        labels = jnp.zeros_like(logits.sum(axis=-1), label.dtype) + label
        return where_weighted(
            lambda u: call_base(base, u, labels).astype(u.dtype),
            logits,
            _softmax.pick(weights, labels),
        )

    by_label = jax.lax.map(loss_at, jnp.arange(logits.shape[-1]))
    return _numerics.weighted_sum(weights, _meshes.like(jnp.moveaxis(by_label, 0, -1), weights))
