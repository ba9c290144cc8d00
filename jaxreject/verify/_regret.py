"""Regret bounds from the convex envelope of a calibration function.

If an example with regret r has an excess risk of at least H(r), then by Jensen's inequality any
convex function under H takes mean regret to no more than mean excess.
"""

import numpy as np
from numpy.typing import ArrayLike

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.verify import _calibration, _consistency, _posteriors, _problems
from jaxreject.verify._calling import DOUBLE, Floats, Loss
from jaxreject.verify._decoders import Decode, Decoder
from jaxreject.verify._multiclass import BaseLoss
from jaxreject.verify._search import Indices
from jaxreject.verify._verdict import Consistency

_ROUNDS, _CHILDREN = 14, 8


def _shares(loss: BaseLoss) -> Floats:
    """Shares of the largest regret, down to where the excess still stands above rounding."""
    least = 0.02 if loss.eps > DOUBLE else 0.002
    return np.append(np.geomspace(least, 0.1, 8)[:-1], np.linspace(0.1, 1, 13))


def _at_extremes(loss: BaseLoss, cost: float | None) -> tuple[Floats, Floats]:
    """For classification and rejection, whose worst posteriors have a known form."""
    # The function jumps where a kind of mistake reaches its largest regret.
    ends = [1 / k for k in range(2, loss.width)]
    if cost is not None:
        ends = [cost, 1 - cost, 1 - cost - 1 / (loss.width - 1), (loss.eps == DOUBLE) * cost / 10]
        # And where k classes tie with rejection, and leave the rest to the wrong one.
        ends += [(k + 1) * (1 - cost) - 1 for k in range(1, loss.width - 1) if k * (1 - cost) <= 1]
    regrets = np.unique(np.round([*_shares(loss), *(end for end in ends if end > 1e-5)], 13))
    return regrets, _calibration.least_excess(loss, regrets, cost)


def _at_regret(p: Floats, table: Floats, wrong: Indices, targets: Floats) -> Floats:
    """Each posterior, moved straight towards or away from certainty until it has that regret."""
    leads = table.T[wrong] - table.T[(p @ table).argmin(axis=1)]
    now = (p * leads).sum(axis=1)
    side = np.where(targets > now, 1, -1)[:, None]
    pull = (p + 1e-9) * np.maximum(side * (leads - targets[:, None]) + 1e-12, 0)
    pull /= pull.sum(axis=1, keepdims=True)
    share = ((targets - now) / ((pull * leads).sum(axis=1) - now)).clip(0, 1)
    return np.where(np.isfinite(share)[:, None], p + share[:, None] * (pull - p), p)


def _by_search(
    loss: BaseLoss, decoder: Decoder, table: Floats, found: Consistency
) -> tuple[Floats, Floats]:
    """Breeds the posteriors whose wrong action costs least, at each of several regrets."""
    # Also each action's own largest regret, which for a cheap rejection is under all the shares.
    ends = np.outer(_posteriors.regrets(np.eye(len(table)), table).max(axis=0), [0.1, 1]).ravel()
    shares = np.append(_shares(loss), ends[ends >= found.margins.min()] / _posteriors.spread(table))
    rng, targets = np.random.default_rng(0), _posteriors.spread(table) * np.unique(shares.round(9))
    least = np.full(len(targets), np.inf)
    first = rng.integers(len(found.gaps), size=len(targets))
    leaders, leading = found.posteriors[first], found.wrong_classes[first]
    cheapest = np.argsort(found.gaps / found.margins**2)
    level = np.repeat(np.arange(len(targets)), _CHILDREN)
    for step in np.geomspace(3, 0.1, _ROUNDS):
        # A child's parent leads at its own regret or a neighbouring one, or else is a newcomer.
        parent = (level + rng.choice([-1, 0, 0, 1], len(level))).clip(0, len(targets) - 1)
        p, wrong = leaders[parent], leading[parent]
        is_new = rng.random(len(level)) < np.where(np.isinf(least[parent]), 1, step / 6)
        newcomers = cheapest[(len(cheapest) * rng.random(is_new.sum()) ** 2).astype(int)]
        p[is_new], wrong[is_new] = found.posteriors[newcomers], found.wrong_classes[newcomers]
        noise = step * rng.uniform(size=(len(p), 1)) * rng.normal(size=p.shape)
        p = (p + 1e-4) ** rng.choice([0.3, 1, 1, 2], (len(p), 1)) * np.exp(noise)
        p /= p.sum(axis=1, keepdims=True)
        for _ in range(3):  # The best action may change on the way.
            p = _at_regret(p, table, wrong, targets[level])
        regrets = _posteriors.regrets(p, table)
        usable = np.isclose(regrets[np.arange(len(p)), wrong], targets[level], rtol=1e-6)
        gaps = np.full(len(p), np.inf)
        gaps[usable] = decoder.gaps(p[usable], wrong[usable], -regrets[usable]).gaps
        best = gaps.reshape(-1, _CHILDREN).argmin(axis=1) + _CHILDREN * np.arange(len(targets))
        better = gaps[best] < least
        leaders[better], leading[better] = p[best[better]], wrong[best[better]]
        least = np.fmin(least, gaps[best])
    return targets, least


def _envelope(regrets: Floats, excess: Floats) -> tuple[Floats, Floats]:
    """The corners of the greatest convex function from the origin that is under the points.

    Between them and below the first, the excess is taken for a power of the regret.
    """
    known = np.isfinite(excess) & (excess > 0)
    x, y = np.log(regrets[known]), np.log(excess[known])
    power = max(np.min((y[1:5] - y[0]) / (x[1:5] - x[0])), 1)  # A search only overestimates.
    fine = np.union1d(x, np.arange(x[0] - 12, x[-1], 0.01))
    heights = np.interp(fine, x, y) + power * np.minimum(fine - x[0], 0)
    corners = [(0.0, 0.0)]
    for r, e in np.exp([fine, heights]).T:
        while len(corners) > 1:
            (r0, e0), (r1, e1) = corners[-2:]
            if (e1 - e0) * (r - r0) < (e - e0) * (r1 - r0):
                break
            corners.pop()
        corners.append((r, e))
    along, up = np.array(corners).T
    return along, up


def regret_bound(
    base: Loss,
    excess: ArrayLike,
    *,
    num_classes: int,
    cost: float | None = None,
    table: ArrayLike | None = None,
    decode: Decode | None = None,
    num_outputs: int | None = None,
) -> Floats:
    r"""The most regret that a model can have at a given excess risk of a consistent loss.

    $$
    \text{regret} \le \psi^{-1}(\text{excess})
    $$

    Here $\psi$ is the convex envelope of the loss's calibration function, so some distribution
    comes near the bound. That function is found by search, so the bound is an estimate, and errs
    low.

    Args:
        base: Any `base(logits, labels)`, as for `consistency`.
        excess: Any shape: the loss's mean, less the least possible.
        num_classes: Its number of labels. With `cost` that is K + 1.
        cost: Bound the 0-1-c regret by the excess of `losses.rejection_surrogate` over `base`.
            Without it, the loss is taken as it is, on the problem that the rest states.
        table: As for `consistency`. By default a mistake costs 1.
        decode: As for `consistency`.
        num_outputs: As for `consistency`.

    Returns:
        The same shape as `excess`, in float64: a mean cost, less the least possible.

    Raises:
        InputError: If `consistency` does not say yes. Some regret may then cost no excess at all.

    Examples:
        >>> from jaxreject import losses
        >>> bound = regret_bound(losses.mean_absolute_error, 0.01, num_classes=3, cost=0.2)
        >>> print(f"{bound:.3f}")
        0.030
    """
    _checks.NON_NEGATIVE.check("excess", excess)
    if cost is not None:
        if not (table is None and decode is None and num_outputs is None):
            raise InputError(
                "`cost` puts `base` into the rejection surrogate, which has its own table and "
                "decoder. To take the loss as it is, give `table=costs.rejection(K, cost=cost)`."
            )
        _calibration.check_rejection(num_classes, cost)
    problem = _problems.stated(num_classes, table)
    loss, decoder = _consistency.compiled(base, problem, decode, num_outputs)
    if not (found := _consistency.verdict_on(loss, decoder, problem)):
        raise InputError(f"Only a consistent loss has a regret bound.\n{found}")
    with np.errstate(all="ignore"):
        if problem.is_classification and decode is None:
            points = _at_extremes(loss, None if cost is None else float(cost))
        else:
            points = _by_search(loss, decoder, problem.table, found)
    regrets, least = _envelope(*points)
    return np.interp(np.asarray(excess, np.float64), least, regrets)[()]
