"""A request with every default resolved. Each step of a run gets the part that it needs."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from jaxreject import _tasks, methods, models, posthoc, runs, training
from jaxreject.workflows._config import TrainConfig, config_to_json

Part = TypeVar("Part")


@dataclasses.dataclass(frozen=True)
class SplitPlan:
    """A run of an earlier release was not split `by_units`, and took each column as it came."""

    validation_share: float
    test_share: float
    seed: int
    by_units: bool = True

    @property
    def shares(self) -> dict[str, Any]:
        """The keywords of `data.split`."""
        return {name: value for name, value in vars(self).items() if name != "by_units"}


@dataclasses.dataclass(frozen=True)
class MethodPlan:
    """A method by its name, which is None for the user's own."""

    method: str | None
    method_options: Mapping[str, float]

    def build(self, task: _tasks.Task, goal: posthoc.Goal) -> methods.Method:
        name = str(self.method)
        known = methods.keywords_of(name, task.name)
        given = {key: value for key, value in goal.method_keywords.items() if key in known}
        return methods.for_task(task.name, name, {**self.method_options, **given})


@dataclasses.dataclass(frozen=True)
class OutputPlan:
    """What a method asks of the model. With this, a run loads without its method."""

    reject_outputs: int
    normalize_outputs: bool


@dataclasses.dataclass(frozen=True)
class NetworkPlan:
    """A backbone by its name, which is None for the user's own module."""

    model: str | None
    model_options: Mapping[str, Any]
    pretrained: str | None
    head_only: bool
    augment: tuple[str, ...]
    seed: int

    @property
    def pretraining(self) -> models.Pretrained | None:
        return None if self.pretrained is None else models.pretrained_backbone(str(self.model))


@dataclasses.dataclass(frozen=True)
class OptimizerPlan:
    optimizer: str
    schedule: str
    learning_rate: float
    weight_decay: float


@dataclasses.dataclass(frozen=True)
class Framing:
    """What is decided from the data as it was read, before it is split."""

    task: _tasks.Task
    goal: posthoc.Goal
    method: MethodPlan
    outputs: OutputPlan
    split: SplitPlan
    folds: int
    named_model: str | None  # Otherwise the encoded data chooses.


def _part(kind: type[Part], fields: Mapping[str, Any]) -> Part:
    return kind(**{name: fields[name] for name in inspect.signature(kind).parameters})


@dataclasses.dataclass(frozen=True)
class Plan(Framing):
    """The fields of the parts go by the names that they have in a `TrainConfig`."""

    network: NetworkPlan
    optimizer: OptimizerPlan
    settings: training.Settings

    def build_method(self, own: methods.Method | None = None) -> methods.Method:
        method = own or self.method.build(self.task, self.goal)
        return dataclasses.replace(method, normalize_outputs=self.outputs.normalize_outputs)

    def final_rule(
        self, method: methods.Method, rule: posthoc.Reading, held_out: _tasks.Outputs | None
    ) -> posthoc.Fitted:
        """What a run stores. A temperature serves to choose the epoch, and is quick to fit; the
        kept model is then calibrated as `calibrate` would."""
        is_tempered = getattr(method.fit_rule, "func", None) is methods.at_a_temperature
        by_cost = is_tempered and isinstance(self.goal, posthoc.Cost)
        by_table = self.method.method == "ce" and isinstance(self.goal, posthoc.ActionGoal)
        if held_out is not None and (by_cost or by_table):
            return self.goal.fit(*held_out)
        return self.task.final_rule(posthoc.as_rule(rule), self.goal, held_out)

    def to_json(self, request: TrainConfig) -> runs.Record:
        """`config`, the request as it was filled in, and `problem`, what no request says."""
        parts = (self.goal, self.method, self.split, self.network, self.optimizer, self.settings)
        filled = {name: value for part in parts for name, value in vars(part).items()}
        # What the goal learnt from the data, such as a table's costs, is in no request.
        learnt = {name: filled.pop(name) for name in [*filled] if name not in vars(request)}
        names = {"task": self.task.name, "goal": self.goal.name}
        return {
            "config": config_to_json(dataclasses.replace(request, **filled, folds=self.folds)),
            "problem": names | vars(self.outputs) | learnt,
        }

    @classmethod
    def from_json(cls, record: runs.Record) -> "Plan":
        fields = record["config"] | record["problem"]
        return cls(
            _tasks.TASKS[fields["task"]],
            posthoc.goal_from_json(fields),
            _part(MethodPlan, fields),
            _part(OutputPlan, fields),
            _part(SplitPlan, fields),
            fields["folds"],
            fields["model"],
            _part(NetworkPlan, fields | {"augment": tuple(fields["augment"])}),
            _part(OptimizerPlan, fields),
            _part(training.Settings, fields),
        )
