"""Runs the checks that apply to a loss of unknown form."""

from collections.abc import Iterator
from typing import NamedTuple

import jax

from jaxreject import losses
from jaxreject._errors import InputError
from jaxreject.verify._calling import BASE_FORM, BINARY_FORM, HOW_TO_WRITE, WrongForm
from jaxreject.verify._consistency import judge
from jaxreject.verify._posing import Posed, Request, pose, shows_its_problem
from jaxreject.verify._properness import Properness, properness
from jaxreject.verify._subjects import (
    MARGIN_LOSSES,
    NO_LOSS_OF_ITS_OWN,
    Reading,
    Subject,
    subject_named,
)
from jaxreject.verify._verdict import Consistency


class Finding(NamedTuple):
    """One check's result, under a heading that says how the loss was judged."""

    heading: str
    result: Properness | Consistency
    advice: str = ""


def _binary(subject: Subject, reading: Reading) -> Finding:
    result = properness(subject.loss, probability=reading.function)
    advice = "`jaxreject.verify.recover_probability(loss)` gives the link that makes it proper."
    mendable = result.recoverable and not result.proper
    return Finding(f"read through {reading.name}", result, advice if mendable else "")


def _multiclass(subject: Subject, posed: Posed, request: Request) -> Finding:
    decode = posed.decoder.function if posed.decoder else None
    result = judge(posed.loss, posed.problem, decode, posed.num_outputs)
    guessed = posed.problem.is_classification and not request.names_a_problem
    advice = "If it is a loss for another problem, give --cost, --experts or --cost-table."
    may_help = guessed and not (result or subject.is_built_in)
    return Finding(posed.heading, result, advice if may_help else "")


def findings(subject: Subject, link: Reading | None, request: Request) -> list[Finding]:
    """Each check that applies. Unless `request` says otherwise, its shapes may make it binary."""
    as_binary = None
    if link or not (request.is_stated or shows_its_problem(subject)):
        readings = [link] if link else [Reading("the sigmoid", jax.nn.sigmoid), subject.own_link]
        try:
            return [_binary(subject, reading) for reading in filter(None, readings)]
        except WrongForm as error:
            if link:
                raise
            as_binary = error.problem
    try:
        return [_multiclass(subject, posed, request) for posed in pose(subject, request)]
    except WrongForm as error:
        if as_binary is None:
            raise
        raise InputError(
            f"{subject.name} fits neither form of loss.\n"
            f"{BINARY_FORM}. As one, it {as_binary}.\n"
            f"{BASE_FORM}. As one, it {error.problem}.\n{HOW_TO_WRITE}"
        ) from None


def _cases(name: str) -> list[tuple[dict[str, str], Request]]:
    """The settings and problems with which a built-in loss is in the table."""
    if name in ("pairwise", "one_vs_all"):
        return [({"margin_loss": margin}, Request()) for margin in MARGIN_LOSSES]
    if name == "deep_gamblers":
        return [({"payoff": payoff}, Request()) for payoff in ("2", "2.5")]
    requests = [Request()]
    if name in ("softmax_deferral", "one_vs_all_deferral"):
        requests.append(Request(experts=2))
    if name in ("softmax_deferral", "one_vs_all_deferral", "asymmetric_softmax_deferral"):
        requests.append(Request(fee=0.1))
    return [({}, request) for request in requests]


def _cells(result: Properness | Consistency) -> list[str]:
    words = {True: "yes", False: "**no**"}
    if isinstance(result, Consistency):
        return ["", "", "", words[result.consistent] if result.conclusive else "inconclusive"]
    return [words[result.proper], words[result.strictly_proper], words[result.recoverable], ""]


def verdict_table(num_classes: int | None) -> Iterator[str]:
    """The verdicts on every built-in loss, as the lines of a Markdown table."""
    yield "| loss | judged | proper | strictly proper | recoverable | consistent |"
    yield "|---|---|---|---|---|---|"
    for name in losses.__all__:
        for settings, request in _cases(name) if name != NO_LOSS_OF_ITS_OWN else ():
            subject = subject_named(name, settings)
            # A payoff cannot exceed the number of classes.
            size = num_classes and max(num_classes, 4 if "payoff" in settings else 2)
            for heading, result, _ in findings(subject, None, request._replace(num_classes=size)):
                yield f"| `{subject.name}` | {heading} | {' | '.join(_cells(result))} |"
