"""The networks that a config can name."""

import math
from collections.abc import Callable
from typing import NamedTuple

from flax import nnx

from jaxreject import models


class Network(NamedTuple):
    """`build(input_shape, num_outputs, rngs=...)`, and the peak learning rate that suits it."""

    build: Callable[..., nnx.Module]
    learning_rate: float


def _mlp(input_shape: tuple[int, ...], num_outputs: int, *, rngs: nnx.Rngs) -> nnx.Module:
    return models.MLP(math.prod(input_shape), num_outputs, rngs=rngs)


NETWORKS = {"cnn": Network(models.CNN, 3e-3), "mlp": Network(_mlp, 3e-3)}
