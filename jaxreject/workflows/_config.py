"""The settings of a training run: as they are asked for and, once filled in, as they are run."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxreject import _checks, methods, models, posthoc, training
from jaxreject._errors import InputError, Option, check_choice, input_error
from jaxreject._storage import Path
from jaxreject.data import IN_MEMORY, ReadOptions
from jaxreject.workflows._goals import asked_goal

_GUARANTEES = ("max_risk", "coverage", "sets", "class_sets", "max_miss_rate")
_TRAINERS = ("epochs", "batch_size", "keep_epoch", "precision", "average_weights", "folds")


class Recipe(NamedTuple):
    """`settings` are keywords of `TrainConfig`, for data of `tasks` that suits their model.

    Those `in_colour` replace them for images of three channels or more.
    """

    tasks: tuple[str, ...]
    purpose: str
    settings: dict[str, Any]
    in_colour: dict[str, Any]


# docs/results.md says how they were chosen.
RECIPES = {
    "best": Recipe(
        ("classes", "deferral"),
        f"trains the CNN on images of {models.SMALLEST_IMAGE_SIDE} to {models.LARGEST_SMALL_SIDE} "
        "pixels a side, with one class each",
        {
            "method": "ce",
            "model": "cnn",
            "model_options": {"depth": 2},
            "augment": ("averaged_flip",),
            "average_weights": 0.998,
            "epochs": 8,
            "batch_size": 128,
            "learning_rate": 0.01,
        },
        {"augment": ("crop", "averaged_flip"), "epochs": 28},
    ),
}


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """The settings of a training run. Those left as None are chosen from the data.

    Attributes:
        data: A file, `"digits"`, a TFDS name, a folder, or a table in memory: see `data.load`.
        test: The test data, in place of the source's own or of a share of it.
        read: The roles of the columns, and how to interpret an ambiguous file.
        recipe: `"best"`, for small images with one class each: a slower and better set of
            defaults. It fills in the settings that you leave out.
        method: A name that `methods.named` knows: `ce` by default, and `spa` if multi-label.
        method_options: That method's keywords besides the cost, such as `{"k_neg": 2}`. A binary
            loss also takes a list, with a value for each label.
        cost: The rejection cost, where a mistake costs 1. It is 0.1 by default. A multi-label model
            abstains on single labels, and only if it is given one.
        max_risk: In place of a cost: train `ce`, and guarantee this error rate on accepted
            examples. The validation set is then used only for the guarantee.
        delta: The probability that the `max_risk` guarantee fails.
        model: `tabular`, `mlp`, `cnn`, `resnet18`, `resnet34`, `resnet50` or `ecaresnet50t`. By
            default that of `pretrained`; else `tabular` for a table or text of up to 50,000 rows
            with one class each, `cnn` for images up to 64 pixels, `resnet18` for larger ones, and
            `mlp` for all else. With `model_options`, `folds=1`, or a `validation_share` that no
            guarantee needs, a table gets `mlp` too.
        model_options: Keywords of `models.MLP`, `CNN` or `ResNet`, such as `{"dropout": 0.5}`.
            With `pretrained` also `enlarge_to`, the side that smaller images are enlarged to;
            `backbone_rate`, the share of the learning rate that the pretrained layers get; and
            `interpolation` and `crop_pct`, as in `data.Encoder`, by default the weights' own.
        pretrained: A ResNet's initial weights, as `models.pretrained_resnet` takes them.
        head_only: Train only the last layer, on pretrained features that are computed once.
        augment: Names that `models.Augmented` knows, such as `("crop", "flip")`. There are none
            by default.
        epochs: Exactly this many passes over the training data.
        batch_size: The global batch, which the devices share.
        optimizer: `adamw`, or `adam`, which adds the weight decay to the gradient as PyTorch does.
        schedule: A linear warm-up and then a `cosine` decay, or a `constant` rate.
        learning_rate: The schedule's peak.
        weight_decay: On every parameter.
        validation_share: The share of the training part that is held out. It may be 0, as it is
            by default with folds, unless a guarantee needs rows of its own.
        test_share: The share held out for testing, where there is no test data.
        keep_epoch: The epoch that is best on validation data, or the last.
        precision: What the layers compute in while they train. Parameters and losses are float32.
        average_weights: Above 0, the decay of a moving average of the weights, which is then kept.
            By default it is 0, and 0.98 for `tabular` on a table.
        seed: Sets the split, the initial weights, the order of the examples, and all other
            randomness.
        cost_table: In place of a cost: a CSV file with a cost matrix, which has a row for each true
            class and a column for each action.
        fee: With `read.expert`, the cost of deferring, where a mistake costs 1.
        coverage: In place of a cost: accept this share of the examples. Like `max_risk` and the
            goals below, it is fitted on a validation set that is used for nothing else.
        per_class: With `max_risk`, hold it for each class's `answers` or `misses`.
        sets: Or conformal prediction sets that contain the true class with this probability.
        class_sets: Or such sets, with this probability within every class.
        max_miss_rate: Or, for multi-label data, sets that miss at most this share of true labels.
        folds: From 2 up, a network is trained for each fold of the training rows, on all the
            others, and their logits are averaged. Their logits on their own folds choose the epoch
            and, with no validation rows, fit the rule. By default 5 for the `tabular` network, and
            else 1.
        normalize_outputs: Batch-normalise the logits, which keeps a reject output from running
            away. `cs` always does.
    """

    data: Path | Any
    _: dataclasses.KW_ONLY
    test: Path | Any | None = None
    read: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    recipe: str | None = None
    method: str | None = None
    method_options: Mapping[str, float] = dataclasses.field(default_factory=dict)
    cost: float | None = None
    max_risk: float | None = None
    delta: float = 0.05
    model: str | None = None
    model_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    pretrained: Path | None = None
    head_only: bool = False
    augment: Sequence[str] | None = None
    epochs: int | None = None
    batch_size: int | None = None
    optimizer: Literal["adamw", "adam"] = "adamw"
    schedule: Literal["cosine", "constant"] = "cosine"
    learning_rate: float | None = None
    weight_decay: float = 0.05
    validation_share: float | None = None
    test_share: float = 0.2
    keep_epoch: Literal["best", "last"] | None = None
    precision: Literal["float32", "bfloat16"] = "float32"
    average_weights: float | None = None
    seed: int = 0
    cost_table: Path | None = None
    fee: float | None = None
    coverage: float | None = None
    per_class: Literal["answers", "misses"] | None = None
    sets: float | None = None
    class_sets: float | None = None
    max_miss_rate: float | None = None
    folds: int | None = None
    normalize_outputs: bool | None = None

    def __post_init__(self) -> None:
        # A sweep's NumPy scalars would not go into JSON.
        vars(self).update({k: v.item() for k, v in vars(self).items() if isinstance(v, np.generic)})
        if (guarantee := guarantee_of(self)) is not None:
            self._check_certifiable(guarantee)
        if not isinstance(self.method, str | None):
            raise InputError("`method` is a name here. Pass your own as `train(..., method=)`.")
        if any(map(callable, self.method_options.values())):
            raise InputError(
                "A config is stored, so `method_options` holds numbers. Give a schedule to a "
                "method of your own, such as `methods.gce(cost=0.1, gamma=schedule)`."
            )
        if self.method is not None and self.cost_table is None:
            self._check_method(self.method)
        if self.model is not None:
            check_choice("model", self.model, models.BACKBONES)
        if self.augment is not None:
            vars(self).update(augment=models.ordered_augmentations(self.augment))
        given = {name: value for name, value in trainer_settings(self).items() if value is not None}
        training.checked_settings(**given, seed=self.seed)
        self._check_pretrained()
        check_choice("optimizer", self.optimizer, ("adamw", "adam"))
        check_choice("schedule", self.schedule, ("cosine", "constant"))
        if self.recipe is not None:
            check_choice("recipe", self.recipe, RECIPES)
        if self.learning_rate is not None:
            _checks.POSITIVE.check("learning_rate", self.learning_rate)
        _checks.NON_NEGATIVE.check("weight_decay", self.weight_decay)

    def _check_pretrained(self) -> None:
        if self.pretrained is not None and self.model is not None:
            models.pretrained_backbone(self.model)
        if not self.head_only:
            return
        if self.pretrained is None:
            fault = "needs pretrained features. Add {option.pretrained:timm/resnet18.a1_in1k}."
        elif (self.folds or 1) > 1:
            fault = "trains one last layer. Leave out {option.folds}."
        elif self.augment:
            fault = "looks at each image once, so it cannot {option.augment}. Leave one out."
        else:
            return
        raise input_error("{option.head_only} " + fault)

    def _check_certifiable(self, guarantee: Option) -> None:
        if self.method not in (None, "ce") and self.max_miss_rate is None:
            template = "{goal} trains `ce`. Leave out {option.method:{name}}, or use {option.cost}."
            raise input_error(template, goal=guarantee, name=self.method)
        chooses = self.keep_epoch == "best" and (self.folds or 1) == 1  # Folds choose for them.
        if chooses or self.validation_share == 0:
            template = (
                "{goal} needs validation rows that have no part in choosing the model. Leave out "
                "{option.keep_epoch}, and give a {option.validation_share} above 0."
            )
            raise input_error(template, goal=guarantee)

    def _check_method(self, name: str) -> None:
        """Makes it, so that a wrong name, option or cost is refused before any data is read."""
        given = {
            "cost": 0.1 if self.cost is None else self.cost,
            "num_experts": len(self.read.expert) or 1,
            "fee": self.fee or 0.0,
        }
        taken = {key: given[key] for key in given.keys() & methods.keywords_of(name)}
        methods.named(name, **{**self.method_options, **taken})


def goal_of(config: TrainConfig) -> posthoc.Goal | None:
    """The goal that `config` states, if any."""
    return asked_goal(
        cost=config.cost,
        max_risk=config.max_risk,
        delta=config.delta,
        cost_column=config.read.cost_column,
        cost_table=config.cost_table,
        expert=config.read.expert,
        fee=config.fee,
        coverage=config.coverage,
        per_class=config.per_class,
        sets=config.sets,
        class_sets=config.class_sets,
        max_miss_rate=config.max_miss_rate,
    )


def guarantee_of(config: TrainConfig) -> Option | None:
    """The option by which `config` asks for a goal that needs rows of its own, if it does."""
    if (goal := goal_of(config)) is None or not goal.needs_fresh_rows:
        return None
    return next(Option(name) for name in _GUARANTEES if vars(config)[name] is not None)


def trainer_settings(config: TrainConfig) -> dict[str, Any]:
    """Those that are keywords of `training.Trainer` too."""
    return {name: vars(config)[name] for name in _TRAINERS}


def config_to_json(config: TrainConfig) -> dict[str, Any]:
    """Plain data, whatever kinds of path, mapping and number it was given."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return dict(value) if isinstance(value, Mapping) else np.asarray(value).tolist()

    sources = {"data": config.data, "test": config.test}
    names = {
        k: IN_MEMORY for k, v in sources.items() if not isinstance(v, str | os.PathLike | None)
    }
    return json.loads(json.dumps(vars(config) | names | {"read": vars(config.read)}, default=plain))


def stored_settings(record: Mapping[str, Any]) -> tuple[TrainConfig, posthoc.Goal]:
    """The config as it was run, and its goal, from a `config.json`."""
    stored = record["config"]
    config = TrainConfig(**stored | {"read": ReadOptions(**stored["read"])})
    return config, posthoc.goal_from_json(stored | record["problem"])
