"""A temperature with a bias for each class, which mends a shifted prior."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from jaxreject.posthoc._temperature import typical_gap

# The prior's standard deviations: of the sharpness at a typical gap, and of a class's bias.
_SHARPNESS_SPREAD, _BIAS_SPREAD = 10.0, 3.0
# A class this many typical gaps behind is masked, and stays so at the least sharpness.
_MASKED, _LEAST_SHARPNESS = 1e6, 1e-4


def _standardised(scores: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[Any], float]:
    """`[K, N]` logits less each class's mean and in typical gaps; then those means and that gap.

    The prior is laid on these, so it does not resist a shift however large.
    """
    gaps = scores.max(axis=1, keepdims=True) - scores
    seen = gaps < _MASKED * typical_gap(gaps)
    means = -gaps.sum(axis=0, where=seen) / np.maximum(seen.sum(axis=0), 1)
    gaps += means
    gaps -= gaps.min(axis=1, keepdims=True)
    scale = typical_gap(gaps)
    return np.maximum(gaps.T / -scale, -_MASKED).astype(np.float32, order="C"), means, scale


def fit_class_bias(scores: NDArray[Any], classes: NDArray[Any]) -> tuple[float, NDArray[Any]]:
    """The T and b of least log loss for `softmax(scores / T + b)`, under a weak prior."""
    possible = np.isfinite(scores[np.arange(len(scores)), classes])
    if not possible.any():
        return 1.0, np.zeros(scores.shape[1], np.float32)
    x, means, scale = _standardised(scores[possible])
    classes = classes[possible]
    true_total = x[classes, np.arange(len(classes))].sum(dtype=np.float64)
    observed = np.append(true_total, np.bincount(classes, minlength=len(x)))
    precision = np.repeat([_SHARPNESS_SPREAD, _BIAS_SPREAD], [1, len(x)]) ** -2.0
    # About one standard error of each parameter, so that the search is well conditioned.
    unit = 2 / np.sqrt(np.append(len(classes), observed[1:]) + 1)
    weights = np.empty_like(x)

    def objective(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        parameters, u = point * unit, weights
        np.multiply(x, np.float32(parameters[0]), out=u)
        u += parameters[1:, None].astype(np.float32)
        u -= (top := u.max(axis=0))
        u /= (total := np.exp(u, out=u).sum(axis=0))
        expected = np.append(np.einsum("kn,kn->n", u, x).sum(dtype=np.float64), u.sum(axis=1))
        loss = np.sum(top + np.log(total), dtype=np.float64) - observed @ parameters
        pull = precision * parameters
        return loss + pull @ parameters / 2, (expected - observed + pull) * unit

    best = scipy.optimize.minimize(
        objective,
        np.append(1, np.zeros(len(x))) / unit,
        jac=True,
        method="L-BFGS-B",
        bounds=[(_LEAST_SHARPNESS / unit[0], None), *[(None, None)] * len(x)],
        options={"gtol": 0.02, "maxfun": 100},
    )
    sharpness, *centred = best.x * unit
    bias = centred - means * (sharpness / scale)
    return float(scale / sharpness), (bias - bias.mean()).astype(np.float32)
