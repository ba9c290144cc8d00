"""The way back from a binary loss to its weight function.

Under the loss's own link, with z the log-odds of p, the weight is
`(l-'(v) - l+'(v)) / (p (1 - p) z'(v))`. Its log is tabulated against z: a power of p is straight.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import special

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.verify import _calling
from jaxreject.verify._binary import BinaryLoss, as_binary, in_runs
from jaxreject.verify._binary_properness import judge
from jaxreject.verify._calling import Floats, Loss
from jaxreject.verify._probability_table import piecewise_linear
from jaxreject.verify._proper_verdict import KEEP_THE_DIGITS

_REACH = 12.0  # In log-odds.
_HALVINGS = 14
_MOST_KNOTS = 20_000


def _samples(loss: BinaryLoss, scores: Floats, units: Floats) -> Floats:
    """Four rows: the scores, their log-odds, the log of the weight, and that one's rounding error.

    `units` is each score's change over a unit of log-odds.
    """
    steps = units * 10.0 ** np.array([-5, -3, -2, -1])[:, None]
    around = np.concatenate([scores - steps, scores + steps, scores[None]])
    log_odds = loss.log_odds(around.ravel()).reshape(around.shape)
    rises, z = np.abs(log_odds[len(steps) : -1] - log_odds[: len(steps)]), log_odds[-1]
    slopes, errors = np.abs(loss.at(scores)[1]), loss.measured.errors(scores)[1]
    log_weights = np.log(slopes.sum(axis=1) * 2 * steps / rises)
    log_weights -= special.log_expit(z) + special.log_expit(-z)
    blurs = (errors / slopes).sum(axis=1) / np.minimum(rises, 1)
    blurs = np.where(np.isfinite(log_weights), blurs, np.inf)
    # The shortest difference whose rounding error is small, as a long one blurs a sharp weight.
    small = 1e-3 if loss.eps > _calling.DOUBLE else 1e-5
    chosen = np.maximum(blurs, small).argmin(axis=0), np.arange(len(scores))
    return np.stack([scores, z, log_weights[chosen], blurs[chosen]])


def _tabulated(loss: BinaryLoss) -> tuple[Floats, Floats]:
    """Rising log-odds and the log of the weight at each, wherever the slopes keep their digits."""
    best = loss.minimisers(np.linspace(-_REACH, _REACH, 192))
    scores = np.unique(best.scores[in_runs(best.own)])
    if len(scores) < 2:
        return np.empty(0), np.empty(0)
    units = 8 * np.gradient(scores)
    found = [_samples(loss, scores, units)]
    low, high = found[0][:, :-1], found[0][:, 1:]
    for _ in range(_HALVINGS):
        if not low.size or sum(part.shape[1] for part in found) > _MOST_KNOTS:
            break
        between = (low[0] + high[0]) / 2
        middle = _samples(loss, between, np.interp(between, scores, units))
        share = (middle[1] - low[1]) / (high[1] - low[1])
        miss = np.abs(low[2] + share * (high[2] - low[2]) - middle[2])
        # A score whose log-odds are not between its neighbours' minimises no risk.
        split = (share > 0) & (share < 1) & (miss > 2e-5 + low[3] + middle[3] + high[3])
        found.append(middle[:, split])
        low, high = np.hstack([low[:, split], found[-1]]), np.hstack([found[-1], high[:, split]])
    _, z, log_weights, blur = np.hstack(found)
    z, first = np.unique(z[blur < 0.03], return_index=True)
    return z, log_weights[blur < 0.03][first]


def _end_slope(z: Floats, log_weights: Floats) -> float:
    """The power of the odds that the weight follows, from the last unit of rising log-odds."""
    inner = np.flatnonzero(z <= max(z[-1] - 1, z[0]))[-1]
    # Rounded, so that a weight with a limit keeps it at 0 and 1.
    return round(float((log_weights[-1] - log_weights[inner]) / (z[-1] - z[inner])), 3)


def _weight(z: Floats, log_weights: Floats, slopes: Floats, p: ArrayLike) -> Array:
    p = _checks.probabilities(p, "p")
    return jnp.exp(piecewise_linear(jnp.log(p) - jnp.log1p(-p), z, log_weights, slopes))


def recover_weight(loss: Loss) -> Callable[[ArrayLike], Array]:
    r"""A binary loss's weight function: how much it cares about errors near each probability.

    $$
    w(p(v)) = \frac{\ell_-'(v) - \ell_+'(v)}{p'(v)}
    $$

    It is the way back from `losses.proper`. Here $p(v)$ is what `recover_probability` reads from
    the score $v$, so a loss that is not proper under the sigmoid has a weight too. The result is
    elementwise and works under `jit`, `vmap` and `grad`. It is tabulated from 6e-6 to 1 - 6e-6, or
    as far as the loss's gradient keeps its digits, and goes on from there as a power of the odds.

    Args:
        loss: Any elementwise `loss(logits, labels)`, with labels of 0 and 1.

    Raises:
        InputError: If the loss is not recoverable, as the hinge is not, or is NaN.

    Examples:
        >>> from jaxreject import losses
        >>> weight = recover_weight(losses.binary_cross_entropy)
        >>> print(f"{weight(0.2):.2f}")  # 1 / (p (1 - p))
        6.25
    """
    with np.errstate(all="ignore"):
        measured = BinaryLoss(loss)
        found = judge(measured, jax.nn.sigmoid)
        if not found.recoverable and "recoverable" not in found.undecided:
            reason = found.nan or f"{str(found.shared).capitalize()}."
            raise InputError(f"This loss is not recoverable, so it has no weight. {reason}")
        z, log_weights = _tabulated(measured)
    if len(z) < 2:
        raise InputError(f"Rounding error hides this loss's weight. {KEEP_THE_DIGITS}")
    slopes = np.array([-_end_slope(-z[::-1], log_weights[::-1]), _end_slope(z, log_weights)])
    return functools.partial(_weight, z, log_weights, slopes)


class Curves(NamedTuple):
    """A loss on two classes, to draw. An entry that does not exist is NaN."""

    probabilities: Floats
    weights: Floats
    best_scores: Floats
    partial_losses: Callable[[Floats], Floats]  # From scores to l- and l+, as columns.


def _on_two_classes(loss: Loss, logits: Array, labels: Array) -> Array:
    pair = jnp.concatenate([-logits / 2, logits / 2], axis=1)
    return loss(pair, labels[:, 0].astype(jnp.int32))[:, None]


def two_class_curves(loss: Loss) -> Curves:
    """Of a binary loss, or of a multi-class one at the two logits -v / 2 and v / 2."""
    with np.errstate(all="ignore"):
        try:
            measured = as_binary(loss)
        except _calling.WrongForm as error:
            try:
                measured = BinaryLoss(functools.partial(_on_two_classes, loss))
            except _calling.WrongForm:
                raise error from None
        p = np.linspace(0.005, 0.995, 496)
        best, (z, log_weights) = measured.minimisers(special.logit(p)), _tabulated(measured)
    weights = np.full_like(p, np.nan)
    if len(z):
        own = in_runs(best.own)
        weights[own] = np.exp(np.interp(special.logit(p[own]), z, log_weights, np.nan, np.nan))
    return Curves(
        p,
        weights,
        np.where(best.endless | best.blocked, np.nan, best.scores),
        lambda scores: measured.at(scores)[0],
    )
