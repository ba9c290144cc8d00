"""Whether a multi-class loss is proper: whether a link reads its best scores as the posterior."""

import functools

import jax
import numpy as np
from jax import Array

from jaxreject import _softmax
from jaxreject._errors import InputError
from jaxreject.verify import _calling, _posteriors, _search
from jaxreject.verify._best_scores import BestScores, ClassLoss, best_scores
from jaxreject.verify._binary import Flags
from jaxreject.verify._calling import Floats, Loss, Probability
from jaxreject.verify._multiclass import nearer_the_origin, row
from jaxreject.verify._proper_verdict import (
    KEEP_THE_DIGITS,
    ROUNDED_TO_NAN,
    MispredictedPosterior,
    MulticlassProperness,
    SharedScores,
    settled,
)
from jaxreject.verify._search import Indices

_LEAST_ODDS = 10  # Rounding may narrow the range of a pass, but not to less than this.
_LINK_FORM = "It must map logits [N, outputs] to probabilities [N, classes]"


def class_softmax(num_classes: int, width: int) -> Probability:
    """The default link. Any outputs after the classes' reject or defer."""
    if width < num_classes:
        raise InputError(
            f"A softmax of {width} outputs cannot give the probabilities of {num_classes} classes. "
            "Give `probability`, the map by which this loss's scores are read."
        )
    return lambda logits: _softmax.softmax(logits[..., :num_classes])


def _with_miss(probability: Probability, scores: Array, truths: Array) -> tuple[Array, Array]:
    """The link's predictions, and the gradient of their squared distance from the truths."""

    def call(u: Array) -> Array:
        name = "probability"
        return _calling.checked_call(name, probability, u, shape=truths.shape, form=_LINK_FORM)

    predictions, pull_back = jax.vjp(call, scores)
    return predictions, pull_back(2 * (predictions - truths))[0]


class _Trial:
    """A loss's best scores at many posteriors, and what a link makes of them."""

    def __init__(
        self, loss: ClassLoss, posteriors: Floats, best: BestScores, probability: Probability
    ) -> None:
        shapes = (loss.width,), (loss.num_labels,)
        self._link = _calling.compiled(
            functools.partial(_with_miss, probability), *shapes, rows=128
        )
        self._loss, self.posteriors, self.best = loss, posteriors, best
        self.predictions = self._link(self.best.scores, self.posteriors)[0]

    def _cost_of_the_truth(self, rows: Indices) -> Floats:
        """The extra risk of scores that the link reads as the posterior, less its rounding error.

        Missing the posterior is allowed at a price, which changes nothing where it need not be.
        """
        loss, p, best = self._loss, self.posteriors[rows], self.best.scores[rows]
        starts = np.concatenate([np.zeros_like(best), nearer_the_origin(best), best])
        truths, price = np.tile(p, (3, 1)), 10 * (loss.swing or 1)

        def objective(scores: Floats, problems: Indices) -> tuple[Floats, Floats]:
            truth = truths[problems]
            (values, slopes), (read, pull) = loss.at(scores, truth), self._link(scores, truth)
            totals = (truth * values + price * (read - truth) ** 2).sum(axis=1)
            slopes = slopes + price * pull
            return np.where(np.isfinite(totals + slopes.sum(axis=1)), totals, np.inf), slopes

        starts += 0.01 * np.random.default_rng(0).normal(size=starts.shape)
        found = _search.minimise(objective, starts, rounds=400, eps=loss.eps)
        totals = objective(found, np.arange(len(found)))[0] - loss.risk_errors(truths, found)
        least = self.best.risks[rows] + loss.risk_errors(p, best)
        return (totals.reshape(3, -1).min(axis=0) - least) / (loss.swing or 1)

    def mispredicted(self) -> tuple[Flags, Flags]:
        """Where the link surely misses the posterior, and where it may."""
        p, best = self.posteriors, self.best
        allowed = 1e-6 + 1e-5 * p + 10 * best.errors[:, None]
        wrong = best.own & ~(np.abs(self.predictions - p) <= allowed).all(axis=1)
        doubtful = np.zeros_like(wrong)
        if best.unread.any() and not wrong.any():  # One of several best scores may give it.
            # Where a loss reads nothing back, which gradients saturate varies by processor.
            by_value = best.unread | (not best.own.any())
            costs = self._cost_of_the_truth(np.flatnonzero(by_value))
            wrong[by_value] = costs > 1e-4
            doubtful[by_value] = costs > 1e-7 + 100 * self._loss.eps
        return wrong, doubtful & best.unread

    def witness(self, wrong: Flags) -> MispredictedPosterior:
        misses = np.nan_to_num(np.abs(self.predictions - self.posteriors)).max(axis=1)
        k = np.argmax(np.where(wrong, misses, -1))
        return MispredictedPosterior(self.posteriors[k], self.predictions[k], self.best.scores[k])

    def shared(self) -> SharedScores | None:
        """The two most distant unread posteriors, if any, that have the same best scores."""
        loss, unread = self._loss, self.best.unread
        if not unread.any():
            return None
        p, scores, least = (x[unread] for x in (self.posteriors, self.best.scores, self.best.risks))
        slack = 1e-9 * loss.swing + 2 * loss.risk_errors(p, scores)
        tied = loss.measured.at(scores)[0] @ p.T <= least + slack
        distances = np.where(tied, np.abs(p[:, None] - p).sum(axis=2), 0)
        first, second = np.unravel_index(np.argmax(distances), distances.shape)
        return SharedScores(p[first], p[second], scores[first]) if distances.any() else None


def _judge(loss: ClassLoss, trial: _Trial) -> MulticlassProperness:
    p, best = trial.posteriors, trial.best
    judged, witness, shared, notes = np.ones(len(p), bool), None, None, []
    if loss.nan_scores is not None and loss.is_broken:
        is_rounded = loss.measured.rounds_to_nan(loss.nan_scores[None])
        verdicts = settled(None, None) if is_rounded else settled(False, False)
        notes += [ROUNDED_TO_NAN] if is_rounded else []
    elif best.unbounded:
        verdicts = settled(False, False)
    else:
        (wrong, doubtful), shared = trial.mispredicted(), trial.shared()
        witness = trial.witness(wrong) if wrong.any() else None
        odds = p.max(axis=1) / p.min(axis=1)
        reach = np.min(odds[~best.own & ~best.unread], initial=np.inf)
        is_wide = odds[odds < reach].max(initial=1) >= _LEAST_ODDS
        verdicts = settled(
            False if witness else True if is_wide and not doubtful.any() else None,
            False if shared else True if is_wide and not best.unread.any() else None,
        )
        if (unsettled := (doubtful & (not witness)) | (best.unread & (not shared))).any():
            notes.append(
                f"At {row(p[unsettled][0], 'the posterior')} the gradients do not give the "
                "posterior back, but the search found no witness that stands above its own error."
            )
        if reach < np.inf and not (witness and shared):
            judged = (odds < reach) | (not is_wide)
            notes.append(
                f"From odds of {reach:,.4g} to 1 between two classes, rounding error in the "
                f"gradients hides the posterior. {KEEP_THE_DIGITS}"
            )
    notes += loss.notes(best.unbounded, "count it in `num_outputs`, and not in `num_classes`")
    return MulticlassProperness(
        **verdicts,
        witness=witness,
        shared=shared,
        nan=loss.nan_sentence() if loss.is_broken else None,
        notes=tuple(notes),
        posteriors=p[judged],
        best_scores=best.scores[judged],
        predictions=trial.predictions[judged],
    )


def class_properness(
    loss: Loss, num_classes: int, width: int, *links: Probability
) -> list[MulticlassProperness]:
    """The verdicts under each link."""
    with np.errstate(all="ignore"):
        measured, p = ClassLoss(loss, width, num_classes), _posteriors.for_properness(num_classes)
        best = best_scores(measured, p)
        return [_judge(measured, _Trial(measured, p, best, link)) for link in links]
