"""The largest logits of an output layer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject import _checks, _summary
from jaxreject._errors import InputError
from jaxreject.heads._blocks import ColumnBlocks, Columns, Layer, on_flat_examples

_MOST_PASSES = 16  # Up to this k, a pass for each is faster than a sort.


class TopK(NamedTuple):
    """Each example's largest logits. Their softmax is `exp(logits - logsumexp[..., None])`.

    Attributes:
        logits: `[..., k]`, the largest first.
        indices: `[..., k]`, their columns. Of equal logits, the lowest index comes first.
        logsumexp: `[...]`, over all the outputs.
    """

    logits: Array
    indices: Array
    logsumexp: Array


def _largest(logits: Array, indices: Array, k: int) -> tuple[Array, Array]:
    """Each row's `k` largest, with their `indices`. `lax.top_k` would gather sharded logits."""
    if k > _MOST_PASSES:
        negated, indices = lax.sort((-logits, indices), num_keys=2)
        return -negated[..., :k], indices[..., :k]

    def take_largest(left: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        top = left.max(axis=-1, keepdims=True)
        first = jnp.where(left == top, indices, jnp.iinfo(indices.dtype).max).min(axis=-1)
        return jnp.where(indices == first[..., None], -jnp.inf, left), (top[..., 0], first)

    tops, firsts = lax.scan(take_largest, logits, length=min(k, logits.shape[-1]))[1]
    return jnp.moveaxis(tops, 0, -1), jnp.moveaxis(firsts, 0, -1)


def _candidates(logits: Array, k: int) -> tuple[Array, Array]:
    """A few entries of each row that include its `k` largest, and their places.

    The row is cut into groups, and those entries lie in the `k` groups with the largest maxima.
    """
    *rows, width = logits.shape
    size = 2 ** (max(width // k, 1).bit_length() // 2)
    padded = jnp.pad(logits, [(0, 0), (0, 0), (0, -width % size)], constant_values=-jnp.inf)
    groups = padded.reshape(*rows, padded.shape[-1] // size, size)
    maxima = groups.max(axis=-1)
    best = _largest(maxima, _summary.columns(maxima), k)[1][..., None]
    found = jnp.take_along_axis(groups, best, axis=-2, mode="clip")
    places = best * size + _summary.columns(found)
    return found.reshape(*rows, best.shape[-2] * size), places.reshape(*rows, best.shape[-2] * size)


def _top_k(layer: Layer, k: int) -> TopK:
    blocks, lowest = ColumnBlocks(*layer.varying_alike()), jnp.finfo(layer.dtype).min

    def step(so_far: TopK, logits: Array, columns: Columns) -> TopK:
        is_new = columns.is_new[None, None]
        total = jax.nn.logsumexp(jnp.where(is_new, logits, -jnp.inf), axis=-1)
        # An output of -inf must still rank above a column that is not there.
        top, places = _candidates(jnp.where(is_new, jnp.maximum(logits, lowest), -jnp.inf), k)
        top = jnp.concatenate([so_far.logits, top], axis=-1)
        indices = jnp.concatenate([so_far.indices, places + columns.first[None, :, None]], axis=-1)
        return TopK(*_largest(top, indices, k), jnp.logaddexp(so_far.logsumexp, total))

    nothing = TopK(blocks.full(-jnp.inf, k), blocks.full(0, k, dtype=int), blocks.full(-jnp.inf))
    *found, totals = blocks.fold(step, nothing)
    top, indices = (x.reshape(x.shape[0], blocks.parts * k) for x in found)
    top, indices = _largest(top, indices, k)
    total = jax.nn.logsumexp(totals, axis=1)
    top = jnp.where(top == lowest, -jnp.inf, top)
    return TopK(jnp.where(jnp.isnan(total)[:, None], jnp.nan, top), indices, total)


def top_k(features: ArrayLike, kernel: ArrayLike, *, k: int, bias: ArrayLike | None = None) -> TopK:
    """Finds the `k` largest of the logits `features @ kernel + bias`, without storing the rest.

    Args:
        features: `[..., D]`.
        kernel: `[D, V]`.
        k: How many to keep, from 1 to V. It cannot be traced.
        bias: `[V]`. A bias of `-inf` removes its output.

    Returns:
        The logits, their indices, and the logsumexp that turns them into a softmax. For a
        multi-label model, pass the logits through its loss's link instead.

    Examples:
        >>> top = top_k([1.0, 2.0], [[0.0, 1.0, 1.0], [0.0, 1.0, 0.0]], k=2)
        >>> print(top.indices, top.logits, f"{jnp.exp(top.logits[0] - top.logsumexp):.3f}")
        [1 2] [3. 1.] 0.844
    """
    layer = Layer.checked(features, kernel, bias)
    _checks.count("k", k)
    if k > (outputs := layer.kernel.shape[1]):
        raise InputError(f"`k` must be at most the number of outputs, {outputs}; got {k}.")

    def on_rows(layer: Layer, _: Any) -> TopK:
        return _top_k(layer, k)

    return on_flat_examples(on_rows, layer, None)
