"""Which problem `jaxreject verify` judges a multi-class loss on, and how it calls the loss."""

import functools
import inspect
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject import _checks, decisions, links, losses
from jaxreject._errors import InputError
from jaxreject.verify import _problems
from jaxreject.verify._calling import Loss
from jaxreject.verify._decoders import Decode
from jaxreject.verify._problems import Problem
from jaxreject.verify._subjects import Function, Reading, Subject

_COST = 0.2
_ESTIMATES: dict[Function, Function] = {
    losses.softmax_deferral: links.softmax_deferral_estimates,
    losses.one_vs_all_deferral: links.one_vs_all_deferral_estimates,
    losses.asymmetric_softmax_deferral: links.asymmetric_softmax_deferral_estimates,
}
_EXAMPLE = [[0, 1, 2, 0.4], [3, 0, 1, 0.6], [5, 2, 0, 0.9]]


class Request(NamedTuple):
    """The command's flags. With none, the loss's own keywords choose the problem."""

    num_classes: int | None = None
    classification: bool = False
    cost: float | None = None
    experts: int | None = None
    fee: float | None = None
    table: Problem | None = None
    decoder: Reading | None = None
    num_outputs: int | None = None

    @property
    def names_a_problem(self) -> bool:
        flags = self.cost, self.experts, self.fee, self.table
        return self.classification or any(flag is not None for flag in flags)

    @property
    def is_stated(self) -> bool:
        """Whether any flag that only a multi-class loss has was given."""
        return self.names_a_problem or bool(self.decoder or self.num_outputs)

    def classes(self, extra_actions: int) -> int:
        """`--num-classes` counts rejection and the experts too."""
        actions = self.num_classes or 3 + max(extra_actions, 1)
        return max(actions - extra_actions, 2)


class Posed(NamedTuple):
    """A loss of logits and labels alone, on a problem."""

    loss: Loss
    problem: Problem
    decoder: Reading | None = None
    num_outputs: int | None = None
    within: str = ""  # What the subject was put into, or given, to fit the problem.

    @property
    def heading(self) -> str:
        reading = self.decoder and f"read by {self.decoder.name}"
        return ", ".join(filter(None, (self.within, self.problem.name, reading)))


def _parameters(subject: Subject) -> dict[str, Any]:
    """The loss's parameters after its logits, with the values that they have so far."""
    try:
        parameters = list(inspect.signature(subject.loss).parameters.values())
    except (TypeError, ValueError):  # Calling it will say more.
        return {}
    return {parameter.name: parameter.default for parameter in parameters[1:]}


def _takes_costs(subject: Subject) -> bool:
    return list(_parameters(subject))[:1] == ["costs"]


def shows_its_problem(subject: Subject) -> bool:
    """Whether its parameters rule out a binary loss. A user's `cost` might be a class weight."""
    keywords = {"experts", "cost", "payoff"} if subject.is_built_in else {"experts"}
    return _takes_costs(subject) or not keywords.isdisjoint(_parameters(subject))


def _value(subject: Subject, keyword: str, otherwise: float) -> float:
    value = _parameters(subject).get(keyword)
    return float(value) if isinstance(value, numbers.Real) else otherwise


def _own_problem(subject: Subject, request: Request) -> Request:
    """`request`, with what it leaves open filled in from the loss's keywords."""
    keywords = _parameters(subject)
    if (
        request.experts
        or request.fee is not None
        or ("experts" in keywords and not request.names_a_problem)
    ):
        fee = _value(subject, "fee", 0) if request.fee is None else request.fee
        return request._replace(experts=request.experts or 1, fee=fee)
    if request.names_a_problem:
        return request
    if subject.loss.func is losses.deep_gamblers:
        payoff = _value(subject, "payoff", 2)
        _checks.Interval(1, float("inf"), "()").check("payoff", payoff)
        return request._replace(cost=(1 - 1 / payoff) / 2)
    if "cost" in keywords:
        return request._replace(cost=_value(subject, "cost", _COST))
    if _takes_costs(subject) or "table" in keywords:
        example = _problems.from_table(_EXAMPLE, len(_EXAMPLE))
        return request._replace(table=example._replace(name=f"the example table {_EXAMPLE}"))
    return request


def _problem(request: Request) -> Problem:
    if request.table:
        return request.table
    if request.experts:
        return _problems.deferral(
            request.classes(request.experts), request.experts, request.fee or 0
        )
    if request.cost is not None:
        return _problems.rejection(request.classes(1), request.cost)
    return _problems.classification(request.classes(0))


def _check_fit(subject: Subject, request: Request, problem: Problem) -> None:
    keywords, (rows, actions) = _parameters(subject), problem.table.shape
    rejects = subject.is_built_in and not {"cost", "payoff"}.isdisjoint(keywords)
    if "experts" in subject.loss.keywords:
        raise InputError("`experts` holds the experts' answers. Give their number as --experts J.")
    if rejects and (request.experts or actions != rows + 1):
        mend = "is for rejection: give --cost, or a table with one action after the classes"
    elif keywords.get("experts") is inspect.Parameter.empty and not request.experts:
        mend = "is for deferral: give --experts"
    elif request.experts and not (
        subject.is_built_in or _takes_costs(subject) or "experts" in keywords
    ):
        mend = "needs a keyword `experts`, which gets their answers as integers [N, J]"
    else:
        return
    raise InputError(f"{subject.name} cannot be judged on {problem.name}. It {mend}.")


def _stated_numbers(subject: Subject, request: Request) -> dict[str, float]:
    """The problem's numbers that the loss has keywords for, unless `--set` gave it others."""
    keywords = _parameters(subject).keys() - subject.loss.keywords.keys()
    stated = {"cost": request.cost, "fee": request.fee}
    if request.table and (problem := request.table).rejection_cost is not None:
        stated["cost"] = problem.rejection_cost
    if subject.loss.func is losses.deep_gamblers and (cost := stated["cost"]) is not None:
        stated["payoff"] = 1 / (1 - 2 * cost) if 0 < cost <= 0.25 else 2
    given = {key: value for key, value in stated.items() if key in keywords and value is not None}
    for key in sorted({"cost", "payoff"} & keywords - given.keys()):
        if _parameters(subject)[key] is inspect.Parameter.empty:
            raise InputError(f"{subject.name} needs its `{key}`. Give it as --set {key}=NUMBER.")
    return given


def _on_costs(loss: Function, problem: Problem) -> Loss:
    return lambda logits, labels: loss(logits, jnp.asarray(problem.table)[labels])


def _on_outcomes(loss: Function, classes: int, experts: int) -> Loss:
    truths, answers = _problems.outcomes(classes, experts)

    def on_outcomes(logits: Array, labels: Array) -> Array:
        truth, answer = (jnp.asarray(x, jnp.int32)[labels] for x in (truths, answers))
        return jnp.asarray(loss(logits, truth, experts=answer))

    return on_outcomes


def _after_the_fee(estimates: Function, experts: int, fee: float) -> Decode:
    def decode(logits: Array) -> Array:
        p, rho = estimates(logits, **({"num_experts": experts} if experts > 1 else {}))
        return decisions.best_action(jnp.concatenate([p, rho - fee], axis=-1))

    return decode


def _by_its_softmax(loss: Loss, problem: Problem) -> Posed:
    def decode(logits: Array) -> Array:
        return decisions.bayes(jax.nn.softmax(logits), table=problem.table)

    return Posed(
        loss, problem, Reading("decisions.bayes on its softmax", decode), len(problem.table)
    )


def _base_in_a_surrogate(subject: Subject, request: Request, problem: Problem) -> Posed:
    if subject.method == "ce" and not request.experts:
        return _by_its_softmax(subject.loss, problem)
    if request.cost is not None:
        loss = functools.partial(losses.rejection_surrogate, cost=request.cost, base=subject.loss)
        return Posed(loss, problem, within="in rejection_surrogate")
    surrogate = functools.partial(losses.action_surrogate, base=subject.loss)
    return Posed(_on_costs(surrogate, problem), problem, within="in action_surrogate")


def _posed(subject: Subject, request: Request) -> Posed:
    problem, keywords = _problem(request), _parameters(subject)
    _check_fit(subject, request, problem)
    given = _stated_numbers(subject, request)
    tables = {"table": problem.table} if "table" in keywords else {}

    def loss(*arguments: Array, **others: Array) -> Array:
        others |= {key: jnp.asarray(table) for key, table in tables.items()}
        return subject.loss(*arguments, **given, **others)  # type: ignore[no-any-return]

    within = f"with payoff {given['payoff']:.4g}" if "payoff" in given else ""
    if _takes_costs(subject):
        return Posed(_on_costs(loss, problem), problem)
    if request.experts and "experts" in keywords:
        return Posed(_on_outcomes(loss, request.classes(request.experts), request.experts), problem)
    if subject.loss.func is losses.cost_sensitive:
        decoder = Reading("decisions.cost_sensitive", decisions.cost_sensitive)
        return Posed(loss, problem, decoder, len(problem.table))
    if subject.loss.func is losses.tied_surrogate:
        return _by_its_softmax(loss, problem)
    is_base = subject.is_built_in and {"cost", "payoff"}.isdisjoint(keywords)
    if is_base and not problem.is_classification and (request.experts or not request.num_outputs):
        return _base_in_a_surrogate(subject, request, problem)
    return Posed(loss, problem, within=within)


def pose(subject: Subject, request: Request) -> list[Posed]:
    """Each way in which a multi-class loss is to be judged."""
    if subject.method and not request.is_stated:
        return [_posed(subject, request._replace(cost=_COST)), _posed(subject, request)]
    request = _own_problem(subject, request)
    posed = _posed(subject, request)
    posed = posed._replace(
        decoder=request.decoder or posed.decoder,
        num_outputs=request.num_outputs or posed.num_outputs,
    )
    estimates = _ESTIMATES.get(subject.loss.func) if subject.is_built_in else None
    if not (estimates and request.fee) or request.decoder:
        return [posed]
    # These losses know no fee, so their argmax ignores it. A rule charges it to their estimates.
    decode = _after_the_fee(estimates, request.experts or 1, request.fee)
    return [
        posed,
        posed._replace(decoder=Reading(f"links.{estimates.__name__} less the fee", decode)),
    ]
