"""The training loop. It knows no loss and no model by name."""

import collections
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

from jaxreject import models, runs
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.training import _batches, _devices, _history, _validation
from jaxreject.training._devices import Devices, first_replica, first_replica_later
from jaxreject.training._history import Epoch, History, Progress, check_finite
from jaxreject.training._inference import FitResult, Forward
from jaxreject.training._settings import Settings
from jaxreject.training._step import Batch, TrainState, first_state, make_step


class Loop:
    """One training run, a step at a time. Between any two steps it can be saved.

    The order of the data and the random streams depend on the step's number alone, so a snapshot
    needs no more than the `TrainState` and the `History`.
    """

    def __init__(
        self,
        model: nnx.Module,
        method: Method,
        train: Dataset,
        validation: Dataset | None,
        *,
        optimizer: optax.GradientTransformation,
        settings: Settings,
        devices: Devices,
        snapshot: runs.Arrays | None = None,
    ) -> None:
        settings.check_shared_by(devices)
        _validation.check_data(model, method, train, validation)
        if method.normalize_outputs:
            model = models.NormalizedOutputs(model, method.num_outputs(train.num_classes))
        self._model, self._method, self._train, self._validation = model, method, train, validation
        self._settings, self.devices = settings, devices
        self._epoch_steps = _batches.steps_per_epoch(len(train), settings.batch_size)
        self.total_steps = settings.epochs * self._epoch_steps

        step = make_step(model, method, optimizer, settings.precision, settings.average_weights)

        def train_step(state: TrainState, batch: Batch, vote: Any) -> tuple[TrainState, Any]:
            state, loss = step(state, batch)
            return state, (loss, None if vote is None else _devices.largest(vote))

        self._train_step = devices.compile(train_step, donate=True)
        self._forward = Forward(model, devices, settings.batch_size)

        state, self._history = first_state(model, optimizer, settings.average_weights), History()
        if snapshot is not None:
            state, self._history = _history.from_arrays(snapshot, like=state)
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
        epoch = Epoch(self.step // self._epoch_steps, self._history.loss_sum / self._epoch_steps)
        variables = first_replica(self._state.variables)
        check_finite(variables, self.step)
        if self._validation is not None:
            logits = self._forward(self._state.variables, self._validation.inputs)
            check_finite(logits, self.step)
            loss, risk = _validation.loss_and_risk(self._method, logits, self._validation)
            epoch = epoch._replace(validation_loss=loss, validation_risk=risk)
        self._history = self._history.with_epoch(
            epoch,
            variables,
            keep_epoch=self._settings.keep_epoch,
            multilabel=self._train.multilabel,
        )

    def steps(self) -> Iterator[Progress]:
        """Takes the remaining steps, and yields after each."""
        size, seed = self._settings.batch_size, self._settings.seed
        while self.step < self.total_steps:
            finished, position = divmod(self.step, self._epoch_steps)
            plan = _batches.epoch_plan(len(self._train), size, seed=seed, epoch=finished + 1)
            for batch in _batches.batches(self._train, self.devices.local_rows(plan[position:])):
                shards = self.devices.shard(batch)
                self._state, result = self._train_step(self._state, shards, self._votes())
                self._in_flight.append(result)
                self.step += 1
                self._settle(leaving=_devices.CALLS_IN_FLIGHT)
                if self.step % self._epoch_steps == 0:
                    self._finish_epoch()
                last = self._history.epochs[-1] if self._history.epochs else None
                yield Progress(self.step, self.total_steps, last, self._train.multilabel)

    def snapshot(self) -> Callable[[], runs.Arrays]:
        """This moment, to be read on another thread while training goes on."""
        state, in_flight = first_replica_later(self._state), list(self._in_flight)
        history, seconds = self._history, self.seconds

        def arrays() -> runs.Arrays:
            total = history.loss_sum
            for loss, _ in first_replica(in_flight):  # Not `sum`, which rounds in its own way.
                total += float(loss)
            settled = dataclasses.replace(history, loss_sum=total, seconds=seconds)
            return _history.to_arrays(state(), settled)

        return arrays

    def kept_logits(self, data: Dataset) -> Any:
        """The outputs of the kept epoch's model. Each host computes its share, and gets all."""
        return self._forward(self.devices.replicate(self._history.kept_variables), data.inputs)

    def result(self, validation_logits: Any) -> FitResult:
        """Gives the model the kept epoch's variables, and fits its rule."""
        rule = _validation.fitted_rule(self._method, validation_logits, self._validation)
        if self._train.costs is not None:
            rule = _validation.without_its_cost(rule)
        nnx.update(self._model, *jax.device_put(self._history.kept_variables))
        self._model.eval()
        return FitResult(
            self._model,
            rule,
            self._train.class_names,
            self._train.inputs.shape[1:],
            self._history.epochs,
            self._history.kept_epoch,
            devices=self.devices.local,
        )
