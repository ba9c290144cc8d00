"""The command line."""

import pathlib

import click

from experiments.actions import learnt, per_label, trained
from experiments.runner.results import RESULTS, Results
from jaxreject.cli import explaining_failures, keep_freed_memory

_FOLDER = click.Path(file_okay=False, path_type=pathlib.Path)
_PARTS = click.Choice(["cifar10h", "galaxy_zoo", "cifar10n", "per_label"])


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, required=True, type=_PARTS)
@click.option("--data-dir", type=_FOLDER, default="data", help="It has a folder for each set.")
@click.option(
    "--images",
    type=_FOLDER,
    default="data/cifar10_by_index",
    help="For cifar10n: CIFAR-10's training images, as INDEX_CLASS.png.",
)
@click.option("--runs", type=_FOLDER, default="runs/actions", help="For models and features.")
@click.option("--results", type=_FOLDER, default=RESULTS, show_default="experiments/results")
def main(
    parts: tuple[str, ...],
    data_dir: pathlib.Path,
    images: pathlib.Path,
    runs: pathlib.Path,
    results: pathlib.Path,
) -> None:
    """Measure each part, and replace its rows in deferral.csv or per_label.csv."""
    keep_freed_memory()
    work = {
        "cifar10h": ("deferral", trained.cifar10h(data_dir / "cifar10h")),
        "galaxy_zoo": ("deferral", trained.galaxy_zoo(data_dir / "galaxy_zoo")),
        "cifar10n": ("deferral", learnt.cifar10n(data_dir / "cifar10n", images, runs)),
        "per_label": ("per_label", per_label.text_sets(data_dir, runs)),
    }
    with explaining_failures():
        for table, batches in map(work.__getitem__, parts):
            for rows in batches:
                Results(results).record(table, rows)
                click.echo(", ".join(rows[-1].values()))


if __name__ == "__main__":
    main()
