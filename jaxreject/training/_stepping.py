"""Taking steps on the devices: what the loop of one model and that of a stack share."""

import abc
import collections
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxreject import _meshes, runs
from jaxreject._tasks import Task
from jaxreject.methods import Method
from jaxreject.training import _devices
from jaxreject.training._collapse import Watch
from jaxreject.training._devices import Devices, first_replica, first_replica_later
from jaxreject.training._feeds import Feed
from jaxreject.training._history import Epoch, Reported, check_finite
from jaxreject.training._step import Batch, Step, TrainState


class Stepping(abc.ABC):
    """Training, a step at a time. Between any two steps it can be saved.

    The random streams depend on the step's number alone, so a snapshot needs no more than the
    `TrainState`, the history and the feed's position.
    """

    def __init__(
        self,
        step: Step,
        task: Task,
        methods: Mapping[str, Sequence[Method]],
        feed: Feed,
        epochs: int,
        devices: Devices,
    ) -> None:
        """`methods` is as `Watch` takes it."""
        self.total_steps = epochs * feed.epoch_steps
        self._watch = Watch(methods, feed.sample, self.total_steps)
        self._step_function = step
        self._train_step = self.step_on(devices)
        self._task, self._feed, self.devices = task, feed, devices
        self._in_flight: collections.deque[Any] = collections.deque()
        # A host asks the others to stop through `wants_to_stop`, which travels with the next step.
        # They all see it after the same step, and none has waited for it.
        self.wants_to_stop = self._hosts_agree_to_stop = False

    def step_on(self, devices: Devices) -> Callable[..., Any]:
        """The program that each of `devices` runs for a batch. It consumes the state."""
        step, is_watched = self._step_function, self._watch.is_needed

        def train_step(state: TrainState, batch: Batch, vote: Any) -> tuple[TrainState, Any, Any]:
            state, (loss, logits) = step(state, batch)
            votes = None if vote is None else _devices.largest(vote)
            return state, (loss, votes), logits if is_watched else None

        return devices.compile(train_step, donate=True)

    def _start_from(self, state: TrainState, loss_sum: Any, seconds: float) -> None:
        """`loss_sum` is over the steps of the epoch in progress."""
        self.step, self._state = int(state.step), self.devices.replicate(state)
        self._loss_sum: Any = np.asarray(loss_sum, np.float64)
        self._started = time.monotonic() - seconds

    @abc.abstractmethod
    def _finish_epoch(self, number: int, train_loss: Any) -> None: ...

    @abc.abstractmethod
    def _last_epoch(self) -> Epoch | None: ...

    @abc.abstractmethod
    def _storing(self) -> Callable[[TrainState, Any, float], runs.Arrays]:
        """From a state, a loss sum and the seconds, to a checkpoint with the history of now."""

    @property
    def should_stop(self) -> bool:
        return self._hosts_agree_to_stop if self.devices.span_hosts else self.wants_to_stop

    def _votes(self) -> Any:
        count = len(self.devices.local)
        return np.full(count, self.wants_to_stop, np.int32) if self.devices.span_hosts else None

    @property
    def seconds(self) -> float:
        """The time spent in training, that before a snapshot included."""
        return time.monotonic() - self._started

    def _settle(self, leaving: int) -> None:
        """Reads the oldest steps' results. The devices work on the newer ones meanwhile."""
        while len(self._in_flight) > leaving:
            loss, vote = first_replica(self._in_flight.popleft())
            check_finite(loss, self.step - len(self._in_flight))
            self._loss_sum = self._loss_sum + loss
            self._hosts_agree_to_stop |= bool(vote)

    def wait(self) -> None:
        """Returns once the devices have finished every step so far."""
        self._settle(leaving=0)

    def steps(self) -> Iterator[Reported]:
        """Takes the remaining steps, and yields after each."""
        feed, remaining = self._feed, self.total_steps - self.step
        for batch in itertools.islice(feed.batches(self.step, self.devices), remaining):
            shards = self.devices.shard(batch)
            with _meshes.unset():
                self._state, result, logits = self._train_step(self._state, shards, self._votes())
            self._in_flight.append(result)
            self.step += 1
            self._settle(leaving=_devices.CALLS_IN_FLIGHT)
            self._watch.see(self.step, logits, shards)
            if self.step % feed.epoch_steps == 0:
                self.wait()
                self._finish_epoch(self.step // feed.epoch_steps, self._loss_sum / feed.epoch_steps)
                self._loss_sum = np.zeros_like(self._loss_sum)
            yield Reported.of(self._task, self.step, self.total_steps, self._last_epoch())

    def snapshot(self) -> Callable[[], runs.Arrays]:
        """This moment, to be read on another thread while training goes on."""
        state, in_flight = first_replica_later(self._state), list(self._in_flight)
        store, settled, seconds = self._storing(), self._loss_sum, self.seconds
        position = self._feed.position()

        def arrays() -> runs.Arrays:
            total = settled
            for loss, _ in first_replica(in_flight):  # Not `sum`, which rounds in its own way.
                total = total + loss
            return store(state(), total, seconds) | position

        return arrays
