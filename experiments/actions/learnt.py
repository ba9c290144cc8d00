"""The deferral losses beside the fitted rule, on CIFAR-10N and frozen features."""

import dataclasses
import pathlib
from collections.abc import Iterator

import numpy as np
import optax
from flax import nnx

from experiments.actions import systems
from experiments.actions.features import features
from experiments.runner.results import Row
from jaxreject import data, methods, models, posthoc, training
from jaxreject._tasks import Outputs

SEEDS, FEES = 5, (0.0, 0.1)
_RATES, _EPOCHS, _BATCH = (1e-3, 1e-2), 8, 256


def _train(name: str, splits: data.Splits, rate: float, seed: int) -> training.FitResult:
    method, (train, validation, _) = methods.for_task("deferral", name, {}), splits
    outputs = method.num_outputs(train.num_classes)
    head = models.MLP(train.inputs.shape[1], outputs, widths=(256,), rngs=nnx.Rngs(seed))
    steps = _EPOCHS * training.steps_per_epoch(len(train), _BATCH)
    return training.fit(
        head,
        method,
        train,
        validation,
        optimizer=optax.adamw(optax.cosine_decay_schedule(rate, steps), weight_decay=0.05),
        epochs=_EPOCHS,
        batch_size=_BATCH,
        seed=seed,
    )


def _validation_cost(fitted: training.FitResult) -> float:
    return fitted.history[fitted.kept_epoch - 1].validation_risk or 0


def _rows(name: str, fitted: training.FitResult, splits: data.Splits, seed: int) -> Iterator[Row]:
    held_out, test = (Outputs(fitted.logits(part), part) for part in splits[1:])
    for fee in FEES:
        rule = fitted.rule
        if name == "ce":
            actions = systems.around_a_trained_model(held_out, test, fee)
        elif fee and rule.estimates is None:
            continue
        else:
            actions = {name: posthoc.apply_rule(dataclasses.replace(rule, fee=fee), test.logits)}
        yield from systems.rows(actions, test, fee, dataset="cifar10n", seed=seed)


def cifar10n(folder: pathlib.Path, images: pathlib.Path, runs: pathlib.Path) -> Iterator[list[Row]]:
    """The person is each image's first crowd worker. Each method's rate is chosen on validation."""
    with np.load(folder / "cifar10n.npz") as file:
        labels, answers = file["clean_label"], file["random_label1"]
    inputs = features(images, labels, runs / "cifar10_features.npy")
    examples = data.Dataset(inputs, labels, experts=answers)
    for seed in range(SEEDS):
        splits = data.split(examples, validation_share=1 / 8, test_share=0.2, seed=seed)
        for name in methods.names_for("deferral"):
            fitted = min(
                (_train(name, splits, rate, seed) for rate in _RATES), key=_validation_cost
            )
            yield list(_rows(name, fitted, splits, seed))
