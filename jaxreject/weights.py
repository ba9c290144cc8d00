r"""Weight functions, which measure how much a proper loss penalises errors at each probability.

Let a loss charge $\ell_+(p)$ for predicting $p$ on a positive, and $\ell_-(p)$ on a negative. By
Lemma A.1 of Cheng and Vasconcelos (2024), it is proper when

$$
\frac{-\ell_+'(p)}{1 - p} = \frac{\ell_-'(p)}{p} = w(p) \ge 0.
$$

These weight functions are closed forms, independent of the verifier's automatic differentiation.
Each is elementwise and keeps the shape of `p`, which is in [0, 1]. Like its loss, the weight of a
binary loss takes a hyperparameter as one number, or as `[L]` for `p` of shape `[..., L]`.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _families, _numerics, links
from jaxreject._families import ASY, SPA

__all__ = ["asymmetric_sides", "beta", "binary_cross_entropy", "spa", "tied_surrogate"]


def binary_cross_entropy(p: ArrayLike) -> Array:
    r"""The weight function of `losses.binary_cross_entropy`, elementwise.

    $$
    w(p) = \frac{1}{p (1 - p)}
    $$

    Examples:
        >>> print(binary_cross_entropy(0.5))
        4.0

    References:
        Cheng and Vasconcelos (2024), Lemma A.1.
    """
    p = _checks.probabilities(p, "p")
    return 1 / (p * (1 - p))


def beta(p: ArrayLike, *, a: ArrayLike, b: ArrayLike) -> Array:
    """The weight function of `losses.beta`, elementwise, for $a$ and $b$ above -1.

    $$
    w(p) = p^{a - 1} (1 - p)^{b - 1}
    $$

    Examples:
        >>> print(beta(0.5, a=2, b=3))
        0.125

    References:
        Buja et al. (2005).
    """
    p = _checks.probabilities(p, "p")
    a = _checks.per_label("a", a, _checks.BETA_POWER, p)
    b = _checks.per_label("b", b, _checks.BETA_POWER, p)
    return _checks.spoiled_by(p ** (a - 1) * (1 - p) ** (b - 1), a, b)


def spa(
    p: ArrayLike,
    *,
    k_pos: ArrayLike = SPA.k_pos,
    b_pos: ArrayLike = SPA.b_pos,
    zeta_pos: ArrayLike = SPA.zeta_pos,
    k_neg: ArrayLike = SPA.k_neg,
    b_neg: ArrayLike = SPA.b_neg,
    zeta_neg: ArrayLike = SPA.zeta_neg,
) -> Array:
    r"""The weight function of `losses.spa`, at the probability that `links.spa_probability` gives.

    $$
    w(p) = \frac{\ell_-'(v) - \ell_+'(v)}{p (1 - p) \, z'(v)}
    $$

    Here $v$ is `links.spa_score(p)`, $z$ is `links.spa_log_odds`, and the derivatives are with
    respect to the score. It is elementwise.

    Examples:
        >>> print(f"{spa(0.5, k_neg=1, b_neg=0, zeta_neg=1):.3f}")  # BCE's
        4.000

    References:
        Cheng and Vasconcelos (2024), Theorem 3 and equation A.21.
    """
    p = _checks.probabilities(p, "p")
    given = k_pos, b_pos, zeta_pos, k_neg, b_neg, zeta_neg
    h = _families.spa(p, *given)
    v = links.spa_score(p, **dict(zip(h._fields, given, strict=True)))
    up, down, sigmoid = h.against_positive(v), h.against_negative(v), _numerics.sigmoid
    slopes = h.k_pos / h.zeta_pos * sigmoid(up) + h.k_neg / h.zeta_neg * sigmoid(down)
    log_odds_slope = h.k_pos * sigmoid(-up) + h.k_neg * sigmoid(-down)
    return slopes / log_odds_slope / (p * (1 - p))


def tied_surrogate(p: ArrayLike, *, cost: ArrayLike, gamma: ArrayLike = 0.7) -> Array:
    r"""The weight function of `losses.tied_surrogate` on two classes, elementwise, at one cost $c$.

    $$
    w(p) = k \, \frac{(p q)^{k - 2} + R \, (p^{k - 2} + q^{k - 2})}{(p^k + q^k + R)^{1 + \gamma}}
    $$

    Here $q = 1 - p$, $k = 1 / (1 - \gamma)$ and $R = (1 - c)^k$. At $\gamma = 0$ it is BCE's
    weight. As $\gamma$ nears 1 it concentrates at $c$ and $1 - c$, or at 1/2 if $c$ is above that.

    Examples:
        >>> [f"{w:.2f}" for w in tied_surrogate([0.05, 0.2, 0.5], cost=0.2, gamma=0.97)]
        ['0.11', '10.64', '0.00']
    """
    p = _checks.probabilities(p, "p")
    cost = _checks.scalar("cost", cost, _checks.COST, p.dtype)
    gamma = _checks.scalar("gamma", gamma, _checks.GAMMA_UNDER_ONE, p.dtype)
    # Any unit gives the same result. In that of the largest, the high powers do not all underflow.
    unit = jax.lax.stop_gradient(jnp.maximum(jnp.maximum(p, 1 - p), 1 - cost))
    k, x, y = 1 / (1 - gamma), p / unit, (1 - p) / unit
    reject = ((1 - cost) / unit) ** k
    spread = (x * y) ** (k - 2) / unit**2 + _numerics.weighted(reject, x ** (k - 2) + y ** (k - 2))
    weight = k * spread / (unit * (x**k + y**k + reject) ** (1 + gamma))
    return _checks.spoiled_by(weight, cost, gamma)


def _steepness_factor(z: Array, rest: Array, gamma: Array) -> Array:
    """h(z; gamma) / z**gamma of equation A.13, given `rest = 1 - z` with all its digits."""
    small = z < 0.5
    series = _numerics.log1p_ratio(-jnp.where(small, z, 0.5))
    ratio = jnp.where(small, series, -jnp.log(rest) / jnp.where(z < 0.25, 1, z))
    return 1 / rest + _numerics.weighted(gamma, ratio)


def asymmetric_sides(
    p: ArrayLike,
    *,
    gamma_pos: ArrayLike = ASY.gamma_pos,
    gamma_neg: ArrayLike = ASY.gamma_neg,
    margin: ArrayLike = ASY.margin,
    detach: bool = False,
) -> tuple[Array, Array]:
    r"""The two sides of the properness identity for ASY, which differ because it is not proper.

    $$
    \frac{-\ell_+'(p)}{1 - p}, \qquad \frac{\ell_-'(p)}{p}
    $$

    Here $p$ is the sigmoid of the score, which is not ASY's probability. With `detach` the slopes
    leave out those of the focusing factors.

    Returns:
        Both, each shaped like `p`. The second is 0 at or below the margin.

    Examples:
        >>> print([f"{side:.3f}" for side in asymmetric_sides(0.5)])
        ['4.000', '0.585']

    References:
        Cheng and Vasconcelos (2024), Theorem 1 and equations A.6 and A.7.
    """
    p = _checks.probabilities(p, "p")
    h = _families.asymmetric(p, gamma_pos, gamma_neg, margin)
    flows = ~_checks.flag("detach", detach)
    positive = (1 - p) ** (h.gamma_pos - 1) * _steepness_factor(1 - p, p, flows * h.gamma_pos)
    flat = p <= h.margin
    live = jnp.where(flat, 1, p)
    q, rest = live - h.margin, jnp.where(flat, 1, 1 - p + h.margin)
    focus_over_p = jnp.exp(h.gamma_neg * jnp.log(q) - jnp.log(live))
    negative = jnp.where(flat, 0, focus_over_p * _steepness_factor(q, rest, flows * h.gamma_neg))
    return _checks.spoiled_by(positive, *h), _checks.spoiled_by(negative, *h)
