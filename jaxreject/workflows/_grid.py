"""Which models a comparison needs: its grid of methods, costs, seeds and settings to choose among.

All that can be refused without training is refused here.
"""

import contextlib
import dataclasses
import hashlib
import inspect
import itertools
import pathlib
import re
import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreject import _checks, data, methods, posthoc, reports, training
from jaxreject._errors import InputError, Message, input_error, suggestion
from jaxreject.workflows import _defaults
from jaxreject.workflows._config import TrainConfig
from jaxreject.workflows._prepare import check_own

Spec = str | methods.Method | Callable[..., methods.Method]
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
_SWITCHES = {"true": "1", "false": "0"}
_HOW_TO_MAKE = (
    "Give a function that makes a method, such as `lambda cost: methods.rejection(my_loss, "
    "cost=cost)`, or for several labels `methods.multilabel(my_loss)`."
)


def name_and_options(text: str) -> tuple[str, dict[str, float]]:
    """The parts of `gce,gamma=0.5`."""
    name, *assignments = (part.strip() for part in text.split(","))
    try:
        pairs = (assignment.split("=") for assignment in assignments)
        return name, {
            key.strip(): float(_SWITCHES.get(value.lower(), value)) for key, value in pairs
        }
    except ValueError:
        raise InputError(
            f"Cannot read the method {text!r}. A comma comes before each of its options, as in "
            "gce,gamma=0.5. Give several methods one by one."
        ) from None


def keywords_for(
    function: Callable[..., Any], offered: Mapping[str, Any], advice: str = ""
) -> dict[str, Any]:
    """Those of the `offered` that a user's function names. It may need no others."""
    parameters = inspect.signature(function).parameters.values()
    needed = [
        p.name
        for p in parameters
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    if unknown := [name for name in needed if name not in offered]:
        raise InputError(
            f"Your function needs `{unknown[0]}`, and is given only {', '.join(offered)}. {advice}"
        )
    return {p.name: offered[p.name] for p in parameters if p.name in offered}


def _call_maker(maker: Callable[..., Any], offered: Mapping[str, Any]) -> methods.Method:
    method = maker(**keywords_for(maker, offered, _HOW_TO_MAKE))
    if not isinstance(method, methods.Method):
        raise InputError(f"Your function gave {method!r:.60}. {_HOW_TO_MAKE}")
    return method


def by_label(given: Sequence[Spec] | Mapping[str, Spec]) -> dict[str, Spec]:
    """The methods, under the names that the table gives them."""
    pairs: list[tuple[Any, Any]]
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        specs = given if isinstance(given, Collection) and not isinstance(given, str) else [given]
        pairs = [(s if isinstance(s, str) else getattr(s, "__name__", None), s) for s in specs]
    if not pairs:
        raise InputError("There is nothing to compare. Name some methods, such as ce and gce.")
    labels = [label for label, _ in pairs]
    for label, spec in pairs:
        if not (isinstance(spec, str | methods.Method) or callable(spec)):
            raise InputError(
                f"A method is a name, a `methods.Method`, or a function that makes one; got "
                f"{spec!r:.60}."
            )
        if not isinstance(label, str) or label.strip() in ("", "<lambda>"):
            raise InputError(
                'Each method needs a name for the table. Give a dictionary: {"ce": "ce", "mine": '
                "yours}."
            )
        if labels.count(label) > 1:
            raise InputError(f"The method {label} is given twice. Leave one out, or rename it.")
    return dict(pairs)


def _keywords(spec: Spec, task: str) -> Collection[str]:
    """The options that a method takes."""
    if isinstance(spec, str):
        name = name_and_options(spec)[0]
        return methods.keywords_of(name, task if name in methods.names_for(task) else None)
    return inspect.signature(spec).parameters if callable(spec) else ()


class Candidate(NamedTuple):
    """One call of `train`, with this `request` and `own_method`.

    `choice` is what tells it from the cell's others. `config`, `goal` and `method` are what the
    request comes to before the data is split.
    """

    choice: str
    request: TrainConfig
    own_method: methods.Method | None
    config: TrainConfig
    goal: posthoc.Goal
    method: methods.Method
    at_cost: Callable[[float | None], "Candidate"]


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
        error.args = (Message("{title}: {fault}", title=title, fault=error.args[0]),)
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
        return [_defaults.goal_for(config, source.train).method_keywords.get("cost")]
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


def _candidate(
    shared: TrainConfig,
    source: data.Source,
    model: object,
    spec: Spec,
    cost: float | None,
    choice: Mapping[str, Any],
) -> Candidate:
    settings = {name: value for name, value in choice.items() if name in _CHOOSABLE}
    options = {name: value for name, value in choice.items() if name not in _CHOOSABLE}
    request, own = dataclasses.replace(shared, cost=cost, **settings), None
    wanted = _defaults.goal_for(request, source.train)
    if isinstance(spec, str):
        name, given = name_and_options(spec)
        if fixed := given.keys() & (wanted.method_keywords.keys() | options.keys()):
            raise InputError(f"The comparison sets `{min(fixed)}`. Leave it out of the name.")
        request = dataclasses.replace(request, method=name, method_options=given | options)
    else:
        own = _call_maker(spec, wanted.method_keywords | options) if callable(spec) else spec
        made_for = methods.goal_of(own)
        if isinstance(made_for, posthoc.Cost) and cost not in (None, made_for.cost):
            raise InputError(
                f"This method is made for the cost {made_for.cost}, and is wanted at {cost:g}. "
                "Give a function that makes it for any `cost`, or compare at its own."
            )
    check_own(request, model, own)
    config, goal, method = _defaults.before_splitting(
        _defaults.with_recipe(request, source.train), source, own, own_model=model is not None
    )
    if posthoc.goal_to_json(goal) != posthoc.goal_to_json(wanted):
        raise InputError(
            f"This method would be evaluated {reports.describe_goal(goal)}, and the others "
            f"{reports.describe_goal(wanted)}. State its goal in the config."
        )

    def at_cost(other: float | None) -> Candidate:
        return _candidate(shared, source, model, spec, other, choice)

    text = " ".join(f"{name}={value}" for name, value in choice.items())
    return Candidate(text, request, own, config, goal, method, at_cost)


def _serves_any_cost(
    candidate: Candidate, costs: Sequence[float | None], train: data.Dataset
) -> bool:
    """Whether at each cost its loss is the same, and its rule, once moved, decides the same."""
    here, own_cost, rng = candidate.method, candidate.request.cost, np.random.default_rng(0)
    if not (here.rule.takes_row_costs or train.multilabel):
        return False
    sample = train.take(np.sort(rng.permutation(len(train))[:_PROBED_ROWS]))
    logits = rng.normal(0, 2, (len(sample), here.num_outputs(train.num_classes)))
    if not train.multilabel:  # A rule that is fitted on noise abstains at every cost.
        logits[np.arange(len(sample)), sample.labels] += 4
    probed, loss = (logits.astype(np.float32), sample), training.loss_probe(here, train)

    def serves(cost: float | None) -> bool:
        other = candidate.at_cost(cost)
        there = other.method
        if there.reject_outputs != here.reject_outputs or training.loss_probe(there, train) != loss:
            return False
        if candidate.own_method is None:
            return True
        ours, theirs = (methods.fitted_rule(method, probed) for method in (here, there))
        wanted = other.goal.adapted(theirs)(probed[0])
        return np.array_equal(posthoc.apply_rule(ours, probed[0], cost=cost), wanted)

    others = [cost for cost in costs if cost != own_cost] or [(own_cost or 0.5) / 2]
    try:
        return all(map(serves, others))
    except (LookupError, ValueError):  # It is not made for that cost, or refuses to move.
        return False


def _check_choosable(candidate: Candidate) -> None:
    config = candidate.config
    if config.folds == 1 and (not config.validation_share or candidate.goal.needs_fresh_rows):
        template = (
            "Choosing hyperparameters needs validation data that is not used for a guarantee. Give "
            "{option.folds:5}, or at a cost a {option.validation_share} above 0."
        )
        raise input_error(template)


def _cells_of(
    label: str, by_cost: Mapping[float | None, list[Candidate]], train: data.Dataset
) -> list[Cell]:
    """A method's: one for all costs if it can serve them, and else one for each."""
    costs, first = tuple(by_cost), next(iter(by_cost.values()))
    if len(first) > 1:
        for candidate in first:
            _check_choosable(candidate)
    if first[0].own_method is not None:
        training.loss_probe(first[0].own_method, train)  # A broken loss fails before others train.
    if costs[0] is None:
        return [Cell(label, costs, True, first)]
    middle = by_cost[statistics.median_low(cost or 0 for cost in costs)]
    if all(_serves_any_cost(candidate, costs, train) for candidate in middle):
        return [Cell(label, costs, True, middle)]
    return [Cell(label, (cost,), False, by_cost[cost]) for cost in costs]


def cells(
    config: TrainConfig,
    source: data.Source,
    specs: Mapping[str, Spec],
    *,
    costs: Any,
    seeds: int | Sequence[int],
    model: object,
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
    costs, goal = _costs(config, source, costs), _defaults.goal_for(config, source.train)
    choose = {name: _distinct(f"The choices of {name}", given) for name, given in choose.items()}
    taken = {}
    for label, spec in specs.items():
        with naming(label):
            own = set(_keywords(spec, goal.task)) - goal.method_keywords.keys()
        taken[label] = [*_CHOOSABLE, *sorted(own)]
    known = dict.fromkeys(itertools.chain(*taken.values()))
    for name in choose.keys() - known.keys():
        raise InputError(
            f"Cannot choose `{name}`.{suggestion(name, known)} These can be: {', '.join(known)}."
        )
    found: list[Cell] = []
    for label, spec in specs.items():
        axes = {name: values for name, values in choose.items() if name in taken[label]}
        choices = [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
        with naming(label):
            by_cost = {
                cost: [_candidate(config, source, model, spec, cost, each) for each in choices]
                for cost in costs
            }
            found += _cells_of(label, by_cost, source.train)
    return [cell._replace(seed=seed) for seed in seeds for cell in found]
