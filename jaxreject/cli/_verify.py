"""`jaxreject verify`."""

import functools
import inspect
import pathlib
import runpy
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click

from jaxreject._errors import InputError, check_choice

Function = Callable[..., Any]

_METHODS = {
    "gce": "generalized_cross_entropy",
    "sigmoid": "pairwise_sigmoid",
    "defer": "cross_entropy",
    "ce": "cross_entropy",
    "cs": "cost_sensitive",
    "spa": "spa",
    "asy": "asymmetric",
    "focal": "binary_focal",
    "bce": "binary_cross_entropy",
}
_MARGIN_LOSSES = ("logistic", "sigmoid", "hinge", "squared_hinge", "exponential")
_NO_LOSS_OF_ITS_OWN = "label_pair_regularizer"


class _Subject(NamedTuple):
    """A function to verify, and what the reader should know of it."""

    name: str
    loss: Function
    own_link: tuple[str, Function] | None = None
    margin_only: bool = False
    remark: str = ""


def _from_file(spec: str) -> Function:
    file, _, name = spec.rpartition(":")
    path = pathlib.Path(file)
    if not path.is_file():
        raise InputError(f"There is no file {file!r}. Name a function as `file.py:function`.")
    sys.path.insert(0, str(path.resolve().parent))  # As Python does, for the file's own imports.
    try:
        names = runpy.run_path(file, run_name=f"_verified_{path.stem}")
    except Exception as error:
        raise InputError(f"Running {file} raised {type(error).__name__}: {error}") from error
    finally:
        sys.path.pop(0)
    functions = [key for key, value in names.items() if callable(value) and key[:2] != "__"]
    if not functions:
        raise InputError(f"{file} has no function. Define `{name}(logits, labels)` in it.")
    check_choice("function", name, functions)
    return names[name]


def _margin_loss(name: str) -> Function:
    import jax
    import jax.numpy as jnp

    check_choice("margin loss", name, _MARGIN_LOSSES)
    return {
        "logistic": lambda z: jax.nn.softplus(-z),
        "sigmoid": lambda z: jax.nn.sigmoid(-z),
        "hinge": lambda z: jnp.maximum(1 - z, 0),
        "squared_hinge": lambda z: jnp.maximum(1 - z, 0) ** 2,
        "exponential": lambda z: jnp.exp(-z),
    }[name]


def _number(key: str, text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise InputError(f"`--set` wants KEY=NUMBER, as in gamma=0.5; got {key}={text}.") from None


def _bound(function: Function, settings: dict[str, str]) -> functools.partial[Any]:
    """`function` with its keywords set from the command line."""
    keywords: dict[str, Any] = {}
    for key, text in settings.items():
        parameters = inspect.signature(function).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            known = [name for name in list(parameters)[2:] if name != "where"]
            if not known:
                raise InputError(f"This loss has no keywords. Leave out `--set {key}={text}`.")
            check_choice("keyword", key, known)
        keywords[key] = _margin_loss(text) if key == "margin_loss" else _number(key, text)
    return functools.partial(function, **keywords)


def _titled(name: str, settings: dict[str, str]) -> str:
    return f"{name}({', '.join(map('='.join, settings.items()))})" if settings else name


def _own_link(loss: functools.partial[Any]) -> tuple[str, Function] | None:
    from jaxreject import links, losses

    keywords = loss.keywords
    if loss.func is losses.binary_focal:
        gamma = inspect.signature(loss).parameters["gamma"].default
        keywords = {"gamma_pos": gamma, "gamma_neg": gamma, "margin": 0}
    elif loss.func not in (losses.spa, losses.asymmetric):
        return None
    link: Function = (
        links.spa_probability if loss.func is losses.spa else links.asymmetric_probability
    )
    return f"links.{link.__name__}", functools.partial(link, **keywords)


def _built_in(name: str, settings: dict[str, str]) -> _Subject:
    from jaxreject import losses

    try:
        check_choice("loss", name, dict.fromkeys([*_METHODS, *losses.__all__]))
    except InputError as error:
        raise InputError(f"{error} For your own, give `file.py:function`.") from None
    method, name = name, _METHODS.get(name, name)
    if name == _NO_LOSS_OF_ITS_OWN:
        raise InputError(
            f"`{name}` couples an example's labels, so neither check applies to it. "
            "Verify the loss that you add it to, such as `spa`."
        )
    if name == "cost_sensitive":
        settings = {"margin_loss": "sigmoid", **settings}
        remark = (
            "This is no base loss, so Theorem 4 gives no verdict on it. It is one weighted binary "
            "problem for each class, and gives Chow's rule at a cost under 0.5 if its margin loss "
            "is consistent on 2 classes. That is what is checked here."
        )
        return _Subject(
            _titled(name, settings), _bound(losses.pairwise, settings), None, True, remark
        )
    if name == "rejection_surrogate":
        remark = "By Theorem 4 it is consistent if its base is. This is its default base."
        return _built_in("gce", settings)._replace(remark=remark)
    if name in ("pairwise", "one_vs_all"):
        settings = {"margin_loss": "logistic", **settings}
    loss = _bound(getattr(losses, name), settings)
    remark = "Method `ce` has no reject output: it thresholds this loss's softmax."
    subject = _Subject(_titled(name, settings), loss, _own_link(loss))
    return subject._replace(remark=remark) if method == "ce" else subject


def _results(
    subject: _Subject, link: tuple[str, Function] | None, num_classes: int
) -> Iterator[tuple[str, Any]]:
    """Each check that applies, under a heading. The loss's shapes say whether it is binary."""
    import jax

    from jaxreject import verify
    from jaxreject.verify._calling import BASE_FORM, BINARY_FORM, HOW_TO_WRITE, WrongForm

    readings = [link] if link else [("the sigmoid", jax.nn.sigmoid), subject.own_link]
    try:
        for name, probability in filter(None, readings):
            yield f"read through {name}", verify.properness(subject.loss, probability=probability)
        return
    except WrongForm as error:
        if link:
            raise
        as_binary = error.problem
    heading = f"on {num_classes} classes"
    if subject.margin_only:
        heading, num_classes = "its margin loss on 2 classes", 2
    try:
        yield heading, verify.consistency(subject.loss, num_classes=num_classes)
    except WrongForm as error:
        raise InputError(
            f"{subject.name} fits neither form of loss.\n"
            f"{BINARY_FORM}. As one, it {as_binary}.\n"
            f"{BASE_FORM}. As one, it {error.problem}.\n{HOW_TO_WRITE}"
        ) from None


def _advice(result: Any) -> str:
    if getattr(result, "recoverable", False) and not result.proper:
        return "`jaxreject.verify.recover_probability(loss)` gives the link that makes it proper."
    return ""


def _table(num_classes: int) -> Iterator[str]:
    """The verdicts on every built-in loss, as the lines of a Markdown table."""
    from jaxreject import losses

    yield "| loss | judged | proper | strictly proper | recoverable | consistent |"
    yield "|---|---|---|---|---|---|"
    for name in losses.__all__:
        if name in (_NO_LOSS_OF_ITS_OWN, "rejection_surrogate"):
            continue
        margins = _MARGIN_LOSSES if name in ("pairwise", "one_vs_all") else ("",)
        for margin in margins:
            subject = _built_in(name, {"margin_loss": margin} if margin else {})
            for heading, result in _results(subject, None, num_classes):
                keys = ("proper", "strictly_proper", "recoverable", "consistent")
                words = {True: "yes", False: "**no**", "n/a": ""}
                cells = [words[getattr(result, key, "n/a")] for key in keys]
                yield f"| `{subject.name}` | {heading} | {' | '.join(cells)} |"


def _save_plot(result: Any, path: str) -> None:
    from jaxreject import reports, verify

    is_binary = isinstance(result, verify.Properness)
    figure = reports.properness_curves(result) if is_binary else reports.consistency_gaps(result)
    suffix = pathlib.Path(path).suffix[1:].lower() or "png"
    check_choice("plot format", suffix, ("png", "pdf", "svg"))
    figure.savefig(path, format=suffix)
    click.echo(f"Plot: {path}")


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
    if loss == "all":
        if assignments or probability or plot:
            raise InputError("`all` takes only --num-classes. Name one loss to use the others.")
        for line in _table(num_classes):
            click.echo(line)
        return
    settings = dict(assignment.partition("=")[::2] for assignment in assignments)
    if ":" in loss:
        subject = _Subject(_titled(loss, settings), _bound(_from_file(loss), settings))
    else:
        subject = _built_in(loss, settings)
    link = (probability, _from_file(probability)) if probability else None
    results = list(_results(subject, link, num_classes))
    if subject.remark:
        click.echo(f"{click.wrap_text(subject.remark, 100)}\n")
    for heading, result in results:
        lines = [*str(result).splitlines(), "" if len(results) > 1 else _advice(result)]
        click.echo("\n  ".join([f"{subject.name}, {heading}", *filter(None, lines)]))
    if plot:
        _save_plot(results[-1][1], plot)
