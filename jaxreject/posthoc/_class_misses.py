"""An error budget on the misses of each class: its rows that are answered as another.

The rule answers only where it can rule out every other class, so a miss needs the true class to be
ruled out. That is monotone in the class's threshold, and an order statistic bounds its chance.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy import special

from jaxreject import _checks, _softmax
from jaxreject.decisions import REJECT, top_two
from jaxreject.posthoc._blocks import in_pieces
from jaxreject.posthoc._calibration import Choice, for_each_class
from jaxreject.posthoc._certificate import accepted_rows_needed
from jaxreject.posthoc._class_budget import ClassBudget
from jaxreject.posthoc._goal import Fitted, Goal, Rows, by_class, listed
from jaxreject.posthoc._ranking import ScaledRule
from jaxreject.posthoc._rule import refuse_cost
from jaxreject.posthoc._sets import surprises, threshold_above
from jaxreject.posthoc._temperature import checked_rows


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ClassMissesRule(ScaledRule):
    """Answers a class where all others are ruled out. `fit_risk_rule` makes one.

    Where every class is ruled out, it answers the likeliest.

    Attributes:
        thresholds: `[K]`. A class is ruled out where minus its log-probability is above this.
        max_risk: The share of each class's rows that may be answered as another.
        delta: The chance that the certificate is wrong for any class.
    """

    thresholds: ArrayLike
    max_risk: float
    delta: float

    def _room(self, logits: ArrayLike) -> Array:
        """How far each class is from being ruled out."""
        u = self._calibration.logits(logits)
        return for_each_class(self.thresholds, u) - surprises(u)

    def confidence(self, logits: ArrayLike) -> Array:
        """How far the second class to be ruled out is past its threshold."""
        room = self._room(logits)
        return jnp.where(jnp.isnan(room).any(axis=-1), jnp.nan, -top_two(room)[1])

    def best_class(self, logits: ArrayLike) -> Array:
        """The likeliest class that is not ruled out, if there is one."""
        u = _checks.class_scores("logits", logits)
        kept = self._room(u) >= 0
        kept |= ~kept.any(axis=-1, keepdims=True)
        return jnp.argmin(jnp.where(kept, surprises(self._calibration.logits(u)), jnp.inf), axis=-1)

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        refuse_cost(cost, "it keeps to an error budget")
        answers = self.confidence(logits) > 0
        return jnp.where(answers, self.best_class(logits), REJECT).astype(jnp.int32)

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        return {"softmax": _softmax.pick(self.probabilities(logits), self.best_class(logits))}

    def _own_goal(self) -> Goal:
        return MissesBudget(float(self.max_risk), float(self.delta))


@jax.jit
def _scores(logits: Array, labels: Array) -> tuple[Array, Array]:
    """The true class's surprise, and the runner-up's where the best class is wrong."""
    every = surprises(logits)
    runner_up = -top_two(-every)[1]
    is_wrong = jnp.argmin(every, axis=-1) != labels
    return _softmax.pick(every, labels), jnp.where(is_wrong, runner_up, 0)


@jax.jit
def _is_answered(thresholds: Array, logits: Array) -> Array:
    return jnp.sum(surprises(logits) <= thresholds[None], axis=1) <= 1


@dataclasses.dataclass(frozen=True)
class MissesBudget(ClassBudget):
    """As many answers as can be given while few rows of any class are answered as another."""

    name, risk_of = "class_misses", "miss rate of"

    def _errors(self, decisions: NDArray[Any], labels: NDArray[Any]) -> tuple[Any, Any]:
        return (decisions != labels) & (decisions != REJECT), labels

    def _bounds(self, groups: list[NDArray[Any]], delta: float) -> NDArray[np.float32]:
        """For each group, a value that at most `max_risk` of its population exceeds."""
        passing = (special.bdtr(np.arange(len(g)), len(g), self.max_risk) <= delta for g in groups)
        found = [
            threshold_above(g, len(g) + 1 - p.sum()) for g, p in zip(groups, passing, strict=True)
        ]
        return np.array(found, np.float32)

    def fit(self, logits: NDArray[Any], rows: Rows, calibration: Choice = "auto") -> Fitted:
        scores, classes = checked_rows(logits, rows.labels)
        num_classes, half = scores.shape[1], self.delta / 2
        parts = in_pieces(_scores, scores, classes)
        own, shared = (by_class(part, classes, num_classes) for part in parts)
        if num_classes == 2:
            thresholds = self._bounds(own, half)
        else:
            # One threshold for all is unsafe only if it is so for the hardest class, and so needs
            # no part of delta for each. It suits many small classes, and their own a rare one.
            common = np.full(num_classes, self._bounds(shared, half).max())
            thresholds = max(
                common,
                self._bounds(own, half / num_classes),
                key=lambda tried: in_pieces(functools.partial(_is_answered, tried), scores).sum(),
            )
        rule = ClassMissesRule(
            thresholds, float(self.max_risk), float(self.delta), num_classes=num_classes
        )
        counts, needed = np.array([*map(len, own)]), accepted_rows_needed(self.max_risk, half)
        if (counts >= needed).all():
            return Fitted(rule)
        note = (
            f"There are too few held-out rows of {listed(rows, counts, counts < needed)} to "
            f"certify {self._asked}: each class needs {needed:,}. The rule cannot rule out such a "
            "class, so it never answers another. Hold out more rows, or allow a higher risk."
        )
        return Fitted(rule, (note,))

    @property
    def wording(self) -> str:
        return f"for at most {100 * self.max_risk:g}% of each class answered as another"
