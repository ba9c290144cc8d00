r"""Link functions, which convert between a model's scores and probabilities.

A network trained with SPA or ASY does not output log-odds, so **the sigmoid of its output is not
its probability**. These functions give the right one. Each takes its loss's hyperparameters: pass
the values that you trained with. The links of binary losses are elementwise, and take a
hyperparameter as one number, or as `[L]` for scores `[..., L]`. Their equation numbers are those of
Cheng and Vasconcelos (2024), with $v$ for a score and $\sigma$ for the sigmoid.

The link of a multi-class loss maps K logits $u$ to K probabilities.

A deferral loss gives two estimates: the probability $p_k$ of each class, and the probability
$\rho_j$ that each expert is right.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _families, _meshes, _numerics, _softmax
from jaxreject._families import ASY, SPA

__all__ = [
    "asymmetric_probability",
    "asymmetric_softmax_deferral_estimates",
    "gce_probability",
    "one_vs_all_deferral_estimates",
    "softmax_deferral_estimates",
    "softmax_focal_probability",
    "spa_log_odds",
    "spa_probability",
    "spa_score",
]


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
    r"""The log-odds of `spa_probability`, computed accurately in both tails.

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
    h = _families.spa(v, k_pos, b_pos, zeta_pos, k_neg, b_neg, zeta_neg)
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
    r"""Converts the scores of a model trained with `losses.spa` to probabilities.

    $$
    p = \frac{\ell_-'(v)}{\ell_-'(v) - \ell_+'(v)} = \sigma(z(v))
    $$

    Here $\ell_+$ and $\ell_-$ are the partial losses of SPA, and $z$ is `spa_log_odds`. It is
    elementwise, and is not $\sigma(v)$.

    Examples:
        >>> print(f"{spa_probability(0.9521):.3f}")  # where the sigmoid says 0.722
        0.500

    References:
        Cheng and Vasconcelos (2024), Theorem 3 and equation A.19.
    """
    v = _checks.floats(logits)
    h = _families.spa(v, k_pos, b_pos, zeta_pos, k_neg, b_neg, zeta_neg)
    return _checks.spoiled_by(_numerics.sigmoid(_spa_log_odds(v, h)), *h)


def _bisect(rising: Callable[[Array], Array], low: Array, high: Array) -> Array:
    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        value = rising(middle)
        return jnp.where(value <= 0, middle, bracket[0]), jnp.where(value >= 0, middle, bracket[1])

    # Twice the mantissa, since the bracket may be far wider than the root is large.
    low, high = jax.lax.fori_loop(0, 2 * jnp.finfo(low.dtype).nmant, halve, (low, high))
    return (low + high) / 2


def _spa_root(target: Array, h: _families.Spa) -> Array:
    """The score whose log-odds are `target`."""
    # Beyond both bends, one softplus is under log 2 and the other above its argument.
    reach = jnp.abs(target - _spa_offset(h)) + 1
    low = jnp.minimum(h.b_pos, h.b_neg) - reach / h.k_neg
    high = jnp.maximum(h.b_pos, h.b_neg) + reach / h.k_pos
    root: Array = jax.lax.custom_root(
        lambda v: _spa_log_odds(v, h) - target,
        jnp.zeros_like(target),
        solve=lambda rising, _: _bisect(rising, low, high),
        tangent_solve=lambda linear, y: y / linear(jnp.ones_like(y)),
    )
    return root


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
    h = _families.spa(p, k_pos, b_pos, zeta_pos, k_neg, b_neg, zeta_neg)
    log_odds = jnp.log(p) - jnp.log1p(-p)
    target = jnp.where(jnp.isinf(log_odds), 0, log_odds)
    # JAX 0.7 cannot differentiate a root on an explicit mesh.
    root = _meshes.auto_sharded(_spa_root, target, h, keep=p.ndim)
    return _checks.spoiled_by(jnp.where(jnp.isinf(log_odds), log_odds, root), *h)


def _log_steepness(v: Array, gamma: Array, margin: Array, detach: Array) -> Array:
    """log h(q; gamma) of equation A.13, with q = max(sigmoid(v) - margin, 0)."""
    q, rest, neg_log_p, ratio = _numerics.shifted(v, margin)
    # At margin 0, q underflows long before a small power of it does.
    no_log = (margin == 0) | (q == 0)
    log_q = jnp.where(margin == 0, -_numerics.softplus(-v), jnp.log(jnp.where(no_log, 1, q)))
    by_focus = jnp.log1p(jnp.where(detach, 0, gamma) * _numerics.weighted(rest, ratio))
    log_h = _numerics.weighted(gamma, log_q) + by_focus
    return jnp.where((margin > 0) & (q == 0), -jnp.inf, log_h + neg_log_p)


def asymmetric_probability(
    logits: ArrayLike,
    *,
    gamma_pos: ArrayLike = ASY.gamma_pos,
    gamma_neg: ArrayLike = ASY.gamma_neg,
    margin: ArrayLike = ASY.margin,
    detach: bool = False,
) -> Array:
    r"""Converts the scores of `losses.asymmetric` or `losses.binary_focal` to probabilities.

    $$
    \frac{h(p - m; \gamma_-)}{h(p - m; \gamma_-) + h(1 - p; \gamma_+)}
    $$

    Here $p = \sigma(v)$, $m$ is the margin, and $h(z; \gamma)$ is the derivative of
    $-z^\gamma \log(1 - z)$. With `detach`, for a model whose focusing factors got no gradient,
    $h$ is $z^\gamma / (1 - z)$. It is elementwise, and is not $\sigma(v)$.

    It is 0 below the margin. With a margin and `gamma_pos = 0`, as by default, it never reaches 1:
    its limit is 0.964, or 0.942 with `detach`, and larger probabilities cannot be told apart.

    Examples:
        >>> [f"{p:.3f}" for p in asymmetric_probability([-3.0, 0.0, jnp.inf])]
        ['0.000', '0.128', '0.964']
        >>> print(f"{asymmetric_probability(0.0, detach=True):.3f}")
        0.036

    References:
        Cheng and Vasconcelos (2024), Theorem 2 and equation A.16.
    """
    v = _checks.floats(logits)
    h = _families.asymmetric(v, gamma_pos, gamma_neg, margin)
    detached = _checks.flag("detach", detach)
    negative = _log_steepness(v, h.gamma_neg, h.margin, detached)
    positive = _log_steepness(-v, h.gamma_pos, jnp.zeros_like(h.margin), detached)
    return _checks.spoiled_by(_numerics.sigmoid(negative - positive), *h)


# Each multi-class loss here is a function f of the label's softmax s_y. At a minimiser,
# `p_y f'(s_y)` is the same for every class, which gives p.


def gce_probability(
    logits: ArrayLike, *, gamma: ArrayLike = 0.7, label_smoothing: ArrayLike = 0.0
) -> Array:
    r"""The class probabilities of `losses.generalized_cross_entropy`.

    $$
    p = \operatorname{softmax}((1 - \gamma) \, u)
    $$

    For a rejection model over GCE, pass its class logits, `logits[..., :-1]`. The map holds at the
    loss's minimiser, and **a trained network may be far from that**: fit a temperature on held-out
    data before you act on it.

    Args:
        logits: `[..., K]`, which is also the result's shape.
        gamma: In [0, 1). At 1 the minimiser shows only the likeliest class. At 0 this is the link
            of `losses.cross_entropy`, and of any other proper loss.
        label_smoothing: In [0, 1). The smoothing is undone, and negative results become 0.

    Examples:
        >>> [f"{p:.3f}" for p in gce_probability([4.0, 0.0])]  # where the softmax says 0.982
        ['0.769', '0.231']

    References:
        Cao et al. (2022), Theorem 5.
    """
    u = _checks.class_scores("logits", logits)
    gamma = _checks.scalar("gamma", gamma, _checks.GAMMA_UNDER_ONE, u.dtype)
    log_s = -_softmax.neg_log_softmax(u)
    return _checks.spoiled_by(_normalized(log_s, -gamma * _finite(log_s), label_smoothing), gamma)


def softmax_focal_probability(
    logits: ArrayLike, *, gamma: ArrayLike = 2.0, label_smoothing: ArrayLike = 0.0
) -> Array:
    r"""The class probabilities of `losses.softmax_focal`, whose own softmax $s$ is too flat.

    $$
    p_k \propto \frac{s_k}{(1 - s_k)^\gamma - \gamma (1 - s_k)^{\gamma - 1} s_k \log s_k}
    $$

    The map holds at the loss's minimiser: fit a temperature on held-out data before you act on it.

    Args:
        logits: `[..., K]`, which is also the result's shape.
        gamma: 0 or more. At 0 this is the softmax.
        label_smoothing: In [0, 1). The smoothing is undone, and negative results become 0.

    Examples:
        >>> [f"{p:.3f}" for p in softmax_focal_probability([1.0, 0.0])]  # the softmax says 0.731
        ['0.936', '0.064']

    References:
        Charoenphakdee et al. (2021b).
    """
    u = _checks.class_scores("logits", logits)
    gamma = _checks.scalar("gamma", gamma, _checks.NON_NEGATIVE, u.dtype)
    log_s = -_softmax.neg_log_softmax(u)
    argmax, runner_up = _softmax.argmax_and_runner_up(u)
    # Only the argmax's 1 - s can round to 0, so that one comes from its log-odds.
    top = _softmax.pick(u, argmax)[..., None]
    lead = _softmax.log_odds_against(top, _softmax.without(u, argmax), runner_up)
    is_argmax = _softmax.one_hot(argmax, u)
    behind = jnp.where(is_argmax | jnp.isinf(log_s), -1, log_s)
    log_odds = jnp.where(is_argmax, _finite(lead), behind - jnp.log1p(-jnp.exp(behind)))
    # `ratio` is -log(s) / (1 - s).
    ratio = _numerics.shifted(-log_odds, jnp.zeros_like(gamma)).ratio
    steepening = jnp.log1p(gamma * _numerics.sigmoid(log_odds) * ratio)
    log_factor = gamma * _numerics.softplus(log_odds) - steepening
    return _checks.spoiled_by(_normalized(log_s, log_factor, label_smoothing), gamma)


def _finite(x: Array) -> Array:
    """0 for an infinity, where a class's probability is 0 or 1 whatever its factor is."""
    return jnp.where(jnp.isinf(x), 0, x)


def _normalized(log_s: Array, log_factor: Array, label_smoothing: ArrayLike) -> Array:
    # Through `neg_log_softmax`, the slope of a probability near 1 keeps its digits.
    p = jnp.exp(-_softmax.neg_log_softmax(log_s + log_factor))
    if _checks.is_zero(label_smoothing):
        return p
    share = _checks.scalar(
        "label_smoothing", label_smoothing, _checks.Interval(0, 1, "[)"), p.dtype
    )
    classes = jnp.sum(log_s != -jnp.inf, axis=-1, keepdims=True, dtype=p.dtype)
    p = jnp.maximum(p - share / classes, 0)
    return _checks.spoiled_by(p / p.sum(axis=-1, keepdims=True), share)


def _classes_and_experts(logits: ArrayLike, num_experts: int) -> tuple[Array, Array]:
    _checks.count("num_experts", num_experts)
    logits = _checks.deferral_scores(logits, num_experts)
    keep = logits.ndim - 1
    classes = _meshes.auto_sharded(lambda u: u[..., :-num_experts], logits, keep=keep)
    return classes, _softmax.last(logits, num_experts)


def softmax_deferral_estimates(logits: ArrayLike, *, num_experts: int = 1) -> tuple[Array, Array]:
    r"""The class and expert probabilities of `losses.softmax_deferral`: `[..., K]` and `[..., J]`.

    $$
    \rho_j = \frac{\exp u_{K + j}}{\sum_{k < K} \exp u_k}
    $$

    $p$ is the softmax of the class logits. **An expert's estimate can exceed 1** away from the
    loss's minimiser. It is not clipped, so that the largest estimate is always that of the largest
    logit.

    Examples:
        >>> print(*softmax_deferral_estimates([0.0, 0.0, 0.0]))
        [0.5 0.5] [0.5]

    References:
        Verma et al. (2023).
    """
    classes, experts = _classes_and_experts(logits, num_experts)
    log_odds = _softmax.log_odds_against(experts, classes, _softmax.summarise(classes))
    return _softmax.softmax(classes), jnp.exp(log_odds)


def one_vs_all_deferral_estimates(
    logits: ArrayLike, *, num_experts: int = 1
) -> tuple[Array, Array]:
    r"""The class and expert probabilities of `losses.one_vs_all_deferral`.

    $$
    p_k = \sigma(u_k), \qquad \rho_j = \sigma(u_{K + j})
    $$

    Their shapes are `[..., K]` and `[..., J]`. **The class probabilities need not sum to 1** away
    from the loss's minimiser.

    Examples:
        >>> print(*one_vs_all_deferral_estimates([0.0, 0.0, 50.0]))
        [0.5 0.5] [1.]

    References:
        Verma and Nalisnick (2022).
    """
    classes, experts = _classes_and_experts(logits, num_experts)
    return _numerics.sigmoid(classes), _numerics.sigmoid(experts)


def asymmetric_softmax_deferral_estimates(logits: ArrayLike) -> tuple[Array, Array]:
    r"""The class and expert probabilities of `losses.asymmetric_softmax_deferral`.

    $$
    \rho = \frac{\exp u_K}{\exp u_K + \sum_{k < K, \, k \ne m} \exp u_k}
    $$

    $p$ is the softmax of the class logits, and $m$ the class with the largest. At any logits $p$
    sums to 1 and $\rho$ is in [0, 1]. Their shapes are `[..., K]` and `[..., 1]`.

    Examples:
        >>> print(*asymmetric_softmax_deferral_estimates([200.0, 0.0, 0.0]))
        [1. 0.] [0.5]

    References:
        Cao et al. (2023).
    """
    classes, expert = _classes_and_experts(logits, 1)
    argmax, runner_up = _softmax.argmax_and_runner_up(classes)
    log_odds = _softmax.log_odds_against(expert, _softmax.without(classes, argmax), runner_up)
    return _softmax.softmax(classes), _numerics.sigmoid(log_odds)
