"""`jaxreject evaluate`."""

from typing import Any

import click

from jaxreject.cli import _options
from jaxreject.cli._failures import echo

# 1 is bad input, and 2 a wrong command line.
_BROKEN = 3


@click.command(cls=_options.Command)
@click.argument("model", metavar="RUN|RULE")
@click.argument("source", metavar="DATA")
@click.option("--out", metavar="REPORT", help="An HTML file to write the report to.")
@_options.scores_option
@_options.classes_option
@_options.read_options("numeric", "categorical", "text", "image_size", "time")
def evaluate(model: str, source: str, **options: Any) -> None:
    """Check on new labelled rows whether a goal still holds.

    With a RUN from `train`, DATA is like its training data. With a RULE from `calibrate`, it holds
    the model's scores and the true classes.

    The exit status is 3 if the goal is broken beyond what chance explains, and else 0.
    """
    from jaxreject import workflows

    result = workflows.evaluate(model, source, on_message=echo, **_options.keywords(options))
    _options.print_results(result.metrics, result.report)
    if result.verdict == "broken":
        raise click.exceptions.Exit(_BROKEN)
