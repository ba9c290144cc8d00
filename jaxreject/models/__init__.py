"""Networks and wrappers, as Flax NNX modules.

They contain no device logic: `training.fit` synchronises their batch statistics across devices.
"""

from jaxreject.models._backbone import BACKBONES as BACKBONES
from jaxreject.models._backbone import LARGEST_SMALL_SIDE as LARGEST_SMALL_SIDE
from jaxreject.models._backbone import SMALLEST_IMAGE_SIDE as SMALLEST_IMAGE_SIDE
from jaxreject.models._backbone import Backbone as Backbone
from jaxreject.models._backbone import Examples as Examples
from jaxreject.models._backbone import Suggestion as Suggestion
from jaxreject.models._backbone import default_backbone as default_backbone
from jaxreject.models._cnn import CNN
from jaxreject.models._cnn import max_pool as max_pool
from jaxreject.models._convolution import Conv3x3 as Conv3x3
from jaxreject.models._convolution import batch_first as batch_first
from jaxreject.models._convolution import batch_last as batch_last
from jaxreject.models._linen import LinenModel
from jaxreject.models._linen import Model as Model
from jaxreject.models._linen import as_nnx as as_nnx
from jaxreject.models._mlp import MLP
from jaxreject.models._modes import call as call
from jaxreject.models._modes import set_mode as set_mode
from jaxreject.models._pretrained import ImageNetInputs, pretrained_resnet
from jaxreject.models._pretrained import Pretrained as Pretrained
from jaxreject.models._pretrained import Weights as Weights
from jaxreject.models._pretrained import pretrained_backbone as pretrained_backbone
from jaxreject.models._resnet import ResNet
from jaxreject.models._tabular import Tabular as Tabular
from jaxreject.models._wrappers import Augmented, NormalizedOutputs, Standardized
from jaxreject.models._wrappers import Averaged as Averaged
from jaxreject.models._wrappers import SparseRows as SparseRows
from jaxreject.models._wrappers import ordered_augmentations as ordered_augmentations
from jaxreject.models._wrappers import stacked as stacked
from jaxreject.models._wrappers import takes_sparse as takes_sparse

__all__ = [
    "CNN",
    "MLP",
    "Augmented",
    "ImageNetInputs",
    "LinenModel",
    "NormalizedOutputs",
    "ResNet",
    "Standardized",
    "pretrained_resnet",
]
