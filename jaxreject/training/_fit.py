"""Training with no folder."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import optax
from flax import nnx

from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.training._devices import Devices
from jaxreject.training._history import Progress
from jaxreject.training._inference import FitResult
from jaxreject.training._loop import Loop
from jaxreject.training._settings import Settings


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
    keep_epoch: Literal["best", "last"] = "best",
    precision: Literal["float32", "bfloat16"] = "float32",
    average_weights: float = 0.0,
    devices: Sequence[Any] | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> FitResult:
    """Trains `model` in place, on all devices, and leaves it in evaluation mode.

    After `jax.distributed.initialize`, make the same call on every host.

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
        keep_epoch: The epoch with the lowest validation risk (the later of equals), or the last.
            For multi-label data, a later epoch with a lower validation loss wins too. Without
            validation data it is always the last.
        precision: What Flax's layers compute in while they train, unless they have a `dtype` of
            their own. Parameters, losses and evaluation stay in float32.
        average_weights: Above 0, the decay of a moving average of the model's variables, such as
            0.999. The average is what is validated and kept.
        devices: The devices to use; by default all, on every host.
        on_progress: Called after each step.

    Returns:
        The classifier and its history. Its `model` is the one passed in, followed by batch
        normalisation if the method asks for that.

    Raises:
        FloatingPointError: If training diverges. `model` then keeps its first weights.
    """
    settings = Settings(
        epochs=epochs,
        batch_size=batch_size,
        seed=seed,
        keep_epoch=keep_epoch,
        precision=precision,
        average_weights=average_weights,
    )
    loop = Loop(
        model,
        method,
        train,
        validation,
        optimizer=optax.adam(1e-3) if optimizer is None else optimizer,
        settings=settings,
        devices=Devices(devices),
    )
    for progress in loop.steps():
        if on_progress is not None:
            on_progress(progress)
    return loop.result(validation and loop.kept_logits(validation))
