"""Heads on a frozen ResNet's features, cross-validated over a few photographs.

`workflows.compare` tests on one split, which in so few images lacks many of the labels.
"""

import dataclasses
import io
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import optax
from flax import nnx
from numpy.typing import NDArray

from experiments.runner import measure
from experiments.runner.grid import Cell, Location
from experiments.runner.results import Row
from jaxreject import _storage, data, methods, models, training

_WARM_UP_SHARE = 0.15  # As in `--head-only`.
_IMAGES_AT_ONCE = 10


def frozen_features(
    weights: str | None, images: Callable[[], NDArray[Any]], runs: pathlib.Path, enlarge_to: int = 0
) -> NDArray[Any]:
    """Those of a pretrained network, which `runs` keeps. Without one, the pixels."""
    if weights is None:
        pixels = images()
        return pixels.reshape(len(pixels), -1) / np.float32(255)
    cache = runs / f"{weights.replace('/', '+')}.npy"
    if not cache.exists():
        model = models.ImageNetInputs(models.pretrained_resnet(weights), enlarge_to=enlarge_to)
        model.eval()
        compute = nnx.jit(lambda model, batch: model.network.features(model.prepare(batch)))
        pixels, content = images(), io.BytesIO()
        batches = np.split(pixels, range(_IMAGES_AT_ONCE, len(pixels), _IMAGES_AT_ONCE))
        np.save(content, np.concatenate([compute(model, batch) for batch in batches]))
        _storage.write_files({cache: content.getvalue()})
    return np.load(cache)


def least_risk(results: list[training.FitResult]) -> training.FitResult:
    """The one whose kept epoch is best on validation data."""
    return min(results, key=lambda one: one.history[one.kept_epoch - 1].validation_risk or 0)


def _train_head(cell: Cell, train: data.Dataset, validation: data.Dataset) -> training.FitResult:
    epochs, batch_size, decay = (cell.train[k] for k in ("epochs", "batch_size", "weight_decay"))
    rates = cell.choose.get("learning_rate") or [cell.train["learning_rate"]]
    steps = epochs * training.steps_per_epoch(len(train), batch_size)
    shape = optax.warmup_cosine_decay_schedule(1 / 25, 1, int(_WARM_UP_SHARE * steps), steps)
    size, method = (train.inputs.shape[1], train.num_classes), methods.named(cell.method)
    heads = training.fit_stack(
        lambda rngs: nnx.Linear(*size, kernel_init=nnx.initializers.zeros, rngs=rngs),
        [training.Trial(method, optimizer_options={"rate": rate}) for rate in rates],
        train,
        validation,
        optimizer=lambda rate: optax.adamw(lambda t: rate * shape(t), weight_decay=decay),
        epochs=epochs,
        batch_size=batch_size,
    )
    return least_risk(heads)


def photographs(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    """Each fold is tested once, with the next as validation. The figures are of all folds at once.

    Each turn chooses its epoch and any rate on its own validation fold.
    """
    images, folds = location.load().train, cell.train["folds"]
    encoder = data.Encoder(images.inputs.shape[1:], interpolation="bicubic")
    inputs = frozen_features(
        cell.train.get("pretrained"), lambda: measure.in_memory(encoder.encode(images.inputs)), runs
    )
    features = dataclasses.replace(images, inputs=inputs)
    fold = np.random.default_rng(cell.seed).permutation(len(features)) % folds
    validated, tested = np.zeros((2, 3, *features.labels.shape))
    for turn in range(folds):
        test, validation = fold == turn, fold == (turn + 1) % folds
        parts = (features.take(np.flatnonzero(rows)) for rows in (~(test | validation), validation))
        head = _train_head(cell, *parts)
        readings = measure.probabilities(head.rule, head.logits(features))
        validated[:, validation], tested[:, test] = readings[:, validation], readings[:, test]
    validation_map = measure.calibration_figures(validated, features)["map_labels"]
    return [{"validation_map": validation_map} | measure.calibration_figures(tested, features)]
