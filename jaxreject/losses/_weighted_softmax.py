"""Cross entropy, GCE and MAE under soft labels, in few passes over the logits.

The derivative that JAX takes of `_plain` is exact, but it stores and sums several arrays as large
as the logits. `_slopes` stores one, and leaves all higher derivatives to `_plain`.
"""

import jax.numpy as jnp
from jax import Array

from jaxreject import _numerics, _softmax
from jaxreject.losses._fast_gradient import with_fast_gradient


def _plain(logits: Array, weights: Array, gamma: Array | None) -> Array:
    surprises = _softmax.surprises(logits)
    terms = surprises if gamma is None else _numerics.saturate(surprises, gamma)
    return _numerics.weighted_sum(weights, terms)


def slopes_of_pulls(surprises: Array, least: Array, pulls: Array) -> Array:
    """`p sum(pulls) - pulls`: the gradient of a loss whose slopes by the surprises are `pulls`.

    `least` `[..., 1]` is each row's least surprise.
    """
    # The formula cancels for a class whose p is over 0.6, so its pull is summed apart from the
    # others. Marking it by its sign lets both sums read one array, with no mask.
    dominant = surprises < 0.5
    marked = jnp.where(dominant, -pulls, pulls)
    others = jnp.sum(marked + jnp.abs(marked), axis=-1, keepdims=True) / 2
    own = -jnp.minimum(jnp.min(marked, axis=-1, keepdims=True), 0)
    at_dominant = jnp.exp(-least) * others + jnp.expm1(-least) * own
    return jnp.where(dominant, at_dominant, jnp.exp(-surprises) * (others + own) - marked)


def _slopes(logits: Array, weights: Array, gamma: Array | None) -> Array:
    surprises = _softmax.surprises(logits)
    pulls = weights if gamma is None else weights * jnp.exp(-_numerics.weighted(gamma, surprises))
    return slopes_of_pulls(surprises, _softmax.top_and_excess(logits)[1][..., None], pulls)


# The sum over k of `weights[k] (1 - p_k ** gamma) / gamma`, or with None of `-log p_k`.
weighted_softmax_loss = with_fast_gradient(_plain, slopes=_slopes)
