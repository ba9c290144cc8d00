"""Many logits, a block of rows at a time.

A fit then needs little memory beside the logits. And a CPU decides in a third of the time that it
takes to store each step's result for all rows.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export
from numpy.typing import NDArray

from jaxreject._backend import by_backend

_BLOCK_CELLS, _PIECE_CELLS, _KEPT_CELLS = 200_000, 1_000_000, 10_000_000
_Block = TypeVar("_Block")


def _argmax(logits: Array) -> Array:
    return jnp.argmax(logits, axis=-1).astype(jnp.int32)


def _argmax_by_maxima(logits: Array) -> Array:
    """By two plain reductions: on a CPU, faster for many classes."""
    columns = jax.lax.broadcasted_iota(jnp.float32, logits.shape, logits.ndim - 1)
    is_lower = logits < jnp.max(logits, axis=-1, keepdims=True)
    first = -jnp.max(jnp.where(is_lower, -jnp.inf, -columns), axis=-1)
    # XLA may compute the logits anew for each pass, even behind a barrier, and round them
    # differently. A row's largest can then seem lower than itself, and none is found.
    found = jnp.all(first < jnp.inf)
    return jax.lax.cond(found, lambda: first.astype(jnp.int32), lambda: _argmax(logits))


@jax.jit
def first_largest(logits: Array) -> Array:
    """`argmax` over the last axis."""
    return by_backend(logits, cpu=_argmax_by_maxima, default=_argmax)


def in_blocks(decide: Callable[[Array], Array], logits: Array) -> Array:
    """`decide(logits)`, for a function that treats each row on its own."""
    is_symbolic = any(map(export.is_symbolic_dim, logits.shape))
    # On a mesh, each block would be gathered from the devices that hold its rows.
    if logits.ndim != 2 or is_symbolic or not jax.typeof(logits).sharding.mesh.empty:
        return decide(logits)
    size = max(_BLOCK_CELLS // logits.shape[-1], 1)
    if len(logits) < 20 * size:
        return decide(logits)
    return by_backend(logits, cpu=functools.partial(_loop, decide, size), default=decide)


def _loop(decide: Callable[[Array], Array], size: int, logits: Array) -> Array:
    def step(block: int, decided: Array) -> Array:
        # The last block is moved back to fit, for reading and for writing alike.
        rows = jax.lax.dynamic_slice_in_dim(logits, block * size, size)
        return jax.lax.dynamic_update_slice_in_dim(decided, decide(rows), block * size, 0)

    empty = jnp.zeros_like(jax.eval_shape(decide, logits))
    return jax.lax.fori_loop(0, -(-len(logits) // size), step, empty)


def in_pieces(compiled: Callable[..., Any], scores: NDArray[Any], *others: NDArray[Any]) -> Any:
    """`compiled(scores, *others)` in NumPy, with no copy of all the scores on the device."""
    size = max(_PIECE_CELLS // scores.shape[1], 1)
    # Waiting for each piece keeps the later ones from queueing on the device.
    pieces = [
        jax.device_get(compiled(*(array[start : start + size] for array in (scores, *others))))
        for start in range(0, len(scores), size)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


def row_blocks(rows: NDArray[Any], num_classes: int) -> list[NDArray[Any]]:
    """These indices of rows, in blocks."""
    size = max(_BLOCK_CELLS // num_classes, 1)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def many_passes(
    prepare: Callable[[NDArray[Any]], _Block], rows: NDArray[Any], num_classes: int
) -> Callable[[], Iterator[_Block]]:
    """Each call goes over `prepare` of the `row_blocks`, which is kept only if it is small."""
    blocks = row_blocks(rows, num_classes)
    if len(rows) * num_classes > _KEPT_CELLS:
        return lambda: map(prepare, blocks)
    kept = [*map(prepare, blocks)]
    return lambda: iter(kept)
