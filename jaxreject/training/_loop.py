"""The training loop. It knows no loss and no model by name."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax
from flax import nnx

from jaxreject import _checks, models
from jaxreject._errors import InputError, check_choice
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.training import _batches, _validation
from jaxreject.training._devices import Devices, first_replica
from jaxreject.training._inference import Classifier, Forward
from jaxreject.training._step import TrainState, make_step, split_model

# Enough to keep the devices busy. With no bound, the queue of steps grows until, on jaxlib 0.10,
# simulated CPU devices deadlock in their all-reduce.
_STEPS_IN_FLIGHT = 4


class Epoch(NamedTuple):
    """One epoch's figures. Those on validation data are None where there is none.

    The risk is the 0-1-c risk or, for multi-label data, one minus the mAP over labels.
    """

    number: int
    train_loss: float
    validation_loss: float | None = None
    validation_risk: float | None = None


class Progress(NamedTuple):
    """How far training has come, the last finished epoch, and which task its risk is for."""

    step: int
    total_steps: int
    epoch: Epoch | None
    multilabel: bool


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


def _check_finite(values: Any, epoch: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise FloatingPointError(
            f"Training diverged in epoch {epoch}: the loss or the model is no longer finite. "
            "Lower the learning rate, or scale the inputs."
        )


def _is_better(later: Any, earlier: Any, multilabel: bool) -> bool:
    if later.validation_risk is None or later.validation_risk <= earlier.validation_risk:
        return True
    # mAP is noisy and blind to calibration, so by luck it can favour a half-trained epoch.
    return multilabel and later.validation_loss < earlier.validation_loss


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
            For multi-label data, a later epoch with a lower validation loss wins too. Without
            validation data it is always the last.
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
    _validation.check_data(model, method, train, validation)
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
    kept: Any = None
    for number in range(1, epochs + 1):
        losses = []
        for batch in _batches.epoch_batches(train, batch_size, seed=seed, epoch=number):
            state, loss = step(state, group.shard(batch))
            losses.append(loss)  # Read after the epoch, so that no step waits for the host.
            if len(losses) > _STEPS_IN_FLIGHT:
                losses[-1 - _STEPS_IN_FLIGHT].block_until_ready()
            done = (number - 1) * steps + len(losses)
            report(
                Progress(done, epochs * steps, history[-1] if history else None, train.multilabel)
            )

        epoch = Epoch(number, float(np.mean(first_replica(losses))))
        variables = first_replica((state.params, state.statistics))
        _check_finite((epoch, variables), number)
        logits = None
        if validation is not None:
            logits = forward((state.params, state.statistics), validation.inputs)
            _check_finite(logits, number)
            epoch = Epoch(
                number, epoch.train_loss, *_validation.loss_and_risk(method, logits, validation)
            )
        if keep == "last" or kept is None or _is_better(epoch, kept[0], train.multilabel):
            kept = (epoch, variables, logits)
        history.append(epoch)
        report(Progress(number * steps, epochs * steps, epoch, train.multilabel))

    best, variables, logits = kept
    rule = _validation.fitted_rule(method, logits, validation)
    if train.costs is not None:
        rule = _validation.without_its_cost(rule)
    nnx.update(model, *jax.device_put(variables))
    model.eval()
    shape = train.inputs.shape[1:]
    return FitResult(
        model, rule, train.class_names, shape, tuple(history), best.number, devices=devices
    )
