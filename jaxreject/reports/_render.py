"""The parts of a report, rendered as one self-contained HTML page or on the terminal."""

import base64
import html
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import rich.box
import rich.console
import rich.table
import rich.text

from jaxreject._errors import printable
from jaxreject.reports import _plots

# A note quotes a cell or a folder's name only on an indented line, since a page is passed around.
_FOR_THE_TERMINAL = re.compile(r"(^|\n)  .*")
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 50rem;
       margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; overflow-wrap: anywhere; } h2 { font-size: 1.2rem; margin-top: 2rem; }
img { max-width: 100%; } caption { text-align: left; color: #555; white-space: nowrap; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .75rem; border-bottom: 1px solid #ddd; text-align: right; }
@media screen { .table { max-height: 45rem; overflow: auto; } } .table { margin: 1rem 0; }
th { position: sticky; top: 0; background: #fff; }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
"""


class Table(NamedTuple):
    """Text in rows. The first column names each row, and the others are figures."""

    caption: str
    header: list[str]
    rows: list[list[str]]


class Plot(NamedTuple):
    """The name of a plot, which is also that of its PNG file, and what draws it."""

    name: str
    draw: Callable[[], Any]


Part = str | Table | Plot


class Section(NamedTuple):
    heading: str
    parts: Sequence[Part]


class Page(NamedTuple):
    """The HTML, and each plot in it as a PNG file's name and content."""

    html: bytes
    plots: dict[str, bytes]


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"


def _as_html(part: Part, plots: dict[str, bytes]) -> str:
    if isinstance(part, Plot):
        figure = part.draw()
        plots[f"{part.name}.png"] = png = _plots.as_png(figure)
        encoded = base64.b64encode(png).decode()
        image = f'<img alt="{part.name.replace("_", " ")}" src="data:image/png;base64,{encoded}">'
        key = Table("The numbered classes", [], _plots.stand_ins(figure))
        return image + _as_html(key, plots) if key.rows else image
    if isinstance(part, Table):
        rows = [[_element("th", name) for name in part.header]] if part.header else []
        rows += [[_element("td", cell) for cell in row] for row in part.rows]
        body = "".join(f"<tr>{''.join(row)}</tr>\n" for row in rows)
        table = f"<table>{_element('caption', part.caption)}\n{body}</table>"
        return f'<div class="table" tabindex="0">{table}</div>'
    shown = _FOR_THE_TERMINAL.sub("", part)
    return shown and _element("p", shown)


def page(title: str, sections: Sequence[Section]) -> Page:
    """All text is escaped."""
    plots: dict[str, bytes] = {}
    lines = [_element("title", title), f"<style>{_STYLE}</style>", _element("h1", title)]
    for section in sections:
        lines.append(_element("h2", section.heading))
        lines += [_as_html(part, plots) for part in section.parts]
    return Page((_HEAD + "\n".join([*lines, "</html>\n"])).encode(errors="replace"), plots)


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
