"""Many models of one architecture, trained as one program under `vmap`."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from numpy.typing import NDArray

from jaxreject import _meshes, models, posthoc, runs
from jaxreject._tasks import Outputs, Task
from jaxreject.data import Dataset, fold_numbers
from jaxreject.methods import Method
from jaxreject.training import _batches, _history, _validation
from jaxreject.training._devices import Devices, first_replica
from jaxreject.training._feeds import Shuffled
from jaxreject.training._history import Epoch, History, check_finite
from jaxreject.training._inference import FitResult, Forward, fit_result
from jaxreject.training._mode import TrainingMode
from jaxreject.training._settings import Settings
from jaxreject.training._step import Batch, Step, TrainState, first_state, split_model, step_of
from jaxreject.training._stepping import Stepping

Optimizer = Callable[..., optax.GradientTransformation]

_MEMBERS = "members"
_ROWS_JUDGED_AT_ONCE = 256
_TEMPERATURES = np.geomspace(0.25, 8, 31, dtype=np.float32)


@dataclasses.dataclass(frozen=True)
class Trial:
    """One classifier for `fit_stack` to train.

    Attributes:
        method: Its loss and rule. Trials may differ in it, and so in the cost, as long as all
            have the same outputs.
        seed: Sets its first weights, its dropout, its folds and the order of its examples.
        loss_options: Numbers for keywords of `method.loss`. They are traced, so that trials which
            share a method compile its loss once.
        optimizer_options: Numbers for the keywords of `optimizer`, traced likewise.
    """

    method: Method
    _: dataclasses.KW_ONLY
    seed: int = 0
    loss_options: Mapping[str, float] = dataclasses.field(default_factory=dict)
    optimizer_options: Mapping[str, float] = dataclasses.field(default_factory=dict)


class Study(NamedTuple):
    """What a stack is to learn, and what judges it. It has a member for each trial and fold."""

    task: Task
    goals: Sequence[posthoc.Goal]
    trials: Sequence[Trial]
    folds: int
    train: Dataset
    validation: Dataset | None

    @property
    def seeds(self) -> list[int]:
        """Each member's."""
        return [t.seed * self.folds + fold for t in self.trials for fold in range(self.folds)]

    def name_of(self, index: int) -> str:
        """What a warning calls a trial."""
        if len(self.trials) == 1:
            return "the model"
        cost = self.trials[index].method.cost
        return f"trial {index}" + ("" if cost is None else f" (cost {cost:g})")

    def held_rows(self) -> list[NDArray[Any]]:
        """The training rows that each member never sees."""
        if self.folds == 1:
            return [np.zeros(0, int)] * len(self.trials)
        numbers = (fold_numbers(self.train, self.folds, trial.seed) for trial in self.trials)
        return [np.flatnonzero(n == fold) for n in numbers for fold in range(self.folds)]

    def epoch_steps(self, batch_size: int) -> int:
        return _batches.epoch_steps(len(self.train), self.folds, batch_size)

    def chooses_by_loss(self, method: Method) -> bool:
        """Whether the loss at the best temperature chooses the epoch: it is steadier than the risk.

        Without folds, a trial keeps the epoch that `fit` would.
        """
        fits_temperature = method.has_probabilities and method.fit_rule is not None
        return self.folds > 1 and fits_temperature and not method.reject_outputs

    def judging_loss(self, method: Method) -> Callable[..., Array]:
        def tempered(logits: Array, labels: Array, **keywords: Any) -> Array:
            def at(temperature: Array) -> Array:
                return jnp.mean(method.loss(logits / temperature, labels, **keywords))

            return jax.lax.map(at, _TEMPERATURES).min()

        return jax.jit(tempered if self.chooses_by_loss(method) else method.loss)

    def each_member(self, values: Sequence[Any]) -> Any:
        """From a tree for each trial, one with an entry for each member."""
        return jax.tree.map(lambda *leaves: np.repeat(leaves, self.folds), *values)


class _OwnRows(Shuffled):
    """Each member's own batch, side by side: `[batch, members, ...]`."""

    def __init__(self, study: Study, *, batch_size: int, shares: int | None) -> None:
        super().__init__(study.train, batch_size=batch_size, seed=0)
        every, self._seeds, self._shares = np.arange(len(study.train)), study.seeds, shares
        self._rows = [np.delete(every, held) for held in study.held_rows()]
        self.epoch_steps = study.epoch_steps(batch_size)

    def batches(self, step: int, devices: Devices) -> Iterator[Batch]:
        finished, position = divmod(step, self.epoch_steps)
        shape = (self.epoch_steps, self.batch_size)
        for epoch in itertools.count(finished + 1):
            orders = (
                rows[_batches.epoch_plan(len(rows), self.batch_size, seed=seed, epoch=epoch)]
                for rows, seed in zip(self._rows, self._seeds, strict=True)
            )
            plan = np.stack([np.resize(order, shape) for order in orders], axis=-1)
            local = devices.local_rows(plan[position:])
            yield from _batches.batches(self.sample, local, self._shares)
            position = 0


def _floats(options: Mapping[str, float]) -> dict[str, Any]:
    return {name: np.float32(value) for name, value in options.items()}


@_meshes.unset()
def _stacked_step(
    stack: nnx.Module, study: Study, optimizer: Optimizer, settings: Settings
) -> tuple[Step, TrainState]:
    """The step of all members, and their first state. They share its count of steps."""
    mode, trials = TrainingMode(settings.precision), study.trials
    graph, _, streams, _ = split_model(mode.applied_to(stack))
    losses = list({id(trial.method.loss): trial.method.loss for trial in trials}.values())
    own = (
        jax.device_get(streams),
        study.each_member([[*map(id, losses)].index(id(trial.method.loss)) for trial in trials]),
        study.each_member([_floats(trial.loss_options) for trial in trials]),
        rates := study.each_member([_floats(trial.optimizer_options) for trial in trials]),
    )

    def member_step(state: TrainState, batch: Batch, own: Any) -> tuple[TrainState, Any]:
        streams, which, loss_options, optimizer_options = own

        def loss(logits: Array, labels: Array, **keywords: Any) -> Array:
            def mean(function: Callable[..., Array], logits: Array) -> Array:
                return jnp.mean(function(logits, labels, **{**loss_options, **keywords}))

            return jax.lax.switch(which, [functools.partial(mean, f) for f in losses], logits)

        descent = optimizer(**optimizer_options)
        step = step_of(graph, streams, loss, descent, mode, settings.average_weights, _MEMBERS)
        return step(state, batch)

    axes: Any = TrainState(None, 0, 0, 0, 0)  # type: ignore[arg-type]
    step = jax.vmap(member_step, (axes, 1, 0), (axes, (0, 1)), axis_name=_MEMBERS)
    state = first_state(stack, optax.identity(), settings.average_weights)
    begin = jax.jit(jax.vmap(lambda params, options: optimizer(**options).init(params)))
    state = state._replace(optimizer=begin(state.params, rates))
    return lambda state, batch: step(state, batch, own), state


class Stack(Stepping):
    """The loop of a stack. The devices share each member's batch, as they do a single model's.

    With folds, a trial is judged on the training rows, each by the member that did not see it.
    """

    def __init__(
        self,
        build: Callable[[int], nnx.Module],
        study: Study,
        *,
        optimizer: Optimizer,
        settings: Settings,
        devices: Devices,
        snapshot: runs.Arrays | None = None,
    ) -> None:
        """`build` makes a member from its seed."""
        task, _, trials, folds, train, validation = study
        self._held_rows = study.held_rows()
        members, method = [build(seed) for seed in study.seeds], trials[0].method
        for each in {id(trial.method): trial.method for trial in trials}.values():
            _validation.check_data(members[0], each, task, train, validation, folds=folds)
        if method.normalize_outputs:
            width = method.num_outputs(train.num_classes)
            members = [models.NormalizedOutputs(member, width) for member in members]
        self._model = stack = models.stacked(members)
        self._study, self._settings = study, settings

        step, state = _stacked_step(stack, study, optimizer, settings)
        shares = _batches.shares_of(stack, train.inputs, devices)
        feed = _OwnRows(study, batch_size=settings.batch_size, shares=shares)
        methods = {study.name_of(index): [t.method] * folds for index, t in enumerate(trials)}
        super().__init__(step, task, methods, feed, settings.epochs, devices)
        self._forward = Forward(stack, devices, _ROWS_JUDGED_AT_ONCE, stacked=True)
        self._losses = {id(trial.method): study.judging_loss(trial.method) for trial in trials}

        stored = {
            "state": state,
            "kept": jax.device_get(state.variables),
            "epochs": np.zeros((len(trials), 0, len(Epoch._fields))),
            "kept_epochs": np.zeros(len(trials), int),
            "loss_sum": np.zeros(len(members)),
            "seconds": 0.0,
        }
        if snapshot is not None:
            epochs = snapshot.get("epochs", stored["epochs"])
            stored = runs.filled(stored | {"epochs": epochs}, snapshot)
        self._kept = stored["kept"]
        self._histories = [
            History(_history.epochs_of(figures), int(kept))
            for figures, kept in zip(stored["epochs"], stored["kept_epochs"], strict=True)
        ]
        self._start_from(stored["state"], stored["loss_sum"], float(stored["seconds"]))

    def _outputs(self, variables: Any, data: Dataset) -> list[Outputs]:
        """Each trial's: the mean of its members'."""
        rows = np.repeat(np.arange(len(data))[:, None], len(self._held_rows), axis=1)
        logits = self._forward(variables, data.inputs, rows)
        by_trial = logits.reshape(len(data), -1, self._study.folds, logits.shape[-1]).mean(2)
        return [Outputs(each, data) for each in by_trial.swapaxes(0, 1)]

    def _out_of_fold(self, variables: Any) -> list[Outputs]:
        train, longest = self._study.train, max(map(len, self._held_rows))
        rows = np.stack([np.resize(held, longest) for held in self._held_rows], axis=1)
        logits = self._forward(variables, train.inputs, rows)
        by_trial = np.empty((len(self._histories), len(train), logits.shape[-1]), logits.dtype)
        for member, held in enumerate(self._held_rows):
            by_trial[member // self._study.folds, held] = logits[: len(held), member]
        return [Outputs(each, train) for each in by_trial]

    def _judged(self, variables: Any) -> Sequence[Outputs | None]:
        """The outputs that choose each trial's epoch."""
        if self._study.folds > 1:
            return self._out_of_fold(variables)
        held = self._study.validation
        return [None] * len(self._histories) if held is None else self._outputs(variables, held)

    def _finish_epoch(self, number: int, train_loss: Any) -> None:
        task, goals, trials, folds, *_ = self._study
        variables = first_replica(self._state.variables)
        check_finite(variables, self.step)
        histories, losses = [], train_loss.reshape(-1, folds).mean(1).tolist()
        judged = self._judged(self._state.variables)
        for index, (trial, held) in enumerate(zip(trials, judged, strict=True)):
            epoch = Epoch(number, losses[index])
            if held is not None:
                loss = functools.partial(self._losses[id(trial.method)], **trial.loss_options)
                check_finite(held.logits, self.step)
                epoch = _validation.judged(epoch, loss, task, goals[index], trial.method, held)
            history = self._histories[index].with_epoch(
                epoch,
                None,
                keep_epoch=self._settings.keep_epoch,
                task=task,
                by_loss=self._study.chooses_by_loss(trial.method),
            )
            histories.append(history)
        is_kept = np.repeat([history.kept_epoch == number for history in histories], folds)

        def newest_kept(new: NDArray[Any], old: NDArray[Any]) -> NDArray[Any]:
            return np.where(is_kept.reshape(-1, *[1] * (new.ndim - 1)), new, old)

        self._histories, self._kept = histories, jax.tree.map(newest_kept, variables, self._kept)

    def _last_epoch(self) -> Epoch | None:
        return next(reversed(self._histories[0].epochs), None)

    def _storing(self) -> Callable[[TrainState, Any, float], runs.Arrays]:
        history = {
            "kept": self._kept,
            "epochs": np.array([history.epochs for history in self._histories], np.float64),
            "kept_epochs": np.array([history.kept_epoch for history in self._histories]),
        }

        def arrays(state: TrainState, loss_sum: Any, seconds: float) -> runs.Arrays:
            check_finite((state.params, state.statistics, loss_sum), int(state.step))
            now = {"state": state, "loss_sum": loss_sum, "seconds": seconds}
            return runs.named_arrays(history | now)

        return arrays

    def all_kept_outputs(self, data: Dataset) -> list[Outputs]:
        """Those of each trial's kept model. Each host computes its share, and gets all."""
        return self._outputs(self.devices.replicate(self._kept), data)

    def all_held_out(self) -> Sequence[Outputs | None]:
        """What each trial's rule is fitted on: validation rows or else, with folds, all rows."""
        if self._study.validation is not None:
            return self.all_kept_outputs(self._study.validation)
        return self._judged(self.devices.replicate(self._kept))

    def result_of(self, index: int, held_out: Outputs | None) -> FitResult:
        """One trial's classifier: its kept model, and a rule that is fitted on `held_out`."""
        task, _, trials, folds, train, _ = self._study
        graph, _, streams, _ = split_model(self._model)
        members = index if folds == 1 else slice(index * folds, (index + 1) * folds)
        variables = jax.tree.map(lambda x: jax.device_put(x[members]), (streams, *self._kept))
        model = nnx.merge(graph, *variables)
        model = model if folds == 1 else models.Averaged(model)
        history, method = self._histories[index], trials[index].method
        return fit_result(model, task, method, train, held_out, history, self.devices)
