"""Temperature scaling (Guo et al., 2017)."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.posthoc._blocks import many_passes, row_blocks

# The search covers this many e-folds of temperature on each side of the logits' typical gap.
_REACH = 30.0


def checked_rows(logits: ArrayLike, labels: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    """Checked logits `[N, K]` and their labels `[N]`. Float32 logits are not copied."""
    scores, classes = _checks.as_numpy(logits), _checks.as_numpy(labels)
    scores = scores.astype(
        np.float32 if np.can_cast(scores.dtype, np.float32) else np.float64, copy=False
    )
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


def gaps_of(scores: NDArray[Any]) -> NDArray[np.float64]:
    """How far each logit is below its row's largest."""
    return np.subtract(scores.max(axis=1, keepdims=True), scores, dtype=np.float64)


def typical_gap(blocks: Iterable[NDArray[Any]]) -> float:
    """The median of each row's smallest gap: a huge negative logit that masks a class is none."""
    nearest = np.concatenate([np.min(g, axis=1, where=g > 0, initial=np.inf) for g in blocks])
    return float(np.median(nearest[finite])) if (finite := np.isfinite(nearest)).any() else 1.0


def zero_share(scores: NDArray[Any], classes: NDArray[Any]) -> float:
    """Of the rows that give some class a probability of 0, the share in which that one is true."""
    true = scores[np.arange(len(scores)), classes]
    return float(np.isneginf(true).sum() / max(np.isneginf(scores.min(axis=1)).sum(), 1))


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
    scores, classes = checked_rows(logits, labels)
    return temperature_on(scores, classes, np.arange(len(classes)))


def temperature_on(scores: NDArray[Any], classes: NDArray[Any], rows: NDArray[Any]) -> float:
    """`fit_temperature` on some of the checked rows."""
    rows = rows[np.isfinite(scores[rows, classes[rows]])]
    if not rows.size:
        return 1.0
    blocks = row_blocks(rows, scores.shape[1])
    tops = np.concatenate([scores[block].max(axis=1) for block in blocks])
    label_gap = np.subtract(tops, scores[rows, classes[rows]], dtype=np.float64).mean()

    def prepare(block: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The gaps, and what is averaged: those or, where no row is wrong, the doubt."""
        gaps = gaps_of(scores[block])
        return gaps, np.where(gaps < np.inf, gaps if label_gap else gaps > 0, 0)

    prepared = many_passes(prepare, rows, scores.shape[1])
    if not any(values.any() for _, values in prepared()):
        return 1.0
    scale = typical_gap(gaps for gaps, _ in prepared())

    @functools.cache  # The search asks for each end twice.
    def expected(log_sharpness: float) -> float:
        """The mean over rows of the softmax's expectation of those values."""
        total = 0.0
        for gaps, values in prepared():
            with np.errstate(over="ignore"):
                weights = np.exp(gaps * (-np.exp(log_sharpness) / scale))
            total += np.sum(np.einsum("nk,nk->n", weights, values) / weights.sum(axis=1))
        return total / len(rows)

    if label_gap:
        # The log loss is convex in 1 / T, and this is its slope.
        return scale / float(np.exp(_crossing(lambda s: label_gap - expected(s))))
    doubt = 1 / (len(rows) + 2)
    return min(1.0, scale / float(np.exp(_crossing(lambda s: doubt - expected(s)))))
