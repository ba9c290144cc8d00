"""From a trained model's held-out scores to a rule and its report: any model's, or a run's."""

import dataclasses
import pathlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject import _checks, _splits, _storage, data, methods, posthoc, reports, training
from jaxreject._errors import Message, Note, Option, check_choice, input_error, warn_of_notes
from jaxreject._storage import Path
from jaxreject.workflows import _goals, _scores


class Calibration(NamedTuple):
    """The result of `calibrate`: the fitted rule, its test metrics, and the path of its report."""

    rule: posthoc.Rule
    metrics: dict[str, Any]
    report: pathlib.Path


def _multilabel_method(loss: str | None, options: Mapping[str, float]) -> methods.Method:
    """What reads multi-label scores."""
    if loss is None and options:
        template = "{given} is an option of a loss. Name that with {option.loss}."
        raise input_error(template, given=Option(next(iter(options))))
    check_choice("multi-label loss", loss or "bce", methods.names_for("labels"))
    return methods.for_task("labels", loss or "bce", options)


def _check_goal(
    asked: posthoc.Goal | None, form: _scores.Form, loss: str | None, calibration: str
) -> None:
    """Refuses what this form of scores cannot serve."""
    if form.is_multilabel:
        if calibration != "auto":
            raise input_error("{option.calibration} is for single-label data. Leave it out.")
    elif loss is not None:
        raise input_error("{option.loss} needs a score for each of several labels. Leave it out.")
    elif asked is None:
        raise input_error(
            "Choose a goal: give {option.cost}, {option.max_risk}, {option.coverage}, "
            "{option.cost_column}, {option.cost_table} or {option.expert}; or ask for "
            "{option.sets} or {option.class_sets}."
        )
    elif form.kind == "top" and (isinstance(asked, posthoc.ActionGoal) or asked.needs_class_scores):
        raise input_error(
            "{option.cost_table}, {option.expert}, {option.per_class} and sets need a score "
            "for each class, not only the top."
        )


def _account(form: _scores.Form, probabilities: bool, loss: str | None) -> Iterator[Note]:
    template = "The scores are read as {meaning} ({option.probabilities} is {given})."
    given = "given" if probabilities else "not given"
    yield Note("scores_read_as", template, kind=form.kind, meaning=form.meaning, given=given)
    if form.is_multilabel:
        template = "They are taken to come from the loss `{loss}` ({option.loss})."
        yield Note("scores_loss", template, loss=loss or "bce")


def _mismatch(
    file: data.Scores | data.TopScores, logits: NDArray[Any], rows: data.Dataset
) -> Iterator[Note]:
    """Refuses scores that are surely not those of these labels, and doubts some others."""
    labels, names = np.asarray(file.labels), file.class_names
    if rows.multilabel:
        advice = "Check that a higher score means a likelier label."
        note = reports.label_mismatch(logits, rows, advice)
    elif isinstance(file, data.TopScores):
        advice = (
            "The true and the predicted classes are likely numbered differently. Number them alike."
        )
        note = reports.class_mismatch(file.predicted, labels, names, None, advice)
    else:
        advice = Message(
            "The labels likely number the classes in another order than the scores. If so, list "
            "the labels in the scores' order with {option.classes}. Else check that a higher score "
            "means a likelier class."
        )
        note = reports.class_mismatch(logits.argmax(axis=1), labels, names, logits, advice)
    if note is not None and note.values["certain"]:
        doubts = "".join(f" {doubt}" for doubt in file.doubts)
        raise input_error("{finding}{doubts}", finding=note, doubts=doubts)
    if note is not None:
        yield note


def calibrate(
    source: Path | Any,
    out: Path,
    *,
    cost: float | None = None,
    max_risk: float | None = None,
    delta: float = 0.05,
    probabilities: bool = False,
    scores: Sequence[str] = (),
    read: data.ReadOptions | None = None,
    test_share: float = 0.3,
    seed: int = 0,
    cost_table: Path | None = None,
    fee: float | None = None,
    classes: Sequence[str] = (),
    coverage: float | None = None,
    per_class: Literal["answers", "misses"] | None = None,
    sets: float | None = None,
    class_sets: float | None = None,
    max_miss_rate: float | None = None,
    calibration: Literal["auto", "temperature", "none"] = "auto",
    loss: str | None = None,
    loss_options: Mapping[str, float] | None = None,
    on_message: Callable[[str], None] = lambda _: None,
) -> Calibration:
    """Calibrates a trained model's held-out scores, and fits a decision rule for one goal.

    The goal is one of `cost`, `cost_table`, `fee`, `max_risk`, `coverage`, `sets`, `class_sets` and
    `max_miss_rate`. For multi-label scores, the rule outputs probabilities if there is no goal, and
    abstains on single labels if the goal is a `cost`.

    Args:
        source: A .npz file, a table or a DataFrame, with the scores and the true classes.
        out: The rule's JSON file. The report is written beside it, with the suffix `.html`.
        cost: The rejection cost, where a mistake costs 1. Use `read.cost_column` for per-example
            costs.
        max_risk: The error rate on accepted examples to guarantee.
        delta: The probability that the `max_risk` guarantee fails.
        probabilities: Whether the scores are probabilities instead of logits.
        scores: The names of the score columns or array. By default they are detected.
        read: The name of the label column or array, and how to interpret an ambiguous file.
        test_share: The share of the examples to hold out as a test set.
        seed: The seed of that split, which respects groups and times as `data.split` does.
        cost_table: A CSV cost matrix, with a row for each true class and a column for each action.
        fee: The cost of deferring to an expert named in `read.expert`.
        classes: The label that each score belongs to, in order, if the names do not show it.
        coverage: The share of examples to accept.
        per_class: Applies `max_risk` to each predicted class (`"answers"`) or to each true class
            (`"misses"`).
        sets: The probability with which a conformal prediction set must contain the true class.
        class_sets: Like `sets`, but the probability holds within every class.
        max_miss_rate: For multi-label data, the expected share of true labels that may be missed.
        calibration: How to calibrate multi-class scores; see `posthoc.fit_cost_rule`.
        loss: The multi-label method that the model was trained with, whose link function is applied
            to the scores. If it is given, the data is treated as multi-label.
        loss_options: That method's hyperparameters, such as `{"gamma_neg": 2}`.
        on_message: Called with messages that say how the scores, labels and classes were matched.

    Raises:
        InputError: If the input is invalid, or the scores are clearly worse than chance.
    """
    read, name = read or data.ReadOptions(), reports.name_of(source)
    asked = _goals.asked_goal(
        cost=cost,
        max_risk=max_risk,
        delta=delta,
        cost_column=read.cost_column,
        cost_table=cost_table,
        expert=read.expert,
        fee=fee,
        coverage=coverage,
        per_class=per_class,
        sets=sets,
        class_sets=class_sets,
        max_miss_rate=max_miss_rate,
    )
    check_choice("calibration", calibration, ("auto", "temperature", "none"))
    method = _multilabel_method(loss, loss_options or {})
    _checks.Interval(0, 1, "()").check("test_share", test_share)
    _checks.count("seed", seed, least=0)
    rule_path = pathlib.Path(out).expanduser()
    page_path = rule_path.with_name(f"{rule_path.name.removesuffix('.json')}.html")
    _storage.check_replaceable([rule_path, page_path], "calibrate", may_equal=may_be_ours)

    file = data.load_scores(
        source, scores=scores, options=read, classes=classes, multilabel=bool(loss) or None
    )
    if read.cost_column is not None and file.costs is None:
        template = "{source} has no column {name!r}. Check {option.cost_column}."
        raise input_error(template, source=name, name=read.cost_column)
    form = _scores.form_of(file, probabilities=probabilities)
    _check_goal(asked, form, loss, calibration)
    logits, rows = _scores.labelled_logits(file, form)
    understood = [*file.account, *_account(form, probabilities, loss)]
    on_message("\n".join(understood))
    goal = _goals.resolve_goal(rows, asked)
    units = file.units
    doubts = [*_scores.doubts(file, form), *_mismatch(file, logits, rows), *units.notes]

    rows = dataclasses.replace(rows, groups=units.groups, times=units.times)
    split = _splits.split_scored(
        rows, logits, test_share=test_share, seed=seed, guarantee=goal.needs_fresh_rows
    )
    fit, test = ((logits[np.asarray(p.inputs)], p) for p in (split.parts.train, split.parts.test))
    if goal.multilabel:
        methods.check_method(method, goal, rows)
        rule, notes = methods.final_rule(method, goal, fit)
    else:
        # A top score's columns are ranks, which a class's bias would mix.
        is_top = form.kind == "top" and calibration == "auto"
        rule, notes = goal.fit(*fit, "temperature" if is_top else calibration)

    predictions = reports.Predictions(goal, rule, *test, _scores.top_classes(file, test[1]))
    examples = {"fit": len(fit[1]), "test": len(test[1])}
    report = reports.build_report(
        predictions,
        fit,
        name="with the rule",
        notes=[*notes, *doubts],
        examples=examples,
        split=split.kind,
    )
    metrics = report.metrics
    metrics["notes"] += [
        *reports.rule_gains_nothing(goal, metrics["test"]),
        *reports.doubts(predictions, metrics["test"]),
        *reports.fit_warnings(*fit),
    ]
    page = report.page(
        f"A reject option for {name}",
        [*understood, *split.account],
        {"Rule": {"scores": form.kind, **rule.to_json()}, "Examples": examples},
    )
    read = dataclasses.replace(read, group=units.key or read.group)
    noted = {**form._asdict(), "columns": scores, "classes": classes, "read": vars(read)}
    text = posthoc.rule_text(rule, scores=noted | {"source": name}, metrics=metrics)
    _storage.write_outputs({rule_path: text.encode(), page_path: page.html}, "calibrate")
    warn_of_notes(metrics["notes"])
    return Calibration(rule, metrics, page_path)


def may_be_ours(path: pathlib.Path) -> bool:
    """Whether a file begins as a report or a rule does. Any other is refused before the work."""
    starts = b'<!doctype html>\n<html lang="en">\n', b'{\n  "format": "jaxreject-rule"'
    return any(_storage.begins_with(path, start) for start in starts)


def report_run(
    method: methods.Method,
    goal: posthoc.Goal,
    held_out: methods.HeldOut | None,
    test: tuple[NDArray[Any], data.Dataset],
    *,
    method_name: str | None,
    folds: int,
    row_costs: bool,
    history: Sequence[training.Epoch],
    kept_epoch: int,
    examples: Mapping[str, int],
    split: str,
    notes: Sequence[str],
) -> tuple[posthoc.Rule, reports.Report]:
    """The final rule, and its report on the test data, whose logits are used here alone."""
    rule, fit_notes = methods.final_rule(method, goal, held_out, row_costs=row_costs)
    predictions = reports.Predictions(goal, rule, *test)
    report = reports.build_report(
        predictions,
        held_out,
        method,
        name=f"this model ({method_name or 'your method'})",
        notes=[*fit_notes, *notes],
        split=split,
        examples=dict(examples),
        kept_epoch=kept_epoch,
        history=[epoch._asdict() for epoch in history],
    )
    figures = report.metrics["test"]
    report.metrics["notes"] += [
        *reports.training_gains_nothing(goal, figures, method_name),
        *reports.mismatch(predictions, "the test data's labels"),
        *reports.doubts(predictions, figures),
    ]
    report.sections.append(reports.learning_section(goal, history, kept_epoch, folds))
    return rule, report
