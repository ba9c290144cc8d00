"""The calibration function: the least surrogate excess that a 0-1-c regret costs.

The surrogate's risk at a posterior p is the base's risk under the weights (p, 1 - c), and the
regret of a decision is the largest of those weights less its own (Cao et al., 2022, Appendix A).
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.verify._calling import Floats, Loss
from jaxreject.verify._multiclass import BaseLoss

_ROUNDING = 1e-12
_AT_ONCE = 400


def _completions(leading: list[float], classes: int, cap: float) -> Iterator[Floats]:
    """Posteriors that begin with `leading`, the rest packed into few classes or spread over all."""
    rest, room = 1 - sum(leading), classes - len(leading)
    if min(*leading, rest) < -_ROUNDING or rest > room * cap + _ROUNDING:
        return
    packed = np.clip(rest - cap * np.arange(room), 0, cap)
    for others in (packed, np.full(room, rest / max(room, 1))):
        yield np.append(leading, others).clip(0)


def _wrong_answers(regret: float, classes: int, threshold: float) -> Iterator[tuple[Floats, int]]:
    least, most = max(threshold, regret, (1 + regret) / classes), (1 + regret) / 2
    for top in np.linspace(least, most, 5) if least <= most else ():
        for p in _completions([top - regret, top], classes, top):
            yield p, 0


def _cases(regret: float, classes: int, cost: float) -> Iterator[tuple[Floats, int]]:
    """Posteriors, each with a decision whose regret is `regret`. Index `classes` rejects."""
    threshold = 1 - cost
    for p in _completions([threshold + regret], classes, threshold + regret):
        yield p, classes  # It rejects where it should answer.
    for p in _completions([threshold - regret], classes, threshold):
        yield p, 0  # It answers where it should reject.
    yield from _wrong_answers(regret, classes, threshold)


def _problems(loss: BaseLoss, regrets: Floats, cost: float | None) -> Floats:
    """One row for each search: the index of its regret, its wrong decision and its weights."""
    reject = [] if cost is None else [1 - cost]
    classes = loss.width - len(reject)
    ring = np.arange(classes)
    # A base that tells classes apart needs each of them in each role.
    orders = [np.roll(turn, k) for turn in (ring, ring[::-1]) for k in ring]
    rows = []
    for index, regret in enumerate(regrets):
        cases = (
            _wrong_answers(regret, classes, 0) if cost is None else _cases(regret, classes, cost)
        )
        for p, wrong in cases:
            for order in orders[:1] if loss.is_symmetric else orders:
                moved = classes if wrong == classes else np.argmax(order == wrong)
                rows.append([index, moved, *p[order], *reject])
    return np.unique(np.array(rows, np.float64).round(14).reshape(-1, 2 + loss.width), axis=0)


def least_excess(loss: BaseLoss, regrets: Floats, cost: float | None) -> Floats:
    """`calibration_function` of a compiled base, or with no cost that of classification."""
    least, problems = np.full(len(regrets), np.inf), _problems(loss, regrets, cost)
    for start in range(0, len(problems), _AT_ONCE):
        part = problems[start : start + _AT_ONCE]
        weights = part[:, 2:]
        found = loss.gaps(weights, part[:, 1].astype(np.intp), merits=weights)
        if loss.is_broken:
            raise InputError(f"{loss.nan_sentence()} Mend that first.")
        if found.unbounded:
            raise InputError("`base` has no least risk. Use a loss that is bounded below.")
        np.minimum.at(least, part[:, 0].astype(np.intp), found.gaps)
    return least


def check_rejection(num_classes: int, cost: float) -> None:
    _checks.count("num_classes", num_classes, least=3)
    _checks.shape("cost", np.asarray(cost), (), meaning="one number")
    _checks.COST.check("cost", cost)


def calibration_function(
    base: Loss, regrets: ArrayLike, *, num_classes: int, cost: float
) -> Floats:
    r"""The least excess risk of `losses.rejection_surrogate` at which an example has each regret.

    $$
    \delta(\varepsilon) = \inf_{p, u} \,
        \{ \text{excess}(p, u) : \text{regret}(p, u) = \varepsilon \}
    $$

    Here $p$ is a posterior and $u$ a row of logits. The function is positive at every positive
    regret for a consistent base, and the larger it is, the sooner training gives Chow's rule.
    `regret_bound` inverts its convex envelope.

    This is a numerical estimate, from above: it searches the posteriors at which the remaining
    classes are as packed or as spread as they can be.

    Args:
        base: Any `base(logits, labels)`, as for `consistency`.
        regrets: Any shape, in [0, 1]: a decision's expected 0-1-c loss less that of Chow's rule.
        num_classes: The base's number of outputs, K + 1.
        cost: In [0, 1].

    Returns:
        The same shape as `regrets`, in float64. It is infinite where no decision has that regret.

    Examples:
        >>> from jaxreject import losses
        >>> print(f"{calibration_function(losses.cross_entropy, 0.1, num_classes=3, cost=0.2):.4f}")
        0.0029
    """
    check_rejection(num_classes, cost)
    _checks.UNIT.check("regrets", regrets)
    flat = np.asarray(regrets, np.float64).ravel()
    with np.errstate(all="ignore"):
        least = least_excess(BaseLoss(base, num_classes, num_classes), flat, float(cost))
    return least.reshape(np.shape(regrets))[()]
