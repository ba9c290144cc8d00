"""From a data source to a run folder with a trained model and its report."""

import dataclasses
import hashlib
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import optax
from flax import nnx

from jaxreject import data, methods, metrics, models, posthoc, runs, training
from jaxreject._errors import InputError
from jaxreject.reports._run import write_run_report
from jaxreject.workflows import _evaluation
from jaxreject.workflows._config import TrainConfig, resolve
from jaxreject.workflows._load import Run, load
from jaxreject.workflows._networks import NETWORKS

_WARM_UP_SHARE = 0.15


def _optimizer(config: Any, total_steps: int) -> optax.GradientTransformation:
    peak, warm_up = config.learning_rate, int(_WARM_UP_SHARE * total_steps)
    schedule = optax.warmup_cosine_decay_schedule(peak / 25, peak, warm_up, total_steps)
    return optax.adamw(schedule, weight_decay=config.weight_decay)


def _describe(source: data.Source, module: nnx.Module | None) -> dict[str, Any]:
    """What the run was made from, beyond its config: enough to tell it from any other."""
    description = {
        "fingerprint": "-".join(part.fingerprint() for part in source if part is not None),
        "input_shape": source.train.inputs.shape[1:],
        "class_names": source.train.class_names,
        "module": None,
    }
    if module is not None:
        weights = b"".join(array.tobytes() for array in runs.named_arrays(module).values())
        description["module"] = type(module).__qualname__
        description["first_weights"] = hashlib.sha256(weights).hexdigest()[:16]
    return description


def _store(
    folder: runs.RunFolder,
    fitted: training.FitResult,
    method: methods.Method,
    splits: data.Splits,
    seconds: float,
) -> None:
    """Scores the test data, once, and writes the report and then `metrics.json`."""
    logits, labels = fitted.logits(splits.test), splits.test.labels
    decisions = np.asarray(fitted.rule(logits))
    results = {
        "test": _evaluation.figures(decisions, labels, method.cost),
        "baselines": _evaluation.baselines(fitted, method, splits, logits),
        "examples": {name: len(part or ()) for name, part in splits._asdict().items()},
        "kept_epoch": fitted.kept_epoch,
        "history": [epoch._asdict() for epoch in fitted.history],
        "training_seconds": round(seconds, 1),
    }
    errors = np.asarray(fitted.rule.best_class(logits)) != labels
    write_run_report(
        folder.path / "report.html",
        record=folder.read_config(),
        results=results,
        fitted=fitted,
        decisions=decisions,
        labels=labels,
        curve=metrics.risk_coverage(fitted.rule.confidence(logits), errors),
    )
    folder.write_metrics(results)


def train(
    config: TrainConfig,
    out: str | os.PathLike[str],
    *,
    model: nnx.Module | None = None,
    on_progress: Callable[[training.Progress], None] | None = None,
) -> Run:
    """Trains a classifier with a reject option, and writes it and its report to `out`.

    If `out` already holds this very run, finished, it is returned unchanged. A folder that holds
    anything else is refused.

    Args:
        config: The data, the method and the settings.
        out: The run folder.
        model: Your own network in place of `config.model`. A copy of it is trained, on
            standardised inputs.
        on_progress: As in `training.fit`.
    """
    if model is not None and config.model is not None:
        raise InputError("Both `config.model` and your own `model` are given. Leave one out.")
    folder = runs.RunFolder(out)
    folder.check_usable()
    source = data.load(config.data)
    splits = data.split(
        source,
        validation_share=config.validation_share,
        test_share=config.test_share,
        seed=config.seed,
    )
    settings: Any = resolve(config, splits.train)
    method = methods.named(config.method, cost=config.cost)
    if model is None:
        shape, outputs = splits.train.inputs.shape[1:], method.num_outputs(splits.train.num_classes)
        network = NETWORKS[settings.model](shape, outputs, rngs=nnx.Rngs(config.seed))
    else:
        network, settings = nnx.clone(model), dataclasses.replace(settings, model=None)

    with folder.claim({"config": vars(settings), "source": _describe(source, model)}):
        if not folder.finished:
            started = time.perf_counter()
            steps = training.steps_per_epoch(len(splits.train), settings.batch_size)
            fitted = training.fit(
                models.Standardized(network, splits.train.inputs),
                method,
                splits.train,
                splits.validation,
                optimizer=_optimizer(settings, steps * settings.epochs),
                epochs=settings.epochs,
                batch_size=settings.batch_size,
                seed=config.seed,
                keep=config.keep,
                on_progress=on_progress,
            )
            seconds = time.perf_counter() - started
            runs.save(folder.checkpoints, steps * fitted.kept_epoch, fitted.model)
            posthoc.save_rule(fitted.rule, folder.rule)
            _store(folder, fitted, method, splits, seconds)
    return load(folder.path, model=model)
