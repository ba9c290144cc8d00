"""Finite populations with known posteriors, on which a rule's figures are exact."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

SIZE = 10_000


class Population(NamedTuple):
    """A model's logits, each row's true class probabilities, and the rows that a fit gets."""

    logits: NDArray[Any]
    posterior: NDArray[Any]
    rows: int

    def draw(self, rng: np.random.Generator, rows: int | None = None) -> tuple[Any, Any]:
        """Logits and classes."""
        picked = rng.integers(len(self.logits), size=rows or self.rows)
        below = self.posterior[picked].cumsum(axis=1)[:, :-1]
        return self.logits[picked], np.sum(rng.random((len(picked), 1)) >= below, axis=1)

    def draw_labels(self, rng: np.random.Generator, rows: int | None = None) -> tuple[Any, Any]:
        """Multi-label rows of two draws each: the higher logit, and the one or two classes."""
        (u, y), (v, z) = self.draw(rng, rows), self.draw(rng, rows)
        every = np.arange(u.shape[1])
        scores = np.maximum(*(special.log_softmax(w, axis=1) for w in (u, v)))
        return scores, (y[:, None] == every) | (z[:, None] == every)


def mixture(prior: list[float], separation: float, rows: int) -> Population:
    """Gaussian classes, and a calibrated model."""
    rng, size = np.random.default_rng(0), len(prior)
    x = separation * np.eye(size)[rng.choice(size, SIZE, p=prior)] + rng.normal(size=(SIZE, size))
    logits = separation * x + np.log(prior)
    return Population(logits.astype(np.float32), special.softmax(logits, axis=1), rows)


def rounded(population: Population, decimals: int) -> Population:
    """Its probabilities tie, and some are 0."""
    with np.errstate(divide="ignore"):
        logits = np.log(special.softmax(population.logits, axis=1).round(decimals))
    return population._replace(logits=logits)


def class_weighted(prior: list[float], separation: float, rows: int) -> Population:
    """The model takes the classes for equally common."""
    population = mixture(prior, separation, rows)
    return population._replace(logits=population.logits - np.log(prior, dtype=np.float32))


def overconfident(population: Population) -> Population:
    return population._replace(logits=3 * population.logits)


def evenly_wrong(error: float, rows: int) -> Population:
    """The confidence says nothing: every threshold has the same error rate."""
    logits = mixture([0.5, 0.5], 2, rows).logits
    return Population(logits, np.where(logits == logits.max(1)[:, None], 1 - error, error), rows)
