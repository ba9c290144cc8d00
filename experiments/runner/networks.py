"""Networks that only the experiments use."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxreject.models import Conv3x3, batch_first, batch_last, max_pool


class PlainCNN(nnx.Module):
    """A stand-in for the Fashion-MNIST network of Cao et al. (2022), with no normalisation.

    The sizes follow an unconfirmed description of theirs; the place of the pooling is ours.
    """

    def __init__(self, image_shape: Sequence[int], num_outputs: int, *, rngs: nnx.Rngs) -> None:
        height, width, colours = image_shape
        sizes = ((colours, 32), (32, 32), (32, 64), (64, 64))
        self.convolutions = nnx.data([Conv3x3(*pair, rngs=rngs) for pair in sizes])
        self.biases = nnx.data([nnx.Param(jnp.zeros((1, 1, out, 1))) for _, out in sizes])
        self.dense = nnx.Linear((height // 2) * (width // 2) * 64, 128, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.head = nnx.Linear(128, num_outputs, rngs=rngs)

    def __call__(self, images: Array) -> Array:
        x = images
        for layer, (convolve, bias) in enumerate(zip(self.convolutions, self.biases, strict=True)):
            maps = batch_last(convolve(x))
            x = batch_first(nnx.relu((max_pool(maps) if layer == 1 else maps) + bias[...]))
        return self.head(self.dropout(nnx.relu(self.dense(x.reshape(len(x), -1)))))


NETWORKS = {"plain_cnn": PlainCNN}
