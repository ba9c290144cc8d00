"""Deferring to real people, around published models' outputs or a head on CIFAR-10N.

`workflows.compare` takes no outputs, and has no schedule without a warm-up, which the head needs
to repeat its recorded rows.
"""

import pathlib
from typing import Any, NamedTuple

import numpy as np
import optax
from flax import nnx
from numpy.typing import NDArray

from experiments.runner import heads
from experiments.runner.grid import Cell, Location
from experiments.runner.results import Row
from jaxreject import InputError, data, methods, models, posthoc, training

# These read a model that cross entropy trained. Any other method is a deferral loss.
_SYSTEMS = ("model", "person", "threshold", "fitted_rule")
_IMAGE_SIDE, _HIDDEN_UNITS = 96, 256


class Outputs(NamedTuple):
    """For each row: the model's logits, the truth, and the person's answer."""

    logits: NDArray[Any]
    labels: NDArray[Any]
    answers: NDArray[Any]


def _cifar10h(folder: pathlib.Path, model: str, seed: int) -> tuple[NDArray[Any], ...]:
    """The seed draws one of the people who saw each image."""
    with np.load(folder / "counts.npz") as file:
        votes = np.cumsum(file["counts"], axis=1, dtype=int)
    person = np.random.default_rng(seed).integers(votes[:, -1])
    with np.load(folder / "model_probabilities.npz") as file:
        return file[model], np.load(folder / "labels.npy"), np.sum(votes <= person[:, None], axis=1)


def _published(cell: Cell, path: pathlib.Path) -> list[Outputs]:
    """A random half of the rows to fit on, and the other to test on."""
    if path.is_dir():
        p, labels, answers = _cifar10h(path, cell.dataset.partition("/")[2], cell.seed)
    else:
        table = np.genfromtxt(path, dtype=None, delimiter=",", names=True, encoding="utf-8")
        p, labels, answers = np.c_[table["p0"], table["p1"]], table["label"], table["human"]
    with np.errstate(divide="ignore"):
        logits = np.log(p.astype(np.float64))
    halves = np.array_split(np.random.default_rng([cell.seed, 1]).permutation(len(p)), 2)
    return [Outputs(logits[half], labels[half], answers[half]) for half in halves]


def cifar10_images(folder: pathlib.Path, labels: NDArray[Any]) -> NDArray[Any]:
    """Files named INDEX_CLASS.png, in the order of CIFAR-10's Python version."""
    from PIL import Image

    paths = sorted(folder.glob("*_*.png"), key=lambda path: int(path.stem.partition("_")[0]))
    classes = np.unique([path.stem.partition("_")[2] for path in paths], return_inverse=True)[1]
    if not np.array_equal(classes, labels):
        raise InputError(f"{folder} does not hold the 50,000 training images as INDEX_CLASS.png.")
    return np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])


def _trained(cell: Cell, location: Location, runs: pathlib.Path) -> list[Outputs]:
    """On CIFAR-10N's validation and test rows. The person is each image's first crowd worker."""
    config, folder = cell.train_config(location), location.data.with_name("images")
    with np.load(location.data) as file:
        labels, answers = file["clean_label"], file["random_label1"]
    weights = cell.train.get("pretrained")
    inputs = heads.frozen_features(
        weights, lambda: cifar10_images(folder, labels), runs, _IMAGE_SIDE
    )
    train, validation, test = data.split(
        data.Dataset(inputs, labels, experts=answers),
        validation_share=config.validation_share,
        test_share=config.test_share,
        seed=cell.seed,
    )
    method = methods.fitted_deferral() if cell.method in _SYSTEMS else methods.named(cell.method)
    size = inputs.shape[1], method.num_outputs(train.num_classes)
    steps = config.epochs * training.steps_per_epoch(len(train), config.batch_size)

    def fit(rate: float) -> training.FitResult:
        schedule = optax.cosine_decay_schedule(rate, steps)
        return training.fit(
            models.MLP(*size, widths=(_HIDDEN_UNITS,), rngs=nnx.Rngs(cell.seed)),
            method,
            train,
            validation,
            optimizer=optax.adamw(schedule, weight_decay=config.weight_decay),
            epochs=config.epochs,
            batch_size=config.batch_size,
            seed=cell.seed,
        )

    head = heads.least_risk([fit(rate) for rate in cell.choose["learning_rate"]])
    return [Outputs(head.logits(p), p.labels, p.experts[:, 0]) for p in (validation, test)]


def _margins(logits: NDArray[Any]) -> NDArray[Any]:
    ranked = np.sort(logits.astype(np.float32), axis=1)
    return ranked[:, -1] - ranked[:, -2]


def best_threshold(held_out: Outputs, fee: float) -> float:
    """The margin below which deferring costs least on these rows."""
    logits, labels, answers = held_out
    margins, group = np.unique(_margins(logits), return_inverse=True)
    cuts = np.concatenate([[-np.inf], margins[:-1] / 2 + margins[1:] / 2, [np.inf]])
    extra = (answers != labels) + fee - (logits.argmax(1) != labels)
    return float(cuts[np.append(0, np.bincount(group, extra).cumsum()).argmin()])


def _actions(method: str, held_out: Outputs, logits: NDArray[Any], fee: float) -> Any:
    """For each row of `logits`, a class or K, which asks the person."""
    if method not in _SYSTEMS:
        return methods.named(method, fee=fee).rule(logits)
    if method == "fitted_rule":
        experts = held_out.answers[:, None]
        return posthoc.fit_deferral_rule(*held_out[:2], experts=experts, fee=fee)(logits)
    if method == "threshold":
        defers = _margins(logits) < best_threshold(held_out, fee)
    else:
        defers = method == "person"
    return np.where(defers, logits.shape[1], logits.argmax(1))


def deferral(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    """The system's error plus its fees, and the share of rows that it defers."""
    is_published = cell.recipe == "published"
    held_out, test = (
        _published(cell, location.data) if is_published else _trained(cell, location, runs)
    )
    num_classes, rows = test.logits.shape[1] - (cell.method not in _SYSTEMS), []
    for fee in map(float, cell.costs):
        actions = np.asarray(_actions(cell.method, held_out, test.logits, fee))
        deferred = actions == num_classes
        wrong = np.where(deferred, test.answers, actions) != test.labels
        rows.append({"mean_cost": np.mean(wrong + fee * deferred), "deferred": deferred.mean()})
    return rows
