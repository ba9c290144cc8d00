"""The rejection surrogate with its reject output tied to the class probabilities.

Notation: p is the softmax of K logits, c the cost, and the sharpness is 1 / (1 - gamma). s is the
softmax of the K + 1 tied logits `(log p, log(1 - c)) * sharpness`, and r its last entry.

Where one class is nearly certain, the gradients of the surrogate's two terms cancel to first order.
So the slopes are written out, in terms of what the classes behind the leader hold.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _numerics
from jaxreject.losses import _inputs
from jaxreject.losses._fast_gradient import with_gradient
from jaxreject.losses._leader import Field, field
from jaxreject.losses._soft_labels import takes_weights


class _Row(NamedTuple):
    """What all labels share. Its sums are over the classes behind the leader, and `[..., 1]`."""

    field: Field
    odds: Array  # The sum of p_k / p_leader.
    sharp_odds: Array  # The sum of s_k / s_leader.
    shortfall: Array  # 1 less the sum of p_k (s_k / s_leader)**gamma.
    reject_log_odds: Array
    surprise: Array  # -log s_leader


def _row(logits: Array, cost: Array, gamma: Array) -> _Row:
    f, sharpness = field(logits), 1 / (1 - gamma)
    sharp_odds, lost = f.split_odds(gamma * sharpness)
    odds = sharp_odds + lost
    never = cost == 1
    lead = sharpness * (jnp.log1p(-jnp.where(never, 0, cost)) + jnp.log1p(odds))
    log_odds = jnp.where(never, -jnp.inf, lead - jnp.log1p(sharp_odds))
    surprise = jnp.log1p(sharp_odds) + _numerics.softplus(log_odds)
    return _Row(f, odds, sharp_odds, lost / (1 + odds), log_odds, surprise)


def _plain(logits: Array, labels: Array, cost: Array, gamma: Array) -> Array:
    row, is_soft = _row(logits, cost, gamma), labels.ndim == logits.ndim
    gaps = row.field.gaps(labels)
    own = jnp.where(row.field.is_removed(gaps), jnp.inf, row.surprise - gaps / (1 - gamma))
    reject = _numerics.saturate(_numerics.softplus(-row.reject_log_odds), gamma)
    values = _numerics.saturate(own, gamma) + _numerics.weighted(1 - cost, reject)
    return _numerics.weighted_sum(labels, values) if is_soft else values[..., 0]


def _slopes(logits: Array, labels: Array, cost: Array, gamma: Array) -> Array:
    """`sharpness (A s_k - w_k a_k + r p_k (W a_k + A - W sum(p a)))`, where `a = s ** gamma`.

    w is the labels' weights, W their sum and A that of `w a`. Below, a is over the leader's.
    """
    row, rate = _row(logits, cost, gamma), gamma / (1 - gamma)
    f, gaps = row.field, row.field.gaps()
    a, (own, others, pull) = jnp.exp(rate * gaps), f.weigh(labels, rate)
    s, rp = jnp.exp(-row.surprise), _numerics.sigmoid(row.reject_log_odds) / (1 + row.odds)
    rejected = rp * (own * a + others * (a - 1) + ((own + others) * row.shortfall + pull))
    slopes = jnp.exp(gaps) * ((own + pull) * s * a + rejected) - f.weights(labels) * a
    at_leader = (s + rp) * (pull - own * row.sharp_odds)
    at_leader += rp * row.shortfall * (others - own * row.odds)
    scale = jnp.exp(-gamma * row.surprise) / (1 - gamma)
    return scale * jnp.where(f.is_leader, at_leader, slopes)


_tied = with_gradient(_plain, slopes=_slopes)


@takes_weights
def tied_surrogate(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    cost: ArrayLike,
    gamma: ArrayLike = 0.7,
    where: ArrayLike | None = None,
) -> Array:
    r"""`rejection_surrogate` over GCE, with its reject logit tied to the class probabilities.

    $$
    \begin{aligned}
    L(u, y) &= \ell(z, y) + (1 - c) \, \ell(z, K) \\
    z &= \frac{\bigl(\log p, \, \log(1 - c)\bigr)}{1 - \gamma}
    \end{aligned}
    $$

    Here $\ell$ is GCE and $p$ is the softmax of K logits, so there is no reject output: read $p$
    with `decisions.chow`. The loss is strictly proper. At $\gamma = 0$ it is cross entropy plus a
    constant, and as $\gamma$ nears 1 it cares only about probabilities near the threshold, $1 - c$:
    see `weights.tied_surrogate`.

    Far from the threshold its gradient is faint. `methods.tied` adds some cross entropy.

    Args:
        logits: `[..., K]`. A logit of `-inf` removes its class.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        cost: In [0, 1]. One number, or `[...]` for a cost for each example.
        gamma: In [0, 1).
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{tied_surrogate([2.0, 0.0, -1.0], 0, cost=0.1):.4f}")
        1.0527

    References:
        Equation 4 of Cao et al. (2022), on logits of the form that their Theorem 5 finds optimal.
    """
    x = _inputs.multiclass(logits, labels, where).faults_in_weights()
    cost, gamma = x.cost(cost, _checks.COST), x.scalar("gamma", gamma, _checks.GAMMA_UNDER_ONE)
    by_row = jnp.broadcast_to(cost, x.logits.shape[:-1])[..., None]
    return x.finish(_tied(x.logits, x.labels, by_row, gamma), cost, gamma)
