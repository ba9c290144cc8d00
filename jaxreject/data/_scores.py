"""Another model's outputs: which columns of a table, or which arrays, are its scores."""

from __future__ import annotations

import contextlib
import os
import pathlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from jaxreject._dataset import Column
from jaxreject._errors import InputError, Message, Note, Option
from jaxreject.data import _diagnostics, _files, _tables
from jaxreject.data._formats import Location, find
from jaxreject.data._labels import Experts, read_experts
from jaxreject.data._options import DEFAULTS, ReadOptions, as_names, for_later_file
from jaxreject.data._parsing import (
    IDENTIFIER,
    LABEL_NAMES,
    class_index,
    listing,
    natural_order,
    numbered,
    plain,
    truth,
)
from jaxreject.data._score_classes import (
    SCORE_NAME,
    SCORE_WORD,
    LabelMatcher,
    Matched,
    by_number,
    class_cells,
    families,
    indicator_columns,
    order_of,
    two_classes,
    without_prefix,
)

if TYPE_CHECKING:
    from jaxreject.data._frame import ArrayFrame, Frame

_TRUE = (
    *LABEL_NAMES,
    *("true_label", "true_labels", "true_class", "true", "y_true", "y_test", "y_val", "targets"),
    *("ground_truth", "truth", "actual", "gold"),
)
_PREDICTED = (
    *("pred_label", "predicted_label", "predicted_class", "pred_class", "y_pred", "predicted"),
    *("prediction", "predictions", "pred", "preds"),
)
_CONFIDENCE = ("confidence", "confidences", "conf", "max_prob", "probability", "prob", "score")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*([eE].*)?")
_SCORES_COMPARED = 20


class Units(NamedTuple):
    """A `Dataset`'s fields, a warning if a column gave one unasked, and any such `key`."""

    groups: NDArray[Any] | None = None
    times: NDArray[Any] | None = None
    notes: tuple[Note, ...] = ()
    key: str | None = None


class Scores(NamedTuple):
    """A score for every class.

    Attributes:
        scores: `[N, K]` float64, logits or probabilities as the file has them; `-inf` may occur.
            `[N, 1]` is the score of the second of two classes.
        labels: `[N]` int32 in [0, K); or `[N, K]` in [0, 1], where a row may have several; or None
            if they were not asked for.
        names: The K score columns' names. For an array, its `class_names` or "0", "1" and so on.
        class_names: `score_classes` or, where those are only numbers, the labels that they mean.
        costs: `[N]`, if the file has the cost column.
        kept: The text of each column that was asked for.
        experts: Their answers, if `options` name any and the labels were asked for.
        account: What was taken for the scores, the labels and the classes, and why.
        doubts: Where another reading fits too, and what was left out.
        empty: Where the file's empty rows stand among all. They are in no other field.
        known: `[N, K]`, false where one of several labels is not known; or None.
        units: The rows' groups and times, if the labels were asked for.
    """

    scores: NDArray[Any]
    labels: NDArray[Any] | None
    names: tuple[str, ...]
    class_names: tuple[str, ...]
    costs: NDArray[Any] | None
    kept: dict[str, list[str]]
    experts: Experts = Experts()
    account: Sequence[str] = ()
    doubts: Sequence[str] = ()
    empty: Sequence[int] = ()
    known: NDArray[Any] | None = None
    units: Units = Units()

    @property
    def score_classes(self) -> tuple[str, ...]:
        """`names` without a prefix that they share, such as `logit_`."""
        return without_prefix(self.names)


class TopScores(NamedTuple):
    """Only each example's best class and its confidence. The rest is as in `Scores`.

    Attributes:
        predicted: `[N]` int32, indices into `class_names` as `labels` are.
        confidence: `[N]` float64.
        class_names: The values that occur as a predicted or a true class.
    """

    predicted: NDArray[Any]
    confidence: NDArray[Any]
    labels: NDArray[Any] | None
    class_names: tuple[str, ...]
    costs: NDArray[Any] | None
    kept: dict[str, list[str]]
    account: Sequence[str] = ()
    doubts: Sequence[str] = ()
    empty: Sequence[int] = ()
    units: Units = Units()


class _Columns(NamedTuple):
    """Those with the scores, the true classes and any predicted ones, and the rest."""

    scores: list[str]
    true: list[str]
    predicted: list[str]
    rest: list[str]
    are_stated: bool


def _holds_classes(frame: Frame, name: str) -> bool:
    return frame.width(name) == 1 and not any(map(_FRACTION.fullmatch, frame.distinct(name)[0]))


def _read_scores(frame: Frame, names: Sequence[str]) -> NDArray[Any]:
    """`[N, K]` float64. A row may have `-inf`, but not only that."""
    values = frame.block(names, finite=False)
    if (wrong := ~np.isfinite(values.max(1))).any():
        raise InputError(
            f"{frame.place(wrong.argmax())}: the values of {listing(names, 3)} have NaN, +inf or "
            "nothing but -inf. Fix or remove that example."
        )
    return values


def _evident_array(frame: ArrayFrame, names: Sequence[str]) -> list[str]:
    found = [name for name in names if frame.width(name) > 1 and name != "known"]
    if len(found) > 1:
        found = [name for name in found if re.fullmatch(f"{SCORE_WORD}|predictions", name.lower())]
    elif not found:
        found = [name for name in names if frame.array(name).dtype.kind == "f"]
    return found if len(found) == 1 else []


def _evident_scores(frame: Frame, names: Sequence[str]) -> list[str]:
    """Which of `names` hold the scores, if that is clear."""
    if frame.has_arrays:
        return _evident_array(cast("ArrayFrame", frame), names)
    if found := families(names, SCORE_NAME):
        return found[0] if len(found) == 1 else []
    numeric = [n for n in names if not IDENTIFIER.fullmatch(n) and frame.parsed(n).share() > 0.5]
    if confidence := [name for name in frame.names.among(_CONFIDENCE) if name in names]:
        # Beside a confidence, other numbers may be the classes' scores or anything else.
        return confidence if len(confidence) == 1 and len(numeric) < 3 else []
    # Whole numbers among fractions are more likely a fold or a row number than a score.
    columns = (frame.numbers(name, finite=False) for name in numeric)
    whole = {bool(np.isfinite(c).all() and (c == c.round()).all()) for c in columns if c.any()}
    return by_number(numeric) if len(whole) == 1 else []


def _find_columns(
    frame: Frame,
    scores: Sequence[str],
    others: set[str],
    need_labels: bool,
    multilabel: bool | None,
) -> _Columns:
    """`others` are the columns that options give another use."""
    names, options, label = frame.names, frame.options, frame.options.label
    chosen = names.select(scores, Option("scores"))
    purpose = Option("label") if need_labels else None
    true = names.select(label, purpose) if label else names.among(_TRUE)
    true = [name for name in true if name not in chosen]
    is_unclear = len(true) > 1
    if not (label or true) and (need_labels or multilabel):
        true = [name for name in indicator_columns(names.all) if name not in {*chosen, *others}]
        true = true * (2 * len(true) <= len(names.all))  # Else they are the scores.
    if need_labels and not label and (is_unclear or not true):
        raise frame.file_error("Name the true classes with {option.label}. {path} has {names}.")
    no_answers = {*true, *names.select(options.expert)}
    predicted = [
        n for n in names.among(_PREDICTED) if n not in no_answers and _holds_classes(frame, n)
    ]
    taken = {*true, *predicted, *others}
    chosen = chosen or _evident_scores(frame, [name for name in names.all if name not in taken])
    if not chosen:
        raise frame.file_error(
            "It is unclear where the scores are in {path}, which has {names}. Name them with "
            "{option.scores}, or the others with {option.ignore}."
        )
    used = {*no_answers, *chosen, *names.select(options.ignore), "class_names"}
    rest = [name for name in names.all if name not in used]
    return _Columns(chosen, true * need_labels, predicted, rest, bool(scores))


def _top_scores(frame: Frame, columns: list[str], confidence: str) -> TopScores:
    """`columns` are the predicted class and, if it is wanted, the true one."""
    values = _read_scores(frame, [confidence])[:, 0]
    cells = [class_cells(frame, column) for column in columns]
    texts = [list(map(plain, distinct)) for distinct, _ in cells]
    if len(texts) > 1:  # A true class goes by the model's spelling of it.
        find = class_index(answers := natural_order(set(texts[0])))
        texts[1] = [text if (k := find(text)) is None else answers[k] for text in texts[1]]
        if not set(texts[0]) & set(texts[1]):
            raise frame.file_error(
                "{path}: no class is in both {columns[0]!r} and {columns[1]!r}. Spell them alike "
                "or, if {columns[0]!r} is not a prediction, leave it out with {option.ignore}.",
                columns=columns,
            )
    index = {name: i for i, name in enumerate(natural_order(set().union(*texts)))}
    predicted, *labels = (
        np.array([index[text] for text in part], np.int32)[codes]
        for part, (_, codes) in zip(texts, cells, strict=True)
    )
    account = [f"The predicted classes are in {columns[0]!r}."]
    return TopScores(
        predicted, values, labels[0] if labels else None, tuple(index), None, {}, account
    )


def _shown_class(frame: Frame, score: str, predicted: str, true: str) -> str | None:
    """The one of two classes whose probability the score must be, as it cannot be a confidence.

    A confidence between two classes is never under a half, nor always lower for one of them.
    """
    answers, codes = class_cells(frame, predicted)
    if not (two := two_classes([*answers, *class_cells(frame, true)[0]])):
        return None
    values = _read_scores(frame, [score])[:, 0]
    second = np.array([plain(text) == two[1] for text in answers])[codes]
    for name, chosen in ((two[1], second), (two[0], ~second)):
        low, high = values[~chosen], values[chosen]
        if len(low) and np.median(low) < 0.5 and low.max() <= high.min(initial=np.inf):
            return name
    return None


def _class_counts(frame: Frame, names: Sequence[str]) -> dict[str, dict[str, int]]:
    """For each of these columns that may hold classes, how many rows have each of its values."""
    found = {}
    for name in names:
        with contextlib.suppress(InputError):  # It has no plain value for each example.
            if _holds_classes(frame, name):
                values, codes = frame.distinct(name)
                found[name] = dict(zip(values, np.bincount(codes).tolist(), strict=True))
    return found


def _predicted_columns(frame: Frame, columns: _Columns, earlier: Sequence[str]) -> list[str]:
    """Beside one score, the columns with classes that it may be the confidence in.

    Those are named like labels, or mostly hold the classes. `earlier` has the classes of a rule
    that reads a predicted class.
    """
    (score,), true, predicted, rest, _ = columns
    if predicted or not (earlier or len(true) == 1):
        return predicted
    values = _read_scores(frame, [score])[:, 0]
    classes = earlier or natural_order(class_cells(frame, true[0])[0])
    find, named, counts = class_index(classes), frame.names.among(_TRUE), _class_counts(frame, rest)
    found = [
        name
        for name, rows in counts.items()
        if name in named or 2 * sum(n for v, n in rows.items() if find(v) is not None) > len(frame)
    ]
    if not earlier and (two := two_classes(classes)):
        if class_index(two)(without_prefix([score])[0]) is not None:
            return []  # Its name says whose it is.
        # A threshold or a rounding may leave a few confidences under a half.
        if not (np.mean(values >= 0.495) > 0.9 and values.min() >= 0 and values.max() <= 1):
            # A column of 0 and 1 may be any flag, unless its name says otherwise.
            words = [name for name in found if name in named or None in map(truth, counts[name])]
            shown = [name for name in words if _shown_class(frame, score, name, true[0])]
            if words and not shown:
                raise frame.file_error(
                    "{path}: {column!r} holds classes, but {score!r} is neither the confidence in "
                    "them, from 0.5 to 1, nor the score that chose them. Fix it, or leave out "
                    "{column!r} with {option.ignore}.",
                    column=words[0],
                    score=score,
                )
            return shown[:1]
        found = found or [name for name, rows in counts.items() if len(rows) == 2]
    # A rule that reads them may find several, where the first file left no doubt.
    likely = [name for name in found if name in named]
    return likely if len(likely) == 1 else found


def _scores(frame: Frame, values: NDArray[Any], names: tuple[str, ...], found: Matched) -> Scores:
    labels, classes, account, doubts, known = found
    asked = () if labels is None else frame.names.select(frame.options.expert, Option("expert"))
    experts = read_experts(frame, asked, classes, by_index=True)
    known = None if known is None or known.all() else known
    return Scores(values, labels, names, classes, None, {}, experts, account, doubts, known=known)


def _one_score(
    columns: _Columns, matcher: LabelMatcher, order: Sequence[str], is_of_a_class: bool
) -> Scores | TopScores:
    """The confidence in a predicted class, or else the score of one of two classes."""
    frame, ((score,), true, _, _, is_stated) = matcher.frame, columns
    predicted = [] if is_of_a_class or matcher.stated else _predicted_columns(frame, columns, order)
    if len(predicted) > 1:
        raise frame.file_error(
            "{path}: {score!r} may be the confidence in any of {predicted}. Leave out all but the "
            "predicted class with {option.ignore}.",
            score=score,
            predicted=listing(predicted),
        )
    is_open = predicted and true and not order
    shown = _shown_class(frame, score, predicted[0], true[0]) if is_open else None
    if predicted and not shown:
        if not is_stated and score not in frame.names.among(_CONFIDENCE):
            raise frame.file_error(
                "{path}: if {score!r} is the confidence in {predicted!r}, say so with "
                "{option.scores}. Otherwise give a score for each class.",
                score=score,
                predicted=predicted[0],
            )
        return _top_scores(frame, predicted + true[:1], score)
    if not is_of_a_class and (len(true) != 1 or (_holds_classes(frame, score) and not is_stated)):
        raise InputError(
            f"{frame.path} has one score for each example, in {score!r}. Give one for each "
            "class (for two: 1 - p and p, or 0 and the logit), or add a `pred_label` column."
        )
    values = _read_scores(frame, [score])
    found = matcher.one_score(score, shown) if true else Matched(None, ())
    return _scores(frame, values, (score,), found)


def _score_names(frame: Frame, columns: Sequence[str], width: int) -> tuple[str, ...]:
    stored = cast("ArrayFrame", frame).class_names() if frame.has_arrays else None
    if stored is None:
        return tuple(columns) if len(columns) == width else numbered(width)
    if len(stored) != width:
        raise InputError(f"{frame.path}: `class_names` has {len(stored)} names. Give {width}.")
    return tuple(stored)


def _reordered(found: Scores, places: Sequence[int]) -> Scores:
    """The same examples, with class `places[k]` as class k."""
    labels, (answers, _) = np.asarray(found.labels), found.experts
    codes = np.append(np.argsort(places), -1).astype(np.int32)
    return found._replace(
        scores=found.scores[:, places],
        labels=labels[:, places] if labels.ndim == 2 else codes[labels],
        names=tuple(found.names[place] for place in places),
        class_names=tuple(found.class_names[place] for place in places),
        known=None if found.known is None else found.known[:, places],
        experts=found.experts._replace(experts=None if answers is None else codes[answers]),
    )


def _agreement(found: Scores) -> float:
    """How often the highest score is that of a true class."""
    best, labels = found.scores.argmax(axis=1), np.asarray(found.labels)
    return float(
        np.mean(labels[np.arange(len(best)), best] if labels.ndim == 2 else labels == best)
    )


def _several_scores(
    columns: _Columns, matcher: LabelMatcher, order: Sequence[str], multilabel: bool | None
) -> Scores:
    frame = matcher.frame
    values = _read_scores(frame, columns.scores)
    names = _score_names(frame, columns.scores, values.shape[1])

    def read(places: Sequence[int]) -> Scores:
        """With the scores at `places`, where labels that are only places count those."""
        own = tuple(names[place] for place in places)
        unlabelled = Matched(None, without_prefix(own))
        found = matcher.several_scores(own, multilabel) if columns.true else unlabelled
        return _scores(frame, values if own == names else values[:, places], own, found)

    as_filed = list(range(len(names)))
    places = order_of(names, order) if order else as_filed
    if places == as_filed or matcher.stated or not columns.true:
        return read(places)
    own = _reordered(read(as_filed), places)
    if frame.names.get("class_names"):
        return own
    # A table's columns may have moved with its numbering of the classes, or without.
    rules = read(places)
    if np.array_equal(own.labels, rules.labels):  # type: ignore[arg-type]
        return rules
    best = max(rules, own, key=_agreement)
    template = (
        "The scores are in another order than the rule's, and the labels are indices. They are "
        "counted in the {order}'s order, which fits them better."
    )
    doubt = Note("another_order", template, order="file" if best is own else "rule")
    return best._replace(doubts=(*best.doubts, doubt))


def _units(frame: Frame, rest: Sequence[str], found: Scores | TopScores, *, later: bool) -> Units:
    """As the options name them, or as the `rest` of the columns, which serve nothing else, show."""
    stated = {frame.options.group, frame.options.time} - {None}
    if len(_tables.split_columns(frame, required=not later)) < len(stated):
        return Units()
    units = Units(**_tables.groups_and_times(frame))
    columns = {} if units.times is not None else _tables.readable_columns(frame, rest)
    if date := _diagnostics.time_column(columns):
        return Units(
            units.groups, columns[date].values, (_diagnostics.column_warning("date", [date]),)
        )
    if units.groups is not None or not columns:
        return units
    scores = (
        [found.confidence] if isinstance(found, TopScores) else found.scores.T[:_SCORES_COMPARED]
    )
    alike = {f"score {k}": Column("number", values) for k, values in enumerate(scores)}
    if key := _diagnostics.key_column(alike | columns, np.asarray(found.labels), columns):
        groups = _diagnostics.as_groups(columns[key], "scores")
        return Units(groups, notes=(_diagnostics.column_warning("key", [key]),), key=key)
    return units


def load_scores(
    path: Location | Any,
    *,
    scores: Sequence[str] = (),
    keep: Sequence[str] = (),
    need_labels: bool = True,
    options: ReadOptions = DEFAULTS,
    encoding: str | None = None,
    classes: Sequence[str] = (),
    classes_from: str | None = None,
    one_score: bool = False,
    order: Sequence[str] = (),
    multilabel: bool | None = None,
    later: bool = False,
) -> Scores | TopScores:
    """Reads a model's logits or probabilities, and the true classes.

    A file with only a predicted class and a confidence for each example gives `TopScores`.

    Args:
        path: A .npz file, a table, a DataFrame, or a file whose own reader gives scores as inputs.
        scores: The array, or the columns in the classes' order. By default those named like
            `logits` or `prob_cat`, or else all the other numeric ones.
        keep: Columns to return as text, such as identifiers.
        need_labels: If false, the labels may be absent and are not read.
        options: The table's dialect, and its other columns. By default the label is the one named
            like `label`, `y_true` or `ground_truth`.
        encoding: This file's own. That of `options` is passed over for a `later` file in Unicode.
        classes: The label that each score is for, in order, or as one list with commas.
        classes_from: Who states those, for the account: "as the rule has it". By default the user.
        one_score: A single score is that of a class, even beside a column of predictions.
        order: The `score_classes` of an earlier file, to put these scores in the order of those;
            or its `class_names`, if it had only a predicted class.
        multilabel: Whether a row may have several labels. By default, if enough rows do.
        later: Whether `options` are those of an earlier file, as they are without `need_labels`.
    """
    is_path = isinstance(path, str | os.PathLike)
    file = find(pathlib.Path(path).expanduser() if is_path else path)
    later = later or not need_labels
    options = for_later_file(options, file.path, encoding or (None if later else options.encoding))
    scores, label, keep = as_names(scores), options.label, as_names(keep)
    expected = [*scores, *(label or _TRUE), *keep, *_PREDICTED, *_CONFIDENCE]
    frame = file.frame(options, expected, labelled=need_labels)
    _files.warn_of(frame.doubt)

    named = filter(None, (options.cost_column, options.group, options.time))
    others = set(frame.names.select([*keep, *named, *options.ignore, *options.expert]))
    columns = _find_columns(frame, scores, others, need_labels, multilabel)
    if len(classes := as_names(classes)) == 1:
        classes = tuple(name.strip() for name in classes[0].split(","))
    stated_by = classes_from or Message("as {option.classes} says")
    matcher = LabelMatcher(frame, columns.true, classes, stated_by)
    if len(columns.scores) == 1 and frame.width(columns.scores[0]) == 1:
        found = _one_score(columns, matcher, order, one_score)
    else:
        found = _several_scores(columns, matcher, order, multilabel)

    account = list(frame.account)
    for what, names, option, given in (
        ("scores", columns.scores, Option("scores"), scores),
        ("labels", columns.true, Option("label"), label),
    ):
        if names:
            template = (
                f"The {what} are in {{columns}}, {'by' if given else 'found without'} {{by}}."
            )
            account.append(Message(template, columns=listing(names, 4), by=option))
    if need_labels:
        taken = {*columns.scores, *columns.true, *columns.predicted, *others}
        rest = [name for name in frame.names.all if name not in taken]
        found = found._replace(units=_units(frame, rest, found, later=later))
    return found._replace(
        costs=frame.costs(),
        kept=frame.kept(keep),
        account=(*account, *found.account),
        doubts=(*dict.fromkeys(frame.notes), *found.doubts),
        empty=frame.empty_rows(),
    )
