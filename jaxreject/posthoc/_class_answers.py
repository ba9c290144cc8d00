"""An error budget on the answers of each class: a bound on one minus its precision."""

import dataclasses
import itertools
from typing import Any, cast

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, _meshes
from jaxreject.decisions import REJECT
from jaxreject.posthoc._calibration import Choice, for_each_class
from jaxreject.posthoc._certificate import Ranked, accepted_rows_needed, certify, pilot_size
from jaxreject.posthoc._class_budget import ClassBudget
from jaxreject.posthoc._goal import Fitted, Goal, Rows, by_class, listed
from jaxreject.posthoc._judgement import Promise
from jaxreject.posthoc._ranking import FAR, RankedRule, split
from jaxreject.posthoc._rule import Rule, refuse_cost
from jaxreject.posthoc._temperature import checked_rows

_NEVER = 2 * FAR


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ClassAnswersRule(RankedRule):
    """A `RiskRule` with a threshold for each answer. `fit_risk_rule` makes one.

    Attributes:
        thresholds: `[K]`, the lowest confidence at which each class is answered. One above 1e30
            is never reached.
        max_risk: The error rate among the answers of each class that was certified.
        delta: The chance that the certificate is wrong for any class.
    """

    thresholds: ArrayLike
    max_risk: float
    delta: float

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        refuse_cost(cost, "it keeps to an error budget")
        u = _checks.class_scores("logits", logits)
        thresholds = for_each_class(self.thresholds, u).ravel()
        return self._answers(u, lambda best: _meshes.look_up(thresholds, best))

    def _own_goal(self) -> Goal:
        return AnswersBudget(float(self.max_risk), float(self.delta))


@dataclasses.dataclass(frozen=True)
class AnswersBudget(ClassBudget):
    """As many answers as can be given while each class's are certified."""

    name, risk_of = "class_answers", "error among answers of"

    def _errors(self, decisions: NDArray[Any], labels: NDArray[Any]) -> tuple[Any, Any]:
        answered = decisions != REJECT
        return (decisions != labels)[answered], decisions[answered]

    def fit(self, logits: NDArray[Any], rows: Rows, calibration: Choice = "auto") -> Fitted:
        scores, classes = checked_rows(logits, rows.labels)
        num_classes, max_risk = scores.shape[1], float(self.max_risk)
        pilot, tested = split(len(classes), pilot_size(len(classes), max_risk, self.delta))
        rule = ClassAnswersRule(
            np.zeros(0, np.float32), max_risk, float(self.delta), num_classes=num_classes
        )
        rule = rule._chosen_on(scores[pilot], classes[pilot], calibration)
        confidence, best = rule._ranked(scores)
        ranked, counts = Ranked(confidence, best != classes), np.bincount(best, None, num_classes)
        pilots, tests = (by_class(part, best[part], num_classes) for part in (pilot, tested))
        # Only classes with rows enough to pass share delta. Their counts tell nothing of errors.
        sizes = np.array([*map(len, tests)])
        needs = [accepted_rows_needed(max_risk, self.delta / (m + 1)) for m in range(num_classes)]
        sharing = int(np.sum(np.sort(sizes)[::-1] >= needs))
        thresholds, tried = np.full(num_classes, _NEVER, np.float32), np.zeros(num_classes, bool)
        for k in np.argsort(-sizes, kind="stable")[:sharing]:
            found = certify(
                ranked.take(tests[k]), ranked.take(pilots[k]), max_risk, self.delta / sharing
            )
            thresholds[k], tried[k] = _NEVER if found is None else found, True
        notes, failed = [], tried & (thresholds > FAR)
        if not tried.all():
            notes.append(
                f"The rule never answers {listed(rows, counts, ~tried)}: the model gives these "
                f"answers on too few held-out rows. For {self._asked}, each class needs about "
                f"{round(needs[-1] / 0.9):,} with no error among them, and more for each error."
            )
        if failed.any():
            notes.append(
                f"The rule never answers {listed(rows, counts, failed)}: on so many held-out rows, "
                f"too many of these answers are wrong to certify {self._asked}. Each needs "
                f"{needs[sharing - 1]:,} confident ones with no error, and more for each error. "
                "Allow a higher risk; more rows help only if the model is right often enough."
            )
        return Fitted(dataclasses.replace(rule, thresholds=thresholds), tuple(notes))

    def promises(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Promise]:
        """A class that is never answered has nothing to break."""
        given = np.asarray(cast(ClassAnswersRule, rule).thresholds) <= FAR
        return [*itertools.compress(super().promises(rule, logits, rows), given)]

    @property
    def wording(self) -> str:
        return f"for a risk of at most {100 * self.max_risk:g}% among the answers of each class"
