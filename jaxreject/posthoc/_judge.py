"""A rule on new labelled rows."""

import dataclasses
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.posthoc._calibration import checked_rows
from jaxreject.posthoc._cost import Cost
from jaxreject.posthoc._deferral import Deferring, checked_answers
from jaxreject.posthoc._goal import ArrayRows, Figures, Goal, Judgement, Rows, goal_of_rule
from jaxreject.posthoc._multilabel import LabelCost, LabelProbabilities, checked_labels
from jaxreject.posthoc._rule import Rule, apply_rule


def figures_at(cost: float, rule: Rule, logits: NDArray[Any], rows: Rows) -> Figures:
    """The figures of a rule that is moved to another cost of abstaining."""
    goal = LabelCost(cost) if rows.labels.ndim == 2 else Cost(cost)
    return goal.figures(apply_rule(rule, logits, cost=cost), rows)


def judge_rule(
    rule: Rule,
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    cost: ArrayLike | None = None,
    experts: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Judgement:
    """Checks whether a rule still meets its goal, on labelled data that was not used to fit it.

    A rule that meets its goal is reported as "broken" with probability at most 5%, for any number
    of classes. A cost sets no target, so such a rule must only cost no more than always rejecting
    or, with a cost matrix or experts, than the best constant action. For a rule without a goal, the
    result has the error rate on accepted examples and the verdict "unclear".

    Args:
        rule: Any `Rule`.
        logits: `[..., outputs]`.
        labels: `[...]` classes, or for a multi-label rule `[..., L]` of 0 and 1.
        cost: The rejection cost, if the rule stores none: one number, or one for each example.
        experts: For a rule that defers, `[..., J]`, the experts' predictions.
        where: For a multi-label rule, false for unknown labels.

    Examples:
        >>> from jaxreject.posthoc import RiskRule
        >>> rule = RiskRule(threshold=0.0, max_risk=0.02, delta=0.05)
        >>> judge_rule(rule, [[5.0, 0.0]] * 100, [0] * 90 + [1] * 10).verdict
        'broken'
    """
    goal = goal_of_rule(rule) or (LabelProbabilities() if rule.gives_probabilities else Goal())
    if rule.gives_probabilities:
        scores, rows = checked_labels(logits, labels, where)
    elif where is not None:
        raise InputError("`where` is for multi-label rules. Leave those rows out of the arrays.")
    else:
        scores, classes = checked_rows(logits, labels)
        rows = ArrayRows(classes)
    if cost is not None:
        if goal.name not in (Goal.name, Cost.name):
            raise InputError(
                f"This rule has the goal {goal.name!r}, and no cost. Leave out `cost`."
            )
        costs = _checks.cost_shape(cost, () if rule.gives_probabilities else np.shape(labels))
        _checks.COST.check("cost", costs)
        if rule.gives_probabilities:
            goal = LabelCost(float(costs))
        else:
            goal = Cost(None if costs.ndim else float(costs))
            rows = rows._replace(costs=np.broadcast_to(costs.ravel(), len(scores)))
    if isinstance(goal, Deferring):
        if experts is None:
            raise InputError(
                "This rule defers, so checking it needs the predictions of the `experts`."
            )
        num_classes = scores.shape[1] - getattr(rule, "num_experts", 0)
        rows = rows._replace(experts=checked_answers(experts, np.shape(labels), num_classes))
        goal = dataclasses.replace(goal, num_answers=num_classes)
    return goal.judge(rule, scores, rows)
