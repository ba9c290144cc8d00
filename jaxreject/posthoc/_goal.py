"""What a user wants of a rule. A goal fits the rule, and names its figures and its constraints."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from jaxreject import _checks, metrics
from jaxreject._errors import Note
from jaxreject.decisions import REJECT
from jaxreject.posthoc._calibration import CalibrationChoice
from jaxreject.posthoc._rule import Rule, UncertifiedWarning, apply_rule

Figures = dict[str, float | None]
Verdict = Literal["holds", "unclear", "broken"]

FRACTION = _checks.Interval(0, 1, "()", "It is a fraction: 0.02 stands for 2%.")
FEE = _checks.Interval(0, 1, advice="It is the cost of deferring, where a mistake costs 1.")
# A rule that keeps its constraints is called broken with at most this chance: half for the new
# rows' luck, and half for that of the rows that it was fitted on.
_ALARM = 0.05


def check_fraction(name: str, value: float) -> None:
    _checks.number(name, value, FRACTION)


def share_for(needed: float, rows: float) -> float:
    """A share of `rows` to hold out that gives about `needed`."""
    return round(min(max(needed / rows, 0.1), 0.4), 3)


def percent(fraction: float) -> str:
    return f"{100 * fraction:g}%"


class Rows(Protocol):
    """What is known of some examples, as a `data.Dataset` has it."""

    @property
    def labels(self) -> NDArray[Any]: ...

    @property
    def costs(self) -> NDArray[Any] | None: ...

    @property
    def experts(self) -> NDArray[Any] | None: ...

    @property
    def known(self) -> NDArray[Any] | None: ...

    @property
    def class_names(self) -> Sequence[str]: ...

    @property
    def expert_names(self) -> Sequence[str]: ...

    @property
    def groups(self) -> NDArray[Any] | None: ...

    @property
    def untrained(self) -> Sequence[int]: ...

    @property
    def weights(self) -> NDArray[Any] | None: ...


class ArrayRows(NamedTuple):
    """`Rows` from a caller's arrays."""

    labels: NDArray[Any]
    costs: NDArray[Any] | None = None
    experts: NDArray[Any] | None = None
    known: NDArray[Any] | None = None
    class_names: Sequence[str] = ()
    expert_names: Sequence[str] = ()
    groups: NDArray[Any] | None = None
    untrained: Sequence[int] = ()
    weights: NDArray[Any] | None = None


def repeats(rows: Rows) -> float:
    """How many rows count as one draw, if those of a group are all alike: Kish's design effect."""
    if rows.groups is None:
        return 1.0
    return float(np.square(np.unique(rows.groups, return_counts=True)[1]).sum() / len(rows.groups))


def interval_on(
    rows: Rows, values: NDArray[Any], span: tuple[float, float] = (0, 1)
) -> tuple[float, float]:
    """A 95% interval for the mean of values that these rows, or some of them, gave."""
    return metrics.mean_interval(values, span, repeats=repeats(rows))


def class_name(rows: Rows, index: int) -> str:
    return repr(rows.class_names[index]) if rows.class_names else f"class {index}"


def listed(rows: Rows, counts: NDArray[Any], among: NDArray[np.bool_]) -> dict[str, Any]:
    """For a note: the indices of some `classes`, and their `names` with their counts."""
    classes = among.nonzero()[0].tolist()
    names = ", ".join(f"{class_name(rows, k)} ({counts[k]:,})" for k in classes[:5])
    more = f" and {len(classes) - 5:,} more" if len(classes) > 5 else ""
    return {"classes": classes, "names": names + more}


def by_class(values: NDArray[Any], classes: NDArray[Any], num_classes: int) -> list[NDArray[Any]]:
    """The values of each class."""
    ends = np.bincount(classes, minlength=num_classes).cumsum()
    return np.split(values[np.argsort(classes, kind="stable")], ends[:-1])


class FittedRule(NamedTuple):
    """A rule, and what its report should say of the fit."""

    rule: Rule
    notes: tuple[Note, ...] = ()

    def warned(self) -> Any:
        """The rule, for the caller of a `fit_` function, who gets the notes as warnings."""
        for note in self.notes:
            warnings.warn(note, UncertifiedWarning, stacklevel=3)
        return self.rule


class Constraint(NamedTuple):
    """That the mean of what `values` are drawn from is at most, or at least, `target`.

    Attributes:
        against: What the target comes from, where the user did not ask for it.
        limit: What it may reach before it is broken, if that is past the target.
        fitted_on: For a constraint that holds on average over the fit's rows, their number.
        span: The least and the most that a value can be.
    """

    name: str
    values: NDArray[Any]
    target: float | None = None
    at_most: bool = True
    against: str | None = None
    class_index: int | None = None
    limit: float | None = None
    fitted_on: int | None = None
    span: tuple[float, float] = (0, 1)


class Check(NamedTuple):
    """One constraint of a goal, checked on new data.

    Attributes:
        name: The name of the metric.
        class_index: The class that it is for, if it is for one.
        rows: The number of examples that the metric is computed on.
        value: The metric's value, or None if there are no such examples.
        low: The lower end of its confidence interval. A judgement's intervals hold jointly at 95%.
        high: The upper end.
        at_most: Whether the target is an upper bound, as opposed to a lower bound.
        target: The value that the goal asks for, or None if there is none.
        limit: The target, relaxed by its own uncertainty. A guarantee that holds on average lets
            one fitted rule fall a little short.
        verdict: "holds" if the interval is within the target, "broken" if it is past the limit,
            and else "unclear".
    """

    name: str
    class_index: int | None
    rows: int
    value: float | None
    low: float
    high: float
    at_most: bool
    target: float | None
    limit: float | None
    verdict: Verdict


class Judgement(NamedTuple):
    """The result of `judge_rule`: whether a rule meets its goal on new data.

    Attributes:
        verdict: "broken" if any check is, "holds" if all do, and else "unclear".
        checks: One for each constraint.
    """

    verdict: Verdict
    checks: tuple[Check, ...]


def _limit(constraint: Constraint, tail: float) -> float | None:
    target, at_most = constraint.target, constraint.at_most
    if target is None or constraint.fitted_on is None:
        return target if constraint.limit is None else constraint.limit
    # A threshold with this many of n + 1 ranks beyond it has a beta-distributed share beyond it.
    ranks = constraint.fitted_on + 1
    beyond = ranks * (target if at_most else 1 - target)
    share = float(special.betaincinv(beyond, ranks - beyond, 1 - tail))
    return max(share, target) if at_most else min(1 - share, target)


def _check(constraint: Constraint, tail: float, repeats: float) -> Check:
    name, values, target, at_most, against, class_index, *_ = constraint
    low, high = metrics.mean_interval(values, constraint.span, tail, repeats=repeats)
    limit = _limit(constraint, tail)
    verdict: Verdict = "unclear"
    if target is not None and limit is not None:
        holds = high <= target if at_most else low >= target
        broken = low > limit if at_most else high < limit
        verdict = "holds" if holds else "broken" if broken else "unclear"
    name = name if against is None else f"{name}, against {against}"
    value = float(values.mean()) if values.size else None
    return Check(name, class_index, values.size, value, low, high, at_most, target, limit, verdict)


@dataclasses.dataclass(frozen=True)
class Goal:
    """No wish about abstaining: the model's own rule stands. Each other goal overrides a part.

    A subclass that sets `name` is entered in the table of goals, and its fields are stored.

    Attributes:
        name: Its name in stored files.
        task: What its rule gives: one of the "classes" or `REJECT`, "sets" of classes, something
            for each of several "labels", a column of a cost "table", or a class or a "deferral".
        rule_class: The rule that it fits, if that has a field for each of the goal's.
        headline: The figure that `interval` is for.
        risk_name: What `risk` is called.
        risk_is_a_share: Whether `risk` and the headline figure are shown in percent.
        risk_is_noisy: Whether a later epoch whose loss fell is kept although its risk is higher.
        needs_fresh_rows: Whether the rows that fit the rule may choose nothing else. A
            goal with a guarantee needs that.
        needs_class_scores: Whether a top score alone will not do.
        needs_fitted_rule: Whether a method's rule that could be fitted is of no use until it is.
    """

    name: ClassVar[str] = "none"
    task: ClassVar[str] = "classes"
    rule_class: ClassVar[type[Rule] | None] = None
    headline: ClassVar[str] = "accepted_error"
    risk_name: ClassVar[str] = "error"
    risk_is_a_share: ClassVar[bool] = True
    risk_is_noisy: ClassVar[bool] = False
    needs_fresh_rows: ClassVar[bool] = False
    needs_class_scores: ClassVar[bool] = False
    needs_fitted_rule: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            GOALS[cls.task, cls.name] = cls

    @classmethod
    def of_rule(cls, rule: Rule) -> Self | None:
        """The goal of this kind that `rule` was made for, if it was."""
        if cls.rule_class is None or not isinstance(rule, cls.rule_class):
            return None
        return cls(**{f.name: float(getattr(rule, f.name)) for f in dataclasses.fields(cls)})

    @property
    def multilabel(self) -> bool:
        return self.task == "labels"

    @property
    def method_keywords(self) -> dict[str, Any]:
        """What a named method is told of it, if it takes that."""
        return {"cost": None}

    def for_data(self, rows: Rows) -> Self:
        """The goal with what it takes from the data, such as the names of its actions."""
        return self

    def check_rows(self, rows: Rows) -> None:
        """Refuses later rows that lack what the goal is judged by."""

    def validation_share(self, rows: float) -> float:
        """The share of this many training rows that its rule needs held out."""
        return 0.1

    def fit(
        self, logits: NDArray[Any], rows: Rows, calibration: CalibrationChoice = "auto"
    ) -> FittedRule:
        """A rule for any classifier's K logits, from held-out rows."""
        raise NotImplementedError(f"The goal {self.name!r} fits no rule.")

    def adapted(self, rule: Rule) -> Rule:
        """A method's own rule, as it serves this goal."""
        return rule

    def costs(self, rows: Rows) -> NDArray[Any] | float | None:
        """What abstaining costs on rows that have these costs of their own, if it has a price."""
        return None

    def risk(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> float | None:
        """The figure by which an epoch is chosen, if it is defined."""
        return float(
            np.average(np.asarray(rule.best_class(logits)) != rows.labels, weights=rows.weights)
        )

    def figures(self, decisions: NDArray[Any], rows: Rows) -> Figures:
        """What judges decisions. An undefined figure is None, since JSON has no NaN."""
        error = metrics.accepted_error(decisions, rows.labels, where=rows.known)
        return {
            "zero_one_c": None,
            "rejection_rate": metrics.rejection_rate(decisions, where=rows.known),
            "accepted_error": None if math.isnan(error) else error,
        }

    def interval(self, decisions: NDArray[Any], rows: Rows) -> tuple[float, float] | None:
        """A 95% interval for the headline figure."""
        if not (answered := decisions != REJECT).any():
            return None
        return interval_on(rows, (decisions != rows.labels)[answered])

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        """What the rule is held to, with each row's part in it."""
        if rule.gives_sets:
            return []
        decisions = apply_rule(rule, logits, row_costs=rows.costs)
        errors = (decisions != rows.labels)[decisions != REJECT]
        return [Constraint("error rate on accepted examples", errors)]

    def judge(
        self, rule: Rule, logits: NDArray[Any], rows: Rows, reported: float | None = None
    ) -> Judgement:
        """Whether the goal holds on new rows.

        A goal with no guarantee is also held to what was `reported` of the rule: the upper end of
        the interval for its headline figure.
        """
        constraints = self.constraints(rule, logits, rows)
        if constraints and reported is not None and not self.needs_fresh_rows:
            again = constraints[0]._replace(
                target=reported, against="the rule's report", limit=None
            )
            constraints = [*(c for c in constraints if c.target is not None), again]
        # The constraints share the chance of a false alarm equally (Bonferroni).
        tail, per_draw = _ALARM / 2 / max(len(constraints), 1), repeats(rows)
        checks = tuple(_check(constraint, tail, per_draw) for constraint in constraints)
        verdicts = {check.verdict for check in checks}
        if "broken" in verdicts:
            return Judgement("broken", checks)
        return Judgement("holds" if verdicts == {"holds"} else "unclear", checks)

    def gains_nothing(self, figures: Figures) -> bool:
        """Whether a model with these figures does no better than always abstaining."""
        return False


GOALS: dict[tuple[str, str], type[Goal]] = {(Goal.task, Goal.name): Goal}


def goal_of_rule(rule: Rule) -> Goal | None:
    """What a rule was made for, if it knows."""
    return next(filter(None, (goal.of_rule(rule) for goal in GOALS.values())), None)


def task_of_rule(rule: Rule) -> str:
    """What a rule gives, as in `Goal.task`."""
    if rule.gives_probabilities:
        return "labels"
    return "sets" if rule.gives_sets else (goal_of_rule(rule) or Goal()).task


def goal_to_json(goal: Goal) -> dict[str, Any]:
    return {"task": goal.task, "goal": goal.name, **vars(goal)}


def goal_from_json(record: Mapping[str, Any]) -> Goal:
    goal = GOALS[record["task"], record["goal"]]
    return goal(**{field.name: record[field.name] for field in dataclasses.fields(goal)})
