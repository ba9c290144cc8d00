"""Where the loop's batches come from. Each host takes its share of each."""

import abc
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxreject import _checks, runs
from jaxreject._errors import InputError
from jaxreject.data import Dataset
from jaxreject.training import _batches
from jaxreject.training._devices import Devices
from jaxreject.training._loaders import Fields, Loader, dataset_of
from jaxreject.training._step import Batch


class Feed(abc.ABC):
    """Training batches, from any step on.

    Attributes:
        sample: The examples, or as many as show what they are like.
        epoch_steps: The batches in an epoch.
        batch_size: Of a full batch.
    """

    sample: Dataset
    epoch_steps: int
    batch_size: int

    @abc.abstractmethod
    def batches(self, step: int, devices: Devices) -> Iterator[Batch]:
        """Without end, from the one that follows `step` steps."""

    @abc.abstractmethod
    def identity(self) -> dict[str, Any]:
        """What must be the same for a run to be resumed."""

    def position(self) -> runs.Arrays:
        """What a checkpoint needs beyond the step's number, under names that start with `feed.`."""
        return {}

    def restore(self, snapshot: runs.Arrays) -> None:  # noqa: B027
        """Takes up the `position` that is in a checkpoint."""


class Shuffled(Feed):
    """A `Dataset`, in an order that depends on the seed and the epoch alone."""

    def __init__(self, data: Dataset, *, batch_size: int, seed: int) -> None:
        self.sample, self.batch_size, self._seed = data, batch_size, seed
        self.epoch_steps = _batches.steps_per_epoch(len(data), self.batch_size)

    def batches(self, step: int, devices: Devices) -> Iterator[Batch]:
        finished, position = divmod(step, self.epoch_steps)
        for epoch in itertools.count(finished + 1):
            plan = _batches.epoch_plan(
                len(self.sample), self.batch_size, seed=self._seed, epoch=epoch
            )
            yield from _batches.batches(self.sample, devices.local_rows(plan[position:]))
            position = 0

    def identity(self) -> dict[str, Any]:
        return {"fingerprint": self.sample.fingerprint()}


def _as_array(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8)


class Given(Feed):
    """A user's own batches, as they come."""

    def __init__(
        self, loader: Loader, names: Sequence[str], *, multilabel: bool, epoch_steps: int | None
    ) -> None:
        self._loader = loader
        self._position: bytes | None = None
        self.sample = dataset_of(loader.first, names, multilabel=multilabel)
        self.batch_size = len(self.sample)
        self.epoch_steps = loader.length() if epoch_steps is None else epoch_steps
        _checks.count("steps_per_epoch", self.epoch_steps)
        self._opening = _as_array(self.sample.fingerprint().encode())

    def _checked(self, fields: Fields) -> Dataset:
        if fields.keys() != self._loader.first.keys():
            raise InputError(
                f"It has {', '.join(fields)}, and the first has {', '.join(self._loader.first)}. "
                "Give them all the same."
            )
        return dataset_of(fields, self.sample.class_names, multilabel=self.sample.multilabel)

    def batches(self, step: int, devices: Devices) -> Iterator[Batch]:
        source = self._loader.batches(step, self._position)
        for number in itertools.count(step + 1):
            try:
                data = self._checked(next(source))
            except InputError as error:
                raise InputError(f"Batch {number}: {error}") from None
            # A batch that the devices cannot share is filled from its own first examples.
            rows = np.resize(np.arange(len(data)), (1, devices.round_up(len(data))))
            yield from _batches.batches(data, devices.local_rows(rows))

    def identity(self) -> dict[str, Any]:
        return {"batch_shape": self.sample.inputs.shape, "steps_per_epoch": self.epoch_steps}

    def position(self) -> runs.Arrays:
        position = self._loader.position()
        stored = {"feed.opening": self._opening}
        return stored if position is None else stored | {"feed.position": _as_array(position)}

    def restore(self, snapshot: runs.Arrays) -> None:
        if not np.array_equal(snapshot["feed.opening"], self._opening):
            warnings.warn(
                "The first batch is not the one that this run began with, so it does not resume "
                "exactly. Seed the batches' order or, for other data, choose another folder.",
                RuntimeWarning,
                stacklevel=2,
            )
        elif "feed.position" in snapshot:
            self._position = snapshot["feed.position"].tobytes()
