"""The training loop. It knows no loss and no model by name."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax
from flax import nnx
from numpy.typing import NDArray

from jaxreject import _checks, metrics, models, posthoc
from jaxreject._errors import InputError, check_choice
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.training import _batches
from jaxreject.training._devices import Devices, first_replica
from jaxreject.training._inference import Classifier, Forward, decide
from jaxreject.training._step import TrainState, make_step, split_model

# Enough to keep the devices busy. With no bound, the queue of steps grows until, on jaxlib 0.10,
# simulated CPU devices deadlock in their all-reduce.
_STEPS_IN_FLIGHT = 4


class Epoch(NamedTuple):
    """One epoch's figures. Those on validation data are None where there is none."""

    number: int
    train_loss: float
    validation_loss: float | None = None
    validation_risk: float | None = None


class Progress(NamedTuple):
    """How far training has come, and the last finished epoch."""

    step: int
    total_steps: int
    epoch: Epoch | None


@dataclasses.dataclass(frozen=True, eq=False)
class FitResult(Classifier):
    """A `Classifier` with the story of its training.

    Attributes:
        history: Every epoch's figures.
        kept_epoch: The number, from 1, of the epoch that the model and the rule come from.
    """

    history: tuple[Epoch, ...] = dataclasses.field(repr=False)
    kept_epoch: int


def check_settings(*, epochs: int, batch_size: int, seed: int, keep: str, devices: Devices) -> None:
    _checks.count("epochs", epochs)
    _checks.count("batch_size", batch_size)
    _checks.count("seed", seed, least=0)
    check_choice("`keep`", keep, ("best", "last"))
    if batch_size % len(devices):
        raise InputError(
            f"A batch of {batch_size} cannot be shared evenly by {len(devices)} devices. "
            f"Use a batch size of {devices.round_up(batch_size)}."
        )


def _check_data(model: nnx.Module, method: Method, train: Dataset, held: Dataset | None) -> None:
    if not isinstance(train, Dataset) or not isinstance(held, Dataset | None):
        raise InputError("`train` and `validation` must each be a `data.Dataset(inputs, labels)`.")
    if held is not None:
        shape = (len(held), *train.inputs.shape[1:])
        _checks.shape("validation.inputs", held.inputs, shape, meaning="like the training inputs")
        if held.class_names != train.class_names[: held.num_classes]:
            raise InputError(
                "`validation` has other classes than `train`. Give both the same names."
            )
    probe = nnx.clone(model)
    probe.eval()
    logits = nnx.eval_shape(lambda model: model(train.inputs[:1]), probe)
    wanted = method.num_outputs(train.num_classes)
    if logits.shape != (1, wanted):
        raise InputError(
            f"The model gives outputs of shape {logits.shape[1:]} for an example, and this method "
            f"needs {wanted} for {train.num_classes} classes. "
            "Make its last layer `method.num_outputs(num_classes)` wide."
        )


def _validate(
    method: Method, logits: NDArray[Any], data: Dataset
) -> tuple[posthoc.Rule, float, float]:
    """The rule fitted on these logits, their mean loss, and that rule's 0-1-c risk."""
    rule = method.rule if method.fit_rule is None else method.fit_rule(logits, data.labels)
    loss = jax.jit(method.loss)(logits, data.labels, **_batches.loss_arguments(data))
    cost = method.cost if data.costs is None else data.costs
    risk = metrics.zero_one_c(decide(rule, logits, data.costs), data.labels, cost=cost)
    return rule, float(np.mean(np.asarray(loss))), risk


def _check_finite(values: Any, epoch: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise FloatingPointError(
            f"Training diverged in epoch {epoch}: the loss or the model is no longer finite. "
            "Lower the learning rate, or scale the inputs."
        )


def fit(
    model: nnx.Module,
    method: Method,
    train: Dataset,
    validation: Dataset | None = None,
    *,
    optimizer: optax.GradientTransformation | None = None,
    epochs: int = 10,
    batch_size: int = 128,
    seed: int = 0,
    keep: Literal["best", "last"] = "best",
    devices: Sequence[Any] | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> FitResult:
    """Trains `model` in place, on all local devices, and leaves it in evaluation mode.

    Args:
        model: Any NNX module from a batch of inputs to `method.num_outputs(K)` logits. Its
            `nnx.BatchNorm` layers share their statistics across devices while it trains.
        method: The loss, and how the outputs are read.
        train: The examples to learn from.
        validation: The examples on which the rule is fitted and the best epoch chosen, or None.
        optimizer: Any optax optimiser; Adam at 1e-3 by default.
        epochs: Exactly this many passes over `train`.
        batch_size: The global batch, which the devices share.
        seed: Sets the order of the examples. Dropout draws from the model's own streams.
        keep: The epoch with the lowest validation risk (the later of equals), or the last.
            Without validation data it is always the last.
        devices: The devices to use; all local ones by default.
        on_progress: Called after each step and each epoch.

    Returns:
        The classifier and its history. Its `model` is the one passed in, followed by batch
        normalisation if the method asks for that.

    Raises:
        FloatingPointError: If training diverges. `model` then keeps its first weights.
    """
    group = Devices(devices)
    check_settings(epochs=epochs, batch_size=batch_size, seed=seed, keep=keep, devices=group)
    _check_data(model, method, train, validation)
    if method.normalize_outputs:
        model = models.NormalizedOutputs(model, method.num_outputs(train.num_classes))
    optimizer = optax.adam(1e-3) if optimizer is None else optimizer
    step = group.compile(make_step(model, method, optimizer), donate=True)
    forward = Forward(model, group, batch_size)
    _, params, _, statistics = split_model(model)
    state = group.replicate(TrainState(np.int32(0), params, statistics, optimizer.init(params)))

    report = on_progress or (lambda _: None)
    steps = _batches.steps_per_epoch(len(train), batch_size)
    history: list[Epoch] = []
    lowest_risk = np.inf
    for number in range(1, epochs + 1):
        losses = []
        for batch in _batches.epoch_batches(train, batch_size, seed=seed, epoch=number):
            state, loss = step(state, group.shard(batch))
            losses.append(loss)  # Read after the epoch, so that no step waits for the host.
            if len(losses) > _STEPS_IN_FLIGHT:
                losses[-1 - _STEPS_IN_FLIGHT].block_until_ready()
            done = (number - 1) * steps + len(losses)
            report(Progress(done, epochs * steps, history[-1] if history else None))

        epoch = Epoch(number, float(np.mean(first_replica(losses))))
        variables = first_replica((state.params, state.statistics))
        _check_finite((epoch, variables), number)
        rule, risk = method.rule, np.inf
        if validation is not None:
            logits = forward((state.params, state.statistics), validation.inputs)
            _check_finite(logits, number)
            rule, validation_loss, risk = _validate(method, logits, validation)
            epoch = epoch._replace(validation_loss=validation_loss, validation_risk=risk)
        if keep == "last" or risk <= lowest_risk:
            lowest_risk, kept = risk, (variables, rule, number)
        history.append(epoch)
        report(Progress(number * steps, epochs * steps, epoch))

    variables, rule, number = kept
    nnx.update(model, *jax.device_put(variables))
    model.eval()
    shape = train.inputs.shape[1:]
    return FitResult(model, rule, train.class_names, shape, tuple(history), number, devices=devices)
