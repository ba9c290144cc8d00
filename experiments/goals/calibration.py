"""`fit_cost_rule` beside scikit-learn's calibrators, and beside the model as it came."""

import os
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn import base, calibration, datasets, frozen, linear_model

from experiments.benchmarks._timing import print_table
from experiments.goals import populations
from experiments.goals.populations import Population
from jaxreject import metrics, posthoc

COST = 0.1
MODELS = {
    "GPT-2, zero-shot SST-2": "sst2_gpt2",
    "ResNet-50, PathMNIST": "pathmnist_resnet50",
    "WideResNet, CIFAR-10": "wideresnet-16-4-cifar-10",
    "DenseNet, CIFAR-100": "densenet-bc-100-cifar-100",
    "RepVGG, CIFAR-100": "cifar100_repvgg_a2",
}
SMALL: dict[str, Callable[[], Population]] = {
    "calibrated": lambda: populations.mixture([0.5, 0.5], 1.3, 30),
    "calibrated, 10 classes": lambda: populations.mixture([0.1] * 10, 3, 30),
    "mostly separable": lambda: populations.mixture([0.5, 0.5], 2.5, 30),
    "exact zeros": lambda: populations.rounded(populations.mixture([0.25] * 4, 2.5, 30), 1),
    "overconfident": lambda: populations.overconfident(populations.mixture([0.25] * 4, 2, 30)),
    "class-weighted": lambda: populations.class_weighted([0.977, 0.023], 1.5, 30),
}


def real_outputs(name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """A published model's logits on its test set, and the labels."""
    folder = pathlib.Path(os.environ.get("JAXREJECT_TEST_DATA", "."), "model_outputs")
    with np.load(folder / f"{name}.npz") as file:
        if "logits" in file:
            return file["logits"], file["labels"].astype(int)
        return np.log(file["predictions"]), file["ground_truth"]


def class_weighted_outputs() -> tuple[NDArray[Any], NDArray[Any]]:
    """A logistic regression with balanced weights, on synthetic rows with 2.3% positives."""
    x, y = datasets.make_classification(
        16_000, weights=[0.977], flip_y=0, class_sep=0.7, random_state=0
    )
    model = linear_model.LogisticRegression(class_weight="balanced").fit(x[:8000], y[:8000])
    return np.outer(model.decision_function(x[8000:]), [0, 1]), y[8000:]


def splits(size: int, count: int) -> list[list[NDArray[Any]]]:
    """70% to fit on, and the others."""
    orders = (np.random.default_rng(seed).permutation(size) for seed in range(count))
    return [np.split(order, [round(0.7 * size)]) for order in orders]


class Given(base.ClassifierMixin, base.BaseEstimator):
    """For peers that want an estimator: its inputs are its logits."""

    def fit(self, logits: NDArray[Any], labels: Any = None) -> "Given":
        self.classes_ = np.arange(logits.shape[1])
        return self

    def decision_function(self, logits: NDArray[Any]) -> NDArray[Any]:
        if logits.shape[1] == 2:
            return logits[:, 1] - logits[:, 0]
        return special.log_softmax(logits, axis=1)

    def predict_proba(self, logits: NDArray[Any]) -> NDArray[Any]:
        return special.softmax(logits, axis=1)

    def predict(self, logits: NDArray[Any]) -> NDArray[Any]:
        return logits.argmax(axis=1)


def risks(logits: NDArray[Any], labels: NDArray[Any], trials: int) -> dict[str, float]:
    """The mean 0-1-c risk of each of our calibrations, and of scikit-learn's."""
    found: dict[str, list[float]] = {}
    for fit, test in splits(len(labels), trials):
        decided = {
            name: posthoc.fit_cost_rule(logits[fit], labels[fit], cost=COST, calibration=name)(
                logits[test]
            )
            for name in ("none", "temperature", "auto")
        }
        for name in ("sigmoid", "isotonic", "temperature"):
            model = frozen.FrozenEstimator(Given().fit(logits))
            peer = calibration.CalibratedClassifierCV(model, method=name, cv=2)
            p = peer.fit(logits[fit], labels[fit]).predict_proba(logits[test])
            decided[f"scikit-learn's {name}"] = np.where(p.max(1) > 1 - COST, p.argmax(1), -1)
        for name, decisions in decided.items():
            risk = metrics.zero_one_c(decisions, labels[test], cost=COST)
            found.setdefault(name, []).append(risk)
    return {name: float(np.mean(values)) for name, values in found.items()}


def print_peers(trials: int = 10) -> None:
    outputs = {"class-weighted, 2.3% positives": class_weighted_outputs()}
    outputs |= {title: real_outputs(name) for title, name in MODELS.items()}
    found = {title: risks(*rows, trials) for title, rows in outputs.items()}
    rows = ([title, *(f"{100 * r:.2f}" for r in row.values())] for title, row in found.items())
    print_table(["model", *next(iter(found.values()))], rows)


def population_risks(world: Population, choice: Any, trials: int) -> NDArray[Any]:
    """The exact 0-1-c risk of each trial's rule."""
    rng, found = np.random.default_rng(1), []
    for _ in range(trials):
        rule = posthoc.fit_cost_rule(*world.draw(rng), cost=COST, calibration=choice)
        decisions = np.asarray(rule(world.logits))
        wrong = 1 - world.posterior[np.arange(len(decisions)), decisions]
        found.append(np.where(decisions < 0, COST, wrong).mean())
    return np.array(found)


def print_harm(trials: int = 200) -> None:
    rows = []
    for name, make in SMALL.items():
        world = make()
        came = population_risks(world, "none", 1)[0]
        fitted = (population_risks(world, choice, trials) for choice in ("temperature", "auto"))
        cells = (f"{100 * r.mean():.2f} ({100 * np.mean(r > 1.25 * came):.1f})" for r in fitted)
        rows.append([name, f"{100 * came:.2f}", *cells])
    print_table(["risk (draws a quarter worse)", "as it came", "temperature", "auto"], rows)
