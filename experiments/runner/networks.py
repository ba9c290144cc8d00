"""Networks that only the experiments use."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxreject.models import Conv3x3, batch_first, batch_last, max_pool


class PaperCNN(nnx.Module):
    """A stand-in for the Fashion-MNIST network of Cao et al. (2022), which they do not describe.

    Two pairs of unpadded convolutions, each pair pooled, and one dense layer. Only the outputs are
    normalised: without that, GCE rejects everything within ten steps.
    """

    def __init__(self, image_shape: Sequence[int], num_outputs: int, *, rngs: nnx.Rngs) -> None:
        *sides, colours = image_shape
        height, width = (((side - 4) // 2 - 4) // 2 for side in sides)
        sizes = ((colours, 32), (32, 32), (32, 64), (64, 64))
        self.convolutions = nnx.data([Conv3x3(*s, padding="VALID", rngs=rngs) for s in sizes])
        self.biases = nnx.data([nnx.Param(jnp.zeros((1, 1, out, 1))) for _, out in sizes])
        self.dense = nnx.Linear(height * width * 64, 128, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.head = nnx.Linear(128, num_outputs, rngs=rngs)
        self.norm = nnx.BatchNorm(num_outputs, momentum=0.9, rngs=rngs)

    def __call__(self, images: Array) -> Array:
        x = images
        for layer, (convolve, bias) in enumerate(zip(self.convolutions, self.biases, strict=True)):
            maps = batch_last(convolve(x))
            x = batch_first(nnx.relu((max_pool(maps) if layer % 2 else maps) + bias[...]))
        x = self.dropout(nnx.relu(self.dense(x.reshape(len(x), -1))))
        return self.norm(self.head(x))


NETWORKS = {"paper_cnn": PaperCNN}
