"""The scores that minimise a multi-class risk, and what their gradients say of the posterior.

A search by values finds the global minimum, but stops where an unlikely class adds less to the risk
than rounding does. From there the scores move on until the gradients' null vector is the posterior,
which keeps its digits at any size.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreject.verify import _null_vector
from jaxreject.verify._binary import Flags
from jaxreject.verify._calling import Floats, Loss
from jaxreject.verify._multiclass import BaseLoss, Gaps, largest, nearer_the_origin
from jaxreject.verify._rounding import Measured, largest_change

CLOSE = 1e-3  # The relative error within which a posterior counts as read back.
_DAMPINGS = np.array([1e-8, 1e-4, 3e-3, 3e-2, 0.3])[:, None, None]
_MOST_STEPS = 24


def _sizes(misses: Floats) -> Floats:
    return np.nan_to_num(np.sqrt((misses**2).sum(axis=-1)), nan=np.inf)


def _reach(scores: Floats) -> Floats:
    return 1 + np.abs(scores).max(axis=1, keepdims=True)


class Reading(NamedTuple):
    """What the gradients at some scores say."""

    errors: Floats  # The rounding error of their null vector.
    clear: Flags  # No second null vector is within rounding error.
    exact: Flags  # Some output's gradients are 0, and not by rounding.
    sound: Flags  # The largest gradients keep their digits.


class ClassLoss(BaseLoss):
    """A multi-class loss with the gradient of each label apart."""

    _NAME = "loss"

    def _compiled(self, base: Loss, rows: int) -> Callable[..., tuple[Floats, Floats]]:
        function = functools.partial(_null_vector.losses_and_gradients, base, self.num_labels)
        self.measured = Measured(function, (self.width,), rows=rows)

        def call(scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
            values, gradients = self.measured.at(scores)
            return values, np.einsum("nk,nkm->nm", weights, gradients)

        return call

    def _equations(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """The losses, their gradients and the unit of each equation. NaN counts for nothing."""
        values, gradients = self.measured.at(scores)
        nudged = self.measured.at(scores + _null_vector.nudge(self.width))[1]
        gradients, nudged = (np.where(np.isfinite(x), x, 0) for x in (gradients, nudged))
        return values, gradients, _null_vector.equation_sizes(gradients, nudged, weights)

    def _trust(self, errors: Floats, sizes: Floats, weights: Floats) -> Floats:
        """The weight of each equation. One that rounding spoils gives way to the others."""
        blur = (weights[..., None] * errors).sum(axis=1, keepdims=True) / sizes
        return 1 / (1 + blur / (1e3 * self.eps))

    def _misses(self, posteriors: Floats, trust: Floats, tries: Floats) -> Floats:
        """For each set of scores, the null vector's relative error and then each equation's."""
        p, trust = (np.concatenate([x] * len(tries)) for x in (posteriors, trust))
        values, gradients, sizes = self._equations(np.concatenate(tries), p)
        equations = trust * gradients / sizes
        read = _null_vector.null_vector(equations, _null_vector.least_loss(values))
        # Like a log, but that a least-squares solution may be negative.
        relative = np.arcsinh(100 * read / p) - np.arcsinh(100)
        misses = np.concatenate([relative, np.einsum("nk,nkm->nm", p, equations)], axis=1)
        misses[~np.isfinite(values).all(axis=1)] = np.nan
        return misses.reshape(*tries.shape[:2], -1)

    def _linearised(self, posteriors: Floats, scores: Floats) -> tuple[Floats, Floats, Floats]:
        """The equations' trust, the misses, and their change over a step of `_reach`."""
        errors, sizes = self.measured.errors(scores)[1], self._equations(scores, posteriors)[2]
        trust, share = self._trust(errors, sizes, posteriors), 0.1 * self.eps**0.25
        steps = share * _reach(scores) * np.eye(self.width + 1, self.width, -1)[:, None]
        here, *around = self._misses(posteriors, trust, scores + steps)
        return trust, here, np.nan_to_num((np.array(around) - here) / share).transpose(1, 2, 0)

    def _step(self, posteriors: Floats, scores: Floats) -> tuple[Floats, Floats, Floats]:
        """One of Levenberg and Marquardt's: the new scores, and the misses before and after."""
        trust, here, slopes = self._linearised(posteriors, scores)
        left, gains, right = np.linalg.svd(slopes, full_matrices=False)
        pulls = np.einsum("nis,ni->ns", left, here) * gains
        pulls = np.nan_to_num(pulls / (gains**2 + (_DAMPINGS * gains[:, :1]) ** 2))
        steps = np.einsum("dns,nsm->dnm", pulls, right)
        tries = scores - _reach(scores) * steps / np.abs(steps).max(axis=2, keepdims=True).clip(1)
        after = _sizes(self._misses(posteriors, trust, tries))
        return tries[after.argmin(axis=0), np.arange(len(scores))], _sizes(here), after.min(axis=0)

    def is_stuck(self, posteriors: Floats, scores: Floats) -> Flags:
        """Whether there is a direction in which no change of scores moves the null vector."""
        slopes = self._linearised(posteriors, scores)[2][:, : self.num_labels]
        return (np.linalg.svd(slopes, compute_uv=False) > 0.03).sum(axis=1) < self.num_labels - 1

    def polished(self, posteriors: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """The scores moved until they give the posteriors back, and the relative error left."""
        scores, misses = scores.copy(), np.full(len(scores), np.inf)
        live = np.arange(len(scores))
        for _ in range(_MOST_STEPS):
            if not len(live):
                break
            tried, before, after = self._step(posteriors[live], scores[live])
            better = after < 0.99 * before
            scores[live[better]], misses[live] = tried[better], np.where(better, after, before)
            live = live[better & (after > 1e-7 + 10 * self.eps)]
        return scores, misses

    def read(self, scores: Floats) -> Reading:
        evenly = np.full((len(scores), self.num_labels), 1 / self.num_labels)
        values, gradients, sizes = self._equations(scores, evenly)
        runs, start = self.measured.shaken(scores)[1], _null_vector.least_loss(values)
        errors = largest_change(runs, self.measured.at(scores)[1])
        scale = self._trust(errors, sizes, evenly) / sizes
        plain, *others = (
            _null_vector.null_vector(np.nan_to_num(scale * x), start) for x in (gradients, *runs)
        )
        gains = np.linalg.svd(_null_vector.centred(scale * gradients), compute_uv=False)
        least = gains[:, self.num_labels - 2] if self.width >= self.num_labels - 1 else 0
        size = np.abs(gradients).max(axis=(1, 2))
        return Reading(
            largest_change(np.array(others), plain),
            clear=least > 100 * np.nan_to_num(scale * errors).max(axis=(1, 2)) + 100 * self.eps,
            exact=(np.abs(gradients) + errors == 0).all(axis=1).any(axis=1),
            sound=errors.max(axis=(1, 2)) <= CLOSE * size,
        )

    def risk_errors(self, posteriors: Floats, scores: Floats) -> Floats:
        values, errors = self.measured.at(scores)[0], self.measured.errors(scores)[0]
        return (posteriors * (errors + 4 * self.eps * np.abs(values))).sum(axis=1)


class BestScores(NamedTuple):
    """For each posterior, scores that minimise its risk. Some are neither `own` nor `unread`."""

    scores: Floats
    risks: Floats
    own: Flags  # The gradients there give the posterior back, so no other shares them.
    errors: Floats  # Where they do, the relative error with which they do.
    unread: Flags  # No best scores give it back, and rounding is not the reason.
    unbounded: bool


def _least_values(loss: ClassLoss, posteriors: Floats, noise: Floats) -> Gaps:
    def search(*starts: Floats) -> Floats:
        return loss.minimisers(np.tile(posteriors, (len(starts), 1)), np.concatenate(starts))

    def best_of(*pools: Floats) -> Gaps:
        pool = np.concatenate(pools)
        return loss.compare(posteriors, np.zeros(len(posteriors), np.intp), pool, largest(pool))

    # Also scores far and wide, for a distant minimum or a loss with no slope to follow.
    scores = best_of(search(0.01 * noise[0], noise[1]), 3 * noise[2], 10 * noise[3]).best_scores
    return best_of(scores, search(scores, nearer_the_origin(scores)))


def _is_blind(loss: ClassLoss, posteriors: Floats, scores: Floats, reads_any: bool) -> Flags:
    """Whether the gradients keep their digits, and yet do not follow the posterior."""
    reading = loss.read(scores)
    single = reading.clear & (reading.errors <= CLOSE * posteriors).all(axis=1)
    # Rounding merges labels only in the tails. A loss that reads nothing back does so itself.
    several = reading.sound & ~reading.clear & (reading.exact | (not reads_any))
    return several | (single & loss.is_stuck(posteriors, scores))


def best_scores(loss: ClassLoss, posteriors: Floats) -> BestScores:
    size = len(posteriors)
    noise = np.random.default_rng(0).normal(size=(4, size, loss.width))
    found = _least_values(loss, posteriors, noise)
    scores, errors = found.best_scores.copy(), np.full(size, np.inf)
    if found.unbounded or loss.is_broken:
        none = np.zeros(size, bool)
        return BestScores(scores, found.least_risks, none, errors, none, found.unbounded)

    worst = found.least_risks + loss.risk_errors(posteriors, scores) + 1e-7 * loss.swing
    unread, stops = np.ones(size, bool), None
    for starts in (found.best_scores, nearer_the_origin(found.best_scores) / 3):
        if not len(left := np.flatnonzero(errors > CLOSE)):
            break
        p = posteriors[left]
        ends, misses = loss.polished(p, starts[left])
        stops, reading = ends if stops is None else stops, loss.read(ends)
        is_least = loss.risks(p, ends) - loss.risk_errors(p, ends) <= worst[left]
        unread[left] &= ~is_least | (misses > 30 * CLOSE)
        blur = misses + (reading.errors / p).max(axis=1)
        is_own = is_least & reading.clear & (blur <= CLOSE)
        scores[left[is_own]], errors[left[is_own]] = ends[is_own], blur[is_own]

    own = errors <= CLOSE
    # Off any kink, and also farther out, where the attempt might have gone on.
    for stretch in (1, 1.5):
        if stops is not None and unread.any():
            around = (stretch * stops + 1e-3 * noise[0])[unread]
            unread[unread] = _is_blind(loss, posteriors[unread], around, bool(own.any()))
    return BestScores(scores, found.least_risks, own, errors, unread, False)
