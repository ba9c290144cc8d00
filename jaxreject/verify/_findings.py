"""Runs the checks that apply to a loss of unknown form."""

from collections.abc import Iterator
from typing import NamedTuple

import jax

from jaxreject import losses
from jaxreject._errors import InputError
from jaxreject.verify._calling import BASE_FORM, BINARY_FORM, HOW_TO_WRITE, WrongForm
from jaxreject.verify._consistency import Consistency, consistency
from jaxreject.verify._properness import Properness, properness
from jaxreject.verify._subjects import (
    MARGIN_LOSSES,
    NO_LOSS_OF_ITS_OWN,
    Reading,
    Subject,
    subject_named,
)


class Finding(NamedTuple):
    """One check's result, under a heading that says how the loss was judged."""

    heading: str
    result: Properness | Consistency

    @property
    def advice(self) -> str:
        result = self.result
        if isinstance(result, Properness) and result.recoverable and not result.proper:
            return (
                "`jaxreject.verify.recover_probability(loss)` gives the link that makes it proper."
            )
        return ""


def findings(subject: Subject, link: Reading | None, num_classes: int) -> list[Finding]:
    """Each check that applies. The loss's shapes say whether it is binary."""
    readings = [link] if link else [Reading("the sigmoid", jax.nn.sigmoid), subject.own_link]
    try:
        return [
            Finding(f"read through {name}", properness(subject.loss, probability=probability))
            for name, probability in filter(None, readings)
        ]
    except WrongForm as error:
        if link:
            raise
        as_binary = error.problem
    heading = f"on {num_classes} classes"
    if subject.margin_only:
        heading, num_classes = "its margin loss on 2 classes", 2
    try:
        return [Finding(heading, consistency(subject.loss, num_classes=num_classes))]
    except WrongForm as error:
        raise InputError(
            f"{subject.name} fits neither form of loss.\n"
            f"{BINARY_FORM}. As one, it {as_binary}.\n"
            f"{BASE_FORM}. As one, it {error.problem}.\n{HOW_TO_WRITE}"
        ) from None


def verdict_table(num_classes: int) -> Iterator[str]:
    """The verdicts on every built-in loss, as the lines of a Markdown table."""
    yield "| loss | judged | proper | strictly proper | recoverable | consistent |"
    yield "|---|---|---|---|---|---|"
    for name in losses.__all__:
        if name in (NO_LOSS_OF_ITS_OWN, "rejection_surrogate"):
            continue
        margins = tuple(MARGIN_LOSSES) if name in ("pairwise", "one_vs_all") else ("",)
        for margin in margins:
            subject = subject_named(name, {"margin_loss": margin} if margin else {})
            for heading, result in findings(subject, None, num_classes):
                keys = ("proper", "strictly_proper", "recoverable", "consistent")
                words = {True: "yes", False: "**no**", "n/a": ""}
                cells = [words[getattr(result, key, "n/a")] for key in keys]
                yield f"| `{subject.name}` | {heading} | {' | '.join(cells)} |"
