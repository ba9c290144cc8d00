"""Primitives whose values and derivatives keep their relative precision in the tails.

JAX differentiates `sigmoid` and `expm1` through their outputs, so the gradients of `sigmoid(17.)`
and `expm1(-20.)` round to 0. Each rule here is written with the stable functions themselves, which
keeps the higher derivatives right too.
"""

import jax
import jax.numpy as jnp
from jax import Array

Pair = tuple[Array, Array]


@jax.custom_jvp
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return jax.lax.logistic(x)


sigmoid.defjvps(lambda dx, y, x: y * sigmoid(-x) * dx)


@jax.custom_jvp
def expm1(x: Array) -> Array:
    """exp(x) - 1."""
    return jnp.expm1(x)


expm1.defjvps(lambda dx, _, x: jnp.exp(x) * dx)


def weighted(weight: Array, term: Array) -> Array:
    """weight * term, where a weight of 0 silences an infinite term too."""
    return weight * jnp.where((weight == 0) & jnp.isinf(term), 0, term)


def saturate(x: Array, rate: Array) -> Array:
    """(1 - exp(-rate x)) / rate for x >= 0, which is x at rate 0."""
    infinite = jnp.isinf(x)
    x = jnp.where(infinite, 0, x)
    t = rate * x
    small = t < jnp.finfo(t.dtype).eps ** 0.25
    # Both branches get harmless arguments, or the unused one would put NaN into the gradient.
    s = jnp.where(small, t, 0)
    series = x * (1 - s / 2 * (1 - s / 3 * (1 - s / 4)))
    finite = jnp.where(small, series, -expm1(-t) / jnp.where(small, 1, rate))
    return jnp.where(infinite, 1 / jnp.where(infinite, rate, 1), finite)


def one_hot(labels: Array, logits: Array) -> Array:
    """A boolean array shaped like `logits`, true at each row's label."""
    return jax.lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1) == labels[..., None]


def pick(logits: Array, labels: Array) -> Array:
    """Each row's entry at its label."""
    return jnp.take_along_axis(logits, labels[..., None], axis=-1, mode="clip")[..., 0]


def _below(x: Array, top: Array) -> Array:
    """x - top, which is 0 at the top even where that is infinite."""
    return jnp.where(x == top, 0, x - top)


def _softmax_parts(logits: Array) -> tuple[Array, Array, Array]:
    """Each row's top logit, exp(logits - top), and that row's sum less the top's own 1."""
    top = jnp.max(logits, axis=-1)
    is_top = logits == top[..., None]
    terms = jnp.exp(_below(logits, top[..., None]))
    ties = jnp.sum(is_top, axis=-1, dtype=logits.dtype) - 1
    return top, terms, jnp.sum(jnp.where(is_top, 0, terms), axis=-1) + ties


@jax.custom_jvp
def softmax(logits: Array) -> Array:
    """Softmax over the last axis, with the limit at infinite logits."""
    _, terms, rest = _softmax_parts(logits)
    return terms * (1 / (1 + rest))[..., None]


@softmax.defjvp
def _softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    p = softmax(*primals)
    return p, p * (tangents[0] - jnp.sum(p * tangents[0], axis=-1, keepdims=True))


@jax.custom_jvp
def negative_log_softmax(logits: Array, labels: Array) -> Array:
    """-log softmax(logits)[label], as a sum of two non-negative terms: nothing cancels.

    The passes over the logits do not depend on the labels, so XLA shares them between the two
    calls that a rejection surrogate makes.
    """
    top, _, rest = _softmax_parts(logits)
    return jnp.log1p(rest) - _below(pick(logits, labels), top)


@negative_log_softmax.defjvp
def _negative_log_softmax_jvp(primals: Pair, tangents: Pair) -> Pair:
    logits, labels = primals
    value = negative_log_softmax(logits, labels)
    # At the label the slope is p - 1, which expm1 gives without cancellation.
    slopes = jnp.where(one_hot(labels, logits), expm1(-value)[..., None], softmax(logits))
    return value, jnp.sum(slopes * tangents[0], axis=-1)
