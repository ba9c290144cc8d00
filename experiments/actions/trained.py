"""Published models' outputs, with real people's answers: CIFAR-10H and Galaxy Zoo."""

import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from experiments.actions import systems
from experiments.runner.results import Row
from jaxreject import data
from jaxreject._tasks import Outputs

SEEDS = 20


def _halves(name: str, p: NDArray[Any], labels: Any, answers: Any, seed: int) -> list[Row]:
    """Fits on a random half of the rows, and tests on the other."""
    with np.errstate(divide="ignore"):
        logits = np.log(p.astype(np.float64))
    examples = data.Dataset(np.arange(len(p)), labels, experts=answers)
    halves = np.array_split(np.random.default_rng([seed, 1]).permutation(len(p)), 2)
    held_out, test = (Outputs(logits[half], examples.take(half)) for half in halves)
    actions = systems.around_a_trained_model(held_out, test, 0)
    return systems.rows(actions, test, 0, dataset=name, seed=seed)


def cifar10h(folder: pathlib.Path, seeds: int = SEEDS) -> Iterator[list[Row]]:
    """Each seed draws one of the people who saw each image."""
    with np.load(folder / "counts.npz") as file:
        votes = np.cumsum(file["counts"], axis=1, dtype=int)
    labels = np.load(folder / "labels.npy")
    with np.load(folder / "model_probabilities.npz") as file:
        outputs = dict(file)
    for seed in range(seeds):
        person = np.random.default_rng(seed).integers(votes[:, -1])
        answers = np.sum(votes <= person[:, None], axis=1)
        for model, p in outputs.items():
            yield _halves(f"cifar10h/{model}", p, labels, answers, seed)


def galaxy_zoo(folder: pathlib.Path, seeds: int = SEEDS) -> Iterator[list[Row]]:
    file: Any = data.load_scores(
        folder / "galaxy_zoo.csv", options=data.ReadOptions(expert="human")
    )
    for seed in range(seeds):
        yield _halves("galaxy_zoo", file.scores, file.labels, file.experts.experts, seed)
