"""A multi-layer perceptron."""

import itertools
from collections.abc import Sequence

from flax import nnx
from jax import Array


class MLP(nnx.Module):
    """Dense layers with ReLU and dropout, on inputs flattened to `num_features`."""

    def __init__(
        self,
        num_features: int,
        num_outputs: int,
        *,
        widths: Sequence[int] = (256, 256),
        dropout: float = 0.2,
        rngs: nnx.Rngs,
    ) -> None:
        sizes = (num_features, *widths)
        self.hidden = nnx.data([nnx.Linear(*pair, rngs=rngs) for pair in itertools.pairwise(sizes)])
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.head = nnx.Linear(sizes[-1], num_outputs, rngs=rngs)

    def __call__(self, inputs: Array) -> Array:
        x = inputs.reshape(len(inputs), -1)
        for layer in self.hidden:
            x = self.dropout(nnx.relu(layer(x)))
        return self.head(x)
