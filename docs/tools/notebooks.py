"""A MkDocs hook that makes a page of each notebook, from its stored outputs. Nothing is run."""

import base64
import html
import json
import pathlib
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_NOTEBOOKS = sorted((pathlib.Path(__file__).parents[2] / "colabs").glob("*.ipynb"))


def _fenced(language: str, text: str) -> str:
    return f"````{language}\n{text.rstrip()}\n````"


def _blocks(cell: dict[str, Any], name: str, plots: dict[str, bytes]) -> Iterator[str]:
    """A cell as Markdown. Its pictures are added to `plots`."""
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


def on_config(config: MkDocsConfig) -> None:
    """Fills the navigation's empty list of tutorials."""
    for part in config.nav or ():
        for entry in next(iter(part.values())):
            if entry == {"Tutorials": []}:
                entry["Tutorials"] = [f"colabs/{path.stem}.md" for path in _NOTEBOOKS]


def on_files(files: Files, config: MkDocsConfig) -> None:
    for path in _NOTEBOOKS:
        cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
        plots: dict[str, bytes] = {}
        blocks = [block for cell in cells for block in _blocks(cell, path.stem, plots)]
        blocks.append(f"[Download this notebook]({path.name}){{ .md-button download }}")
        contents = {f"{path.stem}.md": "\n\n".join(blocks), path.name: path.read_bytes(), **plots}
        for name, content in contents.items():
            files.append(File.generated(config, f"colabs/{name}", content=content))


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """A page links to a notebook's file, which suits a reader of the repository."""
    return re.sub(r"\]\(\.\./(colabs/\w+)\.ipynb", r"](\1.md", markdown)
