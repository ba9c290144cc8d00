"""The split of earlier releases, by class and by row, for the runs that began with it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject._errors import InputError
from jaxreject.data._dataset import Dataset, Source
from jaxreject.data._splits import Splits, strata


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
    own = strata(data)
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
            f"{len(data)} examples are too few to hold out a share of {share:g}. "
            "Bring more data, raise the share, or set the validation share to 0."
        )
    return data.take(~held), data.take(held)


def stratified_split(
    source: Source, *, validation_share: float, test_share: float, seed: int
) -> Splits:
    (train, test), rng = source, np.random.default_rng(seed)
    if test is None:
        train, test = _hold_out(train, test_share, rng)
    if validation_share == 0:
        return Splits(train, None, test)
    return Splits(*_hold_out(train, validation_share, rng), test)
