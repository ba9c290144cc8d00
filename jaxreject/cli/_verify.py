"""`jaxreject verify`."""

import io
import pathlib
from collections.abc import Sequence
from typing import Any

import click

from jaxreject import _storage
from jaxreject._errors import InputError, check_choice
from jaxreject.cli._process import echo

_PROBLEM_OF = {
    "--classification": "classification",
    "--cost": "rejection",
    "--experts": "deferral",
    "--fee": "deferral",
    "--cost-table": "table",
}


def _plot_format(path: pathlib.Path) -> str:
    return path.suffix[1:].lower() or "png"


def _check_plot(path: pathlib.Path) -> None:
    check_choice("plot format", _plot_format(path), ("png", "pdf", "svg"))
    # PDF and SVG files hold the time of their making, so none equals an earlier one.
    _storage.check_replaceable([path], "verify", may_equal=lambda _: _plot_format(path) == "png")


def _save_plot(results: Sequence[Any], path: pathlib.Path) -> None:
    from jaxreject import reports
    from jaxreject.verify import MulticlassProperness, MultilabelProperness, Properness

    result = [x for x in results if not isinstance(x, MulticlassProperness)][-1]
    if isinstance(result, MultilabelProperness):
        if not result.by_label:
            raise InputError("A loss that couples labels has no curves to draw. Leave out --plot.")
        result = result.by_label[getattr(result.witness, "label", 0)]
    if isinstance(result, Properness):
        figure = reports.properness_curves(result)
    else:
        figure = reports.consistency_gaps(result)
    content = io.BytesIO()
    figure.savefig(content, format=_plot_format(path))
    _storage.write_outputs({path: content.getvalue()}, "verify")


def _check_flags(flags: list[str], probability: str | None) -> None:
    problems = {_PROBLEM_OF[flag]: flag for flag in flags if flag in _PROBLEM_OF}
    if len(problems) > 1:
        raise InputError(f"{' and '.join(problems.values())} specify different problems. Give one.")
    if probability and "deferral" in problems:
        raise InputError(
            "--probability gives class probabilities, but a deferral loss's labels are not "
            f"classes. Leave out either --probability or {problems['deferral']}."
        )
    if "--num-labels" in flags and (others := [x for x in flags if x != "--num-labels"]):
        raise InputError(
            f"--num-labels is for multi-label losses. Leave out either it or {others[0]}."
        )
    if "--cost-table" in flags and "--num-classes" in flags:
        raise InputError("The table's rows are the classes. Leave out --num-classes.")
    if "--num-outputs" in flags and "--decode" not in flags:
        raise InputError("--num-outputs needs --decode, to say how those outputs give an action.")


@click.command()
@click.argument("loss")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Set a keyword argument of the loss, such as gamma=0.5, margin_loss=hinge or "
    "weight=FILE.py:FUNCTION. May be repeated.",
)
@click.option(
    "--probability",
    metavar="FILE.py:FUNCTION",
    help="The function that maps scores to probabilities. [default: the sigmoid or the softmax]",
)
@click.option(
    "--num-classes",
    type=click.IntRange(min=2),
    help="The number of outputs of a multi-class loss, including those that reject or defer. "
    "[default: 4, and 1 more for each expert after the first]",
)
@click.option(
    "--num-labels",
    type=click.IntRange(min=1),
    metavar="L",
    help="The number of labels, for a multi-label loss that couples labels, treats them "
    "differently or sums over them.",
)
@click.option("--classification", is_flag=True, help="Check consistency for classification.")
@click.option("--cost", type=float, metavar="C", help="Check consistency for rejection at cost C.")
@click.option(
    "--experts", type=click.IntRange(min=1), metavar="J", help="Check consistency with J experts."
)
@click.option("--fee", type=float, metavar="F", help="The cost of deferring. [default: 0]")
@click.option(
    "--cost-table",
    metavar="FILE",
    help="Check consistency for a CSV cost matrix, with a row for each true class and a column for "
    "each action.",
)
@click.option(
    "--decode",
    metavar="FILE.py:FUNCTION",
    help="The rule that maps multi-class logits to actions. [default: the argmax]",
)
@click.option(
    "--num-outputs",
    type=click.IntRange(min=1),
    help="With --decode, the number of logits, if there is not one for each action.",
)
@click.option("--plot", metavar="FILE", help="Save a plot, as .png, .pdf or .svg.")
def verify(
    loss: str,
    assignments: tuple[str, ...],
    probability: str | None,
    plot: str | None,
    **problem: Any,
) -> None:
    """Check whether a loss is proper, and whether it is consistent.

    A loss is proper if minimising it gives the true probabilities, and consistent for a decision
    problem if minimising it gives the action of least expected cost.

    LOSS is `file.py:function`, a function of jaxreject.losses, or a method, such as gce, cs, spa or
    softmax_deferral. `all` prints a table of the built-in losses.

    Unless an option specifies the problem, a loss with a `cost` keyword is checked for
    classification with rejection, a loss with `experts` for learning to defer, and any other
    multi-class loss for ordinary classification.
    """
    from jaxreject.cli._verify_problems import Flags, findings, read_table, verdict_table
    from jaxreject.cli._verify_subjects import from_file, subject_named

    given = [name for name, value in problem.items() if value is not None and value is not False]
    flags = [f"--{name.replace('_', '-')}" for name in given]
    if loss == "all":
        if assignments or probability or plot or set(flags) - {"--num-classes"}:
            raise InputError("`all` takes only --num-classes. Name one loss to use the others.")
        for line in verdict_table(problem["num_classes"]):
            echo(line)
        return
    _check_flags(flags, probability)
    if plot:
        _check_plot(pathlib.Path(plot))
    subject = subject_named(loss, dict(item.partition("=")[::2] for item in assignments))
    link = from_file(probability) if probability else None
    for name, read in (("cost_table", read_table), ("decode", from_file)):
        problem[name] = read(problem[name]) if name in given else None
    found = findings(subject, link, Flags(**problem))
    if subject.remark:
        echo(f"{click.wrap_text(subject.remark, 100)}\n")
    for finding in found:
        lines = [*str(finding.result).splitlines(), finding.advice]
        echo("\n  ".join([f"{subject.name}, {finding.heading}", *filter(None, lines)]))
    if plot:
        _save_plot([finding.result for finding in found], pathlib.Path(plot))
        echo(f"Plot: {plot}")
