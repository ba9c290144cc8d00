"""Cross entropy, GCE and MAE under soft labels, in few passes over the logits.

The derivative that JAX takes of `_plain` is exact, but it stores and sums several arrays as large
as the logits. `_slopes` stores one, and leaves all higher derivatives to `_plain`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxreject import _numerics

Arguments = tuple[Array, Array, Array | None]


def _plain(logits: Array, weights: Array, gamma: Array | None) -> Array:
    surprises = _numerics.surprises(logits)
    terms = surprises if gamma is None else _numerics.saturate(surprises, gamma)
    return _numerics.weighted_sum(weights, terms)


@jax.custom_jvp
def _slopes(logits: Array, weights: Array, gamma: Array | None) -> Array:
    """`p sum(pulls) - pulls`, where a class's pull is its weight times `p ** gamma`."""
    surprises = _numerics.surprises(logits)
    least = _numerics.top_and_excess(logits)[1][..., None]
    pulls = weights if gamma is None else weights * jnp.exp(-_numerics.weighted(gamma, surprises))
    # The formula cancels for a class whose p is over 0.6, so its pull is summed apart from the
    # others. Marking it by its sign lets both sums read one array, with no mask.
    dominant = surprises < 0.5
    marked = jnp.where(dominant, -pulls, pulls)
    others = jnp.sum(marked + jnp.abs(marked), axis=-1, keepdims=True) / 2
    own = -jnp.minimum(jnp.min(marked, axis=-1, keepdims=True), 0)
    at_dominant = jnp.exp(-least) * others + jnp.expm1(-least) * own
    return jnp.where(dominant, at_dominant, jnp.exp(-surprises) * (others + own) - marked)


@_slopes.defjvp
def _slopes_jvp(primals: Arguments, tangents: Arguments) -> tuple[Array, Array]:
    plain_slopes = jax.grad(lambda *arguments: _plain(*arguments).sum())
    return _slopes(*primals), jax.jvp(plain_slopes, primals, tangents)[1]


@jax.custom_jvp
def weighted_softmax_loss(logits: Array, weights: Array, gamma: Array | None) -> Array:
    """The sum over k of `weights[k] (1 - p_k ** gamma) / gamma`, or with None of `-log p_k`."""
    return _plain(logits, weights, gamma)


def _weighted_softmax_loss_jvp(primals: Arguments, tangents: tuple[Any, ...]) -> _numerics.Pair:
    (logits, weights, gamma), value = primals, weighted_softmax_loss(*primals)
    moves = [t is not None and not isinstance(t, SymbolicZero) for t in tangents]
    change = jnp.zeros_like(value)
    if moves[0]:
        change += jnp.sum(_slopes(*primals) * tangents[0], axis=-1)
    if moves[1]:
        change += jax.jvp(lambda w: _plain(logits, w, gamma), (weights,), (tangents[1],))[1]
    if moves[2]:
        change += jax.jvp(lambda g: _plain(logits, weights, g), (gamma,), (tangents[2],))[1]
    return value, change


weighted_softmax_loss.defjvp(_weighted_softmax_loss_jvp, symbolic_zeros=True)
