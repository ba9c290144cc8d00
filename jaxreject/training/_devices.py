"""Data parallelism. `jax.pmap` is in maintenance mode, so it appears in this module alone."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxreject import _meshes
from jaxreject.training import _hosts

Tree = TypeVar("Tree")

AXIS = "devices"

# Enough to keep the devices busy. With no bound, queued batches fill the memory and, on jaxlib
# 0.10, simulated CPU devices deadlock in their all-reduce.
CALLS_IN_FLIGHT = 4


def mean(tree: Tree) -> Tree:
    """The mean over devices, inside a function that `Devices.compile` made."""
    # Even for one device, an all-reduce costs a copy.
    return tree if jax.lax.axis_size(AXIS) == 1 else jax.lax.pmean(tree, AXIS)


def largest(tree: Tree) -> Tree:
    """The maximum over devices, inside a function that `Devices.compile` made."""
    return jax.lax.pmax(tree, AXIS)


def index() -> Array:
    """This device's number, inside a function that `Devices.compile` made."""
    return jax.lax.axis_index(AXIS)


class Devices:
    """The devices that share each batch: by default all, on every host."""

    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        chosen = jax.devices() if devices is None else devices
        self.all = sorted(chosen, key=lambda device: device.process_index)
        self._is_local = np.array([d.process_index == jax.process_index() for d in self.all])
        self.local = [d for d in self.all if d.process_index == jax.process_index()]

    def __len__(self) -> int:
        return len(self.all)

    @property
    def span_hosts(self) -> bool:
        return len(self.local) < len(self)

    def round_up(self, batch_size: int) -> int:
        """The smallest batch size from `batch_size` up that the devices share evenly."""
        return batch_size + -batch_size % len(self)

    def sharing(self, batch_size: int) -> "Devices":
        """The most devices, as many on each host, that share `batch_size` evenly; else all."""
        by_host = np.reshape(np.arange(len(self)), (-1, len(self.local)))
        for count in range(len(self.local), 0, -1):
            if batch_size % by_host[:, :count].size == 0:
                return Devices([self.all[position] for position in by_host[:, :count].flat])
        return self

    def compile(self, function: Callable[..., Any], *, donate: bool = False) -> Callable[..., Any]:
        """`function` run on every device. With `donate`, it consumes its first argument.

        Call it under `_meshes.unset()`, since `pmap` makes a mesh of its own.
        """
        return jax.pmap(function, AXIS, devices=self.all, donate_argnums=(0,) * donate)

    @_meshes.unset()
    def replicate(self, tree: Tree) -> Tree:
        """A copy of `tree` on each device. This form works on every supported JAX."""
        copy = jax.pmap(lambda _, tree: tree, AXIS, in_axes=(0, None), devices=self.all)
        return copy(np.arange(len(self.local)), jax.device_get(tree))

    def local_rows(self, plan: NDArray[Any]) -> NDArray[Any]:
        """This host's share of each batch of row numbers in `plan`, which is `[batches, size]`."""
        return plan[:, np.repeat(self._is_local, plan.shape[1] // len(self))]

    def shard(self, batch: Tree) -> Tree:
        """This host's share of a batch, with one leading slice for each of its devices."""
        return jax.tree.map(lambda x: x.reshape(len(self.local), -1, *x.shape[1:]), batch)

    def collect(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """One row for each example, from each host's `[batches, devices, size, ...]`."""
        whole = _hosts.stack(outputs).swapaxes(0, 1) if self.span_hosts else outputs
        return whole.reshape(-1, *outputs.shape[3:])


class OneDevice(Devices):
    """For a function of variables and a batch. With no axis of devices, they are never copied."""

    def compile(self, function: Callable[..., Any], *, donate: bool = False) -> Callable[..., Any]:
        return jax.jit(jax.vmap(function, (None, 0), axis_name=AXIS))

    @_meshes.unset()
    def replicate(self, tree: Tree) -> Tree:
        return jax.device_put(jax.device_get(tree), self.local[0])


def _first_shard(x: Array) -> Array:
    return x.addressable_data(0)  # Indexing with `[0]` is many times slower.


def _to_host(shard: Array, shape: tuple[int, ...]) -> Any:
    is_key = jnp.issubdtype(shard.dtype, jax.dtypes.prng_key)
    return (jnp.copy(shard) if is_key else np.array(shard)).reshape(shape[1:])


@_meshes.unset()
def first_replica(tree: Tree) -> Tree:
    """A NumPy copy of the first local device's share."""
    return jax.tree.map(lambda x: _to_host(_first_shard(x), x.shape), tree)


@jax.jit
def _copy(shards: list[Array]) -> list[Array]:
    return [jnp.copy(shard) for shard in shards]


@_meshes.unset()
def first_replica_later(tree: Tree) -> Callable[[], Tree]:
    """`first_replica(tree)` without waiting for it. The next step may consume `tree` meanwhile."""
    leaves, structure = jax.tree.flatten(tree)
    shapes, copies = [x.shape for x in leaves], _copy(list(map(_first_shard, leaves)))
    return lambda: jax.tree.unflatten(structure, map(_to_host, copies, shapes))
