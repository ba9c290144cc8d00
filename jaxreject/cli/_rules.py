"""`jaxreject calibrate`, `evaluate` and `predict`: making a rule, checking it and using it."""

from typing import Any

import click

from jaxreject.cli import _options
from jaxreject.cli._process import echo

# Those that shape a multi-label loss's link.
_SPA = ("k_pos", "b_pos", "zeta_pos", "k_neg", "b_neg", "zeta_neg")
_ASY, _BETA = ("gamma_pos", "gamma_neg", "margin"), ("a", "b")
_OF_LOSS = {"gamma": "focal: the focusing exponent."} | {
    name: _options.METHOD_OPTIONS[name] for name in (*_SPA, *_ASY, *_BETA)
}

# 1 is bad input, and 2 a wrong command line.
_BROKEN = 3


@click.command(cls=_options.Command)
@click.argument("source", metavar="SCORES")
@click.option(
    "--out", required=True, metavar="RULE", help="The rule's JSON file. The report goes beside it."
)
@_options.goal_options
@click.option("--probabilities", is_flag=True, help="The scores are probabilities, not logits.")
@_options.scores_option
@_options.classes_option
@click.option(
    "--calibration",
    type=click.Choice(["auto", "temperature", "none"]),
    help="How to calibrate the scores. `auto` chooses by cross-validation among no calibration, "
    "temperature scaling, a temperature with class biases and, for two classes, a monotone map. "
    "[default: auto]",
)
@click.option(
    "--loss",
    metavar="NAME",
    help="Multi-label: the loss that the model was trained with, which sets the link function from "
    "scores to probabilities: bce, focal, spa, asy, or asl (asy as its original code trains it). "
    "[default: bce]",
)
@click.option(
    "--test-share", type=float, help="The share to hold out as a test set. [default: 0.3]"
)
@click.option("--seed", type=int, help="The random seed of the split. [default: 0]")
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
@_options.together(
    *(click.option(_options.flag(name), type=float, help=text) for name, text in _OF_LOSS.items())
)
def calibrate(source: str, out: str, **options: Any) -> None:
    """Calibrate a trained model's scores and fit a decision rule.

    SCORES is a .npz file or a table that holds the logits of a model from any framework, and the
    true classes, for examples that the model was not trained on. Choose one goal, such as --cost or
    --max-risk. Without a goal, multi-label scores become calibrated probabilities.
    """
    from jaxreject import workflows

    given = _options.keywords(options)
    given["loss_options"] = {name: given.pop(name) for name in _OF_LOSS if name in given}
    result = workflows.calibrate(source, out, on_message=echo, **given)
    _options.print_results(result.metrics, result.report)
    echo(f"Rule: {out}")


@click.command(cls=_options.Command)
@click.argument("model", metavar="RUN|RULE")
@click.argument("source", metavar="DATA")
@click.option("--out", metavar="REPORT", help="An HTML file to write the report to.")
@_options.scores_option
@_options.classes_option
@_options.read_options("numeric", "categorical", "text", "image_size", "time")
def evaluate(model: str, source: str, **options: Any) -> None:
    """Check on new labelled data whether a goal still holds.

    With a RUN from `train`, DATA has the same form as the training data. With a RULE from
    `calibrate`, DATA holds the model's scores and the true classes.

    The exit status is 3 if the goal is violated by more than chance can explain (the verdict is
    "broken"), and 0 if the verdict is "holds" or "unclear".
    """
    from jaxreject import workflows

    result = workflows.evaluate(model, source, on_message=echo, **_options.keywords(options))
    _options.print_results(result.metrics, result.report)
    if result.verdict == "broken":
        raise click.exceptions.Exit(_BROKEN)


@click.command(cls=_options.Command)
@click.argument("model", metavar="RUN|RULE")
@click.argument("source", metavar="DATA")
@click.option("--out", required=True, metavar="FILE", help="The CSV file to write.")
@click.option(
    "--cost",
    type=float,
    help="Decide at this rejection cost. It applies to ce, gce, defer and multi-label models, and "
    "to rules that were fitted for a cost.",
)
@click.option(
    "--keep", multiple=True, metavar="COLUMN...", help="Columns to copy to the output file."
)
@click.option(
    "--answer-outside", is_flag=True, help="Also predict for examples far from the training data."
)
@click.option(
    "--best-guess", is_flag=True, help="Add the predicted class, even for rejected examples."
)
@click.option("--class-probabilities", is_flag=True, help="Add the probability of each class.")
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
    """Write a CSV file with a prediction for each example in DATA.

    With a RUN from `train`, DATA has the same form as the training data, but needs no labels. For
    an image model it may also be one image or a folder of images. With a RULE from `calibrate`,
    DATA holds the model's scores.
    """
    from jaxreject import workflows

    given = _options.keywords(options)
    columns = workflows.predict(model, source, out, on_message=echo, **given)
    echo(f"Wrote {len(next(iter(columns.values()))):,} rows to {out}.")
    if options["skip_unreadable"] and (skipped := sum(map(bool, columns.get("skipped", ())))):
        echo(f"Warning: {skipped:,} are empty. The column `skipped` gives the reason.")
