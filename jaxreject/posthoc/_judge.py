"""A rule on new labelled rows, from a caller's arrays."""

import dataclasses

import numpy as np
from jax.typing import ArrayLike

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.posthoc._cost import Cost
from jaxreject.posthoc._deferral import Deferring, checked_answers
from jaxreject.posthoc._goal import Goal, Labelled
from jaxreject.posthoc._goals import goal_of_rule
from jaxreject.posthoc._judgement import Judgement
from jaxreject.posthoc._miss import checked_labels
from jaxreject.posthoc._rule import Rule
from jaxreject.posthoc._temperature import checked_rows


def judge_rule(
    rule: Rule,
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    cost: ArrayLike | None = None,
    experts: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Judgement:
    """Whether a rule still keeps its goal, on labelled rows that had no part in making it.

    A rule that keeps its goal is called broken at most 1 time in 20, however many classes it has.
    A cost has no bound, so such a rule is held to costing no more than always abstaining or, with
    a table or experts, than the best constant action. A rule that knows no goal gets its error
    among answers, and "unclear".

    Args:
        rule: Any `Rule`.
        logits: `[..., outputs]`.
        labels: `[...]` classes, or for a multi-label rule `[..., L]` of 0 and 1.
        cost: For a rule that knows none, the cost of abstaining: one number, or one for each row.
        experts: For a rule that defers, `[..., J]` answers.
        where: For a multi-label rule, false for unknown labels.

    Examples:
        >>> from jaxreject.posthoc import RiskRule
        >>> rule = RiskRule(threshold=0.0, max_risk=0.02, delta=0.05)
        >>> judge_rule(rule, [[5.0, 0.0]] * 100, [0] * 90 + [1] * 10).verdict
        'broken'
    """
    goal = goal_of_rule(rule) or Goal()
    if rule.gives_probabilities:
        scores, rows = checked_labels(logits, labels, where)
    elif where is not None:
        raise InputError("`where` is for multi-label rules. Leave those rows out of the arrays.")
    else:
        scores, classes = checked_rows(logits, labels)
        rows = Labelled(classes)
    if cost is not None:
        if goal.name not in (Goal.name, Cost.name):
            raise InputError(f"This rule was made {goal.wording}. Leave out `cost`.")
        costs = _checks.cost_shape(cost, () if rule.gives_probabilities else np.shape(labels))
        _checks.COST.check("cost", costs)
        goal = Cost(None if costs.ndim else float(costs))
        if not rule.gives_probabilities:
            rows = rows._replace(costs=np.broadcast_to(costs.ravel(), len(scores)))
    if isinstance(goal, Deferring):
        if experts is None:
            raise InputError("This rule defers, so judging it needs the `experts`' answers.")
        num_classes = scores.shape[1] - getattr(rule, "num_experts", 0)
        rows = rows._replace(experts=checked_answers(experts, np.shape(labels), num_classes))
        goal = dataclasses.replace(goal, num_answers=num_classes)
    return goal.judge(rule, scores, rows)
