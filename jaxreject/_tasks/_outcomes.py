"""What became of each class's examples: the confusion table, and precision and recall."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject._tasks._report import Table, percent
from jaxreject.data import Dataset

# Past this many classes a square table is unreadable, and mostly zeros.
MOST_SQUARE = 20
_FEWEST_MISSES = 5

Counts = Mapping[str, Sequence[Any]]
"""For each class its `name`, its `examples`, how many of those were `right` and `passed` on, how
often it was `given` as an answer, and its `precision` and `recall`."""


def _shares(parts: NDArray[Any], wholes: NDArray[Any]) -> list[float | None]:
    return [float(p / whole) if whole else None for p, whole in zip(parts, wholes, strict=True)]


def _counts(names: Sequence[str], **counts: NDArray[Any]) -> Counts:
    return {
        "name": list(names),
        **{key: values.astype(int).tolist() for key, values in counts.items()},
        "precision": _shares(counts["right"], counts["given"]),
        "recall": _shares(counts["right"], counts["examples"]),
    }


def of_actions(actions: NDArray[Any], data: Dataset) -> Counts:
    """An action past the classes passes the example on."""
    size, labels = data.num_classes, data.labels
    return _counts(
        data.class_names,
        examples=np.bincount(labels, minlength=size),
        right=np.bincount(labels, actions == labels, size),
        passed=np.bincount(labels, actions >= size, size),
        given=np.bincount(actions, minlength=size)[:size],
    )


def of_marks(
    marked: NDArray[Any], undecided: NDArray[Any] | bool, true: NDArray[Any], data: Dataset
) -> Counts:
    """For `[N, K]` booleans, where a row may be given several classes."""
    known = True if data.known is None else data.known
    true, marked = true & known, marked & known
    return _counts(
        data.class_names,
        examples=true.sum(axis=0),
        right=(true & marked).sum(axis=0),
        passed=(true & undecided).sum(axis=0),
        given=marked.sum(axis=0),
    )


def _missed(counts: Counts) -> NDArray[Any]:
    return np.array(counts["examples"]) - counts["right"] - counts["passed"]


def table(counts: Counts, noun: str, passed: str) -> Table:
    """Of many classes, those that are missed most come first."""
    missed, size = _missed(counts), len(counts["name"])
    columns = {
        noun: counts["name"],
        "examples": [f"{count:,}" for count in counts["examples"]],
        "found": [f"{count:,}" for count in counts["right"]],
        "missed": [f"{count:,}" for count in missed],
        passed: [f"{count:,}" for count in counts["passed"]],
        "false alarms": [f"{count:,}" for count in np.subtract(counts["given"], counts["right"])],
        "precision": [percent(share, digits=1) for share in counts["precision"]],
        "recall": [percent(share, digits=1) for share in counts["recall"]],
    }
    columns.pop("", None)
    rows, order = [list(row) for row in zip(*columns.values(), strict=True)], ""
    if size > MOST_SQUARE:
        # One miss in one example says less than nine in ten.
        worst = np.argsort(-missed / np.add(counts["examples"], 2), kind="stable")
        rows, order = [rows[k] for k in worst], ", the most missed first"
    caption = f"By true {noun}{order}. Precision and recall are in percent"
    return Table(caption, list(columns), rows)


def confusion(actions: NDArray[Any], names: Sequence[str], data: Dataset, answers: int) -> Table:
    """Of the actions' `names`, the first `answers` are the classes. It takes memory by rows."""
    cells, counts = np.unique(
        data.labels.astype(np.int64) * len(names) + actions, return_counts=True
    )
    true, taken = np.divmod(cells, len(names))
    if data.num_classes <= MOST_SQUARE and len(names) <= 2 * MOST_SQUARE:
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
    for action in answers + np.argsort(-totals_of[answers:], kind="stable")[:MOST_SQUARE]:
        total = totals_of[action]
        rows.append(["any", names[action], f"{total:,}", percent(total / len(data))])
    for kind in (~is_right & ~is_other, is_other):
        commonest = np.flatnonzero(kind)[np.argsort(-counts[kind], kind="stable")[:MOST_SQUARE]]
        rows += [
            [data.class_names[k], names[action], f"{count:,}", percent(count / sizes[k])]
            for k, action, count in zip(*(a[commonest] for a in (true, taken, counts)), strict=True)
        ]
    caption = "The totals, and the fullest cells of the confusion table that are no right answer"
    return Table(caption, ["true class", "decision", "examples", "of the class (%)"], rows)


def neglect(counts: Counts, mend: str) -> Iterator[str]:
    """A rare class that is missed far more than the others, which a mean over rows hides."""
    missed, sizes = _missed(counts), np.array(counts["examples"])
    shares, usual = missed / np.maximum(sizes, 1), missed.sum() / sizes.sum()
    is_rare = sizes < sizes[sizes > 0].mean() / 2
    shares[~is_rare | (missed < _FEWEST_MISSES)] = 0
    if shares[k := shares.argmax()] > max(3 * usual, 0.05):
        yield (
            f"The rule misses {missed[k]:,} of the {sizes[k]:,} examples of {counts['name'][k]!r} "
            f"({shares[k]:.0%}), against {usual:.1%} of all. This goal counts every row alike, so "
            f"a rare class has little say in it. {mend}"
        )
