"""Numbers as people write them: either decimal mark, grouped digits, signs of money and percent."""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject.data._names import MISSING, truth
from jaxreject.data._options import ReadOptions
from jaxreject.data._tables._grid import Grid, distinct

_GAP = " '\u2019"
_MONEY = "$\u20ac\u00a3\u00a5\u20b9"
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+]?)(?:[{_MONEY}]\s*)?(?P<inner>-?)(?P<digits>[\d.,{_GAP}]*?\d[.,]?)"
    rf"(?P<power>[eE][-+]?\d+)?(?P<after>-?)\s*(?:[{_MONEY}]|(?P<percent>%))?(?(open)\))"
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{group}{_GAP}]\d{{3}})+)([{mark}]\d*)?")
    for mark, group in ((".", ","), (",", "."))
}
_PLAIN = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"
EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


class Readings(NamedTuple):
    """A column read with each decimal mark, NaN where that fails, and where it has no value."""

    point: NDArray[Any]
    comma: NDArray[Any]
    missing: NDArray[Any]

    def mark(self) -> str | None:
        """The mark that reads more cells, if one does."""
        point, comma = np.isnan(self.point).sum(), np.isnan(self.comma).sum()
        return None if point == comma else "." if point < comma else ","

    def share(self) -> float:
        """The share of the filled cells that are numbers."""
        numbers = ~(np.isnan(self.point) & np.isnan(self.comma))
        return numbers.sum() / max(1, (~self.missing).sum())


def _dressed(text: str, mark: str) -> float:
    text = unicodedata.normalize("NFKC", text[:99]).replace("\u2212", "-").replace("\u2013", "-")
    if text.lower().lstrip("+-") in ("inf", "infinity") and text.count("-") + text.count("+") < 2:
        return float(text)
    match = _DRESSED.fullmatch(text) if len(text) < 60 else None
    if not match or not _DIGITS[mark].fullmatch(match["digits"]):
        return np.nan
    digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
    value = float(digits + (match["power"] or "")) / (100 if match["percent"] else 1)
    negative = match["open"] or "-" in (match["sign"], match["inner"], match["after"])
    return -value if negative else value


def _mask(array: Any) -> NDArray[Any]:
    return array.to_numpy(zero_copy_only=False)


def _readings(cells: Any) -> Readings:
    """Arrow reads the plain numbers, and Python only what is left."""
    plain = _mask(pc.match_substring_regex(cells, _PLAIN))
    values = np.full(len(cells), np.nan)
    values[plain] = pc.replace_substring(cells.filter(plain), ",", ".").cast(pa.float64())
    point = np.where(_mask(pc.match_substring(cells, ",")), np.nan, values)
    comma = np.where(_mask(pc.match_substring(cells, ".")), np.nan, values)
    either = _mask(pc.match_substring_regex(cells, EITHER_WAY))
    for reading in (point, comma):
        grouped = either & np.isnan(reading)
        reading[grouped] = np.rint(values[grouped] * 1000)
    missing = np.zeros(len(cells), bool)
    if not plain.all():
        texts = cells.filter(~plain).to_pylist()
        missing[~plain] = [text.lower() in MISSING for text in texts]
        point[~plain], comma[~plain] = ([_dressed(text, mark) for text in texts] for mark in ".,")
    return Readings(point, comma, missing)


def readings(cells: Any) -> Readings:
    encoded = cells.dictionary_encode()
    codes = encoded.indices.to_numpy()
    return Readings(*(array[codes] for array in _readings(encoded.dictionary)))


def truths(cells: Any) -> NDArray[Any]:
    """1 and 0 for the spellings of yes and no, and NaN for all else."""
    values, codes = distinct(cells)
    return np.array([truth(value) for value in values], float)[codes]


class NumberReader:
    """Reads the numeric columns of one file, whose other columns may show its decimal mark."""

    def __init__(self, grid: Grid, options: ReadOptions) -> None:
        self.grid, self._given = grid, options.decimal
        self._no_numbers = {*grid.names.select([*options.label, *options.ignore])}
        self._shown: set[str | None] | None = None

    def _marks_shown(self) -> set[str | None]:
        if self._shown is None:
            names = (name for name in self.grid.names.all if name not in self._no_numbers)
            columns = (readings(self.grid.cells(name)[:1000]) for name in names)
            self._shown = {column.mark() for column in columns if column.share() > 0.5} - {None}
        return self._shown

    def _mark(self, name: str, column: Readings) -> str | None:
        differ = (column.point != column.comma) & ~np.isnan(column.point + column.comma)
        if (mark := column.mark()) or not differ.any():
            return mark
        if self._given and not self.grid.later:
            return self._given
        points_only = (abs(column.point) < abs(column.comma))[differ].all()
        if points_only and name in self.grid.typed:
            return "."
        if len(self._marks_shown()) == 1:
            return next(iter(self._marks_shown()))
        if mark := self._given or (self.grid.usual_decimal if points_only else None):
            return mark
        raise self.grid.error(
            name,
            differ,
            "where the mark may be decimal or group thousands. "
            "Name the decimal mark with --decimal ',' or --decimal '.'.",
        )

    def read(
        self, name: str, column: Readings | None = None, *, advice: str = "", finite: bool = True
    ) -> NDArray[Any]:
        """Float64, NaN where a value is missing. Any other cell that is no number is an error."""
        column = column or readings(self.grid.cells(name))
        values = column.comma if self._mark(name, column) == "," else column.point
        if (stray := np.isnan(values) & ~column.missing).any():
            flags = truths(self.grid.cells(name))
            if not np.isnan(flags[~column.missing]).any():
                return flags
            first = np.argmax(stray)
            other_mark = not np.isnan(column.point[first]) or not np.isnan(column.comma[first])
            fault = "has another decimal mark than the rest" if other_mark else "is not a number"
            raise self.grid.error(name, stray, f"which {fault}. Mend the cell{advice}.")
        if finite and (huge := abs(values) > np.finfo(np.float32).max).any():
            raise self.grid.error(
                name, huge, "which is too large to compute with. Mend or empty the cell."
            )
        return values

    def is_numeric(self, name: str) -> bool:
        return readings(self.grid.cells(name)).share() > 0.5

    def complete(self, name: str, *, finite: bool = True) -> NDArray[Any]:
        values = self.read(name, finite=finite)
        if np.isnan(values).any():
            raise self.grid.error(name, np.isnan(values), "and needs a number. Fill it in.")
        return values

    def costs(self, name: str | None, *, required: bool) -> NDArray[Any] | None:
        if name is None or not (required or self.grid.names.get(name)):
            return None
        name = self.grid.names.one(name, "--cost-column")
        values = self.complete(name)
        if (outside := ~_checks.COST.contains(values)).any():
            raise self.grid.error(name, outside, f"outside {_checks.COST}. {_checks.COST.advice}")
        return values.astype(np.float32)
