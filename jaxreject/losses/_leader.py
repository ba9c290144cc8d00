"""Softmax losses written from the leading class's side, so that `1 - p` is never a difference.

A class's gap is its logit less the row's largest. On a CPU, a `where` inside a sum, or a term that
two sums share, costs a temporary as large as the logits. So the sums read one array, in which the
top classes are marked by value.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject import _numerics


@jax.custom_jvp
def _known_zero(x: Array) -> Array:
    """`x`, which is known to be 0: only its derivatives are computed."""
    return jnp.zeros_like(x)


_known_zero.defjvps(lambda dx, *_: dx)


def _furthest(logits: Array) -> float:
    """The gap that stands for `-inf`. It is finite, so that its product with 0 is 0."""
    return -(2.0 ** (jnp.finfo(logits.dtype).maxexp * 3 // 4))


def _gaps(logits: Array, top: Array) -> Array:
    return jnp.maximum(jnp.minimum(logits, jnp.finfo(top.dtype).max) - top, _furthest(top))


def _total(terms: Array) -> Array:
    return jnp.sum(terms, axis=-1, keepdims=True)


class Field(NamedTuple):
    """Logits `[..., K]`. Each row's largest, and how many more tie with it, are `[..., 1]`."""

    logits: Array
    top: Array
    ties: Array
    behind: Array  # The gaps, with twice the furthest in place of 0.

    def gaps(self, labels: Array | None = None) -> Array:
        """Every class's gap or, given integer labels, theirs as `[..., 1]`."""
        if labels is not None and labels.ndim < self.logits.ndim:
            return _gaps(_numerics.pick(self.logits, labels)[..., None], self.top)
        return jnp.where(self._is_top, _known_zero(_gaps(self.logits, self.top)), self.behind)

    @property
    def _is_top(self) -> Array:
        return self.behind < _furthest(self.top)

    def is_removed(self, gaps: Array) -> Array:
        return gaps == _furthest(self.top)

    def leads_alone(self, gaps: Array) -> Array:
        return (gaps == 0) & (self.ties == 0)

    def _ties_parting(self, power: Array | float, weights: Array | float = 1) -> Array:
        """0, with the derivatives that the top classes add to a sum of `exp(power gap)`."""
        terms = weights * jnp.expm1(power * self.gaps())
        return _known_zero(_total(jnp.where(self._is_top, terms, 0)))

    def odds_behind(self, power: Array | float) -> Array:
        """The sum of `exp(power gap)` over the classes under the top, for a power of 1 or more."""
        return _total(jnp.exp(power * self.behind)) + self._ties_parting(power)

    def weights(self, labels: Array) -> Array:
        """Either kind of labels, as a weight for each class."""
        if labels.ndim == self.logits.ndim:
            return labels
        return _numerics.one_hot(labels, self.logits).astype(self.logits.dtype)

    def weigh(self, labels: Array, power: Array | float) -> tuple[Array, Array, Array]:
        """The weight of a lone leader, that of the others, and their sum of `w exp(power gap)`."""
        if labels.ndim < self.logits.ndim:
            own = self.leads_alone(gaps := self.gaps(labels)).astype(gaps.dtype)
            return own, 1 - own, (1 - own) * jnp.exp(power * gaps)
        under = jnp.where(self._is_top, 0, labels)
        at_top = _total(labels - under)
        tied = jnp.where(self.ties == 0, 0, at_top)
        # The power's sign goes with the gaps', so that `odds_behind` shares no term with this.
        pull = _total(under * jnp.exp(-power * jnp.abs(self.behind)))
        return at_top - tied, _total(under) + tied, pull + tied + self._ties_parting(power, labels)


def field(logits: Array) -> Field:
    top, furthest = _numerics.row_max(logits), _furthest(logits)
    gaps = _gaps(logits, top)
    behind = jnp.where(gaps == 0, 2 * furthest, gaps)
    marks = _total(jnp.minimum(jax.lax.stop_gradient(behind), 1.5 * furthest) - 1.5 * furthest)
    return Field(logits, top, marks / (furthest / 2) - 1, behind)
