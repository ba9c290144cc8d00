"""Seeded, stratified splits."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.data._dataset import Dataset, Source


class Splits(NamedTuple):
    """Examples to learn from, to choose by, and to report on. No example is in two."""

    train: Dataset
    validation: Dataset | None
    test: Dataset


def _strata(data: Dataset) -> NDArray[Any]:
    """Each example's class, or the rank of its rarest label, which a plain draw serves worst."""
    if not data.multilabel:
        return data.labels
    positives = data.positives()
    by_rarity = positives[:, np.argsort(positives.sum(0), kind="stable")]
    return np.where(by_rarity.any(1), by_rarity.argmax(1), data.num_classes)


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


def _hold_out(data: Dataset, share: float, rng: np.random.Generator) -> tuple[Dataset, Dataset]:
    """The rest and a stratified `share`. Every class keeps at least one example in the rest."""
    strata = _strata(data)
    sizes = np.bincount(strata)
    # Rounding the running total, and not each class, keeps the overall share exact.
    quotas = np.diff(np.floor(np.cumsum(sizes) * share + 0.5), prepend=0)
    quotas = np.minimum(quotas, sizes - 1)
    shuffled = rng.permutation(len(data))
    by_class = shuffled[np.argsort(strata[shuffled], kind="stable")]
    classes = strata[by_class]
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
            f"{len(data)} examples are too few to hold out a share of {share:g}. "
            "Bring more data, raise the share, or set the validation share to 0."
        )
    return data.take(~held), data.take(held)


def fold_numbers(data: Dataset, folds: int, seed: int) -> NDArray[Any]:
    """Each example's fold. Folds differ by one row at most, in all and of each class."""
    if folds > len(data):
        raise InputError(f"{len(data)} examples are too few for {folds} folds. Ask for fewer.")
    shuffled = np.random.default_rng(seed).permutation(len(data))
    numbers = np.empty(len(data), int)
    numbers[shuffled[np.argsort(_strata(data)[shuffled], kind="stable")]] = np.arange(len(data))
    return numbers % folds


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


def split(
    source: Source | Dataset,
    *,
    validation_share: float = 0.1,
    test_share: float = 0.2,
    seed: int = 0,
) -> Splits:
    """Splits a source three ways, keeping the share of each class.

    A multi-label example counts under its rarest label.

    Args:
        source: Its own test split is used where it has one.
        validation_share: The share of the training part that is held out. It may be 0.
        test_share: The share of the whole that is held out, where the source has no test split.
        seed: The same seed gives the same split.
    """
    _checks.Interval(0, 1, "[)").check("validation_share", validation_share)
    _checks.Interval(0, 1, "()").check("test_share", test_share)
    _checks.count("seed", seed, least=0)
    train, test = Source(source) if isinstance(source, Dataset) else source
    _check_learnable(train)
    rng = np.random.default_rng(seed)
    if test is None:
        train, test = _hold_out(train, test_share, rng)
    if validation_share == 0:
        return Splits(train, None, test)
    return Splits(*_hold_out(train, validation_share, rng), test)
