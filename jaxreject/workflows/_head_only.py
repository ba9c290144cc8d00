"""Training a pretrained network's head alone, on features that are computed once."""

import os
import pathlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxreject import data, models
from jaxreject.data._stream import LARGE_BYTES
from jaxreject.training._devices import Devices
from jaxreject.training._inference import Forward
from jaxreject.training._step import split_model

_IMAGES_A_DEVICE = 16
_ROWS_AT_ONCE = 1024
_MESSAGES = 10


class _Backbone(nnx.Module):
    def __init__(self, model: Any) -> None:
        self.model = model

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.model.network.features(self.model.prepare(images))


def _complete(
    path: pathlib.Path, images: Any, width: int, compute: Any, on_row: Callable[[int], None]
) -> None:
    """Appends the rows that `path` lacks. It gets its name only once it has them all."""
    partial, piece_bytes = path.with_suffix(".partial"), _ROWS_AT_ONCE * width * 4
    with partial.open("ab") as file:
        # Each piece reaches the disk before the next begins, so only the last may be torn.
        pieces = max(partial.stat().st_size - 1, 0) // piece_bytes
        file.truncate(pieces * piece_bytes)
        for start in range(pieces * _ROWS_AT_ONCE, len(images), _ROWS_AT_ONCE):
            on_row(start)
            file.write(compute(images[start : start + _ROWS_AT_ONCE]).astype("<f4").tobytes())
            file.flush()
            os.fsync(file.fileno())
    partial.replace(path)


def as_features(
    model: Any, splits: data.Splits, folder: pathlib.Path, on_message: Callable[[str], None]
) -> data.Splits:
    """`splits` with `model`'s features for inputs. Those already in `folder` are reused."""
    backbone, devices = _Backbone(model), Devices()
    forward = Forward(backbone, devices, _IMAGES_A_DEVICE * len(devices))
    _, params, _, statistics = split_model(backbone)
    variables, width = devices.replicate((params, statistics)), model.network.head.in_features

    def convert(name: str, part: data.Dataset) -> data.Dataset:
        path, size = folder / f"{name}.float32", len(part)

        def on_row(row: int) -> None:
            if row % max(size // _MESSAGES, 1) < _ROWS_AT_ONCE:
                on_message(f"features of the {name} images: {row:,} of {size:,} done")

        if not path.exists() or path.stat().st_size != size * width * 4:
            _complete(path, part.inputs, width, lambda x: forward(variables, x), on_row)
        rows = np.memmap(path, "<f4", "r", shape=(size, width))
        inputs = data.Stream(rows) if rows.nbytes > LARGE_BYTES else np.array(rows)
        return data.Dataset(inputs, part.labels, part.class_names, part.costs, part.known)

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
