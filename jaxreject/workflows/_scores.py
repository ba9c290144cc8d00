"""From another framework's saved outputs to the logits that a rule reads, now and later."""

import dataclasses
import pathlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from jaxreject import _checks, data, posthoc, reports
from jaxreject._errors import InputError, Note, check_choice, input_error
from jaxreject.data import Dataset, Scores, TopScores

_KINDS = {
    "logits": "logits",
    "probabilities": "probabilities",
    "top": "the probability of the predicted class, with the rest spread over the others",
    "one logit": "the log-odds of one of two classes",
    "one probability": "the probability of one of two classes",
    "label logits": "a logit for each label",
    "label probabilities": "a probability for each label",
}
# Past this many, the classes that share the doubt of a top score only take memory.
_MOST_RANKS = 100
_CELLS_AT_ONCE = 1 << 22


class Form(NamedTuple):
    """What a score file holds. A rule's file notes it, so that later files are read alike.

    Attributes:
        kind: A key of `_KINDS`.
        class_names: Those to answer with, in the order of the scores.
        score_classes: What the scores' own names call them, where that differs.
        ranks: For "top", the number of logits. Without it there is one for each class.
    """

    kind: str
    class_names: tuple[str, ...]
    score_classes: tuple[str, ...] = ()
    ranks: int | None = None

    @classmethod
    def from_json(cls, noted: Mapping[str, Any]) -> "Form":
        """A rule that was saved from Python has no note of its scores, and reads logits."""
        check_choice("kind of scores", kind := noted.get("kind", "logits"), _KINDS)
        names = (tuple(map(str, noted.get(key, ()))) for key in ("class_names", "score_classes"))
        return cls(kind, next(names), next(names), noted.get("ranks") and int(noted["ranks"]))

    @property
    def has_one_score(self) -> bool:
        return self.kind.startswith("one ")

    @property
    def is_multilabel(self) -> bool:
        return self.kind.startswith("label ")

    @property
    def outputs(self) -> tuple[str, ...]:
        """The name of each logit: its class, or for "top" its rank."""
        if self.kind != "top":
            return self.class_names
        return tuple(map(str, range(self.ranks or max(len(self.class_names), 2))))

    @property
    def meaning(self) -> str:
        return _KINDS[self.kind]


def _are_shares(scores: NDArray[Any]) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)


def form_of(file: Scores | TopScores, *, probabilities: bool) -> Form:
    if isinstance(file, TopScores):
        return Form("top", file.class_names, ranks=min(max(len(file.class_names), 2), _MOST_RANKS))
    if file.scores.shape[1] == 1:
        # Log-odds that all lie in [0, 1] would never favour the first class.
        is_share = _are_shares(file.scores) and not re.search("logit|odds", file.names[0], re.I)
        return Form(
            "one probability" if probabilities or is_share else "one logit", file.class_names
        )
    own = () if file.score_classes == file.class_names else file.score_classes
    if np.asarray(file.labels).ndim == 2:
        # Logits that all lie in [0, 1] would favour every label on every row.
        is_share = probabilities or _are_shares(file.scores)
        return Form("label probabilities" if is_share else "label logits", file.class_names, own)
    return Form("probabilities" if probabilities else "logits", file.class_names, own)


def _log(probabilities: NDArray[Any]) -> NDArray[Any]:
    _checks.PROBABILITY.check("probabilities", probabilities)
    with np.errstate(divide="ignore"):
        return np.log(probabilities.clip(0, 1))


def _from_top(confidence: NDArray[Any], ranks: int) -> NDArray[Any]:
    """The best class in column 0, and the rest of the probability spread over the others."""
    top, rest = _log(confidence), _log((1 - confidence) / (ranks - 1))
    logits = np.repeat(rest[:, None], ranks, axis=1)
    logits[:, 0] = np.maximum(top, rest)
    return logits


def _sum_to(total: float, scores: NDArray[Any], slack: float) -> NDArray[Any]:
    """Which rows would sum to `total` but for `slack`, or but for the rounding that they show."""
    sample = scores[:: max(1, scores.size // _CELLS_AT_ONCE)]
    places = (d for d in range(int(total == 1), 7) if abs(sample - sample.round(d)).max() < 1e-7)
    half = 0.5 * 10.0 ** -next(places, 7)
    excess = scores.sum(axis=1) - total
    # A zero cannot have been rounded up.
    allowed = half * np.where(excess > 0, np.count_nonzero(scores, axis=1), scores.shape[1])
    return abs(excess) <= np.maximum(allowed, slack * total) + 1e-9


def _from_probabilities(scores: NDArray[Any]) -> NDArray[Any]:
    logits = _log(scores)
    if not (fits := _sum_to(1, scores, 0.05)).all():
        raise input_error(
            "Row {row} of `probabilities` sums to {total:.3g}, not 1, and rounding does not "
            "explain that. Class probabilities come from a softmax over all classes. If each "
            "is one label's own, give {option.loss:bce}.",
            row=fits.argmin(),
            total=scores[fits.argmin()].sum(),
        )
    logits[~scores.any(axis=1)] = 0  # All rounded away, so none stood out.
    return logits


def _from_one(score: NDArray[Any], form: Form) -> NDArray[Any]:
    if form.kind == "one logit":
        return np.hstack([np.zeros_like(score), score])
    return np.hstack([_log(1 - score.clip(0, 1)), _log(score)])


def _of_labels(scores: NDArray[Any], form: Form) -> NDArray[Any]:
    if form.kind == "label probabilities":
        _checks.PROBABILITY.check("probabilities", scores)
        return special.logit(scores.clip(0, 1))
    if scores.size >= 20 and _are_shares(scores):
        raise InputError(
            "These scores look like probabilities, as all lie in [0, 1], and the rule reads "
            "logits. Give logits, or calibrate on probabilities."
        )
    return scores


def logits_of(file: Scores | TopScores, form: Form, rows: slice = slice(None)) -> NDArray[Any]:
    """The file's scores as logits, if they are of this form."""
    if isinstance(file, TopScores) != (form.kind == "top"):
        raise InputError(
            "One of the rule and this file has a score for every class, and the other only the top "
            "class's confidence. Give a file like the one that was calibrated."
        )
    if isinstance(file, TopScores):
        return _from_top(file.confidence[rows], len(form.outputs))
    if form.has_one_score and file.scores.shape[1] == 1:
        return _from_one(file.scores[rows], form)
    if (scores := file.scores[rows]).shape[1] != len(form.outputs):
        raise input_error(
            "The rule reads scores of {wanted} classes, and this file has {found}. Name its "
            "scores with {option.scores}.",
            wanted=len(form.outputs),
            found=scores.shape[1],
        )
    if form.is_multilabel:
        return _of_labels(scores, form)
    if form.kind in ("probabilities", "one probability"):
        return _from_probabilities(scores)
    if scores.min() >= 0 and scores.max() <= 1.01 and _sum_to(1, scores, 0.01).all():
        raise input_error(
            "These scores look like probabilities: none is negative, and each row sums to 1. "
            "Give logits, or calibrate with {option.probabilities}."
        )
    return scores


def pieces(file: Scores | TopScores, form: Form) -> list[slice]:
    """Rows to decide at once. An older rule makes of each top score a logit for every class."""
    if not isinstance(file, TopScores):
        return [slice(None)]
    step = max(1, _CELLS_AT_ONCE // len(form.outputs))
    return [slice(start, start + step) for start in range(0, len(file.confidence), step)]


def doubts(file: Scores | TopScores, form: Form) -> Iterator[str]:
    """Signs that the scores are not what they are read as."""
    yield from file.doubts
    if isinstance(file, TopScores):
        size = len(form.class_names)
        if (low := np.mean(file.confidence < 1 / size - 0.005)) > 0.01 and size > 1:
            template = (
                "{share:.0%} of the confidences are under 1/{classes:,}, which the likeliest of "
                "that many classes cannot be. Check that they are the predicted class's "
                "probabilities."
            )
            yield Note("low_confidences", template, share=low, classes=size)
    elif form.kind == "label probabilities" and _sum_to(1, file.scores, 0.01).all():
        text = "Each row of scores sums to 1, as from a softmax, yet a row may have several labels."
        yield Note("like_softmax", text)
    elif form.kind == "label logits" and file.scores.min() >= 0:
        text = "No score is negative, as logits mostly are. If they are percentages, divide by 100."
        yield Note("like_percentages", text)
    elif form.kind == "logits" and file.scores.min() >= 0 and len(file.scores) >= 20:
        if _sum_to(100, file.scores, 0.01).all():
            yield Note(
                "like_percentages",
                "Each row of scores sums to 100. Divide them by 100, and give "
                "{option.probabilities}.",
            )
        elif file.scores.max() <= 1:
            yield Note(
                "like_probabilities",
                "All scores lie in [0, 1], which logits seldom do. If they are probabilities, "
                "divide each row by its sum and give {option.probabilities}.",
            )


def labelled_logits(file: Scores | TopScores, form: Form) -> tuple[NDArray[Any], Dataset]:
    """The logits, and for each row its number and the true columns of those logits."""
    logits = logits_of(file, form)
    if isinstance(file, TopScores):
        labels, others = np.asarray(file.labels != file.predicted).astype(int), {}
    else:
        labels, others = np.asarray(file.labels), {"known": file.known, **file.experts._asdict()}
    if not form.is_multilabel:
        logits, labels = posthoc.checked_rows(logits, labels)
        logits = logits.astype(np.float64, copy=False)
    return logits, Dataset(np.arange(len(labels)), labels, form.outputs, file.costs, **others)


def top_classes(file: Scores | TopScores, rows: Dataset) -> reports.TopClasses | None:
    """The classes behind the ranks, for some rows of `labelled_logits`."""
    if not isinstance(file, TopScores):
        return None
    numbers = np.asarray(rows.inputs)
    truths = Dataset(numbers, np.asarray(file.labels)[numbers], file.class_names, rows.costs)
    return reports.TopClasses(file.predicted[numbers], truths)


def overridden(stored: data.ReadOptions, given: data.ReadOptions | None) -> data.ReadOptions:
    changes = {name: value for name, value in vars(given).items() if value} if given else {}
    return dataclasses.replace(stored, **changes)


class StoredRule(NamedTuple):
    """A rule, with what `calibrate` noted: its figures, and how its scores and labels were read."""

    rule: posthoc.Rule
    metrics: dict[str, Any]
    form: Form
    options: data.ReadOptions
    columns: Sequence[str]
    classes: Sequence[str]
    source: str

    @classmethod
    def read(cls, path: pathlib.Path) -> "StoredRule":
        file = posthoc.RuleFile.read(path)
        rule = file.rule()
        try:
            noted = file.record.get(
                "scores", {"kind": "label logits"} if rule.gives_probabilities else {}
            )
            return cls(
                rule,
                dict(file.record.get("metrics", {})),
                Form.from_json(noted),
                data.ReadOptions(**noted.get("read", {})),
                noted.get("columns", ()),
                noted.get("classes", ()),
                noted.get("source", ""),
            )
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"The note on scores in {path} is damaged ({error}). Restore it, or calibrate "
                "again."
            ) from None

    def scores(
        self,
        source: object,
        columns: Sequence[str],
        read: data.ReadOptions | None,
        *,
        keep: Sequence[str] = (),
        classes: Sequence[str] = (),
        need_labels: bool = False,
    ) -> tuple[Scores | TopScores, Form]:
        """The file in the order of the rule's classes, and its form with those named."""
        form = self.form
        # Few rows may not show what the first file did of the labels' numbering.
        is_settled = form.has_one_score or form.score_classes
        file = data.load_scores(
            source,
            scores=columns or self.columns,
            keep=keep,
            need_labels=need_labels,
            options=overridden(self.options, read),
            encoding=read.encoding if read else None,
            classes=classes or self.classes or (form.class_names if is_settled else ()),
            classes_from=None if classes else "as the rule has it",
            one_score=form.has_one_score,
            order=form.score_classes or form.class_names,
            multilabel=form.is_multilabel,
            later=True,
        )
        template = "As when the rule was fitted, the scores are read as {meaning}."
        read_as = Note("scores_read_as", template, kind=form.kind, meaning=form.meaning)
        file = file._replace(account=[*file.account, read_as])
        return file, form._replace(class_names=form.class_names or file.class_names)
