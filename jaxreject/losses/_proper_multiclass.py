"""Strictly proper losses of a softmax: the Brier loss and the tied surrogate.

Notation: p is the softmax of K logits, w the labels' weights and W their sum. A class's gap is its
logit less the top one. Sums are over the classes other than the argmax, whose own probability is 1
less theirs, so that `1 - p` is never a difference. The argmax is known by its index alone: XLA may
round the logits differently in each pass over them.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _kernels, _numerics, _softmax, _summary
from jaxreject._backend import by_backend
from jaxreject._numerics import Pair
from jaxreject._summary import Summary, Weights
from jaxreject.losses import _inputs
from jaxreject.losses._fast_gradient import with_own_gradient
from jaxreject.losses._soft_labels import takes_weights


def _furthest(logits: Array) -> float:
    """The gap that stands for `-inf`. It is finite, so that its product with 0 is 0."""
    return -(2.0 ** (jnp.finfo(logits.dtype).maxexp * 3 // 4))


def _gaps(logits: Array, top: Array) -> Array:
    largest = jnp.finfo(top.dtype).max
    return jnp.maximum(jnp.minimum(logits, largest) - jnp.minimum(top, largest), _furthest(top))


def _behind(logits: Array, top: Array, argmax: Array) -> Array:
    """The gaps, with the furthest in place of the argmax's."""
    is_argmax = _softmax.one_hot(argmax, logits)
    return jnp.where(is_argmax, _furthest(top), _gaps(logits, top[..., None]))


def _loss_of_gaps(gaps: Array, power: Array) -> Array:
    return _numerics.saturate(jnp.where(gaps == _furthest(gaps), jnp.inf, -gaps), power)


def _in_passes(argmax: Array, logits: Array, weights: Array | None, power: Array) -> Summary:
    """The summary by plain sums, which a CPU takes, and of which the derivatives are taken.

    On a CPU, a `where` inside a sum, or a term that two sums share, costs a temporary as large as
    the logits. So the sums read one array, and their numbers are behind a `where` across which XLA
    neither shares nor repeats a pass.
    """

    def by_row(number: Array | float) -> Array:
        return jnp.where(argmax < 0, 0, jnp.asarray(number, logits.dtype))[..., None]

    top = _softmax.pick(logits, argmax)
    behind = _behind(logits, top, argmax)
    powers = jnp.sum(jnp.exp(by_row(1 + power) * behind), axis=-1)
    lost = jnp.exp(behind) * (by_row(1) - jnp.exp(by_row(power) * behind))
    shortfall = by_row(jnp.sum(lost, axis=-1))[..., 0]
    row = Summary(top, powers + shortfall, argmax, powers=powers, shortfall=shortfall)
    if weights is None:
        return row
    others = jnp.where(_softmax.one_hot(argmax, logits), 0, weights)
    # Written with two negations, the exponent is no term of the sums above.
    faded = jnp.sum(others * jnp.exp(by_row(-power) * -behind), axis=-1)
    losses = _numerics.weighted_sum(others, _loss_of_gaps(behind, power))
    own = _softmax.pick(weights, argmax)
    return row._replace(weights=Weights(own, jnp.sum(others, axis=-1), faded, losses))


@jax.custom_jvp
@_kernels.kernel
def _summarise(logits: Array, weights: Array | None, power: Array) -> Summary:
    return by_backend(
        logits,
        weights,
        power,
        cpu=lambda *given: _in_passes(_softmax.argmax_on_cpu(given[0]), *given),
        default=lambda *given: _summary.in_one_pass(*given, argmax=True, powers=True),
    )


@_summarise.defjvp
def _summarise_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Summary, Summary]:
    row = _summarise(*primals)
    return row, jax.jvp(functools.partial(_in_passes, row.argmax), primals, tangents)[1]


class _Row(NamedTuple):
    """A row of logits `[..., K]` and its labels. Sums are as in `Summary`, and `[..., 1]`."""

    is_argmax: Array
    gaps: Array
    labels: Array  # A weight for each class, also for integer labels.
    rest: Array
    powers: Array
    shortfall: Array
    weights: Weights


def _about_argmax(logits: Array, labels: Array, power: Array) -> _Row:
    is_soft = labels.ndim == logits.ndim
    row = _summarise(logits, labels if is_soft else None, power)
    if not is_soft:
        own = (labels == row.argmax).astype(logits.dtype)
        gap = jnp.where(labels == row.argmax, 0, _gaps(_softmax.pick(logits, labels), row.top))
        weights = Weights(own, 1 - own, (1 - own) * jnp.exp(power * gap), _loss_of_gaps(gap, power))
        row = row._replace(weights=weights)
        labels = _softmax.one_hot(labels, logits).astype(logits.dtype)
    is_argmax = _softmax.one_hot(row.argmax, logits)
    gaps = jnp.where(is_argmax, 0, _behind(logits, row.top, row.argmax))
    row = jax.tree.map(lambda total: total[..., None], row)
    return _Row(is_argmax, gaps, labels, row.rest, row.powers, row.shortfall, row.weights)


def _brier_and_slopes(logits: Array, labels: Array) -> Pair:
    """The slopes are `2 p_k (W (p_k - sum(p p)) + sum(w p) - w_k)`."""
    row = _about_argmax(logits, labels, jnp.ones((), logits.dtype))
    top, (own, others, pull, _) = 1 / (1 + row.rest), row.weights
    squares = top**2 * row.powers  # The others' sum of p p.
    at_own = (top * row.rest) ** 2 + squares
    value = own * at_own + others * (1 + top**2 + squares) - 2 * top * pull

    odds, shortfall = jnp.exp(row.gaps), top * row.shortfall  # 1 - sum(p p) / p_top
    shared = top * (own * odds + others * (odds - 1) + ((own + others) * shortfall + pull))
    at_argmax = top * (others * shortfall + pull) - own * at_own
    return value[..., 0], 2 * top * jnp.where(
        row.is_argmax, at_argmax, odds * (shared - row.labels)
    )


_brier = with_own_gradient(_brier_and_slopes)


@takes_weights
def brier(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    label_smoothing: ArrayLike = 0.0,
    where: ArrayLike | None = None,
) -> Array:
    r"""The Brier loss: the squared distance from the softmax $p$ to the one-hot label.

    $$
    L(u, y) = \sum_k \bigl(p_k - [k = y]\bigr)^2
    $$

    It is strictly proper, and lies in [0, 2]. Under soft labels it is the weighted sum of the loss
    at each class, which for weights that sum to 1 is the squared distance to them, plus a constant.

    Args:
        logits: `[..., K]`. A logit of `-inf` removes its class.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        label_smoothing: In [0, 1], the share of the label that is spread evenly over the classes.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(brier([0.0, 0.0], 0), f"{brier([20.0, 0.0], 0):.3e}")
        0.5 8.497e-18

    References:
        Brier (1950).
    """
    x = _inputs.multiclass(logits, labels, where).smoothed(label_smoothing)
    return x.finish(_brier(x.logits, x.labels))


def _tied_and_slopes(logits: Array, labels: Array, cost: Array, gamma: Array) -> _numerics.Pair:
    """The slopes are `sharpness (A s_k - w_k a_k + r p_k (W a_k + A - W sum(p a)))`.

    The sharpness is 1 / (1 - gamma). s is the softmax of the K + 1 tied logits, and r its last
    entry. Where one class is nearly certain, the gradients of the surrogate's two terms cancel to
    first order, which is why they are written out.

    Here a is `s ** gamma`, w the labels' weights, W their sum and A that of `w a`. Below, a is over
    the argmax's, and the row's `powers` are the sum of `s_k / s_top`.
    """
    sharpness, never = 1 / (1 - gamma), cost == 1
    row = _about_argmax(logits, labels, gamma * sharpness)
    own, others, pull, behind = row.weights
    lead = sharpness * (jnp.log1p(-jnp.where(never, 0, cost)) + jnp.log1p(row.rest))
    log_odds = jnp.where(never, -jnp.inf, lead - jnp.log1p(row.powers))  # Those of r.
    neg_log_p = jnp.log1p(row.powers) + _numerics.softplus(log_odds)  # -log s_top

    reject = _numerics.weighted(1 - cost, _numerics.saturate(_numerics.softplus(-log_odds), gamma))
    value = _numerics.weighted(sharpness, behind) + (own + others) * reject
    value += (own + pull) * _numerics.saturate(neg_log_p, gamma)

    a, s = jnp.exp(gamma * sharpness * row.gaps), jnp.exp(-neg_log_p)
    rp = _numerics.sigmoid(log_odds) / (1 + row.rest)
    shortfall = row.shortfall / (1 + row.rest)  # 1 - sum(p a)
    rejected = rp * (own * a + others * (a - 1) + ((own + others) * shortfall + pull))
    slopes = jnp.exp(row.gaps) * ((own + pull) * s * a + rejected) - row.labels * a
    at_argmax = (s + rp) * (pull - own * row.powers) + rp * shortfall * (others - own * row.rest)
    scale = sharpness * jnp.exp(-gamma * neg_log_p)
    return value[..., 0], scale * jnp.where(row.is_argmax, at_argmax, slopes)


_tied = with_own_gradient(_tied_and_slopes)


@takes_weights
def tied_surrogate(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    cost: ArrayLike,
    gamma: ArrayLike = 0.7,
    label_smoothing: ArrayLike = 0.0,
    where: ArrayLike | None = None,
) -> Array:
    r"""The GCE rejection surrogate with its reject logit tied to the class probabilities.

    $$
    \begin{aligned}
    L(u, y) &= \ell(z, y) + (1 - c) \, \ell(z, K) \\
    z &= \frac{\bigl(\log p, \, \log(1 - c)\bigr)}{1 - \gamma}
    \end{aligned}
    $$

    Here $\ell$ is GCE and $p$ is the softmax of K logits, so there is no reject output: apply
    `decisions.chow` to $p$. The loss is strictly proper. At $\gamma = 0$ it is cross entropy plus a
    constant, and as $\gamma$ nears 1 it cares only about probabilities near the threshold, $1 - c$:
    see `weights.tied_surrogate`.

    Far from the threshold its gradient is small. `methods.tied` adds some cross entropy.

    Args:
        logits: `[..., K]`. A logit of `-inf` removes its class.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        cost: In [0, 1]. One number, or `[...]` for a cost for each example.
        gamma: In [0, 1).
        label_smoothing: In [0, 1], the share of the label that is spread evenly over the classes.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{tied_surrogate([2.0, 0.0, -1.0], 0, cost=0.1):.4f}")
        1.0527

    References:
        Equation 4 of Cao et al. (2022), on logits of the form that their Theorem 5 finds optimal.
    """
    x = _inputs.multiclass(logits, labels, where).smoothed(label_smoothing)
    cost, gamma = x.cost(cost, _checks.COST), x.scalar("gamma", gamma, _checks.GAMMA_UNDER_ONE)
    by_row = jnp.broadcast_to(cost, x.logits.shape[:-1])[..., None]
    return x.finish(_tied(x.logits, x.labels, by_row, gamma), cost, gamma)
