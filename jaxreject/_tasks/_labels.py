"""Several labels for each example. The model gives each one's probability."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject import metrics, posthoc
from jaxreject._errors import InputError
from jaxreject._tasks import _calibration
from jaxreject._tasks._report import Part, Section, Table, percent
from jaxreject._tasks._task import Columns, Evaluation, Outputs, Task
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.posthoc import Goal, Rule

_WORST_LABELS = 10
_OUTPUTS = {
    "link": "the loss's link, as no validation data spoke for a correction",
    "held_out_fit": "the loss's link, refitted with one scale and bias on the validation data",
}
_SIX_DIGITS = re.compile(r"[0.]*[1-9]\.?\d{5}")


def _worst_labels(
    precision: NDArray[Any], probabilities: NDArray[Any], test: Dataset
) -> list[dict[str, Any]]:
    worst = np.argsort(precision, kind="stable")[: min(_WORST_LABELS, np.isfinite(precision).sum())]
    rows, positives = [], test.positives()
    for label in worst:
        p, y = probabilities[:, label], positives[:, label]
        known = None if test.known is None else test.known[:, label]
        rows.append(
            {
                "label": test.class_names[label],
                "positives": int(y.sum()),
                "average_precision": float(precision[label]),
                "ece": metrics.calibration_errors(p, y, where=known).ece,
                "ece_floor": metrics.calibration_noise_floor(p, where=known).ece,
            }
        )
    return rows


def _worst_labels_table(rows: Sequence[dict[str, Any]]) -> Table:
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


def _are_computed_probabilities(cells: NDArray[np.str_]) -> bool:
    """Spelled as float32 numbers in [0, 1] are, and with more digits than people's labels have."""
    try:
        with np.errstate(over="ignore"):
            values = cells.astype(np.float32)
    except ValueError:
        return False
    if not np.array_equal(values.astype(str), cells) or not ((values >= 0) & (values <= 1)).all():
        return False
    between = cells[(values > 0) & (values < 1)]
    return 2 * sum(map(bool, map(_SIX_DIGITS.match, between))) > len(between)


class Labels(Task):
    name, each_example_has, default_method = "labels", "several labels", "spa"
    multilabel = rare_positives = True

    def holds(self, data: Dataset) -> bool:
        return data.multilabel

    def is_read_by(self, rule: Rule) -> bool:
        return rule.gives_probabilities

    def check(self, method: Method, data: Dataset) -> None:
        if method.cost is not None or method.reject_outputs:
            raise self.refuse_method("Weights of classes go in a `Dataset`'s `soft_labels`.")
        if data.costs is not None:
            raise InputError("A multi-label model does not abstain. Leave out the examples' costs.")

    def goal(self, asked: Goal | None, train: Dataset, method: Method | None) -> Goal:
        if asked is not None:
            raise InputError(
                "This data has several labels for each example, and such a model gives "
                "probabilities and does not abstain. Leave out any cost and --max-risk."
            )
        return Goal()

    def risk(self, goal: Goal, method: Method, held_out: Outputs) -> float | None:
        logits, data = held_out
        precision = metrics.mean_average_precision(logits, data.positives(), where=data.known)
        return None if np.isnan(precision) else 1 - precision

    def risk_name(self, goal: Goal) -> str:
        return "1 - mAP@y"

    def risk_in_words(self, risk: float) -> str:
        return f"mAP {1 - risk:.2%}"

    def forgives_risk(self, *, loss_fell: bool) -> bool:
        # mAP is noisy and blind to calibration, so by luck it can favour a half-trained epoch.
        return loss_fell

    def evaluate(self, rule: Rule, goal: Goal, test: Outputs) -> Evaluation:
        """The ranking, by the scores themselves, and the calibration of each way to read them."""
        (logits, data), labels = test, test.data.positives()
        readings = rule.readings(logits) or {"your rule": rule(logits)}
        output = [*readings][-1]
        by_label = metrics.average_precision(logits, labels, where=data.known)
        by_example = metrics.average_precision(logits, labels, over="examples", where=data.known)
        results: dict[str, Any] = {"test": {}, "left_out": {}, "output": output, "goal": goal.name}
        for over, precision in (("labels", by_label), ("examples", by_example)):
            defined = precision[~np.isnan(precision)]
            results["test"][f"map_{over}"] = float(defined.mean()) if defined.size else None
            results["left_out"][over] = precision.size - defined.size
        results["calibration"], diagrams = _calibration.measure(readings, labels, data.known)
        results["test"] |= {key: results["calibration"][output][key] for key in _calibration.ERRORS}
        results["worst_labels"] = _worst_labels(by_label, np.asarray(readings[output]), data)
        worst = Section("Worst labels", [_worst_labels_table(results["worst_labels"])])
        return Evaluation(results, [Section("Calibration", diagrams), worst])

    def summary(self, results: Mapping[str, Any]) -> list[Part]:
        names = {"labels": "mAP@y, over labels", "examples": "mAP@x, over examples"}
        rows = [
            [name, percent(results["test"][f"map_{over}"]), f"{results['left_out'][over]:,}"]
            for over, name in names.items()
        ]
        caption = f"On {results['examples']['test']:,} test examples, in percent"
        return [
            Table(caption, ["", results["name"], "left out for no positive"], rows),
            _calibration.table(results["calibration"]),
            f"The model's output is {_OUTPUTS.get(results['output'], results['output'])}.",
        ]

    def columns(
        self,
        rule: Rule,
        logits: NDArray[Any],
        names: Sequence[str],
        *,
        row_costs: ArrayLike | None,
        cost: ArrayLike | None,
    ) -> Columns:
        return dict(zip(names, posthoc.apply_rule(rule, logits, cost=cost).T, strict=True))

    def wrote(self, header: list[str], rows: Iterable[list[str]], names: Sequence[str]) -> bool:
        # A training table may have these very names, so the cells decide. Where another model's
        # labels begin is known only if no column was kept in front of them.
        first = int(header[0] == "path")
        if names and header[-len(names) :] == list(names):
            first = len(header) - len(names)
        return _are_computed_probabilities(np.array([row[first:] for row in rows], str))
