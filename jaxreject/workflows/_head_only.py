"""Training a pretrained network's head alone, on features that are computed once."""

import dataclasses
import pathlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxreject import _storage, data, models, training

_IMAGES_A_DEVICE = 16
_ROWS_AT_ONCE = 1024
_MESSAGES = 10


class _Frozen(nnx.Module):
    def __init__(self, model: nnx.Module, backbone: models.Pretrained) -> None:
        self.model, self.backbone = model, backbone

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.backbone.features(self.model, images)


def _complete(
    path: pathlib.Path, images: Any, width: int, compute: Any, on_row: Callable[[int], None]
) -> None:
    """Appends the rows that `path` lacks."""
    with _storage.writing_pieces(path, _ROWS_AT_ONCE * width * 4) as (pieces, add):
        for start in range(pieces * _ROWS_AT_ONCE, len(images), _ROWS_AT_ONCE):
            on_row(start)
            add(compute(images[start : start + _ROWS_AT_ONCE]).astype("<f4").tobytes())


def as_features(
    model: nnx.Module,
    backbone: models.Pretrained,
    splits: data.Splits,
    folder: pathlib.Path,
    on_message: Callable[[str], None],
) -> data.Splits:
    """`splits` with `model`'s features for inputs. Those already in `folder` are reused."""
    devices, width = training.Devices(), backbone.head(model).in_features
    compute = training.predictor(_Frozen(model, backbone), devices, _IMAGES_A_DEVICE * len(devices))

    def convert(name: str, part: data.Dataset) -> data.Dataset:
        path, size = folder / f"{name}.float32", len(part)

        def on_row(row: int) -> None:
            if row % max(size // _MESSAGES, 1) < _ROWS_AT_ONCE:
                on_message(f"features of the {name} images: {row:,} of {size:,} done")

        if not path.exists() or path.stat().st_size != size * width * 4:
            _complete(path, part.inputs, width, compute, on_row)
        rows = np.memmap(path, "<f4", "r", shape=(size, width))
        inputs = data.Stream(rows) if rows.nbytes > data.LARGE_BYTES else np.array(rows)
        return dataclasses.replace(part, inputs=inputs, feature_names=None)

    folder.mkdir(exist_ok=True)
    return data.Splits._make(
        part and convert(name, part) for name, part in splits._asdict().items()
    )


def with_backbone(model: nnx.Module, trained: nnx.Module) -> nnx.Module:
    """`model`, whose head was trained in place, with any layer that training put after it."""
    if not isinstance(trained, models.NormalizedOutputs):
        return model
    whole = nnx.clone(trained)
    whole.network = model
    return whole
