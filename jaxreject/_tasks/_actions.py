"""What tasks share whose models choose an action, which need not be a class."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject import posthoc
from jaxreject._errors import InputError
from jaxreject._tasks import _calibration
from jaxreject._tasks._classes import COLUMNS, Classes
from jaxreject._tasks._report import Part, Section, Table, percent
from jaxreject._tasks._task import Columns, Evaluation, Outputs
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.posthoc import ActionGoal, Goal, Rule

_MOST_SHOWN = 20


def _counts(goal: ActionGoal, actions: NDArray[Any], data: Dataset) -> Table:
    """How often each action was taken, by the true class. Many classes are shown as one."""
    first = goal.num_answers if goal.num_answers > _MOST_SHOWN else 0
    shown = [("a class", actions < first)] if first else []
    shown += [(name, actions == a) for a, name in enumerate(goal.actions) if a >= first]
    shown = shown[: 2 * _MOST_SHOWN]
    groups = [("all", np.ones(len(data), bool))]
    if data.num_classes <= _MOST_SHOWN:
        groups[:0] = [(name, data.labels == k) for k, name in enumerate(data.class_names)]
    rows = [[name, *(f"{np.sum(rows & taken):,}" for _, taken in shown)] for name, rows in groups]
    return Table(
        "Test examples by true class (down) and action (across)", ["", *(n for n, _ in shown)], rows
    )


class Actions(Classes):
    """Its goal has its name.

    Attributes:
        passed_on: What it is called to take an action that is no class.
        other_action: The name of such an action that has none, by its number among them.
    """

    passed_on: ClassVar[str]
    other_action: ClassVar[str]
    why_no_better = "At these costs the model is too weak to matter. Check the costs too."

    def is_read_by(self, rule: Rule) -> bool:
        return (goal := posthoc.goal_of_rule(rule)) is not None and goal.name == self.name

    def check(self, method: Method, data: Dataset) -> None:
        rule = posthoc.as_rule(method.rule)
        is_unattached = posthoc.goal_of_rule(rule) is None and not rule.gives_probabilities
        if method.cost is not None or not (is_unattached or self.is_read_by(rule)):
            raise self.refuse_method()
        if data.costs is not None:
            raise InputError(f"A cost of abstaining has no place beside {self.each_example_has}.")

    def cost_in_words(self, cost: float) -> str:
        return f"{cost:.4g}"

    def risk_in_words(self, risk: float) -> str:
        return f"mean cost {risk:.4g}"

    def _constant_actions(self, goal: ActionGoal, test: Dataset) -> dict[str, int]:
        """Those to show beside the rule, by their rows' names."""
        others = range(goal.num_answers, len(goal.actions))[:_MOST_SHOWN]
        return {f"always {goal.actions[action]}": action for action in others}

    def mismatch(self, rule: Rule, test: Outputs) -> str | None:
        # A model with an output for each action need have none for a class.
        return super().mismatch(rule, test) if rule.readings(test.logits) else None

    def _constants(self, goal: Goal, test: Dataset) -> dict[str, int]:
        goal = cast(ActionGoal, goal)
        others = self._constant_actions(goal, test).values()
        answer = super()._constants(goal, test) if goal.num_answers else {}
        return answer | {f"choosing {goal.actions[action]!r}": action for action in others}

    def evaluate(self, rule: Rule, goal: Goal, test: Outputs) -> Evaluation:
        """The rule beside the model alone, and beside each other action alone."""
        (logits, data), goal = test, cast(ActionGoal, goal)
        actions, best = posthoc.apply_rule(rule, logits), np.asarray(rule.best_class(logits))
        others = {"the model alone": best} if goal.num_answers else {}
        for name, action in self._constant_actions(goal, data).items():
            others[name] = np.full(len(data), action)
        results: dict[str, Any] = {
            "test": goal.figures(actions, data),
            "interval": goal.interval(actions, data),
            "baselines": {name: goal.figures(other, data) for name, other in others.items()},
            **posthoc.goal_to_json(goal),
        }
        sections = [Section("Actions", [_counts(goal, goal.columns(actions), data)])]
        if readings := rule.readings(logits):
            results["calibration"], diagrams = _calibration.measure(readings, best == data.labels)
            table = _calibration.table(results["calibration"])
            sections.append(Section("Calibration", [table, *diagrams]))
        return Evaluation(results, sections)

    def baselines(
        self, method: Method | None, goal: Goal, held_out: Outputs, test: Outputs
    ) -> dict[str, Any]:
        goal = cast(ActionGoal, goal)
        if not 0 < (classes := goal.num_answers) < len(goal.actions):
            return {}
        threshold = goal.best_threshold(held_out.logits[:, :classes], held_out.data)
        figures = goal.figures(threshold(test.logits[:, :classes]), test.data)
        return {"a tuned confidence threshold": figures}

    def summary(self, results: Mapping[str, Any]) -> list[Part]:
        goal = posthoc.goal_from_json(results)
        shares = {"rejection_rate": f"{self.passed_on} (%)", "accepted_error": "own errors (%)"}
        shares = {key: name for key, name in shares.items() if key in results["test"]}
        rows = [
            [name, self.cost_in_words(row["mean_cost"]), *(percent(row[key]) for key in shares)]
            for name, row in {results["name"]: results["test"], **results["baselines"]}.items()
        ]
        low, high = map(self.cost_in_words, results["interval"])
        cost = "mean cost (%)" if self.risk_is_a_share else "mean cost"
        caption = f"On {results['examples']['test']:,} test examples {goal.wording}"
        return [
            Table(caption, ["", cost, *shares.values()], rows),
            f"A 95% interval for its mean cost is {low} to {high}.",
        ]

    def columns(
        self,
        rule: Rule,
        logits: NDArray[Any],
        names: Sequence[str],
        *,
        results: Mapping[str, Any],
        row_costs: ArrayLike | None,
        cost: ArrayLike | None,
    ) -> Columns:
        actions = posthoc.apply_rule(rule, logits, cost=cost)
        # A rule that was saved from Python has no names for its other actions.
        numbered = map(self.other_action.format, range(actions.max() + 1 - len(names)))
        known = results.get("actions") or [*names, *numbered]
        actions, num_answers = actions % len(known), results.get("num_answers", len(names))
        passed_on = (actions >= num_answers) & (num_answers > 0)
        values = (
            [known[a] for a in actions.tolist()],
            passed_on,
            np.asarray(rule.confidence(logits)),
        )
        return dict(zip(COLUMNS, values, strict=True))
