"""A table of costs, and the rules that decide by it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, costs, decisions
from jaxreject._errors import InputError
from jaxreject.posthoc._actions import ActionGoal, margin
from jaxreject.posthoc._calibration import CalibratedRule, Choice, fit_calibration
from jaxreject.posthoc._goal import Fitted, Goal, Rows
from jaxreject.posthoc._rule import OPTIONAL, Rule, check_width, refuse_cost
from jaxreject.posthoc._temperature import checked_rows


@dataclasses.dataclass(frozen=True, kw_only=True)
class LeastCost(ActionGoal):
    """`table[y, a]` is the cost of action a where the truth is y. It may still be in its file."""

    cost_table: str | None = None
    table: list[list[float]] | None = None

    name = "table"

    @property
    def method_keywords(self) -> dict[str, Any]:
        return {"table": self.table}

    def _paid(self, actions: NDArray[Any], rows: Rows) -> NDArray[Any]:
        return np.asarray(self.table)[rows.labels, actions]

    def fit(self, logits: NDArray[Any], rows: Rows, calibration: Choice = "auto") -> Fitted:
        table = np.asarray(self.table)
        return Fitted(_fit(logits, rows.labels, table, calibration, rows.groups))

    def _alternatives(self, rows: Rows) -> tuple[range, tuple[float, float]]:
        table = np.asarray(self.table)
        return range(table.shape[1]), (float(table.min()), float(table.max()))

    @property
    def wording(self) -> str:
        return "at the costs in the table"


@dataclasses.dataclass(frozen=True, eq=False)
class _ByTable(Rule):
    table: ArrayLike

    takes_row_costs = False

    def _own_goal(self) -> Goal:
        return LeastCost(table=np.asarray(self.table).tolist())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TableRule(_ByTable, CalibratedRule):
    """Reads K logits by `decisions.bayes` on their calibrated probabilities.

    It gives a column of the `[K, A]` table. The other fields are as for `CostRule`.
    """

    temperature: float = 1.0
    zero_share: float = 0.0
    bias: ArrayLike | None = dataclasses.field(default=None, metadata=OPTIONAL)
    knots: ArrayLike | None = dataclasses.field(default=None, metadata=OPTIONAL)

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        refuse_cost(cost, "its costs are a table")
        p = self.probabilities(logits)
        broken = jnp.isnan(p).any(axis=-1)
        p = jnp.where(broken[..., None], 1 / p.shape[-1], p)
        last = np.shape(self.table)[-1] - 1
        return jnp.where(broken, last, decisions.bayes(p, table=self.table))

    def confidence(self, logits: ArrayLike) -> Array:
        """How much more the next best action is expected to cost."""
        p = self.probabilities(logits)
        return margin(-jnp.matmul(p, jnp.asarray(self.table, p.dtype), precision="highest"))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ActionRule(_ByTable):
    """Reads a model with an output for each column of `table`: it takes the largest."""

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        refuse_cost(cost, "its model has learnt a table")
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
    logits: ArrayLike, labels: ArrayLike, *, table: ArrayLike, calibration: Choice = "auto"
) -> TableRule:
    """The action of least expected cost, by calibrated probabilities.

    Args:
        logits: `[..., K]`, on rows that the model was not trained on. For probabilities, pass their
            logarithm.
        labels: `[...]`, integers in [0, K).
        table: `[K, A]`, the cost of each action for each true class.
        calibration: As for `fit_cost_rule`.

    Examples:
        >>> misses_cost_20 = [[0, 1], [20, 0]]
        >>> rule = fit_table_rule([[2.0, 0.0]] * 10, [0] * 9 + [1], table=misses_cost_20)
        >>> print(rule([2.0, 0.0]))
        1
    """
    return _fit(logits, labels, table, calibration)


def _fit(
    logits: ArrayLike, labels: ArrayLike, table: ArrayLike, choice: Choice, groups: Any = None
) -> TableRule:
    checked, rows = costs.checked_table(table), checked_rows(logits, labels)
    if len(checked) != np.shape(logits)[-1]:
        raise InputError(
            f"`table` must have a row for each of the {np.shape(logits)[-1]} classes; got shape "
            f"{checked.shape}."
        )
    return TableRule(checked, **vars(fit_calibration(*rows, choice, groups=groups)))
