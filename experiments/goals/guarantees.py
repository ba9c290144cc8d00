"""How often each guarantee breaks, and how often a kept one is called broken."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from experiments.benchmarks._timing import print_table
from experiments.goals import populations
from experiments.goals.populations import Population
from jaxreject import posthoc

RISK, DELTA, COVERAGE = 0.05, 0.1, 0.9
POPULATIONS: dict[str, Callable[[], Population]] = {
    "overconfident": lambda: populations.overconfident(populations.mixture([0.25] * 4, 2.2, 1000)),
    "ties": lambda: populations.rounded(populations.mixture([0.25] * 4, 2.2, 1000), 1),
    "skewed": lambda: populations.class_weighted([0.95, 0.05], 1.3, 2000),
    "few rows": lambda: populations.mixture([0.5, 0.5], 1.8, 150),
    "just unsafe": lambda: populations.evenly_wrong(1.005 * RISK, 1000),
}

_apply = jax.jit(lambda rule, logits: rule(logits))


def _answers(rule: posthoc.Rule, world: Population) -> NDArray[Any]:
    """`[y, a]`: the share of the population that is of class y and gets the answer a."""
    answers = np.asarray(_apply(rule, world.logits))[:, None] == np.arange(world.logits.shape[1])
    return world.posterior.T @ answers / len(answers)


def _risk(rule: posthoc.Rule, world: Population) -> tuple[float, float]:
    table = _answers(rule, world)
    return (table.sum() - table.trace()) / (table.sum() or 1), table.sum()


def _answers_risk(rule: posthoc.Rule, world: Population) -> tuple[float, float]:
    table = _answers(rule, world)
    given = table.sum(axis=0)
    return np.max((given - table.diagonal()) / np.where(given, given, 1)), table.sum()


def _misses_risk(rule: posthoc.Rule, world: Population) -> tuple[float, float]:
    table = _answers(rule, world)
    return np.max((table.sum(axis=1) - table.diagonal()) / world.posterior.mean(0)), table.sum()


def _unanswered(rule: posthoc.Rule, world: Population) -> tuple[float, float]:
    return 1 - (share := _answers(rule, world).sum()), share


def _uncovered(rule: posthoc.Rule, world: Population, axis: int | None) -> tuple[Any, float]:
    sets = np.asarray(_apply(rule, world.logits))
    return np.sum(world.posterior * ~sets, axis) / world.posterior.sum(axis), sets.sum(1).mean()


def _missed(rule: posthoc.Rule, world: Population) -> tuple[float, float]:
    """On a new large sample each time, so that the mean over trials has no bias."""
    rng = np.random.default_rng(np.float32(rule.threshold).view(np.uint32))
    scores, labels = world.draw_labels(rng, 2000)
    flags = np.asarray(_apply(rule, scores))
    return np.mean(np.sum(labels & ~flags, 1) / labels.sum(1)), flags.sum(1).mean()


class Guarantee(NamedTuple):
    """`figures` gives the share that `bound` is on, and the share answered or the set size."""

    fit: Callable[..., posthoc.Rule]
    figures: Callable[[posthoc.Rule, Population], tuple[Any, float]]
    bound: float
    draw: Callable[..., tuple[Any, Any]] = Population.draw


_budget = functools.partial(posthoc.fit_risk_rule, max_risk=RISK, delta=DELTA)
_sets = functools.partial(posthoc.fit_set_rule, coverage=COVERAGE)
WITH_CONFIDENCE = {
    "error budget": Guarantee(_budget, _risk, RISK),
    "each class's answers": Guarantee(
        functools.partial(_budget, per_class="answers"), _answers_risk, RISK
    ),
    "each class's misses": Guarantee(
        functools.partial(_budget, per_class="misses"), _misses_risk, RISK
    ),
}
ON_AVERAGE = {
    "coverage": Guarantee(
        functools.partial(posthoc.fit_coverage_rule, coverage=COVERAGE), _unanswered, 1 - COVERAGE
    ),
    "sets": Guarantee(_sets, functools.partial(_uncovered, axis=None), 1 - COVERAGE),
    "sets for each class": Guarantee(
        functools.partial(_sets, per_class=True),
        functools.partial(_uncovered, axis=0),
        1 - COVERAGE,
    ),
    "miss rate": Guarantee(
        functools.partial(posthoc.fit_miss_rule, max_miss_rate=1 - COVERAGE),
        _missed,
        1 - COVERAGE,
        Population.draw_labels,
    ),
}


def _fitted(goal: Guarantee, world: Population, rng: np.random.Generator) -> posthoc.Rule:
    with warnings.catch_warnings(action="ignore", category=posthoc.UncertifiedWarning):
        return goal.fit(*goal.draw(world, rng))


def simulate(goal: Guarantee, world: Population, trials: int) -> tuple[NDArray[Any], float]:
    """Each trial's bounded shares `[trials, 1 or K]`, and the mean of the second figure."""
    rng = np.random.default_rng(1)
    found = [goal.figures(_fitted(goal, world, rng), world) for _ in range(trials)]
    shares, uses = zip(*found, strict=True)
    return np.reshape(shares, (trials, -1)), float(np.mean(uses))


def print_guarantees(trials: int = 300) -> None:
    worlds = [make() for make in POPULATIONS.values()]

    def broken(goal: Guarantee, world: Population) -> str:
        shares, answered = simulate(goal, world, trials)
        return f"{100 * np.mean(shares > goal.bound):.1f} ({100 * answered:.0f})"

    def mean(goal: Guarantee, world: Population) -> str:
        shares = 100 * simulate(goal, world, trials)[0]
        worst = shares[:, shares.mean(axis=0).argmax()]
        error, over = worst.std() / np.sqrt(trials), 100 * np.mean(worst > 100 * goal.bound)
        return f"{worst.mean():.2f} ± {error:.2f} ({over:.0f})"

    for title, goals, cell, count in (
        ("draws broken (rows answered)", WITH_CONFIDENCE, broken, len(worlds)),
        ("mean share lost (draws over the bound)", ON_AVERAGE, mean, len(worlds) - 1),
    ):
        rows = ([name, *(cell(goal, w) for w in worlds[:count])] for name, goal in goals.items())
        print_table([title, *[*POPULATIONS][:count]], rows)


def verdicts(goal: Guarantee, world: Population, later: Population, trials: int) -> list[str]:
    """Of rules that are fitted in one population, on 5,000 rows of another."""
    rng = np.random.default_rng(2)
    rules = (_fitted(goal, world, rng) for _ in range(trials))
    return [posthoc.judge_rule(rule, *goal.draw(later, rng, 5000)).verdict for rule in rules]


def weakened(world: Population) -> Population:
    """A tenth of the labels are drawn anew, and the logits shrink by a third."""
    mixed = 0.9 * world.posterior + 0.1 * world.posterior.mean(axis=0)
    return Population(world.logits / 1.5, mixed, world.rows)


def print_alarms(trials: int = 100) -> None:
    world, rows = populations.mixture([0.25] * 4, 2.2, 1000), []
    for name, goal in (WITH_CONFIDENCE | ON_AVERAGE).items():
        found = (verdicts(goal, world, later, trials) for later in (world, weakened(world)))
        rows.append([name, *(f"{v.count('holds')} / {v.count('broken')}" for v in found)])
    print_table([f"holds / broken, of {trials}", "the same data", "shifted data"], rows)
