"""What in a source looks wrong, and which of its columns are no ordinary inputs.

Those are identifiers, recodings of the label, keys, times and leaks.
"""

import collections
import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject._dataset import NUMERIC, Column, Dataset, Numbers, Role, Source, Stream, Table
from jaxreject._errors import Note
from jaxreject._splits import Codes, codes, first_rows, joint_codes
from jaxreject.data._parsing import IDENTIFIER, folded, format_value, listing

ROWS_TO_JUDGE, RARE = 20, 5
_ROWS_COMPARED, _COLUMNS_COMPARED = 20_000, 50
_FEWEST_KEYS, _FEWEST_TIMES = 30, 10
# For a key with at most so many rows a value, the share of two rows' difference that it explains.
_LIKENESS = {10: 0.25, 50: 0.5}
_SURE = 4  # Standard errors
_IN_ORDER = 0.95
_TIME = re.compile(r"(.*[ _.-])?(time|timestamp|date|datetime|day|week|month|year)", re.IGNORECASE)
_ROWS_IN_ORDER = 100
_MEASURE = re.compile(r"[-+]?[\d.,]+ ?[^\d\s]{1,6}")

_TO_KEEP = "To learn from it, name it in {option.numeric} or {option.categorical}."
_BACKTEST = (
    "The rows are in the order of {columns}, so the latest are held out: a backtest, as by "
    "{option.time}."
)
_COLUMN_WARNINGS = {
    "identifier": "Left out, as it looks like an identifier: {columns}. " + _TO_KEEP,
    "recoding": "Left out, as it looks like a copy of the label: {columns}. " + _TO_KEEP,
    "key": "Rows that share a value of {columns} are much alike, so it is used as {option.group}, "
    "and not as an input. If new rows will have these same values, name it in {option.categorical} "
    "or {option.ignore}.",
    "time": _BACKTEST + " It is not used as an input.",
    "date": _BACKTEST,
    "unremoved": "Looks like an identifier or a copy of the label: {columns}. The model uses it. "
    "Remove it from the inputs, or neither the metrics nor any guarantee will hold on new data.",
    "unremoved_key": "Rows that share a value of {columns} are much alike, so it is used as their "
    "group.",
    "leak": "Predicts the class almost by itself: {columns}. If it is known only after the class "
    "is, it is a leak, and the metrics will not hold on new data. In that case leave it out with "
    "{option.ignore}.",
    "empty_column": "Empty, and left out: {columns}.",
    "units": "Numbers with units, read as categories: {columns}. To use their size, remove the "
    "units.",
    "similar_categories": "Has categories that differ only in case or spacing: {columns}. Spell "
    "them alike.",
}
# A role's warning where the model reads every column.
_UNREMOVED = {"key": "unremoved_key", "time": "date", "date": "date"}


def columns_of(data: Dataset) -> dict[str, Column]:
    """A table's columns, or those of an array that has names for them."""
    if isinstance(data.inputs, Table):
        return data.inputs.columns
    if data.feature_names is None or not isinstance(data.inputs, np.ndarray):
        return {}
    pairs = zip(data.feature_names, data.inputs.T, strict=True)
    return {name: Column("number", values) for name, values in pairs}


def _holds_codes(column: Column) -> bool:
    is_whole = column.kind == "number" and not (column.values[~column.missing()] % 1).any()
    return is_whole or column.kind == "category"


def _is_identifier(name: str, column: Column) -> bool:
    values = column.values[~column.missing()]
    if len(values) < ROWS_TO_JUDGE or not _holds_codes(column):
        return False
    if column.kind == "category":
        return len(set(values)) > 0.9 * len(values)
    if len(np.unique(values)) < len(values):
        return False
    in_order = (np.diff(values) > 0).all() or np.ptp(values) < 1.5 * len(values)
    return bool(in_order or IDENTIFIER.fullmatch(name))


def _identifiers(columns: Mapping[str, Column]) -> dict[str, Column]:
    return {name: column for name, column in columns.items() if _is_identifier(name, column)}


def _bits(flags: NDArray[Any]) -> bytes:
    return np.packbits(flags != flags[0]).tobytes()


def _predicts(numbers: Codes, classes: Codes) -> bool:
    """Whether the commonest class of each number is nearly always right."""
    count = classes.max() + 1
    pairs, counts = np.unique(numbers * count + classes, return_counts=True)
    commonest = np.zeros(numbers.max() + 1, int)
    np.maximum.at(commonest, pairs // count, counts)
    # Against always naming the largest class, which on skewed data is nearly always right too.
    return bool(len(numbers) - commonest.sum() < 0.02 * (len(numbers) - np.bincount(classes).max()))


def _sample(size: int) -> slice:
    """Rows from all over the file, which may be sorted by class."""
    return slice(None, None, -(-size // _ROWS_COMPARED))


def _recodings(columns: Mapping[str, Column], data: Dataset) -> Iterator[str]:
    """The columns with about a value for each class, which tell the class, or match one label."""
    rows = _sample(len(data))
    classes = codes((data.positives() if data.multilabel else data.labels)[rows])
    labels = data.positives()[rows].T if data.multilabel else ()
    label_bits = {_bits(flags) for flags in labels if flags.sum() >= RARE}
    for name, column in columns.items() if len(data) >= ROWS_TO_JUDGE else ():
        numbers = codes(column.values[rows])
        is_few = 0 < numbers.max() < min(2 * (classes.max() + 1), len(numbers) / 2)
        is_label = numbers.max() == 1 and _bits(numbers) in label_bits
        if is_label or (is_few and _predicts(numbers, classes)):
            yield name


def _leaks(columns: Mapping[str, Column], data: Dataset) -> Iterator[str]:
    """The other columns that alone tell the class: by a few values, or by a few ranges."""
    rows = _sample(len(data))
    classes = codes(data.labels[rows])
    if data.multilabel or len(classes) < 5 * ROWS_TO_JUDGE:
        return
    for name, column in columns.items():
        values = column.values[rows]
        if column.kind in NUMERIC:
            ranks = np.unique(values, return_inverse=True)[1]
            if not _predicts(ranks, classes):
                continue
            # Neighbouring values of one class make a range.
            numbers = np.append(0, np.diff(classes[first_rows(ranks)]) != 0).cumsum()[ranks]
            most = 2 * classes.max() + 0.02 * (len(classes) - np.bincount(classes).max())
        else:
            numbers, most = codes(values), len(classes) / ROWS_TO_JUDGE
        if numbers.max() <= min(most, len(classes) / RARE) and _predicts(numbers, classes):
            yield name


def time_column(columns: Mapping[str, Column]) -> str | None:
    """The column of dates that the rows are in the order of, forwards or backwards."""
    for name, column in columns.items():
        if column.kind == "date" or (column.kind == "number" and _TIME.fullmatch(name)):
            steps = np.diff(column.values[~column.missing()])
            later, earlier = np.sum(steps > 0), np.sum(steps < 0)
            if max(later, earlier) >= max(_FEWEST_TIMES - 1, _IN_ORDER * (later + earlier)):
                return name
    return None


def _differences(column: Column, order: Codes, same: NDArray[Any]) -> NDArray[Any]:
    """Between each row and the next in `order`, with a mean of 1 where they are not the `same`.

    Numbers count by their rank.
    """
    values = column.values[order]
    if column.kind in NUMERIC:
        steps = np.square(np.diff(np.searchsorted(np.sort(values), values)), dtype=float)
    else:
        steps = values[1:] != values[:-1]
    return steps / (max(steps[~same].mean(), steps.mean()) or 1)


def _is_key(name: str, columns: Mapping[str, Column], labels: NDArray[Any]) -> bool:
    column = columns[name]
    if not _holds_codes(column):
        return False
    present = np.flatnonzero(~column.missing())
    numbers, rng = codes(column.values[present]), np.random.default_rng(0)
    sizes = np.bincount(numbers)
    if len(sizes) < _FEWEST_KEYS or (usual := np.median(sizes[numbers])) > max(_LIKENESS):
        return False
    # Rows of one value are set against rows of the next. A measurement's are just as alike.
    is_measure = column.kind == "number" and not IDENTIFIER.fullmatch(name)
    places = column.values[present] if is_measure else rng.permutation(len(sizes))[numbers]
    order = np.lexsort((rng.random(len(places)), places))[:_ROWS_COMPARED]
    same, order = np.diff(numbers[order]) == 0, present[order]
    if min(same.sum(), (~same).sum()) < ROWS_TO_JUDGE:
        return False
    others = [other for key, other in columns.items() if key != name][:_COLUMNS_COMPARED]
    wanted = max(_LIKENESS.values()) if usual > min(_LIKENESS) else min(_LIKENESS.values())

    def explains(steps: NDArray[Any]) -> bool:
        within, across = steps[same].mean(), steps[~same].mean()
        error = steps.std() * np.sqrt(1 / same.sum() + 1 / (~same).sum())
        return bool(across - within > max(wanted * across, _SURE * error))

    if explains(_differences(Column("category", codes(labels)), order, same)):
        return True
    return bool(others) and explains(np.sum([_differences(c, order, same) for c in others], axis=0))


def _without_copies(columns: Mapping[str, Column], size: int) -> tuple[dict[str, Column], Codes]:
    """The columns without repeated rows, and the rows that are kept."""
    rows = first_rows(joint_codes((column.values for column in columns.values()), size))
    return dict(columns) if len(rows) == size else Table(dict(columns))[rows].columns, rows


def key_column(
    columns: Mapping[str, Column], labels: NDArray[Any], candidates: Collection[str]
) -> str | None:
    """The column with many values and few rows for each, whose rows are much alike."""
    columns, rows = _without_copies(columns, len(labels))

    def preference(name: str) -> tuple[bool, int]:
        """A code before a measurement that is only as good as one, and then the larger groups."""
        kind, values = columns[name]
        count = len(first_rows(codes(values)))
        is_spread = kind == "number" and np.nanmax(values) - np.nanmin(values) > 1.5 * count
        return bool(is_spread and not IDENTIFIER.fullmatch(name)), count

    labels = labels[rows]
    keys = (name for name in candidates if _is_key(name, columns, labels))
    return min(keys, key=preference, default=None)


def as_groups(column: Column, place: str) -> NDArray[Any]:
    """A row with no key is a group of its own, in no other `place` either."""
    values = column.values.astype(np.float64) if column.kind in NUMERIC else column.values
    groups, missing = values.astype(object), column.missing()
    groups[missing] = [f" {place} {row}" for row in np.flatnonzero(missing)]
    return groups.astype(str)


def _roles(train: Dataset, asked: Collection[str]) -> dict[str, Role]:
    columns, roles = dict(columns_of(train)), dict[str, Role]()

    def assign(role: Role, names: Collection[str | None]) -> None:
        found = [name for name in names if name is not None and name not in asked]
        if len(found) < len(columns):  # Something must be left to learn from.
            roles.update(dict.fromkeys(found, role))
            for name in found:
                del columns[name]

    if train.times is None:
        if (time := time_column(columns)) and (time in asked or columns[time].kind == "date"):
            roles[time] = "date"
        else:
            assign("time", [time])
    assign("recoding", list(_recodings(columns, train)))
    # Only numbers so far: a category with a value for nearly each row may still be a key.
    numbers = {name: column for name, column in columns.items() if column.kind == "number"}
    assign("identifier", _identifiers(numbers))
    # Later rows are held out whatever their keys, as later rows will come.
    if train.groups is None and train.times is None and not {"date", "time"} & {*roles.values()}:
        candidates = [name for name in columns if name not in asked]
        assign("key", [key_column(columns, train.labels, candidates)])
    # Copies repeat their identifiers too.
    assign("identifier", _identifiers(_without_copies(columns, len(train))[0]))
    return roles


def with_roles(source: Source, asked: Collection[str] = ()) -> Source:
    """The source with such columns marked, and with the groups or times that they give.

    Columns that are `asked` for stay ordinary inputs.
    """
    if not columns_of(source.train) or not (roles := _roles(source.train, asked)):
        return source
    parts = []
    for index, part in enumerate(filter(None, source)):
        table = part.inputs if isinstance(part.inputs, Table) else Table(columns_of(part))
        fields: dict[str, Any] = {"inputs": dataclasses.replace(table, roles=roles)}
        for name, role in roles.items():
            if role == "key":
                fields["groups"] = as_groups(table.columns[name], str(index))
            elif role in ("date", "time"):
                fields["times"] = table.columns[name].values
        parts.append(dataclasses.replace(part, feature_names=None, **fields))
    train, test = Source(*parts)
    if test is None or test.groups is None or "key" not in roles.values():
        return Source(train, test)
    if shared := np.isin(test.groups, np.asarray(train.groups)).sum():
        # The user made this split, and named no group, so it stands.
        template = (
            "{count:,} of the {total:,} test rows share their key with training rows, so the test "
            "metrics do not apply to new keys. To keep them apart, name it with {option.group}."
        )
        note = Note("shared_keys", template, count=int(shared), total=len(test))
        test = dataclasses.replace(test, groups=None, notes=(*test.notes, note))
    return Source(train, test)


class Description(NamedTuple):
    """The lines of text that `describe` returns. `str` joins them."""

    summary: tuple[str, ...]
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join([*self.summary, *(f"Warning: {line}" for line in self.warnings)])


def _counts(data: Dataset) -> NDArray[Any]:
    if data.multilabel:
        return data.positives().sum(0)
    return np.bincount(data.labels, minlength=data.num_classes)


def _input_lines(inputs: Numbers | Table) -> Iterator[str]:
    if not isinstance(inputs, np.ndarray | Stream | Table):
        size, width = inputs.shape
        yield f"Inputs: {width:,} sparse features, {inputs.nnz / size:.1f} set in an average row."
    elif not isinstance(inputs, Table):
        where = ", read from storage as they are needed" if isinstance(inputs, Stream) else ""
        yield f"Inputs: {' x '.join(f'{n:,}' for n in inputs.shape[1:]) or 1} numbers{where}."
    else:
        for kind in (*NUMERIC, "category", "text"):
            if names := [name for name, column in inputs.used().items() if column.kind == kind]:
                yield f"{kind.capitalize()} columns ({len(names):,}): {listing(names)}."
        for name, column in inputs.columns.items():
            if column.kind == "date":
                first, last = (
                    format_value("date", f(column.values)) for f in (np.nanmin, np.nanmax)
                )
                yield f"  Dates in {name!r}: from {first} to {last}."
        gaps = {name: n for name, c in inputs.columns.items() if (n := c.missing().sum())}
        if gaps:
            yield f"Missing values ({sum(gaps.values()):,}) in {listing(gaps)}."


def _summary(train: Dataset, test: Dataset | None) -> Iterator[str]:
    yield from (*train.account, *(test.account if test else ()))
    yield f"Rows: {len(train):,}" + (f", and {len(test):,} to test on." if test else ".")
    yield from _input_lines(train.inputs)
    if train.multilabel:
        mean = _counts(train).sum() / len(train)
        yield f"Labels ({train.num_classes:,}, {mean:.2f} a row): {listing(train.class_names)}."
    else:
        yield f"Classes ({train.num_classes:,}): {listing(train.class_names, 10)}."
    if train.known is not None:
        yield f"Unknown labels, left out of loss and metrics: {np.count_nonzero(~train.known):,}."
    if train.costs is not None:
        yield f"Costs: from {train.costs.min():g} to {train.costs.max():g}."
    for name, answers in zip(
        train.expert_names, () if train.experts is None else train.experts.T, strict=True
    ):
        right, asked = np.mean(answers == train.labels), np.mean(answers >= 0)
        of_those = f", and right on {right / asked:.1%} of those" if asked else ""
        yield f"Expert {name!r}: asked on {asked:.1%} of the rows{of_those}."


def _class_warnings(train: Dataset, test: Dataset | None) -> Iterator[Note]:
    names, counts = np.array(train.class_names, object), _counts(train)
    noun = "Labels" if train.multilabel else "Classes"
    if test is not None and (unseen := (counts == 0) & (_counts(test) > 0)).any():
        template = noun + " in the test data only, which cannot be learnt: {classes}."
        yield Note("test_only_classes", template, classes=listing(names[unseen]))
    if (rare := (counts > 0) & (counts < RARE)).any():
        template = noun + (
            " with under {rows} rows, too few to both learn and test: {classes}. One with no row "
            "in training counts as a mistake."
        )
        yield Note("rare_classes", template, rows=RARE, classes=listing(names[rare]))
    spellings = collections.Counter(map(folded, names))
    if alike := [name for name in names if spellings[folded(name)] > 1]:
        template = noun + " that differ only in case or spacing are kept apart: {classes}."
        yield Note("similar_classes", template, classes=listing(alike))


def column_warning(code: str, columns: Iterable[str]) -> Note:
    return Note(code, _COLUMN_WARNINGS[code], columns=listing(columns))


def _doubt(column: Column) -> str | None:
    """The code of a warning about the cells themselves."""
    present = column.values[~column.missing()]
    if not len(present):
        return "empty_column"
    values = set(present) if column.kind == "category" else set()
    if len(values) > 10 and all(map(_MEASURE.fullmatch, values)):
        return "units"
    if len(set(map(folded, values))) < len(values):
        return "similar_categories"
    return None


def _unnamed_identifiers(train: Dataset) -> list[str]:
    """An array's running numbers, where they give the class away."""
    inputs = train.inputs
    if not isinstance(inputs, np.ndarray) or inputs.ndim != 2 or inputs.shape[1] < 2:
        return []
    rising = np.flatnonzero((inputs[1:_ROWS_IN_ORDER] > inputs[:-1][: _ROWS_IN_ORDER - 1]).all(0))
    columns = {f"feature {j}": Column("number", inputs[:, j]) for j in rising}
    return list(_leaks(_identifiers(columns), train))


def column_warnings(train: Dataset, *, removable: bool = True) -> Iterator[Note]:
    """They name columns, and quote no cell. Without `removable`, the model reads every column."""
    columns, found = columns_of(train), collections.defaultdict(list)
    roles = train.inputs.roles if isinstance(train.inputs, Table) else {}
    inputs = {name: column for name, column in columns.items() if name not in roles}
    leaks = set(_leaks(inputs, train)) if len(inputs) > 1 else ()
    # These stay only where nothing else would be left to learn from.
    suspects = {*_recodings(inputs, train), *_identifiers(inputs)}
    for name, column in columns.items():
        if name in roles:
            code = roles[name] if removable else _UNREMOVED.get(roles[name], "unremoved")
            found[code].append(name)
        elif suspects == inputs.keys():
            found["unremoved"].append(name)
        elif name in leaks:
            found["leak"].append(name)
        elif removable and (doubt := _doubt(column)):
            found[doubt].append(name)
    if not columns and (running := _unnamed_identifiers(train)):
        found["unremoved"] = running
    yield from (column_warning(code, names) for code, names in found.items())


def describe(source: Source | Dataset) -> Description:
    """Summarises how a source was read and what looks wrong in it, to show before training.

    Examples:
        >>> print(describe(Dataset(np.zeros((12, 3)), [0, 1] * 6, ["cat", "dog"])))
        Rows: 12.
        Inputs: 3 numbers.
        Classes (2): 'cat', 'dog'.
    """
    train, test = Source(source) if isinstance(source, Dataset) else source
    notes = [*train.notes, *(test.notes if test else ())]
    warnings = (*notes, *column_warnings(train), *_class_warnings(train, test))
    return Description(tuple(_summary(train, test)), warnings)
