"""What a user wants of a rule. A goal fits the rule, and says how it is judged."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from jaxreject import _checks, metrics
from jaxreject.decisions import REJECT
from jaxreject.posthoc._calibration import Choice
from jaxreject.posthoc._judgement import Judgement, Promise, judgement
from jaxreject.posthoc._rule import Rule, UncertifiedWarning, apply_rule

Figures = Mapping[str, float | None]
FRACTION = _checks.Interval(0, 1, "()", "It is a fraction: 0.02 stands for 2%.")


def check_fraction(name: str, value: float) -> None:
    _checks.shape(name, np.asarray(value), (), meaning="one number")
    FRACTION.check(name, value)


def share_for(needed: float, rows: float) -> float:
    """A share of `rows` to hold out that gives about `needed`."""
    return round(min(max(needed / rows, 0.1), 0.4), 3)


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
    def groups(self) -> NDArray[Any] | None: ...

    @property
    def untrained(self) -> Sequence[int]: ...


class Labelled(NamedTuple):
    """`Rows` from a caller's arrays."""

    labels: NDArray[Any]
    costs: NDArray[Any] | None = None
    experts: NDArray[Any] | None = None
    known: NDArray[Any] | None = None
    class_names: Sequence[str] = ()
    groups: NDArray[Any] | None = None
    untrained: Sequence[int] = ()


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


def known_labels(rows: Rows) -> NDArray[np.bool_]:
    return np.ones(rows.labels.shape, bool) if rows.known is None else rows.known


def class_name(rows: Rows, index: int) -> str:
    return repr(rows.class_names[index]) if rows.class_names else f"class {index}"


def listed(rows: Rows, counts: NDArray[Any], among: NDArray[np.bool_]) -> str:
    """Some classes with their counts, for a note."""
    named = [f"{class_name(rows, k)} ({counts[k]:,})" for k in among.nonzero()[0].tolist()]
    return ", ".join(named[:5]) + (f" and {len(named) - 5:,} more" if len(named) > 5 else "")


def by_class(values: NDArray[Any], classes: NDArray[Any], num_classes: int) -> list[NDArray[Any]]:
    """The values of each class."""
    ends = np.bincount(classes, minlength=num_classes).cumsum()
    return np.split(values[np.argsort(classes, kind="stable")], ends[:-1])


class Fitted(NamedTuple):
    """A rule, and what its report should say of the fit."""

    rule: Rule
    notes: tuple[str, ...] = ()

    def warned(self) -> Any:
        """The rule, for the caller of a `fit_` function, who gets the notes as warnings."""
        for note in self.notes:
            warnings.warn(note, UncertifiedWarning, stacklevel=3)
        return self.rule


@dataclasses.dataclass(frozen=True)
class Goal:
    """No wish about abstaining: the model's own rule stands. Each other goal overrides a part.

    Attributes:
        name: Its name in stored files, beside its fields.
        risk_name: What `risk` is called.
        headline: The figure that `interval` is for.
        needs_fresh_rows: Whether the rows that fit the rule may choose nothing else. A
            goal with a guarantee needs that.
        needs_class_scores: Whether a top score alone will not do.
    """

    name: ClassVar[str] = "none"
    risk_name: ClassVar[str] = "error"
    headline: ClassVar[str] = "accepted_error"
    needs_fresh_rows: ClassVar[bool] = False
    needs_class_scores: ClassVar[bool] = False

    @property
    def method_keywords(self) -> dict[str, Any]:
        """What a named method is told of it, if it takes that."""
        return {"cost": None}

    def validation_share(self, rows: float) -> float:
        """The share of this many training rows that its rule needs held out."""
        return 0.1

    def fit(self, logits: NDArray[Any], rows: Rows, calibration: Choice = "auto") -> Fitted:
        """A rule for any classifier's K logits, from held-out rows."""
        raise NotImplementedError(f"The goal {self.name!r} fits no rule.")

    def costs(self, rows: Rows) -> NDArray[Any] | float | None:
        """What abstaining costs on rows that have these costs of their own, if it has a price."""
        return None

    def risk(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> float:
        """The figure by which an epoch is chosen."""
        return float(np.mean(np.asarray(rule.best_class(logits)) != rows.labels))

    def figures(self, decisions: NDArray[Any], rows: Rows) -> dict[str, float | None]:
        """What judges decisions. An undefined figure is None, since JSON has no NaN."""
        error = metrics.accepted_error(decisions, rows.labels)
        return {
            "zero_one_c": None,
            "rejection_rate": metrics.rejection_rate(decisions),
            "accepted_error": None if math.isnan(error) else error,
        }

    def interval(self, decisions: NDArray[Any], rows: Rows) -> tuple[float, float] | None:
        """A 95% interval for the headline figure."""
        if not (answered := decisions != REJECT).any():
            return None
        return interval_on(rows, (decisions != rows.labels)[answered])

    def promises(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Promise]:
        """What the rule is held to, with each row's part in it."""
        if rule.gives_sets or rule.gives_probabilities:
            return []
        decisions = apply_rule(rule, logits, row_costs=rows.costs)
        return [Promise("error among answers", (decisions != rows.labels)[decisions != REJECT])]

    def judge(
        self,
        rule: Rule,
        logits: NDArray[Any],
        rows: Rows,
        reported: tuple[float, float] | None = None,
    ) -> Judgement:
        """Whether the goal holds on new rows.

        A goal with no guarantee is also held to what was `reported` of the rule: of the headline
        figure and the upper end of its interval, the second.
        """
        promises = self.promises(rule, logits, rows)
        if promises and reported is not None and not self.needs_fresh_rows:
            name = f"{promises[0].name.partition(',')[0]}, against the rule's report"
            again = promises[0]._replace(name=name, target=reported[1], limit=None)
            promises = [*(p for p in promises if p.target is not None), again]
        return judgement(promises, repeats(rows))

    def gains_nothing(self, figures: Figures) -> bool:
        """Whether a model with these figures does no better than always abstaining."""
        return False

    @property
    def wording(self) -> str:
        """It completes "On N test examples"."""
        return "with no cost for abstaining"

    @property
    def explanation(self) -> str:
        """How a report's figures are to be read, if that needs saying."""
        return ""
