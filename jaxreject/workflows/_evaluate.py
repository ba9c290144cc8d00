"""From a run or a rule, and new labelled rows, to whether its goal still holds."""

import dataclasses
import os
import pathlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxreject import _splits, _storage, data, posthoc, reports
from jaxreject._errors import InputError, Note, input_error
from jaxreject._storage import Path
from jaxreject.workflows import _scores
from jaxreject.workflows._calibrate import may_be_ours
from jaxreject.workflows._load import Run, load

# With a larger share of unreadable rows, the others cannot show that the goal holds.
_MOST_UNREAD = 0.01


class Evaluation(NamedTuple):
    """The result of `evaluate`: whether a run or a rule meets its goal on new data.

    Attributes:
        verdict: `"holds"` if the whole confidence interval meets the goal, `"broken"` if the goal
            is missed by more than chance explains, and otherwise `"unclear"`.
        metrics: The entries of a run's `metrics.json`, plus the `verdict` and its `checks`.
        report: The path of the report, if one was written.
    """

    verdict: Literal["holds", "unclear", "broken"]
    metrics: dict[str, Any]
    report: pathlib.Path | None


class _NewRows(NamedTuple):
    """A rule's predictions on them, what there is to say of their reading, and how many could not
    be read."""

    predictions: reports.Predictions
    account: Sequence[str]
    notes: Sequence[str]
    unread: int = 0


def _reuse(source: object, size: int, first: object, stored: Mapping[str, Any]) -> Iterator[Note]:
    """Remarks on a file with the name and the size of the `first`."""
    if not isinstance(source, str | os.PathLike) or "examples" not in stored:
        return
    is_namesake = pathlib.PurePath(source).name == pathlib.PurePath(str(first)).name
    if is_namesake and size == sum(stored["examples"].values()):
        yield Note(
            "same_rows",
            "These seem to be the rows that it was made from, so the results are optimistic.",
        )


def _by_run(run: Run, source: object, read: data.ReadOptions | None) -> _NewRows:
    goal, skip = posthoc.goal_from_json(run.metrics), bool(read and read.skip_unreadable)
    new, rows = data.load_evaluation_set(
        source,
        run.encoder,
        run.class_names,
        multilabel=goal.multilabel,
        options=_scores.overridden(run.config.read, read),
        skip_unreadable=skip,
        encoding=read.encoding if read else None,
    )
    if (strangers := rows.class_names[len(run.class_names) :]) and goal.task != "classes":
        raise InputError(
            f"These rows have the class {strangers[0]!r:.60}, which the model was not trained on, "
            "and its goal says nothing of such rows. Fix their labels, or leave them out."
        )
    notes = [*rows.notes, *new.changes]
    if new.outside:
        template = (
            "{count:,} rows are unlike the training data. They are scored here, though `predict` "
            "gives them no answer.\n  In the first, {reason}."
        )
        first = new.outside[min(new.outside)]
        notes.append(Note("outside", template, count=len(new.outside), reason=first))
    notes += _reuse(source, len(rows), run.config.data, run.metrics)
    units = _splits.group_copies(data.Source(rows)).train
    predictions = reports.Predictions(goal, run.rule, run._logits(rows.inputs), units)
    return _NewRows(predictions, rows.account, notes, len(new.skipped))


def _goal_of(stored: _scores.StoredRule, rows: data.Dataset) -> posthoc.Goal:
    """A rule of format 1, or one that was saved from Python, has no goal beside it."""
    if "goal" in stored.metrics:
        return posthoc.goal_from_json(stored.metrics)
    if (goal := posthoc.goal_of_rule(stored.rule)) is not None:
        return goal.for_data(rows)
    if stored.rule.gives_probabilities:
        return posthoc.LabelProbabilities()
    return posthoc.Goal() if rows.costs is None else posthoc.Cost(None)


def _by_rule(
    stored: _scores.StoredRule,
    source: object,
    read: data.ReadOptions | None,
    scores: Sequence[str],
    classes: Sequence[str],
) -> _NewRows:
    file, form = stored.scores(source, scores, read, classes=classes, need_labels=True)
    logits, rows = _scores.labelled_logits(file, form)
    rows = _splits.group_scored(dataclasses.replace(rows, groups=file.units.groups), logits)
    notes = [*_scores.doubts(file, form), *_reuse(source, len(rows), stored.source, stored.metrics)]
    goal, top = _goal_of(stored, rows), _scores.top_classes(file, rows)
    return _NewRows(reports.Predictions(goal, stored.rule, logits, rows, top), file.account, notes)


def _reported(goal: posthoc.Goal, stored: Mapping[str, Any]) -> float | None:
    """The most that the stored headline figure may really have been."""
    if (figure := stored.get("test", {}).get(goal.headline)) is None or not stored.get("interval"):
        return None
    if stored.get("split", "stratified") != "stratified":
        return stored["interval"][1]
    # An earlier release's interval knows only the costs that its rows showed. The dearest may
    # have had a share of 3.7 / n, and gone unseen one time in 40.
    dearest = float(np.ptp(vars(goal).get("table") or [0, 1]))
    unseen = dearest * min(3.7 / stored["examples"]["test"], 1)
    return figure + float(np.hypot(stored["interval"][1] - figure, unseen))


def _judge(new: _NewRows, stored: Mapping[str, Any]) -> reports.Report:
    """The report on the new rows, beside the metrics that were `stored` with the rule."""
    test = new.predictions
    test.goal.check_rows(test.rows)
    report = reports.build_report(
        test,
        name=stored.get("name", "with the rule"),
        notes=new.notes,
        examples={"test": len(test.rows)},
        split=stored.get("split"),
    )
    metrics = report.metrics
    if "test" in stored:
        metrics["before"] = stored["test"]
    if test.top is None:
        metrics["notes"] += reports.mismatch(test, "the labels")
        metrics["notes"] += reports.doubts(test, metrics["test"])
    verdict, checks = test.goal.judge(
        test.rule, test.logits, test.rows, _reported(test.goal, stored)
    )
    if verdict == "holds" and new.unread > _MOST_UNREAD * (new.unread + len(test.rows)):
        text = "The goal holds on the readable rows, but too many rows are unreadable."
        metrics["notes"].append(Note("too_many_unread", text, count=new.unread))
        verdict = "unclear"
    metrics.update(verdict=verdict, checks=[check._asdict() for check in checks])
    return report


def evaluate(
    model: Run | Path,
    source: Path | Any,
    out: Path | None = None,
    *,
    scores: Sequence[str] = (),
    classes: Sequence[str] = (),
    read: data.ReadOptions | None = None,
    on_message: Callable[[str], None] = lambda _: None,
) -> Evaluation:
    """Tests whether a run or a rule still meets its goal on new labelled data.

    Args:
        model: A run, a run folder or a rule file. For a rule file, `source` holds scores.
        source: Labelled data in the form used for training or calibration: a path, a DataFrame or,
            for a run, a `Dataset`. If it has its own test split, only that split is used.
        out: An HTML file for the report. An earlier report is replaced only if it is unedited.
        scores: For a rule, the names of the score columns or array, if they have changed.
        classes: For a rule, the label that each score belongs to, if the labels have changed.
        read: Any reading options that differ from those used for training or calibration.
        on_message: Called with messages that say how `source` was read.
    """
    path = model.path if isinstance(model, Run) else pathlib.Path(model).expanduser()
    if (scores or classes) and not path.is_file():
        template = "{option.scores} and {option.classes} are for a rule's file, and this is a run."
        raise input_error(template)
    target = None if out is None else pathlib.Path(out).expanduser()
    if target is not None:
        _storage.check_replaceable([target], "evaluate", may_equal=may_be_ours)
    if path.is_file():
        stored = _scores.StoredRule.read(path)
        subject, before = path.name, stored.metrics
        new = _by_rule(stored, source, read, scores, classes)
    else:
        run = model if isinstance(model, Run) else load(path)
        subject, before, new = "a run", run.metrics, _by_run(run, source, read)
    if new.account:
        on_message("\n".join(new.account))
    report = _judge(new, before)
    if target is not None:
        page = report.page(
            f"An evaluation of {subject} on {reports.name_of(source)}", new.account, {}
        )
        _storage.write_outputs({target: page.html}, "evaluate")
    return Evaluation(report.metrics["verdict"], report.metrics, target)
