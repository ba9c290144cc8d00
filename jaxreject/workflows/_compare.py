"""From data and methods to a paper's table. Small models train as stacks, and others in turn."""

import contextlib
import dataclasses
import hashlib
import inspect
import itertools
import json
import math
import pathlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from flax import linen, nnx

from jaxreject import _checks, _storage, models, posthoc, runs, training
from jaxreject._dataset import Dataset, Source, Stream
from jaxreject._errors import InputError, Interrupted, warn_of_notes
from jaxreject._storage import Path
from jaxreject.workflows import _comparison, _grid, _load
from jaxreject.workflows._comparison import Comparison, Row
from jaxreject.workflows._config import TrainConfig, stored_settings
from jaxreject.workflows._grid import Candidate, Cell, Spec, naming
from jaxreject.workflows._networks import Builder, builder_of
from jaxreject.workflows._prepare import OwnTraining, Setup, Splitter, prepare
from jaxreject.workflows._train import COLLAPSES, ignore, run_training

_STACKS = ".stacks"
# Under `vmap` each member computes the losses of all, so a stack's work grows with its square.
_MOST_TRIALS = 8
_MOST_FEATURES, _MOST_PARAMETERS = 1000, 1_000_000
_MAY_DIFFER_IN_A_STACK = ("method", "method_options", "cost", "normalize_outputs", "recipe", "seed")
# Each seed has its own split, so a stack of seeds holds several copies of the examples.
_MOST_STACKED_VALUES = 2**22
_METRIC_ARGUMENTS = ("decisions", "labels", "logits", "confidence", "cost")

Metrics = Mapping[str, Callable[..., Any]]


def _splitter(config: TrainConfig, by_units: bool) -> Splitter:
    is_pipeline = type(config.data).__module__.split(".")[0] in ("grain", "torch")
    if type(config.data) in (list, tuple) or is_pipeline or isinstance(config.data, Iterator):
        raise InputError(
            "`compare` splits the examples anew for each seed, so it takes no batches. Give a "
            "`data.Dataset(inputs, labels)`. Or train on batches with `training.fit`, and make the "
            "table with `Comparison.from_rows`."
        )
    if not isinstance(config.data, Source | Dataset):
        return Splitter.reading(config, by_units=by_units)
    if config.test is not None:
        raise InputError("Give a `Dataset` its test data as `data.Source(train, test)`.")
    source = config.data if isinstance(config.data, Source) else Source(config.data)
    return Splitter(source, by_units=by_units)


def _began_by_units(out: pathlib.Path) -> bool:
    """Paired tests need one split, so a comparison of an earlier release keeps its own."""
    found = next(
        itertools.chain(out.glob("*,seed=*/config.json"), out.glob("*,seed=*/*/config.json")), None
    )
    return found is None or runs.RunFolder(found.parent).read_config()["problem"]["by_units"]


def _builder(model: models.Model | Builder | None, cells: Sequence[Cell]) -> Builder | None:
    if model is None:
        return None
    if isinstance(model, nnx.Module | linen.Module):
        if len({cell.candidates[0].method.reject_outputs for cell in cells}) == 1:
            return builder_of(model)
        fault = "These methods need different numbers of outputs, so one module cannot serve all."
    else:
        try:
            inspect.signature(model).bind((), 0, rngs=None)
            return model
        except (TypeError, ValueError):
            fault = f"Cannot build a model with {model!r:.60}."
    raise InputError(
        f"{fault} Give a function `model(input_shape, num_outputs, *, rngs)` that makes a module."
    )


def _check_metrics(metrics: Metrics) -> None:
    if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
        raise InputError('`metrics` is a dictionary of functions, such as {"F1": my_f1}.')
    for name, function in metrics.items():
        if not isinstance(name, str) or name in _comparison.RESERVED:
            raise InputError(f"A metric needs a name of its own, which {name!r} is not. Rename it.")
        with naming(name):
            _grid.keywords_for(function, dict.fromkeys(_METRIC_ARGUMENTS), "Rename its arguments.")


def _gains_from_a_stack(setup: Setup) -> bool:
    """A stack compiles once, and shortens a small dense model's steps. Convolutions it slows."""
    inputs = setup.split.parts.train.inputs
    if isinstance(inputs, Stream) or math.prod(inputs.shape[1:]) > _MOST_FEATURES:
        return False
    if setup.own_network is None:
        return not models.BACKBONES[str(setup.config.model)].needs_images
    params = jax.tree.leaves(nnx.state(setup.own_network, nnx.Param))
    return all(p.ndim <= 2 for p in params) and sum(p.size for p in params) <= _MOST_PARAMETERS


def _shared_by_a_stack(setup: Setup) -> tuple[Any, ...]:
    config = setup.identity["config"] | dict.fromkeys(_MAY_DIFFER_IN_A_STACK)
    shape = setup.split.parts.train.inputs.shape, setup.encoder.sparse
    return config, shape, setup.method.reject_outputs, setup.method.normalize_outputs


class _PendingRun(NamedTuple):
    title: str
    setup: Setup
    folder: runs.RunFolder
    kind: tuple[Any, ...]  # The same for the runs that differ only in their seed.

    def claim(self) -> contextlib.AbstractContextManager[bool]:
        return training.claim(self.folder, self.setup.identity, request=self.setup.request)

    def is_finished(self) -> bool:
        """Refuses a folder that holds another run."""
        if training.on_first_host(self.folder.existing_run) is None:
            return False
        with self.claim() as work_remains:
            return not work_remains


def _join(stacks: list[list[_PendingRun]], run: _PendingRun) -> None:
    """Adds `run` to a stack that differs from it only in method and cost, or starts one."""
    for stack in stacks:
        first = stack[0].setup
        if len(stack) < _MOST_TRIALS and _shared_by_a_stack(first) == _shared_by_a_stack(run.setup):
            stack.append(run._replace(setup=run.setup._replace(split=first.split)))  # One copy.
            return
    stacks.append([run])


def _add_seed(stack: list[_PendingRun], runs: Sequence[_PendingRun]) -> bool:
    """Adds another seed's stack, if that fits. A method is shared, and so computed once."""
    is_alike = _shared_by_a_stack(stack[0].setup) == _shared_by_a_stack(runs[0].setup)
    if fits := is_alike and len(stack) + len(runs) <= _MOST_TRIALS:
        methods = {run.kind: run.setup.method for run in stack}
        shared = (
            run.setup._replace(method=methods.get(run.kind, run.setup.method)) for run in runs
        )
        stack += [run._replace(setup=setup) for run, setup in zip(runs, shared, strict=True)]
    return fits


@dataclasses.dataclass(frozen=True)
class _Runner:
    """Trains the cells into run folders below `out`, and reads their figures."""

    splitter: Splitter
    build: Builder | None
    own: OwnTraining
    metrics: Metrics
    out: pathlib.Path
    is_kept: bool
    checkpoint_every: float
    on_message: Callable[[str], None]
    on_progress: Callable[[training.Progress], None]

    def _folder(self, cell: Cell, candidate: Candidate) -> runs.RunFolder:
        return runs.RunFolder(self.out / cell.folder(candidate))

    def _pending(self, cell: Cell, candidate: Candidate) -> _PendingRun:
        folder = self._folder(cell, candidate)
        earlier = training.on_first_host(folder.existing_run)
        if earlier is not None and cell.serves_any_cost and cell.costs[0] is not None:
            # Its cost only chose its epoch, so it serves another list of costs too.
            candidate = candidate.at_cost(earlier["config"]["cost"])
        request, own = dataclasses.replace(candidate.request, seed=cell.seed), candidate.own_method
        setup = training.on_all_hosts(
            lambda: prepare(
                request,
                earlier,
                build=self.build,
                own_method=own,
                splitter=self.splitter,
                own=self.own,
            )
        )
        kind = cell.label, candidate.choice, request.cost
        return _PendingRun(cell.title(candidate), setup, folder, kind)

    def _train(self, pending: Sequence[_PendingRun], checkpoints: pathlib.Path) -> None:
        titles, setups, folders, _ = zip(*pending, strict=True)
        run_training(
            setups,
            folders,
            runs.Checkpoints(checkpoints, every=self.checkpoint_every),
            on_message=self.on_message,
            on_progress=self.on_progress,
            titles=titles,
            with_page=self.is_kept,
        )

    def _train_alone(self, run: _PendingRun) -> None:
        self.on_message(f"Training {run.title}")
        with naming(run.title), run.claim() as work_remains:
            if work_remains:
                self._train([run], run.folder.checkpoints)

    def _checkpoints(self, stack: Sequence[_PendingRun]) -> pathlib.Path:
        """Only a stack of these very runs finds them."""
        identities = json.dumps([run.setup.identity for run in stack])
        return self.out / _STACKS / hashlib.sha256(identities.encode()).hexdigest()[:16]

    def _train_stack(self, stack: Sequence[_PendingRun]) -> bool:
        """Says whether it finished them. Each ends as it would alone, up to rounding."""
        checkpoints = self._checkpoints(stack)

        def clear() -> None:
            _storage.remove(checkpoints)
            with contextlib.suppress(OSError):
                checkpoints.parent.rmdir()

        try:
            with contextlib.ExitStack() as claimed:
                if not all(claimed.enter_context(run.claim()) for run in stack):
                    return False
                self.on_message(f"Training as one stack: {'; '.join(run.title for run in stack)}")
                self._train(stack, checkpoints)
            has_finished = True
        except FloatingPointError:
            has_finished = False
        training.on_first_host(clear)
        return has_finished

    def _stacks(self, cells: Sequence[Cell]) -> list[list[_PendingRun]]:
        """Of the cells of one seed, which share a split. It trains those that are in no stack."""
        wanted = [(cell, candidate) for cell in cells for candidate in cell.candidates]
        # A folder with other settings is refused before anything new is trained beside it.
        wanted.sort(key=lambda pair: not training.on_first_host(self._folder(*pair).path.exists))
        stacks: list[list[_PendingRun]] = []
        for cell, candidate in wanted:
            with naming(cell.title(candidate)):
                if (run := self._pending(cell, candidate)).is_finished():
                    continue
            training.on_first_host(lambda: _comparison.check_folder(self.out, will_train=True))
            has_begun = training.on_first_host(run.folder.checkpoints.exists)
            if _gains_from_a_stack(run.setup) and not has_begun:
                _join(stacks, run)
            else:
                self._train_alone(run)
        return stacks

    def _finish(self, stack: Sequence[_PendingRun]) -> None:
        # One that diverges stops a stack. In turn it is named, and those before it are kept.
        if len(stack) == 1 or not self._train_stack(stack):
            for run in stack:
                self._train_alone(run)

    def train(self, cells: Sequence[Cell]) -> None:
        """Seed by seed. A stack of small data that has room waits for the next seed's."""
        waiting: list[list[_PendingRun]] = []
        for _, of_one_seed in itertools.groupby(cells, lambda cell: cell.seed):
            earlier, waiting = waiting, []
            for new in self._stacks(list(of_one_seed)):
                size = math.prod(new[0].setup.split.parts.train.inputs.shape)
                has_begun = training.on_first_host(self._checkpoints(new).exists)
                if size > _MOST_STACKED_VALUES or has_begun:
                    self._finish(new)
                    continue
                grown = next((i for i, stack in enumerate(earlier) if _add_seed(stack, new)), None)
                waiting.append(new if grown is None else earlier.pop(grown))
            for stack in earlier:
                self._finish(stack)
        for stack in waiting:
            self._finish(stack)

    def _figures_at(
        self, folder: runs.RunFolder, costs: Sequence[float | None], own_cost: float | None
    ) -> list[Row]:
        """What a run's report lacks: its figures at other costs, and the user's metrics."""
        if not self.metrics and set(costs) <= {None, own_cost}:
            return [{} for _ in costs]
        stored = training.on_first_host(lambda: _load.read(folder))
        run = _load.rebuild(stored, self.build)
        test = self.splitter.split(*stored_settings(stored.record)).parts.test
        logits, found = run.logits(test), []
        for cost in costs:
            moved = None if cost == own_cost else cost
            found.append({} if moved is None else posthoc.figures_at(moved, run.rule, logits, test))
            if not self.metrics:
                continue
            offered = {
                "decisions": posthoc.apply_rule(run.rule, logits, row_costs=test.costs, cost=moved),
                "labels": test.labels,
                "logits": logits,
                "confidence": np.asarray(run.rule.confidence(logits)),
                "cost": cost if test.costs is None else test.costs,
            }
            for name, function in self.metrics.items():
                value = function(**_grid.keywords_for(function, offered))
                found[-1][name] = _comparison.as_figure(name, value)
        return found

    def results(self, cell: Cell) -> tuple[list[Row], list[str]]:
        """The rows of the candidate that is best on validation data, and its warnings."""
        each = [training.on_first_host(self._folder(cell, c).read_metrics) for c in cell.candidates]
        risks = [run["history"][run["kept_epoch"] - 1]["validation_risk"] for run in each]
        best = min(range(len(each)), key=lambda index: risks[index] or 0)
        chosen, metrics = cell.candidates[best], each[best]
        if taken := self.metrics.keys() & metrics["test"].keys():
            raise InputError(f"The runs have a figure {min(taken)!r} already. Rename your metric.")
        found = self._figures_at(self._folder(cell, chosen), cell.costs, metrics.get("cost"))
        figures = {cost: metrics["test"] | at for cost, at in zip(cell.costs, found, strict=True)}
        forced = metrics.get("baselines", {}).get("never_abstain")
        facts = ({"error_never_abstaining": forced["accepted_error"]} if forced else {}) | {
            "validation_risk": risks[best],
            "chosen": chosen.choice,
            "seconds": round(sum(run["training_seconds"] for run in each), 1),
            "run": cell.folder(chosen).as_posix() if self.is_kept else None,
        }
        rows = [
            {"method": cell.label, "cost": cost, "seed": cell.seed, **figures[cost], **facts}
            for cost in cell.costs
        ]
        return rows, [f"{cell.title(chosen)}: {w}" for w in metrics.get(COLLAPSES, ())]


def compare(
    data: TrainConfig | Path | Any,
    methods: Sequence[Spec] | Mapping[str, Spec],
    *,
    costs: Sequence[float] | None = None,
    seeds: int | Sequence[int] = 5,
    out: Path | None = None,
    model: models.Model | Builder | None = None,
    choose: Mapping[str, Sequence[Any]] | None = None,
    optimizer: optax.GradientTransformation | Callable[[int], Any] | None = None,
    augment: Callable[[jax.Array, Any], Any] | None = None,
    metrics: Metrics | None = None,
    checkpoint_every: float = 60.0,
    on_message: Callable[[str], None] = ignore,
    on_progress: Callable[[training.Progress], None] = ignore,
) -> Comparison:
    """Trains each method at each cost and seed, and tabulates their metrics on the test set.

    Each model is the one that `train` would produce. All methods share each seed's split, so the
    significance tests are paired. A method whose loss does not depend on the cost is trained once
    for all costs, and small models are trained together, as in `training.fit_stack`.

    Args:
        data: A `TrainConfig` with the data, goal and settings that all methods share, or the data
            alone. The data may also be a `data.Dataset` or a `data.Source`.
        methods: A list of methods, or a dictionary from their names in the table to methods. The
            first is the baseline. Each is a name with options, such as `"gce,gamma=0.5"`, a
            `methods.Method`, or a function that builds one from any of the arguments `cost`,
            `table`, `fee` and `num_experts`.
        costs: The rejection costs. By default the config's goal is used.
        seeds: A list of seeds, or the number of consecutive seeds starting from the config's.
        out: A folder for the runs, tables and figure; by default nothing is saved. Repeating the
            call resumes it, and adding methods, costs or seeds trains only the new models.
        model: A function `model(input_shape, num_outputs, *, rngs)` that builds your own NNX or
            Linen module, or the module itself if all methods need the same number of outputs.
            Integers that the module uses as indices, such as tokens, are not scaled.
        choose: Candidate values of hyperparameters, such as `{"learning_rate": [0.01, 0.1]}`. Every
            combination is trained, and the one with the lowest validation risk is kept for each
            method, cost and seed.
        optimizer: An optax optimiser, or a function that builds one from the number of steps. It
            replaces the config's `optimizer`, `schedule`, `learning_rate` and `weight_decay`.
        augment: A function `augment(key, inputs)` that replaces the config's `augment`. It is
            applied to each training batch inside the compiled step, after tables are encoded and
            before arrays are scaled.
        metrics: Extra columns for the table, by name. Each is a function that returns one number
            from any of the test set's `decisions`, `labels`, `logits`, `confidence` and `cost`,
            which it receives by argument name.
        checkpoint_every: The number of seconds between checkpoints.
        on_message: Called with messages that say how the data was read and which models start.
        on_progress: Called with a `training.Progress` after each step of each model or stack.

    Raises:
        FloatingPointError: If a model diverges. The message names the model.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after saving a checkpoint.
    """
    config = data if isinstance(data, TrainConfig) else TrainConfig(data)
    specs, path = _grid.by_label(methods), None if out is None else pathlib.Path(out).expanduser()
    _checks.NON_NEGATIVE.check("checkpoint_every", checkpoint_every)
    own, metrics = OwnTraining(optimizer, augment), {} if metrics is None else metrics
    _check_metrics(metrics)
    if path is not None:
        training.on_first_host(lambda: _comparison.check_folder(path))
    by_units = path is None or training.on_first_host(lambda: _began_by_units(path))
    splitter = training.on_all_hosts(lambda: _splitter(config, by_units))
    cells = _grid.cells(
        config, splitter.source, specs, costs=costs, seeds=seeds, model=model, choose=choose or {}
    )
    for candidate in (candidate for cell in cells for candidate in cell.candidates):
        own.check(candidate.request)
    build, first = _builder(model, cells), cells[0].candidates[0]
    understood = splitter.describe(splitter.split(first.config, first.goal))
    on_message(str(understood))
    warn_of_notes(understood.warnings)
    with tempfile.TemporaryDirectory() as scratch:
        folder, is_kept = path or pathlib.Path(scratch), path is not None
        runner = _Runner(
            splitter,
            build,
            own,
            metrics,
            folder,
            is_kept,
            checkpoint_every,
            on_message,
            on_progress,
        )
        try:
            runner.train(cells)
            results = [*map(runner.results, cells)]
        except Interrupted:
            if path is None:  # Its message would promise that this can be resumed.
                raise KeyboardInterrupt from None
            raise
    rows = [row for found, _ in results for row in found]
    notes = tuple(note for _, found in results for note in found)
    comparison = _comparison.comparison_of(rows, first.goal, notes, path, metrics=list(metrics))
    if path is not None:
        training.on_first_host(lambda: _comparison.write_files(comparison, path))
    return comparison
