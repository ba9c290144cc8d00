"""Figures of each example's top k labels, from indices alone, as `heads.top_k` gives them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.metrics import _inputs
from jaxreject.metrics._calibration import Binning, CalibrationErrors, calibration_errors


def _hits(
    indices: ArrayLike, positives: ArrayLike, k: int, where: ArrayLike | None
) -> tuple[NDArray[np.bool_], Any]:
    """Whether each of the first `k` indices is a true label, and a mask `[..., 1]` or None."""
    _checks.count("k", k)
    indices, positives = _checks.as_numpy(indices), _checks.as_numpy(positives)
    if indices.ndim == 0 or indices.shape[-1] < k:
        raise InputError(f"`indices` needs a last axis of at least k = {k}; got {indices.shape}.")
    shape = indices.shape[:-1] + (positives.shape[-1:] or (1,))
    _checks.shape("positives", positives, shape, meaning="the indices of each row's true labels")
    known = _inputs.full_mask(where, "indices[..., 0]", indices[..., 0])
    top = _inputs.checked_numbers("indices", indices[..., :k])
    _checks.integers("indices", top)
    _checks.NON_NEGATIVE.check("indices", _inputs.kept(top, known))
    _checks.distinct("indices", _inputs.kept(top, known))
    _checks.integers("positives", positives)
    padded = _checks.Interval(-1, np.inf, "[)", "They are indices of labels, padded with -1.")
    padded.check("positives", _inputs.kept(positives, known))
    _checks.distinct("positives", _inputs.kept(positives, known))
    hits = [(positives == top[..., place, None]).any(axis=-1) for place in range(k)]
    return np.stack(hits, axis=-1), None if known is None else known[..., None]


def precision_at_k(
    indices: ArrayLike, positives: ArrayLike, *, k: int, where: ArrayLike | None = None
) -> float:
    """Precision at k: the mean share of an example's `k` top-ranked labels that are true.

    An example with fewer than `k` true labels cannot reach 1, as is usual in extreme
    classification.

    Args:
        indices: `[..., k or more]`, each example's predicted labels, the best first.
        positives: `[..., P]`, the distinct indices of its true labels, padded with -1.
        k: How many of `indices` count.
        where: `[...]`, false for examples to leave out.

    Examples:
        >>> precision_at_k([[7, 2, 5], [1, 0, 3]], [[2, 7], [3, -1]], k=2)
        0.5
    """
    hits, known = _hits(indices, positives, k, where)
    return float(hits.mean(where=True if known is None else known))


def calibration_at_k(
    probabilities: ArrayLike,
    indices: ArrayLike,
    positives: ArrayLike,
    *,
    k: int,
    num_bins: int = 15,
    binning: Binning = "width",
    where: ArrayLike | None = None,
) -> CalibrationErrors:
    """The calibration errors of each example's `k` top-ranked labels, pooled over the examples.

    Among many labels nearly all have a probability near 0, and would hide the errors of the few
    that are acted on.

    Args:
        probabilities: Shaped like `indices`, the probability of each.
        indices: `[..., k or more]`, each example's predicted labels, the best first.
        positives: `[..., P]`, the distinct indices of its true labels, padded with -1.
        k: How many of `indices` count.
        num_bins: The number of bins.
        binning: Bins of equal "width" or of equal "mass".
        where: `[...]`, false for examples to leave out.

    Examples:
        >>> round(calibration_at_k([[0.9, 0.4]], [[7, 2]], [[7, -1]], k=1).ece, 6)
        0.1
    """
    hits, known = _hits(indices, positives, k, where)
    given = _checks.as_numpy(probabilities)
    _checks.shape("probabilities", given, np.shape(indices), meaning="one for each of `indices`")
    return calibration_errors(given[..., :k], hits, num_bins=num_bins, binning=binning, where=known)
