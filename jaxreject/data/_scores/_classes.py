"""Which class each score belongs to, and which of those each label means."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject._errors import InputError
from jaxreject.data._names import class_index, is_yes_no, listing, natural_order, plain, truth
from jaxreject.data._scores import _files

# In `logit_-1` the dash is a minus.
_PREFIX = re.compile(rf"(?:{_files.PREFIX})(?:[ _.:(\[]+(?=-\d)|[ _.:(\[-]+|(?=\d))", re.IGNORECASE)
_HOW = "To say which label each score is for, list the labels in the scores' order with --classes."


class Labelled(NamedTuple):
    """The rows' labels, the names to answer with, how the two were matched, and any doubt."""

    labels: NDArray[Any] | None
    class_names: tuple[str, ...]
    account: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    known: NDArray[Any] | None = None


def without_prefix(names: Sequence[str]) -> tuple[str, ...]:
    prefix = _PREFIX.match(names[0])
    if not prefix or not all(name.lower().startswith(prefix[0].lower()) for name in names):
        return tuple(names)
    closing = {"(": ")", "[": "]"}.get(prefix[0][-1], "")
    return tuple(name[prefix.end() :].removesuffix(closing) for name in names)


def order_of(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The place of each of a rule's scores: by name, or as it is where a side only has numbers."""
    short = without_prefix(names)
    if len(names) == len(wanted):
        for own, fold in itertools.product((short, names), (False, True)):
            ours, theirs = ([n.casefold() if fold else n for n in side] for side in (wanted, own))
            places = {name: place for place, name in enumerate(theirs)}
            if len(places) == len(ours) and places.keys() == set(ours):
                return [places[name] for name in ours]
        if tuple(map(str, range(len(names)))) in (tuple(wanted), short):
            return list(range(len(names)))
    raise InputError(
        f"The rule reads scores of {len(wanted)} classes ({', '.join(wanted):.80}), and this file "
        f"has {len(names)} ({', '.join(names):.80}). Name its scores with --scores."
    )


def _codes(texts: Sequence[str], reading: Sequence[str], *, stated: bool) -> dict[str, int]:
    """The place of each different text in `reading`, or -1.

    Unless the classes are stated, 0 and 1 are places, and no spellings of columns `yes, no`.
    """
    find = class_index(reading, truths=stated)
    return {text: -1 if (code := find(text)) is None else code for text in dict.fromkeys(texts)}


def _are_numbers(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"-?\d+", name) for name in names)


def check_stated(stated: Sequence[str], count: int, file: _files.File) -> None:
    if len(set(stated)) != count or len(stated) != count:
        raise InputError(
            f"--classes has {listing(stated)}, and {file.path} has scores for {count} classes. "
            "Give each one's label once, in the scores' order."
        )


def _by_text(
    file: _files.File, column: str, names: Sequence[str], stated: Sequence[str]
) -> Labelled:
    """By the stated classes; or else by the scores' names, or by their places if those fit more."""
    texts, short = file.classes(column), without_prefix(names)
    places = tuple(map(str, range(len(names))))
    readings = [tuple(stated)] if stated else [short, tuple(names), places]
    found = [_codes(texts, reading, stated=bool(stated)) for reading in readings]
    misses = [list(codes.values()).count(-1) for codes in found]
    reading, codes = readings[first := misses.index(min(misses))], found[first]
    labels = np.array([codes[text] for text in texts], np.int32)
    if (wrong := labels < 0).any():
        known = (
            "not one of --classes"
            if stated
            else f"neither an index from 0 to {places[-1]} nor one of"
        )
        raise InputError(
            f"{file.place(wrong.argmax())}: the label {texts[wrong.argmax()]!r:.60} is {known} "
            f"{listing(stated or short)}. Mend it, or check --label and --scores. {_HOW}"
        )
    pairs = ", ".join(f"{a!r:.30} is {b!r:.30}" for a, b in zip(reading[:3], names, strict=False))
    how = "as --classes says" if stated else "by name" if reading != places else "counted from 0"
    account = f"Classes ({len(names):,}), {how}: the label {pairs}{', ...' * (len(names) > 3)}."
    doubts = [
        f"The labels fit two numberings. They are matched {how}, so that {pairs}. To count them "
        f"from 0, give --classes {' '.join(places[:6])}{' ...' * (len(places) > 6)}."
    ] * (not stated and misses[-1] == 0 and found[-1] != codes)
    # Where the scores have only numbers, an answer must be the label's number, not the column's.
    is_renumbered = _are_numbers(short) and reading != tuple(names)
    return Labelled(labels, reading if is_renumbered else short, (account,), tuple(doubts))


def _one_hot(file: _files.File, columns: list[str], names: Sequence[str]) -> Labelled:
    one_hot = file.numbers(columns)
    if one_hot.shape[1] != len(names):
        raise InputError(
            f"{file.path} has one-hot labels of {one_hot.shape[1]} classes and scores of "
            f"{len(names)}. Check --label and --scores."
        )
    if (wrong := ~np.isin(one_hot, (0, 1)).all(1) | (one_hot.sum(1) != 1)).any():
        raise InputError(
            f"{file.place(wrong.argmax())}: the labels are not one-hot. Give it one class or, if "
            "a row may have several labels, calibrate with the model's --loss, such as bce."
        )
    # Columns such as `is_dog, is_cat` need not be in the order of the scores.
    classes = without_prefix(names)
    ends = ((name for name in classes if c.lower().endswith(name.lower())) for c in columns)
    own = [max(fitting, key=len, default="") for fitting in ends]
    by_name = set(own) == set(classes)
    order = [own.index(name) for name in classes] if by_name else slice(None)
    how = "by name" if by_name else "in order"
    account = f"Classes ({len(names):,}): one-hot labels, matched to the scores {how}."
    return Labelled(one_hot[:, order].argmax(1).astype(np.int32), classes, (account,))


def of_several(
    file: _files.File, columns: list[str], names: Sequence[str], stated: Sequence[str]
) -> Labelled:
    """For a score of each class. `columns` hold the labels."""
    if stated:
        check_stated(stated, len(names), file)
    if len(columns) == 1 and file.width(columns[0]) == 1:
        return _by_text(file, columns[0], names, stated)
    if stated:
        raise InputError("One-hot labels go by their order or their names. Leave out --classes.")
    return _one_hot(file, columns, names)


def two_of(texts: Sequence[str]) -> list[str] | None:
    """The two classes, no before yes, if these are two."""
    seen = natural_order({plain(text) for text in texts})
    if is_yes_no(seen) and len({truth(text) for text in seen}) == 2:
        return [next(text for text in seen if truth(text) == value) for value in (0, 1)]
    return ["0", "1"] if set(seen) < {"0", "1"} else seen if len(seen) == 2 else None


def may_be_confidence(values: NDArray[Any]) -> bool:
    """That in the likelier of two classes. A threshold or a rounding may leave a few lower."""
    return bool(np.mean(values >= 0.495) > 0.9 and values.min() >= 0 and values.max() <= 1)


def favoured(values: NDArray[Any], predicted: Sequence[str], two: list[str]) -> str | None:
    """The class whose probability `values` must be, since they cannot be a confidence.

    A confidence between two classes is never under a half, nor always lower for one of them.
    """
    second = np.array([plain(text) == two[1] for text in predicted])
    for name, chosen in ((two[1], second), (two[0], ~second)):
        low, high = values[~chosen], values[chosen]
        if len(low) and np.median(low) < 0.5 and low.max() <= high.min(initial=np.inf):
            return name
    return None


def of_one(
    file: _files.File, column: str, name: str, stated: Sequence[str], shown: str | None
) -> Labelled:
    """For one score a row, which is the second of two classes'. Predictions may have `shown` it."""
    texts = file.classes(column)
    if stated:
        check_stated(stated, 2, file)
    if (two := list(stated) or two_of([*texts, *filter(None, [shown])])) is None:
        raise InputError(
            f"{file.path} has one score for each example, in {name!r}, and the classes "
            f"{listing(natural_order(set(texts)))}. Give a score for each class, or add a "
            "`pred_label` column."
        )
    named = class_index(two)(without_prefix([name])[0])
    why, doubts = "as --classes says", []
    if not stated and (shown or named is not None):
        why = "as the predicted classes show" if shown else "by its name"
        two = two[::-1] if (shown == two[0] if shown else named == 0) else two
    elif not stated:
        why = "the later of the two"
        doubts = [
            f"{name!r} is taken to be the score of {two[1]!r}. If it is that of {two[0]!r}, give "
            f"--classes {two[1]} {two[0]}."
        ] * (not (is_yes_no(two) or _are_numbers(two)))
    labels = _by_text(file, column, two, two).labels
    account = f"Classes (2): {listing(two)}. The one score is that of {two[1]!r}, {why}."
    return Labelled(labels, tuple(two), (account,), tuple(doubts))
