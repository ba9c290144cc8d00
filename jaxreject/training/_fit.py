"""Training any model with any method, from Python."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import optax
from flax import nnx

from jaxreject import _checks, _storage, _tasks, models, runs
from jaxreject._errors import InputError
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.training import _probes
from jaxreject.training._batches import first_input
from jaxreject.training._checkpointing import as_begun, run_to_the_end
from jaxreject.training._devices import Devices
from jaxreject.training._feeds import Feed, Given, Shuffled
from jaxreject.training._history import Progress
from jaxreject.training._inference import FitResult
from jaxreject.training._loaders import Loader, dataset_of
from jaxreject.training._loop import Loop, Problem
from jaxreject.training._settings import Settings
from jaxreject.training._validation import output_shape

Examples = Dataset | Iterable[Any]


def _class_names(
    model: nnx.Module, method: Method, train: Dataset | Loader, held: Examples | None
) -> tuple[str, ...]:
    """Batches do not say how many classes there are, so the model's width does."""
    if isinstance(train, Dataset):
        return train.class_names
    width = getattr(output_shape(model, train.inputs), "shape", (0,))[-1]
    names = tuple(map(str, range(width - method.reject_outputs)))
    return (
        held.class_names if isinstance(held, Dataset) and held.num_classes >= len(names) else names
    )


def _feed(
    train: Dataset | Loader,
    names: Sequence[str],
    method: Method,
    settings: Settings,
    steps_per_epoch: int | None,
    devices: Devices,
) -> Feed:
    multilabel = method.is_multilabel
    if isinstance(train, Loader):
        if not train.has_single_examples:
            return Given(train, names, multilabel=multilabel, epoch_steps=steps_per_epoch)
        train = dataset_of(train.gathered(), names, multilabel=multilabel)
    if steps_per_epoch is not None:
        raise InputError("`steps_per_epoch` is for your own batches. Here, leave it out.")
    settings.check_shared_by(devices)
    return Shuffled(train, batch_size=settings.batch_size, seed=settings.seed)


def _identity(
    model: nnx.Module, problem: Problem, optimizer: optax.GradientTransformation, **settings: Any
) -> runs.Record:
    held, steps = problem.validation, settings["epochs"] * problem.feed.epoch_steps
    shapes = {name: array.shape for name, array in runs.named_arrays(model).items()}
    return {
        "config": settings | {"cost": problem.method.cost},
        "source": problem.feed.identity() | {"validation": held and held.fingerprint()},
        "variables": shapes,
        "probes": {
            "loss": _probes.loss_probe(problem.method, problem.feed.sample),
            "optimiser": _probes.optimizer_probe(optimizer, model),
            "schedule": _probes.schedule_probe(optimizer, model, steps),
            **_probes.model_probes(model, first_input(problem.feed.sample.inputs)),
        },
    }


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
) -> FitResult:
    """Trains `model` on all devices. An NNX module is changed in place, and left in eval mode.

    After `jax.distributed.initialize`, make the same call on every host. A mesh that is set does
    not change the result: each device holds the whole model.

    Args:
        model: Any NNX or Linen module from a batch of inputs to `method.num_outputs(K)` logits. Its
            `BatchNorm` layers share their statistics across devices while it trains. A Linen
            module's `__call__` may take `train`: see `models.LinenModel`.
        method: The loss, and how the outputs are read.
        train: A `Dataset`, a Grain dataset, or any iterable of batches that can be iterated again.
            A batch is `(inputs, labels)`, a `Dataset`, or a dictionary with the keys of one.
        validation: The examples on which the rule is fitted and the best epoch chosen, or None.
            Batches are gathered in memory.
        optimizer: Any optax optimiser; Adam at 1e-3 by default.
        epochs: Exactly this many passes over `train`.
        batch_size: The global batch, which the devices share. Your own batches keep their size.
        seed: Sets the order of the examples, and a Linen module's first weights and dropout. An
            NNX module draws from its own streams.
        keep_epoch: The epoch with the lowest validation risk (the later of equals), or the last.
            For multi-label data, a later epoch with a lower validation loss wins too. Without
            validation data it is always the last.
        precision: What Flax's layers compute in while they train, unless they have a `dtype` of
            their own. Parameters, losses and evaluation stay in float32.
        average_weights: Above 0, the decay of a moving average of the model's variables, such as
            0.999. The average is what is validated and kept.
        devices: The devices to use; by default all, on every host.
        on_progress: Called after each step.
        checkpoints: A folder to save to. The same call then goes on from where it was stopped, or
            gives the finished result. A folder with anything else in it is refused, and so is
            another model, loss, optimiser, schedule or data.
        checkpoint_every: The seconds between checkpoints.
        steps_per_epoch: For your own batches: how many make an epoch. By default one pass does, so
            an endless source needs it.
        freeze_statistics: Keep the running statistics of every `BatchNorm`, and normalise by them.

    Returns:
        The classifier and its history. Its `model` is the one passed in, followed by batch
        normalisation if the method asks for that.

    Raises:
        FloatingPointError: If training diverges. `model` then keeps its first weights.
        KeyboardInterrupt: With `checkpoints`, on Ctrl-C or SIGTERM, once the run is saved.
    """
    settings = Settings(
        epochs=epochs,
        batch_size=batch_size,
        seed=seed,
        keep_epoch=keep_epoch,
        precision=precision,
        average_weights=average_weights,
    )
    _checks.NON_NEGATIVE.check("checkpoint_every", checkpoint_every)
    optimizer, chosen = optax.adam(1e-3) if optimizer is None else optimizer, Devices(devices)
    source = train if isinstance(train, Dataset) else Loader(train)
    network = models.as_nnx(model, first_input(source.inputs), seed)
    names = _class_names(network, method, source, validation)
    feed = _feed(source, names, method, settings, steps_per_epoch, chosen)
    if not isinstance(validation, Dataset | None):
        gathered = Loader(validation).gathered()
        validation = dataset_of(gathered, names, multilabel=feed.sample.multilabel)
    method = as_begun(method, checkpoints)
    problem = Problem(*_tasks.pose(feed.sample, None, method), method, feed, validation)
    start = functools.partial(
        Loop,
        network,
        problem,
        optimizer=optimizer,
        settings=settings,
        devices=chosen,
        freeze_statistics=freeze_statistics,
    )

    def identity() -> runs.Record:
        problem.task.check(method, feed.sample)  # Before the probe calls the loss.
        kept = dataclasses.asdict(settings)
        return _identity(network, problem, optimizer, **kept, frozen=freeze_statistics)

    loop = run_to_the_end(start, on_progress, checkpoints, checkpoint_every, identity)
    return loop.result(loop.held_out())
