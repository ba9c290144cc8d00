"""`jaxreject train`."""

from typing import Any

import click

_FROM_DATA = "[default: chosen from the data]"


@click.command()
@click.argument("data")
@click.option("--out", required=True, metavar="RUN", help="The folder for the model and report.")
@click.option(
    "--cost", type=float, help="The cost of abstaining, where a mistake costs 1. [default: 0.1]"
)
@click.option("--method", metavar="NAME", help="gce, sigmoid, defer, cs or ce. [default: gce]")
@click.option("--model", metavar="NAME", help="cnn or mlp. [default: cnn for images]")
@click.option("--epochs", type=int, help=f"Passes over the training data. {_FROM_DATA}")
@click.option("--batch-size", type=int, help=f"The batch that all devices share. {_FROM_DATA}")
@click.option("--learning-rate", type=float, help=f"AdamW's peak rate. {_FROM_DATA}")
@click.option("--weight-decay", type=float, help="AdamW's weight decay. [default: 0.05]")
@click.option(
    "--validation-share",
    type=float,
    help="The share of the training part to hold out; it may be 0. [default: 0.1]",
)
@click.option(
    "--test-share",
    type=float,
    help="The share to test on, where DATA has no test split. [default: 0.2]",
)
@click.option(
    "--keep",
    type=click.Choice(["best", "last"]),
    help="The epoch to keep: the best on validation data, or the last. [default: best]",
)
@click.option("--seed", type=int, help="Sets the split, the weights and the order. [default: 0]")
def train(data: str, out: str, **options: Any) -> None:
    """Train a classifier with a reject option, and report on it.

    DATA is `digits`, a TFDS name such as `fashion_mnist`, or a folder of IDX files.
    """
    import rich.console

    from jaxreject import workflows
    from jaxreject.cli._progress import show_progress
    from jaxreject.reports._tables import results_table

    given = {name: value for name, value in options.items() if value is not None}
    config = workflows.TrainConfig(data, **given)
    with show_progress() as on_progress:
        run = workflows.train(config, out, on_progress=on_progress)
    rich.console.Console().print(results_table(vars(run.config), run.metrics))
    if run.metrics["test"]["accepted_error"] is None:
        click.echo(
            "The model rejects everything. Try a higher --cost, more --epochs or --method ce."
        )
    click.echo(f"Report: {run.path / 'report.html'}")
