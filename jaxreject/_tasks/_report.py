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
