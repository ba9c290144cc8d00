"""How well scores rank: right answers above wrong ones, and positive labels above negative ones."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import chex  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from jaxreject import _checks
from jaxreject._errors import InputError, check_choice
from jaxreject.metrics import _inputs

# From this length on, a Python loop over the rankings costs less than searching all at once.
_LONG_RANKING = 512
_ROWS_A_BLOCK = 256


def _ranked(
    confidence: ArrayLike, errors: ArrayLike, where: ArrayLike | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """All the unmasked confidences, and those of the errors, each in rising order."""
    known = _inputs.full_mask(where, "confidence", confidence)
    confidence = _inputs.checked_numbers("confidence", confidence, known)
    errors = _checks.as_numpy(errors)
    _checks.shape("errors", errors, confidence.shape, meaning="one for each confidence")
    errors = _inputs.kept(_inputs.flags("errors", errors, known), known)
    confidence = _inputs.kept(confidence, known)
    # Two plain sorts are several times faster than one argsort and its gathers.
    return np.sort(confidence, axis=None), np.sort(confidence.compress(errors.ravel()))


class RiskCoverage(NamedTuple):
    """A risk-coverage curve, with a point for each distinct confidence, from the highest down.

    Attributes:
        threshold: The lowest confidence that is accepted.
        coverage: The share of examples at or above it.
        risk: The selective risk, which is the error rate on those examples.
    """

    threshold: NDArray[Any]
    coverage: NDArray[np.float64]
    risk: NDArray[np.float64]


def risk_coverage(
    confidence: ArrayLike, errors: ArrayLike, *, where: ArrayLike | None = None
) -> RiskCoverage:
    """The risk-coverage curve: the selective risk against the coverage, at every threshold.

    Tied examples enter together, so their order does not matter.

    Args:
        confidence: Any score that is higher where the prediction is more likely to be right.
        errors: The same shape, true where the model's best class is wrong.
        where: The same shape, false for examples to leave out.

    Examples:
        >>> curve = risk_coverage([0.9, 0.6, 0.6, 0.8], [0, 1, 0, 0])
        >>> print(curve.coverage, curve.risk)
        [0.25 0.5  1.  ] [0.   0.   0.25]
    """
    ranked, ranked_errors = _ranked(confidence, errors, where)
    starts = np.flatnonzero(np.append(True, ranked[1:] != ranked[:-1]))
    threshold, answered = ranked[starts], ranked.size - starts
    wrong = ranked_errors.size - np.searchsorted(ranked_errors, threshold)
    return RiskCoverage(threshold[::-1], (answered / ranked.size)[::-1], (wrong / answered)[::-1])


def _area(
    confidence: ArrayLike,
    errors: ArrayLike,
    where: ArrayLike | None,
    first_ranks: Callable[[Any, int], Any],
) -> float:
    """An area to which each error adds by its rank, and a tied one by its group's mean.

    `first_ranks(r, n)` is the area if exactly the r most confident of n examples are wrong.
    """
    ranked, ranked_errors = _ranked(confidence, errors, where)
    n = ranked.size
    above = n - np.searchsorted(ranked, ranked_errors, side="right")
    through = n - np.searchsorted(ranked, ranked_errors, side="left")
    return float(np.sum((first_ranks(through, n) - first_ranks(above, n)) / (through - above)))


def aurc(confidence: ArrayLike, errors: ArrayLike, *, where: ArrayLike | None = None) -> float:
    r"""The area under the risk-coverage curve (AURC). Lower is better.

    $$
    \text{AURC} = \frac{1}{n} \sum_{k = 1}^n \frac{E_k}{k}
    $$

    Here $E_k$ is the number of errors among the $k$ most confident of $n$ examples. Tied examples
    share their mean error, so their order does not matter. The arguments are those of
    `risk_coverage`.

    Examples:
        >>> round(aurc([0.9, 0.9], [0, 1]), 6)
        0.5
    """
    # The rate is 1 up to k = r and r / k after it, and digamma sums those harmonic terms.
    digamma = special.digamma
    return _area(
        confidence, errors, where, lambda r, n: r / n * (1 + digamma(n + 1) - digamma(r + 1))
    )


def augrc(confidence: ArrayLike, errors: ArrayLike, *, where: ArrayLike | None = None) -> float:
    r"""The area under the generalised risk-coverage curve (AUGRC). Lower is better.

    $$
    \text{AUGRC} = \frac{1}{n} \sum_{k = 1}^n \frac{E_k}{n}
    $$

    Unlike `aurc`, it divides errors by all examples, so one confident mistake cannot dominate it.

    Examples:
        >>> augrc([0.9, 0.8], [0, 1])
        0.25

    References:
        Traub et al. (2024).
    """
    return _area(confidence, errors, where, lambda r, n: r / n * (n - (r - 1) / 2) / n)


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
    r"""The average precision (AP) of each label, or of each example.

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
    """The mean average precision: mAP@y over labels, and mAP@x over examples.

    Labels or examples with no positive are left out. If none has one, the result is NaN.

    Examples:
        >>> mean_average_precision([[0.9, 0.1], [0.2, 0.3]], [[1, 0], [0, 0]])
        1.0
    """
    precision = average_precision(scores, labels, over=over, where=where)
    return float("nan") if np.isnan(precision).all() else float(np.nanmean(precision))
