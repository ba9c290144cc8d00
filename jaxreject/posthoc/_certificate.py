"""A threshold with a certified error rate, by exact binomial tests.

For a threshold chosen without looking at the tested rows, the number of errors among the accepted
ones is binomial given their number, so its p-value is exact. A small pilot share of the rows
therefore proposes the thresholds, and the other rows test them. The tests run from strict to
lenient by the fallback procedure of Wiens (2003): a few thresholds get a share of delta, and one
that passes hands its share on to the next. The chance that any unsafe threshold passes is then at
most delta, also where the error rate does not rise steadily with the coverage.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

# Finite, so that JSON can hold a threshold, and beyond any real log-odds.
ACCEPT_ALL = -float(np.float32(1e30))
_PILOT_SHARE, _LARGEST_PILOT = 0.1, 1000
_MOST_THRESHOLDS = 100
# The coverages at which testing may start. More starts survive more early mistakes.
_STARTS = (0.6, 0.2)


def accepted_rows_needed(max_risk: float, delta: float) -> int:
    """The fewest accepted rows that pass one test, with no error among them."""
    return math.ceil(math.log(delta) / math.log1p(-max_risk))


def _thresholds(pilot: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Falling thresholds, and the share of the pilot rows that each accepts."""
    values, counts = np.unique(pilot, return_counts=True)
    # Halfway between two values, so that rounding cannot move a group of ties across.
    thresholds = np.append(ACCEPT_ALL, values[:-1] / 2 + values[1:] / 2).astype(pilot.dtype)
    coverage = np.append(1, 1 - np.cumsum(counts[:-1]) / max(len(pilot), 1))
    kept = slice(None, None, math.ceil(len(thresholds) / _MOST_THRESHOLDS))
    return thresholds[kept][::-1], coverage[kept][::-1]


def _shares(coverage: NDArray[Any], num_rows: int, max_risk: float, delta: float) -> NDArray[Any]:
    """Each threshold's own part of delta. A start is used only if it should have enough rows."""
    starts = list(_STARTS)
    while starts and starts[-1] * num_rows < 1.5 * accepted_rows_needed(
        max_risk, delta / len(starts)
    ):
        starts = starts[:-1]
    chosen = starts or [min(1.2 * accepted_rows_needed(max_risk, delta) / num_rows, 1)]
    places = np.searchsorted(coverage, chosen)
    return np.bincount(places, minlength=len(coverage)) * (delta / len(chosen))


def _most_lenient(
    confidence: Any, wrong: Any, pilot: Any, max_risk: float, delta: float
) -> float | None:
    """The most lenient threshold that passes its test."""
    thresholds, coverage = _thresholds(pilot)
    best, level = None, 0.0
    for threshold, share in zip(
        thresholds, _shares(coverage, len(wrong), max_risk, delta), strict=True
    ):
        level += share
        errors = wrong[confidence >= threshold]
        if level and errors.size and special.bdtr(errors.sum(), errors.size, max_risk) <= level:
            best = float(threshold)
        else:
            level = 0.0
    return best


def certify(
    confidence: NDArray[Any], wrong: NDArray[Any], max_risk: float, delta: float
) -> float | None:
    """The lowest confidence that may be answered, or None if none can be certified."""
    # With rows for little more than one test there is no pilot, and only accepting all is tried.
    spare = max(len(wrong) - accepted_rows_needed(max_risk, delta), 0)
    size = min(int(_PILOT_SHARE * len(wrong)), _LARGEST_PILOT, spare)
    pilot, tested = np.split(np.random.default_rng(0).permutation(len(wrong)), [size])
    return _most_lenient(confidence[tested], wrong[tested], confidence[pilot], max_risk, delta)
