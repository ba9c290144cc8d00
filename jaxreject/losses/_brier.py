"""The Brier loss.

Notation: p is the softmax of K logits, w the labels' weights and W their sum. Sums are over the
classes behind the leader, whose own probability is 1 less theirs.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject._numerics import Pair
from jaxreject.losses import _inputs
from jaxreject.losses._fast_gradient import with_own_gradient
from jaxreject.losses._leader import field
from jaxreject.losses._soft_labels import takes_weights


def _value_and_slopes(logits: Array, labels: Array) -> Pair:
    """The slopes are `2 p_k (W (p_k - sum(p p)) + sum(w p) - w_k)`."""
    f = field(logits, labels, jnp.ones((), logits.dtype))
    top, (own, others, pull, _) = 1 / (1 + f.rest), f.weights
    squares = top**2 * f.powers  # The others' sum of p p.
    at_own = (top * f.rest) ** 2 + squares
    value = own * at_own + others * (1 + top**2 + squares) - 2 * top * pull

    odds, shortfall = jnp.exp(f.gaps), top * f.shortfall  # 1 - sum(p p) / p_leader
    shared = top * (own * odds + others * (odds - 1) + ((own + others) * shortfall + pull))
    at_leader = top * (others * shortfall + pull) - own * at_own
    return value[..., 0], 2 * top * jnp.where(f.is_leader, at_leader, odds * (shared - f.labels))


_brier = with_own_gradient(_value_and_slopes)


@takes_weights
def brier(logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    r"""The Brier loss: the squared distance from the softmax $p$ to the one-hot label.

    $$
    L(u, y) = \sum_k \bigl(p_k - [k = y]\bigr)^2
    $$

    It is strictly proper, and lies in [0, 2]. Under soft labels it is the weighted sum of the loss
    at each class, which for weights that sum to 1 is the squared distance to them, plus a constant.

    Args:
        logits: `[..., K]`. A logit of `-inf` removes its class.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(brier([0.0, 0.0], 0), f"{brier([20.0, 0.0], 0):.3e}")
        0.5 8.497e-18

    References:
        Brier (1950).
    """
    x = _inputs.multiclass(logits, labels, where).faults_in_weights()
    return x.finish(_brier(x.logits, x.labels))
