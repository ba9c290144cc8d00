"""Multi-class losses, each usable alone or as the base of `rejection_surrogate`.

Notation: u is a row of logits, y its label, and p = softmax(u).
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _numerics
from jaxreject.losses import _inputs

MarginLoss = Callable[[Array], Array]


def sigmoid_loss(margins: Array) -> Array:
    """The margin loss f(z) = sigmoid(-z)."""
    return _numerics.sigmoid(-margins)


def cross_entropy(logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    """Softmax cross entropy, `-log p_y`.

    Args:
        logits: `[..., K]`. A logit of `-inf` removes its class.
        labels: `[...]`, integers in [0, K).
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Example:
        >>> print(f"{cross_entropy([0.0, -40.0], 0):.3e}")
        4.248e-18
    """
    x = _inputs.multiclass(logits, labels, where)
    return x.finish(_numerics.negative_log_softmax(x.logits, x.labels))


def generalized_cross_entropy(
    logits: ArrayLike, labels: ArrayLike, *, gamma: ArrayLike = 0.7, where: ArrayLike | None = None
) -> Array:
    """Generalised cross entropy (GCE), `(1 - p_y ** gamma) / gamma`.

    Args:
        logits: `[..., K]`.
        labels: `[...]`, integers in [0, K).
        gamma: In [0, 1]. 0 is cross entropy, by its limit, and 1 is the mean absolute error.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Example:
        >>> print(f"{generalized_cross_entropy([-100.0, 0.0], 0):.4f}")  # at most 1 / gamma
        1.4286

    References:
        Zhang and Sabuncu (2018). Consistent by Theorem 5 of Cao et al. (2022).
    """
    x = _inputs.multiclass(logits, labels, where)
    gamma = x.scalar("gamma", gamma, _checks.UNIT)
    surprise = _numerics.negative_log_softmax(x.logits, x.labels)
    return x.finish(_numerics.saturate(surprise, gamma), gamma)


def pairwise_sigmoid(
    logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    """The pairwise sigmoid loss, the sum over j != y of `sigmoid(u_j - u_y)`.

    Args:
        logits: `[..., K]`.
        labels: `[...]`, integers in [0, K).
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example: a soft count of the classes that beat the label.

    Example:
        >>> print(pairwise_sigmoid([0.0, 0.0, 50.0], 0))
        1.5

    References:
        Cao et al. (2022) use a loss of this name without stating it; this is the usual form.
    """
    x = _inputs.multiclass(logits, labels, where)
    is_label = _numerics.one_hot(x.labels, x.logits)
    margins = jnp.where(is_label, 1, _numerics.pick(x.logits, x.labels)[..., None] - x.logits)
    return x.finish(jnp.sum(jnp.where(is_label, 0, sigmoid_loss(margins)), axis=-1))
