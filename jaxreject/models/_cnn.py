"""A small convolutional network."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxreject import _checks, _meshes
from jaxreject._backend import by_backend
from jaxreject._errors import InputError
from jaxreject.models._backbone import (
    BACKBONES,
    LARGEST_SMALL_SIDE,
    Backbone,
    Shape,
    is_image,
)
from jaxreject.models._convolution import Conv3x3, batch_first, batch_last, is_whole_batch

# A feature map is halved only while both of its sides are at least this long.
_SHORTEST_POOLED_SIDE = 6


@jax.custom_jvp
def _window_max(windows: Array) -> Array:
    """The maximum over axes 1 and 3. Its gradient goes to the first of equals, in one pass."""
    return windows.max(axis=(1, 3))


@_window_max.defjvp
def _window_max_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (windows,) = primals
    a, b, c, d = (windows[:, i, :, j] for i, j in np.ndindex(2, 2))
    upper, lower = jnp.maximum(a, b), jnp.maximum(c, d)
    winner = jnp.where(upper >= lower, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    places = np.arange(4, dtype=np.int8).reshape(1, 2, 1, 2, 1)
    won = winner.astype(jnp.int8)[:, None, :, None] == places
    return windows.max(axis=(1, 3)), jnp.where(won, tangents[0], 0).sum(axis=(1, 3))


def max_pool(x: Array) -> Array:
    """2 x 2 pooling over the first two axes.

    The gradient of `nnx.max_pool` is very slow on a CPU, and a scatter on a GPU.
    """
    height, width = x.shape[0] // 2, x.shape[1] // 2
    windows = x[: 2 * height, : 2 * width].reshape(height, 2, width, 2, -1)
    return _window_max(windows).reshape(height, width, *x.shape[2:])


class _Block(nnx.Module):
    """Convolution, pooling, batch normalisation and ReLU. Early pooling saves most work."""

    def __init__(self, inputs: int, outputs: int, *, pool: bool, rngs: nnx.Rngs) -> None:
        self.conv = Conv3x3(inputs, outputs, rngs=rngs)
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)
        self.pool = pool

    def _activated(self, maps: Array, channels: int) -> tuple[Array, nnx.State]:
        """With the new statistics, since a branch may not change variables."""
        norm = nnx.clone(self.norm)
        norm.axis = channels
        return nnx.relu(norm(maps)), nnx.state(norm, nnx.BatchStat)

    def _plain(self, maps: Array) -> tuple[Array, nnx.State]:
        if self.pool:
            maps = _meshes.auto_sharded(jax.vmap(max_pool), maps, keep=1)
        return self._activated(maps, channels=3)

    def _on_cpu(self, maps: Array) -> tuple[Array, nnx.State]:
        """In the order of the CPU's convolution, so that the transposes between them cancel."""
        maps = batch_last(maps)
        maps, statistics = self._activated(max_pool(maps) if self.pool else maps, channels=2)
        return batch_first(maps), statistics

    def __call__(self, images: Array) -> Array:
        on_cpu = self._on_cpu if is_whole_batch(images) else self._plain
        maps, statistics = by_backend(self.conv(images), cpu=on_cpu, default=self._plain)
        if not self.norm.use_running_average:
            nnx.update(self.norm, statistics)
        return maps


class CNN(nnx.Module):
    """A convolutional network: 3 x 3 convolutions with batch normalisation, then a hidden layer.

    `image_shape` is (height, width, channels). It suits images up to about 64 pixels a side.
    Each entry of `channels` is a stage of `depth` convolutions, the last of which is pooled.
    `depth` may also be a number for each stage.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        num_outputs: int,
        *,
        channels: Sequence[int] = (32, 64, 128),
        depth: int | Sequence[int] = 1,
        hidden: int = 256,
        dropout: float = 0.2,
        rngs: nnx.Rngs,
    ) -> None:
        if len(image_shape) != 3:
            raise InputError(
                "The CNN needs images of shape (height, width, channels); these examples have "
                f"shape {tuple(image_shape)}. Use the MLP."
            )
        depths = depth if isinstance(depth, Sequence) else [depth] * len(channels)
        _checks.shape("depth", np.asarray(depths), (len(channels),), meaning="one for each stage")
        height, width, inputs = image_shape
        blocks = []
        for outputs, layers in zip(channels, depths, strict=True):
            _checks.count("depth", layers)
            pool = min(height, width) >= _SHORTEST_POOLED_SIDE
            for layer in range(1, layers + 1):
                blocks.append(_Block(inputs, outputs, pool=pool and layer == layers, rngs=rngs))
                inputs = outputs
            if pool:
                height, width = height // 2, width // 2
        self.blocks = nnx.data(blocks)
        self.dense = nnx.Linear(height * width * inputs, hidden, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(hidden, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.head = nnx.Linear(hidden, num_outputs, rngs=rngs)

    def __call__(self, images: Array) -> Array:
        x = images
        for block in self.blocks:
            x = block(x)
        x = nnx.relu(self.norm(self.dense(x.reshape(x.shape[0], -1))))
        return self.head(self.dropout(x))


class CNNBackbone(Backbone):
    needs_images = True

    def is_default_for(self, shape: Shape) -> bool:
        return is_image(shape) and max(shape[:2]) <= LARGEST_SMALL_SIDE


BACKBONES["cnn"] = CNNBackbone(CNN)
