"""The softmax of rows of logits, and the lookups of a row's label and leader that go with it.

As in `_numerics`, values and derivatives keep their relative precision in the tails.
"""

import chex  # type: ignore[import-untyped]
import jax
import jax.numpy as jnp
from jax import Array

from jaxreject import _kernels
from jaxreject._numerics import Pair, expm1


def one_hot(labels: Array, logits: Array) -> Array:
    """A boolean array shaped like `logits`, true at each row's label."""
    chex.assert_equal(labels.shape, logits.shape[:-1])
    return jax.lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1) == labels[..., None]


def pick(logits: Array, labels: Array) -> Array:
    """Each row's entry at its label."""
    chex.assert_equal(labels.shape, logits.shape[:-1])
    return jnp.take_along_axis(logits, labels[..., None], axis=-1, mode="clip")[..., 0]


@jax.custom_jvp
def pick_densely(logits: Array, labels: Array) -> Array:
    """`pick`, with a gradient that fuses with other passes over the logits, as no scatter does."""
    return pick(logits, labels)


pick_densely.defjvps(lambda dx, _, x, y: jnp.sum(jnp.where(one_hot(y, x), dx, 0), axis=-1), None)


def _below(x: Array, top: Array) -> Array:
    """x - top, which is 0 at the top even where that is infinite."""
    return jnp.where(x == top, 0, x - top)


def _gaps(x: Array, top: Array, excess: Array) -> Array:
    """`_below` for a row's own entries, which is 0 for a top that stands alone.

    XLA may compute logits anew for each pass over them, and round them differently. So nothing here
    relies on the top entry's being equal to the maximum that another pass found.
    """
    # Below an excess of log 1.5, all others are over log 2 from the top.
    return jnp.where(x >= top - jnp.where(excess < 0.4, 0.25, 0), 0, x - top)


def row_max(x: Array) -> Array:
    """Each row's largest entry, `[..., 1]`, or the largest float where that is infinite."""
    # The `where` also keeps XLA's CPU back end from storing the maximum once for each entry.
    top = jnp.max(x, axis=-1, keepdims=True)
    return jnp.where(top == jnp.inf, jnp.finfo(x.dtype).max, top)


def top_and_excess(logits: Array) -> Pair:
    """Each row's top logit, and by how much its logsumexp exceeds that."""
    top = jnp.max(logits, axis=-1)
    total = jnp.sum(jnp.exp(logits - jnp.where(jnp.isinf(top), 0, top)[..., None]), axis=-1)
    # total - 1 cancels when the top stands alone. The others are then over log 2 below it, so this
    # factor is 5/8 for them and 0 near the top. On a CPU, a `where` in its place, a term shared
    # with `total` or a constant as common as 1 would cost a temporary as large as the logits.
    is_other = jnp.minimum(jnp.round(top[..., None] - logits), 5 / 8)
    others = jnp.sum(jnp.exp(logits - top[..., None]) * is_other, axis=-1) / (5 / 8)
    rest = jnp.where(total < 1.5, others, total - 1)
    return top, jnp.where(jnp.isinf(top), 0, jnp.log1p(rest))


@_kernels.kernel
def _softmax_parts(logits: Array) -> tuple[Array, Array, Array]:
    """`top_and_excess` and the softmax, for a gradient that is worth storing the exponentials."""
    top = jnp.max(logits, axis=-1)
    shares = _kernels.exp_of_minus(jnp.abs(_below(logits, top[..., None])))
    # total - 1 cancels when the top stands alone. Its share is then the only one over 3/4.
    total = jnp.sum(shares, axis=-1)
    others = jnp.sum(shares * jnp.floor(7 / 4 - shares), axis=-1)
    rest = jnp.where(jnp.isinf(top), 0, jnp.where(total < 1.5, others, total - 1))
    return top, jnp.log1p(rest), shares * (1 / jnp.where(jnp.isinf(top), 1, total))[..., None]


@jax.custom_jvp
def softmax(logits: Array) -> Array:
    """Softmax over the last axis, with the limit where one logit is infinite."""
    return _softmax_parts(logits)[2]


@softmax.defjvp
def _softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    p = softmax(*primals)
    return p, p * (tangents[0] - jnp.sum(p * tangents[0], axis=-1, keepdims=True))


@jax.custom_jvp
def negative_log_softmax(logits: Array, labels: Array) -> Array:
    """-log softmax(logits)[label], as a sum of two non-negative terms: nothing cancels.

    The passes over the logits do not depend on the labels, so XLA shares them between the two
    calls that a rejection surrogate makes.
    """
    top, excess, _ = _softmax_parts(logits)
    return excess - _gaps(pick(logits, labels), top, excess)


@negative_log_softmax.defjvp
def _negative_log_softmax_jvp(primals: Pair, tangents: Pair) -> Pair:
    logits, labels = primals
    value = negative_log_softmax(logits, labels)
    # At the label the slope is p - 1, which expm1 gives without cancellation.
    slopes = jnp.where(one_hot(labels, logits), expm1(-value)[..., None], softmax(logits))
    return value, jnp.sum(slopes * tangents[0], axis=-1)


@jax.custom_jvp
def log_odds_against(rivals: Array, logits: Array) -> Array:
    """`rivals` `[..., J]`, each less the logsumexp of its row of `logits`."""
    top, excess, _ = _softmax_parts(logits)
    return _below(rivals, top[..., None]) - excess[..., None]


@log_odds_against.defjvp
def _log_odds_against_jvp(primals: Pair, tangents: Pair) -> Pair:
    mean = jnp.sum(softmax(primals[1]) * tangents[1], axis=-1, keepdims=True)
    return log_odds_against(*primals), tangents[0] - mean


def leader_and_rest(logits: Array) -> Pair:
    """The index of each row's largest logit, the last of a tie, and the row with it at -inf."""
    # On a CPU, two plain reductions take a third of the time of `argmax`. A logit near the top
    # ranks next, for where none is equal to it: see `_gaps`.
    size, top = logits.shape[-1], row_max(logits)
    near = top - 1e-4 * (1 + jnp.abs(top))
    ranks = jnp.where(logits >= top, 2.0 * size, jnp.where(logits >= near, 1.0 * size, 0.0))
    columns = jax.lax.broadcasted_iota(jnp.float32, logits.shape, logits.ndim - 1)
    leader = jnp.max(ranks + columns, axis=-1).astype(jnp.int32) % size
    return leader, jnp.where(one_hot(leader, logits), -jnp.inf, logits)


@jax.custom_jvp
def surprises(logits: Array) -> Array:
    """`negative_log_softmax` at every label, shaped like the logits."""
    top, excess = jax.lax.optimization_barrier(top_and_excess(logits))
    return excess[..., None] - _gaps(logits, top[..., None], excess[..., None])


@surprises.defjvp
def _surprises_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    value, (change,) = surprises(*primals), tangents
    # A shift of the whole row changes nothing. Shifting it so that the logit of a p over 0.6 stays
    # still leaves out the one slope that would cancel, p - 1.
    dominant = value < 0.5
    shift = jnp.sum(jnp.where(dominant, change, 0), axis=-1, keepdims=True)
    change = jnp.where(dominant, 0, change - shift)
    return value, jnp.sum(jnp.exp(-value) * change, axis=-1, keepdims=True) - change
