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
    """The settings of a training run. Settings left as None are chosen from the data.

    Give at most one goal: `cost`, `cost_table`, `fee`, `max_risk`, `coverage`, `sets`, `class_sets`
    or `max_miss_rate`. The last five have a guarantee, and reserve the validation set for it.

    Attributes:
        data: A file, folder, data set name or in-memory table, as accepted by `data.load`.
        test: The test set. By default it is the source's own, or else a share of `data`.
        read: The roles of the columns, and how to interpret an ambiguous file.
        recipe: `"best"` selects slower and more accurate defaults for small multi-class images.
        method: The name of a function in `methods`: `ce` by default, or `spa` for multi-label data.
        method_options: The method's hyperparameters other than the cost, such as `{"k_neg": 2}`.
            For a binary loss, each may be a list with one value per label.
        cost: The rejection cost, where a mistake costs 1. The default is 0.1, except that a
            multi-label model abstains on single labels only if a cost is given.
        max_risk: The error rate on accepted examples to guarantee. The method must be `ce`.
        delta: The probability that the `max_risk` guarantee fails.
        model: `tabular`, `mlp`, `cnn`, `resnet18`, `resnet34`, `resnet50` or `ecaresnet50t`. The
            default is the architecture of `pretrained`, if given. Otherwise it is `tabular` for
            multi-class tables and text of up to 50,000 rows, `cnn` for images of up to 64 pixels a
            side, `resnet18` for larger images, and `mlp` for everything else. A table also gets
            `mlp` if you set `model_options`, `folds=1`, or `validation_share` without a guarantee.
        model_options: The network's keyword arguments, such as `{"dropout": 0.5}`. With
            `pretrained`, they include `enlarge_to`, the side to which smaller images are enlarged;
            `backbone_rate`, the relative learning rate of the pretrained layers; and
            `interpolation` and `crop_pct` (see `data.Encoder`), which default to the weights' own.
        pretrained: Pretrained weights for a ResNet, as accepted by `models.pretrained_resnet`.
        head_only: Whether to train only the last layer, on pretrained features computed once.
        augment: Augmentations from `models.Augmented`, such as `("crop", "flip")`; none by default.
        epochs: The number of passes over the training set. There is no early stopping.
        batch_size: The total batch size over all devices.
        optimizer: `adamw`, or `adam`, which adds the weight decay to the gradient as PyTorch does.
        schedule: The learning rate's schedule: `cosine`, after a linear rise, or `constant`.
        learning_rate: The peak learning rate.
        weight_decay: The weight decay, which applies to every parameter.
        validation_share: The share of the training data to hold out for validation. With folds it
            defaults to 0, unless the goal has a guarantee.
        test_share: The share of `data` to hold out for testing, if there is no test set.
        keep_epoch: Whether to keep the epoch that is best on the validation set, or the last.
        precision: The dtype that layers compute in during training. Parameters and losses stay in
            float32.
        average_weights: If positive, the decay of a moving average of the weights, which becomes
            the trained model. The default is 0.98 for `tabular` on a table, and otherwise 0.
        seed: The seed of the split, the initial weights, the shuffling and all other randomness.
        cost_table: A CSV cost matrix, with a row for each true class and a column for each action.
        fee: The cost of deferring to an expert named in `read.expert`, where a mistake costs 1.
        coverage: The share of examples to accept.
        per_class: Applies `max_risk` to each predicted class (`"answers"`) or to each true class
            (`"misses"`).
        sets: The probability with which a conformal prediction set must contain the true class.
        class_sets: Like `sets`, but the probability holds within every class.
        max_miss_rate: For multi-label data, the expected share of true labels that may be missed.
        folds: If 2 or more, one network is trained with each fold left out, and their logits are
            averaged. The out-of-fold logits select the epoch and, without a validation set, fit the
            rule. The default is 5 for `tabular`, and otherwise 1.
        normalize_outputs: Whether to batch-normalise the logits, which helps if a model learns to
            reject everything. `cs` with `ce_share=0` always normalises them.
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
