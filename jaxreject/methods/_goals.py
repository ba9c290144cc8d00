"""Matching a method to a goal, and fitting its rule."""

import inspect
from collections.abc import Mapping
from typing import Any

import jax
from numpy.typing import NDArray

from jaxreject import posthoc
from jaxreject._errors import InputError, input_error
from jaxreject.methods._builtin import for_task, keywords_of, names_for
from jaxreject.methods._method import Method, ProvisionalFit
from jaxreject.posthoc import Goal, Rows, Rule

HeldOut = tuple[NDArray[Any], Rows]
"""A model's logits on rows that it was not trained on, and those rows."""

_DEFAULT_COST = 0.1


def _each_example_has(task: str) -> str:
    has = {"labels": "several labels", "deferral": "experts' answers", "table": "a table of costs"}
    return has.get(task, "one class")


def _not_for(task: str, advice: str = "") -> InputError:
    return InputError(
        f"This data has {_each_example_has(task)} for each example, and the method is not for "
        f"that. Choose from: {', '.join(names_for(task))}. {advice}".strip()
    )


def name_for(goal: Goal, name: str | None) -> str:
    """`name` if that method serves the goal, and without one the default."""
    name = name or ("spa" if goal.multilabel else "ce")
    if name not in names_for(goal.task):
        raise _not_for(goal.task)
    return name


def for_goal(goal: Goal, name: str, options: Mapping[str, Any]) -> Method:
    """The named method, which is told as much of the goal as it takes."""
    known = keywords_of(name, goal.task)
    told = {key: value for key, value in goal.method_keywords.items() if key in known}
    return for_task(goal.task, name, {**options, **told})


def goal_of(method: Method) -> Goal | None:
    """What a method was made for, if it knows."""
    return posthoc.goal_of_rule(method.rule) if method.cost is None else posthoc.Cost(method.cost)


def _multilabel_goal(wish: Goal, method: Method | None) -> Goal:
    if ("labels", wish.name) not in posthoc.GOALS:
        raise input_error(
            "This data has several labels for each example. Such a model gives probabilities; "
            "at a {option.cost} it abstains on single labels, and {option.max_miss_rate} "
            "bounds the share that it misses. Leave out any other goal."
        )
    goal = posthoc.GOALS["labels", wish.name](**vars(wish))
    if method is not None and method.cost is None:
        goal.adapted(method.rule)  # A rule that cannot serve is refused before training.
    return goal


def resolve_goal(rows: Rows, asked: Goal | None = None, method: Method | None = None) -> Goal:
    """The goal that was `asked` for, or else the user's own `method`'s, or else the usual one for
    such rows; completed from them."""
    wish = asked or (None if method is None else goal_of(method))
    if rows.labels.ndim == 2:
        return _multilabel_goal(wish or Goal(), method).for_data(rows)
    if rows.experts is not None:
        if wish is not None and wish.task != "deferral":
            raise _not_for("deferral", "For another goal, leave the experts out.")
        return (wish or posthoc.Deferring()).for_data(rows)
    if wish is None:
        if rows.costs is not None:
            return posthoc.Cost(None)
        return posthoc.Cost(_DEFAULT_COST) if method is None else Goal()
    if wish.multilabel and asked is None:
        raise _not_for("classes")
    if wish.multilabel:
        raise input_error(
            "{option.max_miss_rate} is for multi-label data, and this data has one class for each "
            "example. To bound each class's misses, give {option.max_risk} with "
            "{option.per_class:misses}."
        )
    return wish.for_data(rows)


def _serves(method: Method, task: str) -> bool:
    rule = method.rule
    if task == "labels":
        return method.cost is None and not method.reject_outputs
    if task == "classes":
        return not rule.gives_probabilities
    if task == "sets":
        return not (rule.gives_probabilities or method.reject_outputs)
    goal = goal_of(method)
    return not rule.gives_probabilities if goal is None else goal.task == task


def check_method(method: Method, goal: Goal, rows: Rows) -> None:
    """Refuses a method that cannot learn from these rows for the goal."""
    if not _serves(method, goal.task):
        advice = "Weights of classes go in a `Dataset`'s `soft_labels`." if goal.multilabel else ""
        raise _not_for(goal.task, advice)
    if rows.costs is not None and goal.multilabel:
        raise input_error(
            "A multi-label model abstains at one {option.cost}. Leave out per-example costs."
        )
    if rows.costs is not None and isinstance(goal, posthoc.ActionGoal):
        raise InputError(
            f"A rejection cost cannot be combined with {_each_example_has(goal.task)}."
        )
    if isinstance(goal, posthoc.Deferring):
        if rows.experts is None:
            raise InputError("The held-out examples have no expert predictions. Give those too.")
        if method.reject_outputs not in (0, len(rows.expert_names)):
            raise InputError(
                f"The data has {len(rows.expert_names)} experts, and the method has outputs for "
                f"{method.reject_outputs}. Give it `num_experts`."
            )


def check_takes_weights(method: Method) -> None:
    """Refuses a method whose rule would be fitted on weighted rows as if they had no weights."""
    parameters = inspect.signature(method.fit_rule).parameters if method.fit_rule else {"weights"}
    if "weights" not in parameters:
        raise InputError(
            "The rows that this method's rule is fitted on have weights, and its `fit_rule` takes "
            "no `weights`. No guarantee does, since it counts each row once. Give validation data "
            "without weights."
        )


def fitted_rule(method: Method, held_out: HeldOut | None, *, row_costs: bool = False) -> Rule:
    """The method's rule, fitted if there are rows for that.

    With `row_costs` the model met a cost for each example, and so the rule has no single one.
    """
    rule = method.rule
    if held_out is not None and method.fit_rule is not None:
        logits, rows = held_out
        given = {"where": rows.known, "experts": rows.experts, "weights": rows.weights}
        keywords = {name: array for name, array in given.items() if array is not None}
        with posthoc.highest_matmul_precision():
            rule = posthoc.as_rule(method.fit_rule(logits, rows.labels, **keywords))
    return rule.without_cost() if row_costs else rule


def validation_risk(method: Method, goal: Goal, logits: NDArray[Any], rows: Rows) -> float | None:
    """The figure by which the best epoch is chosen, if it is defined."""
    # The risk of several labels is that of the scores' ranking, which no fit changes.
    rule = method.rule if goal.multilabel else fitted_rule(method, (logits, rows))
    with posthoc.highest_matmul_precision():
        return goal.risk(rule, logits, rows)


def final_rule(
    method: Method, goal: Goal, held_out: HeldOut | None, *, row_costs: bool = False
) -> posthoc.FittedRule:
    """The rule that a run stores: the goal's if that has a guarantee or the method leaves the fit
    to it, and else the method's own."""
    if held_out is not None and isinstance(goal, posthoc.MissRate):
        link = getattr(method.rule, "probability", jax.nn.sigmoid)
        return goal.fit(*held_out, probability=link)
    is_provisional = isinstance(method.fit_rule, ProvisionalFit) and goal.name != Goal.name
    is_provisional &= held_out is None or held_out[1].weights is None  # A goal's fit takes none.
    if held_out is not None and (goal.needs_fresh_rows or is_provisional):
        return goal.fit(*held_out)
    return posthoc.FittedRule(goal.adapted(fitted_rule(method, held_out, row_costs=row_costs)))
