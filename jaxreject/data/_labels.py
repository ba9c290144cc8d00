"""The label parser: a column of classes, one of delimited tags, or several of yes and no.

The training and test files are read together, so that they agree on the classes.
"""

from __future__ import annotations

import collections
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError, Message, Note, Option
from jaxreject.data import _files
from jaxreject.data._parsing import (
    LABEL_NAMES,
    MISSING,
    is_yes_no,
    listing,
    match_classes,
    natural_order,
    numbered,
    plain,
    truth,
)

if TYPE_CHECKING:
    from jaxreject.data._frame import ArrayFrame, Frame

BLANKS = ("", "?", "-", "-1", "-1.0", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
_TICKS = ("x", "\u2713", "\u2714")


class Labels(NamedTuple):
    """The labels of all files' rows, one after the other. `usable` is false with no label."""

    values: NDArray[Any]
    names: list[str]
    usable: NDArray[Any]
    known: NDArray[Any] | None = None


class Experts(NamedTuple):
    """`[N, J]` class indices, with -1 where not asked, and the J experts' names."""

    experts: NDArray[Any] | None = None
    expert_names: tuple[str, ...] | None = None


def label_columns(frame: Frame) -> tuple[list[str], list[str]]:
    """Those to read, and those that the file declares, which are no inputs either way."""
    usual, is_settled = frame.names.among(LABEL_NAMES), frame.later and frame.options.label
    declared, how, notes = ([], "", []) if is_settled else frame.declared_labels()
    frame.notes += notes
    for found, why in (
        (frame.names.select(frame.options.label, Option("label")), Message("by {option.label}")),
        (declared, how),
        (usual * (len(usual) == 1), Message("by its name; {option.label} names another")),
    ):
        if found:
            template = "The labels are in {columns}, {why}."
            frame.account.append(Message(template, columns=listing(found, 4), why=why))
            return found, declared
    raise frame.file_error(
        "Name the label column of {path} with {option.label}. It has {names}. If it has no header, "
        "also name its columns with {option.columns}."
    )


def tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def label_cells(frames: Sequence[Frame], name: str) -> tuple[list[str], NDArray[Any]]:
    """A label column's different cells in all the frames, and each row's index among them."""
    index, parts = dict[str, int](), []
    for frame in frames:
        values, codes = frame.distinct_labels(frame.names.one(name, "the label"))
        parts.append(np.array([index.setdefault(tidy(v), len(index)) for v in values])[codes])
    return list(index), np.concatenate(parts)


def _spellings(values: Sequence[str], counts: Sequence[int], frame: Frame) -> dict[str, str]:
    """Each value's class, in the classes' order. One number or truth goes by its commonest form."""
    totals: collections.Counter[str] = collections.Counter()
    for value, count in zip(values, counts, strict=True):
        totals[value] += count
    yes_no = is_yes_no(totals)
    groups: dict[str, list[str]] = {}
    for value, _ in totals.most_common():
        groups.setdefault(str(truth(value)) if yes_no else plain(value), []).append(value)
    _files.MAX_CLASSES.check(frame.path, len(groups))
    for group in groups.values():
        if len(group) > 1:
            template = "{spellings} are read as one class, {spellings[0]!r}."
            frame.notes.append(Note("merged_spellings", template, spellings=listing(group)))
    return {value: groups[key][0] for key in natural_order(groups) for value in groups[key]}


def _classes(
    values: list[str], codes: NDArray[Any], frame: Frame, unknown: Sequence[str]
) -> Labels:
    counts = np.bincount(codes)
    labelled = [i for i, value in enumerate(values) if value not in unknown]
    spellings = _spellings([values[i] for i in labelled], counts[labelled].tolist(), frame)
    index = {name: i for i, name in enumerate(dict.fromkeys(spellings.values()))}
    labels = np.array([index[spellings[v]] if v in spellings else -1 for v in values])[codes]
    return Labels(labels, list(index), labels >= 0)


def _is_list(value: str) -> bool:
    return value.startswith("[") and value.endswith("]")


def _split(value: str, separator: str) -> list[str]:
    if _is_list(value):  # As Python and JSON print one.
        found = re.findall(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]+))""", value[1:-1])
        parts = ["".join(groups) for groups in found]
    else:
        parts = value.split(separator)
    return [tag for tag in map(str.strip, parts) if tag]


def _tag_separator(values: list[str], name: str, frame: Frame) -> str | None:
    """What separates tags, or None if each cell is one class, even one such as "Rome, Italy"."""
    filled = [value for value in values if value not in ("", "?")]
    if filled and all(map(_is_list, filled)):
        return ","
    for separator in "|;, ":
        cells = {value: set(_split(value, separator)) for value in filled if separator in value}
        uses = collections.Counter(tag for tags in cells.values() for tag in tags)
        alone = uses.keys() & set(filled)
        if alone and separator != " ":
            return separator
        # Classes share words ("very good", "good"), so a space needs far more evidence.
        doubt = (
            len(alone) > 0.8 * len(uses) if separator == " " else max(uses.values(), default=0) > 1
        )
        if doubt:
            template = (
                "{path}: {next!r:.60} in column {name!r} may be one class or several tags. Choose "
                "with {option.categorical} {name!r} or {option.tag_separator} {separator!r}."
            )
            raise frame.file_error(template, next=next(iter(cells)), name=name, separator=separator)
    return None


def split_known_tags(
    cell: str, is_class: Callable[[str], bool], separators: Sequence[str] = ("[|;,]", r"\s")
) -> list[str]:
    """Where the classes are known any separator serves, and only what is no class is split."""
    if not separators or is_class(cell):
        return [cell]
    if _is_list(cell):
        parts = _split(cell, ",")
    else:
        parts, separators = re.split(separators[0], cell), separators[1:]
    parts = [part.strip(" '\"") for part in parts]
    return [tag for part in parts if part for tag in split_known_tags(part, is_class, separators)]


def tag_matrix(
    frame: Frame, sets: Sequence[Sequence[int]], codes: NDArray[Any], width: int
) -> NDArray[Any]:
    """`[N, width]` booleans, from the labels of each different cell."""
    _files.check_label_matrix(frame.path, len(codes), width)
    matrix = np.zeros((len(sets), width), bool)
    for row, labels in enumerate(sets):
        matrix[row, list(labels)] = True
    return matrix[codes]


def _tags(values: list[str], codes: NDArray[Any], separator: str, frame: Frame) -> Labels:
    sets = [[] if value == "?" else _split(value, separator) for value in values]
    counts = np.repeat(np.bincount(codes), [len(tags) for tags in sets])
    spellings = _spellings([tag for tags in sets for tag in tags], counts.tolist(), frame)
    index = {name: i for i, name in enumerate(dict.fromkeys(spellings.values()))}
    labels = [[index[spellings[tag]] for tag in tags] for tags in sets]
    matrix = tag_matrix(frame, labels, codes, len(index))
    return Labels(matrix, list(index), np.array([v != "?" for v in values])[codes])


def _indicator(frame: Frame, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """One label's values, NaN where they are unknown, and which of its cells are empty."""
    texts, codes = frame.distinct(name)
    values = np.array([1 if text.lower() in _TICKS else truth(text) for text in texts], float)
    other = np.isnan(values) & [text.lower() not in MISSING for text in texts]
    if other.any():
        soft = frame.parsed(name)
        numbers = np.fmin(soft.point, soft.comma)
        values = np.where(other[codes], numbers, values[codes])
        if (wrong := other[codes] & ~((values >= 0) & (values <= 1))).any():
            raise frame.cell_error(
                name,
                wrong,
                "but with several label columns each holds 1/0, yes/no, TRUE/FALSE, a share in [0, "
                "1], or ? for unknown. Fix the cell, or check {option.label}.",
            )
    else:
        values = values[codes]
    return values, np.array([not text for text in texts])[codes]


def _indicators(frames: Sequence[Frame], names: Sequence[str]) -> Labels:
    size = sum(map(len, frames))
    _files.check_label_matrix(frames[0].path, size, len(names))
    labels = np.zeros((len(names), size), bool)
    known, empty, any_no = np.ones_like(labels), np.zeros_like(labels), False
    for index, name in enumerate(names):
        parts = [_indicator(frame, frame.names.one(name, "a label")) for frame in frames]
        values, empty[index] = map(np.concatenate, zip(*parts, strict=True))
        if labels.dtype == bool and ((values > 0) & (values < 1)).any():
            labels = labels.astype(np.float32)
        known[index], any_no = ~np.isnan(values), any_no or (values == 0).any()
        labels[index] = np.nan_to_num(values)
    if empty.any():
        # In a sheet that only ticks what applies, a blank is a no.
        meaning = "unknown. Write 0 where it means no" if any_no else "no"
        template = "An empty label cell is read as {meaning}."
        frames[0].notes.append(Note("empty_label_cells", template, meaning=meaning))
        known |= empty & (not any_no)
    usable = np.asarray(known.any(0))
    mask = None if known[:, usable].all() else np.ascontiguousarray(known.T)
    return Labels(np.ascontiguousarray(labels.T), list(names), usable, mask)


def read_indicators(frame: Frame, names: Sequence[str]) -> tuple[NDArray[Any], NDArray[Any]]:
    """`[N, K]` labels in [0, 1] from a column for each, and which of them are known."""
    if not frame.has_arrays:
        values, _, usable, known = _indicators([frame], names)
        return values, np.broadcast_to(usable[:, None], values.shape) if known is None else known
    values = frame.block(names)
    known, mask = ~np.isnan(values), cast("ArrayFrame", frame).optional("known")
    if mask is not None:
        _checks.shape("known", mask, values.shape, meaning="like the labels")
        known &= mask.astype(bool)
    if (wrong := known & ((values < 0) | (values > 1))).any():
        raise InputError(
            f"{frame.place(wrong.any(axis=1).argmax())}: a label is {values[wrong][0]:g}. Give "
            "1 or 0, a share between them, or NaN for unknown."
        )
    return np.where(known, values, 0), known


def read_labels(
    frames: Sequence[Frame], names: Sequence[str], *, tags: str | None = None, classes: bool = False
) -> Labels:
    """A caller may know that one column has `tags` with this between them, or `classes`."""
    first, options = frames[0], frames[0].options
    if len(names) > 1:
        return _indicators(frames, names)
    (name,) = names
    values, codes = label_cells(frames, name)
    classes |= (
        name in first.names.select(options.categorical) or first.kinds.get(name) == "category"
    )
    stated = tags or options.tag_separator
    if separator := stated or (None if classes else _tag_separator(values, name, first)):
        why = "" if stated else ", as its cells show"
        first.account.append(f"Each row has several tags, with {separator!r} between them{why}.")
        return _tags(values, codes, separator, first)
    labels = _classes(values, codes, first, [""] if name in first.unknown else ["", "?"])
    if not classes and len(labels.names) > max(20, len(codes) / 2):
        template = (
            "{path}: column {name!r} has {count:,} values in {rows:,} rows, like a measurement or "
            "an identifier. Check {option.label}; for tags give {option.tag_separator}, and if "
            "these are classes, {option.categorical} {name!r}."
        )
        raise first.file_error(template, name=name, count=len(labels.names), rows=len(codes))
    return labels


def read_experts(
    frame: Frame,
    names: Sequence[str],
    classes: Sequence[str],
    *,
    rows: NDArray[Any] | slice = slice(None),
    by_index: bool = False,
) -> Experts:
    """The answers in these columns. With `by_index`, one may number the classes, not name them.

    A class comes before a sign for no answer: "none" may be one.
    """
    spellings, answers = [classes, *[numbered(len(classes))] * by_index], {}
    for column in names:
        for name, cells in frame.subcolumns(frame.names.one(column, Option("expert"))).items():
            texts = cells[rows].tolist()
            values = list(dict.fromkeys(texts))
            codes = dict(zip(values, match_classes(values, spellings)[1], strict=True))
            for cell in (v for v in values if codes[v] < 0 and v.strip().lower() not in BLANKS):
                row = np.arange(len(frame))[rows][texts.index(cell)]
                raise InputError(
                    f"{frame.place(row)}: the expert {name!r} predicts {cell!r:.60}, which is none "
                    f"of the classes {listing(classes)}. Fix it, or leave it empty if the expert "
                    "was not asked."
                )
            answers[name if name.startswith(column + "[") else column] = [codes[t] for t in texts]
    if not answers:
        return Experts()
    return Experts(np.array(list(answers.values()), np.int32).T, tuple(answers))
