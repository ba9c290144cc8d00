"""CIFAR-10's training images as the features of a frozen, pretrained ResNet-18."""

import io
import pathlib
from typing import Any

import numpy as np
from flax import nnx
from numpy.typing import NDArray
from PIL import Image

from jaxreject import InputError, _storage, models, training

WEIGHTS, SIDE = "timm/resnet18.a1_in1k", 96


class _Features(nnx.Module):
    def __init__(self) -> None:
        self.model = models.ImageNetInputs(models.pretrained_resnet(WEIGHTS), enlarge_to=SIDE)

    def __call__(self, images: Any) -> Any:
        return self.model.network.features(self.model.prepare(images))


def _images(folder: pathlib.Path, labels: NDArray[Any]) -> NDArray[Any]:
    """Files named INDEX_CLASS.png, in the order of CIFAR-10's Python version."""
    paths = sorted(folder.glob("*_*.png"), key=lambda path: int(path.stem.partition("_")[0]))
    classes = np.unique([path.stem.partition("_")[2] for path in paths], return_inverse=True)[1]
    if not np.array_equal(classes, labels):
        raise InputError(f"{folder} does not hold the 50,000 training images as INDEX_CLASS.png.")
    return np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])


def features(folder: pathlib.Path, labels: NDArray[Any], cache: pathlib.Path) -> NDArray[Any]:
    if not cache.exists():
        compute, content = training.predictor(_Features(), training.Devices(), 64), io.BytesIO()
        np.save(content, compute(_images(folder, labels)))
        _storage.write_files({cache: content.getvalue()})
    return np.load(cache)
