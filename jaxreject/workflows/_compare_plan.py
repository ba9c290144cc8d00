"""Which models a comparison needs. All that can be refused without training is refused here."""

import contextlib
import dataclasses
import hashlib
import itertools
import pathlib
import re
import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreject import _checks, _tasks, data, methods, posthoc, training
from jaxreject._errors import InputError, suggestion
from jaxreject.workflows import _defaults
from jaxreject.workflows._compare_entrants import Entrant
from jaxreject.workflows._config import TrainConfig
from jaxreject.workflows._plan import Framing
from jaxreject.workflows._prepare import Own, check_own

Choices = Mapping[str, Sequence[Any]]

# The others change the rows or the goal, and so the scale on which candidates would be ranked.
_CHOOSABLE = (
    "model",
    "model_options",
    "pretrained",
    "head_only",
    "recipe",
    "augment",
    "epochs",
    "batch_size",
    "optimizer",
    "schedule",
    "learning_rate",
    "weight_decay",
    "keep_epoch",
    "precision",
    "average_weights",
    "normalize_outputs",
)
_LONGEST_NAME, _PROBED_ROWS = 120, 256


class Candidate(NamedTuple):
    """One call of `train`. `choice` is what tells it from the cell's others."""

    choice: str
    config: TrainConfig
    own_method: methods.Method | None
    framing: Framing
    at_cost: Callable[[float | None], "Candidate"]

    def method(self) -> methods.Method:
        return self.own_method or self.framing.method.build(self.framing.task, self.framing.goal)


class Cell(NamedTuple):
    """A model to be chosen among `candidates`, and the costs at which it is tested."""

    label: str
    costs: tuple[float | None, ...]
    serves_any_cost: bool
    candidates: list[Candidate]
    seed: int = 0

    def folder(self, candidate: Candidate) -> pathlib.PurePath:
        """Where a candidate trains, below the comparison's folder."""
        cost = "" if self.serves_any_cost else f",cost={self.costs[0]}"
        own = f"{_file_name(self.label)}{cost},seed={self.seed}"
        return pathlib.PurePath(own, _file_name(candidate.choice))

    def title(self, candidate: Candidate | None = None) -> str:
        cost = "" if self.serves_any_cost else f" at cost {self.costs[0]:g}"
        choice = f" with {candidate.choice}" if candidate and candidate.choice else ""
        return f"{self.label}{cost}{choice}, seed {self.seed}"


def _file_name(text: str) -> str:
    """`text`, or where a file system would not take that, a name that no other text has."""
    safe = re.sub(r"[^A-Za-z0-9_=,+. -]|^[. ]|[. ]$", "_", text)[:_LONGEST_NAME]
    return text if safe == text else f"{safe}-{hashlib.sha256(ascii(text).encode()).hexdigest():.8}"


@contextlib.contextmanager
def naming(title: str) -> Iterator[None]:
    """Says which of the many models a failure is about."""
    try:
        yield
    except (InputError, FloatingPointError) as error:
        error.args = (f"{title}: {error}",)
        raise


def _distinct(name: str, given: Any) -> list[Any]:
    is_many = isinstance(given, Collection) and not isinstance(given, str | Mapping)
    values = [v.item() if hasattr(v, "item") else v for v in (given if is_many else [given])]
    if not values or any(values.count(value) > 1 for value in values):
        raise InputError(f"{name} must be one or more values, each given once; got {values}.")
    return values


def _costs(config: TrainConfig, source: data.Source, given: Any) -> list[float | None]:
    """`[None]` where the goal is not one cost."""
    if given is None:
        return [_defaults.frame(config, source).goal.method_keywords.get("cost")]
    if config.cost is not None:
        raise InputError("The config has a `cost`, and `costs` are given too. Leave one out.")
    if source.train.costs is not None:
        raise InputError("Each row of this data has its own cost. Leave out the costs.")
    costs = _distinct("The costs", given)
    for cost in costs:
        if not isinstance(cost, int | float):
            raise InputError(f"A cost must be a number; got {cost!r:.60}.")
        dataclasses.replace(config, cost=cost)  # It refuses one out of range, or a second goal.
    return [*sorted(map(float, costs))]


class _Field(NamedTuple):
    """What all the entrants share."""

    config: TrainConfig
    source: data.Source
    model: Any

    def candidate(
        self, entrant: Entrant, cost: float | None, choice: Mapping[str, Any]
    ) -> Candidate:
        settings = {name: value for name, value in choice.items() if name in _CHOOSABLE}
        options = {name: value for name, value in choice.items() if name not in _CHOOSABLE}
        config = dataclasses.replace(self.config, cost=cost, **settings)
        goal = _defaults.frame(config, self.source).goal
        config, own = entrant.entered(config, goal, options)
        made_for = None if own is None else _tasks.goal_of_method(own)
        if isinstance(made_for, posthoc.Cost) and cost not in (None, made_for.cost):
            raise InputError(
                f"This method is made for the cost {made_for.cost}, and is wanted at {cost:g}. "
                "Give a function that makes it for any `cost`, or compare at its own."
            )
        check_own(config, Own(self.model, own))
        request = _defaults.with_recipe(config, self.source.train)
        framing = _defaults.frame(request, self.source, own, own_model=self.model is not None)
        if posthoc.goal_to_json(framing.goal) != posthoc.goal_to_json(goal):
            raise InputError(
                f"This method would be judged {framing.goal.wording}, and the others "
                f"{goal.wording}. State its goal in the config."
            )
        text = " ".join(f"{name}={value}" for name, value in choice.items())
        return Candidate(text, config, own, framing, lambda at: self.candidate(entrant, at, choice))

    def serves_any_cost(self, candidate: Candidate, costs: Sequence[float | None]) -> bool:
        """Whether at each cost its loss is the same, and its rule, once moved, decides the same."""
        task, train, own_cost = candidate.framing.task, self.source.train, candidate.config.cost
        here, rng = candidate.method(), np.random.default_rng(0)
        if not (posthoc.as_rule(here.rule).takes_row_costs or train.multilabel):
            return False
        sample = train.take(np.sort(rng.permutation(len(train))[:_PROBED_ROWS]))
        logits = rng.normal(0, 2, (len(sample), here.num_outputs(train.num_classes)))
        if not train.multilabel:  # A rule that is fitted on noise abstains at every cost.
            logits[np.arange(len(sample)), sample.labels] += 4
        probed, loss = (
            _tasks.Outputs(logits.astype(np.float32), sample),
            training.loss_probe(here, train),
        )

        def serves(cost: float | None) -> bool:
            there = candidate.at_cost(cost).method()
            if (
                there.reject_outputs != here.reject_outputs
                or training.loss_probe(there, train) != loss
            ):
                return False
            if candidate.own_method is None:
                return True
            ours, theirs = (posthoc.as_rule(task.fitted_rule(m, probed)) for m in (here, there))
            wanted = task.final_rule(theirs, posthoc.Cost(cost), None).rule(probed.logits)
            return np.array_equal(ours(probed.logits, cost=cost), wanted)

        others = [cost for cost in costs if cost != own_cost] or [(own_cost or 0.5) / 2]
        try:
            return all(map(serves, others))
        except (LookupError, ValueError):  # It is not made for that cost, or refuses to move.
            return False


def _check_choosable(candidate: Candidate) -> None:
    framing = candidate.framing
    if framing.folds == 1 and (not framing.split.validation_share or framing.goal.needs_fresh_rows):
        raise InputError(
            "Choosing needs validation rows that no guarantee rests on. Give --folds 5, or at a "
            "cost a --validation-share above 0."
        )


def _cells_of(
    field: _Field, entrant: Entrant, costs: Sequence[float | None], choices: Choices
) -> Iterator[Cell]:
    each = [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]
    by_cost = {cost: [field.candidate(entrant, cost, choice) for choice in each] for cost in costs}
    middle = statistics.median_low(cost or 0 for cost in costs)
    if len(each) > 1:
        for candidate in by_cost[costs[0]]:
            _check_choosable(candidate)
    if costs[0] is None:
        yield Cell(entrant.label, (None,), True, by_cost[None])
    elif all(field.serves_any_cost(candidate, costs) for candidate in by_cost[middle]):
        yield Cell(entrant.label, tuple(costs), True, by_cost[middle])
    else:
        yield from (Cell(entrant.label, (cost,), False, by_cost[cost]) for cost in costs)
    if (own := by_cost[costs[0]][0].own_method) is not None:
        training.loss_probe(own, field.source.train)  # A broken loss fails before others train.


def cells(
    config: TrainConfig,
    source: data.Source,
    entrants: Sequence[Entrant],
    *,
    costs: Any,
    seeds: int | Sequence[int],
    model: Any,
    choose: Choices,
) -> list[Cell]:
    """Seed by seed, so that a comparison which is cut short has whole pairs."""
    if config.method is not None or config.method_options:
        raise InputError(
            "`methods` names the methods and their options. Leave them out of the config."
        )
    if not isinstance(seeds, Collection):
        _checks.count("seeds", seeds)
        seeds = range(config.seed, config.seed + seeds)
    seeds = _distinct("The seeds", seeds)
    for seed in seeds:
        _checks.count("seed", seed, least=0)
    costs, field = _costs(config, source, costs), _Field(config, source, model)
    choose = {name: _distinct(f"The choices of {name}", given) for name, given in choose.items()}
    framing = _defaults.frame(config, source)
    taken = {}
    for entrant in entrants:
        with naming(entrant.label):
            own = set(entrant.keywords(framing.task.name)) - framing.goal.method_keywords.keys()
        taken[entrant.label] = [*_CHOOSABLE, *sorted(own)]
    known = dict.fromkeys(itertools.chain(*taken.values()))
    for name in choose.keys() - known.keys():
        raise InputError(
            f"Cannot choose `{name}`.{suggestion(name, known)} These can be: {', '.join(known)}."
        )
    found: list[Cell] = []
    for entrant in entrants:
        choices = {name: values for name, values in choose.items() if name in taken[entrant.label]}
        with naming(entrant.label):
            found += _cells_of(field, entrant, costs, choices)
    return [cell._replace(seed=seed) for seed in seeds for cell in found]
