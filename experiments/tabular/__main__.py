"""The command line."""

import pathlib

import click
import numpy as np

from experiments.runner.results import RESULTS, Results, Row
from experiments.tabular import contenders, sets
from jaxreject import decisions, metrics
from jaxreject.cli import explaining_failures, keep_freed_memory

COSTS = (0.1, 0.2)

_FOLDER = click.Path(file_okay=False, path_type=pathlib.Path)
_SETS = [*sets.TABLES, sets.TEXT]
_METHODS = sorted(contenders.FOR_TABLES | contenders.FOR_TEXT)


def _rows(probabilities: np.ndarray, labels: np.ndarray, key: Row) -> list[Row]:
    accuracy, rows = f"{np.mean(probabilities.argmax(1) == labels):.6g}", []
    for cost in COSTS:
        risk = metrics.zero_one_c(decisions.chow(probabilities, cost=cost), labels, cost=cost)
        rows.append(key | {"cost": f"{cost:g}", "zero_one_c": f"{risk:.6g}", "accuracy": accuracy})
    return rows


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(_SETS))
@click.option("--method", "methods", multiple=True, type=click.Choice(_METHODS), default=_METHODS)
@click.option("--data-dir", type=_FOLDER, default="data", help="It has tables/ and banking77/.")
@click.option("--results", type=_FOLDER, default=RESULTS, show_default="experiments/results")
def main(
    names: tuple[str, ...], methods: tuple[str, ...], data_dir: pathlib.Path, results: pathlib.Path
) -> None:
    """Measure what tabular.csv lacks of these sets, by default all."""
    keep_freed_memory()
    stored = Results(results)
    done = {(row["dataset"], row["method"], row["seed"]) for row in stored.rows("tabular")}
    with explaining_failures():
        for name in names or _SETS:
            field = contenders.FOR_TEXT if name == sets.TEXT else contenders.FOR_TABLES
            for seed in sets.seeds(name):
                for method in (m for m in methods if m in field):
                    key = {"dataset": name, "method": method, "seed": str(seed)}
                    if tuple(key.values()) not in done:
                        splits = sets.split(name, data_dir, seed)
                        rows = _rows(field[method](splits, seed), splits.test.labels, key)
                        stored.record("tabular", rows)
                        click.echo(", ".join(rows[0].values()))


if __name__ == "__main__":
    main()
