"""Temperature scaling (Guo et al., 2017)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from jaxreject import _checks
from jaxreject._errors import InputError

# The search covers this many e-folds of temperature on each side of the logits' typical gap.
_REACH = 30.0


def checked_rows(logits: ArrayLike, labels: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    """Checked logits `[N, K]` and their labels `[N]`. Float32 logits are not copied."""
    scores, classes = _checks.as_numpy(logits), _checks.as_numpy(labels)
    if scores.dtype != np.float32:
        scores = scores.astype(np.float64, copy=False)
    if scores.ndim < 2 or scores.shape[-1] < 2 or scores.size == 0:
        raise InputError(
            f"`logits` needs one or more rows of two or more classes; got shape {scores.shape}."
        )
    _checks.class_labels(classes, "logits", scores)
    scores = scores.reshape(-1, scores.shape[-1])
    broken = np.flatnonzero(~np.isfinite(scores.max(axis=1)))
    if broken.size:
        raise InputError(
            f"Row {broken[0]} of `logits` has NaN, +inf or no finite value. Drop or mend it."
        )
    return scores, classes.ravel().astype(np.intp, copy=False)


def held_out(logits: ArrayLike, labels: ArrayLike) -> tuple[NDArray[np.float64], NDArray[Any]]:
    """`checked_rows`, in float64."""
    scores, classes = checked_rows(logits, labels)
    return scores.astype(np.float64, copy=False), classes


def typical_gap(gaps: NDArray[Any]) -> float:
    """The median of each row's smallest gap: a huge negative logit that masks a class is none."""
    nearest = np.min(gaps, axis=1, where=gaps > 0, initial=np.inf)
    return float(np.median(nearest[finite])) if (finite := np.isfinite(nearest)).any() else 1.0


def zero_share(scores: NDArray[Any], classes: NDArray[Any]) -> float:
    """Of the rows that give some class a probability of 0, the share in which that one is true."""
    zero = np.isneginf(scores)
    return float(zero[np.arange(len(zero)), classes].sum() / max(zero.any(axis=1).sum(), 1))


def _crossing(rising: Callable[[float], float]) -> float:
    """Where a rising function crosses 0, or the nearest end of the search range."""
    if rising(-_REACH) >= 0:
        return -_REACH
    if rising(_REACH) <= 0:
        return _REACH
    return scipy.optimize.brentq(rising, -_REACH, _REACH, xtol=1e-10)


def fit_temperature(logits: ArrayLike, labels: ArrayLike) -> float:
    r"""The temperature that minimises the log loss on held-out rows.

    $$
    T = \arg\min_{t > 0} \, -\sum_i \log \operatorname{softmax}(u_i / t)_{y_i}
    $$

    It is always finite and positive, and its log loss is never above that of $T = 1$. If no row is
    wrong, the loss falls all the way to $T = 0$, which would claim certainty from a finite sample.
    Then $T$ is lowered from 1 only until the mean doubt is $1 / (N + 2)$, Laplace's estimate after
    $N$ successes.

    Args:
        logits: `[..., K]`. `-inf` stands for a probability of 0. A row whose label has it is left
            out, since no temperature changes its loss. `fit_cost_rule` counts such rows apart.
        labels: `[...]`, integers in [0, K).

    Examples:
        >>> round(fit_temperature([[2.0, 0.0]] * 4, [0, 0, 0, 1]), 4)  # 2 / log 3
        1.8205

    References:
        Guo et al. (2017).
    """
    scores, classes = held_out(logits, labels)
    gaps = scores.max(axis=1, keepdims=True) - scores
    label_gaps = gaps[np.arange(len(gaps)), classes]
    gaps, label_gaps = gaps[np.isfinite(label_gaps)], label_gaps[np.isfinite(label_gaps)]
    informative = np.isfinite(gaps) & (gaps > 0)
    if not informative.any():
        return 1.0
    scale, finite_gaps = typical_gap(gaps), np.where(informative, gaps, 0)

    def mean_of(values: NDArray[Any], log_sharpness: float) -> float:
        """The mean over rows of the softmax's expectation of `values`."""
        with np.errstate(over="ignore"):
            weights = np.exp(gaps * (-np.exp(log_sharpness) / scale))
        return float(np.mean(np.einsum("nk,nk->n", weights, values) / weights.sum(axis=1)))

    if label_gaps.any():
        # The log loss is convex in 1 / T, and this is its slope.
        return scale / float(
            np.exp(_crossing(lambda s: label_gaps.mean() - mean_of(finite_gaps, s)))
        )
    doubt = 1 / (len(gaps) + 2)
    return min(1.0, scale / float(np.exp(_crossing(lambda s: doubt - mean_of(informative, s)))))
