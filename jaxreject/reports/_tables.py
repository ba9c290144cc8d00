"""A report's tables: the headline figures, and what became of each class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject import posthoc
from jaxreject._dataset import Dataset
from jaxreject.posthoc import Goal
from jaxreject.reports._figures import CALIBRATION_ERRORS, Counts, Metrics, missed
from jaxreject.reports._render import Part, Table
from jaxreject.reports._wording import describe_goal

# Past this many classes a square table is unreadable, and mostly zeros.
_MOST_SQUARE = 20
_SIZES = (0, 1, 2, 3, 4, 6, 11, 31, 101)
_BASELINES = {
    "never_abstain": "never abstaining",
    "top_score": "the original model",
    "thresholding": "thresholding its softmax",
    "scaled_thresholding": "thresholding, temperature-scaled",
}
_REJECTION = {
    "zero_one_c": "0-1-c risk",
    "rejection_rate": "rejected",
    "accepted_error": "accepted error",
}
_SHARES = {
    "set_coverage": "covered",
    "worst_class_coverage": "worst class",
    "single_rate": "one class",
}
_OUTPUTS = {
    "link": "the loss's link, as the held-out examples did not support a correction",
    "held_out_fit": "the loss's link, refitted with one scale and bias on held-out examples",
}
READINGS = {
    "softmax": "the softmax",
    "temperature": "temperature-scaled",
    "calibrated": "calibrated",
    "sigmoid": "the sigmoid",
    "link": "the loss's link",
    "held_out_fit": "the link, refitted",
}
# What becomes of an example that is not answered, for each task with one answer a row.
PASSED_ON = {"classes": "abstained", "deferral": "deferred", "table": "no class"}


def percent(fraction: float | None, *, digits: int = 2) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.{digits}f}"


def _compared(metrics: Metrics, titles: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The figures of the rule, of any earlier report and of its baselines, by their rows' names."""
    baselines = {(titles or {}).get(n, n): row for n, row in metrics.get("baselines", {}).items()}
    before = {"in its own report": metrics["before"]} if "before" in metrics else {}
    return {metrics["name"]: metrics["test"], **before, **baselines}


def _on_test_examples(goal: Goal, metrics: Metrics) -> str:
    return f"On {metrics['examples']['test']:,} test examples {describe_goal(goal)}"


def _classes_summary(goal: Goal, metrics: Metrics) -> list[Part]:
    test, titles = metrics["test"], _REJECTION | {"worst_class_risk": "worst class"}
    titles.setdefault(goal.headline, goal.headline.replace("_", " "))
    keys = [key for key in titles if key in test and (key != "zero_one_c" or test[key] is not None)]
    rows = [
        [name, *(percent(figures[key]) for key in keys)]
        for name, figures in _compared(metrics, _BASELINES).items()
    ]
    caption = f"{_on_test_examples(goal, metrics)}, in percent"
    table = Table(caption, ["", *(titles[key] for key in keys)], rows)
    # An opening has the exact interval of a goal with a guarantee.
    if metrics["interval"] is None or (goal.needs_fresh_rows and "opening" in metrics):
        return [table]
    low, high = map(percent, metrics["interval"])
    return [
        table,
        f"It accepts {1 - test['rejection_rate']:.1%} of them. A 95% interval for its "
        f"{titles[goal.headline]} is {low} to {high}.",
    ]


def _sets_summary(goal: Goal, metrics: Metrics) -> list[Part]:
    rows = [
        [name, *(percent(row[key]) for key in _SHARES), f"{row['mean_size']:.2f}"]
        for name, row in _compared(metrics).items()
    ]
    header = ["", *(f"{name} (%)" for name in _SHARES.values()), "mean size"]
    return [Table(_on_test_examples(goal, metrics), header, rows)]


def _actions_summary(goal: Goal, metrics: Metrics) -> list[Part]:
    def cell(cost: float) -> str:
        return percent(cost) if goal.risk_is_a_share else f"{cost:.4g}"

    shares = {"rejection_rate": f"{PASSED_ON[goal.task]} (%)", "accepted_error": "own errors (%)"}
    shares = {key: name for key, name in shares.items() if key in metrics["test"]}
    rows = [
        [name, cell(row["mean_cost"]), *(percent(row[key]) for key in shares)]
        for name, row in _compared(metrics).items()
    ]
    low, high = map(cell, metrics["interval"])
    cost = "mean cost (%)" if goal.risk_is_a_share else "mean cost"
    return [
        Table(_on_test_examples(goal, metrics), ["", cost, *shares.values()], rows),
        f"A 95% interval for its mean cost is {low} to {high}.",
    ]


def _abstention_table(goal: Goal, metrics: Metrics) -> Table:
    titles = {name: f"read through {title}" for name, title in READINGS.items()}
    rows = [
        [name, *(percent(row[key], digits=3) for key in _REJECTION)]
        for name, row in _compared(metrics, titles | _BASELINES).items()
    ]
    caption = f"Abstaining on single labels {describe_goal(goal)}, in percent of all labels"
    return Table(caption, ["", *_REJECTION.values()], rows)


def _miss_table(goal: Goal, metrics: Metrics) -> Table:
    rows = [
        [name, percent(row["miss_rate"]), percent(row["precision"]), f"{row['mean_size']:.2f}"]
        for name, row in _compared(metrics).items()
    ]
    header = ["", "missed (%)", "precision (%)", "labels given"]
    return Table(f"Giving labels {describe_goal(goal)}", header, rows)


def _labels_summary(goal: Goal, metrics: Metrics) -> list[Part]:
    names = {"labels": "mAP@y, over labels", "examples": "mAP@x, over examples"}
    figures = _compared({**metrics, "baselines": {}})
    rows = [
        [
            name,
            *(percent(column[f"map_{over}"]) for column in figures.values()),
            f"{metrics['left_out'][over]:,}",
        ]
        for over, name in names.items()
    ]
    caption = f"On {metrics['examples']['test']:,} test examples, in percent"
    return [
        Table(caption, ["", *figures, "left out for no positive"], rows),
        calibration(metrics["calibration"]),
        f"The model's output is {_OUTPUTS.get(metrics['output'], metrics['output'])}.",
        *([_abstention_table(goal, metrics)] if isinstance(goal, posthoc.LabelCost) else []),
        *([_miss_table(goal, metrics)] if "miss_rate" in metrics["test"] else []),
    ]


def summary(goal: Goal, metrics: Metrics) -> list[Part]:
    """The headline tables and remarks."""
    by_task = {"classes": _classes_summary, "sets": _sets_summary, "labels": _labels_summary}
    return by_task.get(goal.task, _actions_summary)(goal, metrics)


def calibration(readings: Mapping[str, Any]) -> Table:
    """Each reading's calibration errors, beside those of a perfectly calibrated model."""
    rows = [
        [
            READINGS.get(name, name),
            *(f"{percent(row[key])} ({percent(row['floor'][key])})" for key in CALIBRATION_ERRORS),
        ]
        for name, row in readings.items()
    ]
    header = ["", *(name.upper() for name in CALIBRATION_ERRORS)]
    return Table("Calibration errors in percent (noise floor)", header, rows)


def worst_labels(rows: Sequence[dict[str, Any]]) -> Table:
    cells = [
        [
            row["label"],
            f"{row['positives']:,}",
            percent(row["average_precision"]),
            f"{percent(row['ece'])} ({percent(row['ece_floor'])})",
        ]
        for row in rows
    ]
    header = ["label", "test positives", "average precision", "ECE (noise floor)"]
    return Table("By average precision, in percent", header, cells)


def set_sizes(sets: NDArray[Any], labels: NDArray[Any]) -> Table:
    sizes, covered = sets.sum(axis=1), sets[np.arange(len(sets)), labels]
    groups, rows = np.digitize(sizes, _SIZES), []
    for within in (groups == group for group in np.unique(groups)):
        span = " to ".join(map(str, sorted({sizes[within].min(), sizes[within].max()})))
        rows.append([span, f"{within.sum():,}", percent(covered[within].mean(), digits=1)])
    header = ["classes in the set", "examples", "covered (%)"]
    return Table(
        "By the size of the set. Coverage is not controlled for each size separately", header, rows
    )


def each_class(goal: Goal, counts: Counts) -> Table:
    """Of many classes, those that are missed most come first."""
    noun, misses = "label" if goal.multilabel else "class", missed(counts)
    columns = {
        noun: counts["name"],
        "examples": [f"{count:,}" for count in counts["examples"]],
        "found": [f"{count:,}" for count in counts["right"]],
        "missed": [f"{count:,}" for count in misses],
    }
    if goal.task in PASSED_ON or any(counts["passed"]):
        columns[PASSED_ON.get(goal.task, "undecided")] = [f"{n:,}" for n in counts["passed"]]
    columns |= {
        "false alarms": [f"{count:,}" for count in np.subtract(counts["given"], counts["right"])],
        "precision": [percent(share, digits=1) for share in counts["precision"]],
        "recall": [percent(share, digits=1) for share in counts["recall"]],
    }
    rows, order = [list(row) for row in zip(*columns.values(), strict=True)], ""
    if len(rows) > _MOST_SQUARE:
        # One miss in one example says less than nine in ten.
        worst = np.argsort(-misses / np.add(counts["examples"], 2), kind="stable")
        rows, order = [rows[k] for k in worst], ", the most missed first"
    caption = f"By true {noun}{order}. Precision and recall are in percent"
    return Table(caption, list(columns), rows)


def confusion(actions: NDArray[Any], names: Sequence[str], data: Dataset, answers: int) -> Table:
    """Of the actions' `names`, the first `answers` are the classes. It takes memory by rows."""
    cells, counts = np.unique(
        data.labels.astype(np.int64) * len(names) + actions, return_counts=True
    )
    true, taken = np.divmod(cells, len(names))
    if data.num_classes <= _MOST_SQUARE and len(names) <= 2 * _MOST_SQUARE:
        square = np.zeros((data.num_classes, len(names)), int)
        square[true, taken] = counts
        totals = zip((*data.class_names, "all"), (*square, square.sum(axis=0)), strict=True)
        rows = [[name, *(f"{count:,}" for count in row)] for name, row in totals]
        return Table("Examples by true class (down) and decision (across)", ["", *names], rows)
    is_right, is_other = (true == taken) & (taken < answers), taken >= answers
    sizes, rows = np.bincount(data.labels), []
    if answers:
        rows += [
            ["any", name, f"{counts[kind].sum():,}", percent(counts[kind].sum() / len(data))]
            for name, kind in (("the true class", is_right), ("another", ~is_right & ~is_other))
        ]
    totals_of = np.bincount(actions, minlength=len(names))
    for action in answers + np.argsort(-totals_of[answers:], kind="stable")[:_MOST_SQUARE]:
        total = totals_of[action]
        rows.append(["any", names[action], f"{total:,}", percent(total / len(data))])
    for kind in (~is_right & ~is_other, is_other):
        commonest = np.flatnonzero(kind)[np.argsort(-counts[kind], kind="stable")[:_MOST_SQUARE]]
        rows += [
            [data.class_names[k], names[action], f"{count:,}", percent(count / sizes[k])]
            for k, action, count in zip(*(a[commonest] for a in (true, taken, counts)), strict=True)
        ]
    caption = (
        "The totals, and the largest cells of the confusion matrix other than correct predictions"
    )
    return Table(caption, ["true class", "decision", "examples", "of the class (%)"], rows)
