"""Builds the manual into site/. Run it as `make docs`.

Zensical reads one folder and has no hooks, so the pages, the notebooks and the changelog are first
assembled in build/docs.
"""

import importlib.metadata
import os
import pathlib
import re
import shutil
import subprocess
import sys
import urllib.parse

import notebooks

ROOT = pathlib.Path(__file__).resolve().parents[2]
PAGES = ROOT / "build/docs"
SITE = ROOT / "site"


def assemble() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs", PAGES, ignore=shutil.ignore_patterns("tools"))
    # Links in the sources suit a reader of the repository, so those that leave docs/ are moved.
    for page in PAGES.rglob("*.md"):
        text = re.sub(r"\.\./(colabs/\w+)\.ipynb", r"\1.md", page.read_text("utf-8"))
        page.write_text(text.replace("../CHANGELOG.md", "changelog.md"), "utf-8")
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    (PAGES / "changelog.md").write_text(changelog.replace("](docs/", "]("), "utf-8")
    for notebook in (ROOT / "colabs").glob("*.ipynb"):
        notebooks.write_page(notebook, PAGES / "colabs")
    # Browsers lay out MathML by a font's own tables, and not every system has such a font.
    font = "ziamath/fonts/STIXTwoMath-Regular.ttf"
    shutil.copy(importlib.metadata.distribution("ziamath").locate_file(font), PAGES / "assets")


def run_zensical() -> int:
    # Zensical imports the Markdown extensions beside this file, and the reference the library.
    path = os.pathsep.join([str(ROOT / "docs/tools"), str(ROOT)])
    command = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    return subprocess.call(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": path})


def link_faults() -> list[str]:
    """Zensical checks neither the navigation nor links in docstrings or to files such as code."""
    pages = {page: page.read_text("utf-8") for page in sorted(SITE.rglob("*.html"))}
    pages.pop(SITE / "404.html")  # Its links are for a server.
    faults = {}
    for page, text in pages.items():
        name = page.relative_to(SITE)
        if "md-nav__link--active" not in text:
            faults[page, None] = f"{name} is not in the navigation in zensical.toml"
        for link in re.findall(r'<\w[^<>]* (?:href|src)="([^":]+)"', text):
            path, anchor = urllib.parse.urldefrag(link)
            target = (page.parent / urllib.parse.unquote(path)).resolve() if path else page
            if not target.exists() or (anchor and f'id="{anchor}"' not in pages.get(target, "")):
                faults.setdefault((target, anchor), f"{name} has a broken link to {link}")
    return list(faults.values())


if __name__ == "__main__":
    assemble()
    sys.exit(run_zensical() or "\n".join(link_faults()) or 0)
