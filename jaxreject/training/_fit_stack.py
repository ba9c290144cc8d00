"""Training many models as one program, from Python."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import optax
from flax import linen, nnx

from jaxreject import _checks, _storage, _tasks, models, runs
from jaxreject._errors import InputError
from jaxreject.data import Dataset
from jaxreject.training import _probes
from jaxreject.training._batches import first_input
from jaxreject.training._checkpointing import as_begun, run_to_the_end
from jaxreject.training._devices import Devices
from jaxreject.training._history import Progress
from jaxreject.training._inference import FitResult
from jaxreject.training._settings import Settings
from jaxreject.training._stack import Optimizer, Stack, Study, Trial

Blueprint = Callable[[nnx.Rngs], nnx.Module] | linen.Module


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


def _member(model: Blueprint, train: Dataset, seed: int) -> nnx.Module:
    if isinstance(model, nnx.Module) or not callable(model):
        raise InputError(
            "Each member needs its own first weights, so `model` must be a Linen module or a "
            "function that makes an NNX module, such as `lambda rngs: nnx.Linear(4, 3, rngs=rngs)`."
        )
    made = model if isinstance(model, linen.Module) else model(nnx.Rngs(seed))
    return models.as_nnx(made, first_input(train.inputs), seed)


def _identity(
    member: nnx.Module, study: Study, optimizer: Optimizer, settings: Settings
) -> runs.Record:
    trials, held, probes = {}, study.validation, {}
    losses = {id(trial.method.loss): trial.method for trial in study.trials}
    values = {key: _probes.loss_probe(method, study.train) for key, method in losses.items()}
    for index, trial in enumerate(study.trials):
        options = {"loss": trial.loss_options, "optimizer": trial.optimizer_options}
        numbers = {f"{to}.{k}": float(v) for to in options for k, v in options[to].items()}
        trials[f"trial {index}"] = {"seed": int(trial.seed), "cost": trial.method.cost, **numbers}
        probes[f"loss of trial {index}"] = values[id(trial.method.loss)]
    first = optimizer(**study.trials[0].optimizer_options)
    steps = settings.epochs * study.epoch_steps(settings.batch_size)
    shared = _probes.model_probes(member, first_input(study.train.inputs)) | {
        "optimiser": _probes.optimizer_probe(first, member),
        "schedule": _probes.schedule_probe(first, member, steps),
    }
    return {
        "config": dataclasses.asdict(settings) | {"folds": int(study.folds)} | trials,
        "source": {
            "fingerprint": study.train.fingerprint(),
            "validation": held and held.fingerprint(),
        },
        "variables": {name: array.shape for name, array in runs.named_arrays(member).items()},
        "probes": probes | shared,
    }


def _as_function(
    optimizer: optax.GradientTransformation | Optimizer | None, first: Trial
) -> Optimizer:
    if optimizer is None:
        return functools.partial(optax.adam, learning_rate=1e-3)
    if callable(optimizer):
        return optimizer
    if first.optimizer_options:
        raise InputError(
            "With `optimizer_options`, `optimizer` must be a function of them, such as "
            "`optax.adam`, and not its result."
        )
    return lambda: optimizer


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
    """Trains a classifier for each trial, all under one `vmap`, on all devices.

    Without folds, each is what `fit` would give, up to rounding. Keywords that are not described
    here are those of `fit`.

    Args:
        model: A function from `nnx.Rngs` to an NNX module, or a Linen module.
        trials: The method, the seed and the traced hyperparameters of each classifier.
        train: The examples to learn from.
        validation: The examples on which each rule is fitted and, without folds, each epoch chosen.
        folds: From 2 up, a classifier averages the logits of this many members, each of which
            leaves out one fold of `train`. Their logits on those folds choose the epoch and,
            without `validation`, fit the rule. For a method that fits a temperature, such as
            `ce`, the epoch is that of the lowest loss at the best temperature.
        optimizer: An optax optimiser, or a function from a trial's `optimizer_options` to one, such
            as `optax.adamw`. By default Adam, at a `learning_rate` of 1e-3.
        batch_size: Of each member. The devices share it.
        on_progress: Called after each step, with the first trial's figures.

    Returns:
        A classifier for each trial, in order, with its own history and kept epoch.

    Raises:
        FloatingPointError: If any trial diverges.
    """
    trials, chosen = list(trials), Devices(devices)
    _check_trials(trials)
    if not isinstance(train, Dataset) or not isinstance(validation, Dataset | None):
        raise InputError("A stack draws its own batches. Give a `data.Dataset(inputs, labels)`.")
    _checks.count("folds", folds)
    _checks.NON_NEGATIVE.check("checkpoint_every", checkpoint_every)
    settings = Settings(
        epochs=epochs,
        batch_size=batch_size,
        seed=trials[0].seed,
        keep_epoch=keep_epoch,
        precision=precision,
        average_weights=average_weights,
    )
    settings.check_shared_by(chosen)
    tasks, goals = zip(*(_tasks.pose(train, None, trial.method) for trial in trials), strict=True)
    if len(names := {task.name for task in tasks}) > 1:
        raise InputError(f"The trials are for {' and '.join(sorted(names))}. Use a stack for each.")
    trials = [dataclasses.replace(t, method=as_begun(t.method, checkpoints)) for t in trials]
    study = Study(tasks[0], goals, trials, folds, train, validation)
    build, descent = functools.partial(_member, model, train), _as_function(optimizer, trials[0])

    def identity() -> runs.Record:
        for trial in trials:  # Before the probe calls the loss.
            study.task.check(trial.method, train)
        return _identity(build(0), study, descent, settings)

    start = functools.partial(
        Stack, build, study, optimizer=descent, settings=settings, devices=chosen
    )
    stack = run_to_the_end(start, on_progress, checkpoints, checkpoint_every, identity)
    return [stack.result_of(index, held) for index, held in enumerate(stack.all_held_out())]
