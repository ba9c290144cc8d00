"""What a training run is asked to do, and the defaults that its data suggests."""

import dataclasses
import os
from typing import Literal

import numpy as np

from jaxreject import _checks, methods
from jaxreject._errors import check_choice
from jaxreject.data import Dataset
from jaxreject.training import steps_per_epoch
from jaxreject.training._devices import Devices
from jaxreject.training._loop import check_settings
from jaxreject.workflows._networks import NETWORKS

# Small sets need many passes to get enough steps, and large ones only a few.
_STEP_BUDGET = 3000
_FEWEST_EPOCHS, _MOST_EPOCHS = 7, 50
_SMALL_SET = 10_000
_SMALLEST_IMAGE_SIDE = 8


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """The settings of `train`. Those left as None are chosen from the data's shape and size.

    Attributes:
        data: `"digits"`, a TFDS name, or the path of a folder of IDX files.
        method: A name that `methods.named` knows.
        cost: The cost of abstaining, where a mistake costs 1.
        model: `"cnn"` or `"mlp"`. Images get the first, and all else the second.
        epochs: Exactly this many passes over the training data.
        batch_size: The global batch, which the devices share.
        learning_rate: AdamW's peak rate, between a linear warm-up and a cosine decay.
        weight_decay: AdamW's decoupled weight decay.
        validation_share: The share of the training part that is held out. It may be 0.
        test_share: The share held out for testing, where the source has no test split.
        keep: The epoch with the best validation risk, or the last.
        seed: Sets the split, the first weights, the order of the examples and dropout.
    """

    data: str | os.PathLike[str]
    _: dataclasses.KW_ONLY
    method: str = "gce"
    cost: float = 0.1
    model: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float = 0.05
    validation_share: float = 0.1
    test_share: float = 0.2
    keep: Literal["best", "last"] = "best"
    seed: int = 0

    def __post_init__(self) -> None:
        methods.named(self.method, cost=self.cost)
        if self.model is not None:
            check_choice("model", self.model, NETWORKS)
        if self.learning_rate is not None:
            _checks.POSITIVE.check("learning_rate", self.learning_rate)
        _checks.NON_NEGATIVE.check("weight_decay", self.weight_decay)
        # A sweep's NumPy scalars would not go into JSON.
        vars(self).update({k: v.item() for k, v in vars(self).items() if isinstance(v, np.generic)})


def resolve(config: TrainConfig, train: Dataset) -> TrainConfig:
    """`config` with every choice made and checked."""
    devices, shape = Devices(), train.inputs.shape[1:]
    is_image = len(shape) == 3 and min(shape[:2]) >= _SMALLEST_IMAGE_SIDE
    is_small = len(train) < _SMALL_SET
    batch_size, epochs = config.batch_size, config.epochs
    if batch_size is None:
        batch_size = devices.round_up(64 if is_small else 128)
    if epochs is None:
        _checks.count("batch_size", batch_size)
        affordable = _STEP_BUDGET // steps_per_epoch(len(train), batch_size)
        epochs = min(max(affordable, _FEWEST_EPOCHS), _MOST_EPOCHS)
    check_settings(
        epochs=epochs, batch_size=batch_size, seed=config.seed, keep=config.keep, devices=devices
    )
    return dataclasses.replace(
        config,
        data=os.fspath(config.data),
        model=config.model or ("cnn" if is_image else "mlp"),
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=config.learning_rate or (3e-2 if is_small else 1e-2),
    )
