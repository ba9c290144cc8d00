"""`jaxreject predict`."""

from typing import Any

import click

from jaxreject.cli import _options
from jaxreject.cli._failures import echo


@click.command(cls=_options.Command)
@click.argument("model", metavar="RUN|RULE")
@click.argument("source", metavar="DATA")
@click.option("--out", required=True, metavar="FILE", help="The CSV file to write.")
@click.option(
    "--cost",
    type=float,
    help="Move a ce, gce, defer or multi-label model, or a cost rule, to this cost.",
)
@click.option(
    "--keep", multiple=True, metavar="COLUMN...", help="Columns to copy, such as identifiers."
)
@click.option(
    "--answer-outside", is_flag=True, help="Also answer rows far outside the training data."
)
@click.option("--best-guess", is_flag=True, help="Add the model's answer, also where it abstains.")
@click.option("--class-probabilities", is_flag=True, help="Add each class's probability.")
@_options.scores_option
@_options.read_options(
    "label",
    "expert",
    "group",
    "time",
    "numeric",
    "categorical",
    "text",
    "tag_separator",
    "class_names",
    "image_size",
)
def predict(model: str, source: str, out: str, **options: Any) -> None:
    """Write one row of predictions for each row of DATA.

    With a RUN from `train`, DATA is like its training data; labels are not needed. For a model of
    pictures it may be one picture, or any folder of them. With a RULE from `calibrate`, DATA holds
    the model's scores.
    """
    from jaxreject import workflows

    given = _options.keywords(options)
    columns = workflows.predict(model, source, out, on_message=echo, **given)
    echo(f"Wrote {len(next(iter(columns.values()))):,} rows to {out}.")
    if options["skip_unreadable"] and (skipped := sum(map(bool, columns.get("skipped", ())))):
        echo(f"Warning: {skipped:,} are empty. The column `skipped` says why.")
