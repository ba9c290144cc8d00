"""The rejection surrogate with its reject output tied to the class probabilities.

Notation: p is the softmax of K logits, c the cost, and the sharpness is 1 / (1 - gamma). s is the
softmax of the K + 1 tied logits `(log p, log(1 - c)) * sharpness`, and r its last entry.

Where one class is nearly certain, the gradients of the surrogate's two terms cancel to first order.
So the slopes are written out, in terms of what the classes behind the leader hold.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _numerics
from jaxreject.losses import _inputs
from jaxreject.losses._fast_gradient import with_own_gradient
from jaxreject.losses._leader import field
from jaxreject.losses._soft_labels import takes_weights


def _value_and_slopes(logits: Array, labels: Array, cost: Array, gamma: Array) -> _numerics.Pair:
    """The slopes are `sharpness (A s_k - w_k a_k + r p_k (W a_k + A - W sum(p a)))`.

    Here a is `s ** gamma`, w the labels' weights, W their sum and A that of `w a`. Below, a is over
    the leader's, and the field's `powers` are the sum of `s_k / s_leader`.
    """
    sharpness, never = 1 / (1 - gamma), cost == 1
    f = field(logits, labels, gamma * sharpness)
    own, others, pull, behind = f.weights
    lead = sharpness * (jnp.log1p(-jnp.where(never, 0, cost)) + jnp.log1p(f.rest))
    log_odds = jnp.where(never, -jnp.inf, lead - jnp.log1p(f.powers))  # Those of r.
    surprise = jnp.log1p(f.powers) + _numerics.softplus(log_odds)  # -log s_leader

    reject = _numerics.weighted(1 - cost, _numerics.saturate(_numerics.softplus(-log_odds), gamma))
    value = _numerics.weighted(sharpness, behind) + (own + others) * reject
    value += (own + pull) * _numerics.saturate(surprise, gamma)

    a, s = jnp.exp(gamma * sharpness * f.gaps), jnp.exp(-surprise)
    rp = _numerics.sigmoid(log_odds) / (1 + f.rest)
    shortfall = f.shortfall / (1 + f.rest)  # 1 - sum(p a)
    rejected = rp * (own * a + others * (a - 1) + ((own + others) * shortfall + pull))
    slopes = jnp.exp(f.gaps) * ((own + pull) * s * a + rejected) - f.labels * a
    at_leader = (s + rp) * (pull - own * f.powers) + rp * shortfall * (others - own * f.rest)
    scale = sharpness * jnp.exp(-gamma * surprise)
    return value[..., 0], scale * jnp.where(f.is_leader, at_leader, slopes)


_tied = with_own_gradient(_value_and_slopes)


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
