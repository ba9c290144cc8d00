"""A multi-layer perceptron."""

import itertools
from collections.abc import Callable, Sequence

from flax import nnx
from jax import Array


class MLP(nnx.Module):
    """Dense layers with ReLU and dropout, on flattened inputs.

    Keep `batch_norm` for rejection. Without it, GCE's reject output wins on every example in the
    first steps, the loss saturates there, and the classes are never learnt.
    """

    def __init__(
        self,
        num_features: int,
        num_outputs: int,
        *,
        widths: Sequence[int] = (256, 256),
        batch_norm: bool = True,
        dropout: float = 0.2,
        input_dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        sizes = (num_features, *widths)
        layers: list[Callable[..., Array]] = [nnx.Dropout(input_dropout, rngs=rngs)]
        for inputs, outputs in itertools.pairwise(sizes):
            layers.append(nnx.Linear(inputs, outputs, use_bias=not batch_norm, rngs=rngs))
            if batch_norm:
                layers.append(nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs))
            layers += [nnx.relu, nnx.Dropout(dropout, rngs=rngs)]
        self.hidden = nnx.Sequential(*layers)
        self.head = nnx.Linear(sizes[-1], num_outputs, rngs=rngs)

    def __call__(self, inputs: Array) -> Array:
        return self.head(self.hidden(inputs.reshape(len(inputs), -1)))
