"""The posteriors at which a loss is tried on a cost table, each with a wrong action.

Notation: p is a posterior on a table's rows, and `p @ table` the expected cost of each action.
"""

import itertools

import numpy as np
import scipy

from jaxreject.verify._evaluation import Floats, Indices

_POSTERIORS = 240
_MOST_POSTERIORS = 720
_NEAR = 1e-3
_FEW_ACTIONS = 32  # Each pair of so many is tried.


def action_regrets(posteriors: Floats, table: Floats) -> Floats:
    """`[N, actions]`: each action's expected cost minus the minimum."""
    expected = posteriors @ table
    return expected - expected.min(axis=1, keepdims=True)


def spread(table: Floats) -> float:
    """The largest regret there can be, which is the unit of every tolerance."""
    return float(np.ptp(table, axis=1).max())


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


def posteriors_for_classification(width: int, near: float) -> tuple[Floats, Indices]:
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


def _centre(table: Floats, action: int) -> Floats | None:
    """A posterior well inside those at which `action` is best. Random draws miss a thin region."""
    rows = len(table)
    leads = (table - table[:, [action]]).T
    sizes = np.abs(leads).max(axis=1, keepdims=True)
    slacks = np.concatenate([(leads / sizes)[sizes[:, 0] > 0], rows * np.eye(rows)])
    # The variables are p and the least slack, which is maximised.
    found = scipy.optimize.linprog(
        np.append(np.zeros(rows), -1),
        A_ub=np.column_stack([-slacks, np.ones(len(slacks))]),
        b_ub=np.zeros(len(slacks)),
        A_eq=[np.append(np.ones(rows), 0)],
        b_eq=[1],
    )
    return found.x[:-1] if found.success and found.x[-1] > 1e-9 else None


def _draws(size: int, rows: int, rng: np.random.Generator) -> Floats:
    """Posteriors from nearly one-hot to nearly uniform, with no zero in them."""
    weights = rng.gamma(rng.choice([0.1, 0.5, 2, 20], (size, 1)), size=(size, rows)) + 1e-300
    return (1 - 1e-4) * weights / weights.sum(axis=1, keepdims=True) + 1e-4 / rows


def _crossings(origins: Floats, ends: Floats, leads: Floats) -> Floats:
    """How far along each line each action overtakes the one that `leads` is measured from."""
    before, after = origins @ leads, ends @ leads
    return np.where(after < 0, before / (before - after), np.inf)


def _centres(table: Floats, rng: np.random.Generator) -> list[tuple[int, Floats]]:
    """Actions, each with a posterior at which it is best: all, or a sample of a large table's."""
    rows, actions = table.shape
    if actions > 256 or table.size > 4096:
        return [(int((p @ table).argmin()), p) for p in _draws(_MOST_POSTERIORS // 4, rows, rng)]
    return [(a, centre) for a in range(actions) if (centre := _centre(table, a)) is not None]


def _around(
    table: Floats, best: int, centre: Floats, least: Floats, size: int, rng: np.random.Generator
) -> tuple[Floats, Indices]:
    """Posteriors at which `best` is best: first those where it clearly is, then as many barely."""
    rows, actions = table.shape
    leads = table - table[:, [best]]
    ends = _draws(size, rows, rng)
    reach = _crossings(centre[None], ends, leads).min(axis=1) * rng.uniform(0.3, 1, size)
    clear = centre + reach.clip(max=1)[:, None] * (ends - centre)

    ends = _draws(size, rows, rng)
    crossings = _crossings(clear, ends, leads)
    rivals, reach = crossings.argmin(axis=1), crossings.min(axis=1).clip(max=1)
    ties, lead = clear + reach[:, None] * (ends - clear), leads.T[rivals]
    # A share of the costs at stake, so that a small cost is checked as finely as a large one.
    wanted = np.maximum(_NEAR * (ties * np.abs(lead)).sum(axis=1), 1.001 * least[rivals])
    back = (wanted / (clear * lead).sum(axis=1)).clip(0, 1)
    near = ties + back[:, None] * (clear - ties)
    # Of many actions, a random one is too far from the best to show a tie.
    others = rng.integers(actions, size=size) if actions <= _FEW_ACTIONS else rivals
    return np.concatenate([clear, near]), np.append(others, rivals)


def posteriors_for_table(table: Floats, floor: float) -> tuple[Floats, Indices]:
    """Near-ties on both sides of each boundary, and clear leads.

    Regrets are at least `floor` times the table's spread, unless two actions differ by so little
    that this would leave the choice between them unchecked.
    """
    rng, actions = np.random.default_rng(0), table.shape[1]
    centres, has_few = _centres(table, rng), actions <= _FEW_ACTIONS
    draws = 4 * _POSTERIORS if has_few else 4 * _MOST_POSTERIORS // len(centres)
    groups: list[list[tuple[Floats, int]]] = []
    for best, centre in centres:
        stakes = np.abs(table - table[:, [best]]).max(axis=0)
        least = np.minimum(floor * spread(table), 0.01 * stakes)
        posteriors, wrong = _around(table, best, centre, least, draws, rng)
        usable = action_regrets(posteriors, table)[np.arange(len(wrong)), wrong] >= least[wrong]
        usable &= stakes[wrong] > 1e-12 * np.abs(table).max()  # Not the same action twice.
        is_near = np.arange(len(wrong)) >= len(wrong) // 2
        kinds = [wrong == action for action in range(actions)] if has_few else [usable]
        for kind, near in itertools.product(kinds, (False, True)):
            chosen = usable & kind & (is_near == near)
            groups.append([*zip(posteriors[chosen], wrong[chosen], strict=True)])
    # One of each pair of actions in turn, so that a rare pair is tried as often as a common one.
    turns = itertools.zip_longest(*(groups[k] for k in rng.permutation(len(groups))))
    size = int(np.clip(2 * len(groups), _POSTERIORS, _MOST_POSTERIORS)) // (1 if has_few else 2)
    size = max(size, _POSTERIORS)
    cases = list(itertools.islice(filter(None, itertools.chain.from_iterable(turns)), size))
    return np.array([p for p, _ in cases]), np.array([action for _, action in cases], np.intp)
