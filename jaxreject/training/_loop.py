"""The training loop. It knows no loss and no model by name."""

import collections
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import jax
import numpy as np
import optax
from flax import nnx

from jaxreject import models, posthoc, runs
from jaxreject._tasks import Outputs, Task
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.training import _batches, _devices, _history, _validation
from jaxreject.training._devices import Devices, first_replica, first_replica_later
from jaxreject.training._feeds import Feed
from jaxreject.training._history import Epoch, History, Reported, check_finite
from jaxreject.training._inference import FitResult, Forward
from jaxreject.training._mode import TrainingMode
from jaxreject.training._settings import Settings
from jaxreject.training._step import Batch, TrainState, Variables, first_state, make_step


class Problem(NamedTuple):
    """What is to be learnt, and what judges it."""

    task: Task
    goal: posthoc.Goal
    method: Method
    feed: Feed
    validation: Dataset | None


class Loop:
    """One training run, a step at a time. Between any two steps it can be saved.

    The random streams depend on the step's number alone, so a snapshot needs no more than the
    `TrainState`, the `History` and the feed's position.
    """

    def __init__(
        self,
        model: nnx.Module,
        problem: Problem,
        *,
        optimizer: optax.GradientTransformation,
        settings: Settings,
        devices: Devices,
        snapshot: runs.Arrays | None = None,
        freeze_statistics: bool = False,
    ) -> None:
        task, _, method, feed, validation = problem
        _validation.check_data(model, method, task, feed.sample, validation)
        if method.normalize_outputs:
            model = models.NormalizedOutputs(model, method.num_outputs(feed.sample.num_classes))
        self._model, self._problem, self._settings, self.devices = model, problem, settings, devices
        self.total_steps = settings.epochs * feed.epoch_steps

        mode = TrainingMode(settings.precision, freeze_statistics)
        step = make_step(model, method, optimizer, mode, settings.average_weights)

        def train_step(state: TrainState, batch: Batch, vote: Any) -> tuple[TrainState, Any]:
            state, loss = step(state, batch)
            return state, (loss, None if vote is None else _devices.largest(vote))

        self._train_step = devices.compile(train_step, donate=True)
        self._forward = Forward(model, devices, feed.batch_size)
        self._loss = jax.jit(method.loss)

        state, self._history = first_state(model, optimizer, settings.average_weights), History()
        if snapshot is not None:
            own = {name: array for name, array in snapshot.items() if not name.startswith("feed.")}
            state, self._history = _history.from_arrays(own, like=state)
            feed.restore(snapshot)
        self.step, self._state = int(state.step), devices.replicate(state)
        self._started = time.monotonic() - self._history.seconds
        self._in_flight: collections.deque[Any] = collections.deque()
        # A host asks the others to stop through `wants_to_stop`, which travels with the next step.
        # They all see it after the same step, and none has waited for it.
        self.wants_to_stop = self._hosts_agree_to_stop = False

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
            total = self._history.loss_sum + float(loss)
            self._history = dataclasses.replace(self._history, loss_sum=total)
            self._hosts_agree_to_stop |= bool(vote)

    def wait(self) -> None:
        """Returns once the devices have finished every step so far."""
        self._settle(leaving=0)

    def _finish_epoch(self) -> None:
        self.wait()
        task, goal, method, feed, validation = self._problem
        epoch = Epoch(self.step // feed.epoch_steps, self._history.loss_sum / feed.epoch_steps)
        variables = first_replica(self._state.variables)
        check_finite(variables, self.step)
        if validation is not None:
            logits = self._forward(self._state.variables, validation.inputs)
            check_finite(logits, self.step)
            labels, keywords = _batches.targets(validation)
            with posthoc.full_products():
                loss = float(np.mean(np.asarray(self._loss(logits, labels, **keywords))))
                risk = task.risk(goal, method, Outputs(logits, validation))
            epoch = epoch._replace(validation_loss=loss, validation_risk=risk)
        keep_epoch = self._settings.keep_epoch
        self._history = self._history.with_epoch(epoch, variables, keep_epoch=keep_epoch, task=task)

    def steps(self) -> Iterator[Reported]:
        """Takes the remaining steps, and yields after each."""
        feed, remaining = self._problem.feed, self.total_steps - self.step
        for batch in itertools.islice(feed.batches(self.step, self.devices), remaining):
            shards = self.devices.shard(batch)
            self._state, result = self._train_step(self._state, shards, self._votes())
            self._in_flight.append(result)
            self.step += 1
            self._settle(leaving=_devices.CALLS_IN_FLIGHT)
            if self.step % feed.epoch_steps == 0:
                self._finish_epoch()
            last = self._history.epochs[-1] if self._history.epochs else None
            yield Reported.of(self._problem.task, self.step, self.total_steps, last)

    def snapshot(self) -> Callable[[], runs.Arrays]:
        """This moment, to be read on another thread while training goes on."""
        state, in_flight = first_replica_later(self._state), list(self._in_flight)
        history, seconds, position = self._history, self.seconds, self._problem.feed.position()

        def arrays() -> runs.Arrays:
            total = history.loss_sum
            for loss, _ in first_replica(in_flight):  # Not `sum`, which rounds in its own way.
                total += float(loss)
            settled = dataclasses.replace(history, loss_sum=total, seconds=seconds)
            return _history.to_arrays(state(), settled) | position

        return arrays

    def kept_outputs(self, data: Dataset) -> Outputs:
        """Those of the kept epoch's model. Each host computes its share, and gets all."""
        variables = self.devices.replicate(cast(Variables, self._history.kept_variables))
        return Outputs(self._forward(variables, data.inputs), data)

    def result(self, held_out: Outputs | None) -> FitResult:
        """Gives the model the kept epoch's variables, and fits its rule."""
        train = self._problem.feed.sample
        rule = self._problem.task.fitted_rule(self._problem.method, held_out)
        if train.costs is not None:
            rule = posthoc.without_cost(rule)
        nnx.update(self._model, *jax.device_put(self._history.kept_variables))
        self._model.eval()
        return FitResult(
            self._model,
            rule,
            train.class_names,
            train.inputs.shape[1:],
            self._history.epochs,
            self._history.kept_epoch,
            devices=self.devices.local,
        )
