"""Proper scores of probabilities, which need no bins."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject.metrics import _inputs


def _is_multiclass(probabilities: ArrayLike, labels: ArrayLike) -> bool:
    return np.ndim(probabilities) == np.ndim(labels) + 1


def _mean(values: NDArray[Any], known: NDArray[np.bool_] | None = None) -> float:
    return float(np.mean(values, dtype=np.float64, where=True if known is None else known))


def brier_score(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> float:
    r"""The mean squared distance from the probabilities to the labels.

    $$
    \frac{1}{n} \sum_i \lVert p_i - y_i \rVert^2
    $$

    Labels shaped like the probabilities are binary, and all entries are pooled. Labels with one
    axis fewer are class indices, and $y_i$ is their one-hot vector; for two classes the result is
    then halved to match the binary score, as in scikit-learn. `where` is shaped like the labels,
    and false for those to leave out.

    Examples:
        >>> brier_score([0.5, 1.0], [1, 1])
        0.125
    """
    if not _is_multiclass(probabilities, labels):
        p, y, known = _inputs.binary(probabilities, labels, where)
        return _mean(np.square(p - y), known)
    p, classes = _inputs.multiclass(probabilities, labels, where)
    gaps = p - (classes[:, None] == np.arange(p.shape[1]))
    return _mean(np.square(gaps).sum(axis=1)) / (2 if p.shape[1] == 2 else 1)


def log_loss(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> float:
    r"""The mean of minus the natural log of the probability given to the truth.

    $$
    -\frac{1}{n} \sum_i \log p_i(y_i)
    $$

    The arguments are read as by `brier_score`. Nothing is clipped: a probability of exactly 0 for
    what happened gives infinity, where scikit-learn gives a number set by the dtype.

    Examples:
        >>> round(log_loss([[0.5, 0.25, 0.25]], [0]), 4)
        0.6931
    """
    with np.errstate(divide="ignore"):
        if _is_multiclass(probabilities, labels):
            p, classes = _inputs.multiclass(probabilities, labels, where)
            return _mean(-np.log(p[np.arange(len(p)), classes]))
        p, y, known = _inputs.binary(probabilities, labels, where)
        return _mean(-np.where(y, np.log(p), np.log1p(-p)), known)
