"""A share of the rows to answer, and the threshold that gives it."""

import dataclasses
from typing import Any, cast

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject._checks import as_numpy
from jaxreject.decisions import REJECT
from jaxreject.posthoc._calibration import Choice, check_calibration
from jaxreject.posthoc._conformal import rank_for, rows_needed
from jaxreject.posthoc._goal import Fitted, Goal, Labelled, Rows, check_fraction, share_for
from jaxreject.posthoc._judgement import Promise
from jaxreject.posthoc._ranking import FAR, LEAST_PILOT, RankedRule, split
from jaxreject.posthoc._rule import Rule, apply_rule, refuse_cost
from jaxreject.posthoc._temperature import checked_rows

_LARGEST_PILOT = 5000
# Ties that raise the coverage by more than this are noted.
_NOTABLE = 0.05


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class CoverageRule(RankedRule):
    """Reads K logits, and answers a given share of rows. `fit_coverage_rule` makes one.

    Attributes:
        threshold: The lowest confidence that is answered.
        coverage: The chance that a row is answered.
        fitted_on: The number of rows that set the threshold.
        temperature: With `bias`, `p_norm` and `num_classes`, as for `RiskRule`.
    """

    threshold: float
    coverage: float
    fitted_on: int

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        refuse_cost(cost, "it answers a set share of the rows")
        return self._answers(logits, lambda _: self.threshold)

    def _own_goal(self) -> Goal:
        return Coverage(float(self.coverage))


@dataclasses.dataclass(frozen=True)
class Coverage(Goal):
    """The fewest errors among a given share of answers."""

    coverage: float

    name, needs_fresh_rows = "coverage", True

    def __post_init__(self) -> None:
        check_fraction("coverage", self.coverage)

    def validation_share(self, rows: float) -> float:
        return share_for(max(30 * rows_needed(self.coverage), 300), rows)

    def fit(self, logits: NDArray[Any], rows: Rows, calibration: Choice = "auto") -> Fitted:
        scores, classes = checked_rows(logits, rows.labels)
        needed = rows_needed(self.coverage)
        size = min(len(classes) // 2, _LARGEST_PILOT, len(classes) - 10 * needed)
        pilot, rest = split(len(classes), size * (size >= LEAST_PILOT and calibration != "none"))
        rule = CoverageRule(-FAR, float(self.coverage), len(rest), num_classes=scores.shape[1])
        rule = rule._chosen_on(scores[pilot], classes[pilot], calibration)
        if len(rest) < needed:
            note = (
                f"{len(rest):,} held-out rows are too few to promise {100 * self.coverage:g}% "
                f"coverage, so the rule answers everything. That needs {needed:,} rows or more."
            )
            return Fitted(rule, (note,))
        confidence, rank = rule._ranked(scores)[0][rest], rank_for(self.coverage, len(rest))
        least = np.sort(confidence)[-rank]
        if (lower := confidence[confidence < least]).size:
            # Halfway to the next, so that rounding cannot move a group of ties across.
            rule = dataclasses.replace(rule, threshold=float(least / 2 + lower.max() / 2))
        if (answered := 1 - lower.size / len(rest)) <= rank / len(rest) + _NOTABLE:
            return Fitted(rule)
        note = (
            f"Many rows have the same confidence, so the rule answers {answered:.0%} and not "
            f"{100 * self.coverage:g}%. Scores with more digits, or logits, would part them."
        )
        return Fitted(rule, (note,))

    def promises(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Promise]:
        answered, count = apply_rule(rule, logits) != REJECT, cast(CoverageRule, rule).fitted_on
        return [Promise("share answered", answered, self.coverage, at_most=False, fitted_on=count)]

    @property
    def wording(self) -> str:
        return f"for a coverage of {100 * self.coverage:g}%"

    @property
    def explanation(self) -> str:
        return (
            "A new row is answered with at least that chance, on average over the draw of the "
            "held-out rows. Nothing bounds the error among the answers."
        )


def fit_coverage_rule(
    logits: ArrayLike, labels: ArrayLike, *, coverage: float, calibration: Choice = "auto"
) -> CoverageRule:
    """A rule that answers the most confident rows, and a new row with a chance of `coverage`.

    The chance is over a new row and these rows together, so one fitted rule may fall a little
    short. Rows that tie with the threshold are all answered.

    Args:
        logits: `[..., K]`, on rows that the model was not trained on. For probabilities, pass their
            logarithm.
        labels: `[...]`, integers in [0, K). They choose only how the rows are ranked.
        coverage: In (0, 1).
        calibration: As for `fit_risk_rule`. Up to half of the rows are the pilot.

    Warns:
        UncertifiedWarning: If the rule answers far more, for want of rows or because of ties.

    Examples:
        >>> rule = fit_coverage_rule([[gap, 0.0] for gap in range(9)], [0] * 9, coverage=0.5)
        >>> print(rule([[3.0, 0.0], [0.0, 4.0]]))
        [-1  1]
    """
    check_calibration(calibration)
    rows = Labelled(as_numpy(labels))
    return Coverage(coverage).fit(as_numpy(logits), rows, calibration).warned()
