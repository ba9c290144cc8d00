"""Runs the checks that apply to a loss of unknown form."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxreject import losses
from jaxreject._errors import InputError
from jaxreject.verify import _binary_properness
from jaxreject.verify._binary import as_binary
from jaxreject.verify._calling import BASE_FORM, BINARY_FORM, HOW_TO_WRITE, WrongForm
from jaxreject.verify._class_properness import class_properness, class_softmax
from jaxreject.verify._consistency import judge
from jaxreject.verify._posing import Posed, Request, pose, shows_its_problem
from jaxreject.verify._proper_verdict import NAMES, MulticlassProperness, Properness, answer
from jaxreject.verify._subjects import (
    MARGIN_LOSSES,
    NO_LOSS_OF_ITS_OWN,
    Reading,
    Subject,
    subject_named,
)
from jaxreject.verify._verdict import Consistency

Result = Properness | MulticlassProperness | Consistency


class Finding(NamedTuple):
    """One check's result, under a heading that says how the loss was judged."""

    heading: str
    result: Result
    advice: str = ""


def _mend(results: Sequence[Properness | MulticlassProperness], arguments: str = "") -> str:
    """How to get a link, if there is one and none was tried but the first."""
    is_wanted = len(results) == 1 and results[0].recoverable and results[0].witness
    call = f"`jaxreject.verify.recover_probability(loss{arguments})`"
    return f"{call} gives the link that makes it proper." if is_wanted else ""


def _binary(subject: Subject, link: Reading | None) -> list[Finding]:
    usual = Reading("the sigmoid", jax.nn.sigmoid), subject.own_link
    readings = [link] if link else list(filter(None, usual))
    with np.errstate(all="ignore"):
        loss = as_binary(subject.loss)
        results = [_binary_properness.judge(loss, reading.function) for reading in readings]
    return [
        Finding(f"read through {reading.name}", result, _mend(results))
        for reading, result in zip(readings, results, strict=True)
    ]


def _on_classes(subject: Subject, posed: Posed, link: Reading | None) -> list[Finding]:
    """A multi-class loss's properness, given `link` or outputs that begin with its classes."""
    problem, (classes, actions) = posed.problem, posed.problem.table.shape
    width, own = posed.num_outputs or actions, subject.own_link
    if link:
        readings = [link]
    elif width >= classes and (problem.is_classification or problem.rejection_cost is not None):
        name = "the softmax" if width == classes else "the softmax of its classes"
        readings = [Reading(name, class_softmax(classes, width))]
        # Only GCE's link is known to hold for the classes' logits beside a reject output.
        if own and (width == classes or own.name == "links.gce_probability"):
            readings.append(Reading(own.name, lambda logits: own.function(logits[:, :classes])))
    else:
        return []
    results = class_properness(posed.loss, classes, width, *(x.function for x in readings))
    sizes = f", num_classes={classes}" + f", num_outputs={width}" * (width != classes)
    where = f"on {classes} classes" if problem.is_classification else problem.name
    heading = ", ".join(filter(None, (posed.within, where)))
    return [
        Finding(f"{heading}, read through {reading.name}", result, _mend(results, sizes))
        for reading, result in zip(readings, results, strict=True)
    ]


def _multiclass(subject: Subject, posed: Posed, request: Request) -> Finding:
    decode = posed.decoder.function if posed.decoder else None
    result = judge(posed.loss, posed.problem, decode, posed.num_outputs)
    guessed = posed.problem.is_classification and not request.names_a_problem
    advice = "If it is a loss for another problem, give --cost, --experts or --cost-table."
    may_help = guessed and not (result or subject.is_built_in)
    return Finding(posed.heading, result, advice if may_help else "")


def findings(subject: Subject, link: Reading | None, request: Request) -> list[Finding]:
    """Each check that applies. Unless `request` says otherwise, its shapes may make it binary."""
    misfit = None
    if not (request.is_stated or shows_its_problem(subject)):
        try:
            return _binary(subject, link)
        except WrongForm as error:
            if error.name != "loss":
                raise
            misfit = error.problem
    try:
        poses = pose(subject, request)
        found = [_multiclass(subject, posed, request) for posed in poses]
        return found + _on_classes(subject, poses[-1], link)
    except WrongForm as error:
        if misfit is None and link and error.name == "base":
            raise InputError(f"{error} The flags of a problem are not for a binary loss.") from None
        if misfit is None or error.name == "probability":
            raise
        raise InputError(
            f"{subject.name} fits neither form of loss.\n"
            f"{BINARY_FORM}. As one, it {misfit}.\n"
            f"{BASE_FORM}. As one, it {error.problem}.\n{HOW_TO_WRITE}"
        ) from None


def _cases(name: str) -> list[tuple[dict[str, str], Request]]:
    """The settings and problems with which a built-in loss is in the table."""
    if name in ("pairwise", "one_vs_all"):
        return [({"margin_loss": margin}, Request()) for margin in MARGIN_LOSSES]
    if name == "beta":
        return [
            ({"a": a, "b": b}, Request()) for a, b in (("-0.5", "-0.5"), ("1", "1"), ("2", "3"))
        ]
    if name == "deep_gamblers":
        return [({"payoff": payoff}, Request()) for payoff in ("2", "2.5")]
    requests = [Request()]
    if name in ("softmax_deferral", "one_vs_all_deferral"):
        requests.append(Request(experts=2))
    if name in ("softmax_deferral", "one_vs_all_deferral", "asymmetric_softmax_deferral"):
        requests.append(Request(fee=0.1))
    return [({}, request) for request in requests]


def _line(name: str, heading: str, result: Result | None) -> str:
    cells = dict.fromkeys([*NAMES, "convex", "consistent"], "")
    if isinstance(result, Consistency):
        cells["consistent"] = "yes" if result else "no" if result.conclusive else "inconclusive"
    elif result is not None:
        cells |= {verdict: answer(result, verdict) for verdict in NAMES}
    if isinstance(result, Properness):
        cells["convex"] = answer(result, "convex")
    words = ("**no**" if word == "no" else word for word in cells.values())
    return f"| `{name}` | {heading} | {' | '.join(words)} |"


def verdict_table(num_classes: int | None) -> Iterator[str]:
    """The verdicts on every built-in loss, as the lines of a Markdown table."""
    yield "| loss | judged | proper | strictly proper | recoverable | convex | consistent |"
    yield "|---|---|---|---|---|---|---|"
    for name in losses.__all__:
        if name == NO_LOSS_OF_ITS_OWN:
            yield _line(name, "no check applies, as it couples an example's labels", None)
            continue
        for settings, request in _cases(name):
            subject = subject_named(name, settings)
            # A payoff cannot exceed the number of classes.
            size = num_classes and max(num_classes, 4 if "payoff" in settings else 2)
            for heading, result, _ in findings(subject, None, request._replace(num_classes=size)):
                yield _line(subject.name, heading, result)
