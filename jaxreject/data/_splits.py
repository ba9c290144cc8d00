"""The one splitter. It holds out whole units: a row, a set of copies, or a group."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.data import _units
from jaxreject.data._dataset import Dataset, Source


class Splits(NamedTuple):
    """Examples to learn from, to choose by, and to report on. No example is in two."""

    train: Dataset
    validation: Dataset | None
    test: Dataset


def _unit_numbers(data: Dataset) -> NDArray[Any]:
    return np.arange(len(data)) if data.groups is None else _units.codes(data.groups)


def _starts(units: NDArray[Any], times: NDArray[Any]) -> NDArray[Any]:
    """Each unit's earliest time. A row with none counts as early."""
    starts = np.full(units.max() + 1, np.inf)
    np.minimum.at(starts, units, np.nan_to_num(times, nan=-np.inf))
    return starts


def held_out(data: Dataset, share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """The rows of a `share` of the units: the latest or, with no times, a uniform draw.

    No class is favoured, since a guarantee needs rows that are drawn as new ones will be.
    """
    units = _unit_numbers(data)
    count = int(units.max()) + 1
    wanted = min(int(count * share + 0.5), count - 1)
    if not wanted:
        kind = "examples" if count == len(data) else "groups, or distinct examples,"
        raise InputError(
            f"{count} {kind} are too few to hold out a share of {share:g}. "
            "Bring more data, raise the share, or set the validation share to 0."
        )
    if data.times is None:
        return np.isin(units, rng.permutation(count)[:wanted])
    starts = _starts(units, data.times)
    if (starts == starts.min()).all():
        raise InputError(
            "All rows that are left to split, or all their groups, begin at one time, so none is "
            "later. Bring more periods, or leave out --time or --group."
        )
    return ((starts >= np.sort(starts)[-wanted]) & (starts > starts.min()))[units]


def one_of_each(data: Dataset, seed: int) -> NDArray[Any]:
    """A random row of each unit, in order. A guarantee counts only those."""
    shuffled = np.random.default_rng(seed).permutation(len(data))
    return np.sort(shuffled[_units.firsts(_unit_numbers(data)[shuffled])])


def count_units(data: Dataset) -> int:
    return int(_unit_numbers(data).max()) + 1


def strata(data: Dataset) -> NDArray[Any]:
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
    classes = strata(data)[_units.firsts(units)]
    places[shuffled[np.argsort(classes[shuffled], kind="stable")]] = np.arange(count)
    return (places % folds)[units]


def _check_learnable(train: Dataset) -> None:
    if (train.labels != train.labels[0]).any():
        return
    if train.multilabel:
        raise InputError("Every training example has the same labels. Check --label.")
    only = train.class_names[train.labels[0]]
    raise InputError(
        f"Every training example has class {only!r}; a classifier needs two. "
        "Check --label, or add examples of another class."
    )


def _grouped(data: Dataset, copies: NDArray[Any] | None) -> Dataset:
    if data.groups is not None or copies is None or len(np.unique(copies)) == len(data):
        return data
    return dataclasses.replace(data, groups=copies)


def in_units(source: Source) -> Source:
    """The source with copies for groups, where it has none, and with no test row in training."""
    train, test = source
    if test is None:
        return Source(
            train if train.groups is not None else _grouped(train, _units.copies([train]))
        )
    copies, shared = _units.copies([train, test]), np.zeros(len(train), bool)
    if train.groups is not None and test.groups is not None:
        shared |= np.isin(train.groups.astype(str), test.groups.astype(str))
    if copies is not None:
        ours, theirs = np.split(copies, [len(train)])
        shared |= np.isin(ours, theirs)
        train, test = _grouped(train, ours), _grouped(test, theirs)
    if shared.all():
        raise InputError(
            "Every training row is in the test data too, or in one of its groups. Give --test "
            "other rows, or leave it out."
        )
    return Source(train.take(~shared) if shared.any() else train, test)


def beside(train: Dataset, held: Dataset) -> Dataset:
    """Held-out rows that know which of their classes `train` lacks."""
    if train.multilabel or not (untrained := np.setdiff1d(held.labels, train.labels)).size:
        return held
    return dataclasses.replace(held, untrained=untrained.tolist())


def split_units(source: Source, *, validation_share: float, test_share: float, seed: int) -> Splits:
    """`split`, for what `in_units` gave."""
    _checks.Interval(0, 1, "[)").check("validation_share", validation_share)
    _checks.Interval(0, 1, "()").check("test_share", test_share)
    _checks.count("seed", seed, least=0)
    _check_learnable(source.train)
    (train, test), validation, rng = source, None, np.random.default_rng(seed)
    if test is None:
        held = held_out(train, test_share, rng)
        train, test = train.take(~held), train.take(held)
    if validation_share:
        held = held_out(train, validation_share, rng)
        train, validation = train.take(~held), train.take(held)
    return Splits(train, validation and beside(train, validation), beside(train, test))


def split(
    source: Source | Dataset,
    *,
    validation_share: float = 0.1,
    test_share: float = 0.2,
    seed: int = 0,
) -> Splits:
    """Splits a source three ways, and keeps each group and each set of copies in one part.

    The held-out parts are drawn uniformly or, where the rows have `times`, are the latest. Where a
    part has copies, its `groups` number them.

    Args:
        source: Its own test split is used where it has one. Training rows that are copies of those
            rows, or share their groups, are left out.
        validation_share: The share of the training part that is held out. It may be 0.
        test_share: The share of the whole that is held out, where the source has no test split.
        seed: The same seed gives the same split.
    """
    source = in_units(Source(source) if isinstance(source, Dataset) else source)
    return split_units(source, validation_share=validation_share, test_share=test_share, seed=seed)
