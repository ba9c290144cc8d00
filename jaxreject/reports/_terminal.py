"""A report's headline, on the terminal."""

from collections.abc import Iterable
from typing import Literal

import rich.box
import rich.console
import rich.table
import rich.text

from jaxreject._tasks import Part, Table


def _as_rich(table: Table) -> rich.table.Table:
    shown = rich.table.Table(
        title=rich.text.Text(table.caption),
        title_justify="left",
        box=rich.box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for position, name in enumerate(table.header):
        justify: Literal["left", "right"] = "right" if position else "left"
        shown.add_column(rich.text.Text(name), justify=justify, overflow="fold")
    for row in table.rows:
        shown.add_row(*map(rich.text.Text, row))
    return shown


def print_parts(parts: Iterable[Part]) -> None:
    """Prints the tables and the text. Plots are for the page."""
    console = rich.console.Console(markup=False, highlight=False, emoji=False)
    for part in parts:
        if isinstance(part, Table):
            console.print(_as_rich(part))
        elif isinstance(part, str):
            console.print(part, soft_wrap=True)
