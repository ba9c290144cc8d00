"""The parts that reports are made of."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxreject import metrics
from jaxreject.reports import _plots, _tables
from jaxreject.reports._page import Plot, Section
from jaxreject.reports._tables import Table, percent
from jaxreject.training import FitResult

_FLOOR = (
    "The noise floor is what a perfectly calibrated model would show on this many predictions: an "
    "error near it is no evidence of a fault. In the diagrams, a calibrated bin lies on its grey "
    "bar 95 times in 100."
)


def result(results: dict[str, Any]) -> Section:
    parts = _tables.summary(results)
    if results.get("max_risk") is not None:
        parts.append(
            f"With probability {1 - results['delta']:.4g} over the draw of the held-out rows, the "
            "rule either rejects everything or keeps its error rate among answers, in the "
            "population, within that risk. A finite test set exceeds it more often."
        )
    elif "zero_one_c" in results["test"]:
        parts.append(
            "The 0-1-c risk is the mean cost, where a mistake costs 1 and a right answer 0."
        )
    return Section("Result", parts)


def abstentions(
    test: dict[str, Any],
    curve: metrics.RiskCoverage,
    decisions: Any,
    labels: Any,
    names: Sequence[str] | None,
) -> list[Section]:
    """Where the rule stands on the risk-coverage curve and, given class names, whom it rejects."""
    coverage = _plots.risk_against_coverage(
        curve, coverage=1 - test["rejection_rate"], error=test["accepted_error"]
    )
    how = "How the test error grows as less confident examples are answered too."
    sections = [Section("Risk against coverage", [how, Plot("risk_coverage", coverage)])]
    if names is not None:
        per_class = _plots.rejections_per_class(decisions, labels, names)
        sections.append(Section("Rejections per class", [Plot("rejections_per_class", per_class)]))
    return sections


def reliability(results: dict[str, Any], bins: Mapping[str, metrics.Bins]) -> Section:
    diagrams = _plots.reliability_diagrams({_tables.READINGS[name]: b for name, b in bins.items()})
    # A multi-label report has this table in its headline.
    table = [] if "map_labels" in results["test"] else [_tables.calibration_table(results)]
    return Section("Calibration", [*table, _FLOOR, Plot("reliability", diagrams)])


def worst_labels(rows: Sequence[dict[str, Any]]) -> Section:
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
    return Section("Worst labels", [Table("By average precision, in percent", header, cells)])


def learning(fitted: FitResult, risk_name: str) -> Section:
    curve = _plots.learning_curve(fitted.history, kept_epoch=fitted.kept_epoch, risk_name=risk_name)
    kept = f"The model is that of epoch {fitted.kept_epoch} of {len(fitted.history)}."
    return Section("Learning curve", [kept, Plot("learning_curve", curve)])


def _flat(values: Mapping[str, Any]) -> list[list[str]]:
    rows = []
    for name, value in values.items():
        if isinstance(value, Mapping):
            rows += _flat(value)
        elif value is not None and value not in ((), []):
            rows.append([name, f"{value:.6g}" if isinstance(value, float) else f"{value!s:.80}"])
    return rows


def set_up(lines: Sequence[str], tables: Mapping[str, Mapping[str, Any]]) -> Section:
    """What was understood of the data, and the settings that have a value."""
    return Section(
        "Set-up", [*lines, *(Table(name, [], _flat(rows)) for name, rows in tables.items())]
    )
