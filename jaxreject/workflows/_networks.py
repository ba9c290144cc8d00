"""The networks that a config can name."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

from flax import nnx

from jaxreject import models
from jaxreject._errors import check_choice
from jaxreject.data import Encoder, Stream

_SAMPLED_BYTES = 2**26

NETWORKS: dict[str, Any] = {"cnn": models.CNN, "mlp": models.MLP}


def default_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of a network's keywords. A run stores them, so it outlives a change of their defaults."""
    parameters = inspect.signature(NETWORKS[name].__init__).parameters.values()
    options = {p.name: p.default for p in parameters if p.default is not p.empty}
    for keyword in given:
        check_choice(f"option of the {name}", keyword, options)
    return options | dict(given)


def _sample(inputs: Any) -> Any:
    """The inputs or, of a stream, evenly spaced ones: enough for a mean and a variance."""
    if not isinstance(inputs, Stream):
        return inputs
    size = math.prod(inputs.shape) * inputs.dtype.itemsize
    return inputs.read(slice(None, None, math.ceil(size / _SAMPLED_BYTES)))


def assemble(
    config: Any, own: nnx.Module | None, encoder: Encoder, num_outputs: int, train_inputs: Any
) -> nnx.Module:
    """The config's network, or a copy of the user's own, behind the scaling that it needs."""
    if own is not None:
        network = nnx.clone(own)
    else:
        size = math.prod(encoder.shape) if config.model == "mlp" else encoder.shape
        network = NETWORKS[config.model](
            size, num_outputs, **config.model_options, rngs=nnx.Rngs(config.seed)
        )
    already_scaled = encoder.sparse or encoder.columns is not None
    return network if already_scaled else models.Standardized(network, _sample(train_inputs))
