"""The command line."""

import itertools
import pathlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import click

from experiments.runner.results import RESULTS, Results, Row
from experiments.tied import calibration, risks, sets
from experiments.tied.sweep import MODELS
from jaxreject.cli import explaining_failures, keep_freed_memory

_FOLDER = click.Path(file_okay=False, path_type=pathlib.Path)


class _Study(NamedTuple):
    table: str
    rows: Callable[[sets.Parts, str, int, float], Iterator[Row]]
    datasets: tuple[str, ...]
    models: tuple[str, ...]


_STUDIES = {
    "risks": _Study("tied", risks.rows, sets.NAMES, tuple(MODELS)),
    "links": _Study("links", calibration.rows, (sets.IMAGES, "letter", "satimage"), ("mlp128",)),
}


@click.command(context_settings={"show_default": True})
@click.argument("name", type=click.Choice(list(_STUDIES)))
@click.option("--dataset", multiple=True, type=click.Choice(sets.NAMES), help="It may be repeated.")
@click.option("--model", multiple=True, type=click.Choice(list(MODELS)), help="So may this.")
@click.option("--seeds", type=click.IntRange(1), default=5, help="How many.")
@click.option("--data-dir", type=_FOLDER, default="data", help="It has the folder `tables`.")
@click.option("--results", type=_FOLDER, default=RESULTS, show_default="experiments/results")
def main(
    name: str,
    dataset: tuple[str, ...],
    model: tuple[str, ...],
    seeds: int,
    data_dir: pathlib.Path,
    results: pathlib.Path,
) -> None:
    """Train what has no rows yet: `risks` in tied.csv, and `links` in links.csv."""
    keep_freed_memory()
    study, store = _STUDIES[name], Results(results)
    done = {(row["dataset"], row["recipe"], int(row["seed"])) for row in store.rows(study.table)}
    cells = itertools.product(dataset or study.datasets, model or study.models, range(seeds))
    with explaining_failures():
        for source, network, seed in itertools.filterfalse(done.__contains__, cells):
            cost = 0.1 if source == sets.IMAGES else 0.2
            key = {"dataset": source, "recipe": network, "cost": str(cost), "seed": str(seed)}
            rows = study.rows(sets.parts(source, data_dir, seed), network, seed, cost)
            store.record(study.table, [key | row for row in rows])
            click.echo(f"{source}, {network}, seed {seed}")


if __name__ == "__main__":
    main()
