"""Binary losses, one value for each label of a multi-label network.

Notation: v is a logit and p = sigmoid(v). A soft label y pays y times the loss of a positive plus
1 - y times that of a negative.
"""

import chex  # type: ignore[import-untyped]
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _families, _kernels, _numerics
from jaxreject._families import ASY, SPA
from jaxreject.losses import _inputs


def _by_label(labels: Array, positive: Array, negative: Array) -> Array:
    chex.assert_equal_shape([labels, positive, negative])
    return _numerics.weighted(labels, positive) + _numerics.weighted(1 - labels, negative)


def binary_cross_entropy(
    logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    r"""Binary cross entropy (BCE).

    $$
    \ell_+ = -\log \sigma(v), \qquad \ell_- = -\log(1 - \sigma(v))
    $$

    It is strictly proper, and its probability is the sigmoid.

    Args:
        logits: Any shape.
        labels: The same shape: booleans, or numbers in [0, 1].
        where: The same shape, false for elements that get zero value and gradient.

    Returns:
        The same shape, one loss for each element.

    Examples:
        >>> print(binary_cross_entropy([-jnp.inf, -200.0], [0, 1]))
        [  0. 200.]

    References:
        The symmetric baseline of Cheng and Vasconcelos (2024).
    """
    x = _inputs.binary(logits, labels, where)
    positive, negative = _numerics.softplus(-x.logits), _numerics.softplus(x.logits)
    return x.finish(_by_label(x.labels, positive, negative))


def binary_focal(
    logits: ArrayLike, labels: ArrayLike, *, gamma: ArrayLike = 2.0, where: ArrayLike | None = None
) -> Array:
    r"""The binary focal loss, which down-weights easy examples. With $p = \sigma(v)$:

    $$
    \begin{aligned}
    \ell_+ &= -(1 - p)^\gamma \log p \\
    \ell_- &= -p^\gamma \log(1 - p)
    \end{aligned}
    $$

    **Its probability is not the sigmoid.** Use `links.asymmetric_probability` with both gammas
    equal and `margin=0`.

    Args:
        logits: Any shape.
        labels: The same shape: booleans, or numbers in [0, 1].
        gamma: 0 or more. 0 is binary cross entropy.
        where: The same shape, false for elements that get zero value and gradient.

    Returns:
        The same shape, one loss for each element.

    Examples:
        >>> print(binary_focal([-100.0, -100.0], [0, 1], gamma=0.5))
        [  0. 100.]

    References:
        Lin et al. (2017).
    """
    x = _inputs.binary(logits, labels, where)
    gamma = x.per_label("gamma", gamma, _checks.NON_NEGATIVE)
    positive, negative = (
        _numerics.focal(v, gamma, jnp.zeros_like(gamma)) for v in (-x.logits, x.logits)
    )
    return x.finish(_by_label(x.labels, positive, negative), gamma)


def _focal(v: Array, gamma: Array, margin: Array, detach: bool) -> Array:
    if _checks.is_zero(detach):
        return _numerics.focal(v, gamma, margin)
    held = jnp.where(_checks.flag("detach", detach), gamma, 0)
    factor = _kernels.power(*jax.lax.stop_gradient((_numerics.shifted(v, margin).q, held)))
    return factor * _numerics.focal(v, gamma - held, margin)


def asymmetric(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    gamma_pos: ArrayLike = ASY.gamma_pos,
    gamma_neg: ArrayLike = ASY.gamma_neg,
    margin: ArrayLike = ASY.margin,
    detach: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    r"""The asymmetric loss (ASY), which down-weights easy negatives.

    $$
    \begin{aligned}
    \ell_+ &= -(1 - p)^{\gamma_+} \log p \\
    \ell_- &= -q^{\gamma_-} \log(1 - q)
    \end{aligned}
    $$

    Here $p = \sigma(v)$, and $q = \max(p - m, 0)$ for the margin $m$. The two powers are the
    focusing factors.

    **Its probability is not the sigmoid.** Use `links.asymmetric_probability` with the same
    keywords.

    Args:
        logits: Any shape.
        labels: The same shape: booleans, or numbers in [0, 1].
        gamma_pos: The focusing exponent for positives, 0 or more.
        gamma_neg: The focusing exponent for negatives, 0 or more.
        margin: In [0, 1). A negative whose p is below the margin has no loss.
        detach: Give the focusing factors no gradient, as the original ASL code does. The value
            stays the same, but training converges to other scores, so the link differs.
        where: The same shape, false for elements that get zero value and gradient.

    Returns:
        The same shape, one loss for each element.

    Examples:
        >>> print(asymmetric([-20.0, -20.0], [0, 1]))
        [ 0. 20.]

    References:
        Ridnik et al. (2021), as equation A.3 of Cheng and Vasconcelos (2024) states it.
    """
    x = _inputs.binary(logits, labels, where)
    h = _families.asymmetric(x.logits, gamma_pos, gamma_neg, margin)
    if _checks.is_zero(gamma_pos):  # The default, at a third less work.
        positive = _numerics.softplus(-x.logits)
    else:
        positive = _focal(-x.logits, h.gamma_pos, jnp.zeros_like(h.margin), detach)
    negative = _focal(x.logits, h.gamma_neg, h.margin, detach)
    return x.finish(_by_label(x.labels, positive, negative), *h)


def spa(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    k_pos: ArrayLike = SPA.k_pos,
    b_pos: ArrayLike = SPA.b_pos,
    zeta_pos: ArrayLike = SPA.zeta_pos,
    k_neg: ArrayLike = SPA.k_neg,
    b_neg: ArrayLike = SPA.b_neg,
    zeta_neg: ArrayLike = SPA.zeta_neg,
    where: ArrayLike | None = None,
) -> Array:
    r"""The strictly proper asymmetric loss (SPA).

    $$
    \begin{aligned}
    \ell_+ &= \frac{1}{\zeta_+} \log\bigl(1 + e^{-k_+ (v - b_+)}\bigr) \\
    \ell_- &= \frac{1}{\zeta_-} \log\bigl(1 + e^{k_- (v - b_-)}\bigr)
    \end{aligned}
    $$

    With $(k, b, \zeta) = (1, 0, 1)$ on both sides it is BCE.

    **Its probability is not the sigmoid.** Use `links.spa_probability` with the same keywords.

    Args:
        logits: Any shape.
        labels: The same shape: booleans, or numbers in [0, 1].
        k_pos: The steepness for positives, above 0.
        b_pos: The score at which their loss bends.
        zeta_pos: What their loss is divided by, above 0.
        k_neg: The steepness for negatives, above 0.
        b_neg: The score at which their loss bends.
        zeta_neg: What their loss is divided by, above 0.
        where: The same shape, false for elements that get zero value and gradient.

    Returns:
        The same shape, one loss for each element.

    Examples:
        >>> [f"{loss:.1f}" for loss in spa([101.0, -100.0], [0, 1])]
        ['60.0', '100.0']

    References:
        Cheng and Vasconcelos (2024), Theorem 3. The defaults are those of their code.
    """
    x = _inputs.binary(logits, labels, where)
    h = _families.spa(x.logits, k_pos, b_pos, zeta_pos, k_neg, b_neg, zeta_neg)
    positive = _numerics.softplus(h.against_positive(x.logits)) / h.zeta_pos
    negative = _numerics.softplus(h.against_negative(x.logits)) / h.zeta_neg
    return x.finish(_by_label(x.labels, positive, negative), *h)
