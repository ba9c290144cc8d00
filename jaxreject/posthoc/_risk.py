"""An error budget, and the threshold that is certified to keep to it."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject.posthoc._calibration import Choice
from jaxreject.posthoc._certificate import (
    Ranked,
    accepted_rows_needed,
    certify,
    pilot_size,
    shortfall,
)
from jaxreject.posthoc._goal import Fitted, Goal, Rows, check_fraction, share_for
from jaxreject.posthoc._judgement import Promise
from jaxreject.posthoc._ranking import RankedRule, split
from jaxreject.posthoc._rule import Rule, refuse_cost
from jaxreject.posthoc._temperature import checked_rows

_ROUND_RISKS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class RiskRule(RankedRule):
    """Reads K logits by a threshold on their confidence, which `fit_risk_rule` certified.

    Attributes:
        threshold: The lowest confidence that is answered. None rejects everything.
        max_risk: The error rate among the answers that was certified.
        delta: The chance that the certificate is wrong.
        temperature: With `bias` and `num_classes`, as for `CostRule`.
        p_norm: If it is given, the confidence is `decisions.p_norm_confidence` with this p.
    """

    threshold: float | None
    max_risk: float
    delta: float

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        refuse_cost(cost, "it keeps to an error budget")
        return self._answers(
            logits, lambda _: jnp.inf if self.threshold is None else self.threshold
        )

    def _own_goal(self) -> Goal:
        return ErrorBudget(float(self.max_risk), float(self.delta))


@dataclasses.dataclass(frozen=True)
class ErrorBudget(Goal):
    """As many answers as can be given while their error rate is certified."""

    max_risk: float
    delta: float

    name, needs_fresh_rows = "risk", True

    def __post_init__(self) -> None:
        check_fraction("max_risk", self.max_risk)
        check_fraction("delta", self.delta)

    def validation_share(self, rows: float) -> float:
        # A certificate that survives a few errors needs several times the rows of one test.
        return share_for(5 * accepted_rows_needed(self.max_risk, self.delta), rows)

    def fit(self, logits: NDArray[Any], rows: Rows, calibration: Choice = "auto") -> Fitted:
        scores, classes = checked_rows(logits, rows.labels)
        blank = RiskRule(None, float(self.max_risk), float(self.delta), num_classes=scores.shape[1])

        @functools.cache
        def piloted(size: int) -> tuple[RiskRule, Ranked]:
            pilot = split(len(classes), size)[0]
            rule = blank._chosen_on(scores[pilot], classes[pilot], calibration)
            confidence, best = rule._ranked(scores)
            return rule, Ranked(confidence, best != classes)

        def certified(max_risk: float) -> tuple[RiskRule, Ranked]:
            size = pilot_size(len(classes), max_risk, self.delta)
            (rule, ranked), (pilot, tested) = piloted(size), split(len(classes), size)
            threshold = certify(ranked.take(tested), ranked.take(pilot), max_risk, self.delta)
            return dataclasses.replace(rule, threshold=threshold), ranked

        rule, ranked = certified(self.max_risk)
        if rule.threshold is not None:
            return Fitted(rule)
        higher = (risk for risk in _ROUND_RISKS if risk > self.max_risk)
        within_reach = next((r for r in higher if certified(r)[0].threshold is not None), None)
        note = (
            f"{len(classes):,} held-out rows with {ranked.wrong.sum():,} errors cannot certify "
            f"{self._asked}, so the rule rejects everything. "
            + shortfall(ranked, self.max_risk, self.delta)
            + (
                f" These rows would certify a risk of {100 * within_reach:g}%."
                if within_reach
                else ""
            )
        )
        return Fitted(rule, (note,))

    @property
    def _asked(self) -> str:
        return f"a risk of {100 * self.max_risk:g}% at confidence {100 - 100 * self.delta:g}%"

    def promises(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Promise]:
        return [p._replace(target=self.max_risk) for p in super().promises(rule, logits, rows)]

    @property
    def wording(self) -> str:
        return f"for a risk of at most {100 * self.max_risk:g}%"

    @property
    def explanation(self) -> str:
        return (
            f"With probability {1 - self.delta:.4g} over the draw of the held-out rows, the rule "
            "either rejects everything or keeps its error rate among answers, in the population, "
            "within that risk. A finite test set exceeds it more often."
        )
