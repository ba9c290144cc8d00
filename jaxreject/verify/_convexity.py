"""Whether a binary loss is convex in its score."""

import numpy as np

from jaxreject.verify._binary import SCORES, BinaryLoss, runs
from jaxreject.verify._calling import Floats

_REACH = 30.0


def _bends_down(slopes: Floats, errors: Floats | float) -> bool:
    slack = errors + 1e-6 * np.abs(slopes)
    return bool((np.maximum.accumulate(slopes - slack) > slopes + slack).any())


def _jumps(scores: Floats, values: Floats, slopes: Floats, errors: Floats | float) -> bool:
    """Whether the values move by more than their slopes allow. A step has no slope to show it."""
    steps = np.diff(scores)[:, None]
    unexplained = np.abs(np.diff(values, axis=0) - steps * (slopes[1:] + slopes[:-1]) / 2)
    # Values that come from a quadrature are this much coarser than their slopes.
    slack = errors + 1e-3 * (np.abs(values - values.min(axis=0)) + np.median(np.abs(slopes)))
    allowed = steps * np.abs(np.diff(slopes, axis=0)) + slack[1:] + slack[:-1]
    return bool((unexplained > allowed).any())


def _falls_steadily(slopes: Floats) -> bool:
    """Whether a slope falls at 32 scores in a row, as rounding error never makes it."""
    falls = np.diff(slopes, axis=0) < -1e-4 * np.abs(slopes[1:])
    return any((np.diff(runs(side)) >= 32).any() for side in falls.T)


def is_convex(loss: BinaryLoss, judged: Floats) -> bool:
    """Whether no bend or jump of a partial loss stands above its rounding error."""
    inside = loss.finite & (np.abs(SCORES) <= np.max(np.abs(judged), initial=_REACH))
    scores, values, slopes = SCORES[inside], loss.values[inside], loss.slopes[inside]

    def fails(value_errors: Floats | float, slope_errors: Floats | float) -> bool:
        jumps = loss.true_gradient and _jumps(scores, values, slopes, value_errors)
        return jumps or _bends_down(slopes, slope_errors)

    if not inside.any() or _falls_steadily(slopes):
        return False
    return not (fails(0, 0) and fails(*(e[inside] for e in loss.errors)))
