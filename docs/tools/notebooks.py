"""Makes a page of a notebook, from its stored outputs. Nothing is run."""

import base64
import html
import json
import pathlib
import re
import textwrap
from collections.abc import Iterator
from typing import Any


def _fenced(language: str, text: str) -> str:
    return f"````{language}\n{text.rstrip()}\n````"


def _blocks(cell: dict[str, Any], name: str, plots: dict[str, bytes]) -> Iterator[str]:
    """A cell as Markdown. Its images are added to `plots`."""
    source = "".join(cell["source"])
    if cell["cell_type"] == "markdown":
        yield re.sub(r"\]\((\w+)\.ipynb", r"](\1.md", source).replace("](../docs/", "](../")
    elif "install" in cell["metadata"].get("tags", ()):
        yield '??? note "The cell that installs jaxreject"'
        yield textwrap.indent(_fenced("python", source), "    ")
        return
    else:
        yield _fenced("python", source)
    for output in cell.get("outputs", ()):
        forms = {kind: "".join(lines) for kind, lines in output.get("data", {}).items()}
        if "image/png" in forms:
            plots[file := f"{name}-{len(plots) + 1}.png"] = base64.b64decode(forms["image/png"])
            alt = html.escape(cell["metadata"].get("alt", "A plot"))
            yield f'[<img src="{file}" alt="{alt}">]({file})'
        elif "text/markdown" in forms:
            yield forms["text/markdown"]
        else:
            yield _fenced("output", forms.get("text/plain") or "".join(output.get("text", ())))


def write_page(notebook: pathlib.Path, folder: pathlib.Path) -> None:
    """Writes the page, its plots and a copy of the notebook to download."""
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    files = {notebook.name: notebook.read_bytes()}
    plots: dict[str, bytes] = {}
    blocks = [block for cell in cells for block in _blocks(cell, notebook.stem, plots)]
    blocks.append(f"[Download this notebook]({notebook.name}){{ .md-button download }}")
    files[f"{notebook.stem}.md"] = "\n\n".join(blocks).encode()
    folder.mkdir(exist_ok=True)
    for name, content in (files | plots).items():
        (folder / name).write_bytes(content)
