"""From a request and its data to a plan."""

import dataclasses
import math
import os

from scipy import sparse

from jaxreject import _checks, _tasks, methods, models, posthoc, training
from jaxreject._errors import InputError
from jaxreject.data import Dataset, Encoder, Source, Stream, count_units, fit_encoder, in_units
from jaxreject.workflows._config import TrainConfig, goal_of
from jaxreject.workflows._plan import (
    Framing,
    MethodPlan,
    NetworkPlan,
    OptimizerPlan,
    OutputPlan,
    Plan,
    SplitPlan,
)
from jaxreject.workflows._recipes import RECIPES

_COLOURS = 3
_LARGE_EXAMPLE = 64 * 64 * _COLOURS
_FEWEST_EPOCHS = 7
_TABULAR, _FOLDS = "tabular", 5
# Past these, a tenth of the rows is enough to choose by, and five first layers are too large.
_MOST_ROWS, _MOST_FEATURES = 50_000, 100_000


def with_recipe(request: TrainConfig, train: Dataset, *, by_colour: bool = True) -> TrainConfig:
    """`request` with what its recipe, if it names one, says of the settings that it left open."""
    if request.recipe is None:
        return request
    recipe = RECIPES[request.recipe]
    settings = recipe.settings
    if (
        _tasks.pose(train)[0].name not in recipe.tasks
        or not models.BACKBONES[settings["model"]].is_default_for(train.inputs.shape[1:])
        or request.pretrained is not None
        or request.model not in (None, settings["model"])
    ):
        raise InputError(f"--recipe {request.recipe} {recipe.purpose}. Leave it out.")
    if by_colour and train.inputs.shape[-1] >= _COLOURS:
        settings = settings | recipe.in_colour
    filled = {name: value for name, value in settings.items() if getattr(request, name) is None}
    filled["model_options"] = {**settings["model_options"], **request.model_options}
    return dataclasses.replace(request, **filled)


def _named_method(request: TrainConfig, task: _tasks.Task, goal: posthoc.Goal) -> MethodPlan:
    name = request.method or task.default_method
    if name not in methods.names_for(task.name):
        raise task.refuse_method()
    defaults = methods.keywords_of(name, task.name)
    options = {key: value for key, value in defaults.items() if key not in goal.method_keywords}
    return MethodPlan(name, options | {k: float(v) for k, v in request.method_options.items()})


def _check_own_method(own: methods.Method, asked: posthoc.Goal | None) -> None:
    if asked is None:
        return
    if asked.needs_fresh_rows and own.reject_outputs:
        raise InputError(
            "A guarantee, such as `max_risk`, needs a method with no reject output. Give a `cost` "
            "instead."
        )
    made_for = _tasks.goal_of_method(own) or asked
    for name in ("cost", "fee", "table"):
        theirs, ours = made_for.method_keywords.get(name), asked.method_keywords.get(name)
        if None not in (theirs, ours) and theirs != ours:
            raise InputError(
                f"Your method's {name} is {theirs!s:.60}, and the config's is {ours!s:.60}. "
                "Leave it out of the config, or make them agree."
            )


def _suits_tabular(request: TrainConfig, task: _tasks.Task, train: Dataset) -> bool:
    """Whether the data is for the `tabular` network, and the request leaves the network open."""
    shape = train.inputs.shape
    return (
        (request.model, request.pretrained) == (None, None)
        and not request.model_options  # They are the MLP's.
        and not task.rare_positives
        and not isinstance(train.inputs, Stream)
        and len(shape) == 2
        and shape[0] <= _MOST_ROWS
        and shape[1] <= _MOST_FEATURES
    )


def _usual_folds(
    request: TrainConfig, task: _tasks.Task, goal: posthoc.Goal, train: Dataset
) -> int:
    if request.validation_share is not None and not goal.needs_fresh_rows:
        return 1  # Those rows are to choose the epoch and fit the rule.
    return _FOLDS if request.model == _TABULAR or _suits_tabular(request, task, train) else 1


def frame(
    request: TrainConfig,
    source: Source,
    own: methods.Method | None = None,
    *,
    own_model: bool = False,
    by_units: bool = True,
) -> Framing:
    train, asked = source.train, goal_of(request)
    if asked is None and train.costs is not None:
        asked = posthoc.Cost(None)
    if own is not None and request.read.expert and request.fee is None:
        asked = None  # The fee is then the method's own.
    task, goal = _tasks.pose(train, asked, own)
    if own is None:
        named = _named_method(request, task, goal)
        method = named.build(task, goal)
    else:
        _check_own_method(own, asked and goal)
        named, method = MethodPlan(None, {}), own
    task.check(method, train)
    folds = request.folds or (1 if own_model else _usual_folds(request, task, goal, train))
    share = request.validation_share
    if share is None and folds > 1 and not goal.needs_fresh_rows:
        share = 0.0
    elif share is None:
        size = len(train)
        if by_units and goal.needs_fresh_rows:  # A guarantee counts each unit once.
            size = count_units(in_units(Source(train)).train)
        share = goal.validation_share(size * (1 if source.test else 1 - request.test_share))
    is_normalised = bool(method.normalize_outputs or request.normalize_outputs)
    outputs = OutputPlan(int(method.reject_outputs), is_normalised)
    split = SplitPlan(share, request.test_share, request.seed, by_units)
    is_tabular = folds > 1 and not own_model and _suits_tabular(request, task, train)
    return Framing(
        task, goal, named, outputs, split, folds, _TABULAR if is_tabular else request.model
    )


def encoder_for(
    framing: Framing, train: Dataset, *, compact: bool = True, rescale: bool = True
) -> Encoder:
    # N-grams triple the features, which only a network that skips zeros can afford.
    ngrams = framing.named_model == _TABULAR
    return fit_encoder(train, compact=compact, ngrams=ngrams, rescale=rescale)


def _check_images(request: TrainConfig, name: str | None, shape: tuple[int, ...]) -> None:
    needs = {
        "--pretrained": request.pretrained is not None,
        "--augment": bool(request.augment),
        f"--model {name}": name is not None and models.BACKBONES[name].needs_images,
    }
    for flag, needs_images in needs.items():
        if needs_images and len(shape) != 3:
            raise InputError(
                f"{flag} needs images of shape (height, width, channels); these examples have "
                f"shape {shape}. Leave it out."
            )


def _network(
    request: TrainConfig, name: str | None, examples: models.Examples
) -> tuple[NetworkPlan, models.Suggestion]:
    _check_images(request, name, examples.shape)
    # A user's own module trains as a network for any vector of numbers does.
    backbone = models.BACKBONES[name or models.default_backbone((examples.width,))]
    suggest = backbone.suggest
    if request.pretrained is not None:
        backbone = pretrained = models.pretrained_backbone(str(name))
        pretrained.check_inputs(examples.shape)
        suggest = pretrained.suggest_for_head if request.head_only else pretrained.suggest
    suggested = suggest(examples)
    given = {**suggested.options, **request.model_options}
    network = NetworkPlan(
        name,
        {} if name is None else backbone.all_options(name, given),
        None if request.pretrained is None else os.fspath(request.pretrained),
        request.head_only,
        tuple(request.augment or ()),
        request.seed,
    )
    return network, suggested


def complete(
    request: TrainConfig, framing: Framing, train: Dataset, *, own_model: bool = False
) -> Plan:
    """The remaining choices, made from the encoded training split."""
    shape, is_sparse = train.inputs.shape[1:], sparse.issparse(train.inputs)
    rare, rejects = framing.task.rare_positives, bool(framing.outputs.reject_outputs)
    examples = models.Examples(len(train), shape, is_sparse, rare, rejects, train.inputs)
    name = None if own_model else framing.named_model or models.default_backbone(shape)
    folds = request.folds or min(framing.folds, count_units(train))
    network, suggested = _network(request, name, examples)
    batch_size, epochs = request.batch_size, request.epochs
    if batch_size is None:
        # A batch is filled with repeats, which for large pictures take gigabytes and teach nothing.
        most = len(train) if math.prod(shape) > _LARGE_EXAMPLE else suggested.batch_size
        batch_size = training.Devices().round_up(min(suggested.batch_size, most))
    if epochs is None:
        _checks.count("batch_size", batch_size)
        affordable = suggested.steps // training.epoch_steps(len(train), folds, batch_size)
        epochs = min(max(affordable, _FEWEST_EPOCHS), suggested.most_epochs)
    rate = request.learning_rate or suggested.learning_rate
    are_fresh = framing.goal.needs_fresh_rows and folds == 1
    average = request.average_weights
    return Plan(
        **vars(dataclasses.replace(framing, folds=folds)),
        network=network,
        optimizer=OptimizerPlan(request.optimizer, request.schedule, rate, request.weight_decay),
        settings=training.Settings(
            epochs=epochs,
            batch_size=batch_size,
            seed=request.seed,
            keep_epoch=request.keep_epoch or ("last" if are_fresh else "best"),
            precision=request.precision,
            average_weights=suggested.average_weights if average is None else average,
        ),
    )
