"""What a report holds, whoever made the rule."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxreject import _tasks, methods, posthoc, reports
from jaxreject._tasks import Evaluation, Outputs, Part, Section, Table


def evaluate(
    task: _tasks.Task,
    rule: posthoc.Rule,
    goal: posthoc.Goal,
    test: Outputs,
    held_out: Outputs | None,
    method: methods.Method | None = None,
    **facts: Any,
) -> Evaluation:
    """`facts` join the figures: the rule's `name`, its `notes` and the numbers of `examples`."""
    with posthoc.full_products():
        evaluation = task.evaluate(rule, goal, test)
        if held_out is not None and (others := task.baselines(method, goal, held_out, test)):
            evaluation.results["baselines"] |= others
    evaluation.results.update(task=task.name, **facts)
    return evaluation


def summary(results: Mapping[str, Any]) -> list[Part]:
    """The headline tables and remarks, from the content of a `metrics.json`."""
    return [*_tasks.TASKS[results["task"]].summary(results), *results["notes"]]


def _flat(values: Mapping[str, Any]) -> list[list[str]]:
    rows = []
    for name, value in values.items():
        if isinstance(value, Mapping):
            rows += _flat(value)
        elif value is not None and value not in ((), []):
            rows.append([name, f"{value:.6g}" if isinstance(value, float) else f"{value!s:.80}"])
    return rows


def report(
    title: str,
    evaluation: Evaluation,
    goal: posthoc.Goal,
    understood: Sequence[str],
    settings: Mapping[str, Mapping[str, Any]],
) -> reports.Page:
    """The result, the task's sections, what was understood of the data, and the settings."""
    headline = [*summary(evaluation.results), *filter(None, [goal.explanation])]
    set_up: list[Part] = [
        *understood,
        *(Table(name, [], _flat(rows)) for name, rows in settings.items()),
    ]
    return reports.page(
        title, [Section("Result", headline), *evaluation.sections, Section("Set-up", set_up)]
    )
