"""Split conformal prediction: a share of the rows to answer, and sets that hold the true class.

Of n + 1 exchangeable scores, the new one is among the r lowest with a chance of r / (n + 1). The
sets are those of Sadinle et al. (2019).
"""

import dataclasses
import functools
import math
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, _softmax
from jaxreject._errors import Note
from jaxreject.decisions import REJECT
from jaxreject.posthoc._blocks import in_blocks, in_pieces
from jaxreject.posthoc._calibration import (
    CalibratedRule,
    CalibrationChoice,
    CalibrationMap,
    check_calibration,
    checked_rows,
    for_each_class,
)
from jaxreject.posthoc._goal import (
    ArrayRows,
    Constraint,
    Figures,
    FittedRule,
    Goal,
    Rows,
    by_class,
    check_fraction,
    class_name,
    interval_on,
    listed,
    percent,
    share_for,
)
from jaxreject.posthoc._ranking import (
    LEAST_PILOT,
    Ranking,
    choose_ranking,
    pilot_calibration,
    split,
)
from jaxreject.posthoc._rule import FAR, STATIC, Rule, apply_rule, builtin_rule

# 0.9 * 10 must be 9, whichever way it was rounded.
_ROUNDING = 1e-12
# A threshold t is raised by this times 1 + t, so that no rounding drops the rows that tie with it.
_SLACK = 1e-5
# The pilot of a coverage takes half of the rows, and no more than this.
_LARGEST_PILOT = 5000
# That of sets takes a fifth, and no more logits than this.
_PILOT_CELLS = 100_000
# Ties that raise the coverage by more than this are noted.
_NOTABLE = 0.05


def rank_for(coverage: float, num_rows: int) -> int:
    """The rank, from 1, of the score that a new one stays within with that chance."""
    return math.ceil((num_rows + 1) * coverage * (1 - _ROUNDING))


def rows_needed(coverage: float) -> int:
    """The fewest rows among which there is such a rank."""
    eased = coverage * (1 - _ROUNDING)
    return math.ceil(eased / (1 - eased))


def neg_log_softmax(logits: Array) -> Array:
    """Minus each log-probability, at most `FAR`."""
    return jnp.minimum(_softmax.neg_log_softmax(logits), FAR)


def threshold_above(values: NDArray[Any], rank: int) -> float:
    """Just above the `rank`-th smallest value, or above all that can be if there is none."""
    if rank > len(values):
        return 2 * FAR
    return float(np.partition(values, rank - 1)[rank - 1]) * (1 + _SLACK) + _SLACK


@builtin_rule("coverage")
@dataclasses.dataclass(frozen=True, eq=False)
class CoverageRule(CalibratedRule):
    """A rule that accepts a given share of the examples, as fitted by `fit_coverage_rule`.

    Attributes:
        threshold: The lowest confidence that is accepted.
        coverage: The probability that a new example is accepted.
        fitted_on: The number of examples that the threshold was fitted on.
        temperature: With `bias`, `p_norm` and `num_classes`, as for `RiskRule`.
    """

    threshold: float
    coverage: float
    fitted_on: int
    _: dataclasses.KW_ONLY
    temperature: float = 1.0
    bias: ArrayLike | None = None
    p_norm: float | None = None
    num_classes: int | None = dataclasses.field(default=None, metadata=STATIC)

    def __call__(self, logits: ArrayLike) -> Array:
        return Ranking.of(self).answers(logits, lambda _: self.threshold)

    def confidence(self, logits: ArrayLike) -> Array:
        """The confidence that is thresholded, as in `RiskRule.confidence`."""
        return Ranking.of(self).confidence(logits)

    def best_class(self, logits: ArrayLike) -> Array:
        return Ranking.of(self).best_class(logits)


@dataclasses.dataclass(frozen=True)
class Coverage(Goal):
    """The fewest errors among a given share of answers."""

    coverage: float

    name, rule_class, needs_fresh_rows = "coverage", CoverageRule, True

    def __post_init__(self) -> None:
        check_fraction("coverage", self.coverage)

    def validation_share(self, rows: float) -> float:
        return share_for(max(30 * rows_needed(self.coverage), 300), rows)

    def fit(
        self, logits: NDArray[Any], rows: Rows, calibration: CalibrationChoice = "auto"
    ) -> FittedRule:
        scores, classes = checked_rows(logits, rows.labels)
        needed, asked = rows_needed(self.coverage), percent(self.coverage)
        size = min(len(classes) // 2, _LARGEST_PILOT, len(classes) - 10 * needed)
        pilot, rest = split(len(classes), size * (size >= LEAST_PILOT and calibration != "none"))
        ranking = choose_ranking(scores[pilot], classes[pilot], calibration)
        rule = CoverageRule(-FAR, float(self.coverage), len(rest), **vars(ranking))
        if len(rest) < needed:
            text = (
                "{rows:,} held-out examples are too few to guarantee {asked} coverage, so the rule "
                "accepts everything. That needs {needed:,} or more."
            )
            note = Note("too_few_rows", text, rows=len(rest), asked=asked, needed=needed)
            return FittedRule(rule, (note,))
        confidence, rank = ranking.rank(scores)[0][rest], rank_for(self.coverage, len(rest))
        least = np.sort(confidence)[-rank]
        if (lower := confidence[confidence < least]).size:
            # Halfway to the next, so that rounding cannot move a group of ties across.
            rule = dataclasses.replace(rule, threshold=float(least / 2 + lower.max() / 2))
        if (answered := 1 - lower.size / len(rest)) <= rank / len(rest) + _NOTABLE:
            return FittedRule(rule)
        text = (
            "Many examples have the same confidence, so the rule accepts {answered:.0%} instead of "
            "{asked}. Scores with more digits, or logits, would break the ties."
        )
        return FittedRule(rule, (Note("tied_confidence", text, answered=answered, asked=asked),))

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        answered, count = apply_rule(rule, logits) != REJECT, cast(CoverageRule, rule).fitted_on
        return [
            Constraint("share answered", answered, self.coverage, at_most=False, fitted_on=count)
        ]


def fit_coverage_rule(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    coverage: float,
    calibration: CalibrationChoice = "auto",
) -> CoverageRule:
    """Fits a confidence threshold that accepts a new example with probability `coverage` or more.

    The probability is over both the new example and the calibration set, so one fitted rule may
    fall a little short. Examples that tie with the threshold are all accepted.

    Args:
        logits: `[..., K]`, on examples that the model was not trained on. For probabilities, pass
            their logarithm.
        labels: `[...]`, integers in [0, K). They affect only how the examples are ranked.
        coverage: In (0, 1).
        calibration: As for `fit_risk_rule`. Up to half of the examples are set aside for it.

    Warns:
        UncertifiedWarning: If too few examples, or ties, make the rule accept far more.

    Examples:
        >>> rule = fit_coverage_rule([[gap, 0.0] for gap in range(9)], [0] * 9, coverage=0.5)
        >>> print(rule([[3.0, 0.0], [0.0, 4.0]]))
        [-1  1]
    """
    check_calibration(calibration)
    rows = ArrayRows(_checks.as_numpy(labels))
    return Coverage(coverage).fit(_checks.as_numpy(logits), rows, calibration).warned()


@builtin_rule("set")
@dataclasses.dataclass(frozen=True, eq=False)
class SetRule(CalibratedRule):
    """A rule that maps K logits to a conformal prediction set, as `[..., K]` booleans.

    A set may be empty. An example with NaN logits gets every class.

    Attributes:
        thresholds: One number, or `[K]`. A class is left out where minus its log-probability is
            above this.
        coverage: The probability that the set contains the true class.
        fitted_on: Shaped like `thresholds`, the number of examples that each was fitted on.
        temperature: With `bias` and `num_classes`, as for `CostRule`.
    """

    thresholds: ArrayLike
    coverage: float
    fitted_on: ArrayLike
    _: dataclasses.KW_ONLY
    temperature: float = 1.0
    bias: ArrayLike | None = None
    num_classes: int | None = dataclasses.field(default=None, metadata=STATIC)

    gives_sets = True

    def __call__(self, logits: ArrayLike) -> Array:
        def decide(u: Array) -> Array:
            limits = jnp.asarray(self.thresholds)
            limits = for_each_class(limits, u) if limits.ndim else limits
            return ~(neg_log_softmax(self._calibration.logits(u)) > limits)

        return in_blocks(decide, _checks.class_scores("logits", logits))

    def confidence(self, logits: ArrayLike) -> Array:
        return jnp.max(self.probabilities(logits), axis=-1)


@jax.jit
def _nonconformity(calibration: CalibrationMap, logits: Array, labels: Array) -> Array:
    """Minus the log-probability of the true class."""
    return _softmax.pick(neg_log_softmax(calibration.logits(logits)), labels)


class _SetGoal(Goal):
    task, headline = "sets", "set_coverage"
    needs_fresh_rows = needs_class_scores = True

    @classmethod
    def of_rule(cls, rule: Rule) -> Self | None:
        if isinstance(rule, SetRule) and bool(np.ndim(rule.thresholds)) == (cls is ClassSets):
            return cls(**{cls.name: float(rule.coverage)})
        return None

    @property
    def coverage(self) -> float:
        """The one field, which has the goal's name."""
        return getattr(self, self.name)

    def __post_init__(self) -> None:
        check_fraction("coverage", self.coverage)

    def _covered(self, sets: NDArray[Any], rows: Rows) -> NDArray[Any]:
        return sets[np.arange(len(sets)), rows.labels]

    def _threshold(self, scores: NDArray[Any]) -> float:
        return threshold_above(scores, rank_for(self.coverage, len(scores)))

    def figures(self, decisions: NDArray[Any], rows: Rows) -> Figures:
        covered, sizes = self._covered(decisions, rows), decisions.sum(axis=1)
        groups = by_class(covered, rows.labels, 0)
        return {
            "set_coverage": float(covered.mean()),
            "mean_size": float(sizes.mean()),
            "single_rate": float(np.mean(sizes == 1)),
            "empty_rate": float(np.mean(sizes == 0)),
            "worst_class_coverage": min(float(group.mean()) for group in groups if group.size),
        }

    def interval(self, decisions: NDArray[Any], rows: Rows) -> tuple[float, float]:
        return interval_on(rows, self._covered(decisions, rows))


@dataclasses.dataclass(frozen=True)
class Sets(_SetGoal):
    """The smallest sets that hold the true class with a chance of `sets`."""

    sets: float

    name = "sets"

    def validation_share(self, rows: float) -> float:
        return share_for(30 * rows_needed(self.sets), rows)

    def _covered(self, sets: NDArray[Any], rows: Rows) -> NDArray[Any]:
        # Such a row stands for new ones whose class the model has no name for.
        return super()._covered(sets, rows) & ~np.isin(rows.labels, rows.untrained)

    def fit(
        self, logits: NDArray[Any], rows: Rows, calibration: CalibrationChoice = "auto"
    ) -> FittedRule:
        scores, classes = checked_rows(logits, rows.labels)
        needed, asked = rows_needed(self.sets), percent(self.sets)
        size = min(len(classes) // 5, _PILOT_CELLS // scores.shape[1], len(classes) - 10 * needed)
        pilot, rest = split(len(classes), size * (size >= LEAST_PILOT and calibration != "none"))
        fitted = pilot_calibration(scores[pilot], classes[pilot], calibration)
        true = in_pieces(functools.partial(_nonconformity, fitted), scores, classes)
        untrained = np.isin(classes, rows.untrained)
        rule = SetRule(
            self._threshold(np.where(untrained, FAR, true)[rest]),
            float(self.sets),
            len(rest),
            temperature=fitted.temperature,
            bias=fitted.bias,
            num_classes=scores.shape[1],
        )
        if len(rest) < needed:
            text = (
                "{rows:,} held-out examples are too few for sets of {asked} coverage, so every set "
                "holds every class. That needs {needed:,} or more."
            )
            note = Note("too_few_rows", text, rows=len(rest), asked=asked, needed=needed)
            return FittedRule(rule, (note,))
        if len(rest) < rank_for(self.sets, len(rest)) + untrained[rest].sum():
            text = (
                "{share:.1%} of the held-out examples have a class that was never trained on, so "
                "no sets reach {asked} coverage, and each holds every known class. Ask for a lower "
                "coverage, or merge the rare classes."
            )
            note = Note("untrained_classes", text, share=untrained.mean(), asked=asked)
            return FittedRule(rule, (note,))
        return FittedRule(rule)

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        covered = self._covered(apply_rule(rule, logits), rows)
        count = int(np.asarray(cast(SetRule, rule).fitted_on))
        name = "share of sets with the true class"
        return [Constraint(name, covered, self.sets, at_most=False, fitted_on=count)]


@dataclasses.dataclass(frozen=True)
class ClassSets(_SetGoal):
    """Sets that hold the true class with a chance of `class_sets`, whichever class that is."""

    class_sets: float

    name = "class_sets"

    def validation_share(self, rows: float) -> float:
        return share_for(200 * rows_needed(self.class_sets), rows)

    def fit(
        self, logits: NDArray[Any], rows: Rows, calibration: CalibrationChoice = "auto"
    ) -> FittedRule:
        # No row is spared for a calibration: the thresholds do the work of a bias.
        scores, classes = checked_rows(logits, rows.labels)
        size, needed = scores.shape[1], rows_needed(self.class_sets)
        plain = CalibrationMap(num_classes=size)
        true = in_pieces(functools.partial(_nonconformity, plain), scores, classes)
        groups = by_class(true, classes, size)
        thresholds = np.array([*map(self._threshold, groups)], np.float32)
        counts = np.array([*map(len, groups)], np.int32)
        rule = SetRule(thresholds, float(self.class_sets), counts, num_classes=size)
        if counts.min() >= needed:
            return FittedRule(rule)
        note = Note(
            "too_few_rows",
            "There are too few held-out examples of {names} for {asked} coverage: each class needs "
            "{needed:,}. Such a class is in every set.",
            **listed(rows, counts, counts < needed),
            asked=percent(self.class_sets),
            needed=needed,
        )
        return FittedRule(rule, (note,))

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        counts = np.asarray(cast(SetRule, rule).fitted_on)
        covered = self._covered(apply_rule(rule, logits), rows)
        groups = by_class(covered, rows.labels, len(counts))
        return [
            Constraint(
                f"share of sets with the true class, for {class_name(rows, k)}",
                each,
                self.class_sets,
                at_most=False,
                class_index=k,
                fitted_on=int(counts[k]),
            )
            for k, each in enumerate(groups)
        ]


def fit_set_rule(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    coverage: float,
    per_class: bool = False,
    calibration: CalibrationChoice = "auto",
) -> SetRule:
    r"""Split conformal prediction: fits sets $S$ that contain the true class at a chosen rate.

    $$
    \Pr(y \in S(x)) \ge \texttt{coverage}
    $$

    The probability is over both the new example and the calibration set, so one fitted rule may
    fall a little short. The examples must be exchangeable with new ones, and must not have been
    used to train or select the model.

    Args:
        logits: `[..., K]`. For probabilities, pass their logarithm.
        labels: `[...]`, integers in [0, K).
        coverage: In (0, 1).
        per_class: Whether the coverage must hold within each class, and not only overall.
        calibration: As for `fit_cost_rule`, on separate examples from those that set the threshold.
            With `per_class`, the softmax is not calibrated.

    Warns:
        UncertifiedWarning: If a class is in every set because there are too few examples.

    Examples:
        >>> rule = fit_set_rule([[2.0, 1.0, -3.0]] * 20, [0, 0, 0, 1] * 5, coverage=0.9)
        >>> print(rule([2.0, 1.0, -3.0]), rule([9.0, 0.0, 0.0]))
        [ True  True False] [ True False False]

    References:
        Sadinle et al. (2019).
    """
    check_calibration(calibration)
    goal = (ClassSets if per_class else Sets)(coverage)
    rows = ArrayRows(_checks.as_numpy(labels))
    return goal.fit(_checks.as_numpy(logits), rows, calibration).warned()
