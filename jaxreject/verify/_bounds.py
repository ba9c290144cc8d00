"""Calibration functions, and the bounds on regret that follow from them or from Cao et al. (2022).

The rejection surrogate's risk at a posterior p is its base's under the weights (p, 1 - c), and a
decision's regret is the largest of those weights less its own (their Appendix A). If an example
with regret r has an excess risk of at least H(r), then by Jensen's inequality any convex function
under H takes mean regret to no more than mean excess.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.problems import Decode, Problem, is_classification
from jaxreject.verify._consistency import Decoder, loss_and_decoder, stated_problem, verdict_on
from jaxreject.verify._evaluation import DOUBLE, Floats, Indices, Loss
from jaxreject.verify._multiclass import MulticlassLoss
from jaxreject.verify._results import Consistency
from jaxreject.verify._tables import action_regrets, spread

_ROUNDING = 1e-12
_AT_ONCE = 400

_ROUNDS, _CHILDREN, _MOST_ENDS = 14, 8, 64

_CONFIDENCE = _checks.Interval(0, 1, "()", "It is the chance that the bound fails: try 0.05.")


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


def _searches(loss: MulticlassLoss, regrets: Floats, cost: float | None) -> Floats:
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


def _least_excess(loss: MulticlassLoss, regrets: Floats, cost: float | None) -> Floats:
    """`calibration_function` of a compiled base, or with no cost that of classification."""
    least, searches = np.full(len(regrets), np.inf), _searches(loss, regrets, cost)
    for start in range(0, len(searches), _AT_ONCE):
        part = searches[start : start + _AT_ONCE]
        weights = part[:, 2:]
        found = loss.gaps(weights, part[:, 1].astype(np.intp), merits=weights)
        loss.check_sound(found.unbounded)
        np.minimum.at(least, part[:, 0].astype(np.intp), found.gaps)
    return least


def _check_rejection(num_classes: int | None, cost: float) -> None:
    _checks.count("num_classes", num_classes, least=3)
    _checks.shape("cost", np.asarray(cost), (), meaning="one number")
    _checks.COST.check("cost", cost)


def _stated(problem: Problem | None, cost: float | None, **keywords: Any) -> Problem:
    """The problem on which the loss is searched. With `cost`, that is its base's classification."""
    if cost is not None:
        classes, *others = *keywords.values(), problem
        if any(other is not None for other in others):
            raise InputError(
                "`cost` puts `base` into the rejection surrogate, which has its own table and "
                "decoder. To take the loss as it is, give only "
                "`problem=problems.rejection(K, cost=cost)`."
            )
        _check_rejection(classes, cost)
    return stated_problem(problem, **keywords)


def _has_known_extremes(problem: Problem) -> bool:
    return is_classification(problem.table) and problem.decode is None


def calibration_function(
    base: Loss,
    regrets: ArrayLike,
    *,
    num_classes: int | None = None,
    cost: float | None = None,
    problem: Problem | None = None,
) -> Floats:
    r"""The calibration function: the least excess surrogate risk at which a given regret occurs.

    $$
    \delta(\varepsilon) = \inf_{p, u} \,
        \{ \text{excess}(p, u) : \text{regret}(p, u) = \varepsilon \}
    $$

    Here $p$ is a posterior and $u$ a vector of logits. The function is positive at every positive
    regret for a consistent loss, and the larger it is, the sooner training gives the best action.
    `regret_bound` inverts its convex envelope.

    The result is a numerical estimate, which may be too high. For classification, and with `cost`,
    it searches the posteriors at which the remaining classes are as concentrated or as uniform as
    possible. On another problem it searches at random.

    Args:
        base: Any `base(logits, labels)`, as for `consistency`.
        regrets: Any shape: an action's expected cost minus the minimum. With `cost`, in [0, 1].
        num_classes: The base's number of outputs. With `cost` that is K + 1.
        cost: In [0, 1]. The loss is then `losses.rejection_surrogate` over `base`.
        problem: Instead of those two, a problem for which `base` itself is the loss.

    Returns:
        The same shape as `regrets`, in float64. It is infinite where no decision has that regret.

    Examples:
        >>> from jaxreject import losses
        >>> print(f"{calibration_function(losses.cross_entropy, 0.1, num_classes=3, cost=0.2):.4f}")
        0.0029
    """
    problem = _stated(problem, cost, num_classes=num_classes)
    (_checks.NON_NEGATIVE if cost is None else _checks.UNIT).check("regrets", regrets)
    flat = np.asarray(regrets, np.float64).ravel()
    loss, decoder = loss_and_decoder(base, problem)
    with np.errstate(all="ignore"):
        if _has_known_extremes(problem):
            least = _least_excess(loss, flat, None if cost is None else float(cost))
        else:
            found = verdict_on(loss, decoder, problem)
            loss.check_sound(any(note.code == "unbounded" for note in found.notes))
            targets, excess = _by_search(loss, decoder, problem.table, found, flat[flat > 0])
            least = np.where(flat > 0, excess[np.searchsorted(targets[:-1], flat)], 0)
    return least.reshape(np.shape(regrets))[()]


def _shares(loss: MulticlassLoss) -> Floats:
    """Shares of the largest regret, down to where the excess still stands above rounding."""
    least = 0.02 if loss.eps > DOUBLE else 0.002
    return np.append(np.geomspace(least, 0.1, 8)[:-1], np.linspace(0.1, 1, 13))


def _at_extremes(loss: MulticlassLoss, cost: float | None) -> tuple[Floats, Floats]:
    """For classification and rejection, whose worst posteriors have a known form."""
    # The function jumps where a kind of mistake reaches its largest regret.
    ends = [1 / k for k in range(2, loss.width)]
    if cost is not None:
        ends = [cost, 1 - cost, 1 - cost - 1 / (loss.width - 1), (loss.eps == DOUBLE) * cost / 10]
        # And where k classes tie with rejection, and leave the rest to the wrong one.
        ends += [(k + 1) * (1 - cost) - 1 for k in range(1, loss.width - 1) if k * (1 - cost) <= 1]
    regrets = np.unique(np.round([*_shares(loss), *(end for end in ends if end > 1e-5)], 13))
    return regrets, _least_excess(loss, regrets, cost)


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
    loss: MulticlassLoss, decoder: Decoder, table: Floats, found: Consistency, also: ArrayLike = ()
) -> tuple[Floats, Floats]:
    """Breeds the posteriors whose wrong action costs least, at several regrets and at `also`."""
    # Also each action's own largest regret, which for a cheap rejection is under all the shares.
    ends = np.outer(action_regrets(np.eye(len(table)), table).max(axis=0), [0.1, 1]).ravel()
    ends = np.unique(ends)
    ends = ends[:: 1 + (len(ends) - 1) // _MOST_ENDS]
    shares = np.append(_shares(loss), ends[ends >= found.margins.min()] / spread(table))
    rng = np.random.default_rng(0)
    targets = np.union1d(spread(table) * shares.round(9), also)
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
        regrets = action_regrets(p, table)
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
    problem: Problem | None = None,
    num_classes: int | None = None,
    cost: float | None = None,
    table: ArrayLike | None = None,
    decode: Decode | None = None,
    num_outputs: int | None = None,
) -> Floats:
    r"""Bounds a model's regret in terms of its excess risk under a consistent surrogate loss.

    $$
    \text{regret} \le \psi^{-1}(\text{excess})
    $$

    Here $\psi$ is the convex envelope of the loss's calibration function, so some distribution
    comes near the bound. That function is found by search, so the bound is an estimate, which may
    be too low.

    Args:
        base: Any `base(logits, labels)`, as for `consistency`.
        excess: Any shape: the loss's mean, minus the minimum possible.
        problem: As for `consistency`, in place of the keywords below.
        num_classes: Its number of labels. With `cost` that is K + 1.
        cost: Bound the 0-1-c regret by the excess of `losses.rejection_surrogate` over `base`.
            Without it, `base` itself is the loss, for the problem that the other keywords define.
        table: As for `consistency`. By default a mistake costs 1.
        decode: As for `consistency`.
        num_outputs: As for `consistency`.

    Returns:
        The same shape as `excess`, in float64: a mean cost, minus the minimum possible.

    Raises:
        InputError: If the loss is not found consistent, since regret may then occur at no excess.

    Examples:
        >>> from jaxreject import losses
        >>> bound = regret_bound(losses.mean_absolute_error, 0.01, num_classes=3, cost=0.2)
        >>> print(f"{bound:.3f}")
        0.030
    """
    _checks.NON_NEGATIVE.check("excess", excess)
    problem = _stated(
        problem, cost, num_classes=num_classes, table=table, decode=decode, num_outputs=num_outputs
    )
    loss, decoder = loss_and_decoder(base, problem)
    if not (found := verdict_on(loss, decoder, problem)):
        raise InputError(f"Only a consistent loss has a regret bound.\n{found}")
    with np.errstate(all="ignore"):
        if _has_known_extremes(problem):
            points = _at_extremes(loss, None if cost is None else float(cost))
        else:
            points = _by_search(loss, decoder, problem.table, found)
    regrets, least = _envelope(*points)
    return np.interp(np.asarray(excess, np.float64), least, regrets)[()]


def _checked(name: str, value: ArrayLike, interval: _checks.Interval) -> Floats:
    interval.check(name, value)
    return np.asarray(value, np.float64)


def _number(name: str, value: float, interval: _checks.Interval) -> Floats:
    _checks.shape(name, np.asarray(value), (), meaning="one number")
    return _checked(name, value, interval)


def self_augmented(probabilities: jax.typing.ArrayLike, *, cost: jax.typing.ArrayLike) -> Array:
    r"""The posterior of the self-augmented distribution, which has a class for rejection.

    $$
    q = \frac{(p, \, 1 - c)}{2 - c}
    $$

    Ordinary classification on it is classification with rejection on the original.

    Args:
        probabilities: `[..., K]`, the class posterior.
        cost: In [0, 1]. One number, or `[...]` for a cost for each example.

    Returns:
        `[..., K + 1]`. The last is the probability of the reject class.

    Examples:
        >>> print([f"{q:.1f}" for q in self_augmented([0.75, 0.25], cost=0.75)])
        ['0.6', '0.2', '0.2']

    References:
        Cao et al. (2022), Definition 4.
    """
    p = _checks.class_scores("probabilities", _checks.probabilities(probabilities))
    cost = _checks.in_range("cost", _checks.cost_shape(cost, p.shape[:-1]), _checks.COST, p.dtype)
    cost = jnp.broadcast_to(cost, p.shape[:-1])[..., None]
    return jnp.concatenate([p, 1 - cost], axis=-1) / (2 - cost)


def gce_regret_bound(
    excess: ArrayLike, *, num_classes: int, cost: float, gamma: float = 0.7, tight: bool = False
) -> Floats:
    r"""Bounds a model's 0-1-c regret in terms of its excess risk under the GCE surrogate.

    $$
    \text{regret} \le \sqrt{(2 - c) \, C \cdot \text{excess}}
    $$

    That is for $\gamma < 1$. At $\gamma = 1$ the bound is $(K + 1) \cdot \text{excess}$. The
    paper's constant is very loose:

    $$
    C = \frac{2}{1 - \gamma} \, (K + 1)^{2 \gamma / (1 - \gamma) + \gamma + \gamma^2}.
    $$

    With `tight`, $C = 2^{1 + \gamma} / (1 + \gamma)$, which is at most 2 for any number of classes.
    The theory page has the proof. It holds for `losses.tied_surrogate` too.

    Args:
        excess: Any shape: the mean of `losses.rejection_surrogate`, minus the minimum possible.
        num_classes: The base's number of outputs, K + 1.
        cost: In [0, 1].
        gamma: In [0, 1].
        tight: Use the constant that does not depend on K, instead of the paper's.

    Examples:
        >>> print(f"{gce_regret_bound(1e-4, num_classes=3, cost=0.2):.3f}")
        0.864
        >>> print(f"{gce_regret_bound(1e-4, num_classes=3, cost=0.2, tight=True):.3f}")
        0.019

    References:
        Cao et al. (2022), Appendix E and, for gamma = 1, Corollary 2.
    """
    _checks.count("num_classes", num_classes, least=2)
    excess = _checked("excess", excess, _checks.NON_NEGATIVE)
    c, g = _number("cost", cost, _checks.COST), _number("gamma", gamma, _checks.UNIT)
    if tight:
        bound = np.sqrt((2 - c) * 2 ** (1 + g) / (1 + g) * excess)
        return np.minimum(bound, num_classes * excess) if g == 1 else bound
    if g == 1:
        return num_classes * excess
    log_constant = np.log(2 / (1 - g)) + (2 * g / (1 - g) + g + g**2) * np.log(num_classes)
    with np.errstate(divide="ignore", over="ignore"):  # C overflows as gamma nears 1.
        return np.exp((np.log((2 - c) * excess) + log_constant) / 2)


def estimation_bound(
    rademacher: ArrayLike,
    *,
    num_examples: int,
    lipschitz: float,
    loss_bound: float,
    cost: float,
    delta: float = 0.05,
) -> float:
    r"""Bounds how far the empirical minimiser's surrogate risk exceeds the best in its model class.

    With probability $1 - \delta$ over $n$ training examples, it is at most

    $$
    (2 - c) \Bigl( 4 \sqrt{2} \, \lambda \sum_k \mathfrak{R}_k
        + M \sqrt{\frac{2 \log(2 / \delta)}{n}} \Bigr).
    $$

    Here $\mathfrak{R}$ is `rademacher`, $\lambda$ is `lipschitz` and $M$ is `loss_bound`.

    Args:
        rademacher: `[K + 1]`, the Rademacher complexity of each output's class of functions.
        num_examples: The size of the training set.
        lipschitz: The base's Lipschitz constant in its logits. GCE's is at most sqrt(2).
        loss_bound: The base's largest value. GCE's is 1 / gamma.
        cost: In [0, 1].
        delta: In (0, 1).

    Examples:
        >>> bound = estimation_bound(
        ...     [0.001] * 3, num_examples=10**6, lipschitz=1, loss_bound=1, cost=0.2
        ... )
        >>> print(f"{bound:.4f}")
        0.0354

    References:
        Cao et al. (2022), Theorem 3.
    """
    complexities = _checked("rademacher", rademacher, _checks.NON_NEGATIVE)
    outputs = (max(complexities.size, 2),)
    _checks.shape("rademacher", complexities, outputs, meaning="one for each output")
    _checks.count("num_examples", num_examples)
    capacity = 4 * np.sqrt(2) * _number("lipschitz", lipschitz, _checks.NON_NEGATIVE)
    chance = np.sqrt(2 * np.log(2 / _number("delta", delta, _CONFIDENCE)) / num_examples)
    chance *= _number("loss_bound", loss_bound, _checks.NON_NEGATIVE)
    return float(
        (2 - _number("cost", cost, _checks.COST)) * (capacity * complexities.sum() + chance)
    )
