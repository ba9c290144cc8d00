"""The focal loss of a softmax, at one label and under soft labels."""

import jax.numpy as jnp
from jax import Array

from jaxreject import _kernels, _numerics, _softmax
from jaxreject.losses._fast_gradient import with_fast_gradient
from jaxreject.losses._weighted_softmax import slopes_of_pulls


def focal_at(logits: Array, labels: Array, gamma: Array) -> Array:
    """The binary focal loss of the log-odds against the label."""
    others = jnp.where(_softmax.one_hot(labels, logits), -jnp.inf, logits)
    rival = jnp.argmax(others, axis=-1)
    lead = _softmax.pick(others, rival) - _softmax.pick(logits, labels)
    log_odds = lead + _softmax.negative_log_softmax(others, rival)
    return _numerics.focal(log_odds, gamma, jnp.zeros_like(gamma))


def _plain(logits: Array, weights: Array, gamma: Array) -> Array:
    """Only the top class needs `focal_at`: elsewhere p is at most 1/2, and nothing cancels."""
    top = jnp.argmax(logits, axis=-1)
    is_top = _softmax.one_hot(top, logits)
    surprises = jnp.where(is_top, 1, _softmax.surprises(logits))
    p, infinite = jnp.exp(-surprises), jnp.isinf(surprises)
    focus = jnp.exp(-gamma * p * _numerics.log1p_ratio(-p))
    below_top = jnp.where(infinite, surprises, focus * jnp.where(infinite, 0, surprises))
    terms = jnp.where(is_top, focal_at(logits, top, gamma)[..., None], below_top)
    return _numerics.weighted_sum(weights, terms)


def _value_and_slopes(logits: Array, weights: Array, gamma: Array) -> _numerics.Pair:
    surprises, least = _softmax.surprises(logits), _softmax.top_and_excess(logits)[1][..., None]
    p = _kernels.exp_of_minus(surprises)
    not_p = jnp.where(surprises < 0.5, -jnp.expm1(-least), 1 - p)
    focus = _kernels.power(not_p, gamma)
    odds_by_surprise = jnp.where(not_p == 0, 1, _numerics.weighted(p, surprises) / not_p)
    slopes = slopes_of_pulls(surprises, least, weights * focus * (1 + gamma * odds_by_surprise))
    return _numerics.weighted_sum(weights, focus * surprises), slopes


weighted_focal = with_fast_gradient(
    _plain,
    value=lambda *given: _value_and_slopes(*given)[0],
    slopes=lambda *given: _value_and_slopes(*given)[1],
)
