"""Options and output that several commands share. None of it imports JAX."""

import pathlib
import re
from collections.abc import Callable
from typing import Any

import click

from jaxreject.cli._process import echo

Decorator = Callable[[Any], Any]

# The fields of `data.ReadOptions`: the name of each one's value, and its help. "..." repeats,
# and a switch has no value.
_READ = {
    "label": ("COLUMN...", "The label column; for multi-label data, a tag column or 0/1 columns."),
    "cost_column": ("COLUMN", "The column that holds a rejection cost for each example."),
    "expert": ("COLUMN...", "The columns with the predictions of experts to defer to."),
    "group": ("COLUMN", "The column of groups, such as patients, that no split may divide."),
    "time": ("COLUMN", "The column of times. The latest examples are held out, as a backtest."),
    "ignore": ("COLUMN...", "Columns to ignore, such as identifiers."),
    "columns": ("A,B,C", "The names of all columns, for a file with no header."),
    "numeric": ("COLUMN...", "Columns to read as numbers."),
    "categorical": ("COLUMN...", "Columns to read as categories."),
    "text": ("COLUMN...", "Columns to read as free text."),
    "tag_separator": ("TEXT", "The separator between the tags in the label column."),
    "class_names": ("FILE", "A file with one class name per line, for labels numbered from 0."),
    "delimiter": ("CHAR", "The character between cells, or the word `tab` or `space`."),
    "decimal": ("CHAR", "The decimal mark, for ambiguous numbers such as 1,234."),
    "date_order": ("ORDER", "The order of ambiguous dates: dmy, mdy or ymd; none for no dates."),
    "encoding": ("NAME", "The file's encoding. [default: Unicode, or else Windows-1252]"),
    "header_line": ("N", "The number of the line that holds the column names, from 1."),
    "sheet": ("NAME", "The sheet to read from an xlsx workbook."),
    "labels_xml": ("FILE", "Mulan's list of labels, if it is not beside the ARFF file."),
    "image_column": ("COLUMN", "The column that holds the paths of image files."),
    "image_size": ("N", "Resize images to N x N pixels. [default: their own size, up to 224]"),
    "skip_unreadable": ("", "Skip images that are missing or damaged."),
}
FOR_PICTURES = ("image_column", "image_size", "skip_unreadable")
METHOD_OPTIONS = {
    "gamma": "gce, tied, focal: the exponent of the loss. For gce it rises to 0.9 by default, and "
    "0.7 gives the paper's method.",
    "ce_share": "tied, sigmoid, cs: the proportion of cross entropy in the loss. For sigmoid and "
    "cs it falls from 1 to 0 by default, and 0 gives the paper's method.",
    "k_pos": "spa: the steepness of the loss on positives.",
    "b_pos": "spa: the score at which the loss on positives bends.",
    "zeta_pos": "spa: the divisor of the loss on positives.",
    "k_neg": "spa: the steepness of the loss on negatives.",
    "b_neg": "spa: the score at which the loss on negatives bends.",
    "zeta_neg": "spa: the divisor of the loss on negatives.",
    "gamma_pos": "asy, asl: the focusing exponent for positives.",
    "gamma_neg": "asy, asl: the focusing exponent for negatives.",
    "margin": "asy, asl: the probability below which a negative has no loss.",
    "a": "beta: the parameter a of the weight function p^(a-1) (1-p)^(b-1).",
    "b": "beta: the parameter b of that weight function.",
    "pair_weight": "Multi-label: the weight of the label pair regulariser. [default: 0]",
}


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def read_options(*without: str) -> Decorator:
    return together(
        *(
            click.option(
                flag(name),
                metavar=value or None,
                help=text,
                multiple=value.endswith("..."),
                type={"N": int, "": bool}.get(value, str),
                is_flag=None if value else True,  # With False, Click would let the value be absent.
            )
            for name, (value, text) in _READ.items()
            if name not in without
        )
    )


goal_options = together(
    click.option(
        "--cost",
        type=float,
        help="Goal: the least 0-1-c risk at this rejection cost; a mistake costs 1.",
    ),
    click.option(
        "--max-risk", type=float, help="Goal: guarantee this error rate on accepted examples."
    ),
    click.option(
        "--delta",
        type=float,
        help="The chance that the --max-risk guarantee fails. [default: 0.05]",
    ),
    click.option(
        "--per-class",
        type=click.Choice(["answers", "misses"]),
        help="Apply --max-risk to every class. `answers` bounds the error rate among the examples "
        "predicted as the class, and `misses` the share of its examples predicted as another "
        "class.",
    ),
    click.option("--coverage", type=float, help="Goal: accept this share of the examples."),
    click.option(
        "--cost-table",
        metavar="FILE",
        help="Goal: minimise the expected cost under a CSV cost matrix, with a row for each true "
        "class and a column for each action.",
    ),
    click.option("--fee", type=float, help="With --expert: the cost of deferring. [default: 0]"),
    click.option(
        "--sets",
        type=float,
        help="Goal: conformal prediction sets that contain the true class with this probability.",
    ),
    click.option("--class-sets", type=float, help="Goal: like --sets, but within every class."),
    click.option(
        "--max-miss-rate",
        type=float,
        help="Goal for multi-label data: miss at most this share of the true labels on average.",
    ),
)
classes_option = click.option(
    "--classes",
    multiple=True,
    metavar="LABEL...",
    help="The class of each score, in the order of the scores.",
)
scores_option = click.option(
    "--scores", multiple=True, metavar="COLUMN...", help="The columns or .npz array of scores."
)


def keywords(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, with those on reading gathered under `read`."""
    from jaxreject.data import ReadOptions

    given = {name: value for name, value in options.items() if value not in (None, ())}
    read = ReadOptions(**{name: given.pop(name) for name in _READ if name in given})
    return {**given, "read": read}


def print_results(results: dict[str, Any], report: pathlib.Path | None) -> None:
    from jaxreject import reports

    reports.print_parts(reports.headline(results))
    if report is not None:
        echo(f"Report: {report}")


class Command(click.Command):
    """Lets a repeatable option take several values in a row, as in `--label a b c`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        repeatable = {name for param in self.params if param.multiple for name in param.opts}
        missing = sum(isinstance(param, click.Argument) for param in self.params)
        flags = {n for p in self.get_params(ctx) if getattr(p, "is_flag", False) for n in p.opts}
        valued = {n for p in self.params if isinstance(p, click.Option) for n in p.opts} - flags
        spelled_out: list[str] = []
        last, awaited = "", False
        for arg in args:
            name, equals, value = arg.partition("=")
            if awaited and (not arg or name in valued | flags):
                break
            if awaited:
                awaited = False
            elif arg.startswith("-") and not (last in repeatable and re.match(r"-\d", arg)):
                last, awaited = name, name in valued and not value
                if awaited and equals:
                    break
            elif missing:
                last, missing = "", missing - 1
            elif last in repeatable:
                spelled_out.append(last)
            spelled_out.append(arg)
        # Click would take the next option for the value.
        if awaited:
            raise click.UsageError(f"{last} needs a value. Give one, or leave it out.", ctx)
        return super().parse_args(ctx, spelled_out)
