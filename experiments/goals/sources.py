"""Sources of tables whose rows are no plain independent draws, or only look as if they were not."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Columns = dict[str, NDArray[Any]]
Rng = np.random.Generator

_FEATURES = 20  # One tells the class, and the others let even a linear model memorise.
_OWN_CLASS = 0.07


class Rows(NamedTuple):
    """Inputs and classes, and each row's chance of "a" and "b". The rest is of a new class."""

    inputs: Columns
    labels: NDArray[Any]
    posterior: NDArray[Any]

    def take(self, rows: Any) -> "Rows":
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return Rows(inputs, self.labels[rows], self.posterior[rows])

    def beside(self, **columns: NDArray[Any]) -> "Rows":
        return self._replace(inputs=columns | self.inputs)


def _labelled(rng: Rng, inputs: Columns, log_odds: NDArray[Any]) -> Rows:
    p = special.expit(log_odds)
    labels = np.where(rng.random(len(p)) < p, "b", "a").astype(object)
    return Rows(inputs, labels, np.stack([1 - p, p], axis=1))


def plain(rng: Rng, size: int, shift: float = 0.0) -> Rows:
    x = rng.normal(size=(_FEATURES, size)).round(3)
    x[0] += shift
    return _labelled(rng, {f"x{j}": values for j, values in enumerate(x)}, 8 * x[0])


def long_tail(rng: Rng, size: int) -> Rows:
    """The number of classes is fixed, so that one compiled model serves every draw."""
    rows, own = plain(rng, size), rng.permutation(size)[: round(_OWN_CLASS * size)]
    rows.labels[own] = [f"rare {k}" for k in range(len(own))]
    return rows._replace(posterior=(1 - _OWN_CLASS) * rows.posterior)


def _skewed(rng: Rng, size: int) -> Rows:
    return plain(rng, size, shift=-0.7)


def _upsampled(rng: Rng, size: int) -> Rows:
    rows = _skewed(rng, size)
    rare = np.flatnonzero(rows.labels == "b")
    return rows.take(np.append(np.arange(size), rng.choice(rare, size // 2)))


def patients(rng: Rng, count: int, visits: int = 1) -> Rows:
    """A patient has one class, and visits that differ a little in all but the telling feature."""
    patient = np.repeat(np.arange(count), visits)
    rows = plain(rng, count).take(patient)
    for name in [*rows.inputs][1:]:
        rows.inputs[name] = (rows.inputs[name] + rng.normal(0, 0.2, len(patient))).round(3)
    return rows.beside(patient=np.char.add(f"p{count}-", patient.astype(str)))


def _numbered(rng: Rng, size: int) -> Rows:
    return plain(rng, size).beside(id=np.arange(size))


def sorted_by_class(rng: Rng, size: int) -> Rows:
    rows = plain(rng, size)
    return rows.take(np.argsort(rows.labels, kind="stable")).beside(id=np.arange(size))


def yes_no(rng: Rng, size: int) -> Rows:
    flags = rng.random((4, size)) < 0.5
    inputs = {f"x{j}": np.where(flag, "yes", "no") for j, flag in enumerate(flags)}
    return _labelled(rng, inputs, np.array([4, 2.5, 1.5, 1]) @ (flags - 0.5))


def regimes(rng: Rng, size: int, first_day: int = 0) -> Rows:
    """Five rows a day, and every 60 days the classes change places."""
    rows, days = plain(rng, size), first_day + np.arange(size) // 5
    dates = (np.datetime64("2024-01-01") + days).astype(str)
    return _labelled(rng, rows.inputs, 8 * rows.inputs["x0"] * (-1) ** (days // 60)).beside(
        date=dates
    )


@dataclasses.dataclass(frozen=True)
class Kind:
    """How a training file is drawn, and how new rows of its source are.

    Attributes:
        tested: This many of the file's rows are given again as `--test`.
    """

    file: Callable[[Rng], Rows]
    new: Callable[[Rng, int], Rows] = plain
    tested: int = 0


KINDS = {
    "a long tail of classes": Kind(lambda rng: long_tail(rng, 2500), long_tail),
    "copies": Kind(lambda rng: plain(rng, 400).take(rng.permutation(2000) % 400)),
    "an upsampled class": Kind(lambda rng: _upsampled(rng, 1000), _skewed),
    "groups": Kind(lambda rng: patients(rng, 300, 8), patients),
    "an identifier": Kind(lambda rng: sorted_by_class(rng, 2000), _numbered),
    "repeats by chance": Kind(lambda rng: yes_no(rng, 5000), yes_no),
    "test rows in training": Kind(lambda rng: plain(rng, 2000), tested=500),
}
TIME = Kind(lambda rng: regimes(rng, 1500), lambda rng, size: regimes(rng, size, 300))
