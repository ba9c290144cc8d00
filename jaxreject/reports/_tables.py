"""The table of results, for the terminal and for the page."""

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


def results_table(config: dict[str, Any], results: dict[str, Any]) -> Table:
    """The model beside its baselines, from a run's config and its `metrics.json`."""
    rows = {f"this model ({config['method']})": results["test"]}
    rows |= {_BASELINES[name]: figures for name, figures in results["baselines"].items()}
    return Table(
        f"On {results['examples']['test']:,} test examples at cost {config['cost']:g}, in percent",
        ["", *_COLUMNS.values()],
        [[name, *(percent(figures[key]) for key in _COLUMNS)] for name, figures in rows.items()],
    )
