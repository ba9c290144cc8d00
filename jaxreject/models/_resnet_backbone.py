"""ResNets as backbones, from scratch and pretrained."""

from typing import Any

import numpy as np
from flax import nnx
from jax import Array
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.models._backbone import (
    LARGEST_SMALL_SIDE,
    Backbone,
    Examples,
    Options,
    Pretrained,
    Shape,
    Suggestion,
    is_image,
)
from jaxreject.models._pretrained import ImageNetInputs, Weights, check_colours
from jaxreject.models._resnet import ResNet

# At 128 pixels, CIFAR-10 gives features nearly as good as at 224, for a third of the work.
_PRETRAINED_OPTIONS = {
    "enlarge_to": 128,
    "backbone_rate": 0.1,
    "interpolation": "bicubic",
    "crop_pct": None,
}


def _white(sample: NDArray[Any]) -> int:
    """The value of a white pixel."""
    if sample.dtype == np.uint8:
        return 255
    if (darkest := sample.min()) < 0 or sample.max() > 255:
        raise InputError(
            "Pretrained weights need pixels from 0 to 1 or from 0 to 255; these run from "
            f"{darkest:g} to {sample.max():g}. Give the images unscaled."
        )
    return 1 if sample.max() <= 1 else 255


class _AnyResNet(Backbone):
    module, needs_images = ResNet, True

    def __init__(self, architecture: str) -> None:
        self._architecture = architecture

    def defaults(self) -> dict[str, Any]:
        # The data or the weights say how many colours there are.
        return {name: value for name, value in super().defaults().items() if name != "colours"}

    def build(self, shape: Shape, num_outputs: int, options: Options, rngs: nnx.Rngs) -> ResNet:
        return ResNet(self._architecture, num_outputs, colours=shape[-1], **options, rngs=rngs)


class ResNetBackbone(_AnyResNet):
    def __init__(self, architecture: str) -> None:
        super().__init__(architecture)
        self.pretrained = _PretrainedResNet(architecture)

    def is_default_for(self, shape: Shape) -> bool:
        is_large = is_image(shape) and max(shape[:2]) > LARGEST_SMALL_SIDE
        return is_large and self._architecture == "resnet18"

    def suggest(self, examples: Examples) -> Suggestion:
        stem = "small" if max(examples.shape[:2]) <= LARGEST_SMALL_SIDE else "imagenet"
        return Suggestion(3e-3, 64 if examples.are_few else 128, 20_000, {"stem": stem})


class _PretrainedResNet(_AnyResNet, Pretrained):
    def recognises(self, weights: Weights) -> bool:
        return weights.architecture() == self._architecture

    def check_inputs(self, shape: Shape) -> None:
        check_colours(shape)

    def suggest(self, examples: Examples) -> Suggestion:
        return Suggestion(3e-3, 32 if examples.are_few else 64, 2000, {}, most_epochs=20)

    def suggest_for_head(self, examples: Examples) -> Suggestion:
        # On normalised features, a head alone overfits and abstains too little.
        batch_size = 32 if examples.are_few else 256
        return Suggestion(3e-3, batch_size, 2000, {"feature_norm": False}, most_epochs=200)

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | _PRETRAINED_OPTIONS

    def all_options(self, name: str, given: Options) -> dict[str, Any]:
        options = super().all_options(name, given)
        _checks.count("enlarge_to", options["enlarge_to"], least=0)
        _checks.NON_NEGATIVE.check("backbone_rate", options["backbone_rate"])
        return options

    def build(self, shape: Shape, num_outputs: int, options: Options, rngs: nnx.Rngs) -> ResNet:
        own = {name: value for name, value in options.items() if name not in _PRETRAINED_OPTIONS}
        return super().build((*shape[:2], 3), num_outputs, own, rngs)

    def load(
        self, network: ResNet, weights: Weights | None, options: Options, sample: NDArray[Any]
    ) -> ImageNetInputs:
        if weights is not None:
            weights.copy_to(network)
        enlarging = {name: options[name] for name in ("enlarge_to", "interpolation")}
        return ImageNetInputs(network, white=_white(sample), **enlarging)

    def rate_share(self, path: tuple[Any, ...], options: Options) -> float:
        # A rate that suits the new head would wipe out what the layers below it have learnt.
        return 1 if {"stem", "stages"}.isdisjoint(path) else options["backbone_rate"]

    def head(self, loaded: ImageNetInputs) -> nnx.Linear:
        return loaded.network.head

    def features(self, loaded: ImageNetInputs, inputs: Array) -> Array:
        return loaded.network.features(loaded.prepare(inputs))
