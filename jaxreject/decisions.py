"""From scores to a class or `REJECT`.

Each decoder takes `[..., outputs]` and gives int32 `[...]`. A tie with rejection rejects, and so
does a row with NaN in it. Each has a confidence beside it: a score for ranking examples, not a
probability.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks

__all__ = [
    "REJECT",
    "augmented_argmax",
    "augmented_confidence",
    "chow",
    "cost_sensitive",
    "cost_sensitive_confidence",
]

REJECT = -1
"""The decision for an example on which the model abstains."""


def _best_class_if(accept: Array, scores: Array) -> Array:
    accept &= ~jnp.isnan(scores).any(axis=-1)
    return jnp.where(accept, jnp.argmax(scores, axis=-1), REJECT).astype(jnp.int32)


def augmented_confidence(logits: ArrayLike) -> Array:
    """The best class logit minus the reject logit, which is the last of K + 1."""
    logits = _checks.class_scores("logits", logits)
    return jnp.max(logits[..., :-1], axis=-1) - logits[..., -1]


def augmented_argmax(logits: ArrayLike) -> Array:
    """The largest of K + 1 logits, where the last means `REJECT` (Cao et al., 2022).

    Examples:
        >>> print(augmented_argmax([[0.0, 2.0, 1.0], [0.0, 1.0, 2.0]]))
        [ 1 -1]
    """
    logits = _checks.class_scores("logits", logits)
    return _best_class_if(augmented_confidence(logits) > 0, logits[..., :-1])


def chow(probabilities: ArrayLike, *, cost: ArrayLike) -> Array:
    """Chow's (1970) rule: the likeliest class if its probability is above `1 - cost`.

    No rule has a lower 0-1-c risk when the probabilities are the true ones. `cost` is one number
    or one for each example; a traced cost outside [0, 1] rejects.

    Examples:
        >>> print(chow([[0.95, 0.05], [0.6, 0.4]], cost=0.1))
        [ 0 -1]
    """
    p = _checks.class_scores("probabilities", _checks.probabilities(probabilities))
    cost = _checks.in_range("cost", _checks.cost_shape(cost, p.shape[:-1]), _checks.COST, p.dtype)
    return _best_class_if(jnp.max(p, axis=-1) > 1 - cost, p)


def cost_sensitive_confidence(logits: ArrayLike) -> Array:
    """The smaller of the top logit and minus the second."""
    top_two, _ = jax.lax.top_k(_checks.class_scores("logits", logits), 2)
    return jnp.minimum(top_two[..., 0], -top_two[..., 1])


def cost_sensitive(logits: ArrayLike) -> Array:
    """The class whose logit is positive, if exactly one of the K is.

    Examples:
        >>> print(cost_sensitive([[-1.0, 2.0], [-1.0, -2.0], [1.0, 2.0]]))
        [ 1 -1 -1]
    """
    logits = _checks.class_scores("logits", logits)
    return _best_class_if(jnp.sum(logits > 0, axis=-1) == 1, logits)
