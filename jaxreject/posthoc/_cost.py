"""A cost of abstaining, and Chow's rule for it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, decisions, metrics
from jaxreject._errors import InputError
from jaxreject.decisions import REJECT
from jaxreject.posthoc._calibration import CalibratedRule, Choice, fit_calibration
from jaxreject.posthoc._goal import Figures, Fitted, Goal, Rows, interval_on, known_labels
from jaxreject.posthoc._judgement import Promise
from jaxreject.posthoc._rule import OPTIONAL, Rule, apply_rule
from jaxreject.posthoc._temperature import checked_rows


@jax.jit
def _chow(p: Array, cost: Array) -> Array:
    return decisions.chow(jnp.where(jnp.isnan(p).any(axis=-1, keepdims=True), 0, p), cost=cost)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class CostRule(CalibratedRule):
    r"""Reads K logits $u$ by Chow's rule, at a temperature $T$ and a bias $b$.

    $$
    p = \operatorname{softmax}(u / T + b)
    $$

    Attributes:
        cost: That of abstaining. With None, each call must bring its own.
        temperature: Above 0.
        zero_share: No temperature lifts a probability of 0, so the classes of a row that have a
            logit of `-inf` share this much of its probability.
        bias: `[K]`, or None.
        knots: For two classes, `[2, M]` in place of the temperature and bias: the model's log-odds
            of class 1, and the calibrated ones there. Straight lines join them.
        num_classes: K. Where it is given, as every fit does, rows of another length are refused.
    """

    cost: float | None
    temperature: float = 1.0
    zero_share: float = dataclasses.field(default=0.0, metadata=OPTIONAL)
    bias: ArrayLike | None = dataclasses.field(default=None, metadata=OPTIONAL)
    knots: ArrayLike | None = dataclasses.field(default=None, metadata=OPTIONAL)

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        cost = self.cost if cost is None else cost
        if cost is None:
            raise InputError(
                "This rule has no cost of its own, so it needs each row's cost. Give the costs of "
                "these rows in the file's cost column, by --cost, or as `rule(logits, cost=...)`."
            )
        p = self.probabilities(logits)
        if not _checks.is_traced(cost := _checks.cost_shape(cost, p.shape[:-1])):
            _checks.COST.check("cost", cost)
        return _chow(p, cost)

    def confidence(self, logits: ArrayLike) -> Array:
        return jnp.max(self.probabilities(logits), axis=-1)

    @property
    def own_cost(self) -> float | None:
        return self.cost

    def without_cost(self) -> Rule:
        return dataclasses.replace(self, cost=None)


def fit_cost_rule(
    logits: ArrayLike, labels: ArrayLike, *, cost: ArrayLike, calibration: Choice = "auto"
) -> CostRule:
    """Chow's rule on calibrated probabilities: the best decision as far as they are right.

    Args:
        logits: `[..., K]`, on rows that the model was not trained on. For probabilities, pass their
            logarithm. Rows whose true class has a probability of 0 set the rule's `zero_share`.
        labels: `[...]`, integers in [0, K).
        cost: The cost of abstaining. One number becomes the rule's own. With one for each row, the
            rule has none, and each call brings its rows' costs: `rule(logits, cost=costs)`.
        calibration: "auto" takes the simplest map that cross-validation on these rows favours:
            none, a temperature, that and a bias for each class, or for two classes a monotone
            map. "temperature" always fits that alone, and "none" trusts the softmax.

    Examples:
        >>> rule = fit_cost_rule([[9.0, 0.0]] * 40, [0, 0, 0, 1] * 10, cost=0.1)  # 75% right
        >>> print(rule([9.0, 0.0]), rule([9.0, 0.0], cost=0.3))
        -1 0
    """
    return _fit(logits, labels, cost, calibration)


def _fit(
    logits: ArrayLike, labels: ArrayLike, cost: ArrayLike, choice: Choice, groups: Any = None
) -> CostRule:
    costs = _checks.cost_shape(cost, np.shape(labels))
    _checks.COST.check("cost", costs)
    fitted = fit_calibration(*checked_rows(logits, labels), choice, groups=groups)
    return CostRule(None if costs.ndim else float(costs), **vars(fitted))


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

    def fit(self, logits: NDArray[Any], rows: Rows, calibration: Choice = "auto") -> Fitted:
        return Fitted(_fit(logits, rows.labels, self.costs(rows), calibration, rows.groups))

    def promises(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Promise]:
        cost = self.costs(rows)
        if rule.gives_probabilities:
            decided, known = apply_rule(rule, logits, cost=cost), known_labels(rows)
            paid = np.where(decided == decisions.REJECT, cost, decided != (rows.labels >= 0.5))
            # The labels of one example are not independent draws, so an example counts once.
            totals, counts = np.sum(paid, axis=1, where=known), known.sum(axis=1)
            paid = totals[counts > 0] / counts[counts > 0]
        else:
            decided = apply_rule(rule, logits, row_costs=rows.costs)
            paid = np.where(decided == decisions.REJECT, cost, decided != rows.labels)
        return [Promise("0-1-c risk, against always abstaining", paid, float(np.mean(cost)))]

    def risk(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> float:
        cost = self.costs(rows)
        return metrics.zero_one_c(
            apply_rule(rule, logits, row_costs=rows.costs), rows.labels, cost=cost
        )

    def figures(self, decisions: NDArray[Any], rows: Rows) -> dict[str, float | None]:
        risk = metrics.zero_one_c(decisions, rows.labels, cost=self.costs(rows))
        return super().figures(decisions, rows) | {"zero_one_c": risk}

    def interval(self, decisions: NDArray[Any], rows: Rows) -> tuple[float, float]:
        paid = np.where(decisions == REJECT, self.costs(rows), decisions != rows.labels)
        return interval_on(rows, paid)

    def gains_nothing(self, figures: Figures) -> bool:
        is_dearer = self.cost is not None and (figures["zero_one_c"] or 0) > self.cost
        return is_dearer or figures["accepted_error"] is None

    @property
    def wording(self) -> str:
        return "at each one's own cost" if self.cost is None else f"at cost {self.cost:g}"

    @property
    def explanation(self) -> str:
        return "The 0-1-c risk is the mean cost, where a mistake costs 1 and a right answer 0."
