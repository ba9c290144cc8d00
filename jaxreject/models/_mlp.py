"""A multi-layer perceptron."""

import itertools
from collections.abc import Callable, Sequence

from flax import nnx
from jax import Array

from jaxreject.models._backbone import (
    BACKBONES,
    Backbone,
    Examples,
    Shape,
    Suggestion,
    is_image,
)

_FIRST_LAYER_WEIGHTS = 16_000_000


class MLP(nnx.Module):
    """A multilayer perceptron with ReLU and dropout, which flattens its inputs.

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
        return self.head(self.hidden(inputs.reshape(inputs.shape[0], -1)))


def _affordable(width: int, examples: Examples) -> int:
    """`width`, or less where the inputs are so many that the first layer would be huge."""
    return min(width, max(_FIRST_LAYER_WEIGHTS // examples.width, 64))


class MLPBackbone(Backbone):
    def is_default_for(self, shape: Shape) -> bool:
        return not is_image(shape)

    def suggest(self, examples: Examples) -> Suggestion:
        if not examples.rare_positives:
            widths = (_affordable(256, examples), 256)
            return super().suggest(examples)._replace(options={"widths": widths})
        # Rare labels overfit quickly, and sooner still with batch normalisation on sparse inputs.
        if not examples.sparse:
            batch_size = 64 if examples.are_few else 128
            rate, steps, width, dropout = 3e-3, 3000, 512, 0.5
        elif examples.are_few:
            rate, batch_size, steps, width, dropout = 1e-3, 64, 2000, 1024, 0.7
        else:
            rate, batch_size, steps, width, dropout = 2e-3, 256, 1000, 256, 0.5
        options = {
            "widths": (_affordable(width, examples),),
            "batch_norm": not examples.sparse,
            "dropout": dropout,
            # Among few features, none can stand in for a dropped one.
            "input_dropout": 0.3 if examples.width >= 50 else 0.0,
        }
        return Suggestion(rate, batch_size, steps, options)


BACKBONES["mlp"] = MLPBackbone(MLP)
