"""The least risk of a multi-class loss, over all scores and over those that pick a wrong class.

Notation: u is a row of scores and w a row of weights on the labels, such as a posterior. The risk
is the sum over y of w_y base(u, y).
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject._errors import InputError
from jaxreject.verify import _calling, _search
from jaxreject.verify._calling import Floats, Loss
from jaxreject.verify._search import Indices

USUAL = 5.0  # No sound formula is NaN at scores smaller than this.
_FARTHEST = 1e4
_WIDEST = 32
_FREE = -1


def _losses_and_gradient(base: Loss, scores: Array, weights: Array) -> tuple[Array, Array]:
    rows, width = scores.shape
    labels = jnp.tile(jnp.arange(width, dtype=jnp.int32), rows)

    def call(scores: Array) -> Array:
        logits, form = jnp.repeat(scores, width, axis=0), _calling.BASE_FORM
        values = _calling.checked_call("base", base, logits, labels, shape=labels.shape, form=form)
        return values.reshape(rows, width)

    values, pull_back = jax.vjp(call, scores)
    return values, pull_back(weights)[0]


def _to_scores(points: Floats, tops: Indices) -> Floats:
    """Scores in which entry `tops` is largest: each other lies a square below it."""
    is_top = np.arange(points.shape[1]) == tops[:, None]
    top = np.take_along_axis(points, tops[:, None], axis=1)
    return np.where(is_top | (tops[:, None] == _FREE), points, top - points**2)


def _to_points(scores: Floats, tops: Indices) -> Floats:
    """The inverse of `_to_scores`, once `tops` is raised to the largest score."""
    is_top = np.arange(scores.shape[1]) == tops[:, None]
    top = scores.max(axis=1, keepdims=True)
    # An exact tie is a stationary point of the squares, which no search would leave.
    below = np.sqrt(top - scores + 1e-3 * np.ptp(scores, axis=1, keepdims=True))
    return np.where(tops[:, None] == _FREE, scores, np.where(is_top, top, below))


def _swapped_to_top(scores: Floats, tops: Indices) -> Floats:
    rows, swapped = np.arange(len(scores)), scores.copy()
    swapped[rows, scores.argmax(axis=1)] = scores[rows, tops]
    swapped[rows, tops] = scores.max(axis=1)
    return swapped


class Gaps(NamedTuple):
    """For each row of weights and its wrong class, what picking that class costs."""

    gaps: Floats
    least_risks: Floats
    wrong_scores: Floats  # The best scores in which the wrong class is largest, or tied for it.
    unbounded: bool


class BaseLoss:
    """A compiled multi-class loss. It remembers the smallest scores at which it gave NaN."""

    def __init__(self, base: Loss, width: int) -> None:
        if width > _WIDEST:
            raise InputError(
                f"`num_classes` must be at most {_WIDEST}, as the search grows with its cube; got "
                f"{width}. Verify the same formula on fewer: the known failures show with 3."
            )
        self.width = width
        self.nan_scores: Floats | None = None
        self._nan_in_values = False
        self._rng = np.random.default_rng(0)
        function = functools.partial(_losses_and_gradient, base)
        rows = int(np.clip(8192 // width**2, 16, 256))
        self._call = _calling.compiled(function, (width,), (width,), rows=rows)

        probes = self._rng.uniform(-1, 1, (256, width)) * self._rng.uniform(0, USUAL, (256, 1))
        weights = self._rng.dirichlet(np.ones(width), len(probes))
        direction = self._rng.uniform(-1, 1, probes.shape)

        def along(steps: Floats) -> tuple[Floats, Floats]:
            values, gradients = self.at(probes / 2 + steps[:, None] * direction, weights)
            return (values * weights).sum(axis=1), (gradients * direction).sum(axis=1)

        self.eps, true_gradient = _calling.quality("base", along, self._rng.uniform(-1, 1, 256))
        if not true_gradient and self.nan_scores is None:
            raise InputError(
                "`base` has a gradient that is not that of its values, so training with it "
                "minimises no risk. Verify it without `stop_gradient`."
            )
        values, rolled = (self.at(np.roll(probes, k, axis=1), weights)[0] for k in (0, 1))
        self.is_symmetric = np.allclose(np.roll(values, 1, axis=1), rolled, rtol=1e-5, atol=0)
        if not np.isfinite(values).all(axis=1).any() and self.nan_scores is None:
            raise InputError("`base` is infinite at ordinary scores. Check its formula.")

    def at(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The loss at every label, and the gradient of the risk."""
        values, gradients = self._call(scores, weights)
        sizes = np.abs(scores).max(axis=1)
        nan = np.isnan(values) | (np.isnan(gradients) & np.isfinite(values).all(1, keepdims=True))
        known = _FARTHEST if self.nan_scores is None else np.abs(self.nan_scores).max()
        if nan.any() and (smaller := nan.any(axis=1) & (sizes < known)).any():
            k = np.argmin(np.where(smaller, sizes, np.inf))
            self.nan_scores, self._nan_in_values = scores[k], bool(np.isnan(values[k]).any())
        return values, gradients

    @property
    def is_broken(self) -> bool:
        return self.nan_scores is not None and bool(np.abs(self.nan_scores).max() <= USUAL)

    def nan_sentence(self) -> str:
        what = "loss" if self._nan_in_values else "gradient"
        return "" if self.nan_scores is None else f"The {what} is NaN at {row(self.nan_scores)}."

    def _descend(self, weights: Floats, starts: Floats, tops: Indices) -> Floats:
        """The scores that a search from each start ends at, with `tops` kept largest."""

        def objective(points: Floats, problems: Indices) -> tuple[Floats, Floats]:
            top, w = tops[problems], weights[problems]
            scores = _to_scores(points, top)
            values, slopes = self.at(scores, w)
            risks, is_top = (values * w).sum(axis=1), np.arange(self.width) == top[:, None]
            chained = np.where(is_top, slopes.sum(axis=1, keepdims=True), -2 * points * slopes)
            usable = np.isfinite(risks + slopes.sum(axis=1)) & (np.abs(scores).max(1) < _FARTHEST)
            return np.where(usable, risks, np.inf), np.where(top[:, None] == _FREE, slopes, chained)

        rounds = min(200 + 60 * self.width, 1000)
        points = _search.minimise(objective, _to_points(starts, tops), rounds=rounds, eps=self.eps)
        return _to_scores(points, tops)

    def _compare(self, weights: Floats, wrong: Indices, pool: Floats) -> tuple[Gaps, Floats]:
        """The gaps and the best scores, with every score found open to every row of weights."""
        values, _ = self.at(pool, np.zeros_like(pool))
        usable = np.isfinite(values.sum(axis=1))
        risks = np.where(usable, weights @ np.where(usable[:, None], values, 0).T, np.inf)
        picks_wrong = (pool == pool.max(axis=1, keepdims=True)).T[wrong]
        wrong_risks = np.where(picks_wrong, risks, np.inf)
        least, best = risks.min(axis=1), pool[risks.argmin(axis=1)]
        # A bounded risk has levelled off by the time that a search reaches the edge.
        start, half = ((self.at(k * best, weights)[0] * weights).sum(axis=1) for k in (0.01, 0.5))
        falling = (np.abs(best).max(axis=1) > _FARTHEST / 2) & (half - least > 0.1 * (start - half))
        falling &= half - least > 1e-3 * np.abs(least)
        gaps = wrong_risks.min(axis=1) - least
        return Gaps(gaps, least, pool[wrong_risks.argmin(axis=1)], bool(falling.any())), best

    def gaps(self, weights: Floats, wrong: Indices) -> Gaps:
        """The extra risk of making class `wrong` largest, or tied for it, in each row."""
        free, likeliest = np.full_like(wrong, _FREE), weights.argmax(axis=1)

        def search(*starts: tuple[Floats, Indices]) -> Floats:
            scores, tops = (np.concatenate(parts) for parts in zip(*starts, strict=True))
            scores = scores + 0.01 * self._rng.normal(size=scores.shape)
            found = self._descend(np.tile(weights, (len(starts), 1)), scores, tops)
            # A search can stall on a plateau with the right scores on the wrong classes.
            swaps = [_swapped_to_top(found, np.tile(k, len(starts))) for k in (wrong, likeliest)]
            return np.concatenate([found, *swaps])

        ranks = weights.argsort(axis=1).argsort(axis=1) / (self.width - 1)
        ordered, scattered = 4 * ranks - 2, self._rng.normal(size=weights.shape)
        starts = (np.zeros_like(weights), ordered, scattered)
        pool = search(*((start, tops) for start in starts for tops in (free, wrong)))
        found, best = self._compare(weights, wrong, pool)

        # Again from the best so far, and from nearer the origin, where a plateau has a slope.
        pairs = [(best, free), (found.wrong_scores, wrong), (best, wrong)]
        near = [(u * 3 / np.abs(u).max(1, keepdims=True).clip(3), tops) for u, tops in pairs]
        pool = np.concatenate([best, found.wrong_scores, search(*pairs[:2], *near)])
        return self._compare(weights, wrong, pool)[0]


def row(numbers: Floats, name: str = "scores") -> str:
    """A row of numbers as they appear in a sentence."""
    return f"{name} ({', '.join(f'{round(x, 4) + 0.0:.4g}' for x in numbers)})"
