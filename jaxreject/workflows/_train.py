"""From a data source to a run folder with a trained model and its report."""

import contextlib
import json
import shutil
from collections.abc import Callable
from typing import Any

from flax import nnx

from jaxreject import _checks, data, posthoc, runs, training
from jaxreject._errors import InputError
from jaxreject.training import _hosts
from jaxreject.training._checkpointing import run_with_checkpoints
from jaxreject.training._loop import Loop
from jaxreject.workflows import _head_only, _load, _results
from jaxreject.workflows._config import Path, TrainConfig
from jaxreject.workflows._networks import assemble
from jaxreject.workflows._optimizer import build_optimizer
from jaxreject.workflows._prepare import Job, devices_for, prepare


def _check_hosts_agree(job: Job) -> None:
    first, *others = _hosts.gather(job.identity)
    for host, identity in enumerate(others, 1):
        if found := runs.differences(first, identity):
            raise InputError(
                f"Host 0 (there) and host {host} (here) were given different runs: {found}. "
                "Give every host the same command and the same data."
            )


def _network(job: Job, own: nnx.Module | None) -> Any:
    train = job.splits.train
    outputs = job.config.build_method().num_outputs(train.num_classes)
    return assemble(job.config, own, job.encoder, outputs, train.inputs, job.weights)


def _start(job: Job, network: Any, snapshot: runs.Arrays | None) -> Loop:
    config, (train, validation, _) = job.config, job.splits
    steps = config.epochs * training.steps_per_epoch(len(train), config.batch_size)
    return Loop(
        network.network.head if config.head_only else network,
        config.build_method(),
        train,
        validation,
        optimizer=build_optimizer(config, steps),
        settings=job.settings,
        devices=devices_for(config.batch_size),
        snapshot=snapshot,
    )


def _finish(
    job: Job, network: nnx.Module, loop: Loop, folder: runs.RunFolder, understood: str
) -> None:
    seconds, splits = round(loop.seconds, 1), job.splits
    held, tested = (part and loop.kept_logits(part) for part in (splits.validation, splits.test))

    def write() -> None:
        fitted = loop.result(held)
        rule, evaluation = _results.evaluate(job.config, fitted, splits, held, tested)
        whole = (
            _head_only.with_backbone(network, fitted.model)
            if job.config.head_only
            else fitted.model
        )
        runs.write_arrays(folder.model, runs.named_arrays(whole))
        folder.encoder.write_text(json.dumps(job.encoder.to_json()), "utf-8")
        posthoc.save_rule(rule, folder.rule)
        _results.write_report(folder, evaluation, understood)
        folder.write_metrics(evaluation.results | {"training_seconds": seconds})
        shutil.rmtree(folder.features, ignore_errors=True)

    _hosts.on_leader(write)


def _ignore(_: Any) -> None:
    pass


def train(
    config: TrainConfig,
    out: Path,
    *,
    model: nnx.Module | None = None,
    checkpoint_every: float = 60.0,
    on_message: Callable[[str], None] = _ignore,
    on_progress: Callable[[training.Progress], None] = _ignore,
) -> _load.Run:
    """Trains a model, and writes it and its report to `out`.

    If `out` already holds this very run, it is resumed or, if finished, returned unchanged. A
    folder that holds anything else is refused. After `jax.distributed.initialize`, make the same
    call on every host; only the first uses `out`.

    Args:
        config: The data, the method and the settings.
        out: The run folder.
        model: Your own network in place of `config.model`. A copy of it is trained, on encoded
            and scaled inputs.
        checkpoint_every: The seconds between checkpoints.
        on_message: Told what was understood of the data, and from which step the run resumes.
        on_progress: As in `training.fit`.

    Raises:
        KeyboardInterrupt: On Ctrl-C or SIGTERM, once the run is saved.
    """
    if model is not None and (
        config.model or config.model_options or config.pretrained or config.recipe
    ):
        raise InputError(
            "Your own `model` takes the place of the config's `model`, `model_options`, "
            "`pretrained` and `recipe`. Leave out one or the others."
        )
    _checks.NON_NEGATIVE.check("checkpoint_every", checkpoint_every)
    folder = runs.RunFolder(out)
    earlier = _hosts.on_leader(folder.existing_run)
    job = _hosts.together(lambda: prepare(config, model, earlier))
    _check_hosts_agree(job)
    with contextlib.ExitStack() as claimed:
        if _hosts.on_leader(lambda: claimed.enter_context(folder.claim(job.identity))):
            understood = str(data.describe(job.source))
            on_message(understood)
            network = _hosts.together(lambda: _network(job, model))
            if config.head_only:
                features = _head_only.as_features(network, job.splits, folder.features, on_message)
                job = job._replace(splits=features)
            checkpoints = runs.Checkpoints(folder.checkpoints, every=checkpoint_every)
            loop = _start(job, network, _hosts.on_leader(checkpoints.newest))
            if loop.step:
                on_message(f"resumed from step {loop.step}")
            run_with_checkpoints(loop, checkpoints, on_progress)
            _finish(job, network, loop, folder, understood)
            _hosts.on_leader(lambda: checkpoints.prune(kept=1))
    return _load.rebuild(_hosts.on_leader(lambda: _load.read(folder)), model)
