"""What goals share whose decisions are actions: the classes first, and then any others."""

import abc
import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject.decisions import REJECT, top_two
from jaxreject.posthoc._goal import Goal, Rows, interval_on
from jaxreject.posthoc._judgement import Promise
from jaxreject.posthoc._rule import Rule, apply_rule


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
    """The least mean cost of the actions taken.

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
        return float(self.paid(apply_rule(rule, logits), rows).mean())

    def figures(self, decisions: NDArray[Any], rows: Rows) -> dict[str, float | None]:
        figures: dict[str, float | None] = {"mean_cost": float(self.paid(decisions, rows).mean())}
        if not self.num_answers:
            return figures
        answers = np.where(self.columns(decisions) < self.num_answers, decisions, REJECT)
        plain = super().figures(answers, rows)
        return figures | {name: plain[name] for name in ("rejection_rate", "accepted_error")}

    def interval(self, decisions: NDArray[Any], rows: Rows) -> tuple[float, float]:
        return interval_on(rows, self.paid(decisions, rows), self._alternatives(rows)[1])

    def promises(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Promise]:
        actions, span = self._alternatives(rows)
        always = (self._paid(np.full(len(logits), action), rows) for action in actions)
        constant, paid = min(always, key=np.mean), self.paid(apply_rule(rule, logits), rows)
        name, limit = (
            "mean cost, against the best constant action",
            interval_on(rows, constant, span)[1],
        )
        return [Promise(name, paid, float(constant.mean()), limit=limit, span=span)]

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
