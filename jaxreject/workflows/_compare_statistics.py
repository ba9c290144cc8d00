"""Means, standard errors and paired t-tests over seeds. What is undefined is None."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

BySeed = Mapping[int, float | None]

SIGNIFICANCE = 0.05
_ROUNDING = 1e-12  # Figures are counts over the test rows, so equal ones differ by this at most.


class Estimate(NamedTuple):
    mean: float | None
    error: float | None
    seeds: int

    @property
    def reach(self) -> float | None:
        """Half of the 95% interval."""
        if self.error is None:
            return None
        return self.error * float(special.stdtrit(self.seeds - 1, 1 - SIGNIFICANCE / 2))

    @property
    def p_value(self) -> float | None:
        """Of the two-sided t-test that the mean is 0."""
        if self.mean is None or self.error is None:
            return None
        if self.error < _ROUNDING:
            return float(abs(self.mean) < _ROUNDING)
        return float(2 * special.stdtr(self.seeds - 1, -abs(self.mean) / self.error))


def estimate(values: Sequence[float | None]) -> Estimate:
    known = [value for value in values if value is not None]
    error = float(np.std(known, ddof=1)) / math.sqrt(len(known)) if len(known) > 1 else None
    return Estimate(float(np.mean(known)) if known else None, error, len(known))


def difference(values: BySeed, others: BySeed) -> Estimate:
    """`values` less `others`, paired by seed."""
    pairs = ((value, others[seed]) for seed, value in values.items())
    return estimate([a - b for a, b in pairs if a is not None and b is not None])
