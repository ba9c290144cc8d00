"""What each column looked like in training, and how new rows differ from that."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from jaxreject.data import _matrices
from jaxreject.data._encoding import _features
from jaxreject.data._encoding._features import Record
from jaxreject.data._names import listing
from jaxreject.data._raw_table import NUMERIC, Column, as_shown

# A column is named if its share of such rows is higher by this much, and more than chance explains.
_MORE_ABSENT, _MORE_MOVED, _MORE_FAR = 0.2, 0.5, 0.05
_CHANCE = 1e-5
_OTHER_UNIT = 8
_MOST_NAMED = 10


class Verdict(NamedTuple):
    """What to say of whole columns, and why each row that is far outside is so, by its number."""

    warnings: tuple[str, ...]
    outside: dict[int, str]


def _unmatched(record: Record, column: Column) -> NDArray[Any]:
    """The filled cells that leave a network's inputs as an empty one would."""
    # Any text shares some letters with the training rows, so only its words count.
    block: Any = _features.encode(record | {"grams": []}, column)
    return (np.diff(block.indptr) == 0) & (column.values != "")


def of_numbers(values: NDArray[Any]) -> Record:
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


def of_column(record: Record, column: Column) -> Record:
    if column.kind in NUMERIC:
        return of_numbers(column.values)
    counts = collections.Counter(column.values)
    missing = counts.pop("", 0)
    if column.kind == "category":
        # A category needs two rows, so one that has just two would not match if one were new.
        known = set(record["categories"])
        rare = sum(n for value, n in counts.items() if n <= 2 or value not in known)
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
    return f"{as_shown(column.kind, ends[0])} to {as_shown(column.kind, ends[-1])}"


def _moved(name: str, seen: Record, column: Column) -> tuple[NDArray[Any], str | None]:
    """The rows that are far outside, and a warning if the column as a whole has moved."""
    values, rows = column.values, seen["rows"]
    (low, median, high), (floor, ceiling) = seen["usual"], seen["fence"]
    far, unusual = (values < floor) | (values > ceiling), (values < low) | (values > high)
    if moved := _is_more(unusual, 0.02 * rows, rows, _MORE_MOVED):
        # One stray training value widens the fence, but cannot hide a change of unit.
        now = abs(np.nanmedian(values))
        if low > 0 and not median / _OTHER_UNIT < now < median * _OTHER_UNIT:
            far = far | unusual
    elif not _is_more(far, 0, rows, _MORE_FAR):
        return far, None
    odd = unusual if moved else far
    here = [values[odd].min(), values[odd].max()]
    advice = "Only the training range counts." if column.kind == "date" else "Check its unit."
    return far, (
        f"Column {name!r} has moved: {odd.mean():.0%} of the rows have {_span(column, here)}, "
        f"where training had {_span(column, seen['usual'] if moved else seen['range'])}. {advice}"
    )


def _absences(record: Record, seen: Record, column: Column) -> Iterator[str]:
    name, rows, missing = record["name"], seen["rows"], column.missing()
    if _is_more(missing, seen["missing"], rows, _MORE_ABSENT):
        yield (
            f"Column {name!r} is empty or unreadable in {missing.mean():.0%} of the rows, and was "
            f"in {seen['missing'] / rows:.0%} in training. The answers there do without it."
        )
    if "unmatched" not in seen:
        return
    unmatched = _unmatched(record, column)
    if _is_more(unmatched, seen["unmatched"], rows, _MORE_ABSENT):
        known = listing(filter(None, record.get("categories") or record["words"]), 3)
        yield (
            f"Column {name!r} matches nothing from training in {unmatched.mean():.0%} of the rows, "
            f"as with {listing(dict.fromkeys(column.values[unmatched]), 3)}. The answers there do "
            f"without it. Training had {known}."
        )


def compare(records: Sequence[Record], columns: Sequence[Column]) -> Verdict:
    """`records` have each column's `name`, and what was `seen` of it."""
    size = len(columns[0].values)
    warnings: list[str] = []
    reasons: dict[int, str] = {}
    votes, empty = np.zeros(size, int), np.ones(size, bool)
    # Among hundreds of columns some one is often far by chance, so it takes one in each hundred.
    needed = 1 + len(records) // _matrices.WIDE
    for record, column in zip(records, columns, strict=True):
        name, seen = record["name"], record["seen"]
        warnings += _absences(record, seen, column)
        empty &= column.missing()
        if column.kind not in ("number", "date"):
            continue
        far, warning = _moved(name, seen, column)
        warnings += filter(None, [warning])
        # The encoder holds these to what it saw, so they cannot mislead the network.
        if column.kind == "date" or record.get("scale") == 0:
            continue
        votes += far * (needed if warning else 1)
        span = f"the training data's {_span(column, seen['range'])}"
        for row in np.flatnonzero(far).tolist():
            if warning or row not in reasons:
                reasons[row] = f"{name!r} is {column.values[row]:.6g}, far outside {span}"
    outside = {row: reasons[row] for row in np.flatnonzero(votes >= needed).tolist()}
    if not all(record["seen"]["missing"] for record in records):
        outside |= dict.fromkeys(np.flatnonzero(empty).tolist(), "no input has a value")
    if (more := len(warnings) - _MOST_NAMED) > 0:
        warnings[_MOST_NAMED:] = [f"There are {more:,} more such warnings about columns."]
    return Verdict(tuple(warnings), outside)
