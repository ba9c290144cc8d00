"""A small convolutional network."""

import itertools
from collections.abc import Sequence

from flax import nnx
from jax import Array

from jaxreject._errors import InputError

# A feature map is halved only while both of its sides are at least this long.
_SHORTEST_POOLED_SIDE = 6


def _max_pool(x: Array) -> Array:
    """2 x 2 max pooling. On a CPU the gradient of a reshape is far faster than `nnx.max_pool`'s."""
    batch, height, width, channels = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


class _Block(nnx.Module):
    """Convolution, pooling, batch normalisation and ReLU. Early pooling saves most work."""

    def __init__(self, inputs: int, outputs: int, *, pool: bool, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(inputs, outputs, (3, 3), use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)
        self.pool = pool

    def __call__(self, x: Array) -> Array:
        x = self.conv(x)
        return nnx.relu(self.norm(_max_pool(x) if self.pool else x))


class CNN(nnx.Module):
    """3 x 3 convolutions with batch normalisation, then one hidden dense layer.

    `image_shape` is (height, width, channels). It suits images up to about 64 pixels a side.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        num_outputs: int,
        *,
        channels: Sequence[int] = (32, 64, 128),
        hidden: int = 256,
        dropout: float = 0.2,
        rngs: nnx.Rngs,
    ) -> None:
        if len(image_shape) != 3:
            raise InputError(
                "The CNN needs images of shape (height, width, channels); these examples have "
                f"shape {tuple(image_shape)}. Use the MLP."
            )
        height, width, colours = image_shape
        sizes, blocks = (colours, *channels), []
        for inputs, outputs in itertools.pairwise(sizes):
            pool = min(height, width) >= _SHORTEST_POOLED_SIDE
            blocks.append(_Block(inputs, outputs, pool=pool, rngs=rngs))
            if pool:
                height, width = height // 2, width // 2
        self.blocks = nnx.data(blocks)
        self.dense = nnx.Linear(height * width * sizes[-1], hidden, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(hidden, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.head = nnx.Linear(hidden, num_outputs, rngs=rngs)

    def __call__(self, images: Array) -> Array:
        x = images
        for block in self.blocks:
            x = block(x)
        x = nnx.relu(self.norm(self.dense(x.reshape(len(x), -1))))
        return self.head(self.dropout(x))
