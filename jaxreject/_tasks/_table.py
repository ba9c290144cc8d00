"""One class for each example, and a table of what each action costs."""

from typing import cast

import numpy as np

from jaxreject import posthoc
from jaxreject._errors import InputError
from jaxreject._tasks._actions import Actions
from jaxreject.data import Dataset, load_cost_table
from jaxreject.methods import Method
from jaxreject.posthoc import ActionGoal, Goal


class CostTable(Actions):
    name, each_example_has, default_method = "table", "a table of costs", "ce"
    passed_on, other_action = "no class", "action {}"
    risk_is_a_share = False

    def holds(self, data: Dataset, goal: Goal | None) -> bool:
        return goal is not None and goal.name == self.name

    def goal(self, asked: Goal | None, train: Dataset, method: Method | None) -> Goal:
        asked, classes = cast(posthoc.LeastCost, asked), train.class_names
        if asked.cost_table is not None:
            file = load_cost_table(asked.cost_table).for_classes(classes)
            table, actions = file.values, file.actions
        else:
            table = np.asarray(asked.table)
            numbered = [self.other_action.format(a) for a in range(table.shape[1])]
            has_all = len(numbered) >= len(classes)
            actions = (*classes, *numbered[: -len(classes)]) if has_all else tuple(numbered)
            if len(table) != len(classes):
                raise InputError(
                    f"The cost table has {len(table)} rows, and the data {len(classes)} classes. "
                    "Give it a row for each."
                )
        return posthoc.LeastCost(
            cost_table=asked.cost_table,
            table=table.tolist(),
            actions=actions,
            num_answers=len(classes) * (actions[: len(classes)] == classes),
        )

    def _constant_actions(self, goal: ActionGoal, test: Dataset) -> dict[str, int]:
        """The cheapest on the test data too, which no rule that ignores its inputs can beat."""
        table = np.asarray(cast(posthoc.LeastCost, goal).table)
        cheapest = int(np.argmin(np.bincount(test.labels, minlength=len(table)) @ table))
        return {f"always {goal.actions[cheapest]}": cheapest} | super()._constant_actions(
            goal, test
        )
