"""Another model's outputs on held-out examples, from a .npz file or a table."""

import os
import pathlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject._errors import InputError
from jaxreject.data._experts import Experts, read_answers
from jaxreject.data._names import LABEL_NAMES, listing, natural_order, plain
from jaxreject.data._options import DEFAULTS, ReadOptions, as_names, for_later_file
from jaxreject.data._scores import _files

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
        labels: `[N]` int32 in [0, K), or None if they were not asked for.
        names: The K score columns' names. For an array, its `class_names` or "0", "1" and so on.
        class_names: `names` without a prefix that they share, such as `logit_`.
        costs: `[N]`, if the file has the cost column.
        kept: The text of each column that was asked for.
        experts: Their answers, if `options` name any and the labels were asked for.
    """

    scores: NDArray[Any]
    labels: NDArray[Any] | None
    names: tuple[str, ...]
    class_names: tuple[str, ...]
    costs: NDArray[Any] | None
    kept: dict[str, list[str]]
    experts: Experts = Experts()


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


def _class_names(names: Sequence[str]) -> tuple[str, ...]:
    prefix = re.match(rf"(?:{_files.PREFIX})(?:[ _.:(\[-]+|(?=\d))", names[0], re.IGNORECASE)
    if not prefix or not all(name.startswith(prefix[0]) for name in names):
        return tuple(names)
    closing = {"(": ")", "[": "]"}.get(prefix[0][-1], "")
    return tuple(name[prefix.end() :].removesuffix(closing) for name in names)


def _indices(file: _files.File, column: str, names: Sequence[str]) -> NDArray[Any]:
    """Class names where all labels are such, and else indices."""
    texts = file.classes(column)
    readings = [names, _class_names(names), [str(i) for i in range(len(names))]]
    indices = [{plain(name).casefold(): i for i, name in enumerate(r)} for r in readings]
    for index, reading in zip(indices, readings, strict=True):
        index.update({name: i for i, name in enumerate(reading)})
    distinct = set(texts)
    found = [
        {t: index.get(t, index.get(plain(t).casefold(), -1)) for t in distinct} for index in indices
    ]
    best = max(found, key=lambda codes: sum(code >= 0 for code in codes.values()))
    labels = np.array([best[text] for text in texts], np.int32)
    if (wrong := labels < 0).any():
        raise InputError(
            f"{file.place(wrong.argmax())}: the label {texts[wrong.argmax()]!r:.60} is neither an "
            f"index from 0 to {len(names) - 1} nor one of {listing(_class_names(names))}. "
            "Mend it, or check --label and --scores."
        )
    return labels


def _labels(file: _files.File, columns: list[str], names: Sequence[str]) -> NDArray[Any]:
    if len(columns) == 1 and file.width(columns[0]) == 1:
        return _indices(file, columns[0], names)
    one_hot = file.numbers(columns)
    if one_hot.shape[1] != len(names):
        raise InputError(
            f"{file.path} has one-hot labels of {one_hot.shape[1]} classes and scores of "
            f"{len(names)}. Check --label and --scores."
        )
    if (wrong := ~np.isin(one_hot, (0, 1)).all(1) | (one_hot.sum(1) != 1)).any():
        raise InputError(
            f"{file.place(wrong.argmax())}: the labels are not one-hot. Give it one class."
        )
    # Columns such as `is_dog, is_cat` need not be in the order of the scores.
    classes = _class_names(names)
    own = [
        max((name for name in classes if c.endswith(name)), key=len, default="") for c in columns
    ]
    order = [own.index(name) for name in classes] if set(own) == set(classes) else slice(None)
    return one_hot[:, order].argmax(1).astype(np.int32)


def _top(file: _files.File, columns: list[str], confidence: str, keep: Sequence[str]) -> TopScores:
    """`columns` are the predicted class and, if it is wanted, the true one."""
    values = file.numbers([confidence])[:, 0]
    texts = [[plain(text) for text in file.classes(column)] for column in columns]
    if len(texts) > 1 and not set(texts[0]) & set(texts[1]):
        raise InputError(
            f"{file.path}: no class is in both {columns[0]!r} and {columns[1]!r}. Spell them alike."
        )
    index = {name: i for i, name in enumerate(natural_order(set().union(*texts)))}
    predicted, *labels = (np.array([index[text] for text in part], np.int32) for part in texts)
    extras = file.extras(keep, len(values))
    return TopScores(predicted, values, labels[0] if labels else None, tuple(index), *extras)


def load_scores(
    path: str | os.PathLike[str],
    *,
    scores: Sequence[str] = (),
    label: Sequence[str] = (),
    keep: Sequence[str] = (),
    need_labels: bool = True,
    options: ReadOptions = DEFAULTS,
    encoding: str | None = None,
) -> Scores | TopScores:
    """Reads a model's logits or probabilities, and the true classes.

    A file with only a predicted class and a confidence for each example gives `TopScores`.

    Args:
        path: A .npz file, a table, or a file whose registered reader gives the scores as inputs.
        scores: The array, or the columns in the classes' order. By default those named like
            `logits` or `prob_cat`, or else all the other numeric ones.
        label: The array or column of class indices or names, or the one-hot columns. By default
            `options.label`, or the one named like `label`, `y_true` or `ground_truth`.
        keep: Columns to hand back as text, such as identifiers.
        need_labels: If false, the labels may be absent and are not read.
        options: The table's dialect, its cost column and the columns to leave out.
        encoding: This file's own. Without `need_labels`, `options` are those of an earlier file,
            and their encoding is passed over where this one is Unicode.
    """
    path = pathlib.Path(path).expanduser()
    options = for_later_file(options, path, encoding or (options.encoding if need_labels else None))
    scores, label, keep = as_names(scores), as_names(label) or options.label, as_names(keep)
    expected = [*scores, *(label or _TRUE), *keep, *_PREDICTED, *_CONFIDENCE]
    file = _files.open_file(path, options, expected, labelled=need_labels)
    names = file.names
    chosen = names.select(scores, "--scores")
    true = names.select(label, "--label" if need_labels else None) if label else names.among(_TRUE)
    true = [name for name in true if name not in chosen]
    if need_labels and not label and len(true) != 1:
        raise InputError(
            f"Name the true classes with --label. {file.path} has {listing(names.all)}."
        )
    taken = {
        *true,
        *names.select([*keep, *options.ignore, *options.expert, options.cost_column or ""]),
    }
    predicted = [
        n
        for n in names.among(_PREDICTED)
        if n not in {*true, *names.select(options.expert)} and file.holds_classes(n)
    ]
    chosen = chosen or file.evident(
        [n for n in names.all if n not in {*taken, *predicted}], _CONFIDENCE
    )
    if len(chosen) == 1 and file.width(chosen[0]) == 1 and len(predicted) == 1:
        if not scores and chosen[0] not in names.among(_CONFIDENCE):
            raise InputError(
                f"{file.path}: if {chosen[0]!r} is the confidence in {predicted[0]!r}, say so "
                "with --scores. Otherwise give a score for each class."
            )
        return _top(file, predicted + true[:1] * need_labels, chosen[0], keep)
    values = file.numbers(chosen)
    if values.shape[1] < 2:
        raise InputError(
            f"{file.path} has one score for each example, in {chosen[0]!r}. Give one for each "
            "class (for two: 1 - p and p, or 0 and the logit), or add a `pred_label` column."
        )
    score_names = file.score_names(chosen, values.shape[1])
    labels = _labels(file, true, score_names) if need_labels else None
    extras = file.extras(keep, len(values))
    classes, answers = (
        _class_names(score_names),
        file.answers(options.expert if need_labels else (), len(values)),
    )
    experts = read_answers(answers, classes, file.place, numbered=True)
    return Scores(values, labels, score_names, classes, *extras, experts)
