"""Held-out rows and folds. They keep each unit whole: a row, a set of copies, or a group."""

import dataclasses
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jaxreject import _checks
from jaxreject._dataset import Dataset, Source, Stream, Table
from jaxreject._errors import InputError, Note, input_error

Codes = NDArray[np.int64]

# Repeats are chance if shuffled columns give this share of them. Columns that depend on each other
# repeat far more than shuffled ones, so the second share is enough where the labels differ too.
_EXPLAINED, _CONCEIVABLE = 0.5, 0.01
_DIFFERING = 0.05  # Of how often the labels of any two rows differ.
_MANY_VALUES, _MOST_SHUFFLED = 100, 1000
_FEWEST_ERRORS = 3

_HASHED_STREAMS: weakref.WeakKeyDictionary[Stream, Codes] = weakref.WeakKeyDictionary()


def _hashes(items: Iterable[Any]) -> Codes:
    return np.fromiter(map(hash, items), np.int64)


def codes(values: NDArray[Any]) -> Codes:
    """Equal values, or equal rows, get one number. They count up in the order of appearance."""
    if values.ndim > 1:
        values = _hashes(row.tobytes() for row in values)
    elif values.dtype == object:
        values = _hashes(values)
    _, first, numbers = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def joint_codes(columns: Iterable[NDArray[Any]], size: int) -> Codes:
    """Rows that agree in all columns get one number."""
    joint = np.zeros(size, np.int64)
    for column in columns:
        joint = codes(joint * size + codes(column))
        if joint[-1] == size - 1:
            break
    return joint


def first_rows(numbers: Codes) -> Codes:
    """The first row with each number."""
    return np.unique(numbers, return_index=True)[1]


def _row_hashes(inputs: Any) -> Codes:
    if isinstance(inputs, Stream):
        if inputs not in _HASHED_STREAMS:
            _HASHED_STREAMS[inputs] = _hashes(inputs._contents())
        return _HASHED_STREAMS[inputs]
    if isinstance(inputs, np.ndarray):
        return _hashes(row.tobytes() for row in inputs)
    places, values = inputs.indices.astype(np.int64), inputs.data
    spans = map(slice, inputs.indptr[:-1], inputs.indptr[1:])
    return _hashes(places[span].tobytes() + values[span].tobytes() for span in spans)


def _columns(parts: Sequence[Any]) -> Iterator[NDArray[Any]]:
    """Each input's values, through all parts."""
    if isinstance(first := parts[0], Table):
        for name in first.used():
            yield np.concatenate([part.columns[name].values for part in parts])
    elif sparse.issparse(first):
        stacked = sparse.vstack(parts, "csc")
        yield from (stacked[:, [j]].toarray().ravel() for j in range(first.shape[1]))
    else:
        yield from (np.concatenate([part[:, j] for part in parts]) for j in range(first.shape[1]))


def _repeat_by_chance(parts: Sequence[Any], rows: Codes, labels: Codes) -> bool:
    """Whether the inputs have so few values that independent rows would repeat like this."""
    size, first, rng = len(rows), first_rows(rows), np.random.default_rng(0)
    if isinstance(parts[0], Table):
        if any(column.kind == "text" for column in parts[0].used().values()):
            return False
    elif isinstance(parts[0], Stream) or parts[0].ndim != 2 or parts[0].shape[1] > _MOST_SHUFFLED:
        return False
    repeats = size - len(first)
    shuffled = size - 1 - joint_codes(map(rng.permutation, _columns(parts)), size).max()
    if shuffled < _CONCEIVABLE * repeats:
        return False
    usual = 1 - np.square(np.bincount(labels) / size).sum()
    if np.sum(labels != labels[first][rows]) > _DIFFERING * usual * repeats:
        return True
    # A measurement with a value for each distinct row repeats under any shuffle, as its copies do.
    values = (codes(c).max() + 1 for c in _columns(parts) if c.dtype.kind == "f" and (c % 1).any())
    is_measured = any(count > max(_MANY_VALUES, 0.9 * len(first)) for count in values)
    return bool(shuffled >= _EXPLAINED * repeats) and not is_measured


def _copies(parts: Sequence[Dataset]) -> Codes | None:
    """For the rows of all parts in turn, a number that only copies share. None if none do."""
    inputs, size = [part.inputs for part in parts], sum(map(len, parts))
    if isinstance(inputs[0], Table):
        rows = joint_codes(_columns(inputs), size)
    else:
        if not any(isinstance(each, Stream) for each in inputs):
            arrays: list[Any] = inputs
            common = np.result_type(*(each.dtype for each in arrays))
            inputs = [each.astype(common, copy=False) for each in arrays]
        rows = codes(np.concatenate(list(map(_row_hashes, inputs))))
    if rows[-1] == size - 1:
        return None
    labels = codes(np.concatenate([part.labels for part in parts]))
    return None if _repeat_by_chance(inputs, rows, labels) else rows


def _copies_by_scores(scores: NDArray[Any], labels: NDArray[Any]) -> Codes | None:
    """As `_copies`, where only a model's scores are known.

    A tree gives many rows the same scores, and is then wrong on some of them. Among copies it is
    wrong on all or on none.
    """
    rows, truths = codes(scores), codes(labels)
    wrong = ((scores > 0) != (labels >= 0.5)).any(1) if labels.ndim == 2 else None
    wrong = scores.argmax(1) != labels if wrong is None else wrong
    sizes, mixed = (
        np.bincount(rows),
        np.bincount(rows, truths != truths[first_rows(rows)][rows]) > 0,
    )
    erring = (np.bincount(rows, wrong) > 0) & (sizes > 1)
    alike = np.sum(erring & ~mixed)
    return rows if alike >= max(_FEWEST_ERRORS, 0.75 * erring.sum()) else None


def _grouped(data: Dataset, copies: NDArray[Any] | None) -> Dataset:
    if data.groups is not None or copies is None or len(np.unique(copies)) == len(data):
        return data
    return dataclasses.replace(data, groups=copies)


def group_copies(source: Source) -> Source:
    """The source with copies for groups, where it has none, and with no test row in training."""
    train, test = source
    if test is None:
        return Source(train if train.groups is not None else _grouped(train, _copies([train])))
    copies, shared = _copies([train, test]), np.zeros(len(train), bool)
    if train.groups is not None and test.groups is not None:
        shared |= np.isin(train.groups.astype(str), test.groups.astype(str))
    if copies is not None:
        ours, theirs = np.split(copies, [len(train)])
        shared |= np.isin(ours, theirs)
        train, test = _grouped(train, ours), _grouped(test, theirs)
    if shared.all():
        raise input_error(
            "Every training row is in the test data too, or in one of its groups. Give "
            "{option.test} other rows, or leave it out."
        )
    return Source(train.take(~shared) if shared.any() else train, test)


def group_scored(rows: Dataset, logits: NDArray[Any]) -> Dataset:
    """`group_copies`, for rows whose inputs are unknown, as far as a model's logits show them."""
    if rows.groups is not None:
        return rows
    return dataclasses.replace(rows, groups=_copies_by_scores(logits, rows.labels))


def _unit_numbers(data: Dataset) -> NDArray[Any]:
    return np.arange(len(data)) if data.groups is None else codes(data.groups)


def count_units(data: Dataset) -> int:
    return int(_unit_numbers(data).max()) + 1


def one_per_unit(data: Dataset, seed: int) -> NDArray[Any]:
    """A random row of each unit, in order. A guarantee counts only those."""
    shuffled = np.random.default_rng(seed).permutation(len(data))
    return np.sort(shuffled[first_rows(_unit_numbers(data)[shuffled])])


def independent(data: Dataset, seed: int) -> Dataset:
    """The examples that a guarantee counts."""
    return data if data.groups is None else data.take(one_per_unit(data, seed))


def _starts(units: NDArray[Any], times: NDArray[Any]) -> NDArray[Any]:
    """Each unit's earliest time. A row with none counts as early."""
    starts = np.full(units.max() + 1, np.inf)
    np.minimum.at(starts, units, np.nan_to_num(times, nan=-np.inf))
    return starts


def holdout_mask(data: Dataset, share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """The rows of a `share` of the units: the latest or, with no times, a uniform draw.

    No class is favoured, since a guarantee needs rows that are drawn as new ones will be.
    """
    units = _unit_numbers(data)
    count = int(units.max()) + 1
    wanted = min(int(count * share + 0.5), count - 1)
    if not wanted:
        kind = "examples" if count == len(data) else "groups, or distinct examples,"
        raise InputError(
            f"{count} {kind} are too few to hold out a share of {share:g}. Provide more data, "
            "raise the share, or set the validation share to 0."
        )
    if data.times is None:
        return np.isin(units, rng.permutation(count)[:wanted])
    starts = _starts(units, data.times)
    if (starts == starts.min()).all():
        raise input_error(
            "All rows that are left to split, or all their groups, begin at one time, so none is "
            "later. Provide more periods, or leave out {option.time} or {option.group}."
        )
    return ((starts >= np.sort(starts)[-wanted]) & (starts > starts.min()))[units]


def _strata(data: Dataset) -> NDArray[Any]:
    """Each example's class, or the rank of its rarest label, which a plain draw serves worst."""
    if not data.multilabel:
        return data.labels
    positives = data.positives()
    by_rarity = positives[:, np.argsort(positives.sum(0), kind="stable")]
    return np.where(by_rarity.any(1), by_rarity.argmax(1), data.num_classes)


def fold_numbers(data: Dataset, folds: int, seed: int) -> NDArray[Any]:
    """Each example's fold. Folds differ by one unit at most, in all and of each class.

    With times, a fold is a period.
    """
    units = _unit_numbers(data)
    if folds > (count := int(units.max()) + 1):
        kind = "examples" if count == len(data) else "groups, or distinct examples,"
        raise InputError(f"{count} {kind} are too few for {folds} folds. Ask for fewer.")
    places = np.empty(count, int)
    if data.times is not None:
        places[np.argsort(_starts(units, data.times), kind="stable")] = np.arange(count)
        return (places * folds // count)[units]
    shuffled = np.random.default_rng(seed).permutation(count)
    classes = _strata(data)[first_rows(units)]
    places[shuffled[np.argsort(classes[shuffled], kind="stable")]] = np.arange(count)
    return (places % folds)[units]


def fold_rows(data: Dataset, folds: int, seed: int) -> list[NDArray[Any]]:
    """The rows that each fold holds out."""
    numbers = fold_numbers(data, folds, seed)
    return [np.flatnonzero(numbers == fold) for fold in range(folds)]


class Splits(NamedTuple):
    """Disjoint training, validation and test sets."""

    train: Dataset
    validation: Dataset | None
    test: Dataset


def _check_learnable(train: Dataset) -> None:
    if (train.labels != train.labels[0]).any():
        return
    if train.multilabel:
        raise input_error("Every training example has the same labels. Check {option.label}.")
    template = (
        "Every training example has class {name!r}; a classifier needs two. "
        "Check {option.label}, or add examples of another class."
    )
    raise input_error(template, name=train.class_names[train.labels[0]])


def mark_untrained(train: Dataset, held: Dataset) -> Dataset:
    """Held-out rows that know which of their classes `train` lacks."""
    if train.multilabel or not (untrained := np.setdiff1d(held.labels, train.labels)).size:
        return held
    return dataclasses.replace(held, untrained=untrained.tolist())


def split_units(source: Source, *, validation_share: float, test_share: float, seed: int) -> Splits:
    """`split`, for what `group_copies` gave."""
    _checks.Interval(0, 1, "[)").check("validation_share", validation_share)
    _checks.Interval(0, 1, "()").check("test_share", test_share)
    _checks.count("seed", seed, least=0)
    _check_learnable(source.train)
    (train, test), validation, rng = source, None, np.random.default_rng(seed)
    if test is None:
        held = holdout_mask(train, test_share, rng)
        train, test = train.take(~held), train.take(held)
    if validation_share:
        held = holdout_mask(train, validation_share, rng)
        train, validation = train.take(~held), train.take(held)
    return Splits(
        train, validation and mark_untrained(train, validation), mark_untrained(train, test)
    )


def split(
    source: Source | Dataset,
    *,
    validation_share: float = 0.1,
    test_share: float = 0.2,
    seed: int = 0,
) -> Splits:
    """Splits a source into training, validation and test sets, keeping groups and duplicates whole.

    The held-out parts are drawn uniformly or, where the rows have `times`, are the latest. If a
    part has duplicates, its `groups` identify them.

    Args:
        source: Its own test split is used where it has one. Training examples that duplicate test
            examples, or share their groups, are left out.
        validation_share: The share of the training part that is held out. It may be 0.
        test_share: The share of the whole that is held out, where the source has no test split.
        seed: The same seed gives the same split.
    """
    source = group_copies(Source(source) if isinstance(source, Dataset) else source)
    return split_units(source, validation_share=validation_share, test_share=test_share, seed=seed)


def _top_up(data: Dataset, held: NDArray[Any], wanted: int, order: NDArray[Any]) -> None:
    """Holds out more rows, of those that can be spared, where rare classes left the share short."""
    if (short := wanted - held.sum()) <= 0:
        return
    labels = data.positives() if data.multilabel else data.labels
    rest = labels[~held]
    remaining = rest.sum(0) if data.multilabel else np.bincount(rest)
    for row in order[~held[order]][:-1]:
        if short and np.all(remaining[labels[row]] > 1):
            remaining[labels[row]] -= 1
            held[row], short = True, short - 1


def _stratified_holdout(
    data: Dataset, share: float, rng: np.random.Generator
) -> tuple[Dataset, Dataset]:
    """The rest and a stratified `share`. Every class keeps at least one example in the rest."""
    own = _strata(data)
    sizes = np.bincount(own)
    # Rounding the running total, and not each class, keeps the overall share exact.
    quotas = np.diff(np.floor(np.cumsum(sizes) * share + 0.5), prepend=0)
    quotas = np.minimum(quotas, sizes - 1)
    shuffled = rng.permutation(len(data))
    by_class = shuffled[np.argsort(own[shuffled], kind="stable")]
    classes = own[by_class]
    rank_in_class = np.arange(len(data)) - np.searchsorted(classes, classes)
    held = np.zeros(len(data), bool)
    held[by_class] = rank_in_class < quotas[classes]
    if data.multilabel:
        # A label that only occurs beside rarer ones has no stratum to keep it.
        positives = data.positives()
        lost = positives.any(0) & ~positives[~held].any(0)
        held[positives[:, lost].argmax(0)] = False
    _top_up(data, held, int(len(data) * share + 0.5), shuffled)
    if not held.any():
        raise InputError(
            f"{len(data)} examples are too few to hold out a share of {share:g}. Provide more "
            "data, raise the share, or set the validation share to 0."
        )
    return data.take(~held), data.take(held)


def _stratified(source: Source, *, validation_share: float, test_share: float, seed: int) -> Splits:
    (train, test), rng = source, np.random.default_rng(seed)
    if test is None:
        train, test = _stratified_holdout(train, test_share, rng)
    if validation_share == 0:
        return Splits(train, None, test)
    return Splits(*_stratified_holdout(train, validation_share, rng), test)


class SplitResult(NamedTuple):
    """The parts, and what there is to say of them.

    `kind` is `rows`, `copies`, `groups`, `time` or `stratified`.
    """

    parts: Splits
    kind: str
    account: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()


def _kind(rows: Dataset, units: Dataset) -> tuple[str, tuple[Note, ...]]:
    """And its account. `units` are the rows with their copies grouped."""
    kind, account, count = "rows", [], count_units(units)
    if rows.groups is not None:
        template = "Groups: {count:,}. Each stays on one side of every split."
        kind, account = "groups", [Note("groups", template, count=count)]
    elif copies := len(units) - count:
        template = (
            "Copies: {count:,} rows duplicate others, and stay on the same side of every split."
        )
        kind, account = "copies", [Note("copies", template, count=copies)]
    return kind if rows.times is None else "time", tuple(account)


def split_source(
    source: Source,
    *,
    validation_share: float,
    test_share: float,
    seed: int,
    guarantee: bool = False,
    stratified: bool = False,
) -> SplitResult:
    """`split`, with its account and warnings.

    For a `guarantee` the held-out parts keep one row of each unit. The `stratified` split goes by
    class and by row, and serves the stored runs that began with it.
    """
    if stratified:
        parts = _stratified(
            source, validation_share=validation_share, test_share=test_share, seed=seed
        )
        return SplitResult(parts, "stratified")
    units = group_copies(source)
    train, validation, test = split_units(
        units, validation_share=validation_share, test_share=test_share, seed=seed
    )
    if guarantee:
        validation, test = validation and independent(validation, seed), independent(test, seed)
    warnings = []
    if lost := len(source.train) - len(units.train):
        template = (
            "{count:,} of the {total:,} training rows are in the test data too"
            + ", or in its groups" * (source.train.groups is not None)
            + ", and are left out of training."
        )
        warnings.append(Note("in_test_data", template, count=lost, total=len(source.train)))
    if untrained := int(np.isin(test.labels, test.untrained).sum()):
        template = (
            "{count:,} of the {total:,} test rows have a class that no training row has. Any "
            "prediction for such a row counts as a mistake, as it would on new data."
        )
        warnings.append(Note("untrained_class", template, count=untrained, total=len(test)))
    parts = Splits(train, validation, test)
    return SplitResult(parts, *_kind(source.train, units.train), tuple(warnings))


def split_scored(
    rows: Dataset, logits: NDArray[Any], *, test_share: float, seed: int, guarantee: bool = False
) -> SplitResult:
    """`split_source`, for a trained model's held-out rows. The `train` part fits its rule."""
    units = group_scored(rows, logits)
    if (count := count_units(units)) < 2 or test_share * count < 0.5:
        what = "rows" if count == len(rows) else "groups, or distinct rows,"
        raise InputError(
            f"{count} {what} are too few to fit on some and test on others. Provide more."
        )
    held = holdout_mask(units, test_share, np.random.default_rng(seed))
    fit, test = units.take(~held), units.take(held)
    if guarantee:
        fit, test = independent(fit, seed), independent(test, seed)
    return SplitResult(Splits(fit, None, test), *_kind(rows, units))
