"""The one interval for a mean, which every report, verdict and metric uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special


def _upper_end(shares: NDArray[Any], tail: float, repeats: float) -> float:
    """Gaffke's (2005) bound on a mean in [0, 1], through the beta with the same two moments.

    It weighs the values, and one more of 1, by a flat Dirichlet draw. For values of 0 and 1 that
    is exactly Clopper and Pearson's bound.
    """
    values, weights = np.append(shares, 1.0), np.append(np.full(shares.size, 1 / repeats), 1)
    mean = np.average(values, weights=weights)
    variance = np.average(np.square(values - mean), weights=weights) / (weights.sum() + 1)
    if values.min() == 1 or variance <= 0:
        return 1.0
    size = mean * (1 - mean) / variance - 1
    return float(special.betaincinv(mean * size, (1 - mean) * size, 1 - tail))


def mean_interval(
    values: NDArray[Any],
    span: tuple[float, float] = (0, 1),
    tail: float = 0.025,
    *,
    repeats: float = 1.0,
) -> tuple[float, float]:
    """For the mean of values within `span`. Each end is wrong with a chance of `tail`.

    Every `repeats` values count as one independent draw.
    """
    values = np.asarray(values, np.float64)
    least = float(values.min(initial=span[0]))  # A weighted value may lie outside the span.
    width = float(values.max(initial=span[1])) - least or 1.0
    shares = (values - least) / width
    low, high = 1 - _upper_end(1 - shares, tail, repeats), _upper_end(shares, tail, repeats)
    return least + width * low, least + width * high
