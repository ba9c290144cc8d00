"""Whether a binary loss is proper (Lemmas A.1 and A.2 of Cheng and Vasconcelos, 2024)."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxreject import _numerics
from jaxreject._errors import InputError
from jaxreject.verify import _calling
from jaxreject.verify._binary import SCORES, BinaryLoss, Flags, Minimisers, bisect, in_runs, runs
from jaxreject.verify._calling import Floats, Loss

Probability = Callable[[Array], Array]

_LEAST = 1e-4
_PERCENTS = np.arange(1, 100) / 100
_GRID = np.union1d(special.expit(np.linspace(-1, 1, 924) * special.logit(_LEAST)), _PERCENTS)
_LINK_FORM = "It must map an array of scores to probabilities of the same shape"


def _distinct(first: float, second: float) -> tuple[str, str]:
    """Two probabilities, with enough decimals to tell them from each other, and from 0 and 1."""
    least = min(x for x in (abs(first - second), first, 1 - first, 1) if x > 0)
    decimals = int(np.clip(np.ceil(-np.log10(least) - 1e-6), 2, 9))
    return f"{first:.{decimals}f}", f"{second:.{decimals}f}"


class Misprediction(NamedTuple):
    """A true probability at which the loss prefers another prediction."""

    true_probability: float
    best_prediction: float

    def __str__(self) -> str:
        return "at a true probability of {} the best prediction is {}".format(*_distinct(*self))


class SharedScore(NamedTuple):
    """Two true probabilities that have the same best score, which no link can tell apart."""

    low: float
    high: float
    score: float

    def __str__(self) -> str:
        pair = f"{self.low:.4f} and {self.high:.4f}"
        return f"true probabilities of {pair} share the best score {round(self.score, 4) + 0.0:g}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Properness:
    """What `properness` found. Print it for a report; it is true if the loss is proper.

    Attributes:
        proper: Predicting the true probability minimises the risk, under the given link.
        strictly_proper: No other prediction does.
        recoverable: No score is best for two true probabilities, so some link undoes the loss.
        witness: Where it is not proper, if it is not and is free of NaN.
        shared: Where it is not recoverable, likewise.
        nan: Where the loss is NaN among the scores judged, which fails all three verdicts.
        notes: Anything else that bears on the verdicts.
        grid: The probabilities p at which it was judged. Each array below has one entry for each.
        scores: The score that the link reads as p.
        positive_loss: l+ at that score.
        negative_loss: l- at that score.
        positive_side: `-l+'(p) / (1 - p)`.
        negative_side: `l-'(p) / p`. In a proper loss both sides are the weight function.
        best_scores: The score that minimises the risk where p is true. It may be infinite.
    """

    proper: bool
    strictly_proper: bool
    recoverable: bool
    witness: Misprediction | None
    shared: SharedScore | None
    nan: str | None
    notes: tuple[str, ...]
    grid: Floats
    scores: Floats
    positive_loss: Floats
    negative_loss: Floats
    positive_side: Floats
    negative_side: Floats
    best_scores: Floats

    def __bool__(self) -> bool:
        return self.proper

    def __repr__(self) -> str:
        def verdict(name: str, holds: bool, reason: object = None) -> str:
            return f"{name}: {'yes' if holds else 'no'}{f'; {reason}' if reason else ''}"

        lines = [
            verdict("proper", self.proper, self.witness),
            verdict("strictly proper", self.strictly_proper),
            verdict("recoverable", self.recoverable, self.shared),
            self.nan,
            *self.notes,
            f"Numerical evidence at {len(self.grid):,} true probabilities from {self.grid[0]:g} "
            f"to {self.grid[-1]:g}, not a proof.",
        ]
        return "\n".join(filter(None, lines))


class _Link:
    """A map from scores to probabilities, with its slope and its inverse."""

    def __init__(self, probability: Probability) -> None:
        def call(v: Array) -> Array:
            name = "probability"
            return _calling.checked_call(name, probability, v, shape=v.shape, form=_LINK_FORM)

        def with_slope(scores: Array) -> tuple[Array, Array]:
            values, pull_back = jax.vjp(call, scores)
            return values, pull_back(jnp.ones_like(values))[0]

        self.at = _calling.compiled(with_slope, (), rows=1024)

    def scores(self, probabilities: Floats) -> Floats:
        """The score of each probability, or NaN where the link never gives it."""
        values = self.at(SCORES)[0]
        scores, values = SCORES[np.isfinite(values)], values[np.isfinite(values)]
        sign = np.sign(values[-1] - values[0]) if len(values) else 0
        rising = np.maximum.accumulate(sign * values)
        if sign == 0 or (rising - sign * values > 1e-6).any():
            raise InputError(
                "`probability` must rise with the score, or fall with it, as the sigmoid does. "
                "`verify.recover_probability(loss)` gives the loss's own."
            )
        above = np.searchsorted(rising, sign * probabilities)
        reached = (above > 0) & (above < len(scores))
        above = np.clip(above, 1, len(scores) - 1)
        _, found = bisect(
            lambda v: sign * self.at(v)[0] >= sign * probabilities, scores[above - 1], scores[above]
        )
        return np.where(reached, found, np.nan)


def _beaten(loss: BinaryLoss, values: Floats, best: Minimisers) -> Flags:
    """Where another score has less risk than the truth. Slopes miss jumps and distant minima."""
    terms = values * np.stack([1 - _GRID, _GRID], axis=1)
    usual = values[(np.abs(_GRID - 0.5) < 0.4) & np.isfinite(values).all(axis=1)]
    spread = np.ptp(usual, axis=0).sum() if len(usual) else 0
    allowed = 1e-7 * spread + 64 * loss.eps * (spread + np.abs(terms).sum(axis=1))
    return loss.true_gradient & (terms.sum(axis=1) - best.risks > allowed)


def _misprediction(wrong: Flags, predictions: Floats) -> Misprediction:
    """The largest miss, at a round probability if one will do."""
    misses = np.where(wrong, np.nan_to_num(np.abs(predictions - _GRID)), -1)
    rounded = np.where(np.isin(_GRID, _PERCENTS), misses, -1)
    worst = np.argmax(np.round(rounded if rounded.max() > misses.max() / 2 else misses, 10))
    return Misprediction(float(_GRID[worst]), float(predictions[worst]))


def _shared_score(best_scores: Floats, unread: Flags) -> SharedScore:
    """The two ends of the widest range of probabilities with one best score."""
    same = np.isclose(best_scores[1:], best_scores[:-1], rtol=1e-5, atol=1e-9)
    joined = unread[1:] & unread[:-1]
    joined = joined & same if (joined & same).any() else joined
    spans = runs(joined)
    low, high = spans[np.argmax(np.round(np.diff(_GRID[spans]), 10))]
    return SharedScore(float(_GRID[low]), float(_GRID[high]), float(best_scores[low]))


def _notes(loss: BinaryLoss, has_nan: bool) -> tuple[str, ...]:
    notes = []
    if not has_nan and (far := loss.nan_spans()):
        notes.append(f"{far} That is outside the range judged, but training may get there.")
    if loss.eps > _calling.DOUBLE:
        notes.append(_calling.SINGLE_NOTE)
    if not loss.true_gradient:
        notes.append(
            "The loss's gradient is not that of its values, as after `stop_gradient`. "
            "The verdicts follow the gradient, as training does."
        )
    if loss.finite.any() and (np.ptp(loss.values[loss.finite], axis=0) == 0).tolist() == [1, 0]:
        notes.append("The loss is constant at label 0. If it wants -1, pass it `2 * labels - 1`.")
    return tuple(notes)


def _judge(loss: BinaryLoss, link: _Link) -> Properness:
    log_odds = special.logit(_GRID)
    best, scores = loss.minimisers(log_odds), link.scores(_GRID)
    reached = ~np.isnan(scores)
    if not reached.any():
        raise InputError(f"`probability` gives no value between 0 and 1. {_LINK_FORM}.")
    values, slopes = (np.where(reached[:, None], part, np.nan) for part in loss.at(scores))
    _, link_slopes = link.at(scores)
    positive = -slopes[:, 1] / link_slopes / (1 - _GRID)
    negative = slopes[:, 0] / link_slopes / _GRID

    # The sides' relative difference is the error of the best prediction, in log-odds. The middle
    # term forgives 2e-7 in probability, and so the customary log(p + 1e-7).
    allowed = 1e-5 + 2e-7 / (_GRID * (1 - _GRID)) + loss.noise(log_odds)
    equal = np.abs(positive - negative) <= allowed * np.maximum(np.abs(positive), np.abs(negative))
    holds = (equal & (negative >= 0)) | loss.is_flat(slopes)
    wrong = in_runs(~holds) | _beaten(loss, values, best)
    unread = in_runs(~best.own)

    judged = np.concatenate([scores[reached], best.scores[best.own]])
    nan = loss.nan_spans() if best.blocked.any() else loss.nan_spans(judged.min(), judged.max())
    proper, recoverable = not (nan or wrong.any()), not (nan or unread.any())
    best_scores = np.where(best.endless, np.copysign(np.inf, best.scores), best.scores)
    predictions = link.at(best.scores)[0]
    return Properness(
        proper=proper,
        strictly_proper=proper and recoverable and not in_runs(negative == 0).any(),
        recoverable=recoverable,
        witness=None if nan or proper else _misprediction(wrong, predictions),
        shared=None if nan or recoverable else _shared_score(best_scores, unread),
        nan=nan or None,
        notes=_notes(loss, bool(nan)),
        grid=_GRID.copy(),
        scores=scores,
        positive_loss=values[:, 1],
        negative_loss=values[:, 0],
        positive_side=positive,
        negative_side=negative,
        best_scores=best_scores,
    )


def properness(loss: Loss, *, probability: Probability = _numerics.sigmoid) -> Properness:
    """Whether minimising a binary loss gives true probabilities.

    The loss is proper when `-l+'(p) / (1 - p) = l-'(p) / p >= 0` (Lemma A.1 of Cheng and
    Vasconcelos, 2024), and strictly so when that weight is positive almost everywhere (Lemma A.2).
    A pass is numerical evidence for true probabilities from 1e-4 to 1 - 1e-4, not a proof.

    Args:
        loss: Any elementwise `loss(logits, labels)`, with labels of 0 and 1.
        probability: The monotone map by which its scores are read.

    Examples:
        >>> from jaxreject import losses
        >>> result = properness(losses.binary_focal)
        >>> result.proper, result.recoverable
        (False, True)
        >>> print(result.witness)
        at a true probability of 0.08 the best prediction is 0.29
    """
    with np.errstate(all="ignore"):
        return _judge(BinaryLoss(loss), _Link(probability))


def assert_proper(
    loss: Loss, *, probability: Probability = _numerics.sigmoid, strictly: bool = True
) -> None:
    """For a test suite: raises `AssertionError`, with the report, unless `properness` passes."""
    __tracebackhide__ = True
    result = properness(loss, probability=probability)
    if not (result.strictly_proper if strictly else result.proper):
        raise AssertionError(f"The loss is not {'strictly ' * result.proper}proper.\n{result}")
