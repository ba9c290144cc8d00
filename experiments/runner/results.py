"""The results files: one CSV for each kind of experiment, sorted, with one row for each key."""

import csv
import io
import pathlib
from collections.abc import Iterable
from typing import Any

import filelock

from experiments.runner.grid import Cell
from jaxreject import _storage

RESULTS = pathlib.Path(__file__).parents[1] / "results"

Row = dict[str, Any]

_KEY = ("config", "dataset", "recipe", "method", "options", "cost", "seed")


def _key(row: Row) -> tuple[str, ...]:
    return tuple(row.get(column, "") for column in _KEY)


def read_csv(path: pathlib.Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


class Results:
    def __init__(self, folder: pathlib.Path = RESULTS) -> None:
        self._folder = folder

    def rows(self, table: str) -> list[Row]:
        """Of two rows with one key, as a merge can leave them, the later counts."""
        path = self._folder / f"{table}.csv"
        return list({_key(row): row for row in read_csv(path)}.values()) if path.exists() else []

    def unfinished(self, cells: Iterable[Cell]) -> list[Cell]:
        cells = list(cells)
        done = {_key(row) for table in {c.table for c in cells} for row in self.rows(table)}
        return [cell for cell in cells if not done.issuperset(map(_key, cell.keys))]

    def record(self, table: str, rows: list[Row]) -> None:
        """Adds or replaces rows. Runners may share the folder, and may be killed at any time."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._folder / ".lock"):
            merged = {_key(row): row for row in (*self.rows(table), *rows)}
            text = io.StringIO()
            writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(merged[key] for key in sorted(merged))
            _storage.write_text(self._folder / f"{table}.csv", text.getvalue())
