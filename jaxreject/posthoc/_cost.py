"""A cost of abstaining: Chow's rule, and the rules of models that have learnt to reject."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, _summary, decisions, metrics
from jaxreject._errors import InputError, input_error
from jaxreject.decisions import REJECT
from jaxreject.posthoc._calibration import (
    CalibratedRule,
    CalibrationChoice,
    checked_rows,
    fit_calibration,
)
from jaxreject.posthoc._goal import Constraint, Figures, FittedRule, Goal, Rows, interval_on
from jaxreject.posthoc._rule import STATIC, Rule, apply_rule, builtin_rule, cannot_be_moved

_SHIFTABLE = _checks.Interval(0, 1, "[)", "A model trained at 1 does not estimate probabilities.")


@jax.jit
def _chow(p: Array, cost: Array) -> Array:
    return decisions.chow(jnp.where(jnp.isnan(p).any(axis=-1, keepdims=True), 0, p), cost=cost)


@builtin_rule("cost")
@dataclasses.dataclass(frozen=True, eq=False)
class CostRule(CalibratedRule):
    r"""Chow's rule on K logits $u$, calibrated with a temperature $T$ and a bias $b$.

    $$
    p = \operatorname{softmax}(u / T + b)
    $$

    Attributes:
        cost: The rejection cost. If it is None, each call must pass `cost=`.
        temperature: Above 0.
        zero_share: The total probability given to an example's classes with a logit of `-inf`,
            since no temperature can raise a probability of 0.
        bias: `[K]`, or None.
        knots: For two classes, `[2, M]` in place of the temperature and bias: the model's log-odds
            of class 1, and the calibrated ones there. They are interpolated linearly.
        num_classes: K. If it is set, as after any fit, another number of logits raises an error.
    """

    cost: float | None
    temperature: float = 1.0
    zero_share: float = 0.0
    bias: ArrayLike | None = None
    knots: ArrayLike | None = None
    _: dataclasses.KW_ONLY
    num_classes: int | None = dataclasses.field(default=None, metadata=STATIC)

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        cost = self.cost if cost is None else cost
        if cost is None:
            raise input_error(
                "This rule has no cost of its own, so it needs each row's cost. Give the costs "
                "of these rows in the file's cost column, by {option.cost}, or as "
                "`rule(logits, cost=...)`."
            )
        p = self.probabilities(logits)
        if not _checks.is_traced(cost := _checks.cost_shape(cost, p.shape[:-1])):
            _checks.COST.check("cost", cost)
        return _chow(p, cost)

    def confidence(self, logits: ArrayLike) -> Array:
        return jnp.max(self.probabilities(logits), axis=-1)

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        return self._calibration.readings(logits)

    @property
    def own_cost(self) -> float | None:
        return self.cost

    def without_cost(self) -> Rule:
        return dataclasses.replace(self, cost=None)


def fit_cost_rule(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    cost: ArrayLike,
    calibration: CalibrationChoice = "auto",
) -> CostRule:
    """Calibrates the logits, and returns Chow's rule on the calibrated probabilities.

    Args:
        logits: `[..., K]`, on examples that the model was not trained on. For probabilities, pass
            their logarithm. Examples whose true class has a probability of 0 set the rule's
            `zero_share`.
        labels: `[...]`, integers in [0, K).
        cost: The rejection cost. A single number is stored in the rule. With one for each example,
            none is stored, and each call must pass costs: `rule(logits, cost=costs)`.
        calibration: "auto" takes the simplest map that cross-validation on these examples favours:
            none, a temperature, that and a bias for each class, or for two classes a monotone map.
            "temperature" always fits a temperature alone, and "none" uses the softmax as it is.

    Examples:
        >>> rule = fit_cost_rule([[9.0, 0.0]] * 40, [0, 0, 0, 1] * 10, cost=0.1)  # 75% right
        >>> print(rule([9.0, 0.0]), rule([9.0, 0.0], cost=0.3))
        -1 0
    """
    costs = _checks.cost_shape(cost, np.shape(labels))
    _checks.COST.check("cost", costs)
    fitted = fit_calibration(*checked_rows(logits, labels), calibration)
    return CostRule(None if costs.ndim else float(costs), **vars(fitted))


def shift_reject_logit(
    logits: ArrayLike, *, trained_cost: ArrayLike, cost: ArrayLike, gamma: ArrayLike = 0.7
) -> Array:
    r"""Shifts the reject logit of a GCE or DEFER model, as if it had been trained at another cost.

    $$
    u_K' = u_K + \frac{1}{1 - \gamma} \log \frac{1 - c'}{1 - c}
    $$

    Here $u_K$ is the reject logit, $c$ the cost used in training and $c'$ the new one. The shift is
    exact at the loss's optimum; on a real network, training again usually does a little better.

    Args:
        logits: `[..., K + 1]`.
        trained_cost: The rejection cost used in training, in [0, 1).
        cost: The new cost, in [0, 1]: one number, or `[...]`.
        gamma: GCE's exponent, in [0, 1). It is 0 for DEFER.

    Examples:
        >>> shifted = shift_reject_logit([1.0, 0.0, 0.9], trained_cost=0.2, cost=0.1)
        >>> print(f"{shifted[-1]:.3f}")  # now above the best class, so the row is rejected
        1.293

    References:
        Cao et al. (2022), Theorem 5.
    """
    u = _checks.class_scores("logits", logits)
    old = _checks.scalar("trained_cost", trained_cost, _SHIFTABLE, u.dtype)
    new = _checks.in_range("cost", _checks.cost_shape(cost, u.shape[:-1]), _checks.COST, u.dtype)
    power = 1 - _checks.scalar("gamma", gamma, _SHIFTABLE, u.dtype)
    shift = jnp.broadcast_to((jnp.log1p(-new) - jnp.log1p(-old)) / power, u.shape[:-1])
    is_reject = _summary.columns(u) == u.shape[-1] - 1
    return u + jnp.where(is_reject, shift[..., None], 0)


@builtin_rule("augmented")
@dataclasses.dataclass(frozen=True)
class AugmentedRule(Rule):
    """The rule for a model with a reject output, which applies `decisions.augmented_argmax`.

    Given the `trained_cost` and `gamma` of a GCE or DEFER model, a call may pass another `cost=`,
    which is applied with `shift_reject_logit`.
    """

    trained_cost: float | None = None
    gamma: float | None = None

    takes_row_costs = False  # The model has learnt them.

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        if cost is not None:
            if self.trained_cost is None or self.gamma is None:
                raise cannot_be_moved()
            logits = shift_reject_logit(
                logits, trained_cost=self.trained_cost, cost=cost, gamma=self.gamma
            )
        return decisions.augmented_argmax(logits)

    def confidence(self, logits: ArrayLike) -> Array:
        return decisions.augmented_confidence(logits)

    def best_class(self, logits: ArrayLike) -> Array:
        u = _checks.class_scores("logits", logits)
        return jnp.argmax(decisions.split_outputs(u, u.shape[-1] - 1)[0], axis=-1)

    @property
    def own_cost(self) -> float | None:
        return self.trained_cost

    def without_cost(self) -> Rule:
        return dataclasses.replace(self, trained_cost=None, gamma=None)


@builtin_rule("cost_sensitive")
@dataclasses.dataclass(frozen=True)
class CostSensitiveRule(Rule):
    """The rule for the cost-sensitive surrogate, which applies `decisions.cost_sensitive`."""

    def __call__(self, logits: ArrayLike) -> Array:
        return decisions.cost_sensitive(logits)

    def confidence(self, logits: ArrayLike) -> Array:
        return decisions.cost_sensitive_confidence(logits)


@dataclasses.dataclass(frozen=True)
class Cost(Goal):
    """The least mean cost. A row's own cost comes before `cost`, and is needed without one."""

    cost: float | None

    name, risk_name, headline = "cost", "0-1-c risk", "zero_one_c"

    def __post_init__(self) -> None:
        if self.cost is not None:
            _checks.COST.check("cost", self.cost)

    @classmethod
    def of_rule(cls, rule: Rule) -> Self | None:
        is_ours = rule.own_cost is not None and rule.gives_probabilities == (cls.task == "labels")
        return cls(rule.own_cost) if is_ours else None

    @property
    def method_keywords(self) -> dict[str, Any]:
        return {"cost": self.cost}

    def check_rows(self, rows: Rows) -> None:
        if self.cost is None and rows.costs is None:
            raise input_error(
                "This goal needs a rejection cost for each row, and these rows have none. Name "
                "their column with {option.cost_column}."
            )

    def costs(self, rows: Rows) -> NDArray[Any] | float:
        if rows.costs is not None:
            return rows.costs
        if self.cost is None:
            raise InputError(
                "The training examples have costs of their own, and the held-out ones have none. "
                "Give those costs too."
            )
        return self.cost

    def fit(
        self, logits: NDArray[Any], rows: Rows, calibration: CalibrationChoice = "auto"
    ) -> FittedRule:
        cost = np.asarray(self.costs(rows))
        fitted = fit_calibration(*checked_rows(logits, rows.labels), calibration, rows.groups)
        return FittedRule(CostRule(None if cost.ndim else float(cost), **vars(fitted)))

    def paid(self, decisions: NDArray[Any], rows: Rows) -> NDArray[Any]:
        """What each row's decision costs."""
        return np.where(decisions == REJECT, self.costs(rows), decisions != rows.labels)

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        always = float(np.mean(self.costs(rows)))
        paid = self.paid(apply_rule(rule, logits, row_costs=rows.costs), rows)
        return [Constraint("0-1-c risk", paid, always, against="always abstaining")]

    def risk(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> float | None:
        cost = self.costs(rows)
        decided = apply_rule(rule, logits, row_costs=rows.costs)
        if rows.weights is not None:
            return float(np.average(self.paid(decided, rows), weights=rows.weights))
        return metrics.zero_one_c(decided, rows.labels, cost=cost)

    def figures(self, decisions: NDArray[Any], rows: Rows) -> Figures:
        risk = metrics.zero_one_c(decisions, rows.labels, cost=self.costs(rows), where=rows.known)
        return super().figures(decisions, rows) | {"zero_one_c": risk}

    def interval(self, decisions: NDArray[Any], rows: Rows) -> tuple[float, float]:
        return interval_on(rows, self.paid(decisions, rows))

    def gains_nothing(self, figures: Figures) -> bool:
        is_dearer = self.cost is not None and (figures["zero_one_c"] or 0) > self.cost
        return is_dearer or figures["accepted_error"] is None
