"""The runner's command line."""

import pathlib
import re
import shutil
import tempfile
from typing import Any

import click

from experiments.benchmarks._timing import describe_machine
from experiments.runner import estimate, grid, measure, sources, tiny
from experiments.runner.results import RESULTS, Results
from jaxreject import InputError
from jaxreject.cli import explaining_failures, keep_freed_memory

_FILTERS = ("dataset", "recipe", "method", "options", "cost", "seed")
_FOLDER = click.Path(file_okay=False, path_type=pathlib.Path)


def _spelled_alike(text: str) -> str:
    return re.sub(r"(\.\d+?)0+\b", r"\1", text)  # 0.10 is 0.1.


def _selected(cells: list[grid.Cell], filters: dict[str, Any], shard: str) -> list[grid.Cell]:
    for column, values in filters.items():
        wanted = set(map(_spelled_alike, values))
        present = {key.get(column, "") for cell in cells for key in cell.keys}
        if missing := wanted - present:
            known = ", ".join(map(repr, sorted(present)))
            raise InputError(f"No such cell has --{column} {missing.pop()}. They have: {known}.")
        cells = [c for c in cells if not wanted or wanted & {k.get(column, "") for k in c.keys}]
    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard must be I/N, with I from 1 to N; got {shard!r}.")
    return cells[int(match[1]) - 1 :: int(match[2])]


def _filters(command: Any) -> Any:
    for column in reversed(_FILTERS):
        text = f"Only the cells with this `{column}`. It may be repeated."
        command = click.option(f"--{column}", multiple=True, help=text)(command)
    return command


@click.command(context_settings={"show_default": True})
@click.argument("configs", nargs=-1, required=True, metavar="CONFIG...")
@_filters
@click.option("--shard", default="1/1", metavar="I/N", help="Every Nth cell, for machine I of N.")
@click.option("--again", is_flag=True, help="Train finished cells anew, and replace their rows.")
@click.option("--dry-run", is_flag=True, help="Only list the cells and estimate their time.")
@click.option("--tiny", "is_tiny", is_flag=True, help="Try a few shrunk cells, and keep nothing.")
@click.option("--data-dir", type=_FOLDER, default="data", help="See experiments/datasets.toml.")
@click.option("--runs", type=_FOLDER, default="runs/experiments", help="Where cells are trained.")
@click.option("--results", type=_FOLDER, default=RESULTS, show_default="experiments/results")
def main(
    configs: tuple[str, ...],
    shard: str,
    again: bool,
    dry_run: bool,
    is_tiny: bool,
    data_dir: pathlib.Path,
    runs: pathlib.Path,
    results: pathlib.Path,
    **filters: Any,
) -> None:
    """Train the unfinished cells of each CONFIG: a name in experiments/configs, or a TOML file."""
    keep_freed_memory()
    with explaining_failures(), tempfile.TemporaryDirectory() as scratch:
        cells = _selected([cell for name in configs for cell in grid.cells(name)], filters, shard)
        if is_tiny:
            cells, runs, results = tiny.sample(cells), pathlib.Path(scratch), pathlib.Path(scratch)
        store, hardware = Results(results), describe_machine(["jax"])
        remaining = cells if again else store.unfinished(cells)
        time = estimate.in_words(estimate.seconds(remaining, store, hardware))
        click.echo(f"{len(remaining)} of {len(cells)} cells to run: about {time} on {hardware}.")
        for number, cell in enumerate(remaining, 1):
            click.echo(f"[{number}/{len(remaining)}] {cell.name}")
            if dry_run:
                continue
            location = (
                tiny.made_up_data(cell, runs) if is_tiny else sources.locate(cell.dataset, data_dir)
            )
            if again and not store.unfinished([cell]):
                shutil.rmtree(runs / cell.name, ignore_errors=True)
            rows = measure.measure(cell, location, runs)
            store.record(cell.table, [row | {"hardware": hardware} for row in rows])
            headline = "zero_one_c" if cell.costs else "map_labels"
            click.echo(f"    {headline}: {', '.join(row[headline] for row in rows)}")


if __name__ == "__main__":
    main()
