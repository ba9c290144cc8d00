"""The 0-1-c risk of `ce`, `gce` and `tied`, with the learning rate that is best on validation."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy import special

from experiments.runner.grid import keywords_text
from experiments.runner.results import Row
from experiments.tied.sets import Parts
from experiments.tied.sweep import MODELS, Family, sweep
from jaxreject import losses, posthoc


def _ce(logits: Array, labels: Array, cost: Array) -> Array:
    return losses.cross_entropy(logits[..., :-1], labels)


def _gce(logits: Array, labels: Array, cost: Array, gamma: Array) -> Array:
    base = functools.partial(losses.generalized_cross_entropy, gamma=gamma)
    return losses.rejection_surrogate(logits, labels, cost=cost, base=base)


def _tied(logits: Array, labels: Array, cost: Array, gamma: Array, ce_share: Array) -> Array:
    own = losses.tied_surrogate(logits[..., :-1], labels, cost=cost, gamma=gamma)
    return (1 - ce_share) * own + ce_share * _ce(logits, labels, cost)


_COLUMNS = "validation", "test", "test_threshold"
FAMILIES = (
    Family("ce", _ce),
    Family("gce", _gce, (("gamma", (0.4, 0.7)),)),
    Family("tied", _tied, (("gamma", (0.7, 0.9, 0.97)), ("ce_share", (0.0, 0.03, 0.2)))),
)


def _risk(logits: NDArray[Any], labels: NDArray[Any], answers: NDArray[Any], cost: float) -> float:
    return float(np.where(answers, logits.argmax(axis=1) != labels, cost).mean())


def _best_threshold(confidence: NDArray[Any], wrong: NDArray[Any], cost: float) -> float:
    """The confidence above which answering costs least, on these rows."""
    order = np.argsort(-confidence)
    answered = np.argmin(np.append(0, np.cumsum(wrong[order] - cost)))
    edges = np.concatenate([[1], confidence[order], [0]])
    return float(edges[answered : answered + 2].mean())


def _readings(family: str, both: list[NDArray[Any]], parts: Parts, cost: float) -> dict[str, float]:
    """The method's own risk on both parts, and for K logits also that at a fitted threshold."""
    labels, classes = (parts.validation.labels, parts.test.labels), [u[:, :-1] for u in both]

    def risks(answers: list[NDArray[Any]], suffix: str = "") -> dict[str, float]:
        columns = zip(("validation", "test"), classes, labels, answers, strict=True)
        return {name + suffix: _risk(*arrays, cost) for name, *arrays in columns}

    if family == "gce":
        return risks([u[:, :-1].max(axis=1) > u[:, -1] for u in both])
    temperature = posthoc.fit_temperature(classes[0], labels[0])
    scaled = [special.softmax(u.astype(float) / temperature, axis=1).max(axis=1) for u in classes]
    threshold = _best_threshold(scaled[0], classes[0].argmax(axis=1) != labels[0], cost)
    return risks([p > 1 - cost for p in scaled]) | risks(
        [p > threshold for p in scaled], "_threshold"
    )


def rows(parts: Parts, model: str, seed: int, cost: float) -> Iterator[Row]:
    for trained in sweep(FAMILIES, parts, model, seed, cost=cost):
        pairs = zip(trained.validation, trained.test, strict=True)
        by_rate = [_readings(trained.family, list(both), parts, cost) for both in pairs]
        best = int(np.argmin([risks["validation"] for risks in by_rate]))
        figures = (by_rate[best].get(column) for column in _COLUMNS)
        yield {
            "method": trained.family,
            "options": keywords_text(trained.setting),
            "rate": str(MODELS[model].rates[best]),
        } | {c: "" if x is None else f"{x:.5g}" for c, x in zip(_COLUMNS, figures, strict=True)}
