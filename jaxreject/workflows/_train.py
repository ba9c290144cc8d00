"""From a data source to a trained model: in a run folder with its report, or in memory."""

import dataclasses
import functools
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flax import nnx
from numpy.typing import NDArray

from jaxreject import _checks, _splits, data, methods, models, posthoc, reports, runs, training
from jaxreject._errors import InputError, warn_of_notes
from jaxreject._storage import Path
from jaxreject.decisions import REJECT
from jaxreject.training import Outputs
from jaxreject.workflows import _load, _networks
from jaxreject.workflows._calibrate import report_run
from jaxreject.workflows._config import TrainConfig, trainer_settings
from jaxreject.workflows._prepare import OPTIMIZER_SETTINGS, Setup, Splitter, check_own, prepare

COLLAPSES = "warnings"  # In a comparison's `metrics.json`, to outlast the call that trained it.


def _devices_for(batch_size: int) -> training.Devices:
    """All devices, or fewer if they cannot share the batch of a run that began on others."""
    available = training.Devices()
    devices = available.sharing(batch_size)
    if batch_size % len(devices):
        raise InputError(
            f"This run's batch of {batch_size} cannot be shared evenly by "
            f"{len(devices) // len(devices.local)} hosts. Resume it on a number that divides it."
        )
    if len(devices) < len(available):
        warnings.warn(
            f"This run's batch of {batch_size} cannot be shared evenly by {len(available)} "
            f"devices, so it continues with {len(devices)}.",
            RuntimeWarning,
            stacklevel=2,
        )
    return devices


def _network(setups: Sequence[Setup], index: int, seed: int) -> nnx.Module:
    setup = setups[index]
    train = setup.split.parts.train
    outputs = setup.method.num_outputs(train.num_classes)
    given: Any = {"seed": seed, "train_inputs": train.inputs, "weights": setup.weights}
    given["ids"] = "ids" in setup.identity["problem"]
    return training.on_all_hosts(
        lambda: _networks.build_network(
            setup.config, setup.own_network, setup.encoder, outputs, **given
        )
    )


def _trainer(
    setups: Sequence[Setup],
    build: Callable[[int, int], nnx.Module],
    parts: Sequence[data.Splits],
    **keywords: Any,
) -> training.Trainer:
    """For runs that differ only in their methods, goals and seeds, each with its `parts`."""
    first, settings = setups[0], trainer_settings(setups[0].config)
    return training.Trainer(
        build,
        [training.Trial(setup.method, seed=setup.config.seed) for setup in setups],
        [setup.goal for setup in setups],
        [own.train for own in parts],
        [own.validation for own in parts if own.validation] or None,
        optimizer=lambda: first.own.optimizer_for(first.config, len(parts[0].train)),
        augment=first.own.augment,
        devices=_devices_for(settings["batch_size"]),
        **settings,
        **keywords,
    )


def _final_files(
    setup: Setup,
    folder: runs.RunFolder,
    history: tuple[Sequence[training.Epoch], int],
    held_out: Outputs | None,
    test: Outputs,
    *,
    with_page: bool,
) -> tuple[dict[Any, bytes], dict[str, Any]]:
    """A finished run's encoder, rule and report, and its figures on the test data."""
    split, (epochs, kept_epoch) = setup.split, history
    examples = {name: len(part or ()) for name, part in split.parts._asdict().items()}
    rule, report = report_run(
        setup.method,
        setup.goal,
        held_out,
        test,
        method_name=setup.config.method,
        folds=setup.config.folds or 1,
        row_costs=split.parts.train.costs is not None,
        history=epochs,
        kept_epoch=kept_epoch,
        examples=examples,
        split=split.kind,
        notes=[*setup.splitter.column_warnings, *split.warnings],
    )
    files = {
        folder.encoder: json.dumps(setup.encoder.to_json()).encode(),
        folder.rule: posthoc.rule_text(rule).encode(),
    }
    if with_page:
        record = folder.read_config()
        config = record["config"] | {key: setup.request[key] for key in ("data", "test")}  # Moved.
        config |= dict.fromkeys(OPTIMIZER_SETTINGS if setup.own.optimizer else (), "your own")
        config |= {"augment": "your own"} if setup.own.augment else {}
        page = report.page(
            f"{config['method'] or 'Your method'} on {reports.name_of(config['data'])}",
            str(setup.splitter.describe(split)).splitlines(),
            {"Settings": config, "Examples": examples, "Versions": record["versions"]},
        )
        files[folder.report] = page.html
        files |= {folder.path / name: png for name, png in page.plots.items()}
    return files, report.metrics


def run_training(
    setups: Sequence[Setup],
    folders: Sequence[runs.RunFolder],
    checkpoints: runs.Checkpoints,
    *,
    on_message: Callable[[str], None],
    on_progress: Callable[[training.Progress], None],
    titles: Sequence[str] | None = None,
    with_page: bool = True,
) -> None:
    """Trains one run, or several as a stack, from the newest checkpoint, and finishes each folder.

    The folders must be claimed. Runs with `titles` are a comparison's, and keep their warnings.
    """
    first, whole = setups[0], None
    build, parts = functools.partial(_network, setups), [setup.split.parts for setup in setups]
    snapshot = training.on_first_host(checkpoints.newest)
    if first.config.head_only and (backbone := _networks.pretrained_backbone(first.config)):
        whole = build(0, first.config.seed)
        parts = [_networks.as_features(whole, backbone, parts[0], folders[0].features, on_message)]
        head = backbone.head(whole)
        trainer = _trainer(setups, lambda *_: head, parts, titles=titles, snapshot=snapshot)
    else:
        trainer = _trainer(setups, build, parts, titles=titles, snapshot=snapshot)
    del snapshot  # It may be gigabytes.
    if trainer.step:
        on_message(f"resumed from step {trainer.step}")
    trainer.run(on_progress, checkpoints)
    seconds = round(trainer.seconds / len(setups), 1)
    held_out, tested = trainer.held_out(), trainer.outputs([own.test for own in parts])

    def finish() -> None:
        for i, (setup, folder) in enumerate(zip(setups, folders, strict=True)):
            as_kept = setup._replace(method=trainer.kept_method(i))
            files, metrics = _final_files(
                as_kept, folder, trainer.histories[i], held_out[i], tested[i], with_page=with_page
            )
            metrics = metrics | {"training_seconds": seconds}
            if titles is not None and i in trainer.collapses:
                metrics[COLLAPSES] = [trainer.collapses[i]]
            model = trainer.kept_model(i)
            model = model if whole is None else _networks.with_backbone(whole, model)
            folder.finish(runs.named_arrays(model), files, metrics)
        checkpoints.prune(kept=1)

    training.on_first_host(finish)


def ignore(_: Any) -> None:
    """The default of `on_message` and `on_progress`."""


def train(
    config: TrainConfig,
    out: Path,
    *,
    model: models.Model | None = None,
    method: methods.Method | None = None,
    checkpoint_every: float = 60.0,
    on_message: Callable[[str], None] = ignore,
    on_progress: Callable[[training.Progress], None] = ignore,
) -> _load.Run:
    """Trains a model, fits its decision rule, and writes both and a report to `out`.

    If `out` already holds the same run, that run is resumed or, if finished, returned unchanged.
    Any other content of `out` raises an error. With several hosts, make the same call on each after
    `jax.distributed.initialize`; only the first host uses `out`.

    Args:
        config: The data, the goal and the training settings.
        out: The run folder.
        model: Your own NNX or Linen module, instead of `config.model`. A copy is trained on the
            encoded and scaled inputs. Integers that the module uses as indices are not scaled.
        method: Your own method, instead of `config.method`. If it has a custom rule, register the
            rule with `posthoc.register_rule`.
        checkpoint_every: The number of seconds between checkpoints.
        on_message: Called with messages that say how the data was read and where the run resumes.
        on_progress: Called with a `training.Progress` after each step.

    Warns:
        UserWarning: For each possible problem with the data or the result.

    Raises:
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after saving a checkpoint.
    """
    check_own(config, model, method)
    _checks.NON_NEGATIVE.check("checkpoint_every", checkpoint_every)
    folder, build = runs.RunFolder(out), _networks.builder_of(model)
    earlier = training.on_first_host(folder.existing_run)
    setup = training.on_all_hosts(lambda: prepare(config, earlier, build=build, own_method=method))
    with training.claim(folder, setup.identity, request=setup.request) as work_remains:
        described = setup.splitter.describe(setup.split)
        warn_of_notes(described.warnings)
        if work_remains:
            on_message(str(described))
            saved = runs.Checkpoints(folder.checkpoints, every=checkpoint_every)
            run_training([setup], [folder], saved, on_message=on_message, on_progress=on_progress)
    run = _load.rebuild(training.on_first_host(lambda: _load.read(folder)), build)
    warn_of_notes(note for note in run.metrics["notes"] if note not in described.warnings)
    return run


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedModel:
    """A trained model as plain data, so that it pickles. `held_out` is what fitted its `rule`."""

    config: TrainConfig
    encoder: data.Encoder
    problem: runs.Record
    variables: runs.Arrays
    class_names: tuple[str, ...]
    rule: posthoc.Rule
    held_out: Outputs | None

    @functools.cached_property
    def _classifier(self) -> training.Classifier:
        names = self.class_names
        model = _networks.restore_network(
            self.config, self.problem, None, self.encoder, len(names), self.variables
        )
        return training.Classifier(model, self.rule, names, self.encoder.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def logits(self, inputs: Any) -> NDArray[Any]:
        """Of inputs as they were before training: an array, a sparse matrix or a DataFrame."""
        return self._classifier.logits(
            data.load_inputs(inputs, self.encoder, options=self.config.read).inputs
        )

    def decide(self, inputs: Any, rule: Callable[[NDArray[Any]], Any]) -> NDArray[Any]:
        """`rule` of the logits, with no answer to the rows that a run would give none."""
        new = data.load_inputs(inputs, self.encoder, options=self.config.read, check_drift=True)
        decisions = np.array(rule(self._classifier.logits(new.inputs)))
        _load.warn_of_changes(new, False, "a call of `predict`")
        decisions[list(new.outside)] = REJECT
        return decisions


class _WithoutTest(Splitter):
    """Holds out only the rows that the goal needs, unless `validation` takes their place."""

    def __init__(self, train: data.Dataset, validation: data.Dataset | None) -> None:
        train = _splits.group_copies(data.Source(train)).train
        super().__init__(data.Source(train, train))  # With a test part, none is drawn.
        self._validation = validation

    def split(self, config: TrainConfig, goal: posthoc.Goal) -> _splits.SplitResult:
        train, held = self.source.train, self._validation
        if held is None:
            share, seed = config.validation_share or 0.0, config.seed
            train, held, _ = _splits.split_units(
                self.source, validation_share=share, test_share=config.test_share, seed=seed
            )
        if held is not None and goal.needs_fresh_rows:
            held = _splits.independent(held, config.seed)
        return _splits.SplitResult(data.Splits._make((train, held, None)), "rows")


def fit_in_memory(
    config: TrainConfig, dataset: data.Dataset | None = None, validation: data.Dataset | None = None
) -> TrainedModel:
    """`train` with no folder, no test rows and no report, on `dataset` or else `config.data`.

    `validation` takes the place of any rows that would be held out.
    """
    rows = data.load(config.data, options=config.read).train if dataset is None else dataset
    setup = prepare(config, splitter=_WithoutTest(rows, validation))
    trainer = _trainer([setup], functools.partial(_network, [setup]), [setup.split.parts])
    trainer.run()
    (held_out,), has_costs = trainer.held_out(), rows.costs is not None
    return TrainedModel(
        dataclasses.replace(setup.config, data=data.IN_MEMORY, read=config.read),
        setup.encoder,
        setup.identity["problem"],
        runs.named_arrays(trainer.kept_model(0)),
        rows.class_names,
        methods.final_rule(setup.method, setup.goal, held_out, row_costs=has_costs).rule,
        held_out,
    )
