"""What the softmax losses need of a row of logits, taken in one pass.

A single logit has a summary, and the summaries of two sets of logits merge into that of their
union. So one reduction gives a row's, however the row is split among threads or devices.

An entry's gap is the top logit less its own. "The others" are all entries but one top entry, which
is kept apart so that 1 less its probability is never a difference. These are values only:
`_softmax` and the losses give the derivatives.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreject import _meshes, _numerics


class Weights(NamedTuple):
    """Soft labels w, beside their row of logits."""

    own: Array  # The top entry's.
    others: Array  # The others' sum of w.
    powers: Array  # The others' sum of w exp(-power gap).
    losses: Array  # The others' sum of w saturate(gap, power), which at power 0 is w gap.


class Summary(NamedTuple):
    """One number for each row, in each field. A field that no loss asked for is None."""

    top: Array
    rest: Array  # The others' sum of exp(-gap).
    argmax: Any = None  # The index of the top entry, the last of a tie.
    runner_up: Any = None  # The summary of the others.
    powers: Any = None  # The others' sum of exp(-(1 + power) gap).
    shortfall: Any = None  # rest - powers, which as a difference would cancel at a tie.
    weights: Any = None

    @property
    def excess(self) -> Array:
        """By how much the logsumexp exceeds the top: -log of the top entry's probability."""
        return jnp.log1p(self.rest)


def below(x: Array, top: Array) -> Array:
    """x - top, which is 0 at the top even where that is infinite."""
    return jnp.where(x == top, 0, x - top)


def columns(logits: Array) -> Array:
    """Each entry's index in its row, sharded as the logits are."""
    return _meshes.like(lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1), logits)


def merge(a: Summary, b: Summary, power: Array | None = None) -> Summary:
    """The summary of two disjoint sets of logits. It is associative and commutative."""
    swap = b.top > a.top
    if a.argmax is not None:
        swap |= (b.top == a.top) & (b.argmax > a.argmax)
    high = jax.tree.map(lambda x, y: jnp.where(swap, y, x), a, b)
    low = jax.tree.map(lambda x, y: jnp.where(swap, x, y), a, b)
    gap = -below(low.top, high.top)
    odds = jnp.exp(-gap)
    fade = 1 if power is None else jnp.exp(-jnp.where(power == 0, 0, power * gap))
    merged = high._replace(top=jnp.maximum(a.top, b.top), rest=high.rest + (1 + low.rest) * odds)
    if a.runner_up is not None:
        beaten = Summary(low.top, jnp.zeros_like(low.top))
        merged = merged._replace(runner_up=merge(merge(a.runner_up, b.runner_up), beaten))
    if a.powers is not None:
        powers = high.powers + (1 + low.powers) * (odds * fade)
        shortfall = high.shortfall + (low.shortfall + (1 + low.powers) * (1 - fade)) * odds
        merged = merged._replace(powers=powers, shortfall=shortfall)
    if a.weights is not None:
        kept, lost = high.weights, low.weights
        # saturate(x + gap) = saturate(x) + exp(-power x) saturate(gap)
        moved, step = lost.own + lost.powers, _numerics.saturate(gap, power)
        others, powers = kept.others + lost.others + lost.own, kept.powers + moved * fade
        losses = kept.losses + lost.losses + _numerics.weighted(moved, step)
        merged = merged._replace(weights=Weights(kept.own, others, powers, losses))
    return merged


def in_one_pass(
    logits: Array,
    weights: Array | None = None,
    power: Array | None = None,
    *,
    argmax: bool = False,
    runner_up: bool = False,
    powers: bool = False,
) -> Summary:
    """Each row's summary, with the fields that are asked for. `power` is one number, 0 or more."""

    def single(logit: Any, index: Any, weight: Any, zero: Any) -> Summary:
        return Summary(
            logit,
            zero,
            index if argmax else None,
            Summary(zero - jnp.inf, zero) if runner_up else None,
            zero if powers else None,
            zero if powers else None,
            None if weights is None else Weights(weight, zero, zero, zero),
        )

    def reducer(a: tuple[Summary, Any], b: tuple[Summary, Any]) -> tuple[Summary, Any]:
        # A reducer cannot close over a traced number, so each entry carries the power.
        carried = None if power is None else jnp.maximum(a[1], b[1])
        return merge(a[0], b[0], carried), carried

    zeros, zero = jnp.zeros_like(logits), jnp.zeros((), logits.dtype)
    entries = single(logits, columns(logits), weights, zeros)
    nothing = single(zero - jnp.inf, jnp.int32(-1), zero, zero)
    carried = (None, None) if power is None else (zeros + power, zero)
    operands, start = (entries, carried[0]), (nothing, carried[1])
    row = lax.reduce(operands, start, reducer, (logits.ndim - 1,))[0]
    return _alone_if_infinite(row)


def _alone_if_infinite(row: Summary) -> Summary:
    """An infinite top has no others. In a row of -inf, the sums would count the initial values."""
    rest, powers = jax.tree.map(
        lambda total: jnp.where(jnp.isinf(row.top), 0, total), (row.rest, row.powers)
    )
    runner_up = row.runner_up and _alone_if_infinite(row.runner_up)
    return row._replace(rest=rest, powers=powers, runner_up=runner_up)
