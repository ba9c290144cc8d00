"""Whether a binary loss is proper (Lemmas A.1 and A.2 of Cheng and Vasconcelos, 2024)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxreject._errors import InputError
from jaxreject.verify import _calling
from jaxreject.verify._binary import SCORES, BinaryLoss, Flags, Minimisers, bisect, in_runs, runs
from jaxreject.verify._calling import Floats, Probability
from jaxreject.verify._convexity import is_convex
from jaxreject.verify._proper_verdict import (
    KEEP_THE_DIGITS,
    ROUNDED_TO_NAN,
    Misprediction,
    Properness,
    SharedScore,
    settled,
)

_LEAST = 1e-4
_PERCENTS = np.arange(1, 100) / 100
_GRID = np.union1d(special.expit(np.linspace(-1, 1, 924) * special.logit(_LEAST)), _PERCENTS)
_WEIGHTS = np.stack([1 - _GRID, _GRID], axis=1)
_LINK_FORM = "It must map an array of scores to probabilities of the same shape"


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


def _lead(loss: BinaryLoss, values: Floats, best: Minimisers) -> Floats:
    """How far another score's risk is under the truth's. Slopes miss jumps and distant minima."""
    terms = values * _WEIGHTS
    usual = values[(np.abs(_GRID - 0.5) < 0.4) & np.isfinite(values).all(axis=1)]
    spread = np.ptp(usual, axis=0).sum() if len(usual) else 0
    allowed = 1e-7 * spread + 64 * loss.eps * (spread + np.abs(terms).sum(axis=1))
    return loss.true_gradient * (terms.sum(axis=1) - best.risks - allowed)


class _Failures(NamedTuple):
    """The true probabilities at which a check fails, and those where rounding cannot explain it."""

    seen: Flags
    sure: Flags

    @property
    def holds(self) -> bool | None:
        return False if self.sure.any() else None if self.seen.any() else True


def _failures(seen: Flags, survives: Callable[[], Flags]) -> _Failures:
    """Rounding is measured only after a failure, as that compiles the loss again."""
    return _Failures(seen, seen & survives() if seen.any() else seen)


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


def _doubt(*checks: _Failures) -> str:
    hidden = np.any([check.seen for check in checks if check.holds is None], axis=0)
    spans = _GRID[runs(hidden) - np.array([0, 1])]
    low, high = spans[spans[:, 0] < 0.5], spans[spans[:, 0] >= 0.5]
    where = " and ".join(f"from {x.min():.4g} to {x.max():.4g}" for x in (low, high) if len(x))
    return (
        f"At true probabilities {where}, rounding error is as large as what the check looks for. "
        f"{KEEP_THE_DIGITS}"
    )


def judge(loss: BinaryLoss, probability: Probability) -> Properness:
    link, log_odds = _Link(probability), special.logit(_GRID)
    best, scores = loss.minimisers(log_odds), link.scores(_GRID)
    reached = ~np.isnan(scores)
    if not reached.any():
        raise InputError(f"`probability` gives no value between 0 and 1. {_LINK_FORM}.")
    values, slopes = (np.where(reached[:, None], part, np.nan) for part in loss.at(scores))
    to_sides = np.array([1, -1]) / link.at(scores)[1][:, None] / _WEIGHTS[:, ::-1]
    negative, positive = (slopes * to_sides).T

    # The sides' relative difference is the error of the best prediction, in log-odds. The middle
    # term forgives 2e-7 in probability, and so the customary log(p + 1e-7).
    allowed = 1e-5 + 2e-7 / (_GRID * (1 - _GRID)) + loss.noise(log_odds)
    unequal = np.abs(positive - negative) - allowed * np.maximum(np.abs(positive), np.abs(negative))
    holds = ((unequal <= 0) & (negative >= 0)) | loss.is_flat(slopes)
    lead = _lead(loss, values, best)

    def surely_wrong() -> Flags:
        value_errors, slope_errors = loss.measured.errors(scores)
        blur = np.abs(slope_errors * to_sides).sum(axis=1)
        value_blur = ((value_errors + loss.measured.errors(best.scores)[0]) * _WEIGHTS).sum(axis=1)
        return in_runs(~reached | (unequal > blur) | (negative < -blur)) | (lead > value_blur)

    wrong = _failures(in_runs(~holds) | (lead > 0), surely_wrong)
    unread = _failures(
        in_runs(~best.own), lambda: in_runs(~best.own & loss.surely_shared(best.scores))
    )
    weightless = _failures(
        in_runs(negative == 0), lambda: in_runs(loss.measured.errors(scores)[1].sum(axis=1) == 0)
    )

    judged = np.concatenate([scores[reached], best.scores[best.own]])
    nan = loss.nan_spans() if best.blocked.any() else loss.nan_spans(judged.min(), judged.max())
    notes = _notes(loss, bool(nan))
    if broken := bool(nan) and not loss.rounds_to_nan():
        verdicts = settled(False, False)
    else:
        proper, recoverable = (None if nan and x.holds else x.holds for x in (wrong, unread))
        verdicts = settled(proper, recoverable, weightless.holds)
    if verdicts["undecided"]:
        notes = (ROUNDED_TO_NAN if nan else _doubt(wrong, unread, weightless), *notes)
    best_scores = np.where(best.endless, np.copysign(np.inf, best.scores), best.scores)
    refuted, is_shared = (not broken and check.sure.any() for check in (wrong, unread))
    return Properness(
        **verdicts,
        convex=not broken and is_convex(loss, judged),
        witness=_misprediction(wrong.sure, link.at(best.scores)[0]) if refuted else None,
        shared=_shared_score(best_scores, unread.sure) if is_shared else None,
        nan=nan or None,
        notes=notes,
        grid=_GRID.copy(),
        scores=scores,
        positive_loss=values[:, 1],
        negative_loss=values[:, 0],
        positive_side=positive,
        negative_side=negative,
        best_scores=best_scores,
    )
