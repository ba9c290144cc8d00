"""What was understood of a source, and what in it looks wrong."""

import collections
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject.data._dataset import Dataset, Numbers, Source
from jaxreject.data._names import IDENTIFIER, folded, listing
from jaxreject.data._raw_table import NUMERIC, Column, Table, as_shown
from jaxreject.data._stream import Stream

_RARE = 5
_ROWS_TO_JUDGE = 20
_ROWS_COMPARED = 20_000
_MEASURE = re.compile(r"[-+]?[\d.,]+ ?[^\d\s]{1,6}")


class Description(NamedTuple):
    """Lines of text. `str` joins them."""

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
            if names := [name for name, column in inputs.columns.items() if column.kind == kind]:
                yield f"{kind.capitalize()} columns ({len(names):,}): {listing(names)}."
        for name, column in inputs.columns.items():
            if column.kind == "date":
                first, last = (as_shown("date", f(column.values)) for f in (np.nanmin, np.nanmax))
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
        right, silent = np.mean(answers == train.labels), np.mean(answers < 0)
        yield f"Expert {name!r}: right on {right:.1%} of the rows, and no answer on {silent:.1%}."


def _class_warnings(train: Dataset, test: Dataset | None) -> Iterator[str]:
    names, counts = np.array(train.class_names, object), _counts(train)
    noun = "Labels" if train.multilabel else "Classes"
    if test is not None and (unseen := (counts == 0) & (_counts(test) > 0)).any():
        yield f"{noun} in the test data only, which cannot be learnt: {listing(names[unseen])}."
    if (rare := (counts > 0) & (counts < _RARE)).any():
        yield (
            f"{noun} with under {_RARE} rows, too few to both learn and test: "
            f"{listing(names[rare])}. Each keeps a row for training."
        )
    spellings = collections.Counter(map(folded, names))
    if alike := [name for name in names if spellings[folded(name)] > 1]:
        yield f"{noun} that differ only in case or spacing are kept apart: {listing(alike)}."


def _is_identifier(name: str, column: Column) -> bool:
    values = column.values[~column.missing()]
    if column.kind in ("text", "date") or len(values) < _ROWS_TO_JUDGE:
        return False
    if column.kind == "category":
        return len(set(values)) > 0.9 * len(values)
    if (values % 1).any() or len(np.unique(values)) < len(values):
        return False
    steps = np.diff(values)
    in_order = (steps > 0).all() or np.ptp(values) < 1.5 * len(values)
    return bool(in_order or IDENTIFIER.fullmatch(name))


def _gives_away(column: Column, classes: NDArray[Any], label_bits: set[bytes]) -> bool:
    """Whether the column's values tell the classes, or match one label."""
    codes = np.unique(column.values[:_ROWS_COMPARED], return_inverse=True)[1]
    if codes.max() == 1 and _bits(codes) in label_bits:
        return True
    count = classes.max() + 1
    if not 0 < codes.max() < min(2 * count, len(codes) / 2):
        return False
    pairs, counts = np.unique(codes * count + classes, return_counts=True)
    commonest = np.zeros(codes.max() + 1, int)
    np.maximum.at(commonest, pairs // count, counts)
    # Against always naming the largest class, which on skewed data is nearly always right too.
    return bool(len(codes) - commonest.sum() < 0.02 * (len(codes) - np.bincount(classes).max()))


def _bits(flags: NDArray[Any]) -> bytes:
    return np.packbits(flags != flags[0]).tobytes()


def _columns(train: Dataset) -> dict[str, Column]:
    if isinstance(train.inputs, Table):
        return train.inputs.columns
    if train.feature_names is None or not isinstance(train.inputs, np.ndarray):
        return {}
    pairs = zip(train.feature_names, train.inputs.T, strict=True)
    return {name: Column("number", values) for name, values in pairs}


def _doubt(name: str, column: Column) -> str | None:
    present = column.values[~column.missing()]
    if not len(present):
        return "Empty, and left out: {}."
    values = set(present) if column.kind == "category" else set()
    if len(values) > 10 and all(map(_MEASURE.fullmatch, values)):
        return "Numbers with units, read as categories: {}. To use their size, remove the units."
    if _is_identifier(name, column):
        return "Looks like an identifier: {}. Leave it out with --ignore."
    if len(set(map(folded, values))) < len(values):
        return "Has categories that differ only in case or spacing: {}. Spell them alike."
    return None


def _column_warnings(train: Dataset) -> Iterator[str]:
    if not (columns := _columns(train)):
        return
    classes, label_bits = train.labels[:_ROWS_COMPARED], set()
    if train.multilabel:
        positives = train.positives()[:_ROWS_COMPARED]
        label_bits = {_bits(flags) for flags in positives.T if flags.sum() >= _RARE}
        classes = np.unique(np.packbits(positives, 1), axis=0, return_inverse=True)[1].ravel()
    found = collections.defaultdict(list)
    for name, column in columns.items():
        if len(train) >= _ROWS_TO_JUDGE and _gives_away(column, classes, label_bits):
            found["Looks like a copy of the label: {}. Leave it out with --ignore."].append(name)
        elif doubt := _doubt(name, column):
            found[doubt].append(name)
    yield from (message.format(listing(names)) for message, names in found.items())


def describe(source: Source | Dataset) -> Description:
    """What was understood of a source and what in it looks wrong, to show before training.

    Examples:
        >>> print(describe(Dataset(np.zeros((12, 3)), [0, 1] * 6, ["cat", "dog"])))
        Rows: 12.
        Inputs: 3 numbers.
        Classes (2): 'cat', 'dog'.
    """
    train, test = Source(source) if isinstance(source, Dataset) else source
    notes = [*train.notes, *(test.notes if test else ())]
    warnings = (*notes, *_column_warnings(train), *_class_warnings(train, test))
    return Description(tuple(_summary(train, test)), warnings)
