"""A temperature with a bias for each class, which mends a shifted prior."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from jaxreject.posthoc._blocks import many_passes, row_blocks
from jaxreject.posthoc._temperature import gaps_of, typical_gap

# The prior's standard deviations: of the sharpness at a typical gap, and of a class's bias.
_SHARPNESS_SPREAD, _BIAS_SPREAD = 10.0, 3.0
# A class this many typical gaps behind is masked, and stays so at the least sharpness.
_MASKED, _LEAST_SHARPNESS = 1e6, 1e-4


def _class_means(scores: NDArray[Any], blocks: list[NDArray[Any]]) -> NDArray[Any]:
    """Each class's mean logit, from the top of its row, where it is not masked."""
    masked = _MASKED * typical_gap(gaps_of(scores[block]) for block in blocks)
    totals, counts = np.zeros((2, scores.shape[1]))
    for block in blocks:
        gaps = gaps_of(scores[block])
        totals -= gaps.sum(axis=0, where=gaps < masked)
        counts += np.sum(gaps < masked, axis=0)
    return totals / np.maximum(counts, 1)


def fit_class_bias(
    scores: NDArray[Any], classes: NDArray[Any], rows: NDArray[Any]
) -> tuple[float, NDArray[Any]]:
    """The T and b of least log loss for `softmax(scores / T + b)` on `rows`, under a weak prior."""
    rows, size = rows[np.isfinite(scores[rows, classes[rows]])], scores.shape[1]
    if not rows.size:
        return 1.0, np.zeros(size, np.float32)
    blocks = row_blocks(rows, size)
    means = _class_means(scores, blocks)
    scale = typical_gap(gaps_of(scores[block] - means) for block in blocks)

    def standardise(block: NDArray[Any]) -> NDArray[np.float32]:
        """`[K, rows]` logits less each class's mean, and in typical gaps.

        The prior is laid on these, so it does not resist a shift however large.
        """
        x = np.maximum(gaps_of(scores[block] - means).T / -scale, -_MASKED)
        # NumPy is fastest with the longer axis innermost.
        return x.astype(np.float32, order="C" if len(block) > size else "F")

    standardised = many_passes(standardise, rows, size)
    true_total = sum(
        x[classes[block], np.arange(len(block))].sum(dtype=np.float64)
        for x, block in zip(standardised(), blocks, strict=True)
    )
    observed = np.append(true_total, np.bincount(classes[rows], minlength=size))
    precision = np.repeat([_SHARPNESS_SPREAD, _BIAS_SPREAD], [1, size]) ** -2.0
    # About one standard error of each parameter, so that the search is well conditioned.
    unit = 2 / np.sqrt(np.append(len(rows), observed[1:]) + 1)

    def objective(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        parameters, expected = point * unit, np.zeros(1 + size)
        loss = -observed @ parameters
        for x in standardised():
            u = x * np.float32(parameters[0])
            u += parameters[1:, None].astype(np.float32)
            u -= (top := u.max(axis=0))
            u /= (total := np.exp(u, out=u).sum(axis=0))
            expected += np.append(np.einsum("kn,kn->n", u, x).sum(dtype=np.float64), u.sum(axis=1))
            loss += np.sum(top + np.log(total), dtype=np.float64)
        pull = precision * parameters
        return loss + pull @ parameters / 2, (expected - observed + pull) * unit

    best = scipy.optimize.minimize(
        objective,
        np.append(1, np.zeros(size)) / unit,
        jac=True,
        method="L-BFGS-B",
        bounds=[(_LEAST_SHARPNESS / unit[0], None), *[(None, None)] * size],
        options={"gtol": 0.02, "maxfun": 100},
    )
    sharpness, *centred = best.x * unit
    bias = centred - means * (sharpness / scale)
    return float(scale / sharpness), (bias - bias.mean()).astype(np.float32)
