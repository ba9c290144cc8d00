"""Softmax losses written from the leading class's side, so that `1 - p` is never a difference."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxreject import _numerics


def _gaps(logits: Array, top: Array) -> Array:
    """`logits - top`, kept finite so that a product with 0 is 0, also in a derivative."""
    gaps = jnp.where(jnp.isinf(top) & (logits == top), 0, logits - top)
    return jnp.where(gaps < _furthest(gaps), _furthest(gaps), gaps)


def _furthest(gaps: Array) -> float:
    return -(float(jnp.finfo(gaps.dtype).max) ** 0.75)


class Field(NamedTuple):
    """Rows of logits `[..., K]`, with each one's leading class and its logit, `[..., 1]`."""

    logits: Array
    leader: Array
    top: Array

    @property
    def is_leader(self) -> Array:
        return _numerics.one_hot(self.leader[..., 0], self.logits)

    @property
    def gaps(self) -> Array:
        """`log(p_k / p_leader)` for each class."""
        return _gaps(self.logits, self.top)

    def gap_at(self, labels: Array) -> Array:
        return _gaps(_numerics.pick(self.logits, labels)[..., None], self.top)

    @staticmethod
    def is_removed(gaps: Array) -> Array:
        """Where a gap stands for `-inf`."""
        return gaps == _furthest(gaps)

    def sum_behind(self, terms: Array) -> Array:
        """The sum over all classes but the leader, `[..., 1]`."""
        return jnp.sum(jnp.where(self.is_leader, 0, terms), axis=-1, keepdims=True)

    def weights(self, labels: Array) -> Array:
        """Either kind of labels, as a weight for each class."""
        if labels.ndim == self.logits.ndim:
            return labels
        return _numerics.one_hot(labels, self.logits).astype(self.logits.dtype)

    def weigh(self, labels: Array, term: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
        """The leader's weight, the others' together, and their weighted sum of `term(gap)`."""
        if labels.ndim == self.logits.ndim:
            own = jnp.take_along_axis(labels, self.leader, axis=-1, mode="clip")
            return own, self.sum_behind(labels), self.sum_behind(labels * term(self.gaps))
        own = (labels[..., None] == self.leader).astype(self.logits.dtype)
        return own, 1 - own, (1 - own) * term(self.gap_at(labels))


def field(logits: Array) -> Field:
    leader = _numerics.leader_and_rest(jax.lax.stop_gradient(logits))[0]
    return Field(logits, leader[..., None], _numerics.pick(logits, leader)[..., None])


def with_slopes(plain: Callable[..., Array], slopes: Callable[..., Array]) -> Callable[..., Array]:
    """`plain(logits, ...)`, with `slopes(logits, ...)` for its gradient by the logits."""
    loss = jax.custom_jvp(plain)

    def jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> _numerics.Pair:
        value = loss(*primals)
        change = jnp.zeros_like(value)
        for i, tangent in enumerate(tangents):
            if isinstance(tangent, SymbolicZero) or tangent.dtype == jax.dtypes.float0:
                continue
            if i == 0:
                change += jnp.sum(slopes(*primals) * tangent, axis=-1)
            else:
                alone = lambda x, i=i: plain(*primals[:i], x, *primals[i + 1 :])  # noqa: E731
                change += jax.jvp(alone, (primals[i],), (tangent,))[1]
        return value, change

    loss.defjvp(jvp, symbolic_zeros=True)
    return loss
