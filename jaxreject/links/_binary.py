"""Between a binary loss's scores and probabilities.

Notation: v is a score, and equation numbers are those of Cheng and Vasconcelos (2024).
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _families, _numerics
from jaxreject._families import ASY, SPA


def _spa_offset(h: _families.Spa) -> Array:
    return jnp.log(h.k_neg / h.zeta_neg) - jnp.log(h.k_pos / h.zeta_pos)


def _spa_log_odds(v: Array, h: _families.Spa) -> Array:
    softplus = _numerics.softplus
    return _spa_offset(h) + softplus(-h.against_positive(v)) - softplus(-h.against_negative(v))


def spa_log_odds(
    logits: ArrayLike,
    *,
    k_pos: ArrayLike = SPA.k_pos,
    b_pos: ArrayLike = SPA.b_pos,
    zeta_pos: ArrayLike = SPA.zeta_pos,
    k_neg: ArrayLike = SPA.k_neg,
    b_neg: ArrayLike = SPA.b_neg,
    zeta_neg: ArrayLike = SPA.zeta_neg,
) -> Array:
    r"""The log-odds of `spa_probability`, which keep their digits in both tails.

    $$
    z(v) = \log \frac{k_- \, \zeta_+ \, \sigma(k_- (v - b_-))}
        {k_+ \, \zeta_- \, \sigma(-k_+ (v - b_+))}
    $$

    It is elementwise.

    Examples:
        >>> print(f"{spa_log_odds(-100.0):.2f}")
        -303.51

    References:
        Cheng and Vasconcelos (2024), equation A.19.
    """
    v = _checks.floats(logits)
    h = _families.spa(v.dtype, k_pos, b_pos, zeta_pos, k_neg, b_neg, zeta_neg)
    return _checks.spoiled_by(_spa_log_odds(v, h), *h)


def spa_probability(
    logits: ArrayLike,
    *,
    k_pos: ArrayLike = SPA.k_pos,
    b_pos: ArrayLike = SPA.b_pos,
    zeta_pos: ArrayLike = SPA.zeta_pos,
    k_neg: ArrayLike = SPA.k_neg,
    b_neg: ArrayLike = SPA.b_neg,
    zeta_neg: ArrayLike = SPA.zeta_neg,
) -> Array:
    r"""The probability that an SPA score stands for.

    $$
    p = \frac{\ell_-'(v)}{\ell_-'(v) - \ell_+'(v)} = \sigma(z(v))
    $$

    Here $\ell_+$ and $\ell_-$ are the two sides of `losses.spa`, and $z$ is `spa_log_odds`. It is
    elementwise, and is not $\sigma(v)$.

    Examples:
        >>> print(f"{spa_probability(0.9521):.3f}")  # where the sigmoid says 0.722
        0.500

    References:
        Cheng and Vasconcelos (2024), Theorem 3 and equation A.19.
    """
    v = _checks.floats(logits)
    h = _families.spa(v.dtype, k_pos, b_pos, zeta_pos, k_neg, b_neg, zeta_neg)
    return _checks.spoiled_by(_numerics.sigmoid(_spa_log_odds(v, h)), *h)


def _bisect(rising: Callable[[Array], Array], low: Array, high: Array) -> Array:
    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        value = rising(middle)
        return jnp.where(value <= 0, middle, bracket[0]), jnp.where(value >= 0, middle, bracket[1])

    # Twice the mantissa, since the bracket may be far wider than the root is large.
    low, high = jax.lax.fori_loop(0, 2 * jnp.finfo(low.dtype).nmant, halve, (low, high))
    return (low + high) / 2


def spa_score(
    probabilities: ArrayLike,
    *,
    k_pos: ArrayLike = SPA.k_pos,
    b_pos: ArrayLike = SPA.b_pos,
    zeta_pos: ArrayLike = SPA.zeta_pos,
    k_neg: ArrayLike = SPA.k_neg,
    b_neg: ArrayLike = SPA.b_neg,
    zeta_neg: ArrayLike = SPA.zeta_neg,
) -> Array:
    r"""SPA's link: the score that minimises its risk where the true probability is $p$.

    $$
    \Psi(p) = \arg\min_v \; p \, \ell_+(v) + (1 - p) \, \ell_-(v)
    $$

    It is the inverse of `spa_probability`, and has no closed form. The root is found by bisection
    and differentiated implicitly. Use it to set an output bias from a label's frequency, or to turn
    a threshold on the probability into one on the score. It is elementwise, on probabilities in [0,
    1].

    Examples:
        >>> print(f"{spa_score(0.5):.4f}")
        0.9521

    References:
        Cheng and Vasconcelos (2024), Theorem 3 and equation A.19.
    """
    p = _checks.probabilities(probabilities)
    h = _families.spa(p.dtype, k_pos, b_pos, zeta_pos, k_neg, b_neg, zeta_neg)
    log_odds = jnp.log(p) - jnp.log1p(-p)
    target = jnp.where(jnp.isinf(log_odds), 0, log_odds)
    # Beyond both bends, one softplus is under log 2 and the other above its argument.
    reach = jnp.abs(target - _spa_offset(h)) + 1
    low = jnp.minimum(h.b_pos, h.b_neg) - reach / h.k_neg
    high = jnp.maximum(h.b_pos, h.b_neg) + reach / h.k_pos
    root = jax.lax.custom_root(
        lambda v: _spa_log_odds(v, h) - target,
        jnp.zeros_like(p),
        solve=lambda rising, _: _bisect(rising, low, high),
        tangent_solve=lambda linear, y: y / linear(jnp.ones_like(y)),
    )
    return _checks.spoiled_by(jnp.where(jnp.isinf(log_odds), log_odds, root), *h)


def _log_steepness(v: Array, gamma: Array, margin: Array) -> Array:
    """log h(q; gamma) of equation A.13, with q = max(sigmoid(v) - margin, 0)."""
    q, rest, surprise, ratio = _numerics.shifted(v, margin)
    # At margin 0, q underflows long before a small power of it does.
    no_log = (margin == 0) | (q == 0)
    log_q = jnp.where(margin == 0, -_numerics.softplus(-v), jnp.log(jnp.where(no_log, 1, q)))
    log_h = _numerics.weighted(gamma, log_q) + jnp.log1p(gamma * _numerics.weighted(rest, ratio))
    return jnp.where((margin > 0) & (q == 0), -jnp.inf, log_h + surprise)


def asymmetric_probability(
    logits: ArrayLike,
    *,
    gamma_pos: ArrayLike = ASY.gamma_pos,
    gamma_neg: ArrayLike = ASY.gamma_neg,
    margin: ArrayLike = ASY.margin,
) -> Array:
    r"""The probability that an ASY or focal score stands for.

    $$
    \frac{h(p - m; \gamma_-)}{h(p - m; \gamma_-) + h(1 - p; \gamma_+)}
    $$

    Here $p = \sigma(v)$, $m$ is the margin, and $h(z; \gamma)$ is the derivative of
    $-z^\gamma \log(1 - z)$. It is elementwise, and is not $\sigma(v)$.

    It is 0 below the margin. With a margin and `gamma_pos = 0`, as by default, it never reaches 1:
    its limit is 0.964, and larger probabilities cannot be told apart. It assumes that the gradient
    flowed through the focusing factors, as it does in `losses.asymmetric` and in timm.

    Examples:
        >>> [f"{p:.3f}" for p in asymmetric_probability([-3.0, 0.0, jnp.inf])]
        ['0.000', '0.128', '0.964']

    References:
        Cheng and Vasconcelos (2024), Theorem 2 and equation A.16.
    """
    v = _checks.floats(logits)
    h = _families.asymmetric(v.dtype, gamma_pos, gamma_neg, margin)
    negative = _log_steepness(v, h.gamma_neg, h.margin)
    positive = _log_steepness(-v, h.gamma_pos, jnp.zeros_like(h.margin))
    return _checks.spoiled_by(_numerics.sigmoid(negative - positive), *h)
