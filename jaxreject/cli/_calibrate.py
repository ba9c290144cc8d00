"""`jaxreject calibrate`."""

from typing import Any

import click

from jaxreject.cli import _options


@click.command(cls=_options.Command)
@click.argument("source", metavar="SCORES")
@click.option(
    "--out", required=True, metavar="RULE", help="The rule's JSON file; its report goes beside it."
)
@_options.goal_options
@click.option("--probabilities", is_flag=True, help="The scores are probabilities, not logits.")
@_options.scores_option
@click.option(
    "--classes",
    multiple=True,
    metavar="LABEL...",
    help="The label that each score is for, in the scores' order.",
)
@click.option(
    "--test-share", type=float, help="The share kept from the fit, to test on. [default: 0.3]"
)
@click.option("--seed", type=int, help="Chooses those rows. [default: 0]")
@_options.read_options(
    "numeric",
    "categorical",
    "text",
    "tag_separator",
    "class_names",
    "labels_xml",
    "date_order",
    *_options.FOR_PICTURES,
)
def calibrate(source: str, out: str, **options: Any) -> None:
    """Give a trained model a reject option, from its held-out scores.

    SCORES is a .npz file or a table with any framework's logits and the true classes.
    """
    from jaxreject import workflows

    result = workflows.calibrate(source, out, on_message=click.echo, **_options.keywords(options))
    _options.print_results(result.metrics, result.report)
    click.echo(f"Rule: {out}")
