"""Another model's outputs on held-out examples, from a .npz file or a table."""

import contextlib
import os
import pathlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject._errors import InputError
from jaxreject.data import _readers
from jaxreject.data._experts import Experts, read_answers
from jaxreject.data._names import LABEL_NAMES, class_index, listing, natural_order, plain, truth
from jaxreject.data._options import DEFAULTS, ReadOptions, as_names, for_later_file
from jaxreject.data._scores import _classes, _files, _label_sets, _splitting
from jaxreject.data._scores._classes import Labelled

_TRUE: tuple[str, ...] = (
    *LABEL_NAMES,
    "true_label",
    "true_labels",
    "true_class",
    "true",
    "y_true",
    "y_test",
)
_TRUE += ("y_val", "targets", "ground_truth", "truth", "actual", "gold")
_PREDICTED: tuple[str, ...] = ("pred_label", "predicted_label", "predicted_class", "pred_class")
_PREDICTED += ("y_pred", "predicted", "prediction", "predictions", "pred", "preds")
_CONFIDENCE = ("confidence", "confidences", "conf", "max_prob", "probability", "prob", "score")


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
    units: _splitting.Units = _splitting.ROWS

    @property
    def score_classes(self) -> tuple[str, ...]:
        """`names` without a prefix that they share, such as `logit_`."""
        return _classes.without_prefix(self.names)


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
    units: _splitting.Units = _splitting.ROWS


def _top(file: _files.File, columns: list[str], confidence: str, keep: Sequence[str]) -> TopScores:
    """`columns` are the predicted class and, if it is wanted, the true one."""
    values = file.numbers([confidence])[:, 0]
    texts = [[plain(text) for text in file.classes(column)] for column in columns]
    if len(texts) > 1:  # A true class goes by the model's spelling of it.
        find = class_index(answers := natural_order(set(texts[0])))
        alike = {text: answers[k] for text in set(texts[1]) if (k := find(text)) is not None}
        texts[1] = [alike.get(text, text) for text in texts[1]]
    if len(texts) > 1 and not set(texts[0]) & set(texts[1]):
        raise InputError(
            f"{file.path}: no class is in both {columns[0]!r} and {columns[1]!r}. Spell them alike "
            f"or, if {columns[0]!r} is no prediction, leave it out with --ignore."
        )
    index = {name: i for i, name in enumerate(natural_order(set().union(*texts)))}
    predicted, *labels = (np.array([index[text] for text in part], np.int32) for part in texts)
    extras = file.extras(keep, len(values))
    return TopScores(predicted, values, labels[0] if labels else None, tuple(index), *extras)


def _shown_class(file: _files.File, score: str, predicted: str, true: list[str]) -> str | None:
    """The one of two classes whose probability the score is, if the predictions show that."""
    answers = file.classes(predicted)
    two = _classes.two_of([*answers, *file.classes(true[0])])
    return _classes.favoured(file.numbers([score])[:, 0], answers, two) if two else None


class _Roles(NamedTuple):
    """The columns or arrays with the scores, the true classes, any predicted ones, and the rest."""

    scores: list[str]
    true: list[str]
    predicted: list[str]
    rest: list[str]
    are_stated: bool


def _roles(
    file: _files.File,
    scores: Sequence[str],
    label: Sequence[str],
    others: Sequence[str],
    options: ReadOptions,
    need_labels: bool,
    multilabel: bool | None,
) -> _Roles:
    names = file.names
    chosen = names.select(scores, "--scores")
    true = names.select(label, "--label" if need_labels else None) if label else names.among(_TRUE)
    true = [name for name in true if name not in chosen]
    is_unclear = len(true) > 1
    if not (label or true) and (need_labels or multilabel):
        unused = {*chosen, *names.select([*others, *options.ignore, *options.expert])}
        true = [name for name in _label_sets.columns(names.all) if name not in unused]
        true = true * (2 * len(true) <= len(names.all))  # Else they are the scores.
    if need_labels and not label and (is_unclear or not true):
        raise InputError(
            f"Name the true classes with --label. {file.path} has {listing(names.all)}."
        )
    no_answers = {*true, *names.select(options.expert)}
    predicted = [
        n for n in names.among(_PREDICTED) if n not in no_answers and file.holds_classes(n)
    ]
    taken = {*no_answers, *predicted, *names.select([*others, *options.ignore])}
    chosen = chosen or file.evident([n for n in names.all if n not in taken], _CONFIDENCE)
    used = {*no_answers, *chosen, *names.select(options.ignore), "class_names"}
    rest = [name for name in names.all if name not in used]
    return _Roles(chosen, true * need_labels, predicted, rest, bool(scores))


def _class_columns(file: _files.File, names: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Those that are named like labels, or in which most cells are among `classes`."""
    find, named, found = class_index(classes), file.names.among(_TRUE), []
    for name in names:
        with contextlib.suppress(InputError):  # It has no plain value for each example.
            texts = file.texts(name) if file.holds_classes(name) else []
            known = {text for text in set(texts) if find(text) is not None}
            if texts and (name in named or 2 * sum(text in known for text in texts) > len(texts)):
                found.append(name)
    return found


def _predicted(file: _files.File, roles: _Roles, earlier: Sequence[str]) -> list[str]:
    """Beside one score, the columns with classes that it may be the confidence in.

    `earlier` has the classes of a rule that reads a predicted class.
    """
    (score,), true, predicted, rest, _ = roles
    if predicted or not (earlier or len(true) == 1):
        return predicted
    values = file.numbers([score])[:, 0]
    classes = earlier or natural_order(set(file.classes(true[0])))
    found = _class_columns(file, rest, classes)
    if not earlier and (two := _classes.two_of(classes)):
        if class_index(two)(_classes.without_prefix([score])[0]) is not None:
            return []  # Its name says whose it is.
        if not _classes.may_be_confidence(values):
            # A column of 0 and 1 may be any flag, unless its name says otherwise.
            words = [n for n in found if n in file.names.among(_TRUE) or not _is_flag(file, n)]
            if shown := [name for name in words if _shown_class(file, score, name, true)]:
                return shown[:1]
            if words:
                raise InputError(
                    f"{file.path}: {words[0]!r} holds classes, but {score!r} is neither the "
                    "confidence in them, from 0.5 to 1, nor the score that chose them. Mend it, or "
                    f"leave out {words[0]!r} with --ignore."
                )
            return []
        found = found or [name for name in rest if _has_two_values(file, name)]
    # A rule that reads them may find several, where the first file left no doubt.
    named = [name for name in found if name in file.names.among(_TRUE)]
    return named if len(named) == 1 else found


def _is_flag(file: _files.File, name: str) -> bool:
    return all(truth(text) is not None for text in set(file.texts(name)))


def _has_two_values(file: _files.File, name: str) -> bool:
    with contextlib.suppress(InputError):
        return file.holds_classes(name) and len(set(file.texts(name))) == 2
    return False


def _of_one_score(
    file: _files.File,
    roles: _Roles,
    keep: Sequence[str],
    classes: Sequence[str],
    order: Sequence[str],
    one: bool,
) -> Scores | TopScores:
    """The confidence in a predicted class, or else the score of one of two classes."""
    (score,), true, _, _, is_stated = roles
    predicted = [] if one or classes else _predicted(file, roles, order)
    if len(predicted) > 1:
        raise InputError(
            f"{file.path}: {score!r} may be the confidence in any of {listing(predicted)}. Leave "
            "out all but the predicted class with --ignore."
        )
    is_open = predicted and true and not order
    shown = _shown_class(file, score, predicted[0], true) if is_open else None
    if predicted and not shown:
        if not is_stated and score not in file.names.among(_CONFIDENCE):
            raise InputError(
                f"{file.path}: if {score!r} is the confidence in {predicted[0]!r}, say so "
                "with --scores. Otherwise give a score for each class."
            )
        top = _top(file, predicted + true[:1], score, keep)
        return top._replace(account=[f"The predicted classes are in {predicted[0]!r}."])
    if not one and (len(true) != 1 or (file.holds_classes(score) and not is_stated)):
        raise InputError(
            f"{file.path} has one score for each example, in {score!r}. Give one for each "
            "class (for two: 1 - p and p, or 0 and the logit), or add a `pred_label` column."
        )
    values = file.numbers([score])
    found = _classes.of_one(file, true[0], score, classes, shown) if true else Labelled(None, ())
    return _scores_of(file, values, (score,), found, keep)


def _scores_of(
    file: _files.File,
    values: NDArray[Any],
    names: tuple[str, ...],
    found: Labelled,
    keep: Sequence[str],
) -> Scores:
    costs, kept = file.extras(keep, len(values))
    labels, classes, account, doubts, known = found
    scores = Scores(values, labels, names, classes, costs, kept, account=account, doubts=doubts)
    return scores if known is None or known.all() else scores._replace(known=known)


def _with_experts(file: _files.File, found: Scores, names: Sequence[str]) -> Scores:
    answers = file.answers(names, len(found.scores))
    return found._replace(
        experts=read_answers(answers, found.class_names, file.place, numbered=True)
    )


def _of_several_scores(
    file: _files.File,
    roles: _Roles,
    keep: Sequence[str],
    classes: Sequence[str],
    order: Sequence[str],
    multilabel: bool | None,
    experts: Sequence[str],
) -> Scores:
    values = file.numbers(roles.scores)
    names = file.score_names(roles.scores, values.shape[1])

    def read(places: Sequence[int]) -> Scores:
        """With the scores at `places`, where labels that are only places count those."""
        own, found = tuple(names[place] for place in places), None
        if not roles.true:
            found = Labelled(None, _classes.without_prefix(own))
        elif multilabel is not False:
            found = _label_sets.read(file, roles.true, own, classes, surely=bool(multilabel))
        found = found or _classes.of_several(file, roles.true, own, classes)
        scores = values if own == names else values[:, places]
        return _with_experts(file, _scores_of(file, scores, own, found, keep), experts)

    as_filed = list(range(len(names)))
    places = _classes.order_of(names, order) if order else as_filed
    if places == as_filed or classes or not roles.true:
        return read(places)
    own = _reordered(read(as_filed), places)
    if file.names.get("class_names"):
        return own
    # A table's columns may have moved with its numbering of the classes, or without.
    rules = read(places)
    if np.array_equal(own.labels, rules.labels):  # type: ignore[arg-type]
        return rules
    best = max(rules, own, key=_agreement)
    doubt = (
        "The scores are in another order than the rule's, and the labels go by place. They are "
        f"counted in {'the file' if best is own else 'the rule'}'s order, which fits them better."
    )
    return best._replace(doubts=(*best.doubts, doubt))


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


def load_scores(
    path: _readers.Location | Any,
    *,
    scores: Sequence[str] = (),
    label: Sequence[str] = (),
    keep: Sequence[str] = (),
    need_labels: bool = True,
    options: ReadOptions = DEFAULTS,
    encoding: str | None = None,
    classes: Sequence[str] = (),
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
        label: The array or column of class indices or names, or the 0/1 columns. By default
            `options.label`, or the one named like `label`, `y_true` or `ground_truth`.
        keep: Columns to hand back as text, such as identifiers.
        need_labels: If false, the labels may be absent and are not read.
        options: The table's dialect, its cost column and the columns to leave out.
        encoding: This file's own. That of `options` is passed over for a `later` file in Unicode.
        classes: The label that each score is for, in order, or as one list with commas.
        one_score: A single score is that of a class, even beside a column of predictions.
        order: The `score_classes` of an earlier file, to put these scores in the order of those;
            or its `class_names`, if it had only a predicted class.
        multilabel: Whether a row may have several labels. By default, if enough rows do.
        later: Whether `options` are those of an earlier file, as they are without `need_labels`.
    """
    is_path = isinstance(path, str | os.PathLike)
    reader, place = _readers.find(pathlib.Path(path).expanduser() if is_path else path)
    later = later or not need_labels
    options = for_later_file(options, place.path, encoding or (None if later else options.encoding))
    scores, label, keep = as_names(scores), as_names(label) or options.label, as_names(keep)
    expected = [*scores, *(label or _TRUE), *keep, *_PREDICTED, *_CONFIDENCE]
    file = _files.open_file((reader, place), options, expected, labelled=need_labels)
    others = [*keep, *(name or "" for name in (options.cost_column, options.group, options.time))]
    roles = _roles(file, scores, label, others, options, need_labels, multilabel)
    if len(classes := as_names(classes)) == 1:
        classes = tuple(name.strip() for name in classes[0].split(","))
    experts = options.expert if need_labels else ()
    if len(roles.scores) == 1 and file.width(roles.scores[0]) == 1:
        found = _of_one_score(file, roles, keep, classes, order, one_score)
        found = _with_experts(file, found, experts) if isinstance(found, Scores) else found
    else:
        found = _of_several_scores(file, roles, keep, classes, order, multilabel, experts)
    account = [
        f"The {role} are in {listing(names, 4)}, {'by' if given else 'found without'} {flag}."
        for role, names, flag, given in (
            ("scores", roles.scores, "--scores", scores),
            ("labels", roles.true, "--label", label),
        )
        if names
    ]
    if need_labels:
        taken = {*roles.scores, *roles.true, *roles.predicted}
        taken.update(file.names.select([*others, *options.ignore, *options.expert]))
        rest = [name for name in file.names.all if name not in taken]
        values = found.confidence[:, None] if isinstance(found, TopScores) else found.scores
        units = _splitting.read(file, rest, values, np.asarray(found.labels), options, later=later)
        found = found._replace(units=units)
    return found._replace(
        account=(*file.account, *account, *found.account),
        doubts=(*file.notes, *found.doubts),
        empty=file.empty,
    )
