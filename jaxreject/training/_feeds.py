"""Where the loop's batches come from. Each host takes its share of each."""

import abc
import collections
import itertools
import math
import warnings
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse, special

from jaxreject import _checks, runs
from jaxreject._errors import InputError
from jaxreject.data import Dataset
from jaxreject.training import _batches
from jaxreject.training._devices import Devices
from jaxreject.training._loaders import Fields, Loader, dataset_of
from jaxreject.training._step import Batch

# A user's data is known by its first batches: a pass, or as many as these limits allow.
_KNOWN_BATCHES, _KNOWN_VALUES = 256, 2**26
_CHANCE = 1e-4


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


def _checksums(batch: Dataset) -> list[int]:
    """One for each example."""
    inputs: Any = batch.inputs
    labels, keywords = _batches.targets(batch)
    fields = [inputs, labels, *keywords.values()]
    if sparse.issparse(inputs):
        fields[:1] = (np.split(part, inputs.indptr[1:-1]) for part in (inputs.indices, inputs.data))
    return [zlib.crc32(b"".join(f[row].tobytes() for f in fields)) for row in range(len(batch))]


def _is_other_data(known: list[int], passes: Iterator[list[int]], window: int) -> bool:
    """Whether the `known` examples are missing from `passes` more often than its own are.

    Its own are those of its first `window` batches. They go missing too, where a source drops a
    last batch or changes its examples at random.
    """
    own = [*itertools.chain(*itertools.islice(passes, window))]
    lost, unrepeated = set(known) - set(own), set(own)
    for batch in passes:
        if not lost:
            return False
        lost.difference_update(batch)
        unrepeated.difference_update(batch)
    in_place = sum(a == b for a, b in zip(known, own, strict=False))
    if lost and not unrepeated and 2 * in_place > len(known):
        return True
    share = len(set(known)) / (len(set(known)) + len(set(own)))
    return bool(lost) and special.bdtrc(len(lost) - 1, len(lost) + len(unrepeated), share) < _CHANCE


class Given(Feed):
    """A user's own batches, as they come."""

    def __init__(
        self, loader: Loader, names: Sequence[str], *, multilabel: bool, epoch_steps: int | None
    ) -> None:
        self._loader = loader
        self.sample = dataset_of(loader.first, names, multilabel=multilabel)
        self.batch_size = len(self.sample)
        self.epoch_steps = loader.length() if epoch_steps is None else epoch_steps
        _checks.count("steps_per_epoch", self.epoch_steps)
        self._opening = _as_array(self.sample.fingerprint().encode())
        fitting = max(_KNOWN_VALUES // math.prod(self.sample.inputs.shape), 1)
        self._window = min(self.epoch_steps, _KNOWN_BATCHES, fitting)
        self._known: list[list[int]] = []  # The checksums of those batches so far.
        self._source, self._read = loader.batches(None), 0

    def _checked(self, source: Iterator[Fields], start: int) -> Iterator[Dataset]:
        first, sample = self._loader.first, self.sample
        for number in itertools.count(start + 1):
            try:
                if (fields := next(source)).keys() != first.keys():
                    raise InputError(
                        f"It has {', '.join(fields)}, and the first has {', '.join(first)}. "
                        "Give them all the same."
                    )
                yield dataset_of(fields, sample.class_names, multilabel=sample.multilabel)
            except InputError as error:
                raise InputError(f"Batch {number}: {error}") from None

    def batches(self, step: int, devices: Devices) -> Iterator[Batch]:
        # Those before `step` are read again, so that a source which shuffles anew for each pass
        # comes to the same order.
        source = itertools.islice(self._source, step - self._read, None)
        for number, data in enumerate(self._checked(source, step), step):
            if len(self._known) == number < self._window:
                self._known.append(_checksums(data))
            # A batch that the devices cannot share is filled from its own first examples.
            rows = np.resize(np.arange(len(data)), (1, devices.round_up(len(data))))
            yield from _batches.batches(data, devices.local_rows(rows))

    def identity(self) -> dict[str, Any]:
        return {"batch_shape": self.sample.inputs.shape, "steps_per_epoch": self.epoch_steps}

    def position(self) -> runs.Arrays:
        stored = {"feed.opening": self._opening}
        if self._known:
            stored["feed.known"] = np.concatenate(self._known).astype(np.uint32)
            stored["feed.sizes"] = np.array([len(batch) for batch in self._known])
        position = self._loader.position()
        return stored if position is None else stored | {"feed.position": _as_array(position)}

    def _is_as_before(self, snapshot: runs.Arrays) -> bool:
        """Whether the batches come in the same order. Other data is refused."""
        if "feed.known" not in snapshot:  # An earlier release wrote it.
            return np.array_equal(snapshot["feed.opening"], self._opening)
        ends = np.cumsum(snapshot["feed.sizes"])[:-1]
        self._known = [batch.tolist() for batch in np.split(snapshot["feed.known"], ends)]
        passes, self._read = map(_checksums, self._checked(self._source, 0)), len(self._known)
        if (first := [*itertools.islice(passes, self._read)]) == self._known:
            return True
        # Of an iterator, only the batches that have been trained on can be spared.
        is_spent, step = self._loader.is_spent_by_a_pass, int(snapshot["state.step"])
        self._read, reach = step, 3 * self.epoch_steps
        searched = itertools.islice(itertools.chain(first, passes), step if is_spent else reach)
        if _is_other_data([*itertools.chain(*self._known)], searched, self._window):
            raise InputError(
                "These batches hold other examples than the checkpoint was trained on. Nothing was "
                "changed. Choose another `checkpoints`, or remove that one yourself."
            )
        if is_spent:
            collections.deque(searched, maxlen=0)
        return False

    def restore(self, snapshot: runs.Arrays) -> None:
        if not self._is_as_before(snapshot):
            warnings.warn(
                "The first batches are not those that this run began with, so it does not resume "
                "exactly. Seed the batches' order or, for other data, choose another folder.",
                RuntimeWarning,
                stacklevel=2,
            )
        elif "feed.position" in snapshot:
            self._source = self._loader.batches(snapshot["feed.position"].tobytes())
            self._read = int(snapshot["state.step"])
