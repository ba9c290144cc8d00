"""Training any model with any method from Python, alone or many as one program."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import optax
from flax import linen, nnx

from jaxreject import _checks, _storage, methods, models, runs
from jaxreject._dataset import Dataset
from jaxreject._errors import InputError, check_choice
from jaxreject.methods import Method
from jaxreject.training import _batches, _identity
from jaxreject.training._batches import first_input
from jaxreject.training._devices import Devices, on_first_host
from jaxreject.training._inference import Classifier, Padding, check_mode_switches, output_shape
from jaxreject.training._pipelines import HeldBatches, Labelling, Loader, LoaderFeed, held_out
from jaxreject.training._step import Optimizer, Trial
from jaxreject.training._trainer import Epoch, Progress, Trainer

Examples = Dataset | Iterable[Any]
Blueprint = Callable[[nnx.Rngs], nnx.Module] | linen.Module

_DECAY = _checks.Interval(0, 1, "[)", "0.999 averages over about 1,000 steps, and 0 over none.")
_CHECKS: dict[str, Callable[[Any], None]] = {
    "epochs": lambda value: _checks.count("epochs", value),
    "batch_size": lambda value: _checks.count("batch_size", value),
    "seed": lambda value: _checks.count("seed", value, least=0),
    "keep_epoch": lambda value: check_choice("`keep_epoch`", value, ("best", "last")),
    "precision": lambda value: check_choice("precision", value, ("float32", "bfloat16")),
    "average_weights": lambda value: _DECAY.check("average_weights", value),
    "folds": lambda value: _checks.count("folds", value),
}


@dataclasses.dataclass(frozen=True, eq=False)
class FitResult(Classifier):
    """A trained `Classifier` together with its training history.

    Attributes:
        history: The metrics of every epoch.
        kept_epoch: The epoch that the model and the rule come from, counting from 1.
    """

    history: tuple[Epoch, ...] = dataclasses.field(repr=False)
    kept_epoch: int


def checked_settings(**settings: Any) -> dict[str, Any]:
    """These keywords of `fit` or `fit_stack`, checked, and without NumPy's scalars, for JSON."""
    for name, value in settings.items():
        _CHECKS[name](value)
    return {name: v.item() if isinstance(v, np.generic) else v for name, v in settings.items()}


def _fit(
    build: Callable[[int, int], nnx.Module],
    trials: Sequence[Trial],
    train: Dataset | LoaderFeed,
    validation: Dataset | HeldBatches | None,
    *,
    settings: dict[str, Any],
    config: runs.Record,
    loss_names: Sequence[str],
    optimizer: Optimizer,
    devices: Devices,
    on_progress: Callable[[Progress], None] | None,
    checkpoints: _storage.Path | None,
    checkpoint_every: float,
) -> list[FitResult]:
    """Trains in memory, or by way of a folder.

    `settings` are keywords of `Trainer`. A folder's `config.json` has this `config`, and the probe
    of each trial's loss under these names.
    """
    _checks.NON_NEGATIVE.check("checkpoint_every", checkpoint_every)
    data = train if isinstance(train, Dataset) else train.sample
    if isinstance(train, Dataset):
        devices.check_batch_size(settings["batch_size"])
    member = build(0, 0)
    check_mode_switches(member, train.inputs)
    goals = [methods.resolve_goal(data, None, trial.method) for trial in trials]
    if len(tasks := {goal.task for goal in goals}) > 1:
        raise InputError(f"The trials are for {' and '.join(sorted(tasks))}. Use a stack for each.")
    keywords: Any = settings | {"optimizer": optimizer, "devices": devices}
    if checkpoints is None:
        trainer = Trainer(build, trials, goals, train, validation, **keywords)
        trainer.run(on_progress)
        return _results(trainer)

    for trial, goal in zip(trials, goals, strict=True):  # Before the probe calls the loss.
        methods.check_method(trial.method, goal, data)
    folder = runs.Folder(checkpoints)
    if (earlier := on_first_host(folder.existing_run)) and earlier["version"] == 1:
        as_begun = methods.as_first_released
        trials = [dataclasses.replace(trial, method=as_begun(trial.method)) for trial in trials]
    first = optimizer(**trials[0].optimizer_options)
    losses = {name: trial.method for name, trial in zip(loss_names, trials, strict=True)}
    identity = _identify(member, first, train, validation, config, losses)
    with _identity.claim(folder, identity):
        saved = runs.Checkpoints(folder.checkpoints, every=checkpoint_every)
        snapshot = on_first_host(saved.newest)
        trainer = Trainer(build, trials, goals, train, validation, **keywords, snapshot=snapshot)
        del snapshot  # It may be gigabytes.
        trainer.run(on_progress, saved)
        on_first_host(lambda: saved.prune(kept=1))
    return _results(trainer)


def _identify(
    member: nnx.Module,
    optimizer: optax.GradientTransformation,
    train: Dataset | LoaderFeed,
    validation: Dataset | HeldBatches | None,
    config: runs.Record,
    losses: Mapping[str, Method],
) -> runs.Record:
    """What must be the same for a folder's run to be resumed."""
    source: runs.Record
    if isinstance(train, Dataset):
        steps = _batches.epoch_steps(len(train), config.get("folds", 1), config["batch_size"])
        data, source = train, {"fingerprint": train.fingerprint()}
    else:
        data, steps = train.sample, train.epoch_steps
        source = {"batch_shape": train.inputs.shape, "steps_per_epoch": steps}
    distinct = {id(method.loss): method for method in losses.values()}
    values = {key: _identity.loss_probe(method, data) for key, method in distinct.items()}
    return {
        "config": config,
        "source": source | {"validation": validation and validation.fingerprint()},
        "variables": {name: array.shape for name, array in runs.named_arrays(member).items()},
        "probes": {
            **{name: values[id(method.loss)] for name, method in losses.items()},
            **_identity.model_probes(member, first_input(train.inputs)),
            **_identity.optimizer_probes(optimizer, member, config["epochs"] * steps),
        },
    }


def _results(trainer: Trainer) -> list[FitResult]:
    """Each trial's kept model, with its method's rule fitted on the held-out rows."""
    data, results = trainer.feed.sample, []
    names, shape, local = data.class_names, trainer.feed.inputs.shape[1:], trainer.devices.local
    for index, held in enumerate(trainer.held_out()):
        rule = methods.fitted_rule(
            trainer.kept_method(index), held, row_costs=data.costs is not None
        )
        model, history = trainer.kept_model(index), trainer.histories[index]
        results.append(FitResult(model, rule, names, shape, *history, devices=local))
    return results


def _labelling(
    model: nnx.Module, method: Method, train: Dataset | Loader, held: Examples | None
) -> Labelling:
    """Batches do not say how many classes there are, nor what their axes are. The logits do."""
    if isinstance(train, Dataset):
        return Labelling(train.class_names, train.multilabel)
    shape: Sequence[int] = getattr(output_shape(model, train.inputs), "shape", ())
    if len(shape) < 2:
        raise InputError("The model must give one array of logits, with an axis of classes last.")
    names = tuple(map(str, range(shape[-1] - method.reject_outputs)))
    if isinstance(held, Dataset) and held.num_classes >= len(names):
        names = held.class_names
    axes = 1 if train.has_single_examples else len(shape) - 1
    return Labelling(names, method.is_multilabel, axes)


def _examples(
    train: Dataset | Loader, labelling: Labelling, padding: Padding, steps_per_epoch: int | None
) -> Dataset | LoaderFeed:
    """The user's own batches as they come, or single examples for the trainer to shuffle."""
    if isinstance(train, Loader):
        if not train.has_single_examples:
            return LoaderFeed(train, labelling, padding, steps_per_epoch)
        train = labelling.dataset(*train.gathered())
    if steps_per_epoch is not None:
        raise InputError("`steps_per_epoch` is for your own batches. Here, leave it out.")
    return train


def fit(
    model: models.Model,
    method: Method,
    train: Examples,
    validation: Examples | None = None,
    *,
    optimizer: optax.GradientTransformation | None = None,
    epochs: int = 10,
    batch_size: int = 128,
    seed: int = 0,
    keep_epoch: Literal["best", "last"] = "best",
    precision: Literal["float32", "bfloat16"] = "float32",
    average_weights: float = 0.0,
    devices: Sequence[Any] | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    checkpoints: _storage.Path | None = None,
    checkpoint_every: float = 60.0,
    steps_per_epoch: int | None = None,
    freeze_statistics: bool = False,
    on_epoch: Callable[[tuple[Epoch, ...]], object] | None = None,
) -> FitResult:
    """Trains `model` on all devices. An NNX module is trained in place and left in eval mode.

    With several hosts, make the same call on each after `jax.distributed.initialize`. Every device
    holds the whole model, so setting a mesh does not change the result.

    Args:
        model: An NNX or Linen module that maps a batch of inputs to `method.num_outputs(K)` logits
            per example or per token. A field or argument such as `train` sets its mode; see
            `models.LinenModel`. `BatchNorm` layers share their statistics across devices.
        method: The loss and its decision rule.
        train: A `Dataset`, a Grain dataset, or any iterable of batches that can be iterated
            repeatedly. A batch is `(inputs, labels)`, a `Dataset`, or a dictionary with those keys
            and optionally `cost`, `where`, `weights` and `soft_labels`. The inputs may be any
            pytree of arrays, and batches may differ in length. Labels with one axis fewer than the
            logits are class indices.
        validation: The examples on which the epoch is selected and the rule is fitted. If they are
            given as batches, these are gathered in memory.
        optimizer: An optax optimiser. The default is Adam with a learning rate of 1e-3.
        epochs: The number of passes over `train`.
        batch_size: The total batch size over all devices. Your own batches keep their size.
        seed: The seed of the shuffling, and of a Linen module's initial weights and dropout. An NNX
            module uses its own random streams.
        keep_epoch: `"best"` keeps the latest epoch with the lowest validation risk; for multi-label
            data, a later epoch with a lower validation loss is also preferred. Without a validation
            set, the last epoch is always kept.
        precision: The dtype that Flax layers compute in during training, unless they have their own
            `dtype`. Parameters, losses and evaluation stay in float32.
        average_weights: If positive, the decay of a moving average of the model's variables, such
            as 0.999. The average is then validated and kept instead of the latest variables.
        devices: The devices to use. The default is all devices on all hosts.
        on_progress: Called with a `Progress` after each step.
        checkpoints: A folder for checkpoints. Repeating the call resumes training, or returns the
            finished result. An error is raised if the folder holds anything else, or if the model,
            loss, optimiser, schedule or data have changed.
        checkpoint_every: The number of seconds between checkpoints.
        steps_per_epoch: The number of your own batches in an epoch. The default is one pass over
            them, so an endless source requires this argument.
        freeze_statistics: Whether every `BatchNorm` uses its running statistics without updating
            them.
        on_epoch: Called after each epoch with the whole history, including epochs before a resume.
            If it returns True, training stops and the run counts as finished.

    Returns:
        The classifier and its history. Its `model` is the one passed in, followed by batch
        normalisation if `method.normalize_outputs` is true.

    Raises:
        FloatingPointError: If training diverges. `model` then keeps its initial weights.
        KeyboardInterrupt: With `checkpoints`, on Ctrl-C or SIGTERM, after saving a checkpoint.
    """
    settings = checked_settings(
        epochs=epochs,
        batch_size=batch_size,
        keep_epoch=keep_epoch,
        precision=precision,
        average_weights=average_weights,
    )
    seed = checked_settings(seed=seed)["seed"]
    source = train if isinstance(train, Dataset) else Loader(train)
    network = models.as_nnx(model, first_input(source.inputs), seed)
    labelling = _labelling(network, method, source, validation)
    padding = Padding(network, source.inputs.shape[1:], is_allowed=not method.normalize_outputs)
    examples = _examples(source, labelling, padding, steps_per_epoch)
    sample = examples if isinstance(examples, Dataset) else examples.sample
    labelling = labelling._replace(multilabel=sample.multilabel)
    held: Any = validation
    if not isinstance(held, Dataset | None):
        held = held_out(Loader(held), labelling, padding)
    (result,) = _fit(
        lambda *_: network,
        [Trial(method, seed=seed)],
        examples,
        held,
        settings=settings | {"freeze_statistics": freeze_statistics, "on_epoch": on_epoch},
        config=settings | {"seed": seed, "frozen": freeze_statistics, "cost": method.cost},
        loss_names=["loss"],
        optimizer=_as_function(optimizer),
        devices=Devices(devices),
        on_progress=on_progress,
        checkpoints=checkpoints,
        checkpoint_every=checkpoint_every,
    )
    return result


def _check_trials(trials: Sequence[Trial]) -> None:
    if not trials or not all(isinstance(trial, Trial) for trial in trials):
        raise InputError("`trials` must be one or more `training.Trial(method, seed=...)`.")
    for index, trial in enumerate(trials):
        _checks.count("seed", trial.seed, least=0)
        for part, of in {
            "reject outputs": lambda t: t.method.reject_outputs,
            "normalised outputs": lambda t: t.method.normalize_outputs,
            "`loss_options`": lambda t: sorted(t.loss_options),
            "`optimizer_options`": lambda t: sorted(t.optimizer_options),
        }.items():
            if of(trial) != of(trials[0]):
                raise InputError(
                    f"Trials 0 and {index} differ in their {part}: {of(trials[0])} and "
                    f"{of(trial)}. Make them alike, or train them in two stacks."
                )


def _member(model: Blueprint, train: Dataset, _: int, seed: int) -> nnx.Module:
    if isinstance(model, nnx.Module) or not callable(model):
        raise InputError(
            "Each member needs its own initial weights, so `model` must be a Linen module or a "
            "function that makes an NNX module, such as `lambda rngs: nnx.Linear(4, 3, "
            "rngs=rngs)`."
        )
    made = model if isinstance(model, linen.Module) else model(nnx.Rngs(seed))
    return models.as_nnx(made, first_input(train.inputs), seed)


def _as_function(optimizer: optax.GradientTransformation | Optimizer | None) -> Optimizer:
    if optimizer is None:
        return functools.partial(optax.adam, learning_rate=1e-3)

    def fixed(**options: float) -> Any:
        if options:
            raise InputError(
                "With `optimizer_options`, `optimizer` must be a function of them, such as "
                "`optax.adam`, and not its result."
            )
        return optimizer

    return optimizer if callable(optimizer) else fixed


def fit_stack(
    model: Blueprint,
    trials: Sequence[Trial],
    train: Dataset,
    validation: Dataset | None = None,
    *,
    folds: int = 1,
    optimizer: optax.GradientTransformation | Optimizer | None = None,
    epochs: int = 10,
    batch_size: int = 128,
    keep_epoch: Literal["best", "last"] = "best",
    precision: Literal["float32", "bfloat16"] = "float32",
    average_weights: float = 0.0,
    devices: Sequence[Any] | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    checkpoints: _storage.Path | None = None,
    checkpoint_every: float = 60.0,
) -> list[FitResult]:
    """Trains one classifier for each trial under a single `vmap`, on all devices.

    Without folds, each result matches that of `fit`, up to rounding. Arguments that are not
    described here are as in `fit`.

    Args:
        model: A function from `nnx.Rngs` to an NNX module, or a Linen module.
        trials: The method, seed and hyperparameters of each classifier.
        train: The training set.
        validation: The examples that fit each rule and, without folds, select each epoch.
        folds: If 2 or more, each classifier averages the logits of this many networks, each trained
            with one fold of `train` left out. The out-of-fold logits select the epoch and, without
            `validation`, fit the rule. For a method that fits a temperature, such as `ce`, the
            selected epoch has the lowest loss after temperature scaling.
        optimizer: An optax optimiser, or a function such as `optax.adamw` that builds one from a
            trial's `optimizer_options`. The default is Adam with a `learning_rate` of 1e-3.
        batch_size: The batch size of each network, in total over all devices.
        on_progress: Called after each step, with the first trial's metrics.

    Returns:
        A classifier for each trial, in order, with its own history and selected epoch.

    Raises:
        FloatingPointError: If any trial diverges.
    """
    trials = list(trials)
    _check_trials(trials)
    if not isinstance(train, Dataset) or not isinstance(validation, Dataset | None):
        raise InputError("A stack draws its own batches. Give a `data.Dataset(inputs, labels)`.")
    settings = checked_settings(
        folds=folds,
        epochs=epochs,
        batch_size=batch_size,
        keep_epoch=keep_epoch,
        precision=precision,
        average_weights=average_weights,
    )
    config = settings | {"seed": int(trials[0].seed)}
    for index, trial in enumerate(trials):
        options = {"loss": trial.loss_options, "optimizer": trial.optimizer_options}
        numbers = {f"{to}.{k}": float(v) for to in options for k, v in options[to].items()}
        config[f"trial {index}"] = {"seed": int(trial.seed), "cost": trial.method.cost, **numbers}
    return _fit(
        functools.partial(_member, model, train),
        trials,
        train,
        validation,
        settings=settings,
        config=config,
        loss_names=[f"loss of trial {index}" for index in range(len(trials))],
        optimizer=_as_function(optimizer),
        devices=Devices(devices),
        on_progress=on_progress,
        checkpoints=checkpoints,
        checkpoint_every=checkpoint_every,
    )
