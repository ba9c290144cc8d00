"""What tasks share whose models choose an action, which need not be a class."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from jaxreject import posthoc
from jaxreject._errors import InputError
from jaxreject._tasks import _calibration, _opening, _outcomes
from jaxreject._tasks._classes import COLUMNS, Classes
from jaxreject._tasks._report import Part, Section, Table, compared, percent
from jaxreject._tasks._task import Columns, Evaluation, Figures, Outputs, Query
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.posthoc import ActionGoal, Goal, Rule

_MOST_SHOWN, _MOST_NAMED = 20, 4


class Actions(Classes):
    """Its goal has its name.

    Attributes:
        other_action: The name of an action that is no class and has none, by its number among them.
    """

    other_action: ClassVar[str]
    takes_new_classes = False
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
        return Evaluation(
            results, _calibration.sections(rule, logits, best == data.labels, results)
        )

    def by_class(self, output: NDArray[Any], goal: Goal, data: Dataset) -> Evaluation:
        goal = cast(ActionGoal, goal)
        actions, results = goal.columns(output), {}
        parts = [_outcomes.confusion(actions, goal.actions, data, goal.num_answers)]
        if goal.num_answers:
            results["classes"] = _outcomes.of_actions(actions, data)
            parts.append(self.class_table(results["classes"]))
        return Evaluation(results, [Section("Each class", parts)])

    def neglect(self, goal: Goal, counts: _outcomes.Counts) -> Iterator[str]:
        return iter(())

    def opening(self, rule: Rule, goal: Goal, test: Outputs, results: Figures) -> list[str]:
        (logits, data), goal = test, cast(ActionGoal, goal)
        actions = goal.columns(posthoc.apply_rule(rule, logits))
        taken = np.bincount(actions, minlength=len(goal.actions)) / len(data)
        first = goal.num_answers if goal.num_answers > 2 else 0
        shares = [f"a class for {taken[:first].sum():.1%}"] * bool(first) + [
            f"{goal.actions[a]!r} for {taken[a]:.1%}"
            for a in first + np.argsort(-taken[first:], kind="stable")[:_MOST_NAMED]
        ]
        paid, best = goal.paid(actions, data), np.asarray(rule.best_class(logits))
        always = {
            f"always {name}": goal.paid(np.full(len(data), action), data)
            for name, action in self._constants(goal, data).items()
        }
        others = {"the model alone": goal.paid(best, data)} if goal.num_answers else {}
        others |= [min(always.items(), key=lambda pair: pair[1].mean())]
        step = max(np.ptp(costs) for costs in (paid, *others.values(), *always.values()))
        return [
            _opening.does(goal, f"chooses, of {len(data):,} test examples, {', '.join(shares)}"),
            *_opening.gains(data, paid, others, "Its mean cost", self.show, step),
        ]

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
            for name, row in compared(results).items()
        ]
        low, high = map(self.cost_in_words, results["interval"])
        cost = "mean cost (%)" if self.risk_is_a_share else "mean cost"
        caption = f"On {results['examples']['test']:,} test examples {goal.wording}"
        return [
            Table(caption, ["", cost, *shares.values()], rows),
            f"A 95% interval for its mean cost is {low} to {high}.",
        ]

    def columns(self, query: Query) -> Columns:
        actions, confidence = query.decided("confidence")
        names, results = query.names, query.results
        # A rule that was saved from Python has no names for its other actions.
        numbered = map(self.other_action.format, range(actions.max() + 1 - len(names)))
        known = results.get("actions") or [*names, *numbered]
        actions, num_answers = actions % len(known), results.get("num_answers", len(names))
        passed_on = (actions >= num_answers) & (num_answers > 0)
        values = [known[a] for a in actions.tolist()], passed_on, confidence
        return dict(zip(COLUMNS, values, strict=True))
