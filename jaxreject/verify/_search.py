"""Thousands of small minimisations at once.

BFGS with a weak Wolfe line search, which also converges on kinks, where smoothing would hide the
ties that make a hinge inconsistent. SciPy's minimisers take one problem at a time, and would need
minutes. Each problem here keeps its own line search, so each round costs one evaluation.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jaxreject.verify._calling import Floats

Indices = NDArray[np.intp]

_MOST_TRIALS = 40


def _dot(a: Floats, b: Floats) -> Floats:
    return np.einsum("ni,ni->n", a, b)


def _updated(inverse: Floats, step: Floats, change: Floats) -> Floats:
    """The BFGS update of each inverse Hessian."""
    curvature = _dot(step, change)[:, None]
    pulled = np.einsum("nij,nj->ni", inverse, change) / curvature
    half = step * (1 + _dot(change, pulled)[:, None]) / (2 * curvature) - pulled
    outer = half[:, :, None] * step[:, None, :]
    return inverse + outer + outer.transpose(0, 2, 1)


def minimise(
    objective: Callable[[Floats, Indices], tuple[Floats, Floats]],
    starts: Floats,
    *,
    rounds: int,
    eps: float,
) -> Floats:
    """A local minimiser from each row of `starts`, whatever the objective's scale.

    Args:
        objective: From points and the indices of their problems to values and gradients. A value
            of infinity marks a point to stay away from.
        starts: `[problems, dimensions]`.
        rounds: The most evaluations of each problem.
        eps: The relative precision of the values.
    """
    size, dimensions = starts.shape
    points = starts.copy()
    values, gradients = objective(points, np.arange(size))
    first = values.copy()
    norms = np.sqrt(_dot(gradients, gradients))
    # Short first steps, as a long one can land on a plateau of a bounded loss.
    inverse = np.eye(dimensions) * (0.3 / norms)[:, None, None]
    directions = -np.einsum("nij,nj->ni", inverse, gradients)
    lengths, low, high = np.ones(size), np.zeros(size), np.full(size, np.inf)
    trials = np.zeros(size, int)
    best, least = points.copy(), values.copy()
    live = np.flatnonzero(np.isfinite(values) & (norms > 0))

    for _ in range(rounds):
        if not len(live):
            break
        steps = lengths[live, None] * directions[live]
        tried = points[live] + steps
        new_values, new_gradients = objective(tried, live)
        better = new_values < least[live]
        best[live[better]], least[live[better]] = tried[better], new_values[better]

        promised = _dot(steps, gradients[live])
        too_far = ~(new_values <= values[live] + 1e-4 * promised)
        too_near = ~too_far & (_dot(steps, new_gradients) < 0.9 * promised)
        high[live[too_far]], low[live[too_near]] = lengths[live[too_far]], lengths[live[too_near]]
        lengths[live] = np.where(np.isinf(high[live]), 2 * low[live], (low[live] + high[live]) / 2)
        trials[live] += 1

        good = ~too_far & ~too_near
        moved = live[good]
        change = new_gradients[good] - gradients[moved]
        inverse[moved] = _updated(inverse[moved], steps[good], change)
        points[moved], values[moved] = tried[good], new_values[good]
        gradients[moved] = new_gradients[good]
        directions[moved] = -np.einsum("nij,nj->ni", inverse[moved], gradients[moved])
        lengths[moved], low[moved], high[moved], trials[moved] = 1, 0, np.inf, 0

        # Stop where even the slope promises less than rounding would lose.
        resolution = 0.01 * eps * (np.abs(values[live]) + np.abs(first[live] - values[live]))
        live = live[(-promised > resolution) & (trials[live] < _MOST_TRIALS)]
    return best
