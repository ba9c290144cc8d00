"""An error budget, and the threshold that is certified to keep to it."""

import dataclasses
import warnings
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, _numerics, decisions
from jaxreject.posthoc._certificate import ACCEPT_ALL, accepted_rows_needed, certify
from jaxreject.posthoc._cost import CostRule
from jaxreject.posthoc._goal import Fitted, Goal, Rows
from jaxreject.posthoc._rule import Rule, refuse_cost
from jaxreject.posthoc._temperature import held_out

FRACTION = _checks.Interval(0, 1, "()", "It is a fraction: 0.02 stands for 2%.")


class UncertifiedWarning(UserWarning):
    """No threshold could be certified, so the rule rejects everything."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RiskRule(Rule):
    """Reads K logits by a threshold on their confidence, which `fit_risk_rule` certified.

    Attributes:
        threshold: The lowest confidence that is answered. None rejects everything.
        max_risk: The error rate among the answers that was certified.
        delta: The chance that the certificate is wrong.
    """

    threshold: float | None
    max_risk: float
    delta: float

    takes_row_costs = False

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        refuse_cost(cost, "it keeps to an error budget")
        accept = self.confidence(logits) >= (jnp.inf if self.threshold is None else self.threshold)
        return jnp.where(accept, self.best_class(logits), decisions.REJECT).astype(jnp.int32)

    def confidence(self, logits: ArrayLike) -> Array:
        """The log-odds of the top softmax probability, which rank on where that rounds to 1."""
        u = _checks.class_scores("logits", logits)
        others = jnp.where(_numerics.one_hot(jnp.argmax(u, axis=-1), u), -jnp.inf, u)
        return jnp.minimum(jnp.max(u, axis=-1) - jax.nn.logsumexp(others, axis=-1), -ACCEPT_ALL)

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        return {"softmax": CostRule(None).confidence(logits)}


@dataclasses.dataclass(frozen=True)
class ErrorBudget(Goal):
    """As many answers as can be given while their error rate is certified."""

    max_risk: float
    delta: float

    name, needs_fresh_rows = "risk", True

    def __post_init__(self) -> None:
        FRACTION.check("max_risk", self.max_risk)
        FRACTION.check("delta", self.delta)

    def validation_share(self, rows: float) -> float:
        # A certificate that survives a few errors needs several times the rows of one test.
        needed = 5 * accepted_rows_needed(self.max_risk, self.delta)
        return round(min(max(needed / rows, 0.1), 0.4), 3)

    def fit(self, logits: NDArray[Any], rows: Rows) -> Fitted:
        return self.certified(logits, rows.labels)

    def certified(self, logits: NDArray[Any], labels: NDArray[Any]) -> Fitted:
        rule = RiskRule(None, float(self.max_risk), float(self.delta))
        confidence = np.asarray(rule.confidence(logits))
        wrong = np.asarray(rule.best_class(logits)) != labels
        if (threshold := certify(confidence, wrong, self.max_risk, self.delta)) is not None:
            return Fitted(dataclasses.replace(rule, threshold=threshold))
        needed = accepted_rows_needed(self.max_risk, self.delta)
        note = (
            f"{len(wrong):,} held-out rows with {wrong.sum():,} errors cannot certify a risk of "
            f"{100 * self.max_risk:g}% at confidence {100 - 100 * self.delta:g}%, so the rule "
            f"rejects everything. That needs {needed:,} accepted rows with no error among them, "
            "and more for each error and for the tenth that proposes thresholds. Hold out more "
            "rows, or allow a higher risk."
        )
        return Fitted(rule, (note,))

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
    rule, notes = ErrorBudget(max_risk, delta).certified(*held_out(logits, labels))
    for note in notes:
        warnings.warn(note, UncertifiedWarning, stacklevel=2)
    return cast(RiskRule, rule)
