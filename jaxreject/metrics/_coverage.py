"""How well a confidence ranks right answers above wrong ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from jaxreject import _checks
from jaxreject.metrics import _inputs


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
    """One point for each distinct confidence, from the most confident down.

    Attributes:
        threshold: The lowest confidence that is answered.
        coverage: The share of examples at or above it.
        risk: The error rate among those.
    """

    threshold: NDArray[Any]
    coverage: NDArray[np.float64]
    risk: NDArray[np.float64]


def risk_coverage(
    confidence: ArrayLike, errors: ArrayLike, *, where: ArrayLike | None = None
) -> RiskCoverage:
    """The error rate against the share answered, as a threshold on the confidence falls.

    Tied examples enter together, so the order of the rows does not matter.

    Args:
        confidence: Any score that is higher where the answer is likelier to be right.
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
    r"""The area under the risk-coverage curve. Lower is better.

    $$
    \text{AURC} = \frac{1}{n} \sum_{k = 1}^n \frac{E_k}{k}
    $$

    Here $E_k$ is the number of errors among the $k$ most confident of $n$ examples. Tied examples
    share their mean error, so the order of the rows does not matter. The arguments are those of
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
    r"""`aurc` with the errors counted over all the examples, and not over those answered.

    $$
    \text{AUGRC} = \frac{1}{n} \sum_{k = 1}^n \frac{E_k}{n}
    $$

    One confident mistake cannot dominate it.

    Examples:
        >>> augrc([0.9, 0.8], [0, 1])
        0.25

    References:
        Traub et al. (2024).
    """
    return _area(confidence, errors, where, lambda r, n: r / n * (n - (r - 1) / 2) / n)
