"""From a request to all that training needs: the data, the settings as run, and their identity."""

import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from flax import nnx

from jaxreject import data, methods, models, posthoc, runs, training
from jaxreject._dataset import ArrayTree, Table
from jaxreject._errors import InputError, Option, input_error
from jaxreject._splits import SplitResult, split_source
from jaxreject.workflows import _defaults, _networks
from jaxreject.workflows._config import (
    TrainConfig,
    config_to_json,
    guarantee_of,
    stored_settings,
    trainer_settings,
)
from jaxreject.workflows._networks import Builder, own_network, probes_of

OPTIMIZER_SETTINGS = ("optimizer", "schedule", "learning_rate", "weight_decay")


class Splitter:
    """A source, split as each config asks. A comparison's runs share what it has worked out.

    Runs of earlier releases were not split `by_units`, and took each column as it came.
    """

    def __init__(self, source: data.Source, *, by_units: bool = True) -> None:
        if isinstance(source.train.inputs, ArrayTree):
            raise InputError(
                "A run stores one array of inputs for each example. Join yours, or use "
                "`training.fit`, which takes any pytree, and `Comparison.from_rows`."
            )
        self.source, self.by_units = source, by_units
        split = functools.partial(split_source, source, stratified=not by_units)
        self._split = functools.lru_cache(2)(split)  # With folds and without.

    @classmethod
    def reading(cls, config: TrainConfig, *, by_units: bool = True) -> "Splitter":
        load = data.load if by_units else data.load_as_is
        return cls(load(config.data, test=config.test, options=config.read), by_units=by_units)

    def split(self, config: TrainConfig, goal: posthoc.Goal) -> SplitResult:
        shares: Any = {"validation_share": config.validation_share, "test_share": config.test_share}
        return self._split(**shares, seed=config.seed, guarantee=goal.needs_fresh_rows)

    @functools.cached_property
    def _description(self) -> data.Description:
        return data.describe(self.source)

    def describe(self, split: SplitResult) -> data.Description:
        summary, warnings = self._description
        return data.Description(summary + split.account, warnings + split.warnings)

    @functools.cached_property
    def column_warnings(self) -> list[str]:
        return list(data.column_warnings(self.source.train))


class OwnTraining(NamedTuple):
    """The user's own optimiser and augmentation, as `compare` takes them."""

    optimizer: optax.GradientTransformation | Callable[[int], Any] | None = None
    augment: Callable[[jax.Array, Any], Any] | None = None

    def check(self, request: TrainConfig) -> None:
        """Refuses them beside the settings that they take the place of."""
        replaced = {"optimizer": OPTIMIZER_SETTINGS, "augment": ("augment", "head_only")}
        for name in (name for name, code in self._asdict().items() if code is not None):
            for setting in replaced[name]:
                if getattr(request, setting) != getattr(TrainConfig, setting):
                    template = (
                        "Your own {own} cannot go with the config's {setting}. Leave one out."
                    )
                    raise input_error(template, own=Option(name), setting=Option(setting))
        if self.augment is not None and not callable(self.augment):
            raise InputError(
                "`augment` must be a function `augment(key, inputs)`. Names go in the config."
            )

    def optimizer_for(self, config: TrainConfig, examples: int) -> optax.GradientTransformation:
        """That of a run on this many training examples: the user's, or else the config's."""
        made: Any = self.optimizer
        if made is None:
            return _networks.build_optimizer(config, _total_steps(config, examples))
        if callable(made) and not hasattr(made, "update"):
            if next(iter(inspect.signature(made).parameters), None) == "learning_rate":
                raise InputError("`optimizer` needs its learning rate, as in `optax.adam(1e-3)`.")
            made = made(_total_steps(config, examples))
        if not hasattr(made, "update"):
            raise InputError(
                "`optimizer` must be an optax optimiser, or a function from the number of steps to "
                f"one; got {made!r:.60}. A name goes in the `TrainConfig`."
            )
        return made


def _total_steps(config: TrainConfig, examples: int) -> int:
    settings = trainer_settings(config)
    return settings["epochs"] * training.epoch_steps(
        examples, settings["folds"], settings["batch_size"]
    )


class Setup(NamedTuple):
    """A config as it is run, with the data and the code that it names.

    `split` is encoded. `request` and `identity` are for `config.json`: what was asked for, and all
    that tells this run from another.
    """

    config: TrainConfig
    goal: posthoc.Goal
    method: methods.Method
    own_network: nnx.Module | None
    weights: models.Weights | None
    splitter: Splitter
    split: SplitResult
    encoder: data.Encoder
    request: runs.Record
    identity: runs.Record
    own: OwnTraining = OwnTraining()


def check_own(request: TrainConfig, model: object, method: methods.Method | None) -> None:
    """Refuses code of the user's own beside the settings that it takes the place of."""
    if model is not None and (
        request.model or request.model_options or request.pretrained or request.recipe
    ):
        raise InputError(
            "Your own `model` takes the place of the config's `model`, `model_options`, "
            "`pretrained` and `recipe`. Leave out one or the others."
        )
    if method is None:
        return
    if not isinstance(method, methods.Method):
        raise InputError("`method` must be a `methods.Method`. A name goes in the `TrainConfig`.")
    if request.method or request.method_options:
        raise InputError(
            "Your own `method` takes the place of the config's `method` and `method_options`. "
            "Leave out one or the others."
        )
    if guarantee_of(request) is None:
        posthoc.rule_text(method.rule)  # One that cannot be saved is refused before training.


def _request_record(request: TrainConfig, own_model: bool, own_method: bool) -> runs.Record:
    record = config_to_json(request) | {"own_model": own_model, "own_method": own_method}
    if request.cost_table is not None:  # The file may have changed since, or moved.
        table = data.load_cost_table(request.cost_table)
        record["costs"] = [table.classes, table.actions, table.values.tolist()]
    return record


def _as_begun(request: TrainConfig, earlier: runs.Record) -> TrainConfig:
    """`request`, with what must stay as it was where it leaves that open."""
    # The default is rounded to the number of devices, which may have changed since.
    kept: dict[str, Any] = {"batch_size": request.batch_size or earlier["config"]["batch_size"]}
    # A name on the Hub means the commit that the run began with.
    if str(first := earlier["config"].get("pretrained")).startswith(f"{request.pretrained}@"):
        kept["pretrained"] = first
    if earlier["version"] == 1:  # It had no folds, and so none of the defaults that go with them.
        kept["folds"] = request.folds or 1
    return dataclasses.replace(request, **kept)


def _splitter_for(request: TrainConfig, earlier: runs.Record | None) -> Splitter:
    if earlier is not None and earlier["version"] == 1:  # It read dates as categories.
        read = dataclasses.replace(request.read, date_order="none")
        request = dataclasses.replace(request, read=read)
    return Splitter.reading(request, by_units=earlier is None or earlier["problem"]["by_units"])


def _with_weights(
    request: TrainConfig, weights: models.Weights, train: data.Dataset, earlier: runs.Record | None
) -> tuple[TrainConfig, dict[str, Any]]:
    """`request` with what the weights say of themselves; and how pictures are resized for them.

    That is as it is asked for, or else as the run began, or else as the weights expect.
    """
    # A crop may cut off the object behind one of several labels. Arrays are the user's own crop.
    may_crop = isinstance(train.inputs, data.Pictures) and not train.multilabel
    expected = weights.resizing(crop=may_crop)
    began = {} if earlier is None else earlier["config"]["model_options"]
    resizing = {name: {**expected, **began, **request.model_options}[name] for name in expected}
    model, options = request.model or weights.architecture(), {**request.model_options, **resizing}
    filled = dataclasses.replace(
        request, model=model, model_options=options, pretrained=weights.source
    )
    return filled, resizing


def _with_key(request: TrainConfig, train: data.Dataset) -> TrainConfig:
    """With the key that was found for its `group`, so that later rows are grouped by it too."""
    roles = train.inputs.roles if isinstance(train.inputs, Table) else {}
    key = next((name for name, role in roles.items() if role == "key"), request.read.group)
    return dataclasses.replace(request, read=dataclasses.replace(request.read, group=key))


def _problem(
    config: TrainConfig, goal: posthoc.Goal, method: methods.Method, by_units: bool
) -> runs.Record:
    """What no config says, and a run needs in order to load without its method or its data."""
    return {
        "task": goal.task,
        "goal": goal.name,
        "reject_outputs": int(method.reject_outputs),
        "normalize_outputs": method.normalize_outputs,
        **{name: value for name, value in vars(goal).items() if name not in vars(config)},
        "by_units": by_units,
    }


def _origin(
    source: data.Source, module: Any, network: nnx.Module | None, weights: models.Weights | None
) -> runs.Record:
    """What the run was made from, beyond its settings."""
    origin = {
        "fingerprint": "-".join(part.fingerprint() for part in source if part is not None),
        "class_names": source.train.class_names,
        "module": None,
        "pretrained_weights": weights and weights.fingerprint(),
    }
    if network is not None:
        first = b"".join(array.tobytes() for array in runs.named_arrays(network).values())
        origin["module"] = type(module).__qualname__
        origin["first_weights"] = hashlib.sha256(first).hexdigest()[:16]
    return origin


def _check_weights(parts: data.Splits, goal: posthoc.Goal) -> None:
    """Weights count in training and on the validation rows, and nowhere else."""
    if goal.needs_fresh_rows and parts.validation and parts.validation.weights is not None:
        raise InputError(
            "A guarantee counts each row once, so it does not hold under `weights`. Leave them "
            "out, or give a `cost` in its place."
        )
    if parts.test and parts.test.weights is not None:
        raise InputError(
            "The test figures and their intervals count each row once. Give test rows without "
            "`weights`, as `data.Source(train, test)`, or use `training.fit`."
        )


def _own_probes(setup: Setup) -> dict[str, Any]:
    """What tells the user's optimiser and augmentation from others."""
    config, train = setup.config, setup.split.parts.train
    probes: dict[str, Any] = {}
    if setup.own.optimizer is not None:
        outputs, ids = (
            setup.method.num_outputs(train.num_classes),
            "ids" in setup.identity["problem"],
        )
        model = _networks.build_network(config, setup.own_network, setup.encoder, outputs, ids=ids)
        optimizer = setup.own.optimizer_for(config, len(train))
        probes |= training.optimizer_probes(optimizer, model, _total_steps(config, len(train)))
    if setup.own.augment is not None:
        probes["augmentation"] = training.augmentation_probe(setup.own.augment, train.inputs)
    return probes


def prepare(
    request: TrainConfig,
    earlier: runs.Record | None = None,
    *,
    build: Builder | None = None,
    own_method: methods.Method | None = None,
    splitter: Splitter | None = None,
    own: OwnTraining = OwnTraining(),  # noqa: B008
) -> Setup:
    """Reads, splits and encodes the data, and fills in the request's defaults.

    Args:
        request: The settings as they were asked for.
        earlier: The `config.json` of the folder's run, if it has one. The very same request gets
            the settings that it was given then, so that a run outlives a change of the defaults.
        build: Makes the user's own module.
        own_method: The user's own.
        splitter: The data, if it has been read.
        own: The user's optimiser and augmentation.
    """
    if request.head_only and jax.process_count() > 1:
        fault = "keeps its features on one host. Run it on one, undistributed."
        raise input_error("{option.head_only} " + fault)
    own_model = build is not None
    asked = _request_record(request, own_model, own_method is not None)
    # Format 1 stored no request, had one recipe for all images, and kept every feature.
    is_format_1 = earlier is not None and earlier["version"] == 1
    is_repeated = earlier and not is_format_1 and not runs.differences(earlier, {"request": asked})
    request = request if earlier is None else _as_begun(request, earlier)
    weights = None if request.pretrained is None else models.Weights(request.pretrained)
    splitter = splitter or _splitter_for(request, earlier)
    source, by_units = splitter.source, splitter.by_units
    request = _with_key(request, source.train)
    if not by_units:  # An earlier release began this run or comparison, and had no warm-up.
        options = {**runs.NO_WARM_UP.get(request.method, {}), **request.method_options}
        request = dataclasses.replace(request, method_options=options)
    resizing: dict[str, Any] = {}
    if weights is not None:
        request, resizing = _with_weights(request, weights, source.train, earlier)

    if earlier and is_repeated:
        config, goal = stored_settings(earlier)
        config = dataclasses.replace(config, **{n: vars(request)[n] for n in runs.FREE_TO_CHANGE})
        method = own_method or methods.for_goal(goal, str(config.method), config.method_options)
    else:
        request = _defaults.with_recipe(request, source.train, by_colour=not is_format_1)
        config, goal, method = _defaults.before_splitting(
            request, source, own_method, own_model=own_model, by_units=by_units
        )
    method = method if by_units else methods.as_first_released(method)
    normalize = bool(method.normalize_outputs or config.normalize_outputs)
    if earlier and is_repeated:
        normalize = earlier["problem"]["normalize_outputs"]
    method = dataclasses.replace(method, normalize_outputs=normalize)

    split = splitter.split(config, goal)
    _check_weights(split.parts, goal)
    outputs, shape = method.num_outputs(source.train.num_classes), source.train.inputs.shape[1:]
    module, ids = None, False
    # A run that began with scaled integers goes on with them.
    if (
        build
        and _networks.may_be_ids(source.train)
        and (not earlier or "ids" in earlier["problem"])
    ):
        module = build(shape, outputs, rngs=nnx.Rngs(config.seed))
        ids = _networks.takes_ids(module, shape)
    rescale = earlier is None or earlier["source"]["rescaled"]  # The encoder is fitted anew.
    encoder = (
        data.Encoder(shape)
        if ids
        else data.fit_encoder(
            split.parts.train,
            compact=not (own_model or is_format_1),
            # N-grams triple the features, which only a network that skips zeros can afford.
            ngrams=config.model == _defaults.TABULAR,
            rescale=rescale,
        )
    )
    encoder = dataclasses.replace(encoder, **resizing)
    split = split._replace(parts=data.Splits._make(part and encoder(part) for part in split.parts))
    train = split.parts.train
    if not is_repeated:
        config = _defaults.after_encoding(
            config, method, train, own_model=own_model, may_drop_folds=request.folds is None
        )
    if earlier is None:
        training.Devices().check_batch_size(config.batch_size or 1)

    network = None
    probes = {"loss": own_method and training.loss_probe(method, train)}
    if build is not None:
        if module is None:
            module = build(encoder.shape, outputs, rngs=nnx.Rngs(config.seed))
        network = own_network(module, encoder.shape, config.seed, ids)
        probes |= probes_of(network, encoder.shape, ids)
        if earlier is None:
            training.check_mode_switches(network, train.inputs)
    # Only what a run has is recorded, so that those of earlier releases stay as they are.
    code = {f"own_{name}": True for name, value in own._asdict().items() if value is not None}
    identity = {
        "config": config_to_json(config),
        "problem": _problem(config, goal, method, by_units) | ({"ids": True} if ids else {}),
        "source": _origin(source, module, network, weights) | {"rescaled": rescale} | code,
        "probes": probes,
    }
    setup = Setup(
        config, goal, method, network, weights, splitter, split, encoder, asked, identity, own
    )
    probes |= _own_probes(setup)
    return setup
