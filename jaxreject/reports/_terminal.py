"""A report's headline, on the terminal."""

from collections.abc import Iterable
from typing import Literal

import rich.box
import rich.console
import rich.table
import rich.text

from jaxreject._errors import printable
from jaxreject._tasks import Part, Table


def _text(text: str) -> rich.text.Text:
    return rich.text.Text(printable(text))


def _as_rich(table: Table) -> rich.table.Table:
    shown = rich.table.Table(
        title=_text(table.caption),
        title_justify="left",
        box=rich.box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for position, name in enumerate(table.header):
        justify: Literal["left", "right"] = "right" if position else "left"
        shown.add_column(_text(name), justify=justify, overflow="fold")
    for row in table.rows:
        shown.add_row(*map(_text, row))
    return shown


def print_parts(parts: Iterable[Part]) -> None:
    """Prints the tables and the text. Plots are for the page."""
    console = rich.console.Console(markup=False, highlight=False, emoji=False)
    for part in parts:
        if isinstance(part, Table):
            console.print(_as_rich(part))
        elif isinstance(part, str):
            console.print(printable(part), soft_wrap=True)
