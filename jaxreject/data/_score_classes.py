"""Which class each column of scores belongs to, and which of those each parsed label means."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject._errors import InputError, Message, Note, input_error
from jaxreject.data import _labels
from jaxreject.data._parsing import (
    IDENTIFIER,
    class_index,
    folded,
    is_yes_no,
    listing,
    match_classes,
    natural_order,
    numbered,
    plain,
    truth,
)

if TYPE_CHECKING:
    from jaxreject.data._frame import Frame

SCORE_WORD = (
    "logits?|log_?probs?|probabilit(?:y|ies)|probas?|probs?|scores?|outputs?|preds?|class|p|z"
)
SCORE_NAME = re.compile(rf"({SCORE_WORD})(?:[ _.:(\[-]+.+|\d+)", re.IGNORECASE)
# In `logit_-1` the dash is a minus.
_PREFIX = re.compile(rf"(?:{SCORE_WORD})(?:[ _.:(\[]+(?=-\d)|[ _.:(\[-]+|(?=\d))", re.IGNORECASE)
_SUFFIX = re.compile(rf"[ _.-](?:{SCORE_WORD})$", re.IGNORECASE)
_LABEL_WORD = r"labels?|y(?:[ _.]true)?|true|truth|targets?|gold|actual|is|has"
_LABEL_NAME = re.compile(rf"({_LABEL_WORD})(?:[ _.:-]+.+|\d+)", re.IGNORECASE)
# With fewer rows that have no class or several, those are likelier slips in one-hot labels.
_FEWEST_ROWS, _LEAST_SHARE = 3, 0.02


def by_number(names: list[str]) -> list[str]:
    """`p0, p1, p10, p2` in the order of their numbers, so that files agree on it."""
    numbers = [re.fullmatch(r"\D*(\d+)\D?", name) for name in names]
    keys = {name: int(match[1]) for name, match in zip(names, numbers, strict=True) if match}
    return sorted(names, key=keys.__getitem__) if len(keys) == len(names) else names


def families(names: Sequence[str], prefixed: re.Pattern[str]) -> list[list[str]]:
    """The groups of names that share such a prefix."""
    groups = collections.defaultdict(list)
    for name in names:
        if match := prefixed.fullmatch(name):
            groups[match[1].lower()].append(name)
    return [by_number(group) for group in groups.values() if len(group) > 1]


def without_prefix(names: Sequence[str]) -> tuple[str, ...]:
    prefix = _PREFIX.match(names[0])
    if not prefix or not all(name.lower().startswith(prefix[0].lower()) for name in names):
        return tuple(names)
    closing = {"(": ")", "[": "]"}.get(prefix[0][-1], "")
    return tuple(name[prefix.end() :].removesuffix(closing) for name in names)


def _short(names: Sequence[str]) -> tuple[str, ...]:
    """The scores' names without a word for a score, in front or behind."""
    if all(map(_SUFFIX.search, names)):
        return tuple(_SUFFIX.sub("", name) for name in names)
    return without_prefix(names)


def _shared_words(names: Sequence[str]) -> int:
    """The length of the whole words that all names begin with."""
    alike = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return len(re.sub(r"[^\W_]*$", "", "".join(letters[0] for letters in alike)))


def _bare(names: Sequence[str]) -> list[str]:
    """Without the words that all have in front or behind, as in `is_cat` and `cat_prob`."""
    front = _shared_words(names)
    back = _shared_words([name[front:][::-1] for name in names])
    return [name[front : len(name) - back] for name in names]


def _places(names: Sequence[str], among: Sequence[str]) -> list[int | None]:
    """Where each name is among the others, by the spelling that finds the most."""
    pairs = (
        [class_index(theirs, truths=False)(name) for name in ours]
        for ours in (names, without_prefix(names), _bare(names))
        for theirs in (among, _bare(among))
    )
    return max(pairs, key=lambda places: len(set(places) - {None}))


def indicator_columns(names: Sequence[str]) -> list[str]:
    """The label columns, if names show them: `y_cat` and its like, or `cat` beside `p_cat`."""
    names = [name for name in names if not IDENTIFIER.fullmatch(name)]
    scores = families(names, SCORE_NAME)
    if len(found := families(names, _LABEL_NAME)) == 1:
        return found[0]
    if len(scores) == 1:
        wanted = set(map(folded, without_prefix(scores[0])))
        if len(own := [name for name in names if folded(name) in wanted]) == len(wanted):
            return own
    return []


def order_of(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The place of each of a rule's scores: by name, or as it is where a side only has numbers."""
    short = without_prefix(names)
    if len(names) == len(wanted):
        for own, fold in itertools.product((short, names), (False, True)):
            ours, theirs = ([n.casefold() if fold else n for n in side] for side in (wanted, own))
            places = {name: place for place, name in enumerate(theirs)}
            if len(places) == len(ours) and places.keys() == set(ours):
                return [places[name] for name in ours]
        if numbered(len(names)) in (tuple(wanted), short):
            return list(range(len(names)))
    raise input_error(
        "The rule reads scores of {wanted}, and this file has {found}. Name its scores with "
        "{option.scores}.",
        wanted=f"{len(wanted)} classes ({', '.join(wanted):.80})",
        found=f"{len(names)} ({', '.join(names):.80})",
    )


def _are_numbers(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"-?\d+", name) for name in names)


def two_classes(texts: Sequence[str]) -> list[str] | None:
    """The two classes, no before yes, if these are two."""
    seen = natural_order({plain(text) for text in texts})
    if is_yes_no(seen) and len({truth(text) for text in seen}) == 2:
        return [next(text for text in seen if truth(text) == value) for value in (0, 1)]
    return ["0", "1"] if set(seen) < {"0", "1"} else seen if len(seen) == 2 else None


def class_cells(frame: Frame, name: str) -> tuple[list[str], NDArray[Any]]:
    """As `label_cells`, for a column that must have a class in each row."""
    values, codes = _labels.label_cells([frame], name)
    if "" in values:
        row = np.argmax(codes == values.index(""))
        raise InputError(f"{frame.place(row)}: {name!r} is empty. Give its class.")
    return values, codes


def _pairs(left: Sequence[str], verb: str, right: Sequence[str]) -> str:
    shown = (f"{a!r:.30} {verb} {b!r:.30}" for a, b in zip(left[:3], right, strict=False))
    return ", ".join(shown)


class Matched(NamedTuple):
    """The rows' labels, the names to answer with, how the two were matched, and any doubt."""

    labels: NDArray[Any] | None
    class_names: tuple[str, ...]
    account: tuple[str, ...] = ()
    doubts: tuple[Note, ...] = ()
    known: NDArray[Any] | None = None


@dataclasses.dataclass(frozen=True)
class LabelMatcher:
    """Matches a file's labels to its scores.

    Attributes:
        columns: Those that hold the labels.
        stated: The label that each score is for, if the user or a rule says.
        stated_by: Who does, in words.
    """

    frame: Frame
    columns: Sequence[str]
    stated: tuple[str, ...]
    stated_by: str

    def _check_stated(self, count: int) -> None:
        if self.stated and not len(set(self.stated)) == len(self.stated) == count:
            raise self.frame.file_error(
                "{option.classes} has {stated}, and {path} has scores for {count} classes. Give "
                "each one's label once, in the scores' order.",
                stated=listing(self.stated),
                count=count,
            )

    def _account(self, template: str, how: str, **values: Any) -> tuple[Message]:
        return (Message(template, how=self.stated_by if self.stated else how, **values),)

    def one_score(self, name: str, shown: str | None) -> Matched:
        """The score is that of the second of two classes. Predictions may have `shown` which."""
        values, _ = class_cells(self.frame, self.columns[0])
        self._check_stated(2)
        if (two := list(self.stated) or two_classes([*values, *filter(None, [shown])])) is None:
            raise InputError(
                f"{self.frame.path} has one score for each example, in {name!r}, and the classes "
                f"{listing(natural_order(values))}. Give a score for each class, or add a "
                "`pred_label` column."
            )
        named = class_index(two)(without_prefix([name])[0])
        how, doubts = "the later of the two", []
        if not self.stated and (shown or named is not None):
            how = "as the predicted classes show" if shown else "by its name"
            two = two[::-1] if (shown == two[0] if shown else named == 0) else two
        elif not (self.stated or is_yes_no(two) or _are_numbers(two)):
            template = (
                "{column!r} is taken to be the score of {two[1]!r}. If it is that of {two[0]!r}, "
                "give {option.classes} {two[1]} {two[0]}."
            )
            doubts = [Note("assumed_class", template, column=name, two=two)]
        labels = dataclasses.replace(self, stated=tuple(two))._classes(two).labels
        template = "Classes (2): {two}. The one score is that of {two[1]!r}, {how}."
        account = self._account(template, how, two=listing(two))
        return Matched(labels, tuple(two), account, tuple(doubts))

    def several_scores(self, names: Sequence[str], multilabel: bool | None) -> Matched:
        """Unless `multilabel` says, a row may have several labels if enough rows do."""
        self._check_stated(len(names))
        if (width := sum(map(self.frame.width, self.columns))) == 1:
            tags = None if multilabel is False else self._tags(names, surely=bool(multilabel))
            return tags or self._classes(names)
        if width != len(names):
            raise self.frame.file_error(
                "{path} has one-hot or 0/1 labels of {width} classes and scores of {count}. Check "
                "{option.label} and {option.scores}.",
                width=width,
                count=len(names),
            )
        values, known = _labels.read_indicators(self.frame, self.columns)
        if multilabel is None:
            odd = abs(np.sum(values, axis=1, where=known) - 1) > 0.05
            multilabel = odd.sum() >= max(_FEWEST_ROWS, _LEAST_SHARE * len(odd))
        return (self._label_sets if multilabel else self._one_hot)(names, values, known)

    def _classes(self, names: Sequence[str]) -> Matched:
        """By the stated classes; or else by the scores' names, or their places if those fit more.

        Unless the classes are stated, 0 and 1 are places, and no spellings of columns `yes, no`.
        """
        values, codes = class_cells(self.frame, self.columns[0])
        short, places, stated = without_prefix(names), numbered(len(names)), self.stated
        spellings = [stated] if stated else [short, tuple(names), places]
        best, found = match_classes(values, spellings, truths=bool(stated))
        labels, spelling = np.array(found, np.int32)[codes], spellings[best]
        if (wrong := labels < 0).any():
            known = "neither an index from 0 to {last} nor one of"
            raise input_error(
                "{place}: the label {label!r:.60} is "
                + ("not one of {option.classes}" if stated else known)
                + (
                    " {classes}. Fix it, or check {option.label} and {option.scores}. To say which "
                    "label each score is for, list the labels in the scores' order with "
                    "{option.classes}."
                ),
                place=self.frame.place(wrong.argmax()),
                label=values[codes[wrong.argmax()]],
                last=places[-1],
                classes=listing(stated or short),
            )
        how = "by name" if spelling != places else "counted from 0"
        pairs, doubts = _pairs(spelling, "is", names), []
        template = (
            "Classes ({count:,}), {how}: the label {pairs}" + ", ..." * (len(names) > 3) + "."
        )
        account = self._account(template, how, count=len(names), pairs=pairs)
        by_place = match_classes(values, [places], truths=False)[1]
        if not stated and -1 not in by_place and by_place != found:
            template = (
                "The labels fit two numberings. They are matched {how}, so that {pairs}. To count "
                "them from 0, give {option.classes} {places}."
            )
            listed = " ".join(places[:6]) + " ..." * (len(places) > 6)
            doubts = [Note("two_numberings", template, how=how, pairs=pairs, places=listed)]
        # Where the scores have only numbers, an answer is the label's number, not the column's.
        is_renumbered = _are_numbers(short) and spelling != tuple(names)
        return Matched(labels, spelling if is_renumbered else short, account, tuple(doubts))

    def _tags(self, names: Sequence[str], *, surely: bool) -> Matched | None:
        values, codes = _labels.label_cells([self.frame], self.columns[0])
        short = _short(names)
        spellings = [self.stated] if self.stated else [short, numbered(len(names))]
        finders = [class_index(spelling, truths=False) for spelling in spellings]

        def is_class(text: str) -> bool:
            return any(find(text) is not None for find in finders)

        tags = [[] if v == "?" else _labels.split_known_tags(v, is_class) for v in values]
        seen = list(dict.fromkeys(itertools.chain(*tags)))
        best, _ = match_classes(seen, spellings, truths=False)
        are_several = [len(each) > 1 and None not in map(finders[best], each) for each in tags]
        if not surely and np.array(are_several)[codes].sum() < _FEWEST_ROWS:
            return None
        sets: list[Any] = []
        for code, (value, own) in enumerate(zip(values, tags, strict=True)):
            own = value.split(",") if re.fullmatch(r"\d+,0", value) else own  # Here 2,0 is not 2.0.
            sets.append(list(map(finders[best], own)))
            if None in sets[-1]:
                raise input_error(
                    "{place}: the tag {tag!r:.60} is none of {classes}. Fix it, or list the tags "
                    "in the scores' order with {option.classes}.",
                    place=self.frame.place(np.argmax(codes == code)),
                    tag=own[sets[-1].index(None)],
                    classes=listing(self.stated or short),
                )
        labels = _labels.tag_matrix(self.frame, sets, codes, len(names))
        known = np.broadcast_to((np.array(values) != "?")[codes, None], labels.shape)
        template = "Labels ({count:,}), several a row: the tags in {column!r}, {how}."
        how = "counted from 0" if best else "by name"
        account = self._account(template, how, count=len(names), column=self.columns[0])
        return Matched(labels, self.stated or short, account, known=known)

    def _label_sets(
        self, names: Sequence[str], values: NDArray[Any], known: NDArray[Any]
    ) -> Matched:
        own, short = self.columns, _short(names)
        if len(own) == 1:
            matched = f"Labels ({len(names):,}), several a row, matched to the scores in order."
            return Matched(values, self.stated or short, (matched,), known=known)
        places, how = _places(self.stated or names, own), "by name"
        order = [place for place in dict.fromkeys(places) if place is not None]
        if len(order) < len(own):
            if self.stated or any(place not in (None, at) for at, place in enumerate(places)):
                raise self.frame.file_error(
                    "{path}: the scores {scores} match only some of the labels {labels}. List the "
                    "labels' columns in the scores' order with {option.classes}.",
                    scores=listing(self.stated or names),
                    labels=listing(own),
                )
            order, how = list(range(len(own))), "in order"
        pairs = _pairs([own[k] for k in order], "has", names) + ", ..." * (len(own) > 3)
        template = "Labels ({count:,}), several a row, {how}: {pairs}."
        account = self._account(template, how, count=len(own), pairs=pairs)
        bare = _bare(own) if families(own, _LABEL_NAME) else own
        titles = short if how == "by name" and not self.stated else tuple(bare[k] for k in order)
        return Matched(values[:, order], titles, account, known=known[:, order])

    def _one_hot(self, names: Sequence[str], values: NDArray[Any], known: NDArray[Any]) -> Matched:
        if self.stated:
            raise input_error(
                "One-hot labels are matched by their order or their names. Leave out "
                "{option.classes}."
            )
        if (wrong := ~(known & np.isin(values, (0, 1))).all(1) | (values.sum(1) != 1)).any():
            raise input_error(
                "{place}: the labels are not one-hot. Give it one class or, if a row may have "
                "several labels, calibrate with the model's {option.loss}, such as bce.",
                place=self.frame.place(wrong.argmax()),
            )
        # Columns such as `is_dog, is_cat` need not be in the order of the scores.
        classes = without_prefix(names)
        ends = (
            (name for name in classes if c.lower().endswith(name.lower())) for c in self.columns
        )
        own = [max(fitting, key=len, default="") for fitting in ends]
        by_name = set(own) == set(classes)
        order = [own.index(name) for name in classes] if by_name else slice(None)
        how = "by name" if by_name else "in order"
        account = f"Classes ({len(names):,}): one-hot labels, matched to the scores {how}."
        return Matched(values[:, order].argmax(1).astype(np.int32), classes, (account,))
