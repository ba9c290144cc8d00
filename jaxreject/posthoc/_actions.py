"""Goals whose decisions are actions; a table of their costs, and the rules that decide by it."""

import abc
import dataclasses
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, costs, decisions
from jaxreject._errors import InputError
from jaxreject.decisions import REJECT, top_two
from jaxreject.posthoc._calibration import (
    CalibratedRule,
    CalibrationChoice,
    checked_rows,
    fit_calibration,
    fit_temperature,
)
from jaxreject.posthoc._goal import Constraint, Figures, FittedRule, Goal, Rows, interval_on
from jaxreject.posthoc._rule import STATIC, Rule, apply_rule, builtin_rule, check_width


def margin(scores: ArrayLike) -> Array:
    """The highest score of each row less the next."""
    top, second = top_two(_checks.class_scores("logits", scores))
    return top - second


class Threshold(NamedTuple):
    """The best class where the margin of the K logits is at least `least`, and else `action`."""

    action: int
    least: float

    def __call__(self, logits: NDArray[Any]) -> NDArray[Any]:
        return np.where(np.asarray(margin(logits)) >= self.least, logits.argmax(-1), self.action)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActionGoal(Goal, abc.ABC):
    """The least mean cost of the actions taken: the classes first, and then any others.

    Attributes:
        actions: Their names, once the data is known.
        num_answers: How many of them, at the start, name a class: all K, or none.
    """

    actions: tuple[str, ...] = ()
    num_answers: int = 0

    risk_name, headline = "mean cost", "mean_cost"

    @abc.abstractmethod
    def _paid(self, actions: NDArray[Any], rows: Rows) -> NDArray[Any]: ...

    @abc.abstractmethod
    def _alternatives(self, rows: Rows) -> tuple[range, tuple[float, float]]:
        """The actions that could be taken always, and the least and most that a row can cost."""

    def columns(self, decisions: NDArray[Any]) -> NDArray[Any]:
        """Actions, where a rejection rule's `REJECT` is the last."""
        return np.where(decisions == REJECT, len(self.actions) - 1, decisions)

    def paid(self, decisions: NDArray[Any], rows: Rows) -> NDArray[Any]:
        """What each row's action costs."""
        return self._paid(self.columns(decisions), rows)

    def risk(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> float:
        return float(np.average(self.paid(apply_rule(rule, logits), rows), weights=rows.weights))

    def figures(self, decisions: NDArray[Any], rows: Rows) -> Figures:
        figures: dict[str, float | None] = {"mean_cost": float(self.paid(decisions, rows).mean())}
        if not self.num_answers:
            return figures
        answers = np.where(self.columns(decisions) < self.num_answers, decisions, REJECT)
        plain = super().figures(answers, rows)
        return figures | {name: plain[name] for name in ("rejection_rate", "accepted_error")}

    def interval(self, decisions: NDArray[Any], rows: Rows) -> tuple[float, float]:
        return interval_on(rows, self.paid(decisions, rows), self._alternatives(rows)[1])

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        actions, span = self._alternatives(rows)
        always = (self._paid(np.full(len(logits), action), rows) for action in actions)
        constant, paid = min(always, key=np.mean), self.paid(apply_rule(rule, logits), rows)
        target, limit = float(constant.mean()), interval_on(rows, constant, span)[1]
        against = "the best constant action"
        return [Constraint("mean cost", paid, target, against=against, limit=limit, span=span)]

    def best_threshold(self, logits: NDArray[Any], rows: Rows) -> Threshold:
        """The one with the least cost on these rows, among all that pass to one other action."""
        margins, answered = np.asarray(margin(logits)), self.paid(logits.argmax(-1), rows)
        values, group = np.unique(margins, return_inverse=True)
        cuts = np.concatenate([[-np.inf], values[:-1] / 2 + values[1:] / 2, [np.inf]])
        candidates = []
        for action in range(self.num_answers, len(self.actions)):
            extra = self.paid(np.full(len(margins), action), rows) - answered
            totals = np.append(0, np.bincount(group, extra).cumsum())
            candidates.append((totals.min(), Threshold(action, float(cuts[totals.argmin()]))))
        return min(candidates)[1]


@builtin_rule("table")
@dataclasses.dataclass(frozen=True, eq=False)
class TableRule(CalibratedRule):
    """A rule that calibrates K logits, and takes the action of least expected cost.

    It returns a column of the `[K, A]` cost matrix `table`. The other fields are as for `CostRule`.
    """

    table: ArrayLike
    temperature: float = 1.0
    zero_share: float = 0.0
    bias: ArrayLike | None = None
    knots: ArrayLike | None = None
    _: dataclasses.KW_ONLY
    num_classes: int | None = dataclasses.field(default=None, metadata=STATIC)

    def __call__(self, logits: ArrayLike) -> Array:
        p = self.probabilities(logits)
        broken = jnp.isnan(p).any(axis=-1)
        p = jnp.where(broken[..., None], 1 / p.shape[-1], p)
        last = np.shape(self.table)[-1] - 1
        return jnp.where(broken, last, decisions.bayes(p, table=self.table))

    def confidence(self, logits: ArrayLike) -> Array:
        """How much more the next best action is expected to cost."""
        p = self.probabilities(logits)
        return margin(-jnp.matmul(p, jnp.asarray(self.table, p.dtype), precision="highest"))

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        return self._calibration.readings(logits)


@builtin_rule("action")
@dataclasses.dataclass(frozen=True, eq=False)
class ActionRule(Rule):
    """A rule for a model with an output for each column of `table`. It takes the largest."""

    table: ArrayLike

    def __call__(self, logits: ArrayLike) -> Array:
        return decisions.best_action(self._checked(logits))

    def confidence(self, logits: ArrayLike) -> Array:
        return margin(self._checked(logits))

    def best_class(self, logits: ArrayLike) -> Array:
        classes, _ = decisions.split_outputs(self._checked(logits), np.shape(self.table)[0])
        return jnp.argmax(classes, axis=-1)

    def _checked(self, logits: ArrayLike) -> Array:
        check_width(u := _checks.class_scores("logits", logits), np.shape(self.table)[1])
        return u


def fit_table_rule(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    table: ArrayLike,
    calibration: CalibrationChoice = "auto",
    weights: ArrayLike | None = None,
) -> TableRule:
    """Calibrates the logits, and returns a rule that minimises the expected cost under `table`.

    Args:
        logits: `[..., K]`, on examples that the model was not trained on. For probabilities, pass
            their logarithm.
        labels: `[...]`, integers in [0, K).
        table: `[K, A]`, the cost of each action for each true class.
        calibration: As for `fit_cost_rule`.
        weights: `[...]`, a weight for each example. With weights, "auto" fits a temperature.

    Examples:
        >>> misses_cost_20 = [[0, 1], [20, 0]]
        >>> rule = fit_table_rule([[2.0, 0.0]] * 10, [0] * 9 + [1], table=misses_cost_20)
        >>> print(rule([2.0, 0.0]))
        1
    """
    checked, rows = costs.checked_table(table), checked_rows(logits, labels)
    if len(checked) != np.shape(logits)[-1]:
        raise InputError(
            f"`table` must have a row for each of the {np.shape(logits)[-1]} classes; got shape "
            f"{checked.shape}."
        )
    if weights is not None and calibration in ("auto", "temperature"):
        plain = TableRule(checked, **vars(fit_calibration(*rows, "temperature")))
        return dataclasses.replace(
            plain, temperature=fit_temperature(logits, labels, weights=weights)
        )
    return TableRule(checked, **vars(fit_calibration(*rows, calibration)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class LeastCost(ActionGoal):
    """`table[y, a]` is the cost of action a where the truth is y. `cost_table` is its file."""

    cost_table: str | None = None
    table: list[list[float]] | None = None

    name = task = "table"
    risk_is_a_share = False

    @classmethod
    def of_rule(cls, rule: Rule) -> Self | None:
        if isinstance(rule, TableRule | ActionRule):
            return cls(table=np.asarray(rule.table).tolist())
        return None

    @property
    def method_keywords(self) -> dict[str, Any]:
        return {"table": self.table}

    def for_data(self, rows: Rows) -> Self:
        """Actions that have no names are the classes if there are enough, and then numbered."""
        classes, (num_classes, num_actions) = tuple(rows.class_names), np.shape(self.table or ())
        if num_classes != len(classes):
            raise InputError(
                f"The cost table has {num_classes} rows, and the data {len(classes)} classes. "
                "Give it a row for each."
            )
        first = classes if num_actions >= num_classes else ()
        numbered = (f"action {a}" for a in range(num_actions - len(first)))
        actions = self.actions or (*first, *numbered)
        num_answers = num_classes if actions[:num_classes] == classes else 0
        return dataclasses.replace(self, actions=actions, num_answers=num_answers)

    def _paid(self, actions: NDArray[Any], rows: Rows) -> NDArray[Any]:
        return np.asarray(self.table)[rows.labels, actions]

    def fit(
        self, logits: NDArray[Any], rows: Rows, calibration: CalibrationChoice = "auto"
    ) -> FittedRule:
        fitted = fit_calibration(*checked_rows(logits, rows.labels), calibration, rows.groups)
        return FittedRule(TableRule(costs.checked_table(np.asarray(self.table)), **vars(fitted)))

    def _alternatives(self, rows: Rows) -> tuple[range, tuple[float, float]]:
        table = np.asarray(self.table)
        return range(table.shape[1]), (float(table.min()), float(table.max()))
