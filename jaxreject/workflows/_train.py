"""From a data source to a run folder with a trained model and its report."""

import dataclasses
import hashlib
import json
import pathlib
import time
from collections.abc import Callable
from typing import Any

import optax
from flax import nnx

from jaxreject import data, methods, posthoc, runs, training
from jaxreject._errors import InputError
from jaxreject.reports import _page, _sections
from jaxreject.workflows import _defaults, _evaluation
from jaxreject.workflows._config import Path, TrainConfig
from jaxreject.workflows._load import Run, load
from jaxreject.workflows._networks import assemble

_WARM_UP_SHARE = 0.15
_NO_GAIN = (
    "This model does no better than abstaining on everything. "
    "Try --method ce, more data or --epochs, or a higher --cost."
)


def _optimizer(config: Any, total_steps: int) -> optax.GradientTransformation:
    peak, warm_up = config.learning_rate, int(_WARM_UP_SHARE * total_steps)
    schedule = optax.warmup_cosine_decay_schedule(peak / 25, peak, warm_up, total_steps)
    return optax.adamw(schedule, weight_decay=config.weight_decay)


def _identify(source: data.Source, module: nnx.Module | None) -> dict[str, Any]:
    """What the run was made from, beyond its config: enough to tell it from any other."""
    identity = {
        "fingerprint": "-".join(part.fingerprint() for part in source if part is not None),
        "class_names": source.train.class_names,
        "module": None,
    }
    if module is not None:
        weights = b"".join(array.tobytes() for array in runs.named_arrays(module).values())
        identity["module"] = type(module).__qualname__
        identity["first_weights"] = hashlib.sha256(weights).hexdigest()[:16]
    return identity


def _evaluate(
    config: TrainConfig, fitted: training.FitResult, method: methods.Method, splits: Any
) -> tuple[Any, _evaluation.Evaluation]:
    """The final rule, and its figures on the test data, which is scored here alone."""
    test, validation, rule = splits.test, splits.validation, fitted.rule
    notes: list[str] = []
    logits, scaled_threshold = fitted.logits(test), None
    if method.is_multilabel:
        evaluation, risk_name = _evaluation.multilabel(rule, logits, test), "1 - mAP@y"
    else:
        goal, risk_name = _evaluation.Goal(config.cost), "0-1-c risk"
        if config.max_risk is not None:
            goal, risk_name = _evaluation.Goal(None, config.max_risk, config.delta), "error"
            rule, notes = _evaluation.certified_rule(
                fitted.logits(validation), validation.labels, goal
            )
        elif method.has_probabilities and method.reject_outputs and validation is not None:
            # A surrogate's softmax is a power of the posterior, so it is never offered unscaled.
            temperature = posthoc.fit_temperature(
                fitted.logits(validation)[:, :-1], validation.labels
            )
            scaled_threshold = posthoc.CostRule(None, temperature)
        evaluation = _evaluation.rejection(
            rule,
            logits,
            test.labels,
            goal=goal,
            row_costs=test.costs,
            class_names=test.class_names,
            scaled_threshold=scaled_threshold,
        )
        test_figures = evaluation.results["test"]
        no_gain = config.cost is not None and test_figures["zero_one_c"] > config.cost
        if no_gain or (test_figures["accepted_error"] is None and config.max_risk is None):
            notes.append(_NO_GAIN)
    evaluation.results.update(
        name=f"this model ({config.method})",
        notes=notes,
        examples={name: len(part or ()) for name, part in splits._asdict().items()},
        kept_epoch=fitted.kept_epoch,
        history=[epoch._asdict() for epoch in fitted.history],
    )
    evaluation.sections.append(_sections.learning(fitted, risk_name))
    return rule, evaluation


def _write_report(
    folder: runs.RunFolder, evaluation: _evaluation.Evaluation, understood: str
) -> None:
    (results, sections), record = evaluation, folder.read_config()
    config = record["config"]
    tables = {"Settings": config, "Examples": results["examples"], "Versions": record["versions"]}
    _page.write_page(
        folder.path / "report.html",
        f"{config['method']} on {pathlib.PurePath(config['data']).name}",
        [_sections.result(results), *sections, _sections.set_up(understood.splitlines(), tables)],
        plots_to=folder.path,
    )


def train(
    config: TrainConfig,
    out: Path,
    *,
    model: nnx.Module | None = None,
    on_data: Callable[[data.Description], None] | None = None,
    on_progress: Callable[[training.Progress], None] | None = None,
) -> Run:
    """Trains a model, and writes it and its report to `out`.

    If `out` already holds this very run, finished, it is returned unchanged. A folder that holds
    anything else is refused.

    Args:
        config: The data, the method and the settings.
        out: The run folder.
        model: Your own network in place of `config.model`. A copy of it is trained, on encoded
            and scaled inputs.
        on_data: Called before training with what was understood of the data, and any warnings.
        on_progress: As in `training.fit`.
    """
    if model is not None and (config.model or config.model_options):
        raise InputError("Both `config.model` and your own `model` are given. Leave one out.")
    folder = runs.RunFolder(out)
    folder.check_usable()
    source = data.load(config.data, test=config.test, options=config.read)
    settings: Any = _defaults.resolve_task(config, source)
    raw = data.split(
        source,
        validation_share=settings.validation_share,
        test_share=config.test_share,
        seed=config.seed,
    )
    encoder = data.fit_encoder(raw.train)
    splits: Any = data.Splits._make(part and encoder(part) for part in raw)
    settings = _defaults.resolve_training(settings, splits.train, own_model=model is not None)
    method = settings.build_method()

    with folder.claim({"config": dataclasses.asdict(settings), "source": _identify(source, model)}):
        if not folder.finished:
            understood, started = data.describe(source), time.perf_counter()
            if on_data is not None:
                on_data(understood)
            outputs = method.num_outputs(splits.train.num_classes)
            steps = training.steps_per_epoch(len(splits.train), settings.batch_size)
            fitted = training.fit(
                assemble(settings, model, encoder, outputs, splits.train.inputs),
                method,
                splits.train,
                splits.validation,
                optimizer=_optimizer(settings, steps * settings.epochs),
                epochs=settings.epochs,
                batch_size=settings.batch_size,
                seed=config.seed,
                keep=settings.keep,
                on_progress=on_progress,
            )
            seconds = round(time.perf_counter() - started, 1)
            runs.save(folder.checkpoints, steps * fitted.kept_epoch, fitted.model)
            folder.encoder.write_text(json.dumps(encoder.to_json()), "utf-8")
            rule, evaluation = _evaluate(settings, fitted, method, splits)
            posthoc.save_rule(rule, folder.rule)
            _write_report(folder, evaluation, str(understood))
            folder.write_metrics(evaluation.results | {"training_seconds": seconds})
    return load(folder.path, model=model)
