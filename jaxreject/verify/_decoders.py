"""How scores become actions, and the search for the best scores that give a wrong one.

A user's decoder has no gradient, and its regions no formula. So the search walks from scores that
give the wrong action towards the risk's minimiser, for as long as the action stays the same.
"""

import functools
from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxreject._errors import InputError
from jaxreject.decisions import REJECT
from jaxreject.verify import _calling
from jaxreject.verify._calling import Floats
from jaxreject.verify._multiclass import BaseLoss, Gaps, largest, nearer_the_origin, row
from jaxreject.verify._search import Indices

Decode = Callable[[Array], Array]

_FORM = "A decoder is `decode(logits)`, from logits [N, outputs] to integer actions [N]"
_HALVINGS = 44
_TRIES = 8


class Decoder(Protocol):
    """A loss together with the way that its scores are read."""

    def picks(self, scores: Floats) -> NDArray[np.bool_]:
        """`[N, actions]`, the actions that each row of scores may give."""

    def gaps(self, weights: Floats, wrong: Indices, merits: Floats) -> Gaps:
        """The extra risk of action `wrong` in each row. `merits` is highest for the best action."""


class Argmax:
    """One output for each action. A tie may go either way."""

    def __init__(self, loss: BaseLoss) -> None:
        self.picks, self.gaps = largest, loss.gaps


def _walked(decode: Decode, starts: Array, ends: Array) -> tuple[Array, Array]:
    """The last scores on each line that give its start's action, and that action."""

    def action_of(scores: Array) -> Array:
        return _calling.checked_call("decode", decode, scores, shape=scores.shape[:1], form=_FORM)

    actions = action_of(starts)

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        inside, outside = bracket
        middle = (inside + outside) / 2
        same = (action_of(middle) == actions)[:, None]
        return jnp.where(same, middle, inside), jnp.where(same, outside, middle)

    return jax.lax.fori_loop(0, _HALVINGS, halve, (starts, ends))[0], actions


class AnyDecoder:
    """A function from scores to a column of the table, or to `REJECT` for the last."""

    def __init__(self, loss: BaseLoss, decode: Decode, num_actions: int) -> None:
        self._loss, self._num_actions = loss, num_actions
        self._rng = np.random.default_rng(0)
        shape = (loss.width,)
        self._walk = _calling.compiled(functools.partial(_walked, decode), shape, shape, rows=256)
        self._samples = self._sampled()

    def _sampled(self) -> Floats:
        """Scores of every size and pattern, so that each action is among them."""
        shape, rng = (512, self._loss.width), self._rng
        sizes = 10 ** rng.uniform(-2, 2.5, (shape[0], 1))
        one_hot = np.eye(shape[1])[rng.integers(shape[1], size=shape[0])]
        jitter = 0.1 * rng.normal(size=shape)
        kinds = [
            sizes * rng.normal(size=shape),
            sizes * (2 * one_hot - 1 + jitter),
            sizes * (rng.normal(size=sizes.shape) + jitter),
            one_hot * rng.integers(-2, 3, sizes.shape) + rng.integers(-1, 2, sizes.shape),
        ]
        return np.concatenate(kinds)

    def picks(self, scores: Floats) -> NDArray[np.bool_]:
        actions, columns = self._walk(scores, scores)[1], np.arange(self._num_actions)
        picks = np.where(actions == REJECT, columns[-1], actions)[:, None] == columns
        if not (known := picks.any(axis=1)).all():
            raise InputError(
                f"`decode` gave {actions[known.argmin()]:g} at {row(scores[known.argmin()])}. It "
                f"must give a column of the table, 0 to {columns[-1]}, or REJECT for the last."
            )
        return picks

    def _compare(self, weights: Floats, wrong: Indices, *pools: Floats) -> Gaps:
        pool = np.concatenate(pools)
        return self._loss.compare(weights, wrong, pool, self.picks(pool))

    def _improved(self, weights: Floats, wrong: Indices, found: Gaps, step: float) -> Gaps:
        """After walking to the best scores from around the best wrong ones, and from behind."""
        best, current = (np.tile(u, (_TRIES, 1)) for u in (found.best_scores, found.wrong_scores))
        away = current - best
        noise = self._rng.normal(size=away.shape) * np.sqrt(np.mean(away**2, axis=1, keepdims=True))
        starts = best + 2 * (away + step * self._rng.uniform(size=(len(away), 1)) * noise)
        starts[: len(wrong)] = found.wrong_scores
        walked = self._walk(starts, best)[0]
        return self._compare(weights, wrong, found.best_scores, found.wrong_scores, walked)

    def gaps(self, weights: Floats, wrong: Indices, merits: Floats) -> Gaps:
        def descend(*starts: Floats) -> Floats:
            return self._loss.minimisers(np.tile(weights, (len(starts), 1)), np.concatenate(starts))

        noise = self._rng.normal(size=(2, len(weights), self._loss.width))
        right = self._compare(weights, merits.argmax(axis=1), self._samples).wrong_scores
        pool = descend(0.01 * noise[0], noise[1], nearer_the_origin(right))
        found = self._compare(weights, wrong, pool, self._samples)
        for steps in ((2, 1), (1, 0.5, 0.2)):
            # Of many minimisers, the one reached from the wrong scores is likeliest to give a tie.
            best, current = found.best_scores, found.wrong_scores
            pool = descend(current, best, nearer_the_origin(best))
            walked = self._walk(current, pool[: len(current)])[0]
            found = self._compare(weights, wrong, best, current, pool, walked)
            for step in steps:
                found = self._improved(weights, wrong, found, step)
        return found
