"""A multi-layer perceptron."""

import itertools
from collections.abc import Sequence

from flax import nnx
from jax import Array


class MLP(nnx.Module):
    """Dense layers with batch normalisation, ReLU and dropout, on flattened inputs.

    Without the normalisation, GCE's reject output wins on every example in the first steps, the
    loss saturates there, and the classes are never learnt.
    """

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
        self.hidden = nnx.data(
            [nnx.Linear(*pair, use_bias=False, rngs=rngs) for pair in itertools.pairwise(sizes)]
        )
        self.norms = nnx.data([nnx.BatchNorm(width, momentum=0.9, rngs=rngs) for width in widths])
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.head = nnx.Linear(sizes[-1], num_outputs, rngs=rngs)

    def __call__(self, inputs: Array) -> Array:
        x = inputs.reshape(len(inputs), -1)
        for layer, norm in zip(self.hidden, self.norms, strict=True):
            x = self.dropout(nnx.relu(norm(layer(x))))
        return self.head(x)
