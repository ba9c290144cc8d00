"""What the loop is asked to do."""

import dataclasses

import numpy as np

from jaxreject import _checks
from jaxreject._errors import InputError, check_choice
from jaxreject.training._devices import Devices

_DECAY = _checks.Interval(0, 1, "[)", "0.999 averages over about 1,000 steps, and 0 over none.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of `fit` that go by the same names, checked."""

    epochs: int
    batch_size: int
    seed: int
    keep_epoch: str
    precision: str
    average_weights: float

    def __post_init__(self) -> None:
        _checks.count("epochs", self.epochs)
        _checks.count("batch_size", self.batch_size)
        _checks.count("seed", self.seed, least=0)
        check_choice("`keep_epoch`", self.keep_epoch, ("best", "last"))
        check_choice("precision", self.precision, ("float32", "bfloat16"))
        _DECAY.check("average_weights", self.average_weights)
        # A sweep's NumPy scalars would not go into JSON.
        vars(self).update({k: v.item() for k, v in vars(self).items() if isinstance(v, np.generic)})

    def check_shared_by(self, devices: Devices) -> None:
        if self.batch_size % len(devices):
            raise InputError(
                f"A batch of {self.batch_size} cannot be shared evenly by {len(devices)} devices. "
                f"Use a batch size of {devices.round_up(self.batch_size)}."
            )
