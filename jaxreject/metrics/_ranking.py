"""Average precision of multi-label scores."""

from typing import Any, Literal

import chex  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject import _checks
from jaxreject._errors import InputError, check_choice
from jaxreject.metrics import _inputs

# From this length on, a Python loop over the rankings costs less than searching all at once.
_LONG_RANKING = 512
_ROWS_A_BLOCK = 256


def _rows_of(scores: NDArray[Any]) -> NDArray[Any]:
    """A copy with contiguous rows. A transpose is copied in blocks, which stay in the cache."""
    if scores.flags.c_contiguous:
        return scores.copy()
    copy = np.empty(scores.shape, scores.dtype)
    for start in range(0, scores.shape[1], _ROWS_A_BLOCK):
        copy[:, start : start + _ROWS_A_BLOCK] = scores[:, start : start + _ROWS_A_BLOCK]
    return copy


def _count_below(ranked: NDArray[Any], rows: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """For each value, how many entries of its sorted row are smaller. `rows` is sorted too."""
    length = ranked.shape[1]
    if length >= _LONG_RANKING:
        by_row = np.split(values, np.searchsorted(rows, np.arange(1, len(ranked))))
        return np.concatenate(
            [r.searchsorted(np.sort(v)) for r, v in zip(ranked, by_row, strict=True)]
        )
    flat, first = ranked.ravel(), rows * length
    position = first.copy()
    while length > 1:  # One binary search for every value at once.
        half = length // 2
        position += half * (flat[position + (half - 1)] < values)
        length -= half
    return position - first


def _by_row(scores: NDArray[Any], labels: NDArray[Any], known: NDArray[Any] | None) -> NDArray[Any]:
    """Each row's average precision. Only values are sorted, which is far faster than an argsort."""
    chex.assert_equal_shape([scores, labels] if known is None else [scores, labels, known])
    count, length = scores.shape
    ranked, sizes = _rows_of(scores), np.full(count, length)
    positions = np.flatnonzero(_rows_of(labels))
    rows, values = positions // length, ranked.ravel()[positions]
    if known is not None:
        ranked, sizes = np.where(known, ranked, np.nan), known.sum(axis=1)  # NaN sorts last.
    ranked.sort(axis=1)
    at_least = sizes[rows] - _count_below(ranked, rows, values)

    # With each row's positives in order of rank, a positive's hits run to the end of its ties.
    keys = np.sort(rows * (length + 1) + at_least)
    positives = np.bincount(rows, minlength=count)
    ends = np.flatnonzero(np.append(keys[1:] != keys[:-1], True)[: len(keys)]) + 1
    hits = np.repeat(ends, np.diff(ends, prepend=0)) - (np.cumsum(positives) - positives)[rows]
    precisions = hits / (keys - rows * (length + 1))
    with np.errstate(invalid="ignore"):
        return np.bincount(rows, precisions, minlength=count) / positives


def average_precision(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    over: Literal["labels", "examples"] = "labels",
    where: ArrayLike | None = None,
) -> NDArray[np.float64]:
    r"""The mean precision at the positives' ranks, for each label or for each example.

    $$
    \text{AP} = \frac{1}{|P|} \sum_{i \in P}
        \frac{|\{j \in P : s_j \ge s_i\}|}{|\{j : s_j \ge s_i\}|}
    $$

    Here $s$ holds the scores and $P$ is the set of positives. Tied scores are one threshold, as in
    scikit-learn. With no positive the result is NaN.

    Args:
        scores: `[examples, labels]`, logits or probabilities. A flat array is one ranking.
        labels: The same shape, 0 or 1.
        over: "labels" ranks the examples for each label; "examples" ranks each one's labels.
        where: The same shape, false for entries to leave out.

    Examples:
        >>> print(average_precision([[0.9, 0.1], [0.2, 0.3]], [[0, 0], [1, 0]]))
        [0.5 nan]
    """
    check_choice("`over`", over, ("labels", "examples"))
    known = _inputs.full_mask(where, "scores", scores)
    scores = _inputs.checked_numbers("scores", scores, known)
    _checks.shape("labels", np.asarray(labels), scores.shape, meaning="one for each score")
    arrays = scores, _inputs.flags("labels", labels, known), known
    if scores.ndim not in (1, 2):
        raise InputError(f"`scores` must have shape [examples, labels]; got {scores.shape}.")
    turned = (a if a is None else np.atleast_2d(a.T if over == "labels" else a) for a in arrays)
    precision = _by_row(*turned)  # type: ignore[arg-type]
    return precision if scores.ndim == 2 else precision[0]


def mean_average_precision(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    over: Literal["labels", "examples"] = "labels",
    where: ArrayLike | None = None,
) -> float:
    """The mean of `average_precision`: mAP@y over labels, and mAP@x over examples.

    Those with no positive are left out. If none has one, the result is NaN.

    Examples:
        >>> mean_average_precision([[0.9, 0.1], [0.2, 0.3]], [[1, 0], [0, 0]])
        1.0
    """
    precision = average_precision(scores, labels, over=over, where=where)
    return float("nan") if np.isnan(precision).all() else float(np.nanmean(precision))
