"""The training loop. It knows no loss and no model by name."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import optax
from flax import nnx
from jax.sharding import NamedSharding

from jaxreject import models, posthoc, runs
from jaxreject._tasks import Outputs, Task
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.training import _history, _validation
from jaxreject.training._devices import Devices, first_replica
from jaxreject.training._feeds import Feed
from jaxreject.training._history import Epoch, History, check_finite
from jaxreject.training._inference import FitResult, Forward, fit_result
from jaxreject.training._mode import TrainingMode
from jaxreject.training._settings import Settings
from jaxreject.training._step import TrainState, Variables, first_state, make_step, split_model
from jaxreject.training._stepping import Stepping


class Problem(NamedTuple):
    """What is to be learnt, and what judges it."""

    task: Task
    goal: posthoc.Goal
    method: Method
    feed: Feed
    validation: Dataset | None


def _placed_like(new: Any, old: Any) -> jax.Array:
    """A variable that lay on a mesh goes back there."""
    sharding = getattr(old, "sharding", None)
    return jax.device_put(new, sharding if isinstance(sharding, NamedSharding) else None)


class Loop(Stepping):
    """The training of one model."""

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
        self._model, self._problem, self._settings = model, problem, settings

        mode = TrainingMode(settings.precision, freeze_statistics)
        step = make_step(model, method, optimizer, mode, settings.average_weights)
        super().__init__(step, task, {"the model": [method]}, feed, settings.epochs, devices)
        self._forward = Forward(model, devices, feed.batch_size)
        self._loss = jax.jit(method.loss)

        state, self._history = first_state(model, optimizer, settings.average_weights), History()
        if snapshot is not None:
            own = {name: array for name, array in snapshot.items() if not name.startswith("feed.")}
            state, self._history = _history.from_arrays(own, like=state)
            feed.restore(snapshot)
        self._start_from(state, self._history.loss_sum, self._history.seconds)

    def _finish_epoch(self, number: int, train_loss: Any) -> None:
        task, goal, method, _, validation = self._problem
        epoch, variables = Epoch(number, float(train_loss)), first_replica(self._state.variables)
        check_finite(variables, self.step)
        if validation is not None:
            held = Outputs(self._forward(self._state.variables, validation.inputs), validation)
            check_finite(held.logits, self.step)
            epoch = _validation.judged(epoch, self._loss, task, goal, method, held)
        keep_epoch = self._settings.keep_epoch
        self._history = self._history.with_epoch(epoch, variables, keep_epoch=keep_epoch, task=task)

    def _last_epoch(self) -> Epoch | None:
        return next(reversed(self._history.epochs), None)

    def _storing(self) -> Callable[[TrainState, Any, float], runs.Arrays]:
        history = self._history
        return lambda state, loss_sum, seconds: _history.to_arrays(
            state, dataclasses.replace(history, loss_sum=float(loss_sum), seconds=seconds)
        )

    def kept_outputs(self, data: Dataset) -> Outputs:
        """Those of the kept epoch's model. Each host computes its share, and gets all."""
        variables = self.devices.replicate(cast(Variables, self._history.kept_variables))
        return Outputs(self._forward(variables, data.inputs), data)

    def held_out(self) -> Outputs | None:
        """What the rule is fitted on."""
        validation = self._problem.validation
        return None if validation is None else self.kept_outputs(validation)

    def result(self, held_out: Outputs | None) -> FitResult:
        """Gives the model the kept epoch's variables, and fits its rule."""
        task, _, method, feed, _ = self._problem
        _, params, _, statistics = split_model(self._model)
        kept = jax.tree.map(_placed_like, self._history.kept_variables, (params, statistics))
        nnx.update(self._model, *kept)
        history, devices = self._history, self.devices
        return fit_result(self._model, task, method, feed.sample, held_out, history, devices)
