"""Whether a base loss is safe for rejection (Theorem 4 of Cao et al., 2022)."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject.verify import _calling
from jaxreject.verify._calling import Floats, Loss
from jaxreject.verify._multiclass import BaseLoss, row
from jaxreject.verify._search import Indices

_POSTERIORS = 240


class WrongClass(NamedTuple):
    """A posterior at which a class that is not the likeliest costs no extra risk."""

    posterior: Floats
    wrong_class: int
    scores: Floats  # As good as any, with the wrong class largest or tied for it.

    def __str__(self) -> str:
        return (
            f"at {row(self.posterior, 'the posterior')} class {self.posterior.argmax()} is "
            f"likeliest, but {row(self.scores)}, which allow class {self.wrong_class}, "
            "cost no extra risk"
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Consistency:
    """What `consistency` found. Print it for a report; it is true if the loss is consistent.

    Attributes:
        consistent: A wrong class cost extra risk at every posterior searched.
        witness: Where it did not.
        nan: Where the loss is NaN at ordinary scores, which fails it too.
        notes: Anything else that bears on the verdict.
        posteriors: `[N, num_classes]`, those searched.
        wrong_classes: `[N]`, the class tried at each.
        margins: `[N]`, by how much that class is less likely than the likeliest.
        gaps: `[N]`, the least extra risk of scores in which it is largest or tied for largest.
        is_free: `[N]`, where that gap counts as zero.
    """

    consistent: bool
    witness: WrongClass | None
    nan: str | None
    notes: tuple[str, ...]
    posteriors: Floats
    wrong_classes: Indices
    margins: Floats
    gaps: Floats
    is_free: NDArray[np.bool_]

    def __bool__(self) -> bool:
        return self.consistent

    def __repr__(self) -> str:
        size, width = self.posteriors.shape
        reason = f"; {self.witness}" if self.witness else ""
        lines = [
            f"consistent: {'yes' if self.consistent else 'no'}{reason}",
            self.nan,
            *self.notes,
            f"Numerical evidence at {size:,} posteriors on {width} classes, with the wrong class "
            f"behind by {self.margins.min():.2g} or more, not a proof.",
        ]
        return "\n".join(filter(None, lines))


def _profile(kind: int, width: int, near: float, rng: np.random.Generator) -> Floats:
    """A posterior whose first entry is the largest and whose second is the wrong class."""
    if kind == 0:  # No majority, if there are three classes, and a clear order.
        p = np.sort(rng.dirichlet(np.full(width, 30)))[::-1] + 0.1 * (np.arange(width) == 0)
    elif kind == 1:  # Two classes that share nearly everything.
        p = np.append([1, 1], rng.uniform(0, 0.1 / width, width - 2))
    else:
        p = np.sort(rng.dirichlet(np.full(width, rng.choice([0.5, 2, 20]))))[::-1]
        p[1:] = rng.permutation(p[1:])
    if kind in (1, 2):
        p[1] = p[0]
    p = p / p.sum()
    if p[0] - p[1] < near:
        p = (1 - near) * p + near * (np.arange(width) == 0)
    return p


def _posteriors(width: int, near: float) -> tuple[Floats, Indices]:
    """Near-ties, clear leads and posteriors with no majority, between many pairs of classes."""
    rng = np.random.default_rng(0)
    pairs = list(itertools.permutations(range(width), 2))
    if 4 * len(pairs) > _POSTERIORS:  # Neighbours are enough to show any class weight.
        pairs = [(top, wrong) for top, wrong in pairs if abs(top - wrong) in (1, width - 1)]
    cases = list(itertools.product(range(4), pairs))
    cases *= max(_POSTERIORS // len(cases), 1)
    posteriors = np.empty((len(cases), width))
    for posterior, (kind, pair) in zip(posteriors, cases, strict=True):
        others = rng.permutation(np.setdiff1d(np.arange(width), pair))
        posterior[[*pair, *others]] = _profile(kind, width, near, rng)
    return posteriors, np.array([wrong for _, (_, wrong) in cases])


def _judge(loss: BaseLoss) -> Consistency:
    single = loss.eps > _calling.DOUBLE
    posteriors, wrong = _posteriors(loss.width, near=4e-3 if single else 1e-3)
    margins = posteriors.max(axis=1) - posteriors[np.arange(len(wrong)), wrong]
    gaps, least_risks, scores, unbounded = loss.gaps(posteriors, wrong)

    # A smooth consistent loss has a gap of about margin**2 times its scale.
    scale = np.max(gaps, where=np.isfinite(gaps), initial=0)
    allowed = 1e-4 * scale * margins**2
    rounding = 4 * loss.eps * np.abs(least_risks)
    # Rounding excuses a small gap only where a true one would stand well above it.
    free = gaps <= allowed + np.where(rounding < 100 * allowed, rounding, 0)
    free |= scale <= 16 * rounding.max()

    notes = [_calling.SINGLE_NOTE] if single else []
    if unbounded:
        notes.append("The risk falls without limit as the scores grow, so it has no minimum.")
    if loss.nan_scores is not None and not loss.is_broken:
        notes.append(f"{loss.nan_sentence()} The search went around that; training may not.")
    clearest = np.argmax(np.where(free, margins, 0))
    witness = WrongClass(posteriors[clearest], int(wrong[clearest]), scores[clearest])
    return Consistency(
        consistent=not (loss.is_broken or unbounded or free.any()),
        witness=witness if free.any() and not (loss.is_broken or unbounded) else None,
        nan=loss.nan_sentence() if loss.is_broken else None,
        notes=tuple(notes),
        posteriors=posteriors,
        wrong_classes=wrong,
        margins=margins,
        gaps=gaps,
        is_free=free,
    )


def consistency(base: Loss, *, num_classes: int) -> Consistency:
    """Whether minimising a multi-class loss picks the likeliest class.

    By Theorem 4 of Cao et al. (2022), that makes `losses.rejection_surrogate` over it consistent
    at every cost. This searches for a posterior at which scores that put a less likely class
    first, or tie it for first, cost no extra risk. A pass is numerical evidence, not a proof.

    Args:
        base: Any `base(logits, labels)` from `[N, num_classes]` and integers `[N]` to `[N]`.
        num_classes: Its number of outputs, which for rejection is K + 1. The hinges fail only
            with 3 or more.

    Examples:
        >>> from jaxreject import losses
        >>> consistency(losses.cross_entropy, num_classes=3).consistent
        True
    """
    _checks.count("num_classes", num_classes, least=2)
    with np.errstate(all="ignore"):
        return _judge(BaseLoss(base, num_classes))


def assert_consistent(base: Loss, *, num_classes: int) -> None:
    """For a test suite: raises `AssertionError`, with the report, unless `consistency` passes."""
    __tracebackhide__ = True
    if not (result := consistency(base, num_classes=num_classes)):
        raise AssertionError(f"The loss is not consistent.\n{result}")
