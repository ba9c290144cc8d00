"""The rate of a head on a frozen ResNet-50, and BCE, ASY and SPA through their links.

python -m experiments.photographs [--data-dir DIR]
"""

import dataclasses
import itertools
import pathlib
from collections.abc import Iterator
from typing import Any

import click
import numpy as np
import optax
from flax import nnx
from numpy.typing import NDArray

from experiments.runner.results import RESULTS, Results, Row
from jaxreject import data, methods, metrics, models, posthoc, training
from jaxreject.cli import explaining_failures, keep_freed_memory

SETS, WEIGHTS = ("voc100", "tiny_coco"), "timm/resnet50.a1_in1k"
LOSSES, RATES = ("bce", "asy", "spa"), (1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
# The rest of the recipe is that of `--head-only` on so few images.
_FOLDS, _EPOCHS, _BATCH, _WEIGHT_DECAY, _WARM_UP_SHARE = 5, 200, 32, 0.05, 0.15
_FOLDER = click.Path(file_okay=False, path_type=pathlib.Path)


class _Features(nnx.Module):
    def __init__(self) -> None:
        self.model = models.ImageNetInputs(models.pretrained_resnet(WEIGHTS))

    def __call__(self, images: Any) -> Any:
        return self.model.network.features(self.model.prepare(images))


def _heads(train: data.Dataset, validation: data.Dataset) -> list[training.FitResult]:
    """One for each loss and rate."""
    steps = _EPOCHS * training.steps_per_epoch(len(train), _BATCH)
    shape = optax.warmup_cosine_decay_schedule(1 / 25, 1, int(_WARM_UP_SHARE * steps), steps)
    size = train.inputs.shape[1], train.num_classes
    return training.fit_stack(
        lambda rngs: nnx.Linear(*size, kernel_init=nnx.initializers.zeros, rngs=rngs),
        [
            training.Trial(method, optimizer_options={"rate": rate})
            for method, rate in itertools.product(map(methods.named, LOSSES), RATES)
        ],
        train,
        validation,
        optimizer=lambda rate: optax.adamw(lambda t: rate * shape(t), weight_decay=_WEIGHT_DECAY),
        epochs=_EPOCHS,
        batch_size=_BATCH,
    )


def three_readings(rule: posthoc.Rule, logits: NDArray[Any]) -> NDArray[Any]:
    found = list(rule.readings(logits).values())
    return np.array([*found, found[-1]][:3])  # A fit that gains nothing is left out.


def figures_of(readings: NDArray[Any], images: data.Dataset) -> Row:
    """`readings` are the sigmoid's, the link's and the held-out fit's."""
    labels, known = images.positives(), images.known
    found = {"map_labels": metrics.mean_average_precision(readings[1], labels, where=known)}
    for name, p in zip(("sigmoid", "link", "fit"), readings, strict=True):
        found[f"ece_{name}"] = metrics.calibration_errors(p, labels, where=known).ece
        found[f"brier_{name}"] = np.mean((p - labels) ** 2, where=True if known is None else known)
    return {name: f"{value:.6g}" for name, value in found.items()}


def rows(features: data.Dataset) -> Iterator[Row]:
    """Each fold is tested once, with the next as validation. The figures are of all folds at once.

    The rate `chosen` is that with the highest mAP on each turn's own validation fold.
    """
    fold = np.random.default_rng(0).permutation(len(features)) % _FOLDS
    shape = len(LOSSES), len(RATES) + 1, 3, *features.labels.shape
    held_out = {"validation": np.zeros(shape), "test": np.zeros(shape)}
    for turn in range(_FOLDS):
        parts = {"test": fold == turn, "validation": fold == (turn + 1) % _FOLDS}
        train = features.take(np.flatnonzero(~(parts["test"] | parts["validation"])))
        heads = _heads(train, features.take(np.flatnonzero(parts["validation"])))
        risks = [head.history[head.kept_epoch - 1].validation_risk for head in heads]
        for index, head in enumerate(heads):
            loss, rate = divmod(index, len(RATES))
            is_chosen = rate == np.argmin(np.reshape(risks, (len(LOSSES), -1))[loss])
            readings = three_readings(head.rule, head.logits(features))
            for name, own in parts.items():
                for place in (rate, -1)[: 1 + is_chosen]:
                    held_out[name][loss, place][:, own] = readings[:, own]
    for (loss, method), (place, rate) in itertools.product(
        enumerate(LOSSES), enumerate([*RATES, "chosen"])
    ):
        validation, test = (figures_of(each[loss, place], features) for each in held_out.values())
        key = {"method": method, "options": f"learning_rate={rate}"}
        yield key | {"validation_map": validation["map_labels"]} | test


@click.command(context_settings={"show_default": True})
@click.option("--data-dir", type=_FOLDER, default="data", help="It has voc100 and tiny_coco.")
@click.option("--results", type=_FOLDER, default=RESULTS, show_default="experiments/results")
def main(data_dir: pathlib.Path, results: pathlib.Path) -> None:
    """Write photographs.csv, with a row for each set, loss and rate."""
    keep_freed_memory()
    with explaining_failures():
        compute = training.predictor(_Features(), training.Devices(), 10)
        for name in SETS:
            images = data.load(data_dir / name).train
            encoder = data.Encoder(images.inputs.shape[1:], interpolation="bicubic")
            features = dataclasses.replace(images, inputs=compute(encoder.encode(images.inputs)))
            Results(results).record("photographs", [{"dataset": name} | r for r in rows(features)])
            click.echo(name)


if __name__ == "__main__":
    main()
