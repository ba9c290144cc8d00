"""The table of backbones."""

from jaxreject._errors import InputError
from jaxreject.models._backbone import Backbone, Pretrained, Shape
from jaxreject.models._cnn import CNNBackbone
from jaxreject.models._mlp import MLPBackbone
from jaxreject.models._pretrained import Weights
from jaxreject.models._resnet import ARCHITECTURES
from jaxreject.models._resnet_backbone import ResNetBackbone
from jaxreject.models._tabular import TabularBackbone

BACKBONES: dict[str, Backbone] = {
    "cnn": CNNBackbone(),
    "mlp": MLPBackbone(),
    **{name: ResNetBackbone(name) for name in ARCHITECTURES},
    "tabular": TabularBackbone(),
}


def default_backbone(shape: Shape) -> str:
    return next(name for name, backbone in BACKBONES.items() if backbone.is_default_for(shape))


def backbone_of(weights: Weights) -> str:
    pretrained = {name: backbone.pretrained for name, backbone in BACKBONES.items()}
    return next(name for name, form in pretrained.items() if form and form.recognises(weights))


def pretrained_backbone(name: str) -> Pretrained:
    if (backbone := BACKBONES[name].pretrained) is None:
        known = ", ".join(name for name, other in BACKBONES.items() if other.pretrained)
        raise InputError(f"--pretrained weights are for {known}. Leave out --model {name}.")
    return backbone
