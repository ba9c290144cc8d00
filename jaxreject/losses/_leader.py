"""Softmax losses written from the leading class's side, so that `1 - p` is never a difference.

A class's gap is its logit less the leader's. The leader is known by its index alone: XLA may round
the logits differently in each pass over them. On a CPU, a `where` inside a sum, or a term that two
sums share, costs a temporary as large as the logits. So the sums read one array, `behind`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreject import _numerics, _softmax


def _furthest(logits: Array) -> float:
    """The gap that stands for `-inf`. It is finite, so that its product with 0 is 0."""
    return -(2.0 ** (jnp.finfo(logits.dtype).maxexp * 3 // 4))


def _gaps(logits: Array, top: Array) -> Array:
    largest = jnp.finfo(top.dtype).max
    return jnp.maximum(jnp.minimum(logits, largest) - jnp.minimum(top, largest), _furthest(top))


def _total(terms: Array) -> Array:
    return jnp.sum(terms, axis=-1, keepdims=True)


class Field(NamedTuple):
    """Logits `[..., K]`, with each row's leader and its logit as `[..., 1]`, like every sum."""

    logits: Array
    leader: Array
    top: Array
    is_leader: Array
    behind: Array  # The gaps, with the furthest in place of the leader's.

    def gaps(self, labels: Array | None = None) -> Array:
        """Every class's gap or, given integer labels, theirs as `[..., 1]`."""
        if labels is None or labels.ndim == self.logits.ndim:
            return jnp.where(self.is_leader, 0, self.behind)
        gaps = _gaps(_softmax.pick(self.logits, labels)[..., None], self.top)
        return jnp.where(labels[..., None] == self.leader, 0, gaps)

    def is_removed(self, gaps: Array) -> Array:
        return gaps == _furthest(self.top)

    def _by_row(self, number: Array | float) -> Array:
        """`number`, behind a `where` across which XLA neither shares nor repeats a pass."""
        return jnp.where(self.leader < 0, 0, jnp.asarray(number, self.top.dtype))

    def split_odds(self, power: Array | float) -> _numerics.Pair:
        """With e = exp(gap), the others' sums of `e e**power` and of `e (1 - e**power)`."""
        one, power, higher = map(self._by_row, (1, power, 1 + power))
        lost = jnp.exp(self.behind) * (one - jnp.exp(power * self.behind))
        return _total(jnp.exp(higher * self.behind)), self._by_row(_total(lost))

    def weights(self, labels: Array) -> Array:
        """Either kind of labels, as a weight for each class."""
        if labels.ndim == self.logits.ndim:
            return labels
        return _softmax.one_hot(labels, self.logits).astype(self.logits.dtype)

    def weigh(self, labels: Array, power: Array | float) -> tuple[Array, Array, Array]:
        """The leader's weight, that of the others, and their sum of `w exp(power gap)`."""
        if labels.ndim < self.logits.ndim:
            own = (labels[..., None] == self.leader).astype(self.top.dtype)
            return own, 1 - own, (1 - own) * jnp.exp(power * self.gaps(labels))
        own = jnp.take_along_axis(labels, self.leader, axis=-1, mode="clip")
        others = jnp.where(self.is_leader, 0, labels)
        # Written with two negations, the exponent is no term of `split_odds`.
        return own, _total(others), _total(others * jnp.exp(self._by_row(-power) * -self.behind))


def field(logits: Array) -> Field:
    leader = _softmax.leader_and_rest(logits)[0]
    top, is_leader = _softmax.pick(logits, leader)[..., None], _softmax.one_hot(leader, logits)
    behind = jnp.where(is_leader, _furthest(top), _gaps(logits, top))
    return Field(logits, leader[..., None], top, is_leader, behind)
