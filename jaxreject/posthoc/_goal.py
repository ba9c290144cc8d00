"""What a user wants of a rule. A goal fits the rule, and says how it is judged."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from jaxreject import metrics
from jaxreject.decisions import REJECT
from jaxreject.posthoc._rule import Rule

Figures = Mapping[str, float | None]


class Rows(Protocol):
    """What is known of some examples, as a `data.Dataset` has it."""

    @property
    def labels(self) -> NDArray[Any]: ...

    @property
    def costs(self) -> NDArray[Any] | None: ...

    @property
    def experts(self) -> NDArray[Any] | None: ...


class Fitted(NamedTuple):
    """A rule, and what its report should say of the fit."""

    rule: Rule
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Goal:
    """No wish about abstaining: the model's own rule stands. Each other goal overrides a part.

    Attributes:
        name: Its name in stored files, beside its fields.
        risk_name: What `risk` is called.
        headline: The figure that `interval` is for.
        needs_fresh_rows: Whether the rows that fit the rule may choose nothing else.
    """

    name: ClassVar[str] = "none"
    risk_name: ClassVar[str] = "error"
    headline: ClassVar[str] = "accepted_error"
    needs_fresh_rows: ClassVar[bool] = False

    @property
    def method_keywords(self) -> dict[str, Any]:
        """What a named method is told of it, if it takes that."""
        return {"cost": None}

    def validation_share(self, rows: float) -> float:
        """The share of this many training rows that its rule needs held out."""
        return 0.1

    def fit(self, logits: NDArray[Any], rows: Rows) -> Fitted:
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
        return metrics.zero_one_c_interval(decisions[answered], rows.labels[answered], cost=0)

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
