"""Trees of variables as named NumPy arrays, which restore on any number of devices and hosts."""

from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxreject._errors import InputError
from jaxreject.runs._arrays import Arrays


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _unwrapped(node: Any) -> Any:
    leaves = jax.tree.leaves(node)
    return leaves[0] if len(leaves) == 1 else leaves


def _named_leaves(tree: Any) -> dict[str, Any]:
    # Without Flax's wrappers, whose attributes change their names between its releases.
    bare = jax.tree.map(_unwrapped, tree, is_leaf=lambda node: isinstance(node, nnx.Variable))
    leaves, _ = jax.tree_util.tree_flatten_with_path(bare)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _variables_of(model: nnx.Module) -> Any:
    """All that a trained model consists of. Its random streams play no part in predicting."""
    return nnx.state(model, nnx.Not(nnx.RngState))


def named_arrays(tree: Any) -> Arrays:
    """The leaves of a tree, or a model's variables, by dotted name. Empty ones are left out."""
    leaves = _named_leaves(_variables_of(tree) if isinstance(tree, nnx.Module) else tree)
    return {
        name: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for name, leaf in leaves.items()
        if np.size(leaf)
    }


def filled(template: Any, stored: Arrays) -> Any:
    """A tree like `template` with the stored arrays, which must match its leaves one for one."""
    wanted = {name: array.shape for name, array in named_arrays(template).items()}
    found = {name: array.shape for name, array in stored.items()}
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise InputError(
                f"The variable {name} is {found.get(name, 'absent')} in the checkpoint and "
                f"{wanted.get(name, 'absent')} in the model. Pass the module that was trained."
            )
    leaves = [
        jax.random.wrap_key_data(jax.numpy.asarray(stored[name]), impl=jax.random.key_impl(leaf))
        if _is_key(leaf)
        else stored.get(name, leaf)
        for name, leaf in _named_leaves(template).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def restore(model: nnx.Module, stored: Arrays) -> None:
    """Gives `model` the variables that `named_arrays` took from one like it."""
    nnx.update(model, jax.device_put(filled(_variables_of(model), stored)))
