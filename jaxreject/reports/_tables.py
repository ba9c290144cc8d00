"""Tables of results, for the terminal and for the page."""

from typing import Any, NamedTuple

import rich.box
import rich.table
import rich.text

_BASELINES = {
    "never_abstain": "never abstaining",
    "thresholding": "thresholding its softmax",
    "scaled_thresholding": "thresholding, temperature-scaled",
}
_COLUMNS = {
    "zero_one_c": "0-1-c risk",
    "rejection_rate": "rejected",
    "accepted_error": "accepted error",
}
READINGS = {
    "softmax": "the softmax",
    "temperature": "temperature-scaled",
    "sigmoid": "the sigmoid",
    "link": "the loss's link",
    "held_out_fit": "the link, refitted",
}
_OUTPUTS = {
    "link": "the loss's link, as no validation data spoke for a correction",
    "held_out_fit": "the loss's link, refitted with one scale and bias on the validation data",
}
ERRORS = ("ece", "ace", "mce")


class Table(NamedTuple):
    """Text in rows. The first column names each row, and the others are figures."""

    caption: str
    header: list[str]
    rows: list[list[str]]

    def __rich__(self) -> rich.table.Table:
        table = rich.table.Table(
            title=rich.text.Text(self.caption), title_justify="left", box=rich.box.SIMPLE_HEAD
        )
        for position, name in enumerate(self.header):
            table.add_column(name, justify="right" if position else "left")
        for row in self.rows:
            table.add_row(*map(rich.text.Text, row))
        return table


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.2f}"


def _goal(results: dict[str, Any]) -> str:
    if results["max_risk"] is not None:
        return f"for a risk of at most {100 * results['max_risk']:g}%"
    return "at each one's own cost" if results["cost"] is None else f"at cost {results['cost']:g}"


def _rejection_summary(results: dict[str, Any]) -> list[Table | str]:
    test, by_budget = results["test"], results["max_risk"] is not None
    columns = {key: name for key, name in _COLUMNS.items() if key != "zero_one_c" or not by_budget}
    rows = {results["name"]: test} | {_BASELINES[k]: v for k, v in results["baselines"].items()}
    parts: list[Table | str] = [
        Table(
            f"On {results['examples']['test']:,} test examples {_goal(results)}, in percent",
            ["", *columns.values()],
            [[name, *(percent(figures[key]) for key in columns)] for name, figures in rows.items()],
        )
    ]
    if results["interval"] is not None:
        low, high = map(percent, results["interval"])
        headline = "accepted error" if by_budget else "0-1-c risk"
        parts.append(
            f"It answers {1 - test['rejection_rate']:.1%} of them. A 95% bootstrap interval for "
            f"its {headline} is {low} to {high}."
        )
    return parts


def calibration_table(results: dict[str, Any]) -> Table:
    """Each reading's calibration errors, beside those of a perfectly calibrated model."""
    return Table(
        "Calibration errors in percent (noise floor)",
        ["", *(name.upper() for name in ERRORS)],
        [
            [
                READINGS[name],
                *(f"{percent(row[key])} ({percent(row['floor'][key])})" for key in ERRORS),
            ]
            for name, row in results["calibration"].items()
        ],
    )


def _multilabel_summary(results: dict[str, Any]) -> list[Table | str]:
    rows = [
        [name, percent(results["test"][f"map_{over}"]), f"{results['left_out'][over]:,}"]
        for name, over in (("mAP@y, over labels", "labels"), ("mAP@x, over examples", "examples"))
    ]
    caption = f"On {results['examples']['test']:,} test examples, in percent"
    header = ["", results["name"], "left out for no positive"]
    output = f"The model's output is {_OUTPUTS[results['output']]}."
    return [Table(caption, header, rows), calibration_table(results), output]


def summary(results: dict[str, Any]) -> list[Table | str]:
    """The headline tables and remarks, from the content of a `metrics.json`."""
    describe = _multilabel_summary if "map_labels" in results["test"] else _rejection_summary
    return [*describe(results), *results["notes"]]
