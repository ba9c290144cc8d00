"""The networks that a config can name, each built by `(input_shape, num_outputs, rngs=...)`."""

import math
from collections.abc import Callable

from flax import nnx

from jaxreject import models


def _mlp(input_shape: tuple[int, ...], num_outputs: int, *, rngs: nnx.Rngs) -> nnx.Module:
    return models.MLP(math.prod(input_shape), num_outputs, rngs=rngs)


NETWORKS: dict[str, Callable[..., nnx.Module]] = {"cnn": models.CNN, "mlp": _mlp}
