"""Data parallelism. `jax.pmap` is in maintenance mode, so it appears in this module alone."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

Tree = TypeVar("Tree")

AXIS = "devices"


def mean(tree: Tree) -> Tree:
    """The mean over devices, inside a function that `Devices.compile` made."""
    return jax.lax.pmean(tree, AXIS)


def index() -> Array:
    """This device's number, inside a function that `Devices.compile` made."""
    return jax.lax.axis_index(AXIS)


class Devices:
    """The devices that share each batch: all local ones by default."""

    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        self._devices = list(jax.local_devices() if devices is None else devices)

    def __len__(self) -> int:
        return len(self._devices)

    def round_up(self, batch_size: int) -> int:
        """The smallest batch size from `batch_size` up that the devices share evenly."""
        return batch_size + -batch_size % len(self)

    def compile(self, function: Callable[..., Any], *, donate: bool = False) -> Callable[..., Any]:
        """`function` run on every device. With `donate`, it consumes its first argument."""
        return jax.pmap(function, AXIS, devices=self._devices, donate_argnums=(0,) * donate)

    def replicate(self, tree: Tree) -> Tree:
        """A copy of `tree` on each device. This form works on every supported JAX."""
        copy = jax.pmap(lambda _, tree: tree, AXIS, in_axes=(0, None), devices=self._devices)
        return copy(np.arange(len(self)), jax.device_get(tree))

    def shard(self, batch: Tree) -> Tree:
        """A batch with one leading slice for each device."""
        return jax.tree.map(lambda x: x.reshape(len(self), -1, *x.shape[1:]), batch)


def first_replica(tree: Tree) -> Tree:
    """A NumPy copy of the first device's share. Indexing with `[0]` is many times slower."""
    return jax.tree.map(lambda x: np.array(x.addressable_shards[0].data).reshape(x.shape[1:]), tree)
