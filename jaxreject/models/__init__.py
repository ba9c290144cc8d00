"""Flax NNX modules. They know nothing of devices: `training.fit` links their batch statistics."""

from jaxreject.models._augment import Augmented
from jaxreject.models._cnn import CNN
from jaxreject.models._mlp import MLP
from jaxreject.models._pretrained import ImageNetInputs, pretrained_resnet
from jaxreject.models._resnet import ResNet
from jaxreject.models._wrappers import NormalizedOutputs, Standardized

__all__ = [
    "CNN",
    "MLP",
    "Augmented",
    "ImageNetInputs",
    "NormalizedOutputs",
    "ResNet",
    "Standardized",
    "pretrained_resnet",
]
