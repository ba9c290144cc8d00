"""The three error budgets, by name."""

from typing import Literal

from jax.typing import ArrayLike

from jaxreject._errors import check_choice
from jaxreject.posthoc._calibration import Choice, check_calibration
from jaxreject.posthoc._class_answers import AnswersBudget, ClassAnswersRule
from jaxreject.posthoc._class_misses import ClassMissesRule, MissesBudget
from jaxreject.posthoc._goal import Labelled
from jaxreject.posthoc._risk import ErrorBudget, RiskRule
from jaxreject.posthoc._temperature import checked_rows

PerClass = Literal["answers", "misses"]

_PER_CLASS = {"answers": AnswersBudget, "misses": MissesBudget}


def error_budget(max_risk: float, delta: float, per_class: PerClass | None) -> ErrorBudget:
    if per_class is None:
        return ErrorBudget(max_risk, delta)
    check_choice("`per_class`", per_class, _PER_CLASS)
    return _PER_CLASS[per_class](max_risk, delta)


def fit_risk_rule(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    max_risk: float,
    delta: float = 0.05,
    per_class: PerClass | None = None,
    calibration: Choice = "auto",
) -> RiskRule | ClassAnswersRule | ClassMissesRule:
    r"""A rule that answers as much as it can while its error rate is certified.

    With probability at least $1 - \delta$ over the draw of these rows, the rule either rejects
    everything, or has

    $$
    \Pr(\text{wrong} \mid \text{answered}) \le \texttt{max\_risk}.
    $$

    That is the error rate *in the population*. A finite test set exceeds it more often. The rows
    must be independent draws from the data that the rule will meet, unused in training or in
    choosing the model.

    Args:
        logits: `[..., K]`, at any scale. For probabilities, pass their logarithm.
        labels: `[...]`, integers in [0, K).
        max_risk: The highest error rate to allow among the answers, in (0, 1).
        delta: The chance that the certificate is wrong, in (0, 1).
        per_class: Holds every class to `max_risk` at once. With "answers", that is the error rate
            among the answers of the class. With "misses", it is the share of the class's rows that
            are answered as another; abstaining is no miss.
        calibration: As for `fit_cost_rule`, on pilot rows that test nothing. "auto" may also rank
            by `decisions.p_norm_confidence`. A budget on misses reads the softmax as it is.

    Warns:
        UncertifiedWarning: If the rows do not suffice, so that the rule rejects everything or
            never answers some classes. It says how many rows are needed.

    Examples:
        >>> logits, labels = [[6.0, 0.0], [0.5, 0.0]] * 200, [0, 0, 0, 1] * 100
        >>> rule = fit_risk_rule(logits, labels, max_risk=0.05, calibration="none")
        >>> print(rule(logits[:2]))  # half of the doubtful rows were wrong
        [ 0 -1]
    """
    check_calibration(calibration)
    scores, classes = checked_rows(logits, labels)
    goal = error_budget(max_risk, delta, per_class)
    return goal.fit(scores, Labelled(classes), calibration).warned()
