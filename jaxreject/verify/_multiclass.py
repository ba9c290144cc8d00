"""The least risk of a multi-class loss, over all scores and over those that give a wrong action.

Notation: u is a row of scores and w a row of weights on the labels, such as a posterior. The risk
is the sum over y of w_y base(u, y).
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject import _checks
from jaxreject._errors import InputError, Note
from jaxreject.problems import PlainDecoder
from jaxreject.verify._evaluation import (
    DOUBLE,
    FLOAT32_NOTE,
    MULTICLASS_FORM,
    PROBE_ROWS,
    Flags,
    Floats,
    Indices,
    Loss,
    batch_dependence,
    check_batch,
    checked_call,
    compiled,
    format_row,
    measure_precision,
    proportional,
)

_MOST_TRIALS = 40

USUAL = 5.0  # No sound formula is NaN at scores smaller than this.
_FARTHEST = 1e4
WIDEST = 32
_MOST_LABELS = 128
_FREE = -1


def _dot(a: Floats, b: Floats) -> Floats:
    return np.einsum("ni,ni->n", a, b)


def _updated(inverse: Floats, step: Floats, change: Floats) -> Floats:
    """The BFGS update of each inverse Hessian."""
    curvature = _dot(step, change)[:, None]
    pulled = np.einsum("nij,nj->ni", inverse, change) / curvature
    half = step * (1 + _dot(change, pulled)[:, None]) / (2 * curvature) - pulled
    outer = half[:, :, None] * step[:, None, :]
    return inverse + outer + outer.transpose(0, 2, 1)


def minimise(
    objective: Callable[[Floats, Indices], tuple[Floats, Floats]],
    starts: Floats,
    *,
    rounds: int,
    eps: float,
) -> Floats:
    """A local minimiser from each row of `starts`, whatever the objective's scale.

    This is BFGS with a weak Wolfe line search, which also converges on kinks, where smoothing would
    hide the ties that make a hinge inconsistent. SciPy's minimisers take one problem at a time, and
    would need minutes. Each problem here has its own line search, so a round costs one evaluation.

    Args:
        objective: From points and the indices of their problems to values and gradients. A value
            of infinity marks a point to stay away from.
        starts: `[problems, dimensions]`.
        rounds: The most evaluations of each problem.
        eps: The relative precision of the values.
    """
    size, dimensions = starts.shape
    points = starts.copy()
    values, gradients = objective(points, np.arange(size))
    first = values.copy()
    norms = np.sqrt(_dot(gradients, gradients))
    # Short first steps, as a long one can land on a plateau of a bounded loss.
    inverse = np.eye(dimensions) * (0.3 / norms)[:, None, None]
    directions = -np.einsum("nij,nj->ni", inverse, gradients)
    lengths, low, high = np.ones(size), np.zeros(size), np.full(size, np.inf)
    trials = np.zeros(size, int)
    best, least = points.copy(), values.copy()
    live = np.flatnonzero(np.isfinite(values) & (norms > 0))

    for _ in range(rounds):
        if not len(live):
            break
        steps = lengths[live, None] * directions[live]
        tried = points[live] + steps
        new_values, new_gradients = objective(tried, live)
        better = new_values < least[live]
        best[live[better]], least[live[better]] = tried[better], new_values[better]

        promised = _dot(steps, gradients[live])
        too_far = ~(new_values <= values[live] + 1e-4 * promised)
        too_near = ~too_far & (_dot(steps, new_gradients) < 0.9 * promised)
        high[live[too_far]], low[live[too_near]] = lengths[live[too_far]], lengths[live[too_near]]
        lengths[live] = np.where(np.isinf(high[live]), 2 * low[live], (low[live] + high[live]) / 2)
        trials[live] += 1

        good = ~too_far & ~too_near
        moved = live[good]
        change = new_gradients[good] - gradients[moved]
        inverse[moved] = _updated(inverse[moved], steps[good], change)
        points[moved], values[moved] = tried[good], new_values[good]
        gradients[moved] = new_gradients[good]
        directions[moved] = -np.einsum("nij,nj->ni", inverse[moved], gradients[moved])
        lengths[moved], low[moved], high[moved], trials[moved] = 1, 0, np.inf, 0

        # Stop where even the slope promises less than rounding would lose.
        resolution = 0.01 * eps * (np.abs(values[live]) + np.abs(first[live] - values[live]))
        live = live[(-promised > resolution) & (trials[live] < _MOST_TRIALS)]
    return best


def at_every_label(name: str, loss: Loss, logits: Array) -> Array:
    """From logits `[N, labels, outputs]`, the loss of each row at the label that is its place."""
    rows, num_labels, width = logits.shape
    labels = jnp.tile(jnp.arange(num_labels, dtype=jnp.int32), rows)
    flat, form = logits.reshape(rows * num_labels, width), MULTICLASS_FORM
    values = checked_call(name, loss, flat, labels, shapes=[labels.shape], form=form)
    return values.reshape(rows, num_labels)


def _losses_and_gradient(base: Loss, scores: Array, weights: Array) -> tuple[Array, Array]:
    def call(scores: Array) -> Array:
        return at_every_label("base", base, jnp.repeat(scores[:, None], weights.shape[1], axis=1))

    values, pull_back = jax.vjp(call, scores)
    return values, pull_back(weights)[0]


class Argmax:
    """The scores that give each action, with one output for each. A tie may go either way.

    A search stays among an action's scores by moving in `points`, which `to_scores` maps onto
    them. The action `_FREE` has all scores.
    """

    def picks(self, scores: Floats, actions: Indices) -> Flags:
        """`[N, len(actions)]`, whether each row of scores may give each of these actions."""
        return (scores == scores.max(axis=1, keepdims=True))[:, actions]

    def to_scores(self, points: Floats, actions: Indices) -> Floats:
        """Each other entry lies a square below the action's."""
        is_top = np.arange(points.shape[1]) == actions[:, None]
        top = np.take_along_axis(points, actions[:, None], axis=1)
        return np.where(is_top | (actions[:, None] == _FREE), points, top - points**2)

    def to_points(self, scores: Floats, actions: Indices) -> Floats:
        """The inverse of `to_scores`, once the action's score is raised to the largest."""
        is_top = np.arange(scores.shape[1]) == actions[:, None]
        top = scores.max(axis=1, keepdims=True)
        below = _root(top - scores, scores)
        return np.where(actions[:, None] == _FREE, scores, np.where(is_top, top, below))

    def chained(self, slopes: Floats, points: Floats, actions: Indices) -> Floats:
        """A gradient in the scores, as one in the points."""
        is_top = np.arange(points.shape[1]) == actions[:, None]
        chained = np.where(is_top, slopes.sum(axis=1, keepdims=True), -2 * points * slopes)
        return np.where(actions[:, None] == _FREE, slopes, chained)

    def rearranged(self, scores: Floats, actions: Indices) -> Floats:
        """The same numbers, placed so that they give each action."""
        rows, swapped = np.arange(len(scores)), scores.copy()
        swapped[rows, scores.argmax(axis=1)] = scores[rows, actions]
        swapped[rows, actions] = scores.max(axis=1)
        return swapped

    def likely(self, merits: Floats) -> Floats:
        """Scores from -2 to 2 that favour the actions of most merit."""
        return 4 * (merits.argsort(axis=1).argsort(axis=1) / (merits.shape[1] - 1)) - 2


ARGMAX = Argmax()


def _root(distances: Floats, scores: Floats) -> Floats:
    # An exact tie is a stationary point of the squares, which no search would leave.
    return np.sqrt(distances + 1e-3 * np.ptp(scores, axis=1, keepdims=True))


class SortOrSigns(Argmax):
    """The same for a `PlainDecoder`. An action's scores are `threshold + edges @ squares`.

    The threshold is a point's last entry if the scores are sorted, and else 0.
    """

    def __init__(self, decoder: PlainDecoder) -> None:
        self._codes, self._sorts = decoder.codes, decoder.sorts
        places = np.arange(self._codes.shape[1])
        if self._codes.max() > 1:  # In a ranking, each square lifts a label and those above it.
            edges = 1.0 * (places <= self._codes[:, :, None])
        else:
            edges = np.eye(len(places)) * (2 * self._codes[:, :, None] - 1)
        self._edges: Floats = np.concatenate([edges, np.eye(len(places))[None]])  # And `_FREE`'s.

    def picks(self, scores: Floats, actions: Indices) -> Flags:
        levels = np.sort(self._codes[0])
        top = np.sort(scores) @ levels if self._sorts else scores.clip(0).sum(axis=1)
        rounding = 2 * DOUBLE * self._codes.max() * np.abs(scores).sum(axis=1)
        return scores @ self._codes[actions].T >= (top - rounding)[:, None]

    def to_scores(self, points: Floats, actions: Indices) -> Floats:
        lengths = np.where(actions[:, None] == _FREE, points, points**2)[:, :-1]
        return np.einsum("nij,nj->ni", self._edges[actions], lengths) + self._sorts * points[:, -1:]

    def to_points(self, scores: Floats, actions: Indices) -> Floats:
        is_free, below = actions[:, None] == _FREE, np.sum(self._codes[0] == 0)
        threshold = self._sorts * ~is_free * np.sort(scores)[:, [below - 1]]
        lengths = np.linalg.solve(self._edges[actions], (scores - threshold)[..., None])[..., 0]
        roots = _root(lengths.clip(0), np.column_stack([scores, threshold]))
        return np.column_stack([np.where(is_free, scores, roots), threshold])

    def chained(self, slopes: Floats, points: Floats, actions: Indices) -> Floats:
        along = np.einsum("nij,ni->nj", self._edges[actions], slopes)
        along *= np.where(actions[:, None] == _FREE, 1, 2 * points[:, :-1])
        return np.column_stack([along, self._sorts * slopes.sum(axis=1)])

    def rearranged(self, scores: Floats, actions: Indices) -> Floats:
        if not self._sorts:
            return np.abs(scores) * (2 * self._codes[actions] - 1)
        places = np.lexsort((scores, self._codes[actions])).argsort(axis=1)
        return np.take_along_axis(np.sort(scores), places, axis=1)

    def likely(self, merits: Floats) -> Floats:
        return 4 * self._codes[merits.argmax(axis=1)] / self._codes.max() - 2


class Gaps(NamedTuple):
    """For each row of weights and its wrong action, what taking that action costs."""

    gaps: Floats
    least_risks: Floats
    best_scores: Floats
    wrong_scores: Floats  # The best scores that give the wrong action, if only by a tie.
    unbounded: bool


def nearer_the_origin(scores: Floats) -> Floats:
    return scores * 3 / np.abs(scores).max(axis=1, keepdims=True).clip(3)


def check_size(width: int, num_labels: int) -> None:
    if width > WIDEST or num_labels > _MOST_LABELS:
        raise InputError(
            f"The loss must have at most {WIDEST} outputs and {_MOST_LABELS} labels, as the "
            f"search grows with their cube; got {width} and {num_labels}. Verify the same formula "
            "with fewer classes or experts, or fewer labels: the known failures show with 3."
        )


def num_outputs_of(num_classes: int | None, num_outputs: int | None) -> int:
    """The number of a loss's logits, which is 1 for a binary loss."""
    if num_classes is not None:
        _checks.count("num_classes", num_classes, least=2)
    if num_outputs is None:
        return num_classes or 1
    if num_classes is None:
        raise InputError("`num_outputs` is for a multi-class loss. Give its `num_classes` too.")
    _checks.count("num_outputs", num_outputs)
    return num_outputs


class MulticlassLoss:
    """A compiled multi-class loss. It remembers the smallest scores at which it gave NaN."""

    _NAME = "base"

    def __init__(self, base: Loss, width: int, num_labels: int) -> None:
        check_size(width, num_labels)
        self.width, self.num_labels = width, num_labels
        self.nan_scores: Floats | None = None
        self._nan_in_values = False
        self._rng = np.random.default_rng(0)
        self._call = self._compiled(base, rows=int(np.clip(8192 // (width * num_labels), 16, 256)))

        probes = self._rng.uniform(-1, 1, (256, width)) * self._rng.uniform(0, USUAL, (256, 1))
        weights = self._rng.dirichlet(np.ones(num_labels), len(probes))
        direction = self._rng.uniform(-1, 1, probes.shape)

        def along(steps: Floats) -> tuple[Floats, Floats]:
            values, gradients = self.at(probes / 2 + steps[:, None] * direction, weights)
            return (values * weights).sum(axis=1), (gradients * direction).sum(axis=1)

        positions = self._rng.uniform(-1, 1, 256)
        self.eps, true_gradient = measure_precision(self._NAME, along, positions)
        if self.eps > DOUBLE:  # Float64 under a large constant also looks coarse.
            below, middle, above = (along(positions + step)[0] for step in (-1e-5, 0, 1e-5))
            noise = np.quantile(np.abs((below + above - 2 * middle) / middle), 0.9)
            if 0 < noise < self.eps / 100:
                self.eps = max(float(noise), 2 * DOUBLE)
        if not true_gradient and self.nan_scores is None:
            raise InputError(
                f"`{self._NAME}` has a gradient that is not that of its values, so training with "
                "it minimises no risk. Verify it without `stop_gradient`."
            )
        values, rolled = (self.at(np.roll(probes, k, axis=1), weights)[0] for k in (0, 1))
        self._check_batch(base, probes[:PROBE_ROWS], values[:PROBE_ROWS])
        self.is_symmetric = np.allclose(np.roll(values, 1, axis=1), rolled, rtol=1e-5, atol=0)
        change = values - values[::-1]
        # How far the loss moves among ordinary scores: the unit of the tolerances on its values.
        self.scale = np.max(np.abs(change), where=np.isfinite(change), initial=0)
        self.refused_labels = np.flatnonzero(np.isnan(values).all(axis=0))
        if not np.isfinite(values).all(axis=1).any() and self.nan_scores is None:
            raise InputError(f"`{self._NAME}` is infinite at ordinary scores. Check its formula.")

    def _check_batch(self, base: Loss, scores: Floats, at_each_label: Floats) -> None:
        def call(logits: Array, labels: Array) -> tuple[Array, Array]:
            given, shapes = (logits, labels.astype(jnp.int32)), [labels.shape]
            return checked_call(
                self._NAME, base, *given, shapes=shapes, form=MULTICLASS_FORM
            ), labels

        loss, rows = compiled(call, (self.width,), (), rows=PROBE_ROWS), np.arange(PROBE_ROWS)
        labels = (classes := rows % self.num_labels).astype(np.float64)
        check_batch(self._NAME, loss, scores, labels)
        if not proportional(at_each_label[rows, classes], loss(scores, labels)[0], rtol=1e-3):
            raise batch_dependence(self._NAME)  # By its size.

    def _compiled(self, base: Loss, rows: int) -> Callable[..., tuple[Floats, Floats]]:
        function = functools.partial(_losses_and_gradient, base)
        return compiled(function, (self.width,), (self.num_labels,), rows=rows)

    def at(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The loss at every label, and the gradient of the risk."""
        values, gradients = self._call(scores, weights)
        sizes = np.abs(scores).max(axis=1)
        nan = np.isnan(values).any(1) | (np.isnan(gradients).any(1) & np.isfinite(values).all(1))
        known = _FARTHEST if self.nan_scores is None else np.abs(self.nan_scores).max()
        if (smaller := nan & (sizes < known)).any():
            k = np.argmin(np.where(smaller, sizes, np.inf))
            self.nan_scores, self._nan_in_values = scores[k], bool(np.isnan(values[k]).any())
        return values, gradients

    @property
    def is_broken(self) -> bool:
        return self.nan_scores is not None and bool(np.abs(self.nan_scores).max() <= USUAL)

    def nan_note(self) -> Note | None:
        if (scores := self.nan_scores) is None:
            return None
        what, where = "loss" if self._nan_in_values else "gradient", format_row(scores)
        return Note("nan", "The {what} is NaN at {where}.", what=what, where=where, scores=scores)

    def check_sound(self, unbounded: bool) -> None:
        """For what has no verdict to give on a loss that is NaN or has no minimum."""
        if self.is_broken:
            raise InputError(f"{self.nan_note()} Fix that first.")
        if unbounded:
            raise InputError("The risk of `base` has no minimum. Use a loss that is bounded below.")

    def notes(self, unbounded: bool, if_a_label_rejects: str = "") -> list[Note]:
        """What the searches so far have shown of the loss itself."""
        notes = [FLOAT32_NOTE] if self.eps > DOUBLE else []
        if unbounded:
            text = "The risk falls without limit as the scores grow, so it has no minimum."
            notes.append(Note("unbounded", text))
        if if_a_label_rejects and 0 < len(self.refused_labels) < self.num_labels:
            text = (
                "It is NaN at every score for label {label}. If that output rejects or defers, "
                "{advice}."
            )
            label = int(self.refused_labels[0])
            notes.append(Note("nan_label", text, label=label, advice=if_a_label_rejects))
        if self.nan_scores is not None and not self.is_broken:
            text = "{nan} The search avoided those scores, but training may reach them."
            notes.append(Note("distant_nan", text, nan=self.nan_note()))
        return notes

    def _descend(
        self, weights: Floats, starts: Floats, actions: Indices, regions: Argmax
    ) -> Floats:
        """The scores that a search from each start ends at, among those that give its action."""

        def objective(points: Floats, problems: Indices) -> tuple[Floats, Floats]:
            action, w = actions[problems], weights[problems]
            scores = regions.to_scores(points, action)
            values, slopes = self.at(scores, w)
            risks = (values * w).sum(axis=1)
            usable = np.isfinite(risks + slopes.sum(axis=1)) & (np.abs(scores).max(1) < _FARTHEST)
            return np.where(usable, risks, np.inf), regions.chained(slopes, points, action)

        rounds = min(200 + 60 * self.width, 1000)
        points = regions.to_points(starts, actions)
        return regions.to_scores(minimise(objective, points, rounds=rounds, eps=self.eps), actions)

    def minimisers(self, weights: Floats, starts: Floats) -> Floats:
        """The scores that a search over all scores ends at, from each start."""
        return self._descend(weights, starts, np.full(len(starts), _FREE), ARGMAX)

    def risks(self, weights: Floats, scores: Floats) -> Floats:
        """The risk of each row of scores under its own row of weights."""
        risks = (self.at(scores, weights)[0] * weights).sum(axis=1)
        return np.where(np.isfinite(risks), risks, np.inf)

    def compare(self, weights: Floats, pool: Floats, picks: Flags) -> Gaps:
        """The gaps, with `pool` open to every row. `picks` says which give its wrong action."""
        values, _ = self.at(pool, np.zeros((len(pool), self.num_labels)))
        usable = np.isfinite(values.sum(axis=1))
        risks = np.where(usable, weights @ np.where(usable[:, None], values, 0).T, np.inf)
        wrong_risks = np.where(picks.T, risks, np.inf)
        least, best = risks.min(axis=1), pool[risks.argmin(axis=1)]
        # A bounded risk has levelled off by the time that a search reaches the edge.
        start, half = ((self.at(k * best, weights)[0] * weights).sum(axis=1) for k in (0.01, 0.5))
        falling = (np.abs(best).max(axis=1) > _FARTHEST / 2) & (half - least > 0.1 * (start - half))
        falling &= half - least > 1e-3 * np.abs(least)
        gaps = wrong_risks.min(axis=1) - least
        return Gaps(gaps, least, best, pool[wrong_risks.argmin(axis=1)], bool(falling.any()))

    def gaps(
        self, weights: Floats, wrong: Indices, merits: Floats, regions: Argmax = ARGMAX
    ) -> Gaps:
        """The extra risk of scores that give action `wrong`, if only by a tie, in each row.

        `merits` is in the order that the actions should be in, which guides the starts.
        """
        free, best_actions = np.full_like(wrong, _FREE), merits.argmax(axis=1)

        def search(*starts: tuple[Floats, Indices]) -> Floats:
            scores, actions = (np.concatenate(parts) for parts in zip(*starts, strict=True))
            scores = scores + 0.01 * self._rng.normal(size=scores.shape)
            found = self._descend(np.tile(weights, (len(starts), 1)), scores, actions, regions)
            # A search can stall on a plateau with the right scores on the wrong classes.
            others = (np.tile(k, len(starts)) for k in (wrong, best_actions))
            return np.concatenate([found, *(regions.rearranged(found, k) for k in others)])

        ordered = regions.likely(merits)
        starts = (np.zeros_like(ordered), ordered, self._rng.normal(size=ordered.shape))
        pool = search(*((start, actions) for start in starts for actions in (free, wrong)))
        found = self.compare(weights, pool, regions.picks(pool, wrong))
        best = found.best_scores

        # Again from the best so far, and from nearer the origin, where a plateau has a slope.
        pairs = [(best, free), (found.wrong_scores, wrong), (best, wrong)]
        near = [(nearer_the_origin(u), actions) for u, actions in pairs]
        pool = np.concatenate([best, found.wrong_scores, search(*pairs[:2], *near)])
        return self.compare(weights, pool, regions.picks(pool, wrong))
