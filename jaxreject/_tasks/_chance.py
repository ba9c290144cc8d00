"""Whether scores and labels disagree by more than luck explains, as they do when one is misread."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import special

# In standard deviations. Two classes count each pair of rows twice, which the second allows for.
_SURE, _SURE_BY_RANK = 4.0, 6.0
_MOST_ROWS, _MOST_RANKED, _MOST_MATCHED = 20_000, 100, 2000
_SHOWN = 4


class Mismatch(NamedTuple):
    """What is wrong, in words. One that is `certain` is no better than chance."""

    finding: str
    certain: bool


def rank_evidence(scores: NDArray[Any], truth: NDArray[Any], known: NDArray[Any] | None) -> float:
    """By how many standard deviations true cells rank above false ones, summed over the columns.

    It is Mann and Whitney's statistic, so no bias or scale of a column moves it.
    """
    excess = variance = 0.0
    for column in np.argsort(-truth.sum(axis=0), kind="stable")[:_MOST_RANKED]:
        rows = slice(None) if known is None else known[:, column]
        ranks = scipy.stats.rankdata(scores[rows, column][:_MOST_ROWS])
        true = truth[rows, column][:_MOST_ROWS]
        if 0 < (count := int(true.sum())) < len(true):
            excess += (ranks[true] - ranks.mean()).sum()
            variance += ranks.var() * count * (len(true) - count) / (len(true) - 1)
    return excess / np.sqrt(variance) if variance else 0.0


def ranks_backwards(evidence: float) -> bool:
    return evidence < -_SURE_BY_RANK


def _better_order(best: NDArray[Any], labels: NDArray[Any], size: int) -> NDArray[Any] | None:
    """The label that each answer really stands for, if half of the rows confirm the other half."""
    if size > _MOST_MATCHED:
        return None
    # Each class weighs the same, so that a model that merely favours one has nothing to gain.
    weights = 1 / np.bincount(labels, minlength=size)[labels]
    half = np.random.default_rng(0).random(len(labels)) < 0.5
    counts = np.bincount((best * size + labels)[half], weights[half], size**2).reshape(size, size)
    order = scipy.optimize.linear_sum_assignment(counts + 1e-9 * np.eye(size), maximize=True)[1]
    gains = (order[best] == labels).astype(int) - (best == labels)
    # Where a class has no rows, even guessing would gain by answering another in its place.
    answered = np.bincount(best, minlength=size) / len(best)
    gains = (weights * (gains - (answered[np.argsort(order)] - answered)[labels]))[~half]
    return order if gains.sum() > _SURE * np.sqrt(np.square(gains).sum()) else None


def _scores_rank_backwards(logits: NDArray[Any] | None, labels: NDArray[Any]) -> bool:
    if logits is None:
        return False
    logits, labels = logits[:_MOST_ROWS], labels[:_MOST_ROWS]
    truth = labels[:, None] == np.arange(logits.shape[1])
    return ranks_backwards(rank_evidence(special.log_softmax(logits, axis=1), truth, None))


def mismatch(
    best: NDArray[Any],
    labels: NDArray[Any],
    names: Sequence[str],
    logits: NDArray[Any] | None = None,
) -> Mismatch | None:
    """`best` is each row's answer. `logits` expose a swap also where all answers are one class."""
    best, size = best.astype(np.int64), len(names)
    answered, true = (np.bincount(a, minlength=size) / len(a) for a in (best, labels))
    right, chance = int((best == labels).sum()), min(float(answered @ true), 1)
    accuracy, order = right / len(labels), _better_order(best, labels, size)
    poor = accuracy <= true.max()
    backwards = poor and (
        special.bdtr(right, len(labels), chance) < special.ndtr(-_SURE)
        or _scores_rank_backwards(logits, labels)
    )
    if order is None and not backwards:
        return None
    finding = f"The model is right on {accuracy:.1%} of the rows"
    if backwards:
        finding += ", and ranks them worse than chance"
    elif poor:
        finding += ", which is no better than guessing one class"
    if order is not None:
        moved = [k for k in np.argsort(-answered, kind="stable") if order[k] != k and answered[k]]
        pairs = ", ".join(f"{names[k]!r:.40} meant {names[order[k]]!r:.40}" for k in moved[:_SHOWN])
        more = ", and so on" * (len(moved) > _SHOWN)
        finding += f". It would be on {np.mean(order[best] == labels):.1%} if its {pairs}{more}"
    return Mismatch(f"{finding}.", bool(poor))
