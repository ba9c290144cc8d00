"""Rewrites what stands between `<!-- table NAME -->` and `<!-- end -->` in the docs."""

import argparse
import pathlib
import re
from collections.abc import Mapping

from experiments.report import tables
from experiments.runner.results import Results
from jaxreject import _storage

DOCS = pathlib.Path(__file__).parents[2] / "docs"

_MARKED = re.compile(r"(<!-- table (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def filled(page: str, by_name: Mapping[str, str]) -> str:
    return _MARKED.sub(lambda match: f"{match[1]}\n{by_name[match[2]]}\n\n{match[3]}", page)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    by_name = tables.all_tables(Results())
    for path in DOCS.glob("*.md"):
        if (page := path.read_text("utf-8")) != (rewritten := filled(page, by_name)):
            _storage.write_text(path, rewritten)
            print(f"Rewrote {path.name}.")


if __name__ == "__main__":
    main()
