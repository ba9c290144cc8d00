"""A trained model's test figures and report."""

import pathlib
from typing import Any

from jaxreject import posthoc, runs, training
from jaxreject.reports import _page, _sections
from jaxreject.workflows import _evaluation
from jaxreject.workflows._config import TrainConfig


def _no_gain(method: str | None) -> str:
    other_method = "" if method == "ce" else "--method ce, "
    return (
        "This model does no better than abstaining on everything. "
        f"Try {other_method}more data or --epochs, or a higher --cost."
    )


def evaluate(
    config: TrainConfig,
    fitted: training.FitResult,
    splits: Any,
    validation_logits: Any,
    logits: Any,
) -> tuple[Any, _evaluation.Evaluation]:
    """The final rule, and its figures on the test data, whose `logits` are used here alone."""
    test, validation, rule = splits.test, splits.validation, fitted.rule
    notes: list[str] = []
    method, scaled_threshold = config.build_method(), None
    if method.is_multilabel:
        evaluation, risk_name = _evaluation.multilabel(rule, logits, test), "1 - mAP@y"
    else:
        goal, risk_name = _evaluation.Goal(config.cost), "0-1-c risk"
        if config.max_risk is not None:
            goal, risk_name = _evaluation.Goal(None, config.max_risk, config.delta), "error"
            rule, notes = _evaluation.certified_rule(validation_logits, validation.labels, goal)
        elif method.has_probabilities and method.reject_outputs and validation is not None:
            # A surrogate's softmax is a power of the posterior, so it is never offered unscaled.
            temperature = posthoc.fit_temperature(validation_logits[:, :-1], validation.labels)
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
            notes.append(_no_gain(config.method))
    evaluation.results.update(
        name=f"this model ({config.method})",
        notes=notes,
        examples={name: len(part or ()) for name, part in splits._asdict().items()},
        kept_epoch=fitted.kept_epoch,
        history=[epoch._asdict() for epoch in fitted.history],
    )
    evaluation.sections.append(_sections.learning(fitted, risk_name))
    return rule, evaluation


def write_report(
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
