"""Softmax losses written from the leading class's side, so that `1 - p` is never a difference.

The leader is known by its index alone: XLA may round the logits differently in each pass over them.
Here a class's gap is its logit less the leader's.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject import _kernels, _numerics, _softmax, _summary
from jaxreject._backend import by_backend
from jaxreject._summary import Summary, Weights


def _furthest(logits: Array) -> float:
    """The gap that stands for `-inf`. It is finite, so that its product with 0 is 0."""
    return -(2.0 ** (jnp.finfo(logits.dtype).maxexp * 3 // 4))


def _gaps(logits: Array, top: Array) -> Array:
    largest = jnp.finfo(top.dtype).max
    return jnp.maximum(jnp.minimum(logits, largest) - jnp.minimum(top, largest), _furthest(top))


def _behind(logits: Array, top: Array, leader: Array) -> Array:
    """The gaps, with the furthest in place of the leader's."""
    is_leader = _softmax.one_hot(leader, logits)
    return jnp.where(is_leader, _furthest(top), _gaps(logits, top[..., None]))


def _loss_of_gaps(gaps: Array, power: Array) -> Array:
    return _numerics.saturate(jnp.where(gaps == _furthest(gaps), jnp.inf, -gaps), power)


def _in_passes(leader: Array, logits: Array, weights: Array | None, power: Array) -> Summary:
    """The summary by plain sums, which a CPU takes, and of which the derivatives are taken.

    On a CPU, a `where` inside a sum, or a term that two sums share, costs a temporary as large as
    the logits. So the sums read one array, and their numbers are behind a `where` across which XLA
    neither shares nor repeats a pass.
    """

    def by_row(number: Array | float) -> Array:
        return jnp.where(leader < 0, 0, jnp.asarray(number, logits.dtype))[..., None]

    top = _softmax.pick(logits, leader)
    behind = _behind(logits, top, leader)
    powers = jnp.sum(jnp.exp(by_row(1 + power) * behind), axis=-1)
    lost = jnp.exp(behind) * (by_row(1) - jnp.exp(by_row(power) * behind))
    shortfall = by_row(jnp.sum(lost, axis=-1))[..., 0]
    row = Summary(top, powers + shortfall, leader, powers=powers, shortfall=shortfall)
    if weights is None:
        return row
    others = jnp.where(_softmax.one_hot(leader, logits), 0, weights)
    # Written with two negations, the exponent is no term of the sums above.
    faded = jnp.sum(others * jnp.exp(by_row(-power) * -behind), axis=-1)
    losses = _numerics.weighted_sum(others, _loss_of_gaps(behind, power))
    own = _softmax.pick(weights, leader)
    return row._replace(weights=Weights(own, jnp.sum(others, axis=-1), faded, losses))


@jax.custom_jvp
@_kernels.kernel
def _summarise(logits: Array, weights: Array | None, power: Array) -> Summary:
    return by_backend(
        logits,
        weights,
        power,
        cpu=lambda *given: _in_passes(_softmax.argmax_on_cpu(given[0]), *given),
        default=lambda *given: _summary.in_one_pass(*given, argmax=True, powers=True),
    )


@_summarise.defjvp
def _summarise_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Summary, Summary]:
    row = _summarise(*primals)
    return row, jax.jvp(functools.partial(_in_passes, row.argmax), primals, tangents)[1]


class Field(NamedTuple):
    """A row of logits `[..., K]` and its labels. Sums are as in `Summary`, and `[..., 1]`."""

    is_leader: Array
    gaps: Array
    labels: Array  # A weight for each class, also for integer labels.
    rest: Array
    powers: Array
    shortfall: Array
    weights: Weights


def field(logits: Array, labels: Array, power: Array) -> Field:
    is_soft = labels.ndim == logits.ndim
    row = _summarise(logits, labels if is_soft else None, power)
    if not is_soft:
        own = (labels == row.argmax).astype(logits.dtype)
        gap = jnp.where(labels == row.argmax, 0, _gaps(_softmax.pick(logits, labels), row.top))
        weights = Weights(own, 1 - own, (1 - own) * jnp.exp(power * gap), _loss_of_gaps(gap, power))
        row = row._replace(weights=weights)
        labels = _softmax.one_hot(labels, logits).astype(logits.dtype)
    is_leader = _softmax.one_hot(row.argmax, logits)
    gaps = jnp.where(is_leader, 0, _behind(logits, row.top, row.argmax))
    row = jax.tree.map(lambda total: total[..., None], row)
    return Field(is_leader, gaps, labels, row.rest, row.powers, row.shortfall, row.weights)
