"""What the error budgets share that hold for every class at once."""

import abc
import dataclasses
from typing import Any, ClassVar

from numpy.typing import NDArray

from jaxreject.posthoc._certificate import accepted_rows_needed
from jaxreject.posthoc._goal import Rows, by_class, class_name, share_for
from jaxreject.posthoc._judgement import Promise
from jaxreject.posthoc._risk import ErrorBudget
from jaxreject.posthoc._rule import Rule, apply_rule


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
        return share_for(30 * accepted_rows_needed(self.max_risk, self.delta), rows)

    def figures(self, decisions: NDArray[Any], rows: Rows) -> dict[str, float | None]:
        groups = by_class(*self._errors(decisions, rows.labels), 0)
        risks = [float(errors.mean()) for errors in groups if errors.size]
        return super().figures(decisions, rows) | {"worst_class_risk": max(risks, default=None)}

    def promises(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Promise]:
        groups = by_class(*self._errors(apply_rule(rule, logits), rows.labels), logits.shape[-1])
        return [
            Promise(f"{self.risk_of} {class_name(rows, k)}", errors, self.max_risk, class_index=k)
            for k, errors in enumerate(groups)
        ]

    @property
    def explanation(self) -> str:
        return (
            f"With probability {1 - self.delta:.4g} over the draw of the held-out rows, the "
            f"{self.risk_of} each class is within that risk in the population, for all classes at "
            "once. A finite test set exceeds it more often."
        )
