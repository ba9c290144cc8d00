"""One class for each example, and experts who may answer in the model's place."""

from typing import cast

from jaxreject import posthoc
from jaxreject._errors import InputError
from jaxreject._tasks._actions import Actions
from jaxreject._tasks._report import percent
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.posthoc import ActionGoal, Goal


class Deferral(Actions):
    name, each_example_has, default_method = "deferral", "experts' answers", "ce"
    passed_on, other_action = "deferred", "expert {}"
    needs_fitted_rule = True

    def holds(self, data: Dataset, goal: Goal | None) -> bool:
        return data.experts is not None or (goal is not None and goal.name == self.name)

    def check(self, method: Method, data: Dataset) -> None:
        super().check(method, data)
        if data.experts is None:
            raise InputError("The held-out examples have no experts' answers. Give those too.")
        if method.reject_outputs not in (0, len(data.expert_names)):
            raise InputError(
                f"The data has {len(data.expert_names)} experts, and the method has outputs for "
                f"{method.reject_outputs}. Give it `num_experts`."
            )

    def check_rows(self, goal: Goal, data: Dataset) -> None:
        goal = cast(ActionGoal, goal)
        if len(data.expert_names) != len(experts := goal.actions[goal.num_answers :]):
            raise InputError(
                f"The rule may defer to {', '.join(experts):.200}, and these rows have the answers "
                f"of {len(data.expert_names)}. Name their columns, in that order, with --expert."
            )

    def goal(self, asked: Goal | None, train: Dataset, method: Method | None) -> Goal:
        if train.experts is None:
            raise InputError(
                "Deferring needs experts' answers. Name their columns with --expert, or give the "
                "`Dataset` its `experts`."
            )
        if asked is not None and asked.name != self.name:
            raise self.refuse_method("For another goal, leave the experts out.")
        return posthoc.Deferring(
            fee=0.0 if asked is None else cast(posthoc.Deferring, asked).fee,
            actions=(*train.class_names, *train.expert_names),
            num_answers=train.num_classes,
        )

    def cost_in_words(self, cost: float) -> str:
        return percent(cost)

    def risk_in_words(self, risk: float) -> str:
        return f"mean cost {risk:.2%}"

    def _constant_actions(self, goal: ActionGoal, test: Dataset) -> dict[str, int]:
        return {f"{name} alone": test.num_classes + j for j, name in enumerate(test.expert_names)}
