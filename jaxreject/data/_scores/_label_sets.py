"""Several labels for each example, and which score belongs to each."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject._errors import InputError
from jaxreject.data._names import IDENTIFIER, class_index, folded, listing
from jaxreject.data._scores import _files
from jaxreject.data._scores._classes import Labelled, check_stated, without_prefix

_TRUE = r"labels?|y(?:[ _.]true)?|true|truth|targets?|gold|actual|is|has"
_PREFIXED = re.compile(rf"({_TRUE})(?:[ _.:-]+.+|\d+)", re.IGNORECASE)
_SUFFIX = re.compile(rf"[ _.-](?:{_files.PREFIX})$", re.IGNORECASE)
# With fewer rows that have no class or several, those are likelier slips in one-hot labels.
_FEWEST_ROWS, _LEAST_SHARE = 3, 0.02


def _shared_words(names: Sequence[str]) -> int:
    """The length of the whole words that all names begin with."""
    alike = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return len(re.sub(r"[^\W_]*$", "", "".join(letters[0] for letters in alike)))


def _bare(names: Sequence[str]) -> list[str]:
    """Without the words that all have in front or behind, as in `is_cat` and `cat_prob`."""
    front = _shared_words(names)
    back = _shared_words([name[front:][::-1] for name in names])
    return [name[front : len(name) - back] for name in names]


def _short(names: Sequence[str]) -> tuple[str, ...]:
    """The scores' names without a word for a score, in front or behind."""
    if all(map(_SUFFIX.search, names)):
        return tuple(_SUFFIX.sub("", name) for name in names)
    return without_prefix(names)


def _places(names: Sequence[str], among: Sequence[str]) -> list[int | None]:
    """Where each name is among the others, by the spelling that finds the most."""
    pairs = (
        [class_index(theirs, truths=False)(name) for name in ours]
        for ours in (names, without_prefix(names), _bare(names))
        for theirs in (among, _bare(among))
    )
    return max(pairs, key=lambda places: len(set(places) - {None}))


def columns(names: Sequence[str]) -> list[str]:
    """The label columns, if names show them: `y_cat` and its like, or `cat` beside `p_cat`."""
    names = [name for name in names if not IDENTIFIER.fullmatch(name)]
    scores = _files.families(names, _files.PREFIXED)
    if len(found := _files.families(names, _PREFIXED)) == 1:
        return found[0]
    if len(scores) == 1:
        wanted = set(map(folded, without_prefix(scores[0])))
        if len(own := [name for name in names if folded(name) in wanted]) == len(wanted):
            return own
    return []


def _are_several(values: NDArray[Any], known: NDArray[Any]) -> bool:
    odd = abs(np.sum(values, axis=1, where=known) - 1) > 0.05
    return bool(odd.sum() >= max(_FEWEST_ROWS, _LEAST_SHARE * len(odd)))


def _of_columns(
    file: _files.File, own: list[str], names: Sequence[str], stated: Sequence[str], surely: bool
) -> Labelled | None:
    if (width := sum(map(file.width, own))) != len(names):
        raise InputError(
            f"{file.path} has one-hot or 0/1 labels of {width} classes and scores of "
            f"{len(names)}. Check --label and --scores."
        )
    values, known = file.indicators(own)
    if not (surely or _are_several(values, known)):
        return None
    short = _short(names)
    if len(own) == 1:
        account = f"Labels ({len(names):,}), several a row, matched to the scores in order."
        return Labelled(values, tuple(stated) or short, (account,), known=known)
    places = _places(stated or names, own)
    order = [place for place in dict.fromkeys(places) if place is not None]
    how = "as --classes says" if stated else "by name"
    if len(order) < len(own):
        if stated or any(place not in (None, at) for at, place in enumerate(places)):
            raise InputError(
                f"{file.path}: the scores {listing(stated or names)} match only some of the labels "
                f"{listing(own)}. List the labels' columns in the scores' order with --classes."
            )
        order, how = list(range(len(own))), "in order"
    pairs = ", ".join(
        f"{own[k]!r:.30} has {n!r:.30}" for k, n in zip(order[:3], names, strict=False)
    )
    account = f"Labels ({len(own):,}), several a row, {how}: {pairs}{', ...' * (len(own) > 3)}."
    plain = _bare(own) if _files.families(own, _PREFIXED) else own
    titles = short if how == "by name" else tuple(plain[k] for k in order)
    return Labelled(values[:, order], titles, (account,), known=known[:, order])


def _of_tags(
    file: _files.File, column: str, names: Sequence[str], stated: Sequence[str], surely: bool
) -> Labelled | None:
    cells, short = file.texts(column), _short(names)
    readings = [stated] if stated else [short, list(map(str, range(len(names))))]
    finders = [class_index(reading, truths=False) for reading in readings]

    def tags(text: str, separators: Sequence[str] = ("[|;,]", r"\s")) -> list[str]:
        """A name may hold a separator, so only what is no name is split."""
        if not separators or any(find(text) is not None for find in finders):
            return [text]
        parts = (part.strip(" '\"") for part in re.split(separators[0], text.strip("[]")))
        return [tag for part in parts if part for tag in tags(part, separators[1:])]

    split = {cell: tags(cell) if cell != "?" else [] for cell in dict.fromkeys(cells)}
    seen = dict.fromkeys(tag for found in split.values() for tag in found)
    find = min(finders, key=lambda find: [*map(find, seen)].count(None))
    codes = {cell: [*map(find, found)] for cell, found in split.items()}
    several = sum(len(codes[cell]) > 1 and None not in codes[cell] for cell in cells)
    if not surely and several < _FEWEST_ROWS:
        return None
    for cell in filter(re.compile(r"\d+,0").fullmatch, codes):  # Among tags, 2,0 is not 2.0.
        split[cell] = cell.split(",")
        codes[cell] = [*map(find, split[cell])]
    values = np.zeros((len(cells), len(names)), bool)
    for row, cell in enumerate(cells):
        if None in codes[cell]:
            raise InputError(
                f"{file.place(row)}: the tag {split[cell][codes[cell].index(None)]!r:.60} is none "
                f"of {listing(stated or short)}. Mend it, or list the tags in the scores' order "
                "with --classes."
            )
        values[row, np.array(codes[cell], int)] = True
    known = np.broadcast_to(np.array(cells)[:, None] != "?", values.shape)
    how = "as --classes says" if stated else "by name" if find is finders[0] else "counted from 0"
    account = f"Labels ({len(names):,}), several a row: the tags in {column!r}, {how}."
    return Labelled(values, tuple(stated) or short, (account,), known=known)


def read(
    file: _files.File, own: list[str], names: Sequence[str], stated: Sequence[str], *, surely: bool
) -> Labelled | None:
    """The labels in the file's `own` columns, if it has several a row, or `surely` may have."""
    if stated:
        check_stated(stated, len(names), file)
    if len(own) == 1 and file.width(own[0]) == 1:
        return _of_tags(file, own[0], names, stated, surely)
    return _of_columns(file, own, names, stated, surely)
