"""A whole report, whoever made the rule: its metrics, its page, and what a command prints."""

import os
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxreject import posthoc
from jaxreject.methods import HeldOut, Method
from jaxreject.metrics import risk_coverage
from jaxreject.posthoc import ActionGoal, Goal
from jaxreject.reports import _findings, _plots, _render, _tables, _wording
from jaxreject.reports._figures import Metrics, Predictions, measure
from jaxreject.reports._render import Page, Part, Plot, Section, Table

if TYPE_CHECKING:
    from jaxreject.training import Epoch

_MOST_PRINTED = 12
_PATHS = ("data", "test", "pretrained", "cost_table", "class_names", "labels_xml")
_FLOOR = (
    "The noise floor is what a perfectly calibrated model would show on this many predictions: an "
    "error near it is not evidence of miscalibration. In the diagrams, a calibrated bin lies on "
    "its grey bar 95 times in 100."
)
_HOW_COUNTED = (
    "An example is missed if it is predicted as another class. Precision is the share of a class's "
    "predictions that are right, and recall the share of all its examples that are found."
)


def _each_class(test: Predictions, metrics: Metrics) -> Section:
    goal, rows = test.goal, test.truths
    counts = [_tables.each_class(goal, metrics["classes"])] if "classes" in metrics else []
    if goal.multilabel:
        how = "Here a label counts as predicted if its probability is above 0.5."
        return Section("Each label", [how, *counts] if test.output.dtype.kind == "f" else counts)
    if isinstance(goal, ActionGoal):
        confusion = _tables.confusion(test.actions, goal.actions, rows, goal.num_answers)
        return Section("Each class", [confusion, *counts])
    names = (*rows.class_names, _tables.PASSED_ON.get(goal.task, "none or several"))
    confusion = _tables.confusion(test.actions, names, rows, rows.num_classes)
    if goal.task == "sets":
        how = "A class is found where the set holds it, so its recall is its coverage."
        return Section("Each class", [confusion, how, *counts])
    return Section("Each class", [confusion, *counts, _HOW_COUNTED])


def _abstentions(test: Predictions, figures: Metrics) -> Iterator[Section]:
    """Where the rule stands on the risk-coverage curve, and whom it rejects."""
    rows = test.rows
    curve = risk_coverage(test.confidence, test.best != rows.labels)
    point = {"coverage": 1 - figures["rejection_rate"], "error": figures["accepted_error"]}
    draw = partial(_plots.risk_against_coverage, curve, **point)
    how = (
        "The curve shows how the test error rate grows as less confident examples are accepted too."
    )
    yield Section("Risk against coverage", [how, Plot("risk_coverage", draw)])
    if test.top is None:
        draw = partial(_plots.rejections_per_class, test.output, rows.labels, rows.class_names)
        yield Section("Rejections per class", [Plot("rejections_per_class", draw)])


def _sections(test: Predictions, metrics: Metrics) -> Iterator[Section]:
    yield _each_class(test, metrics)
    if test.goal.task == "classes":
        yield from _abstentions(test, metrics["test"])
    if test.goal.task == "sets":
        yield Section("Sets", [_tables.set_sizes(test.output, test.rows.labels)])
    bins = {
        _tables.READINGS.get(name, name): errors.bins for name, errors in test.calibration.items()
    }
    diagrams: list[Part] = [_FLOOR, Plot("reliability", partial(_plots.reliability_diagrams, bins))]
    if test.goal.multilabel:  # Its table of calibration errors is in the headline.
        yield Section("Calibration", diagrams)
        yield Section("Worst labels", [_tables.worst_labels(metrics["worst_labels"])])
    elif bins:
        yield Section("Calibration", [_tables.calibration(metrics["calibration"]), *diagrams])


def learning_section(
    goal: Goal, history: Sequence["Epoch"], kept_epoch: int, folds: int
) -> Section:
    kept = f"The model is that of epoch {kept_epoch} of {len(history)}."
    if folds > 1:
        kept += (
            f" It averages {folds} networks, each of which left out one fold of the training rows. "
            "The validation metrics are computed on those folds."
        )
    risk: dict[str, Any] = {"risk_name": goal.risk_name, "percent": goal.risk_is_a_share}
    draw = partial(_plots.learning_curve, history, kept_epoch=kept_epoch, **risk)
    return Section("Learning curve", [kept, Plot("learning_curve", draw)])


def _verdict(goal: Goal, metrics: Metrics) -> list[Part]:
    if "verdict" not in metrics:
        return []
    checks = tuple(posthoc.Check(**fields) for fields in metrics["checks"])
    return _wording.verdict(goal, posthoc.Judgement(metrics["verdict"], checks))


def headline(metrics: Metrics) -> list[Part]:
    """What a command prints of a `metrics.json`. Earlier releases stored no opening or classes."""
    goal, counts = posthoc.goal_from_json(metrics), metrics.get("classes")
    tables = _tables.summary(goal, metrics)
    if counts and len(counts["name"]) <= _MOST_PRINTED:
        tables.append(_tables.each_class(goal, counts))
    notes = [*metrics["notes"], *_verdict(goal, metrics)]
    return ["", *metrics.get("opening", ()), "", *tables, *notes]


def name_of(source: object) -> str:
    """What a report calls a source. A folder's name may tell of a user or a client."""
    if not isinstance(source, str | os.PathLike):
        return "a table"
    path = pathlib.Path(source).expanduser()
    is_on_the_hub = "@" in path.name and len(path.parts) == 2 and not path.parent.exists()
    return "a folder" if path.is_dir() else path.as_posix() if is_on_the_hub else path.name


def _flat(values: Mapping[str, Any]) -> list[list[str]]:
    rows = []
    for name, value in values.items():
        if isinstance(value, Mapping):
            rows += _flat(value)
        elif name in _PATHS and isinstance(value, str):
            rows.append([name, name_of(value)])
        elif value is not None and value not in ((), []):
            rows.append([name, f"{value:.6g}" if isinstance(value, float) else f"{value!s:.80}"])
    return rows


class Report(NamedTuple):
    """The content of a `metrics.json`, and the sections that follow a page's headline."""

    metrics: dict[str, Any]
    sections: list[Section]

    def page(self, title: str, understood: Sequence[str], settings: Mapping[str, Metrics]) -> Page:
        """The opening, the result, the sections, how the data was read, and the settings."""
        metrics, goal = self.metrics, posthoc.goal_from_json(self.metrics)
        result = [*_tables.summary(goal, metrics), *metrics["notes"]]
        is_void = goal.needs_fresh_rows and not _wording.guaranteed_for(metrics.get("split"))
        if not is_void and (explanation := _wording.explanation(goal)):
            result.append(explanation)
        tables = [Table(name, [], _flat(rows)) for name, rows in settings.items()]
        sections = [
            Section("In short", [" ".join(metrics["opening"]), *_verdict(goal, metrics)]),
            Section("Result", result),
            *self.sections,
            Section("Set-up", [*understood, *tables]),
        ]
        return _render.page(title, sections)


def build_report(
    test: Predictions,
    held_out: HeldOut | None = None,
    method: Method | None = None,
    *,
    notes: Sequence[str],
    **facts: Any,
) -> Report:
    """The report on a rule's predictions.

    Args:
        test: Those on rows that had no part in making the rule.
        held_out: The rows that fitted it, on which some baselines are fitted too.
        method: The one that trained the model.
        notes: What there is to say of the data and the fit.
        **facts: They join the metrics: the rule's `name`, the numbers of `examples`, and the kind
            of `split`.
    """
    metrics = measure(test, held_out, method)
    metrics["opening"] = _wording.opening(test, metrics | facts)
    rare = _findings.rare_class_warnings(test.goal, metrics.get("classes", {}))
    metrics |= facts | {"notes": [*notes, *rare]}
    return Report(metrics, list(_sections(test, metrics)))
