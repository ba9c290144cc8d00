"""Names, numbers and dates as people write them: how they are matched, parsed and listed."""

import calendar
import datetime
import fnmatch
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject._dataset import Kind
from jaxreject._errors import Message, Option, input_error, suggestion

LABEL_NAMES = ("label", "labels", "class", "target", "tags", "y")
TRUTH = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "wahr", "ja", "vrai", "oui"], 1.0),
    **dict.fromkeys(["0", "false", "f", "no", "n", "falsch", "nein", "faux", "non"], 0.0),
}
MISSING = frozenset(
    ["", "?", "-", "--", ".", "\u2013", "\u2014", "na", "n/a", "n.a.", "#n/a", "<na>", "nan"]
) | {"null", "none", "\\n"}
IDENTIFIER = re.compile(
    r"(.*[ _.-])?(id|idx|index|uuid|key|row)|column 1|unnamed: 0", re.IGNORECASE
)
_WHOLE = re.compile(r"\+?(-?(?:0|[1-9]\d*))(?:[.,]0+)?")
_SAVETXT = re.compile(r"-?\d\.\d{6,}e\+0\d")  # NumPy writes 3 as 3.000000000000000000e+00.

_GAP = " '\u2019"
_MONEY = "$\u20ac\u00a3\u00a5\u20b9"
_FORMATTED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+]?)(?:[{_MONEY}]\s*)?(?P<inner>-?)(?P<digits>[\d.,{_GAP}]*?\d[.,]?)"
    rf"(?P<power>[eE][-+]?\d+)?(?P<after>-?)\s*(?:[{_MONEY}]|(?P<percent>%))?(?(open)\))"
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{group}{_GAP}]\d{{3}})+)([{mark}]\d*)?")
    for mark, group in ((".", ","), (",", "."))
}

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, len(name))
}
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_TIME = (
    r"(?:(?:t|,? +(?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone>\d\d):?(?P<rest>\d\d)?)?)?"
)
_DATE_FORMS = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?{form}{_TIME}", re.ASCII)
    for form in (
        r"(?P<y>\d{4})[-/.\u5e74] ?(?P<m>\d\d?|[a-z]+)[-/.\u6708] ?(?P<d>\d\d?)[\u65e5.]?",
        r"(?P<a>\d\d?)(?P<mark>[-/]|\. ?)(?P<b>\d\d?)(?P=mark)(?P<y>\d{4})",
        r"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<y>\d\d)",
        r"(?P<a>\d\d)(?P<mark>[-.])(?P<b>\d\d)(?P=mark)(?P<y>\d\d)",  # 3.1.10 is a version.
        rf"{_DAY}\.?[-/ ]?(?P<m>[a-z]+)\.?,?[-/ ]?(?P<y>\d{{4}}|\d\d)",
        rf"(?P<m>[a-z]+)\.?[-/ ]{_DAY},?[-/ ](?P<y>\d{{4}}|\d\d)",
        r"(?P<y>\d{4})-(?P<m>\d\d)",
        r"(?P<m>[a-z]+)\.?[- ](?P<y>\d{4})",
    )
]
_YEARS = range(1600, 2300)  # Outside them it is more likely a code, or a stand-in for "never".
# A spreadsheet's count of days, for the years 1927 to 2091. Four digits may be a year.
_SERIAL, _SERIAL_OF_1970 = re.compile(r"[1-6]\d{4}([.,]\d+)?", re.ASCII), 25569
_LEAST_SHARE = 0.9
_SAMPLED = 50


class Listing(tuple[Any, ...]):
    """Items that a message shows the first few of, while its values keep them all."""

    most = 8

    def __str__(self) -> str:
        shown = ", ".join(f"{item!r:.40}" for item in self[: self.most])
        return shown + (f" and {len(self) - self.most:,} more" if len(self) > self.most else "")


def listing(items: Iterable[object], most: int = Listing.most) -> Listing:
    listed = Listing(items)
    listed.most = most
    return listed


def folded(name: str) -> str:
    """A name without what a person would not notice: letter case, and the kind of gaps."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def plain(value: str) -> str:
    """`+1` and `1.0` as `1`. Anything else, `007` included, stays as it is."""
    if _SAVETXT.fullmatch(value) and float(value).is_integer():
        return str(int(float(value)))
    match = _WHOLE.fullmatch(value)
    return match[1] if match else value


def truth(value: str) -> float | None:
    return TRUTH.get(plain(value).lower())


def is_yes_no(values: Iterable[str]) -> bool:
    """Whether all are spellings of yes and no. T, F and N together are three classes."""
    lower = {value.lower() for value in values}
    mixed_letters = lower & {"t", "f"} and lower & {"y", "n"}
    return all(truth(value) is not None for value in lower) and not mixed_letters


def class_index(classes: Sequence[str], *, truths: bool = True) -> Callable[[str], int | None]:
    """Finds the class that a cell spells: exactly, or else as the one that it is like.

    With `truths`, all spellings of yes are alike, and all of no.
    """
    yes_no = truths and is_yes_no(classes)

    def likeness(text: str) -> object:
        return truth(text.strip()) if yes_no else folded(plain(text.strip()))

    exact = {name: index for index, name in enumerate(classes)}
    alike: dict[object, int | None] = {}
    for index, name in enumerate(classes):
        alike[likeness(name)] = None if likeness(name) in alike else index
    return lambda text: exact.get(text, alike.get(likeness(text)))


def match_classes(
    values: Sequence[str], spellings: Sequence[Sequence[str]], *, truths: bool = True
) -> tuple[int, list[int]]:
    """The first spelling of the classes that finds the most values, and each one's class or -1."""
    finders = (class_index(classes, truths=truths) for classes in spellings)
    found = [[-1 if k is None else k for k in map(find, values)] for find in finders]
    best = min(range(len(found)), key=lambda index: found[index].count(-1))
    return best, found[best]


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def natural_order(values: Iterable[str]) -> list[str]:
    """Sorted by size if all are numbers, else as text."""
    ordered = sorted(values)
    if all(re.fullmatch(r"[-+]?\d+(\.\d+)?", value) for value in ordered):
        ordered.sort(key=float)
    return ordered


class Names:
    """The names of a file's columns or arrays, to look up."""

    def __init__(self, names: Iterable[str], owner: object, noun: str = "column") -> None:
        self.all, self.owner, self.noun = list(names), owner, noun
        self._exact = set(self.all)
        self._folded: dict[str, list[str]] = {}
        for name in self.all:
            self._folded.setdefault(folded(name), []).append(name)

    def get(self, name: str) -> str | None:
        if name in self._exact:
            return name
        matches = self._folded.get(folded(name), [])
        return matches[0] if len(matches) == 1 else None

    def among(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that the file has, in its spelling."""
        return [found for name in names if (found := self.get(name)) is not None]

    def one(self, name: str, purpose: str | Option) -> str:
        """The file's spelling of a name that it must have. `purpose` says why it must."""
        if (found := self.get(name)) is not None:
            return found
        advice = ""
        if self.noun == "column":
            advice = Message(" If it has no header, name its columns with {option.columns}.")
        if re.fullmatch(r"-?\d+", name) and -len(self.all) <= int(name) < len(self.all):
            place = "the last" if name == "-1" else f"the one at index {name}"
            hint = f"Give a name, not a position: {place} is {self.all[int(name)]!r:.60}."
        else:
            hint, advice = (
                f"It has {listing(self.all)}.",
                suggestion(name, self.all[:1000]) or advice,
            )
        raise input_error(
            "{start} {name!r} ({purpose}). {hint}{advice}",
            start=f"{self.owner} has no {self.noun}",
            name=name,
            purpose=purpose,
            hint=hint,
            advice=advice,
        )

    def select(self, patterns: Sequence[str], purpose: Option | None = None) -> list[str]:
        """What names, comma lists and globs match. With a `purpose`, each must match something."""
        found: list[str] = []
        for pattern in patterns:
            for part in [pattern] if self.get(pattern) else pattern.split(","):
                matches = self.among([part]) or self._glob(part.strip().casefold())
                found += matches or ([self.one(part, purpose)] if purpose else [])
        return list(dict.fromkeys(found))

    def _glob(self, pattern: str) -> list[str]:
        if not set(pattern) & set("*?["):
            return []
        return [name for name in self.all if fnmatch.fnmatchcase(name.casefold(), pattern)]


class ParsedNumbers(NamedTuple):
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


def parse_formatted_number(text: str, mark: str) -> float:
    """With this decimal mark, grouped digits, and signs of money or percent. NaN if it is none."""
    text = unicodedata.normalize("NFKC", text[:99]).replace("\u2212", "-").replace("\u2013", "-")
    if text.lower().lstrip("+-") in ("inf", "infinity") and text.count("-") + text.count("+") < 2:
        return float(text)
    match = _FORMATTED.fullmatch(text) if len(text) < 60 else None
    if not match or not _DIGITS[mark].fullmatch(match["digits"]):
        return np.nan
    digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
    value = float(digits + (match["power"] or "")) / (100 if match["percent"] else 1)
    negative = match["open"] or "-" in (match["sign"], match["inner"], match["after"])
    return -value if negative else value


class Dates(NamedTuple):
    """`days` is NaN where a cell is missing or `stray`. `order` is None if no cell has one."""

    days: NDArray[Any]
    stray: NDArray[Any]
    order: str | None
    ambiguous: NDArray[Any]

    def are_most(self) -> bool:
        read = np.isfinite(self.days).sum()
        return bool(read and read >= _LEAST_SHARE * (read + self.stray.sum()))


def _date_parts(text: str) -> dict[str, str] | None:
    matches = (form.fullmatch(text) for form in _DATE_FORMS)
    return next((match.groupdict("") for match in matches if match), None)


def _days(parts: dict[str, str] | None, order: str) -> float:
    if parts is None:
        return np.nan
    if "a" in parts:
        parts = parts | dict(zip(order, (parts["a"], parts["b"], parts["y"]), strict=True))
    year, hour = int(parts["y"]), int(parts["hour"] or 0)
    year += 0 if len(parts["y"]) > 2 else 2000 if year < 69 else 1900  # As POSIX has it.
    hour = hour % 12 + 12 * (parts["half"] == "pm") if parts["half"] else hour
    try:
        month, day = _MONTHS.get(parts["m"]) or int(parts["m"]), int(parts.get("d", 1))
        moment = datetime.datetime(year, month, day, hour, int(parts["minute"] or 0))
    except ValueError:
        return np.nan
    ahead = 3600 * int(parts["zone"] or 0) + 60 * int(parts["rest"] or 0)
    seconds = float(parts["second"].replace(",", ".") or 0)
    seconds += calendar.timegm(moment.timetuple()) + (ahead if parts["sign"] == "-" else -ahead)
    return seconds / 86400 if year in _YEARS else np.nan


def _tidy(text: str) -> str:
    return " ".join(text[:80].lower().split())


def may_be_dates(values: list[str]) -> bool:
    """A quick look at a few of a column's different values."""
    return any(_date_parts(_tidy(value)) for value in values[:_SAMPLED])


def parse_dates(
    texts: list[str], codes: NDArray[Any], usual: str | None, *, serials: bool = False
) -> Dates:
    """The cells `texts[codes]`, in the order of day and month that reads more, or else the `usual`.

    Where the column is known to hold dates, `serials` takes a spreadsheet's count of days for one.
    """
    texts = list(map(_tidy, texts))
    parts = list(map(_date_parts, texts))
    has_order = any(part and "a" in part for part in parts)
    orders = list(dict.fromkeys([usual or "dmy", "dmy", "mdy"])) if has_order else ["dmy"]
    readings = np.array([[_days(part, order) for part in parts] for order in orders])[:, codes]
    if serials:
        counted = [float(t.replace(",", ".")) if _SERIAL.fullmatch(t) else np.nan for t in texts]
        readings = np.fmin(readings, np.array(counted)[codes] - _SERIAL_OF_1970)
    counts = np.isfinite(readings).sum(axis=1)
    days, rivals = readings[counts.argmax()], readings[counts == counts.max()]
    differ = (abs(rivals - days) > 0).any(axis=0)
    missing = np.array([text in MISSING or text == "nat" for text in texts])[codes]
    chosen = orders[counts.argmax()]
    # Dates such as 01/01/2024 read alike in both orders, and so show neither.
    shown = has_order and (len(rivals) == 1 or chosen == usual)
    return Dates(days, np.isnan(days) & ~missing, chosen if shown else None, differ & (not shown))


def format_value(kind: Kind, value: float) -> str:
    """One of a numeric column's values, for a message."""
    return str(np.datetime64(int(value // 1), "D")) if kind == "date" else f"{value:.6g}"
