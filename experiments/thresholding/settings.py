"""The data and the network of each setting. Each seed draws its own split."""

import dataclasses
import functools
import pathlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.decomposition import TruncatedSVD

from experiments.runner import deferral, grid, heads
from jaxreject import data

TABLES = ("credit_g", "phoneme", "wine_quality", "satimage", "telco_churn", "letter")
_COMPONENTS = {"fashion_mnist": 96, "banking77": 256}
_CIFAR_IMAGES, _CIFAR_SIDE, _FEW = 20_000, 96, 2000
_ROW_COSTS = 0.05, 0.3


class Setting(NamedTuple):
    """`cost=None` gives each example one of two costs, by the sign of its first input."""

    recipe: str
    dataset: str
    widths: tuple[int, ...] = (128, 128)
    cost: float | None = 0.2


UNTUNED = [
    *(Setting("untuned", name) for name in (*TABLES, "banking77")),
    Setting("untuned", "fashion_mnist", cost=0.1),
]
TUNED = {
    "Linear model, letter": Setting("linear", "letter", ()),
    "Linear model": Setting("linear", "fashion_mnist", (), 0.1),
    "16 hidden units": Setting("small", "fashion_mnist", (16,), 0.1),
    "Costs vary by example": Setting("row_costs", "fashion_mnist", (128,), None),
    "2,000 examples, 400 held out": Setting("few", "fashion_mnist", cost=0.1),
    "2,000 examples, none held out": Setting("no_validation", "fashion_mnist", cost=0.1),
    "CIFAR-10N, clean labels": Setting("clean", "cifar10n", (128,)),
    "CIFAR-10N, noisy training labels": Setting("noisy_training", "cifar10n", (128,)),
    "CIFAR-10N, noisy validation labels too": Setting("noisy", "cifar10n", (128,)),
}


@functools.cache
def _reduced(name: str, data_dir: pathlib.Path) -> data.Source:
    """Pixels or TF-IDF vectors, projected on the training file's leading singular vectors."""
    parts = data.split(grid.locate(name, data_dir).load(), validation_share=0)
    encoder = data.fit_encoder(parts.train)
    train, test = (encoder(part).inputs for part in (parts.train, parts.test))
    if not sparse.issparse(train):
        train, test = (np.reshape(x, (len(x), -1)).astype(np.float32) for x in (train, test))
    svd = TruncatedSVD(_COMPONENTS[name], random_state=0).fit(train)
    pairs = zip((train, test), (parts.train, parts.test), strict=True)
    return data.Source(*(data.Dataset(svd.transform(x), p.labels, p.class_names) for x, p in pairs))


def _cifar10n(recipe: str, data_dir: pathlib.Path, runs: pathlib.Path, seed: int) -> data.Splits:
    """A noisy label is that of the image's first crowd worker. Test labels are always clean."""
    path = grid.locate("cifar10n", data_dir).data
    with np.load(path) as file:
        clean, noisy = file["clean_label"], file["random_label1"]

    def images() -> NDArray[Any]:
        return deferral.cifar10_images(path.with_name("images"), clean)[:_CIFAR_IMAGES]

    inputs = heads.frozen_features("timm/resnet18.a1_in1k", images, runs, _CIFAR_SIDE)
    order = np.random.default_rng(seed).permutation(len(inputs))
    rows = np.split(order, [len(order) * 6 // 10, len(order) * 7 // 10])
    labels = clean if recipe == "clean" else noisy, noisy if recipe == "noisy" else clean, clean
    return data.Splits(*(data.Dataset(inputs[r], y[r]) for r, y in zip(rows, labels, strict=True)))


def _split(setting: Setting, data_dir: pathlib.Path, runs: pathlib.Path, seed: int) -> data.Splits:
    name, share = setting.dataset, 0 if setting.recipe == "no_validation" else 0.2
    if name == "cifar10n":
        return _cifar10n(setting.recipe, data_dir, runs, seed)
    if name in TABLES:
        source = grid.locate(name, data_dir).load()
        parts = data.split(source, validation_share=share, test_share=0.3, seed=seed)
        encoder = data.fit_encoder(parts.train)
        return data.Splits._make(map(encoder, parts))
    train, test = _reduced(name, data_dir)
    if setting.recipe in ("few", "no_validation"):
        train = train.take(np.random.default_rng(seed).permutation(len(train))[:_FEW])
    elif name == "fashion_mnist":
        share = 0.1
    return data.split(data.Source(train, test), validation_share=share, seed=seed)


def parts(setting: Setting, data_dir: pathlib.Path, runs: pathlib.Path, seed: int) -> data.Splits:
    """With dense inputs, centred, and scaled by one factor."""
    splits = _split(setting, data_dir, runs, seed)

    def dense(part: data.Dataset) -> NDArray[Any]:
        return part.inputs.toarray() if sparse.issparse(part.inputs) else part.inputs

    mean = dense(splits.train).mean(axis=0)
    scale = (dense(splits.train) - mean).std()

    def prepared(part: data.Dataset) -> data.Dataset:
        inputs = ((dense(part) - mean) / scale).astype(np.float32)
        costs = None if setting.cost else np.where(inputs[:, 0] > 0, *_ROW_COSTS)
        return dataclasses.replace(part, inputs=inputs, costs=costs, feature_names=None)

    return data.Splits._make(part and prepared(part) for part in splits)
