"""A report as one self-contained HTML page."""

import base64
import html
import io
import pathlib
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from jaxreject.reports._tables import Table

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 50rem;
       margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; overflow-wrap: anywhere; } h2 { font-size: 1.2rem; margin-top: 2rem; }
img { max-width: 100%; } caption { text-align: left; color: #555; white-space: nowrap; }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .75rem; border-bottom: 1px solid #ddd; text-align: right; }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
"""


class Plot(NamedTuple):
    """A figure, and the stem of its PNG file's name."""

    name: str
    figure: Figure


class Section(NamedTuple):
    heading: str
    parts: Sequence[str | Table | Plot]


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"


def _render(part: str | Table | Plot, plots_to: pathlib.Path | None) -> str:
    if isinstance(part, Plot):
        png = io.BytesIO()
        with warnings.catch_warnings():
            # A class name in a script that the font lacks shows as boxes; that must not stop a run.
            warnings.filterwarnings(
                "ignore", "Glyph .* missing|Matplotlib currently does not support"
            )
            part.figure.savefig(png, format="png")
        if plots_to is not None:
            (plots_to / f"{part.name}.png").write_bytes(png.getvalue())
        encoded = base64.b64encode(png.getvalue()).decode()
        return f'<img alt="{part.name.replace("_", " ")}" src="data:image/png;base64,{encoded}">'
    if isinstance(part, Table):
        rows = [[_element("th", name) for name in part.header]] if part.header else []
        rows += [[_element("td", cell) for cell in row] for row in part.rows]
        body = "".join(f"<tr>{''.join(row)}</tr>\n" for row in rows)
        return f"<table>{_element('caption', part.caption)}\n{body}</table>"
    return _element("p", part)


def write_page(
    path: pathlib.Path,
    title: str,
    sections: Sequence[Section],
    *,
    plots_to: pathlib.Path | None = None,
) -> None:
    """Writes the page, and each plot to `plots_to` too if that is given. All text is escaped."""
    lines = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _element("title", title),
        f"<style>{_STYLE}</style>",
        _element("h1", title),
    ]
    for section in sections:
        lines.append(_element("h2", section.heading))
        lines += [_render(part, plots_to) for part in section.parts]
    path.write_text("\n".join([*lines, "</html>\n"]), "utf-8")
