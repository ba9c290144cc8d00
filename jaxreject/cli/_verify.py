"""`jaxreject verify`."""

import io
import pathlib
from typing import TYPE_CHECKING

import click

from jaxreject import _storage
from jaxreject._errors import InputError, check_choice

if TYPE_CHECKING:
    from jaxreject.verify import Consistency, Properness


def _plot_format(path: pathlib.Path) -> str:
    return path.suffix[1:].lower() or "png"


def _is_a_plot(path: pathlib.Path) -> bool:
    return b"Matplotlib" in path.read_bytes()  # It names itself in each of the three formats.


def _check_plot(path: pathlib.Path) -> None:
    check_choice("plot format", _plot_format(path), ("png", "pdf", "svg"))
    _storage.check_replaceable(path, writer="verify", wrote=_is_a_plot, flag="--plot")


def _save_plot(result: "Properness | Consistency", path: pathlib.Path) -> None:
    from jaxreject import reports
    from jaxreject.verify import Properness

    if isinstance(result, Properness):
        figure = reports.properness_curves(result)
    else:
        figure = reports.consistency_gaps(result)
    content = io.BytesIO()
    figure.savefig(content, format=_plot_format(path))
    _storage.write_files({path: content.getvalue()})


@click.command()
@click.argument("loss")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="A keyword of the loss, such as gamma=0.5 or margin_loss=hinge. May be repeated.",
)
@click.option(
    "--probability",
    metavar="FILE.py:FUNCTION",
    help="The map by which a binary loss's scores are read. [default: the sigmoid]",
)
@click.option(
    "--num-classes",
    type=click.IntRange(min=2),
    default=4,
    help="A multi-class loss's outputs, counting the reject output. [default: 4]",
)
@click.option("--plot", metavar="FILE", help="Save a plot, as .png, .pdf or .svg.")
def verify(
    loss: str,
    assignments: tuple[str, ...],
    probability: str | None,
    num_classes: int,
    plot: str | None,
) -> None:
    """Check whether a loss is proper, or consistent for rejection.

    LOSS is `file.py:function`, a function of jaxreject.losses, or a method: gce, sigmoid, defer,
    ce, cs, spa, asy, focal or bce. `all` prints a table of the built-in losses.
    """
    from jaxreject.verify import findings, reading_from_file, subject_named, verdict_table

    if loss == "all":
        if assignments or probability or plot:
            raise InputError("`all` takes only --num-classes. Name one loss to use the others.")
        for line in verdict_table(num_classes):
            click.echo(line)
        return
    if plot:
        _check_plot(pathlib.Path(plot))
    subject = subject_named(loss, dict(item.partition("=")[::2] for item in assignments))
    found = findings(subject, reading_from_file(probability) if probability else None, num_classes)
    if subject.remark:
        click.echo(f"{click.wrap_text(subject.remark, 100)}\n")
    for finding in found:
        lines = [*str(finding.result).splitlines(), "" if len(found) > 1 else finding.advice]
        click.echo("\n  ".join([f"{subject.name}, {finding.heading}", *filter(None, lines)]))
    if plot:
        _save_plot(found[-1].result, pathlib.Path(plot))
        click.echo(f"Plot: {plot}")
