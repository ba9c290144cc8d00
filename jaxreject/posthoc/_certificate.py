"""A threshold with a certified error rate, by exact binomial tests.

For a threshold chosen without looking at the tested rows, the number of errors among the accepted
ones is binomial given their number, so its p-value is exact. A small pilot share of the rows
therefore proposes the thresholds, and the other rows test them. The tests run from strict to
lenient by the fallback procedure of Wiens (2003): a few thresholds get a share of delta, and one
that passes hands its share on to the next. The chance that any unsafe threshold passes is then at
most delta, also where the error rate does not rise steadily with the coverage.
"""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from jaxreject import _checks
from jaxreject.posthoc._rules import ACCEPT_ALL, RiskRule
from jaxreject.posthoc._temperature import held_out

OPEN_UNIT = _checks.Interval(0, 1, "()", "It is a fraction: 0.02 stands for 2%.")
_PILOT_SHARE, _LARGEST_PILOT = 0.1, 1000
_MOST_THRESHOLDS = 100
# The coverages at which testing may start. More starts survive more early mistakes.
_STARTS = (0.6, 0.2)


class UncertifiedWarning(UserWarning):
    """No threshold could be certified, so the rule rejects everything."""


def accepted_rows_needed(max_risk: float, delta: float) -> int:
    """The fewest accepted rows that pass one test, with no error among them."""
    return math.ceil(math.log(delta) / math.log1p(-max_risk))


def _thresholds(pilot: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Falling thresholds, and the share of the pilot rows that each accepts."""
    values, counts = np.unique(pilot, return_counts=True)
    # Halfway between two values, so that rounding cannot move a group of ties across.
    thresholds = np.append(ACCEPT_ALL, values[:-1] / 2 + values[1:] / 2).astype(pilot.dtype)
    coverage = np.append(1, 1 - np.cumsum(counts[:-1]) / max(len(pilot), 1))
    kept = slice(None, None, math.ceil(len(thresholds) / _MOST_THRESHOLDS))
    return thresholds[kept][::-1], coverage[kept][::-1]


def _shares(coverage: NDArray[Any], num_rows: int, max_risk: float, delta: float) -> NDArray[Any]:
    """Each threshold's own part of delta. A start is used only if it should have enough rows."""
    starts = list(_STARTS)
    while starts and starts[-1] * num_rows < 1.5 * accepted_rows_needed(
        max_risk, delta / len(starts)
    ):
        starts = starts[:-1]
    chosen = starts or [min(1.2 * accepted_rows_needed(max_risk, delta) / num_rows, 1)]
    places = np.searchsorted(coverage, chosen)
    return np.bincount(places, minlength=len(coverage)) * (delta / len(chosen))


def _certify(
    confidence: Any, wrong: Any, pilot: Any, max_risk: float, delta: float
) -> float | None:
    """The most lenient threshold that passes its test."""
    thresholds, coverage = _thresholds(pilot)
    best, level = None, 0.0
    for threshold, share in zip(
        thresholds, _shares(coverage, len(wrong), max_risk, delta), strict=True
    ):
        level += share
        errors = wrong[confidence >= threshold]
        if level and errors.size and special.bdtr(errors.sum(), errors.size, max_risk) <= level:
            best = float(threshold)
        else:
            level = 0.0
    return best


def fit_risk_rule(
    logits: ArrayLike, labels: ArrayLike, *, max_risk: float, delta: float = 0.05
) -> RiskRule:
    """A rule that answers as much as it can while its error rate is certified.

    With probability at least `1 - delta` over the draw of these rows, the rule either rejects
    everything, or its error rate among accepted examples *in the population* is at most
    `max_risk`. A finite test set exceeds that more often. The rows must be independent draws from
    the data that the rule will meet, unused in training or in choosing the model.

    Args:
        logits: `[..., K]`, at any scale. For probabilities, pass their logarithm.
        labels: `[...]`, integers in [0, K).
        max_risk: The highest error rate to allow among the answers, in (0, 1).
        delta: The chance that the certificate is wrong, in (0, 1).

    Warns:
        UncertifiedWarning: If the rule rejects everything. It says how many rows are needed.
    """
    OPEN_UNIT.check("max_risk", max_risk)
    OPEN_UNIT.check("delta", delta)
    scores, classes = held_out(logits, labels)
    rule = RiskRule(None, float(max_risk), float(delta))
    confidence = np.asarray(rule.confidence(scores))
    wrong = np.asarray(rule.best_class(scores)) != classes

    needed = accepted_rows_needed(max_risk, delta)
    # With rows for little more than one test there is no pilot, and only accepting all is tried.
    size = min(int(_PILOT_SHARE * len(wrong)), _LARGEST_PILOT, max(len(wrong) - needed, 0))
    pilot, tested = np.split(np.random.default_rng(0).permutation(len(wrong)), [size])
    threshold = _certify(confidence[tested], wrong[tested], confidence[pilot], max_risk, delta)
    if threshold is None:
        warnings.warn(
            f"{len(wrong):,} held-out rows with {wrong.sum():,} errors cannot certify a risk of "
            f"{100 * max_risk:g}% at confidence {100 - 100 * delta:g}%, so the rule rejects "
            f"everything. That needs {needed:,} accepted rows with no error among them, and more "
            "for each error and for the tenth that proposes thresholds. Hold out more rows, or "
            "allow a higher risk.",
            UncertifiedWarning,
            stacklevel=2,
        )
    return RiskRule(threshold, rule.max_risk, rule.delta)
