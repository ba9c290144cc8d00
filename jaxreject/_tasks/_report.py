"""What a task gives a report: plain data, which `reports` renders."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Table(NamedTuple):
    """Text in rows. The first column names each row, and the others are figures."""

    caption: str
    header: list[str]
    rows: list[list[str]]


class Plot(NamedTuple):
    """The name of a plot, which is also that of its PNG file, and the keywords that draw it."""

    name: str
    content: Mapping[str, Any]


Part = str | Table | Plot


class Section(NamedTuple):
    heading: str
    parts: Sequence[Part]
    by_class: bool = False


def percent(fraction: float | None, *, digits: int = 2) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.{digits}f}"


def compared(results: Mapping[str, Any], titles: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The figures of the rule, of its baselines and of any earlier report, by their rows' names."""
    baselines = {(titles or {}).get(n, n): row for n, row in results.get("baselines", {}).items()}
    before = {"when it was made": results["before"]} if "before" in results else {}
    return {results["name"]: results["test"], **before, **baselines}
