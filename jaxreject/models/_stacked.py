"""Modules of one structure, held as one whose variables have a leading axis of members."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxreject.models._sparse import SparseRows, takes_sparse


def _stack(*leaves: Any) -> Any:
    if isinstance(first := leaves[0], jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct((len(leaves), *first.shape), first.dtype)
    # On the host, since the device would compile a program for each shape.
    if not jnp.issubdtype(jnp.result_type(first), jax.dtypes.prng_key):
        return jax.device_put(np.stack(leaves))
    words = np.stack([jax.random.key_data(key) for key in leaves])
    return jax.random.wrap_key_data(jax.device_put(words), impl=jax.random.key_impl(first))


def stacked(members: Sequence[nnx.Module]) -> nnx.Module:
    """The first member's structure with the variables of all. It can be called under `vmap`."""
    return nnx.merge(nnx.graphdef(members[0]), jax.tree.map(_stack, *map(nnx.state, members)))


class Averaged(nnx.Module):
    """The mean logits of `members`, whose variables have a leading axis."""

    def __init__(self, members: nnx.Module) -> None:
        self.members = members

    @property
    def takes_sparse(self) -> bool:
        return takes_sparse(self.members)

    def __call__(self, inputs: Array | SparseRows) -> Array:
        graph, state = nnx.split(self.members)
        return jax.vmap(lambda own: nnx.merge(graph, own, copy=True)(inputs))(state).mean(0)
