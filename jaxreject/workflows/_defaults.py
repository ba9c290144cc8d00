"""Filling in what a `TrainConfig` leaves open, from the data: before it is split, and after."""

import dataclasses
import math

import numpy as np
from scipy import sparse

from jaxreject import methods, models, posthoc, training
from jaxreject._dataset import Dataset, Source, Stream
from jaxreject._errors import InputError, input_error
from jaxreject._splits import count_units, group_copies
from jaxreject.workflows._config import RECIPES, TrainConfig, goal_of, guarantee_of
from jaxreject.workflows._goals import resolve_goal

TABULAR = "tabular"

_COLOURS = 3
_LARGE_EXAMPLE = 64 * 64 * _COLOURS
_FEWEST_EPOCHS = 7
_FOLDS = 5
# Past these, a tenth of the rows is enough to choose by, and five first layers are too large.
_MOST_ROWS, _MOST_FEATURES = 50_000, 100_000


def with_recipe(request: TrainConfig, train: Dataset, *, by_colour: bool = True) -> TrainConfig:
    """`request` with what its recipe, if it names one, says of the settings that it left open."""
    if request.recipe is None:
        return request
    recipe = RECIPES[request.recipe]
    settings = recipe.settings
    if (
        resolve_goal(train, None, None).task not in recipe.tasks
        or not models.BACKBONES[settings["model"]].is_default_for(train.inputs.shape[1:])
        or request.pretrained is not None
        or request.model not in (None, settings["model"])
    ):
        template = "{option.recipe:{name}} {purpose}. Leave it out."
        raise input_error(template, name=request.recipe, purpose=recipe.purpose)
    if by_colour and train.inputs.shape[-1] >= _COLOURS:
        settings = settings | recipe.in_colour
    filled = {name: value for name, value in settings.items() if getattr(request, name) is None}
    filled["model_options"] = {**settings["model_options"], **request.model_options}
    return dataclasses.replace(request, **filled)


def _check_own_method(own: methods.Method, asked: posthoc.Goal) -> None:
    if asked.needs_fresh_rows and own.reject_outputs:
        raise InputError(
            "A guarantee, such as `max_risk`, needs a method with no reject output. Give a `cost` "
            "instead."
        )
    made_for = methods.goal_of(own) or asked
    for name in ("cost", "fee", "table"):
        theirs, ours = made_for.method_keywords.get(name), asked.method_keywords.get(name)
        if None not in (theirs, ours) and theirs != ours:
            raise InputError(
                f"Your method's {name} is {theirs!s:.60}, and the config's is {ours!s:.60}. "
                "Leave it out of the config, or make them agree."
            )


def goal_for(
    request: TrainConfig, train: Dataset, own: methods.Method | None = None
) -> posthoc.Goal:
    """The goal that is asked for, or else that of one's `own` method, or else the usual one."""
    asked = goal_of(request)
    if asked is None and train.costs is not None:
        asked = posthoc.Cost(None)
    if own is not None and request.read.expert and request.fee is None:
        asked = None  # The fee is then the method's own.
    goal = resolve_goal(train, asked, own)
    if own is not None and asked is not None:
        _check_own_method(own, goal)
    return goal


def _suits_tabular(request: TrainConfig, train: Dataset) -> bool:
    """Whether the data is for the `tabular` network, and the request leaves the network open."""
    shape = train.inputs.shape
    return (
        (request.model, request.pretrained) == (None, None)
        and not request.model_options  # They are the MLP's.
        and not train.multilabel
        and not isinstance(train.inputs, Stream)
        and len(shape) == 2
        and shape[0] <= _MOST_ROWS
        and shape[1] <= _MOST_FEATURES
    )


def _usual_folds(request: TrainConfig, goal: posthoc.Goal, train: Dataset) -> int:
    if request.validation_share is not None and not goal.needs_fresh_rows:
        return 1  # Those rows are to choose the epoch and fit the rule.
    return _FOLDS if request.model == TABULAR or _suits_tabular(request, train) else 1


def before_splitting(
    request: TrainConfig,
    source: Source,
    own: methods.Method | None = None,
    *,
    own_model: bool = False,
    by_units: bool = True,
) -> tuple[TrainConfig, posthoc.Goal, methods.Method]:
    """`request` with its goal, method, folds and shares filled in; and that goal and method.

    The model is filled in only where it is `tabular`, which has an encoding of its own.
    """
    train, goal = source.train, goal_for(request, source.train, own)
    filled = {name: value for name, value in vars(goal).items() if name in vars(request)}
    if (method := own) is None:
        name = methods.name_for(goal, request.method)
        defaults = methods.keywords_of(name, goal.task)
        options = {key: value for key, value in defaults.items() if key not in goal.method_keywords}
        given = {key: value for key, value in request.method_options.items() if value is not None}
        options |= {key: np.asarray(value, float).tolist() for key, value in given.items()}
        filled |= {"method": name, "method_options": options}
        method = methods.for_goal(goal, name, options)
    methods.check_method(method, goal, train)
    folds = request.folds or (1 if own_model else _usual_folds(request, goal, train))
    share = request.validation_share
    if share is None and folds > 1 and not goal.needs_fresh_rows:
        share = 0.0
    elif share is None:
        size = len(train)
        if by_units and goal.needs_fresh_rows:  # A guarantee counts each unit once.
            size = count_units(group_copies(Source(train)).train)
        share = goal.validation_share(size * (1 if source.test else 1 - request.test_share))
    if folds > 1 and not own_model and _suits_tabular(request, train):
        filled["model"] = TABULAR
    return dataclasses.replace(request, **filled, folds=folds, validation_share=share), goal, method


def _check_images(config: TrainConfig, name: str | None, shape: tuple[int, ...]) -> None:
    needs = {
        "{option.pretrained}": config.pretrained is not None,
        "{option.augment}": bool(config.augment),
        "{option.model:{name}}": name is not None and models.BACKBONES[name].needs_images,
    }
    fault = (
        " needs images of shape (height, width, channels); these examples have shape {shape}. "
        "Leave it out."
    )
    for option, needs_images in needs.items():
        if needs_images and len(shape) != 3:
            raise input_error(option + fault, name=name, shape=shape)


def after_encoding(
    config: TrainConfig,
    method: methods.Method,
    train: Dataset,
    *,
    own_model: bool = False,
    may_drop_folds: bool = True,
) -> TrainConfig:
    """What `before_splitting` gave, with all the rest chosen from the encoded training split."""
    shape, is_sparse = train.inputs.shape[1:], sparse.issparse(train.inputs)
    rare, rejects = train.multilabel, bool(method.reject_outputs)
    warms_up = methods.has_warm_up(method)
    examples = models.Examples(len(train), shape, is_sparse, rare, rejects, train.inputs, warms_up)
    name = None if own_model else config.model or models.default_backbone(shape)
    _check_images(config, name, shape)
    # A user's own module trains as a network for any vector of numbers does.
    backbone = models.BACKBONES[name or models.default_backbone((examples.width,))]
    suggest = backbone.suggest
    if config.pretrained is not None:
        backbone = pretrained = models.pretrained_backbone(str(name))
        pretrained.check_inputs(shape)
        suggest = pretrained.suggest_for_head if config.head_only else pretrained.suggest
    suggested = suggest(examples)
    options = {**suggested.options, **config.model_options}

    folds, batch_size, epochs = config.folds or 1, config.batch_size, config.epochs
    if may_drop_folds:
        folds = min(folds, count_units(train))
    if batch_size is None:
        # A batch is filled with repeats, which for large pictures take gigabytes and teach nothing.
        most = len(train) if math.prod(shape) > _LARGE_EXAMPLE else suggested.batch_size
        batch_size = training.Devices().round_up(min(suggested.batch_size, most))
    if epochs is None:
        affordable = suggested.steps // training.epoch_steps(len(train), folds, batch_size)
        epochs = min(max(affordable, _FEWEST_EPOCHS), suggested.most_epochs)
    are_fresh, average = guarantee_of(config) is not None and folds == 1, config.average_weights
    return dataclasses.replace(
        config,
        model=name,
        model_options={} if name is None else backbone.all_options(name, options),
        augment=config.augment or (),
        folds=folds,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=config.learning_rate or suggested.learning_rate,
        keep_epoch=config.keep_epoch or ("last" if are_fresh else "best"),
        average_weights=suggested.average_weights if average is None else average,
    )
