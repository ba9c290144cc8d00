"""A rising map from the log-odds of two classes to calibrated ones."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import special

# The map still rises by this much over each end's last stretch, so that it keeps the ranking.
_END_RISE = 0.05


def fit_knots(log_odds: NDArray[Any], classes: NDArray[Any]) -> NDArray[np.float32]:
    """`[2, M]`: log-odds, and the calibrated ones at them. Straight lines join the knots.

    Isotonic regression groups the rows, and each group gives a knot at its median. Half a row of
    each class is added to it, so that no probability is 0 or 1.
    """
    reach = np.abs(log_odds).max(where=np.isfinite(log_odds), initial=0).clip(max=1e30) + 1
    values, group, counts = np.unique(
        log_odds.clip(-reach, reach), return_inverse=True, return_counts=True
    )
    positives, ranked = np.bincount(group, classes), np.repeat(values, counts)
    starts = scipy.optimize.isotonic_regression(positives / counts, weights=counts).blocks[:-1]
    sizes = np.add.reduceat(counts, starts)
    shares = (np.add.reduceat(positives, starts) + 0.5) / (sizes + 1)
    pooled = scipy.optimize.isotonic_regression(shares, weights=sizes)
    edges = np.append(0, sizes.cumsum())[pooled.blocks]
    places = ranked[(edges[:-1] + edges[1:]) // 2]
    heights = special.logit(pooled.x[pooled.blocks[:-1]])
    first, last = (values[0] - 1, heights[0] - _END_RISE), (values[-1] + 1, heights[-1] + _END_RISE)
    return np.column_stack([first, [places, heights], last]).astype(np.float32)
