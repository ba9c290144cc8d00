"""The networks that a config can name."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import nnx

from jaxreject import _checks, models
from jaxreject._errors import InputError, check_choice
from jaxreject.data import Encoder, Stream
from jaxreject.models._pretrained import Weights
from jaxreject.models._resnet import ARCHITECTURES

_SAMPLED_BYTES = 2**26

NETWORKS: dict[str, Any] = {"cnn": models.CNN, "mlp": models.MLP}
NETWORKS |= dict.fromkeys(ARCHITECTURES, models.ResNet)

# At 128 pixels, CIFAR-10 gives features nearly as good as at 224, for a third of the work.
_PRETRAINED_OPTIONS = {"enlarge_to": 128, "backbone_rate": 0.1}


def default_options(name: str, given: Mapping[str, Any], *, pretrained: bool) -> dict[str, Any]:
    """All of a network's keywords. A run stores them, so it outlives a change of their defaults."""
    parameters = inspect.signature(NETWORKS[name].__init__).parameters.values()
    options = {p.name: p.default for p in parameters if p.default is not p.empty}
    options.pop("colours", None)  # The data says how many there are.
    options |= _PRETRAINED_OPTIONS if pretrained else {}
    for keyword in given:
        check_choice(f"option of the {name}", keyword, options)
    options |= given
    if pretrained:
        _checks.count("enlarge_to", options["enlarge_to"], least=0)
        _checks.NON_NEGATIVE.check("backbone_rate", options["backbone_rate"])
    return options


def _sample(inputs: Any) -> Any:
    """The inputs or, of a stream, evenly spaced ones: enough for a mean and a variance."""
    if not isinstance(inputs, Stream):
        return inputs
    size = math.prod(inputs.shape) * inputs.dtype.itemsize
    return inputs.read(slice(None, None, math.ceil(size / _SAMPLED_BYTES)))


def _white(inputs: Any) -> int:
    """The value of a white pixel."""
    if inputs.dtype == np.uint8:
        return 255
    sample = _sample(inputs)
    if (darkest := sample.min()) < 0 or sample.max() > 255:
        raise InputError(
            "Pretrained weights need pixels from 0 to 1 or from 0 to 255; these run from "
            f"{darkest:g} to {sample.max():g}. Give the images unscaled."
        )
    return 1 if sample.max() <= 1 else 255


def _named_network(config: Any, shape: tuple[int, ...], outputs: int, rngs: nnx.Rngs) -> Any:
    options = {k: v for k, v in config.model_options.items() if k not in _PRETRAINED_OPTIONS}
    if config.model in ARCHITECTURES:
        colours = shape[-1] if config.pretrained is None else 3
        return models.ResNet(config.model, outputs, colours=colours, **options, rngs=rngs)
    size = math.prod(shape) if config.model == "mlp" else shape
    return NETWORKS[config.model](size, outputs, **options, rngs=rngs)


def assemble(
    config: Any,
    own: nnx.Module | None,
    encoder: Encoder,
    num_outputs: int,
    train_inputs: Any,
    weights: Weights | None = None,
) -> nnx.Module:
    """The config's network, or a copy of the user's own, behind the layers that prepare its inputs.

    Without `weights`, a pretrained network has only its structure, for a stored run to fill.
    """
    rngs = nnx.Rngs(config.seed)
    network: Any = (
        _named_network(config, encoder.shape, num_outputs, rngs) if own is None else nnx.clone(own)
    )
    if weights is not None:
        weights.copy_to(network)
    if config.pretrained is not None:
        side = config.model_options["enlarge_to"]
        network = models.ImageNetInputs(network, white=_white(train_inputs), enlarge_to=side)
    elif not encoder.sparse and encoder.columns is None:  # The encoder has scaled the others.
        network = models.Standardized(network, _sample(train_inputs))
    return models.Augmented(network, config.augment, rngs=rngs) if config.augment else network
