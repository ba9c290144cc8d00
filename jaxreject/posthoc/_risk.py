"""Error budgets, certified by exact binomial tests: on all answers, or for each class.

For a threshold chosen without looking at the tested rows, the number of errors among the accepted
ones is binomial given their number, so its p-value is exact. A small pilot share of the rows
therefore proposes the thresholds, and the other rows test them. The tests run from strict to
lenient by the fallback procedure of Wiens (2003): a few thresholds get a share of delta, and one
that passes hands its share on to the next. The chance that any unsafe threshold passes is then at
most delta, also where the error rate does not rise steadily with the coverage. The pilot's labels
may choose where tests start, since the tested rows are independent of them.
"""

import abc
import dataclasses
import functools
import itertools
import math
from typing import Any, ClassVar, Literal, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy import special

from jaxreject import _checks, _meshes, _softmax
from jaxreject._errors import Note, check_choice
from jaxreject.decisions import REJECT, top_two
from jaxreject.posthoc._blocks import in_pieces
from jaxreject.posthoc._calibration import (
    CalibratedRule,
    CalibrationChoice,
    check_calibration,
    checked_rows,
    for_each_class,
)
from jaxreject.posthoc._conformal import neg_log_softmax, threshold_above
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
    listed,
    percent,
    share_for,
)
from jaxreject.posthoc._ranking import Ranking, choose_ranking, split
from jaxreject.posthoc._rule import FAR, STATIC, Rule, apply_rule, builtin_rule

_MOST_THRESHOLDS = 100
# The coverages at which testing may start, and their weights in delta. A low start fails by a few
# early mistakes and wastes its part, so it gets much only where the pilot rules out those above.
_STARTS = {0.6: 1.0, 0.2: 1.0} | {0.2 / 3**step: 0.1 for step in range(1, 10)}
_LAST_WEIGHT = 0.1
# A start is left out if the pilot's errors there would be this unlikely at a safe one.
_IMPLAUSIBLE = 0.02

PerClass = Literal["answers", "misses"]

_ROUND_RISKS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)
_NEVER = 2 * FAR


class _Ranked(NamedTuple):
    """For some rows, the confidence, and whether the best class is wrong."""

    confidence: NDArray[Any]
    wrong: NDArray[Any]

    def take(self, rows: NDArray[Any]) -> "_Ranked":
        return _Ranked(self.confidence[rows], self.wrong[rows])

    def at(self, thresholds: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The numbers of accepted rows, and of errors among them."""
        rows, errors = np.sort(self.confidence), np.sort(self.confidence[self.wrong])
        below, errors_below = np.searchsorted(rows, thresholds), np.searchsorted(errors, thresholds)
        return rows.size - below, errors.size - errors_below


def _accepted_rows_needed(max_risk: float, delta: float) -> int:
    """The fewest accepted rows that pass one test, with no error among them."""
    return math.ceil(math.log(delta) / math.log1p(-max_risk))


def _pilot_size(num_rows: int, max_risk: float, delta: float) -> int:
    # With rows for little more than one test there is no pilot, and only accepting all is tried.
    spare = max(num_rows - _accepted_rows_needed(max_risk, delta), 0)
    return min(num_rows // 10, max(1000, num_rows // 50), spare)


def _thresholds(pilot: NDArray[Any]) -> NDArray[Any]:
    """Falling thresholds: a percent of the pilot apart, and closer at low coverage."""
    values = np.unique(pilot)[::-1]
    # Halfway between two values, so that rounding cannot move a group of ties across.
    between = values[:-1] / 2 + values[1:] / 2
    step = max(math.ceil(len(between) / _MOST_THRESHOLDS), 1)
    places = np.arange(len(between))
    kept = (places + 1) % np.clip(places // 20, 1, step) == 0
    return np.append(between[kept], -FAR).astype(pilot.dtype)


def _shares(
    thresholds: NDArray[Any], pilot: _Ranked, num_rows: int, max_risk: float, delta: float
) -> NDArray[Any]:
    """Each threshold's own part of delta, from the pilot and the number of tested rows alone."""
    accepted, errors = pilot.at(thresholds)
    place = functools.partial(
        np.searchsorted, accepted[:-1] / max(len(pilot.wrong), 1), side="right"
    )
    is_plausible = special.bdtrc(errors - 1, accepted, max_risk) > _IMPLAUSIBLE
    starts: dict[float, float] = {}
    for start, weight in _STARTS.items():
        needed = _accepted_rows_needed(max_risk, delta / min(len(starts) + 1, 2))
        if start * num_rows >= 1.5 * needed and is_plausible[place(start)]:
            starts[start] = weight
    # The last start is as low as its part of delta lets it be.
    part = delta * _LAST_WEIGHT / (_LAST_WEIGHT + sum(starts.values()))
    last = min(1.2 * _accepted_rows_needed(max_risk, part) / num_rows, 1)
    if all(1.2 * last < start for start in starts):
        starts[last] = _LAST_WEIGHT
    weights = np.array([*starts.values()]) / sum(starts.values())
    return np.bincount(place([*starts]), delta * weights, len(thresholds))


def _certify(tested: _Ranked, pilot: _Ranked, max_risk: float, delta: float) -> float | None:
    """The lowest confidence that may be answered, or None if none can be certified."""
    if not len(tested.wrong):
        return None
    thresholds = _thresholds(pilot.confidence)
    shares = _shares(thresholds, pilot, len(tested.wrong), max_risk, delta)
    accepted, errors = tested.at(thresholds)
    best, level = None, 0.0
    for threshold, share, p_value in zip(
        thresholds, shares, special.bdtr(errors, accepted, max_risk), strict=True
    ):
        level += share
        if level and p_value <= level:
            best = float(threshold)
        else:
            level = 0.0
    return best


def _shortfall(rows: _Ranked, max_risk: float, delta: float) -> Note:
    """Why these rows gave no certificate, and how many might."""
    needed, size = _accepted_rows_needed(max_risk, delta), len(rows.wrong)
    least = (
        "That needs {needed:,} accepted examples with no error among them, and more for each error."
    )
    accepted, errors = rows.at(np.unique(rows.confidence))
    rates = (errors + 1) / (accepted + 2)
    if (hopeful := rates < max_risk).any():
        best = np.argmin(np.where(hopeful, special.bdtr(errors, accepted, max_risk), np.inf))
        # The accepted rows that pass at a start's level, with errors a deviation above this rate.
        tried = np.ceil(needed * 1.1 ** np.arange(150)).astype(np.int64)
        likely = tried * rates[best]
        passes = special.betainc(tried - (e := np.floor(likely + likely**0.5)), e + 1, 1 - max_risk)
        enough = tried[np.append(passes[:-1] <= delta / 4, True).argmax()] * size / accepted[best]
        return Note(
            "more_rows_would_do",
            least
            + (
                " The {accepted:,} most confident have {errors:,} errors: if that rate holds, "
                "about {enough:,.0f} held-out examples would do."
            ),
            needed=needed,
            accepted=accepted[best],
            errors=errors[best],
            enough=float(f"{max(enough / 0.9, 1.5 * size):.2g}"),
        )
    if size < needed:
        return Note("too_few_rows", least + " Hold out more examples.", needed=needed)
    top = np.flatnonzero(accepted >= needed)[-1]
    return Note(
        "too_many_errors",
        least
        + (
            " Even the {accepted:,} most confident have {errors:,} errors, so more examples could "
            "at best certify a smaller share than that. A better model may be needed."
        ),
        needed=needed,
        accepted=accepted[top],
        errors=errors[top],
    )


@builtin_rule("risk")
@dataclasses.dataclass(frozen=True, eq=False)
class RiskRule(CalibratedRule):
    """A confidence threshold with a guaranteed selective risk, as fitted by `fit_risk_rule`.

    Attributes:
        threshold: The lowest confidence that is accepted. None rejects everything.
        max_risk: The guaranteed bound on the error rate on accepted examples.
        delta: The probability that the guarantee fails.
        temperature: With `bias` and `num_classes`, as for `CostRule`.
        p_norm: If it is given, the confidence is `decisions.p_norm_confidence` with this p.
    """

    threshold: float | None
    max_risk: float
    delta: float
    _: dataclasses.KW_ONLY
    temperature: float = 1.0
    bias: ArrayLike | None = None
    p_norm: float | None = None
    num_classes: int | None = dataclasses.field(default=None, metadata=STATIC)

    def __call__(self, logits: ArrayLike) -> Array:
        threshold = jnp.inf if self.threshold is None else self.threshold
        return Ranking.of(self).answers(logits, lambda _: threshold)

    def confidence(self, logits: ArrayLike) -> Array:
        """The log-odds of the top probability, which still differ where that rounds to 1.

        With a `p_norm` it is `decisions.p_norm_confidence`.
        """
        return Ranking.of(self).confidence(logits)

    def best_class(self, logits: ArrayLike) -> Array:
        return Ranking.of(self).best_class(logits)


@dataclasses.dataclass(frozen=True)
class ErrorBudget(Goal):
    """As many answers as can be given while their error rate is certified."""

    max_risk: float
    delta: float

    name, needs_fresh_rows = "risk", True
    rule_class: ClassVar[type[Rule]] = RiskRule

    def __post_init__(self) -> None:
        check_fraction("max_risk", self.max_risk)
        check_fraction("delta", self.delta)

    @property
    def _asked(self) -> str:
        return f"a risk of {100 * self.max_risk:g}% at confidence {100 - 100 * self.delta:g}%"

    def validation_share(self, rows: float) -> float:
        # A certificate that survives a few errors needs several times the rows of one test.
        return share_for(5 * _accepted_rows_needed(self.max_risk, self.delta), rows)

    def fit(
        self, logits: NDArray[Any], rows: Rows, calibration: CalibrationChoice = "auto"
    ) -> FittedRule:
        scores, classes = checked_rows(logits, rows.labels)

        @functools.cache
        def piloted(size: int) -> tuple[Ranking, _Ranked]:
            pilot = split(len(classes), size)[0]
            ranking = choose_ranking(scores[pilot], classes[pilot], calibration)
            confidence, best = ranking.rank(scores)
            return ranking, _Ranked(confidence, best != classes)

        def certified(max_risk: float) -> tuple[float | None, Ranking, _Ranked]:
            size = _pilot_size(len(classes), max_risk, self.delta)
            (ranking, ranked), (pilot, tested) = piloted(size), split(len(classes), size)
            threshold = _certify(ranked.take(tested), ranked.take(pilot), max_risk, self.delta)
            return threshold, ranking, ranked

        threshold, ranking, ranked = certified(self.max_risk)
        rule = RiskRule(threshold, float(self.max_risk), float(self.delta), **vars(ranking))
        if threshold is not None:
            return FittedRule(rule)
        higher = (risk for risk in _ROUND_RISKS if risk > self.max_risk)
        reached = next((risk for risk in higher if certified(risk)[0] is not None), None)
        offer = f" These examples would certify a risk of {percent(reached)}." if reached else ""
        note = Note(
            "uncertified",
            "{rows:,} held-out examples with {errors:,} errors cannot certify {asked}, so the rule "
            "rejects everything. {shortfall}" + offer,
            rows=len(classes),
            errors=int(ranked.wrong.sum()),
            asked=self._asked,
            shortfall=_shortfall(ranked, self.max_risk, self.delta),
            within_reach=reached,
        )
        return FittedRule(rule, (note,))

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        return [c._replace(target=self.max_risk) for c in super().constraints(rule, logits, rows)]


@dataclasses.dataclass(frozen=True)
class ClassBudget(ErrorBudget, abc.ABC):
    """Each class has a risk of its own, which `risk_of` names."""

    risk_of: ClassVar[str]
    needs_class_scores = True

    @abc.abstractmethod
    def _errors(self, decisions: NDArray[Any], labels: NDArray[Any]) -> tuple[Any, Any]:
        """For each row that counts, whether it is an error, and the class that it counts for."""

    def validation_share(self, rows: float) -> float:
        # The rarest class decides, and is not known here.
        return share_for(30 * _accepted_rows_needed(self.max_risk, self.delta), rows)

    def figures(self, decisions: NDArray[Any], rows: Rows) -> Figures:
        groups = by_class(*self._errors(decisions, rows.labels), 0)
        risks = [float(errors.mean()) for errors in groups if errors.size]
        return super().figures(decisions, rows) | {"worst_class_risk": max(risks, default=None)}

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        groups = by_class(*self._errors(apply_rule(rule, logits), rows.labels), logits.shape[-1])
        return [
            Constraint(
                f"{self.risk_of} {class_name(rows, k)}", errors, self.max_risk, class_index=k
            )
            for k, errors in enumerate(groups)
        ]


@builtin_rule("class_answers")
@dataclasses.dataclass(frozen=True, eq=False)
class ClassAnswersRule(CalibratedRule):
    """A threshold for each predicted class, from `fit_risk_rule(per_class="answers")`.

    Attributes:
        thresholds: `[K]`, the lowest confidence at which each predicted class is accepted. One
            above 1e30 is never reached.
        max_risk: The guaranteed bound on the error rate among the predictions of each class.
        delta: The probability that the guarantee fails for any class.
    """

    thresholds: ArrayLike
    max_risk: float
    delta: float
    _: dataclasses.KW_ONLY
    temperature: float = 1.0
    bias: ArrayLike | None = None
    p_norm: float | None = None
    num_classes: int | None = dataclasses.field(default=None, metadata=STATIC)

    def __call__(self, logits: ArrayLike) -> Array:
        u = _checks.class_scores("logits", logits)
        thresholds = for_each_class(self.thresholds, u).ravel()
        return Ranking.of(self).answers(u, lambda best: _meshes.look_up(thresholds, best))

    def confidence(self, logits: ArrayLike) -> Array:
        """The confidence that is thresholded, as in `RiskRule.confidence`."""
        return Ranking.of(self).confidence(logits)

    def best_class(self, logits: ArrayLike) -> Array:
        return Ranking.of(self).best_class(logits)


@dataclasses.dataclass(frozen=True)
class AnswersBudget(ClassBudget):
    """As many answers as can be given while each class's precision is certified."""

    name, rule_class, risk_of = "class_answers", ClassAnswersRule, "error rate on predictions of"

    def _errors(self, decisions: NDArray[Any], labels: NDArray[Any]) -> tuple[Any, Any]:
        answered = decisions != REJECT
        return (decisions != labels)[answered], decisions[answered]

    def fit(
        self, logits: NDArray[Any], rows: Rows, calibration: CalibrationChoice = "auto"
    ) -> FittedRule:
        scores, classes = checked_rows(logits, rows.labels)
        num_classes, max_risk = scores.shape[1], float(self.max_risk)
        pilot, tested = split(len(classes), _pilot_size(len(classes), max_risk, self.delta))
        ranking = choose_ranking(scores[pilot], classes[pilot], calibration)
        confidence, best = ranking.rank(scores)
        ranked, counts = _Ranked(confidence, best != classes), np.bincount(best, None, num_classes)
        pilots, tests = (by_class(part, best[part], num_classes) for part in (pilot, tested))
        # Only classes with rows enough to pass share delta. Their counts tell nothing of errors.
        sizes = np.array([*map(len, tests)])
        needs = [_accepted_rows_needed(max_risk, self.delta / (m + 1)) for m in range(num_classes)]
        sharing = int(np.sum(np.sort(sizes)[::-1] >= needs))
        thresholds, tried = np.full(num_classes, _NEVER, np.float32), np.zeros(num_classes, bool)
        for k in np.argsort(-sizes, kind="stable")[:sharing]:
            found = _certify(
                ranked.take(tests[k]), ranked.take(pilots[k]), max_risk, self.delta / sharing
            )
            thresholds[k], tried[k] = _NEVER if found is None else found, True
        notes, failed = [], tried & (thresholds > FAR)
        if not tried.all():
            text = (
                "The rule never predicts {names}: the model makes these predictions on too few "
                "held-out examples. For {asked}, each class needs about {needed:,} with no error "
                "among them, and more for each error."
            )
            values = listed(rows, counts, ~tried) | {"needed": round(needs[-1] / 0.9)}
            notes.append(Note("too_few_rows", text, asked=self._asked, **values))
        if failed.any():
            text = (
                "The rule never predicts {names}: for this number of held-out examples, too many "
                "of these predictions are wrong to certify {asked}. Each needs {needed:,} "
                "confident ones with no error, and more for each error. Allow a higher risk; more "
                "examples help only if the model is right often enough."
            )
            values = listed(rows, counts, failed) | {"needed": needs[sharing - 1]}
            notes.append(Note("uncertified", text, asked=self._asked, **values))
        rule = ClassAnswersRule(thresholds, max_risk, float(self.delta), **vars(ranking))
        return FittedRule(rule, tuple(notes))

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        """A class that is never answered has nothing to break."""
        given = np.asarray(cast(ClassAnswersRule, rule).thresholds) <= FAR
        return [*itertools.compress(super().constraints(rule, logits, rows), given)]


@builtin_rule("class_misses")
@dataclasses.dataclass(frozen=True, eq=False)
class ClassMissesRule(CalibratedRule):
    """A rule that predicts a class only if all others are ruled out, for `per_class="misses"`.

    `fit_risk_rule` fits it. If every class is ruled out, it predicts the most probable one.

    Attributes:
        thresholds: `[K]`. A class is ruled out where minus its log-probability is above this.
        max_risk: The share of each class's examples that may be predicted as another class.
        delta: The probability that the guarantee fails for any class.
    """

    thresholds: ArrayLike
    max_risk: float
    delta: float
    _: dataclasses.KW_ONLY
    temperature: float = 1.0
    bias: ArrayLike | None = None
    num_classes: int | None = dataclasses.field(default=None, metadata=STATIC)

    def __call__(self, logits: ArrayLike) -> Array:
        answers = self.confidence(logits) > 0
        return jnp.where(answers, self.best_class(logits), REJECT).astype(jnp.int32)

    def _room(self, logits: ArrayLike) -> Array:
        """How far each class is from being ruled out."""
        u = self._calibration.logits(logits)
        return for_each_class(self.thresholds, u) - neg_log_softmax(u)

    def confidence(self, logits: ArrayLike) -> Array:
        """How far the second class to be ruled out is past its threshold."""
        room = self._room(logits)
        return jnp.where(jnp.isnan(room).any(axis=-1), jnp.nan, -top_two(room)[1])

    def best_class(self, logits: ArrayLike) -> Array:
        """The likeliest class that is not ruled out, if there is one."""
        u = _checks.class_scores("logits", logits)
        kept = self._room(u) >= 0
        kept |= ~kept.any(axis=-1, keepdims=True)
        return jnp.argmin(
            jnp.where(kept, neg_log_softmax(self._calibration.logits(u)), jnp.inf), axis=-1
        )

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        return {"softmax": _softmax.pick(self.probabilities(logits), self.best_class(logits))}


@jax.jit
def _scores(logits: Array, labels: Array) -> tuple[Array, Array]:
    """Minus the log-probability of the true class, and of the runner-up where the best is wrong."""
    every = neg_log_softmax(logits)
    runner_up = -top_two(-every)[1]
    is_wrong = jnp.argmin(every, axis=-1) != labels
    return _softmax.pick(every, labels), jnp.where(is_wrong, runner_up, 0)


@jax.jit
def _is_answered(thresholds: Array, logits: Array) -> Array:
    return jnp.sum(neg_log_softmax(logits) <= thresholds[None], axis=1) <= 1


@dataclasses.dataclass(frozen=True)
class MissesBudget(ClassBudget):
    """As many answers as can be given while few rows of any class are answered as another.

    The rule answers only where it can rule out every other class, so a miss needs the true class to
    be ruled out. That is monotone in the class's threshold, and an order statistic bounds its
    chance.
    """

    name, rule_class, risk_of = "class_misses", ClassMissesRule, "miss rate of"

    def _errors(self, decisions: NDArray[Any], labels: NDArray[Any]) -> tuple[Any, Any]:
        return (decisions != labels) & (decisions != REJECT), labels

    def _bounds(self, groups: list[NDArray[Any]], delta: float) -> NDArray[np.float32]:
        """For each group, a value that at most `max_risk` of its population exceeds."""
        passing = (special.bdtr(np.arange(len(g)), len(g), self.max_risk) <= delta for g in groups)
        found = [
            threshold_above(g, len(g) + 1 - p.sum()) for g, p in zip(groups, passing, strict=True)
        ]
        return np.array(found, np.float32)

    def fit(
        self, logits: NDArray[Any], rows: Rows, calibration: CalibrationChoice = "auto"
    ) -> FittedRule:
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
        counts, needed = np.array([*map(len, own)]), _accepted_rows_needed(self.max_risk, half)
        if (counts >= needed).all():
            return FittedRule(rule)
        note = Note(
            "too_few_rows",
            "There are too few held-out examples of {names} to certify {asked}: each class needs "
            "{needed:,}. The rule cannot rule out such a class, so it never predicts another. Hold "
            "out more examples, or allow a higher risk.",
            **listed(rows, counts, counts < needed),
            asked=self._asked,
            needed=needed,
        )
        return FittedRule(rule, (note,))


def error_budget(max_risk: float, delta: float, per_class: PerClass | None) -> ErrorBudget:
    if per_class is None:
        return ErrorBudget(max_risk, delta)
    budgets = {"answers": AnswersBudget, "misses": MissesBudget}
    check_choice("`per_class`", per_class, budgets)
    return budgets[per_class](max_risk, delta)


def fit_risk_rule(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    max_risk: float,
    delta: float = 0.05,
    per_class: PerClass | None = None,
    calibration: CalibrationChoice = "auto",
) -> RiskRule | ClassAnswersRule | ClassMissesRule:
    r"""Fits a rule that accepts as many examples as it can with a guaranteed selective risk.

    With probability at least $1 - \delta$ over the draw of the calibration set, the rule either
    rejects everything, or has

    $$
    \Pr(\text{wrong} \mid \text{accepted}) \le \texttt{max\_risk}.
    $$

    That is the error rate *in the population*. A finite test set exceeds it more often. The
    examples must be independent draws from the distribution that the rule will be used on, and must
    not have been used to train or select the model.

    Args:
        logits: `[..., K]`, at any scale. For probabilities, pass their logarithm.
        labels: `[...]`, integers in [0, K).
        max_risk: The highest error rate to allow on accepted examples, in (0, 1).
        delta: The probability that the guarantee fails, in (0, 1).
        per_class: Applies `max_risk` to every class at once. "answers" bounds the error rate among
            the predictions of the class. "misses" bounds the share of the class's examples that are
            predicted as another class; a rejection is not a miss.
        calibration: As for `fit_cost_rule`, on separate examples from those that test thresholds.
            "auto" may also rank by `decisions.p_norm_confidence`. With "misses" the softmax is not
            calibrated.

    Warns:
        UncertifiedWarning: If the data cannot support the guarantee, so that the rule rejects
            everything or never predicts some classes. It says how many examples are needed.

    Examples:
        >>> logits, labels = [[6.0, 0.0], [0.5, 0.0]] * 200, [0, 0, 0, 1] * 100
        >>> rule = fit_risk_rule(logits, labels, max_risk=0.05, calibration="none")
        >>> print(rule(logits[:2]))  # half of the doubtful rows were wrong
        [ 0 -1]
    """
    check_calibration(calibration)
    scores, classes = checked_rows(logits, labels)
    goal = error_budget(max_risk, delta, per_class)
    return goal.fit(scores, ArrayRows(classes), calibration).warned()
