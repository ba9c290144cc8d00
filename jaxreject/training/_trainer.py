"""The training loop. It knows no loss and no model by name."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.sharding import NamedSharding
from numpy.typing import NDArray

from jaxreject import _meshes, methods, models, posthoc, runs
from jaxreject._dataset import Dataset, concatenated
from jaxreject._errors import InputError, Interrupted, Note
from jaxreject._splits import fold_rows
from jaxreject.methods import Method
from jaxreject.training import _devices
from jaxreject.training._batches import Batch, Feed, ShuffledFeed, epoch_steps, shares_of, targets
from jaxreject.training._collapse import CollapseMonitor, CollapseWarning
from jaxreject.training._devices import Devices, first_replica, first_replica_later
from jaxreject.training._identity import jitted_loss
from jaxreject.training._inference import Forward, Outputs, Padding, output_shape
from jaxreject.training._pipelines import HeldBatches
from jaxreject.training._step import (
    Optimizer,
    TrainingMode,
    TrainState,
    Trial,
    Variables,
    each_row,
    make_step,
    split_model,
)

_ROWS_JUDGED_AT_ONCE = 256
_TEMPERATURES = np.geomspace(0.25, 8, 31, dtype=np.float32)
# Tools such as `timeout` send one signal twice: to the process, and to its group.
_REPEAT_SECONDS = 1.0


class Epoch(NamedTuple):
    """The metrics of one epoch. The validation metrics are None without a validation set.

    `validation_risk` is the 0-1-c risk, or the error rate if there is no cost. For multi-label data
    it is one minus the mean average precision over labels.
    """

    number: int
    train_loss: float
    validation_loss: float | None = None
    validation_risk: float | None = None


class Progress(NamedTuple):
    """The current step of training, and the metrics of the last finished epoch."""

    step: int
    total_steps: int
    epoch: Epoch | None
    multilabel: bool


class ProgressWithGoal(Progress):
    """It also has the goal that the epoch's risk is for, and still unpacks as four."""

    goal: posthoc.Goal


class History(NamedTuple):
    """A trial's finished epochs, and the number of the one whose model is kept."""

    epochs: tuple[Epoch, ...] = ()
    kept_epoch: int = 0


class _StopRequest:
    """Within its `with`, notes a signal in place of dying of it. A second Ctrl-C ends at once."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._since = 0.0
        self._handlers: dict[int, Any] = {}

    def _note(self, number: int, _: FrameType | None) -> None:
        if not self.signal_number:
            self.signal_number, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _REPEAT_SECONDS:
            raise KeyboardInterrupt

    def __enter__(self) -> "_StopRequest":
        if threading.current_thread() is threading.main_thread():
            numbers = (signal.SIGINT, signal.SIGTERM)
            self._handlers = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _check_finite(values: Any, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise FloatingPointError(
            f"Training diverged by step {step}: the loss or the model is no longer finite. "
            "Lower the learning rate, or scale the inputs."
        )


def _check_held_out(model: nnx.Module, train: Feed, held: Dataset | HeldBatches) -> Dataset:
    """Gives its rows."""
    rows, sample = held if isinstance(held, Dataset) else held.rows, train.sample
    padding = Padding(model, train.inputs.shape[1:])
    try:
        for inputs in [held.inputs] if isinstance(held, Dataset) else [x for x, _ in held.groups]:
            padding.check(inputs)
    except InputError as error:
        raise InputError(f"`validation.inputs` must be like the training inputs. {error}") from None
    if train.label_shape and isinstance(held, Dataset):
        raise InputError("With a label for each token, give `validation` as batches too.")
    if (
        rows.class_names != sample.class_names[: rows.num_classes]
        or rows.multilabel != sample.multilabel
    ):
        raise InputError("`validation` has other classes than `train`. Give both the same names.")
    if rows.weights is not None and not rows.weights.any():
        raise InputError("No validation example counts: all `weights` are 0.")
    return rows


def _check_data(
    model: nnx.Module, method: Method, goal: posthoc.Goal, train: Feed, held: Dataset | None
) -> None:
    logits, classes = output_shape(model, train.inputs), train.sample.num_classes
    wanted = method.num_outputs(classes)
    if (found := getattr(logits, "shape", None)) != (1, *train.label_shape, wanted):
        given = "no single array" if found is None else f"outputs of shape {found[1:]}"
        mend = "Make its last layer `method.num_outputs(num_classes)` wide."
        if found is not None and found[1:-1] != train.label_shape:
            mend = "Give a label for each token in batches, shaped like the logits' first axes."
        elif train.sample.multilabel and classes == 1:
            mend = "Flatten a column of classes to `[N]`."
        needed = (*train.label_shape, wanted) if train.label_shape else wanted
        raise InputError(
            f"The model gives {given} for an example, and this method "
            f"needs {needed} for {classes} classes. {mend}"
        )
    for part in filter(None, (train.sample, held)):
        methods.check_method(method, goal, part)
        if part.costs is not None:
            # Here the costs are concrete, so one out of the loss's range raises. Traced, it is NaN.
            outputs = jax.ShapeDtypeStruct((len(part), wanted), logits.dtype)
            labels, keywords = targets(part)
            jax.eval_shape(lambda u, y=labels, k=keywords: method.loss(u, y, **k), outputs)


def _check_no_guarantee(rule: posthoc.Rule) -> None:
    if (goal := posthoc.goal_of_rule(rule)) is not None and goal.needs_fresh_rows:
        raise InputError(
            "This method's rule has a guarantee, which needs independent rows, and the tokens of "
            "one example are not. Train without it, and fit it on one random token of each example."
        )


def _validation_loss(method: Method, *, tempered: bool) -> Callable[..., Any]:
    """`loss(step, logits, labels, weights)`, the mean; if `tempered`, at the best temperature."""
    loss = jitted_loss(method)

    def mean(step: int, logits: Any, labels: Any, weights: Any, **keywords: Any) -> Any:
        values = loss(step, logits, labels, **keywords)
        xp: Any = jnp if tempered else np
        if weights is None:
            return xp.mean(xp.asarray(values))
        return xp.average(xp.asarray(each_row(values, len(weights))), weights=weights)

    def least(step: int, logits: Array, *others: Any, **keywords: Any) -> Array:
        return jax.lax.map(
            lambda t: mean(step, logits / t, *others, **keywords), _TEMPERATURES
        ).min()

    return jax.jit(least) if tempered else mean


def _side_by_side(parts: Sequence[Dataset]) -> tuple[Dataset, list[NDArray[Any]]]:
    """The distinct datasets as one, and each part's rows in it."""
    distinct = list(dict.fromkeys(parts))
    starts = dict(zip(distinct, np.cumsum([0, *map(len, distinct)]), strict=False))
    whole = concatenated(distinct) if len(distinct) > 1 else parts[0]
    return whole, [starts[part] + np.arange(len(part)) for part in parts]


def _is_better(later: Epoch, earlier: Epoch, risk_is_noisy: bool, by_loss: bool) -> bool:
    loss_fell = (later.validation_loss or 0) < (earlier.validation_loss or 0)
    if by_loss:
        return loss_fell
    if later.validation_risk is None or later.validation_risk <= (earlier.validation_risk or 0):
        return True
    return risk_is_noisy and loss_fell


def _names(trials: Sequence[Trial]) -> list[str]:
    """What a warning calls each trial."""
    if len(trials) == 1:
        return ["the model"]
    costs = ("" if t.method.cost is None else f" (cost {t.method.cost:g})" for t in trials)
    return [f"trial {index}{cost}" for index, cost in enumerate(costs)]


def _epochs_of(figures: NDArray[Any]) -> tuple[Epoch, ...]:
    return tuple(
        Epoch(int(number), loss, *(None if np.isnan(x) else x for x in validation))
        for number, loss, *validation in figures.tolist()
    )


def _placed_like(new: Any, old: Any) -> jax.Array:
    """A variable that lay on a mesh goes back there."""
    sharding = getattr(old, "sharding", None)
    return jax.device_put(new, sharding if isinstance(sharding, NamedSharding) else None)


class Trainer:
    """Trains a classifier for each trial, a step at a time. Between any two steps it can be saved.

    It has a member, which is a model, for each trial and fold. Several members are stacked, and
    take their steps under `vmap`; one alone is trained in place. The devices share each member's
    batch. With folds, a trial is judged on the training rows, each by the member that did not see
    it, and its classifier averages its members' logits.

    The random streams depend on the step's number alone, so a snapshot needs no more than the
    `TrainState`, the histories, the kept variables and the feed's position.

    Args:
        build: Makes a member from its trial's index and its seed.
        trials: Each one's method, seed and traced hyperparameters.
        goals: What judges each trial's epochs.
        train: A `Dataset`; or a list with one for each trial, all of which take as many steps; or
            for one member, any feed.
        validation: Likewise.
        augment: `augment(key, inputs)` changes each device's share of a training batch.
        titles: For the trials, to put before their warnings in place of numbering them.
        snapshot: A checkpoint to go on from.

    The other arguments are those of `fit` and `fit_stack`, checked.

    Attributes:
        step: How many have been taken.
        total_steps: After how many it ends: fewer than were planned, if `on_epoch` stopped it.
        histories: Each trial's.
        collapses: The finding about each trial that has collapsed, by its index.
    """

    def __init__(
        self,
        build: Callable[[int, int], nnx.Module],
        trials: Sequence[Trial],
        goals: Sequence[posthoc.Goal],
        train: Dataset | list[Dataset] | Feed,
        validation: Dataset | list[Dataset] | HeldBatches | None,
        *,
        optimizer: Optimizer,
        devices: Devices,
        epochs: int,
        batch_size: int,
        folds: int = 1,
        keep_epoch: str = "best",
        precision: str = "float32",
        average_weights: float = 0.0,
        freeze_statistics: bool = False,
        augment: Callable[[Array, Any], Any] | None = None,
        on_epoch: Callable[[tuple[Epoch, ...]], object] | None = None,
        titles: Sequence[str] | None = None,
        snapshot: runs.Arrays | None = None,
    ) -> None:
        self.trials, self.goals, self.devices, self._titles = trials, goals, devices, titles
        self._validation, self._folds, self._keep_epoch = validation, folds, keep_epoch
        seeds = [trial.seed * folds + fold for trial in trials for fold in range(folds)]
        self._on_epoch, self._is_stacked = on_epoch, len(seeds) > 1
        networks = [build(member // folds, seed) for member, seed in enumerate(seeds)]
        if not isinstance(train, Feed):
            is_packed = self._is_stacked and augment is None
            parts = train if isinstance(train, list) else [train] * len(trials)
            shares = shares_of(networks[0], parts[0].inputs, devices) if is_packed else None
            train = self._shuffled(parts, seeds, batch_size, shares)
        self.feed, self.total_steps, data = train, epochs * train.epoch_steps, train.sample
        self._planned_steps = self.total_steps
        names = _names(trials) if titles is None else ["the model"] * len(trials)
        self._monitor = CollapseMonitor([t.method for t in trials], names, data, self.total_steps)
        # Trials that share a method go on sharing it, so that its loss is computed once.
        planned = {id(t.method): methods.for_steps(t.method, self.total_steps) for t in trials}
        self.trials = trials = [
            dataclasses.replace(t, method=planned[id(t.method)]) for t in trials
        ]
        members = [trial for trial in trials for _ in range(folds)]
        self._model = model = self._checked_model(networks)
        self.collapses: dict[int, Note] = {}

        mode = TrainingMode(precision, freeze_statistics, augment)
        self._step_function, state = make_step(
            model, members, seeds, optimizer, mode, average_weights
        )
        size = _ROWS_JUDGED_AT_ONCE if self._is_stacked else train.batch_size
        self._forward = Forward(model, devices, size, stacked=self._is_stacked)
        self._losses = {
            id(t.method): _validation_loss(t.method, tempered=self._chooses_by_loss(t.method))
            for t in trials
        }
        self._in_flight: collections.deque[Any] = collections.deque()
        # A host's wish to stop travels with the next step. So all hosts see it after the same
        # step, and none has waited for it.
        self._wants_to_stop = self._hosts_agree_to_stop = False
        self._start_from(state, snapshot)
        self._train_step = self.step_on(devices)

    def _shuffled(
        self, parts: list[Dataset], seeds: list[int], batch_size: int, shares: int | None
    ) -> Feed:
        """The feed of each trial's training examples, less the fold that each member leaves out."""
        folds, (data, own_rows) = self._folds, _side_by_side(parts)
        if data.weights is not None and not data.weights.any():
            raise InputError("No training example counts: all `weights` are 0.")
        self._parts, self._held_rows, seen = parts, [], []
        for trial, part, rows in zip(self.trials, parts, own_rows, strict=True):
            for held in fold_rows(part, folds, trial.seed) if folds > 1 else [np.zeros(0, int)]:
                self._held_rows.append((held, rows[held]))
                seen.append(np.delete(rows, held))
        steps = epoch_steps(len(parts[0]), folds, batch_size)
        return ShuffledFeed(
            data, seeds, seen, batch_size=batch_size, epoch_steps=steps, shares=shares
        )

    def _checked_model(self, members: list[nnx.Module]) -> nnx.Module:
        data, held = self.feed.sample, self._validation
        can_fit_rule = held is not None or self._folds > 1
        held = held[0] if isinstance(held, list) else held
        rows = None if held is None else _check_held_out(members[0], self.feed, held)
        pairs = zip(self.trials, self.goals, strict=True)
        for method, goal in {id(t.method): (t.method, goal) for t, goal in pairs}.values():
            method.at_step(self.total_steps)  # A schedule that ends out of range is refused.
            _check_data(members[0], method.at_step(0), goal, self.feed, rows)
            if any(part and part.weights is not None for part in (rows, self._folds > 1 and data)):
                methods.check_takes_weights(method)
            if method.fit_rule is not None and goal.needs_fitted_rule and not can_fit_rule:
                raise InputError(
                    "This method needs validation data to fit its rule on. Hold some out."
                )
        if (method := self.trials[0].method).normalize_outputs:
            width = method.num_outputs(data.num_classes)
            members = [models.NormalizedOutputs(member, width) for member in members]
        return models.stacked(members) if self._is_stacked else members[0]

    def _start_from(self, state: TrainState, snapshot: runs.Arrays | None) -> None:
        count = len(self.trials)
        stored: dict[str, Any] = {
            "state": state,
            "kept": None,
            "epochs": np.zeros((count, 0, len(Epoch._fields))),
            "kept_epochs": np.zeros(count, int),
            "loss_sum": np.zeros(count * self._folds if self._is_stacked else ()),
            "seconds": 0.0,
        }
        if snapshot is not None:
            if "epochs" in snapshot:
                stored |= {"kept": state.variables, "epochs": snapshot["epochs"]}
            own = {name: array for name, array in snapshot.items() if not name.startswith("feed.")}
            self.total_steps = int(own.pop("stopped_at", self.total_steps))
            stored = runs.filled(stored, own)
            self.feed.restore(snapshot)
        self.step, replicated = int(stored["state"].step), self.devices.replicate(stored["state"])
        # Steps pass bare arrays on. To rebuild Flax's variables each time would slow a short one.
        self._arrays, self._structure = jax.tree.flatten(replicated)
        self.histories = [
            History(_epochs_of(figures), int(kept))
            for figures, kept in zip(stored["epochs"], stored["kept_epochs"], strict=True)
        ]
        self._kept: Variables = stored["kept"]
        self._loss_sum = stored["loss_sum"]  # Over the steps of the epoch in progress.
        self._started = time.monotonic() - float(stored["seconds"])

    def snapshot(self) -> Callable[[], runs.Arrays]:
        """This moment as a checkpoint, to be read on another thread while training goes on.

        A diverged state is refused, so that it never displaces a good one.
        """
        read_state, in_flight = first_replica_later(self.state), list(self._in_flight)
        settled, position = self._loss_sum, self.feed.position()
        stored = {
            "kept": self._kept,
            "epochs": np.array([h.epochs for h in self.histories], np.float64),  # None becomes NaN.
            "kept_epochs": np.array([h.kept_epoch for h in self.histories]),
            "seconds": self.seconds,
            "stopped_at": self.total_steps if self.total_steps < self._planned_steps else None,
        }

        def arrays() -> runs.Arrays:
            state, loss_sum = read_state(), settled
            for loss, _ in first_replica(in_flight):  # Not `sum`, which rounds in its own way.
                loss_sum = loss_sum + loss
            _check_finite((state.params, state.statistics, loss_sum), int(state.step))
            return runs.named_arrays(stored | {"state": state, "loss_sum": loss_sum}) | position

        return arrays

    @property
    def state(self) -> TrainState:
        """On the devices. Each step consumes it."""
        return jax.tree.unflatten(self._structure, self._arrays)

    @property
    def seconds(self) -> float:
        """The time spent in training, that before a snapshot included."""
        return time.monotonic() - self._started

    def step_on(self, devices: Devices) -> Callable[..., Any]:
        """The program that `devices` run for a batch. It consumes the state, or its leaves."""
        step, structure = self._step_function, self._structure
        is_monitored = self._monitor.is_needed

        def train_step(state: Any, batch: Batch, vote: Any) -> tuple[Any, Any, Any]:
            arrays, as_given = jax.tree.flatten(state)
            state, (loss, logits) = step(jax.tree.unflatten(structure, arrays), batch)
            state = jax.tree.unflatten(as_given, jax.tree.leaves(state))
            votes = None if vote is None else _devices.largest(vote)
            return state, (loss, votes), logits if is_monitored else None

        return devices.compile(train_step, donate=True)

    def _votes(self) -> Any:
        count = len(self.devices.local)
        return np.full(count, self._wants_to_stop, np.int32) if self.devices.span_hosts else None

    def _settle(self, leaving: int = 0) -> None:
        """Reads the oldest steps' results. The devices work on the newer ones meanwhile."""
        while len(self._in_flight) > leaving:
            loss, vote = first_replica(self._in_flight.popleft())
            _check_finite(loss, self.step - len(self._in_flight))
            self._loss_sum = self._loss_sum + loss
            self._hosts_agree_to_stop |= bool(vote)

    def steps(self) -> Iterator[Progress]:
        """Takes the remaining steps, and yields the first trial's figures after each."""
        feed, goal, remaining = self.feed, self.goals[0], self.total_steps - self.step
        for batch in itertools.islice(feed.batches(self.step, self.devices), remaining):
            shards = self.devices.shard(batch)
            with _meshes.unset():
                self._arrays, result, logits = self._train_step(self._arrays, shards, self._votes())
            self._in_flight.append(result)
            self.step += 1
            self._settle(leaving=_devices.CALLS_IN_FLIGHT)
            for index, note in self._monitor.update(self.step, logits, shards).items():
                self.collapses[index] = note
                text = note if self._titles is None else f"{self._titles[index]}: {note}"
                warnings.warn(text, CollapseWarning, stacklevel=2)
            if self.step % feed.epoch_steps == 0:
                self._finish_epoch()
                if self._on_epoch is not None:
                    answer = self._on_epoch(self.histories[0].epochs)
                    # Only a plain yes, since a tracker's call may return anything.
                    if any(_devices.gather(isinstance(answer, bool | np.bool_) and bool(answer))):
                        self.total_steps = self.step
            last = next(reversed(self.histories[0].epochs), None)
            progress = ProgressWithGoal(self.step, self.total_steps, last, goal.multilabel)
            progress.goal = goal
            yield progress
            if self.step == self.total_steps:
                break

    def run(
        self,
        on_progress: Callable[[Progress], None] | None = None,
        checkpoints: runs.Checkpoints | None = None,
    ) -> None:
        """Takes the remaining steps. With `checkpoints` it saves as it goes, and on a signal.

        However that ends, no write is left in progress.
        """
        report = (lambda _: None) if on_progress is None else on_progress
        if checkpoints is None:
            for progress in self.steps():
                report(progress)
            return

        def save_and_wait() -> None:
            checkpoints.save(self.step, self.snapshot())
            checkpoints.wait()

        with _StopRequest() as request:
            try:
                for progress in self.steps():
                    report(progress)
                    self._wants_to_stop = wish = bool(request.signal_number) or checkpoints.failed
                    if self._hosts_agree_to_stop if self.devices.span_hosts else wish:
                        break
                    if _devices.is_leader() and checkpoints.due:
                        checkpoints.save(self.step, self.snapshot())
            except BaseException:
                with contextlib.suppress(FloatingPointError, OSError):  # The first fault matters.
                    checkpoints.wait()
                raise
            self._settle()
            _devices.on_first_host(save_and_wait)
            signal_number = max(_devices.gather(request.signal_number))
        if signal_number:
            raise Interrupted(signal_number, self.step)

    def _chooses_by_loss(self, method: Method) -> bool:
        """Whether the loss at the best temperature chooses the epoch: it is steadier than the risk.

        Without folds, a trial keeps the epoch with the lowest risk.
        """
        fits_temperature = method.has_probabilities and method.fit_rule is not None
        is_steady = fits_temperature and not (method.reject_outputs or method.is_scheduled)
        return self._folds > 1 and is_steady

    def _validated(self, epoch: Epoch, trial: Trial, goal: posthoc.Goal, held: Outputs) -> Epoch:
        _check_finite(held.logits, self.step)
        loss = functools.partial(self._losses[id(trial.method)], self.step, **trial.loss_options)
        (labels, keywords), method = targets(held.data), trial.method.at_step(self.step)
        if self.feed.label_shape and epoch.number == 1:
            _check_no_guarantee(methods.fitted_rule(method, held))
        with posthoc.highest_matmul_precision():
            mean = float(loss(held.logits, labels, held.data.weights, **keywords))
            risk = methods.validation_risk(method, goal, *held)
        return epoch._replace(validation_loss=mean, validation_risk=risk)

    def _finish_epoch(self) -> None:
        """Validates each trial, and keeps its members' variables if they are its best so far."""
        self._settle()
        number, variables = self.step // self.feed.epoch_steps, first_replica(self.state.variables)
        _check_finite(variables, self.step)
        losses = np.reshape(self._loss_sum / self.feed.epoch_steps, (-1, self._folds)).mean(1)
        self._loss_sum = np.zeros_like(self._loss_sum)
        for index, held in enumerate(self._validation_outputs(self.state.variables)):
            trial, goal = self.trials[index], self.goals[index]
            epoch, (epochs, kept) = Epoch(number, float(losses[index])), self.histories[index]
            if held is not None:
                epoch = self._validated(epoch, trial, goal, held)
            keeps_any, by_loss = self._keep_epoch == "last", self._chooses_by_loss(trial.method)
            # The values of a loss that changes cannot be compared.
            is_noisy = goal.risk_is_noisy and not trial.method.is_scheduled
            if keeps_any or not epochs or _is_better(epoch, epochs[kept - 1], is_noisy, by_loss):
                kept = number
            self.histories[index] = History((*epochs, epoch), kept)
        is_kept = np.repeat([each.kept_epoch == number for each in self.histories], self._folds)

        def newest_kept(new: NDArray[Any], old: NDArray[Any]) -> NDArray[Any]:
            return np.where(is_kept.reshape(-1, *[1] * (new.ndim - 1)), new, old)

        if is_kept.any():
            everyone = is_kept.all()
            self._kept = variables if everyone else jax.tree.map(newest_kept, variables, self._kept)

    def _members_logits(self, variables: Variables, inputs: Any, rows: list[NDArray[Any]]) -> Any:
        """`[rows, members, outputs]`, each on its own rows, repeated up to the longest."""
        longest = max(map(len, rows))
        return self._forward(variables, inputs, np.stack([np.resize(r, longest) for r in rows], 1))

    def _outputs(
        self, variables: Variables, data: Dataset | list[Dataset] | HeldBatches
    ) -> list[Outputs]:
        """Each trial's: the mean of its members'."""
        if isinstance(data, HeldBatches):
            return [data.outputs(functools.partial(self._forward, variables))]
        parts = data if isinstance(data, list) else [data] * len(self.trials)
        if not self._is_stacked:
            return [Outputs(self._forward(variables, parts[0].inputs), parts[0])]
        whole, rows = _side_by_side(parts)
        rows = [own for own in rows for _ in range(self._folds)]
        logits = self._members_logits(variables, whole.inputs, rows)
        by_trial = logits.reshape(len(logits), -1, self._folds, logits.shape[-1]).mean(2)
        return [Outputs(by_trial[: len(part), i], part) for i, part in enumerate(parts)]

    def _out_of_fold(self, variables: Variables) -> list[Outputs]:
        rows = [in_feed for _, in_feed in self._held_rows]
        logits = self._members_logits(variables, self.feed.inputs, rows)
        found = [
            Outputs(np.empty((len(p), logits.shape[-1]), logits.dtype), p) for p in self._parts
        ]
        for member, (held, _) in enumerate(self._held_rows):
            found[member // self._folds].logits[held] = logits[: len(held), member]
        return found

    def _validation_outputs(self, variables: Variables) -> Sequence[Outputs | None]:
        """Those that choose each trial's epoch."""
        if self._folds > 1:
            return self._out_of_fold(variables)
        held = self._validation
        return [None] * len(self.trials) if held is None else self._outputs(variables, held)

    def outputs(self, data: Dataset | list[Dataset] | HeldBatches) -> list[Outputs]:
        """Those of each trial's kept model. Each host computes its share, and gets all."""
        return self._outputs(self.devices.replicate(self._kept), data)

    def held_out(self) -> Sequence[Outputs | None]:
        """What each trial's rule is fitted on: validation rows or else, with folds, all rows."""
        if self._validation is not None:
            return self.outputs(self._validation)
        if self._folds > 1:
            return self._out_of_fold(self.devices.replicate(self._kept))
        return [None] * len(self.trials)

    def kept_method(self, index: int) -> Method:
        """A trial's method, with any schedule's value at the end of its kept epoch."""
        steps = self.histories[index].kept_epoch * self.feed.epoch_steps
        return self.trials[index].method.at_step(steps)

    def kept_model(self, index: int) -> nnx.Module:
        """A trial's model at its kept epoch, in evaluation mode."""
        (graph, params, streams, statistics), model = split_model(self._model), self._model
        if self._is_stacked:
            folds = self._folds
            own = index if folds == 1 else slice(index * folds, (index + 1) * folds)
            variables = jax.tree.map(lambda x: jax.device_put(x[own]), (streams, *self._kept))
            model = nnx.merge(graph, *variables)
            model = model if folds == 1 else models.Averaged(model)
        else:
            nnx.update(model, *jax.tree.map(_placed_like, self._kept, (params, statistics)))
        models.set_mode(model, train=False)
        return model
