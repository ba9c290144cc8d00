"""Training each method under each optimiser, from the same seed, and measuring its 0-1-c risk."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import optax
from flax import nnx
from numpy.typing import NDArray

from experiments.runner.results import Row
from experiments.thresholding.settings import Setting
from jaxreject import data, methods, metrics, posthoc, training, workflows

_BATCH, _EPOCHS, _MOST_STEPS, _WEIGHT_DECAY = 128, 40, 3000, 0.05
_UNTUNED_METHODS = ["ce", "gce", "gce,gamma=0.7", "sigmoid", "cs", "defer"]
# Each optimiser's learning rate, and whether it is AdamW with a cosine schedule or plain Adam.
OPTIMIZERS = {
    "adam": (0.001, False),
    "cosine 0.002": (0.002, True),
    "cosine 0.01": (0.01, True),
    "cosine 0.05": (0.05, True),
}


def plan(setting: Setting) -> tuple[list[str], list[str]]:
    """Its methods, and the optimisers under which each of them trains."""
    if setting.recipe == "untuned":
        return _UNTUNED_METHODS, ["adam", "cosine 0.01"]
    can_tune = setting.recipe != "no_validation"
    return ["ce", "gce", "sigmoid", "tied"], list(OPTIMIZERS)[1:] if can_tune else ["cosine 0.01"]


def _train(
    method: methods.Method, optimizers: list[str], setting: Setting, parts: data.Splits, seed: int
) -> list[training.FitResult]:
    train = parts.train
    epoch_steps = training.steps_per_epoch(len(train), _BATCH)
    epochs = min(_EPOCHS, _MOST_STEPS // epoch_steps)
    steps = epochs * epoch_steps
    cosine = optax.warmup_cosine_decay_schedule(1 / 25, 1, steps * 3 // 20, steps)

    def optimizer(rate: Any, decays: Any) -> optax.GradientTransformation:
        return optax.adamw(
            lambda step: rate * (1 + decays * (cosine(step) - 1)),
            weight_decay=decays * _WEIGHT_DECAY,
        )

    def network(_: nnx.Rngs) -> nnx.Module:
        sizes = train.inputs.shape[1], *setting.widths, method.num_outputs(train.num_classes)
        rngs = nnx.Rngs(seed)
        layers = [(nnx.relu, nnx.Linear(*pair, rngs=rngs)) for pair in itertools.pairwise(sizes)]
        return nnx.Sequential(*list(itertools.chain(*layers))[1:])

    options = [dict(zip(("rate", "decays"), OPTIMIZERS[name], strict=True)) for name in optimizers]
    trials = [training.Trial(method, optimizer_options=each) for each in options]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", training.CollapseWarning)  # The risk shows it.
        return training.fit_stack(
            network, trials, train, parts.validation, optimizer=optimizer, epochs=epochs
        )


def best_threshold(scores: NDArray[Any], regrets: NDArray[Any]) -> float:
    """The score above which accepting costs least. A regret is the loss of accepting less that of
    rejecting."""
    order = np.argsort(-scores)
    accepted = np.argmin(np.append(0, np.cumsum(regrets[order])))
    edges = np.concatenate([[1], scores[order], [-1]])
    return float(edges[accepted : accepted + 2].mean())


def _figures(result: training.FitResult, name: str, parts: data.Splits, cost: float | None) -> Row:
    """`test` is by the method's own rule, and `test_threshold` by one fitted on validation data."""
    _, validation, test = parts

    def costs(part: data.Dataset) -> Any:
        return cost or part.costs

    def risk(decided: Any) -> float:
        return float(metrics.zero_one_c(decided, test.labels, cost=costs(test)))

    row = {
        "validation": result.history[result.kept_epoch - 1].validation_risk,
        "test": risk(result.predict(test)),
        "test_threshold": None,
        "gamma": getattr(result.rule, "gamma", None),
    }
    if name not in ("ce", "tied") or validation is None:
        return row
    rule = posthoc.fit_cost_rule(result.logits(validation), validation.labels, cost=cost or 0.2)
    held, p = (np.asarray(rule.probabilities(result.logits(part))) for part in (validation, test))
    regrets = (held.argmax(axis=1) != validation.labels) - costs(validation)
    threshold = best_threshold(held.max(axis=1) - 1 + costs(validation), regrets)
    margins = p.max(axis=1) - 1 + costs(test)
    chow, fitted = (risk(np.where(margins > t, p.argmax(axis=1), -1)) for t in (0, threshold))
    return row | {"test": chow, "test_threshold": fitted}


def rows(setting: Setting, parts: data.Splits, seed: int) -> Iterator[Row]:
    labels, optimizers = plan(setting)
    for label in labels:
        name, options = workflows.name_and_options(label)
        method = methods.named(name, cost=setting.cost, **options)
        results = _train(method, optimizers, setting, parts, seed)
        for optimizer, result in zip(optimizers, results, strict=True):
            figures = _figures(result, name, parts, setting.cost)
            text = {key: "" if x is None else f"{x:.5g}" for key, x in figures.items()}
            yield {"method": label, "options": optimizer} | text
