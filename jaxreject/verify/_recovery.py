"""The map from a loss's scores to probabilities (Lemma A.3 of Cheng and Vasconcelos, 2024)."""

import functools
from collections.abc import Callable
from typing import overload

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.verify import _posteriors
from jaxreject.verify._best_scores import ClassLoss, best_scores
from jaxreject.verify._binary import SCORES, BinaryLoss, Minimisers, in_runs
from jaxreject.verify._calling import Floats, Loss
from jaxreject.verify._multiclass import WIDEST, num_outputs_of
from jaxreject.verify._null_vector import recovered_posterior
from jaxreject.verify._probability_table import ProbabilityTable

_REACH = 16.0  # In log-odds. Beyond it a probability is within 1.2e-7 of 0 or 1.
_MOST_KNOTS = 20_000


def _in_float32(scores: Floats) -> Floats:
    # Subnormal gaps between knots would be flushed to zero.
    return np.round(scores, 12).astype(np.float32).astype(np.float64)


def _first_knots(loss: BinaryLoss, best: Minimisers) -> Floats:
    """The minimisers, with both sides of each kink, and out to where the slopes die away."""
    own = best.scores[best.own]
    lived = np.concatenate([SCORES[loss.finite & ~loss.is_dead(loss.slopes)], own])
    far = np.clip(best.scores[best.endless], lived.min(), lived.max())
    shared = best.scores[~best.own & ~best.endless]
    step = 2e-7 * np.abs(shared) + 1e-11
    return np.unique(_in_float32(np.concatenate([own, far, shared - step, shared + step])))


def _refined(loss: BinaryLoss, log_odds: Callable[[Floats], Floats], knots: Floats) -> Floats:
    """Halves each interval until a straight line through it is good to 1e-7 in probability."""
    low, high, found = knots[:-1], knots[1:], [knots]
    while len(low) and sum(map(len, found)) < _MOST_KNOTS:
        # Two points inside, as the error at one alone vanishes around an inflection.
        share = np.array([0, 0.3, 0.7, 1])[:, None]
        scores = (low + share * (high - low)).ravel()
        z, blur = log_odds(scores).reshape(4, -1), loss.blur(scores).reshape(4, -1)
        allowed = np.minimum(1e-7 * (2 + 2 * np.cosh(z)), 2e-5 + blur) + loss.noise(z) / 8
        bent = (np.abs(z[0] + share * (z[3] - z[0]) - z) > allowed).any(axis=0)
        middle = _in_float32((low + high) / 2)
        split = bent & (low < middle) & (middle < high)
        found.append(middle[split])
        low, high = np.append(low[split], middle[split]), np.append(middle[split], high[split])
    return np.sort(np.concatenate(found))


def _end_slope(knots: Floats, values: Floats, reach: float) -> float:
    """The slope over the last unit of rising log-odds, or 0 where they level off."""
    if values[-1] < reach - 0.5:
        return 0.0
    inner = np.flatnonzero(values <= max(values[-1] - 1, values[0]))[-1]
    slope = (values[-1] - values[inner]) / (knots[-1] - knots[inner])
    # At the edge of a flat part the slope has no limit, and would overflow float32.
    return float(min(slope, 100 * np.ptp(values) / np.ptp(knots)))


def tabulate(loss: BinaryLoss) -> ProbabilityTable:
    """`recover_probability` of a loss that is already compiled."""
    reach = min(_REACH, -np.log(100 * loss.eps))
    targets = np.linspace(-reach, reach, 256)
    best = loss.minimisers(targets)
    informative = in_runs(best.own)
    # A formula may fail far out, but not among the scores of ordinary probabilities.
    usual = np.abs(targets) < 7
    judged = best.scores[usual & best.own]
    nan = loss.nan_spans(judged.min(), judged.max()) if len(judged) else ""
    if nan := loss.nan_spans() if best.blocked[usual].any() else nan:
        raise InputError(f"{nan} Mend that, for example with `jax.nn.log_sigmoid`.")
    if not informative.any():
        raise InputError(
            "No link recovers a probability from this loss: as with the hinge, whole ranges of "
            "probabilities share each best score. See `verify.properness(loss)`, and use a loss "
            "such as `losses.binary_cross_entropy`."
        )
    rises = np.diff(best.scores[informative])
    sign = np.sign(rises.sum())
    if (sign * rises < 0).any():
        raise InputError(
            "This loss's best score neither rises nor falls with the probability, so it has no "
            "monotone link. Use a loss that pushes positives one way and negatives the other."
        )
    ordered = np.maximum.accumulate(best.scores[:: int(sign)])
    bounds = np.pad(targets, 1, mode="edge")

    def rising_log_odds(scores: Floats) -> Floats:
        # A score that minimises no risk takes a value between those of its neighbours that do.
        low = bounds[np.searchsorted(ordered, scores, "left")]
        high = bounds[np.searchsorted(ordered, scores, "right") + 1]
        z = sign * loss.log_odds(scores)
        return np.clip(np.where(np.isnan(z), (low + high) / 2, z), low, high)

    knots = _refined(loss, rising_log_odds, _first_knots(loss, best))
    values = np.maximum.accumulate(rising_log_odds(knots))
    slopes = [_end_slope(-knots[::-1], -values[::-1], reach), _end_slope(knots, values, reach)]
    return ProbabilityTable(knots, sign * values, sign * np.array(slopes))


def _by_null_vector(loss: Loss, num_classes: int, width: int) -> Callable[[ArrayLike], Array]:
    def posterior(logits: ArrayLike) -> Array:
        return compiled(_checks.floats(logits))

    # Without `jit`, each call would compile its loop again.
    compiled = jax.jit(functools.partial(recovered_posterior, loss, num_classes, width))
    if max(num_classes, width) > WIDEST:  # Too large to search, but the map needs no search.
        jax.eval_shape(posterior, np.zeros(width, np.float32))
        return posterior
    measured = ClassLoss(loss, width, num_classes)
    best = best_scores(measured, _posteriors.for_properness(num_classes)[:16])
    if measured.is_broken:
        raise InputError(f"{measured.nan_sentence()} Mend that, for example with `log_softmax`.")
    if not best.own.any():
        raise InputError(
            "No link recovers the posterior from this loss: as with the hinge, its gradients at "
            f"the best scores do not tell posteriors apart. See `verify.properness(loss, "
            f"num_classes={num_classes})`, and use a loss such as `losses.cross_entropy`."
        )
    return posterior


@overload
def recover_probability(loss: Loss, *, num_classes: None = None) -> ProbabilityTable: ...


@overload
def recover_probability(
    loss: Loss, *, num_classes: int, num_outputs: int | None = None
) -> Callable[[ArrayLike], Array]: ...


def recover_probability(
    loss: Loss, *, num_classes: int | None = None, num_outputs: int | None = None
) -> Callable[[ArrayLike], Array]:
    r"""The function that turns the scores of a model trained with `loss` into probabilities.

    For a binary loss that charges a positive $\ell_+(v)$ and a negative $\ell_-(v)$, it is

    $$
    p = \frac{\ell_-'(v)}{\ell_-'(v) - \ell_+'(v)}.
    $$

    Autodiff in float32 gets that wrong in the tails, so it is tabulated here once, in float64, as a
    `ProbabilityTable`. That is within 1e-6 on its `probability_range`, which is 1.1e-7 to 1 -
    1.1e-7 if the loss tells all those apart, and monotone beyond it.

    On K classes it maps logits `[..., num_outputs]` to the posterior `[..., K]` for which

    $$
    \sum_y p_y \, \nabla_u \ell(u, y) = 0,
    $$

    and is as exact as those gradients are. Where no posterior does that, as for one-vs-all sigmoids
    that do not sum to 1, it takes least squares and cuts them off at 0.

    Both work under `jit`, `vmap` and `grad`.

    Args:
        loss: Any elementwise `loss(logits, labels)`, with labels of 0 and 1. With `num_classes`,
            one from `[N, num_outputs]` and integers `[N]` to `[N]`.
        num_classes: A multi-class loss's number of labels. A reject output is not one.
        num_outputs: Its number of logits, if that differs.

    Raises:
        InputError: If the scores say nothing of the probability, as with the hinge, or the loss
            is NaN among them. With over 32 outputs neither is checked.

    Examples:
        >>> from jaxreject import losses
        >>> probability = recover_probability(losses.binary_focal)
        >>> print(f"{probability(1.0):.3f}")  # where the sigmoid says 0.731
        0.936

    References:
        Cheng and Vasconcelos (2024), Lemma A.3.
    """
    width = num_outputs_of(num_classes, num_outputs)
    with np.errstate(all="ignore"):
        if num_classes is None:
            return tabulate(BinaryLoss(loss))
        return _by_null_vector(loss, num_classes, width)
