"""A cost of abstaining, and Chow's rule for it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, _numerics, decisions, metrics
from jaxreject._errors import InputError
from jaxreject.posthoc._goal import Figures, Fitted, Goal, Rows
from jaxreject.posthoc._rule import Rule, apply_rule
from jaxreject.posthoc._temperature import fit_temperature, zero_share

_SHARE = _checks.Interval(0, 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CostRule(Rule):
    """Reads K logits by Chow's rule on `softmax(logits / temperature)`.

    With a `cost` of None, each call must bring its own. No temperature lifts a probability of 0,
    so the classes of a row that have a logit of `-inf` share `zero_share` of its probability.
    """

    cost: float | None
    temperature: float = 1.0
    zero_share: float = 0.0

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        cost = self.cost if cost is None else cost
        if cost is None:
            raise InputError(
                "This rule has no cost of its own, so it needs each row's cost. Give the costs of "
                "these rows in the file's cost column, by --cost, or as `rule(logits, cost=...)`."
            )
        p = self.probabilities(logits)
        broken = jnp.isnan(p).any(axis=-1, keepdims=True)
        return decisions.chow(jnp.where(broken, 0, p), cost=cost)

    def probabilities(self, logits: ArrayLike) -> Array:
        """The temperature-scaled class probabilities."""
        u = _checks.class_scores("logits", logits)
        p = _numerics.softmax(
            u / _checks.scalar("temperature", self.temperature, _checks.POSITIVE, u.dtype)
        )
        if not _checks.is_traced(self.zero_share) and self.zero_share == 0:
            return p
        share = _checks.scalar("zero_share", self.zero_share, _SHARE, u.dtype)
        zeros = jnp.sum(zero := jnp.isneginf(u), axis=-1, keepdims=True, dtype=u.dtype)
        return p * (1 - share * (zeros > 0)) + zero * share / jnp.maximum(zeros, 1)

    def confidence(self, logits: ArrayLike) -> Array:
        return jnp.max(self.probabilities(logits), axis=-1)

    @property
    def own_cost(self) -> float | None:
        return self.cost

    def without_cost(self) -> Rule:
        return dataclasses.replace(self, cost=None)

    def to_json(self) -> dict[str, Any]:
        # Without the share, earlier releases can read the file.
        return {name: v for name, v in super().to_json().items() if v or name != "zero_share"}

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        plain = CostRule(None).confidence(logits)
        return {"softmax": plain, "temperature": self.confidence(logits)}


def fit_cost_rule(logits: ArrayLike, labels: ArrayLike, *, cost: ArrayLike) -> CostRule:
    """Chow's rule at a fitted temperature: the best decision as far as that calibrates the model.

    Args:
        logits: `[..., K]`, on rows that the model was not trained on. For probabilities, pass their
            logarithm. Rows whose true class has a probability of 0 set the rule's `zero_share`.
        labels: `[...]`, integers in [0, K).
        cost: The cost of abstaining. One number becomes the rule's own. With one for each row, the
            rule has none, and each call brings its rows' costs: `rule(logits, cost=costs)`.

    Examples:
        >>> rule = fit_cost_rule([[9.0, 0.0]] * 4, [0, 0, 0, 1], cost=0.1)  # right 3 times in 4
        >>> print(rule([9.0, 0.0]), rule([9.0, 0.0], cost=0.3))
        -1 0
    """
    costs = _checks.cost_shape(cost, np.shape(labels))
    _checks.COST.check("cost", costs)
    own = None if costs.ndim else float(costs)
    return CostRule(own, fit_temperature(logits, labels), zero_share(logits, labels))


@dataclasses.dataclass(frozen=True)
class Cost(Goal):
    """The least mean cost. A row's own cost comes before `cost`, and is needed without one."""

    cost: float | None

    name, risk_name, headline = "cost", "0-1-c risk", "zero_one_c"

    def __post_init__(self) -> None:
        if self.cost is not None:
            _checks.COST.check("cost", self.cost)

    @property
    def method_keywords(self) -> dict[str, Any]:
        return {"cost": self.cost}

    def costs(self, rows: Rows) -> NDArray[Any] | float:
        if rows.costs is not None:
            return rows.costs
        if self.cost is None:
            raise InputError(
                "The training examples have costs of their own, and the held-out ones have none. "
                "Give those costs too."
            )
        return self.cost

    def fit(self, logits: NDArray[Any], rows: Rows) -> Fitted:
        return Fitted(fit_cost_rule(logits, rows.labels, cost=self.costs(rows)))

    def risk(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> float:
        cost = self.costs(rows)
        return metrics.zero_one_c(
            apply_rule(rule, logits, row_costs=rows.costs), rows.labels, cost=cost
        )

    def figures(self, decisions: NDArray[Any], rows: Rows) -> dict[str, float | None]:
        risk = metrics.zero_one_c(decisions, rows.labels, cost=self.costs(rows))
        return super().figures(decisions, rows) | {"zero_one_c": risk}

    def interval(self, decisions: NDArray[Any], rows: Rows) -> tuple[float, float]:
        return metrics.zero_one_c_interval(decisions, rows.labels, cost=self.costs(rows))

    def gains_nothing(self, figures: Figures) -> bool:
        is_dearer = self.cost is not None and (figures["zero_one_c"] or 0) > self.cost
        return is_dearer or figures["accepted_error"] is None

    @property
    def wording(self) -> str:
        return "at each one's own cost" if self.cost is None else f"at cost {self.cost:g}"

    @property
    def explanation(self) -> str:
        return "The 0-1-c risk is the mean cost, where a mistake costs 1 and a right answer 0."
