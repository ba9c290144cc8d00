"""How well a rule's readings are calibrated, as figures and as a part of a report."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike, NDArray

from jaxreject import metrics
from jaxreject._tasks._report import Part, Plot, Section, Table, percent
from jaxreject.posthoc import Rule

ERRORS = ("ece", "ace", "mce")
TITLES = {
    "softmax": "the softmax",
    "temperature": "temperature-scaled",
    "calibrated": "calibrated",
    "sigmoid": "the sigmoid",
    "link": "the loss's link",
    "held_out_fit": "the link, refitted",
}
_FLOOR = (
    "The noise floor is what a perfectly calibrated model would show on this many predictions: an "
    "error near it is no evidence of a fault. In the diagrams, a calibrated bin lies on its grey "
    "bar 95 times in 100."
)


def measure(
    readings: Mapping[str, ArrayLike], outcomes: ArrayLike, known: ArrayLike | None = None
) -> tuple[dict[str, Any], list[Part]]:
    """Each reading's errors and noise floor, and their diagrams."""
    rows: dict[str, Any] = {}
    bins = {}
    for name, probabilities in readings.items():
        errors = metrics.calibration_errors(probabilities, outcomes, where=known)
        floor = metrics.calibration_noise_floor(probabilities, where=known)
        rows[name] = {key: getattr(errors, key) for key in ERRORS}
        rows[name]["floor"] = {key: getattr(floor, key) for key in ERRORS}
        bins[TITLES.get(name, name)] = errors.bins
    return rows, [_FLOOR, Plot("reliability", {"bins_by_title": bins})]


def table(rows: Mapping[str, Any]) -> Table:
    """Each reading's calibration errors, beside those of a perfectly calibrated model."""
    return Table(
        "Calibration errors in percent (noise floor)",
        ["", *(name.upper() for name in ERRORS)],
        [
            [
                TITLES.get(name, name),
                *(f"{percent(row[key])} ({percent(row['floor'][key])})" for key in ERRORS),
            ]
            for name, row in rows.items()
        ],
    )


def sections(
    rule: Rule, logits: NDArray[Any], right: NDArray[Any], results: dict[str, Any]
) -> list[Section]:
    """For one class a row, if the rule has readings. Their figures go into `results`."""
    if not (readings := rule.readings(logits)):
        return []
    results["calibration"], diagrams = measure(readings, right)
    return [Section("Calibration", [table(results["calibration"]), *diagrams])]
