"""What each column looked like in training, and how new rows differ from that."""

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from jaxreject._dataset import NUMERIC, Column
from jaxreject._errors import Note
from jaxreject.data import _features
from jaxreject.data._features import Record
from jaxreject.data._parsing import MISSING, format_value

# A column is named if its share of such rows is higher by this much, and more than chance explains.
_MORE_ABSENT, _MORE_MOVED, _MORE_FAR = 0.2, 0.5, 0.05
_CHANCE = 1e-5
_OTHER_UNIT = 8
_MOST_NAMED = 10


class Drift(NamedTuple):
    """What to say of whole columns, and why each row that gets no answer gets none, by its number.

    Of those rows, the `unread` lack an input. The others have a number that is far outside.
    """

    warnings: tuple[Note, ...]
    outside: dict[int, Note]
    unread: Sequence[int] = ()


def _unmatched(record: Record, column: Column) -> NDArray[Any]:
    """The filled cells that leave a network's inputs as an empty one would."""
    # Any text shares some letters with the training rows, so only its words count.
    block: Any = _features.encode(record | {"grams": []}, column)
    return (np.diff(block.indptr) == 0) & (column.values != "")


def summarise_numbers(values: NDArray[Any]) -> Record:
    """`usual` holds 98% of the values. Beyond `fence` a value is far outside."""
    present = values[~np.isnan(values)].astype(np.float64)
    least, low, lower, median, upper, high, most = np.quantile(
        present, [0, 0.01, 0.05, 0.5, 0.95, 0.99, 1], method="nearest"
    ).tolist()
    # A long tail promises more beyond its end, so it pushes the fence out on its own side.
    room = (high - low or most - least) / 2
    return {
        "rows": len(values),
        "missing": len(values) - len(present),
        "range": [least, most],
        "usual": [low, median, high],
        "fence": [least - max(room, 3 * (lower - least)), most + max(room, 3 * (most - upper))],
    }


def summarise(record: Record, column: Column, stray: NDArray[Any] | None) -> Record:
    if column.kind in NUMERIC:
        return summarise_numbers(column.values) | (
            {} if stray is None else {"stray": int(stray.sum())}
        )
    counts = collections.Counter(column.values)
    missing = counts.pop("", 0)
    if column.kind == "category":
        # A category needs two rows, so one that has just two would not match if one were new.
        find = _features.category_index(record)[1]
        rare = sum(n for value, n in counts.items() if n <= 2 or find(value) < 0)
    else:
        rare = int(_unmatched(record, column).sum())
    return {"rows": len(column.values), "missing": missing, "unmatched": rare}


def _is_more(found: NDArray[Any], before: float, rows: int, margin: float) -> bool:
    """Whether `found` is true of clearly more rows than `before` of the training `rows`."""
    count, share = int(found.sum()), min(1, (before + 2) / rows)
    if not count or count / len(found) < before / rows + margin:
        return False
    return bool(special.bdtrc(count - 1, len(found), share) < _CHANCE)


def misses_often(seen: Record) -> bool:
    """Whether a single row with a gap in this column is no cause for a warning."""
    return seen["missing"] > _CHANCE * seen["rows"]


def _span(column: Column, ends: Sequence[float]) -> str:
    """Rounded outwards, since the ends are cells of the data and this may reach a report."""
    low, high = ends[0], ends[-1]
    if column.kind == "date":
        return f"{format_value('date', low)[:-3]} to {format_value('date', high)[:-3]}"
    step = 10.0 ** (math.floor(math.log10(high - low or abs(high) or 1)) - 1)
    return f"{math.floor(low / step) * step:.6g} to {math.ceil(high / step) * step:.6g}"


def _moved(name: str, seen: Record, column: Column) -> tuple[NDArray[Any], Note | None]:
    """The rows that are far outside, and a warning if the column as a whole has moved."""
    values, rows = column.values, seen["rows"]
    (low, median, high), (floor, ceiling) = seen["usual"], seen["fence"]
    far, unusual = (values < floor) | (values > ceiling), (values < low) | (values > high)
    if moved := _is_more(unusual, 0.02 * rows, rows, _MORE_MOVED):
        # One stray training value widens the fence, but cannot hide a change of unit.
        middle = abs(np.nanmedian(values))
        if low > 0 and not median / _OTHER_UNIT < middle < median * _OTHER_UNIT:
            far = far | unusual
    elif not _is_more(far, 0, rows, _MORE_FAR):
        return far, None
    odd = unusual if moved else far
    here = [values[odd].min(), values[odd].max()]
    advice = "Only the training range counts." if column.kind == "date" else "Check its unit."
    now, before = _span(column, here), _span(column, seen["usual" if moved else "range"])
    template = (
        "Column {column!r} has shifted: {share:.0%} of the rows have {now}, where training had "
        "{before}. " + advice
    )
    return far, Note(
        "moved", template, column=name, share=float(odd.mean()), now=now, before=before
    )


def _absences(name: str, seen: Record, missing: Any, unmatched: Any) -> Iterator[Note]:
    for code, found, how in (
        ("missing", missing, "is empty or unreadable"),
        ("unmatched", unmatched, "matches nothing from training"),
    ):
        if _is_more(found, seen.get(code, 0), seen["rows"], _MORE_ABSENT):
            template = (
                "Column {column!r} " + how + " in {share:.0%} of the rows, against {before:.0%} in "
                "training. Check how it is filled in."
            )
            share, before = float(found.mean()), seen.get(code, 0) / seen["rows"]
            yield Note(code, template, column=name, share=share, before=before)


def _is_filler(value: str) -> bool:
    """Such as `???` or `n/a`. Any other new value may well be a new town or product."""
    return value.lower() in MISSING or not any(map(str.isalnum, value))


def _unread(
    record: Record, column: Column, unmatched: NDArray[Any], stray: NDArray[Any] | None
) -> Iterator[tuple[NDArray[Any], Note]]:
    """The rows whose cell says nothing, in a way that the network never met, and what to say."""
    name, seen = record["name"], record["seen"]
    if "range" in seen and seen["range"][0] == seen["range"][1] and not seen["missing"]:
        return  # A constant told the network nothing.
    if stray is not None and not seen.get("stray"):
        what = "no date" if column.kind == "date" else "neither yes nor no"
        yield stray, Note("unreadable", "{column!r} is " + what, column=name)
    if not seen["missing"]:
        template = "{column!r} is empty, as it never was in training"
        yield column.missing(), Note("empty", template, column=name)
    if column.kind == "category" or not seen.get("unmatched", 1):
        filler = unmatched.copy()
        filler[unmatched] = [_is_filler(value) for value in column.values[unmatched]]
        template = "{column!r} has a placeholder that training never had"
        yield filler, Note("placeholder", template, column=name)


def _unread_rows(
    records: Sequence[Record], columns: Sequence[Column], stray: Mapping[str, NDArray[Any]]
) -> tuple[list[Note], dict[int, Note]]:
    """Warnings of columns, and why each unreadable row is so. No row's fate depends on another."""
    size = len(columns[0].values)
    warnings, reasons = list[Note](), dict[int, Note]()
    empty, unknown, worded = np.ones(size, bool), np.ones(size, bool), []
    for record, column in zip(records, columns, strict=True):
        name, seen, missing = record["name"], record["seen"], column.missing()
        unmatched = _unmatched(record, column) if "unmatched" in seen else np.zeros(size, bool)
        warnings += _absences(name, seen, missing, unmatched)
        for rows, reason in _unread(record, column, unmatched, stray.get(name)):
            for row in np.flatnonzero(rows).tolist():
                reasons.setdefault(row, reason)
        empty &= missing
        if "unmatched" in seen:
            unknown &= missing | unmatched
            worded.append(seen["missing"] + seen["unmatched"])
    # One new value is only new, but all at once are another language or coding.
    if 0 in worded and len(worded) >= min(2, len(records)):
        reason = Note("all_unknown", "no category or word is known from training")
        for row in np.flatnonzero(unknown).tolist():
            reasons.setdefault(row, reason)
    if not all(record["seen"]["missing"] for record in records):
        reason = Note("all_empty", "no input has a value")
        reasons |= dict.fromkeys(np.flatnonzero(empty).tolist(), reason)
    return warnings, reasons


def compare(
    records: Sequence[Record], columns: Sequence[Column], stray: Mapping[str, NDArray[Any]]
) -> Drift:
    """`records` have each column's `name`, and what was `seen` of it. `stray` is a `Table`'s."""
    warnings, unread = _unread_rows(records, columns, stray)
    reasons: dict[int, Note] = {}
    votes = np.zeros(len(columns[0].values), int)
    # Among hundreds of columns some one is often far by chance, so it takes one in each hundred.
    needed = 1 + len(records) // _features.WIDE
    for record, column in zip(records, columns, strict=True):
        name, seen = record["name"], record["seen"]
        if column.kind not in ("number", "date"):
            continue
        far, warning = _moved(name, seen, column)
        warnings += filter(None, [warning])
        # The encoder holds these to what it saw, so they cannot mislead the network.
        if column.kind == "date" or record.get("scale") == 0:
            continue
        votes += far * (needed if warning else 1)
        template = "{column!r} is {value:.6g}, far outside the training data's {span}"
        span = _span(column, seen["range"])
        for row in np.flatnonzero(far).tolist():
            if warning or row not in reasons:
                value = float(column.values[row])
                reasons[row] = Note("far_outside", template, column=name, value=value, span=span)
    outside = {row: reasons[row] for row in np.flatnonzero(votes >= needed).tolist()}
    if (more := len(warnings) - _MOST_NAMED) > 0:
        template = "There are {count:,} more such warnings about columns."
        warnings[_MOST_NAMED:] = [Note("more_columns", template, count=more)]
    return Drift(tuple(warnings), outside | unread, sorted(unread))
