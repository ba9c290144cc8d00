"""Multi-class losses, each usable alone or as the base of `rejection_surrogate`.

Notation: u is a row of logits, y its label, and p = softmax(u). Soft labels w pay the sum over y
of `w_y loss(u, y)`.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _kernels, _numerics, _softmax
from jaxreject.losses import _inputs
from jaxreject.losses._fast_gradient import with_gradient
from jaxreject.losses._soft_labels import takes_weights, under_weights, where_weighted
from jaxreject.losses._weighted_softmax import sums_and_slopes, weighted_softmax_loss

MarginLoss = Callable[[Array], Array]


def sigmoid_loss(margins: Array) -> Array:
    """The margin loss f(z) = sigmoid(-z)."""
    return _numerics.sigmoid(-margins)


def _elementwise(margin_loss: MarginLoss, margins: Array) -> Array:
    values = jnp.asarray(margin_loss(margins), margins.dtype)
    _checks.shape("margin_loss(z)", values, margins.shape, meaning="one value for each margin")
    return values


def softmax_loss(x: _inputs.Inputs, gamma: Array | None = None) -> Array:
    """`(1 - p_y ** gamma) / gamma`, or with no gamma `-log p_y`."""
    if x.is_soft:
        return weighted_softmax_loss(x.logits, x.labels, gamma)
    own, row = _softmax.pick(x.logits, x.labels), _softmax.summarise(x.logits)
    return _numerics.saturate(_softmax.class_cross_entropy(x.logits, x.labels, own, row), gamma)


@takes_weights
def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    label_smoothing: ArrayLike = 0.0,
    where: ArrayLike | None = None,
) -> Array:
    r"""Softmax cross entropy.

    $$
    L(u, y) = -\log p_y, \qquad p = \operatorname{softmax}(u)
    $$

    Args:
        logits: `[..., K]`. A logit of `-inf` removes its class.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        label_smoothing: In [0, 1], the share of the label that is spread evenly over the classes.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{cross_entropy([0.0, -40.0], 0):.3e}")
        4.248e-18

    References:
        As the base of the surrogate, it is the DEFER loss of Mozannar and Sontag (2020).
    """
    x = _inputs.multiclass(logits, labels, where).smoothed(label_smoothing)
    return x.finish(softmax_loss(x))


@takes_weights
def generalized_cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    gamma: ArrayLike = 0.7,
    label_smoothing: ArrayLike = 0.0,
    where: ArrayLike | None = None,
) -> Array:
    r"""Generalised cross entropy (GCE), which is bounded for a gamma above 0.

    $$
    L(u, y) = \frac{1 - p_y^\gamma}{\gamma}, \qquad p = \operatorname{softmax}(u)
    $$

    **Its probability is not the softmax.** Use `links.gce_probability`.

    Args:
        logits: `[..., K]`.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        gamma: In [0, 1]. 0 is cross entropy, by its limit, and 1 is the mean absolute error.
        label_smoothing: In [0, 1], the share of the label that is spread evenly over the classes.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{generalized_cross_entropy([-100.0, 0.0], 0):.4f}")  # at most 1 / gamma
        1.4286

    References:
        Zhang and Sabuncu (2018). Consistent by Theorem 5 of Cao et al. (2022).
    """
    x = _inputs.multiclass(logits, labels, where).smoothed(label_smoothing)
    gamma = x.scalar("gamma", gamma, _checks.UNIT)
    return x.finish(softmax_loss(x, gamma), gamma)


@takes_weights
def mean_absolute_error(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    label_smoothing: ArrayLike = 0.0,
    where: ArrayLike | None = None,
) -> Array:
    r"""The mean absolute error (MAE): half the L1 distance from the softmax to the one-hot label.

    $$
    L(u, y) = 1 - p_y, \qquad p = \operatorname{softmax}(u)
    $$

    Args:
        logits: `[..., K]`.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        label_smoothing: In [0, 1], the share of the label that is spread evenly over the classes.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(mean_absolute_error([0.0, 0.0, 0.0, 0.0], 2))
        0.75

    References:
        GCE at gamma = 1. Consistent by Corollary 2 of Cao et al. (2022).
    """
    return generalized_cross_entropy(
        logits, labels, gamma=1, label_smoothing=label_smoothing, where=where
    )


def _focal_at(logits: Array, labels: Array, gamma: Array) -> Array:
    """The binary focal loss of the log-odds against the label."""
    own, others = _softmax.pick(logits, labels)[..., None], _softmax.without(logits, labels)
    log_odds = -_softmax.log_odds_against(own, others, _softmax.summarise(others))[..., 0]
    return _numerics.focal(log_odds, gamma, jnp.zeros_like(gamma))


def _plain_focal(logits: Array, weights: Array, gamma: Array) -> Array:
    """Only the top class needs `_focal_at`: elsewhere p is at most 1/2, and nothing cancels."""
    top = jnp.argmax(logits, axis=-1)
    is_top = _softmax.one_hot(top, logits)
    neg_log_p = jnp.where(is_top, 1, _softmax.neg_log_softmax(logits))
    p, infinite = jnp.exp(-neg_log_p), jnp.isinf(neg_log_p)
    focus = jnp.exp(-gamma * p * _numerics.log1p_ratio(-p))
    below_top = jnp.where(infinite, neg_log_p, focus * jnp.where(infinite, 0, neg_log_p))
    terms = jnp.where(is_top, _focal_at(logits, top, gamma)[..., None], below_top)
    return _numerics.weighted_sum(weights, terms)


def _focal_and_slopes(logits: Array, weights: Array, gamma: Array) -> _numerics.Pair:
    top, least = _softmax.top_and_excess(logits)

    def terms(_: Array, neg_log_p: Array) -> _numerics.Pair:
        p = _kernels.exp_of_minus(neg_log_p)
        not_p = jnp.where(neg_log_p < 0.5, -jnp.expm1(-least), 1 - p)
        focus = _kernels.power(not_p, gamma)
        odds_by_log = jnp.where(not_p == 0, 1, _numerics.weighted(p, neg_log_p) / not_p)
        pulls = weights * focus * (1 + gamma * odds_by_log)
        return pulls, _numerics.weighted(weights, focus * neg_log_p)

    (value,), slopes = sums_and_slopes(terms, logits, top, least)
    return value[..., 0], slopes


_weighted_focal = with_gradient(_plain_focal, _focal_and_slopes)


@takes_weights
def softmax_focal(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    gamma: ArrayLike = 2.0,
    label_smoothing: ArrayLike = 0.0,
    where: ArrayLike | None = None,
) -> Array:
    r"""The multi-class focal loss. With $p = \operatorname{softmax}(u)$:

    $$
    L(u, y) = -(1 - p_y)^\gamma \log p_y
    $$

    **Its probability is not the softmax.** Use `links.softmax_focal_probability`.

    Args:
        logits: `[..., K]`.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        gamma: 0 or more. 0 is cross entropy.
        label_smoothing: In [0, 1], the share of the label that is spread evenly over the classes.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{softmax_focal([0.0, 0.0], 0):.4f}")  # log(2) / 4
        0.1733

    References:
        Lin et al. (2017).
    """
    x = _inputs.multiclass(logits, labels, where).smoothed(label_smoothing)
    gamma = x.scalar("gamma", gamma, _checks.NON_NEGATIVE)
    values = (_weighted_focal if x.is_soft else _focal_at)(x.logits, x.labels, gamma)
    return x.finish(values, gamma)


@takes_weights
def pairwise(
    logits: ArrayLike, labels: ArrayLike, *, margin_loss: MarginLoss, where: ArrayLike | None = None
) -> Array:
    r"""The pairwise comparison loss: a margin loss $f$ on the label's logit minus each other one.

    $$
    L(u, y) = \sum_{j \ne y} f(u_y - u_j)
    $$

    Memory and time are linear in K, except that soft labels take K times as long.

    Args:
        logits: `[..., K]`.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        margin_loss: An elementwise f. The hinge is not consistent with 3 or more outputs.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(pairwise([2.0, 0.0, 1.5], 0, margin_loss=lambda z: jnp.maximum(1 - z, 0)))
        0.5

    References:
        Zhang (2004).
    """
    x = _inputs.multiclass(logits, labels, where)

    def at(u: Array, y: Array) -> Array:
        is_label = _softmax.one_hot(y, u)
        # A CPU is faster with the scatter of `take`'s gradient than with `pick`'s second pass.
        margins = jnp.where(is_label, 1, _softmax.take(u, y[..., None]) - u)
        return jnp.sum(jnp.where(is_label, 0, _elementwise(margin_loss, margins)), axis=-1)

    return x.finish(under_weights(at, x.logits, x.labels) if x.is_soft else at(x.logits, x.labels))


@takes_weights
def pairwise_sigmoid(
    logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    r"""The pairwise sigmoid loss.

    $$
    L(u, y) = \sum_{j \ne y} \sigma(u_j - u_y)
    $$

    Args:
        logits: `[..., K]`.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example: a soft count of the classes that beat the label.

    Examples:
        >>> print(pairwise_sigmoid([0.0, 0.0, 50.0], 0))
        1.5

    References:
        Cao et al. (2022) use a loss of this name without stating it; this is the usual form.
    """
    return pairwise(logits, labels, margin_loss=sigmoid_loss, where=where)


def own_and_others(
    x: _inputs.Inputs, margin_loss: MarginLoss, own_weight: ArrayLike = 1
) -> tuple[Array, Array]:
    """f(u_y), and the sum over j != y of f(-u_j). `own_weight` is what will multiply the first."""
    if x.is_soft:
        f = functools.partial(_elementwise, margin_loss)
        own = where_weighted(
            f, x.logits, x.labels * jnp.broadcast_to(own_weight, x.valid.shape)[..., None]
        )
        others = where_weighted(f, -x.logits, _numerics.sum_of_others(x.labels))
        return _numerics.weighted_sum(x.labels, own), _numerics.sum_over_pairs(x.labels, others)
    is_label = _softmax.one_hot(x.labels, x.logits)
    terms = _elementwise(margin_loss, jnp.where(is_label, x.logits, -x.logits))
    return _softmax.pick(terms, x.labels), jnp.sum(jnp.where(is_label, 0, terms), axis=-1)


@takes_weights
def one_vs_all(
    logits: ArrayLike, labels: ArrayLike, *, margin_loss: MarginLoss, where: ArrayLike | None = None
) -> Array:
    r"""The one-vs-all loss: a binary problem for each class, under a margin loss $f$.

    $$
    L(u, y) = f(u_y) + \sum_{j \ne y} f(-u_j)
    $$

    Args:
        logits: `[..., K]`.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        margin_loss: An elementwise f. The hinge is not consistent with 3 or more outputs.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(one_vs_all([1.0, -1.0, 0.0], 0, margin_loss=lambda z: (1 - z) ** 2))
        1.0

    References:
        Zhang (2004).
    """
    x = _inputs.multiclass(logits, labels, where)
    own, others = own_and_others(x, margin_loss)
    return x.finish(own + others)
