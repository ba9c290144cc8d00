"""The problems on which `jaxreject verify` judges a loss, from the flags and its parameters."""

import functools
import math
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject import _checks, decisions, links, losses, problems, verify
from jaxreject._errors import InputError
from jaxreject.cli._verify_subjects import (
    MARGIN_LOSSES,
    Function,
    Named,
    Subject,
    subject_named,
)
from jaxreject.problems import Problem, is_classification, rejection_cost, replace

_COST = 0.2
_EXAMPLE = [[0, 1, 2, 0.4], [3, 0, 1, 0.6], [5, 2, 0, 0.9]]
_ESTIMATES: dict[Function, Function] = {
    losses.softmax_deferral: links.softmax_deferral_estimates,
    losses.one_vs_all_deferral: links.one_vs_all_deferral_estimates,
    losses.asymmetric_softmax_deferral: links.asymmetric_softmax_deferral_estimates,
}


class Flags(NamedTuple):
    """The flags that state a problem, with their files read."""

    num_classes: int | None = None
    classification: bool = False
    cost: float | None = None
    experts: int | None = None
    fee: float | None = None
    cost_table: Problem | None = None
    decode: Named | None = None
    num_outputs: int | None = None
    num_labels: int | None = None

    @property
    def name_a_problem(self) -> bool:
        given = self.cost, self.experts, self.fee, self.cost_table
        return self.classification or any(flag is not None for flag in given)

    @property
    def are_multiclass(self) -> bool:
        return self.name_a_problem or bool(self.decode)

    def classes(self, extra_actions: int) -> int:
        """`--num-classes` counts rejection and the experts too."""
        actions = self.num_classes or 3 + max(extra_actions, 1)
        return max(actions - extra_actions, 2)

    def problem(self) -> Problem:
        if self.cost_table:
            return self.cost_table
        if experts := self.experts:
            return problems.deferral(self.classes(experts), num_experts=experts, fee=self.fee or 0)
        if self.cost is not None:
            return problems.rejection(self.classes(1), cost=self.cost)
        return problems.classification(self.classes(0))


def read_table(path: str) -> Problem:
    """A user's table, with the names that its file gives to its rows and columns."""
    from jaxreject.data import load_cost_table  # Its imports take a second.

    read = load_cost_table(path)
    read, file = read.for_classes(read.classes), pathlib.Path(path).name
    name = f"the costs in {file} on {len(read.classes)} classes and {len(read.actions)} actions"
    actions, outcomes = [*map(repr, read.actions)], [*map(repr, read.classes)]
    return Problem(read.values, actions=actions, outcomes=outcomes, name=name)


def _completed(subject: Subject, flags: Flags) -> Flags:
    """`flags`, with what they leave open filled in from the loss's parameters."""
    defers = "experts" in subject.parameters and not flags.name_a_problem
    if defers or flags.experts or flags.fee is not None:
        fee = subject.value("fee", 0) if flags.fee is None else flags.fee
        return flags._replace(experts=flags.experts or 1, fee=fee)
    if flags.name_a_problem:
        return flags
    if subject.loss.func is losses.deep_gamblers:
        _checks.Interval(1, math.inf, "()").check("payoff", payoff := subject.value("payoff", 2))
        return flags._replace(cost=(1 - 1 / payoff) / 2)
    if "cost" in subject.parameters:
        return flags._replace(cost=subject.value("cost", _COST))
    if subject.takes_costs or "table" in subject.parameters:
        return flags._replace(cost_table=Problem(_EXAMPLE, name=f"the example table {_EXAMPLE}"))
    return flags


def _check_fit(subject: Subject, flags: Flags, problem: Problem) -> None:
    rows, actions = problem.table.shape
    can_defer = subject.is_built_in or subject.takes_costs or "experts" in subject.parameters
    if "experts" in subject.loss.keywords:
        raise InputError("`experts` holds the experts' answers. Give their number as --experts J.")
    if subject.rejects and (flags.experts or actions != rows + 1):
        mend = "is for rejection: give --cost, or a table with one action after the classes"
    elif subject.needs("experts") and not flags.experts:
        mend = "is for deferral: give --experts"
    elif flags.experts and not can_defer:
        mend = "needs a keyword `experts`, which receives their predictions as integers [N, J]"
    else:
        return
    raise InputError(f"{subject.name} cannot be checked on {problem.name}. It {mend}.")


def _numbers(subject: Subject, flags: Flags) -> dict[str, float]:
    """The problem's numbers that the loss has keywords for, unless `--set` gave it others."""
    cost = rejection_cost(flags.cost_table.table) if flags.cost_table else flags.cost
    stated = {"cost": cost, "fee": flags.fee}
    if subject.loss.func is losses.deep_gamblers and cost is not None:
        stated["payoff"] = 1 / (1 - 2 * cost) if 0 < cost <= 0.25 else 2
    unset = subject.parameters.keys() - subject.loss.keywords.keys()
    given = {key: value for key, value in stated.items() if key in unset and value is not None}
    for key in ("cost", "payoff"):
        if subject.needs(key) and key not in given:
            raise InputError(f"{subject.name} needs its `{key}`. Give it as --set {key}=NUMBER.")
    return given


class _Check(NamedTuple):
    """A loss on a problem."""

    loss: Function
    problem: Problem
    decoder: str = ""  # The name of the problem's own.
    within: str = ""  # What the subject was put into, or given, to fit the problem.

    def read_by(self, name: str, decode: Function, num_outputs: int | None = None) -> "_Check":
        width = num_outputs or self.problem.num_outputs
        problem = replace(self.problem, decode=decode, num_outputs=width)
        return self._replace(problem=problem, decoder=name)


def _check(subject: Subject, flags: Flags) -> _Check:
    """How to call a multi-class loss on the flags' problem, and how to read its scores."""
    problem = flags.problem()
    _check_fit(subject, flags, problem)
    table, numbers, function = problem.table, _numbers(subject, flags), subject.loss.func

    def loss(*arguments: Array, **others: Array) -> Any:
        others |= {"table": jnp.asarray(table)} if "table" in subject.parameters else {}
        return subject.loss(*arguments, **numbers, **others)

    def on_costs(loss: Function, within: str = "") -> _Check:
        by_row = replace(problem, labels=None, experts=None)
        return _Check(lambda u, rows: loss(u, jnp.asarray(table)[rows]), by_row, within=within)

    check = _Check(loss, problem)
    if subject.takes_costs:
        return on_costs(loss)
    if flags.experts and "experts" in subject.parameters:
        return check
    if function is losses.cost_sensitive:
        return check.read_by("decisions.cost_sensitive", decisions.cost_sensitive, len(table))
    is_base = subject.is_built_in and not (subject.rejects or is_classification(table))
    is_base &= bool(flags.experts or not flags.num_outputs)
    if function is losses.tied_surrogate or (
        is_base and subject.method == "ce" and not flags.experts
    ):
        name = "decisions.bayes on its softmax"
        return check.read_by(
            name, lambda u: decisions.bayes(jax.nn.softmax(u), table=table), len(table)
        )
    if is_base and flags.cost is not None:
        surrogate = functools.partial(losses.rejection_surrogate, cost=flags.cost, base=loss)
        return _Check(surrogate, problem, within="in rejection_surrogate")
    if is_base:
        return on_costs(
            functools.partial(losses.action_surrogate, base=loss), "in action_surrogate"
        )
    within = f"with payoff {numbers['payoff']:.4g}" if "payoff" in numbers else ""
    return _Check(loss, problem, within=within)


def _checks_for(subject: Subject, flags: Flags) -> list[_Check]:
    """Each way in which a multi-class loss is to be judged."""
    if subject.method and not flags.are_multiclass:
        return [_check(subject, flags._replace(cost=_COST)), _check(subject, flags)]
    flags = _completed(subject, flags)
    check = _check(subject, flags)
    if flags.decode:
        return [check.read_by(*flags.decode, flags.num_outputs)]
    estimates = _ESTIMATES.get(subject.loss.func) if subject.is_built_in else None
    if not (estimates and flags.fee):
        return [check]

    # These losses know no fee, so their argmax ignores it. A rule charges it to their estimates.
    def decode(logits: Array) -> Array:
        p, rho = estimates(logits, **({} if flags.experts == 1 else {"num_experts": flags.experts}))
        return decisions.best_action(jnp.concatenate([p, rho - flags.fee], axis=-1))

    return [check, check.read_by(f"links.{estimates.__name__} less the fee", decode)]


class Finding(NamedTuple):
    """One check's result, under a heading that says how the loss was judged."""

    heading: str
    result: Any
    advice: str = ""


def _heading(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _properness(
    loss: Function, maps: Sequence[Named], where: str = "", **sizes: int
) -> list[Finding]:
    results = verify.properness_by_link(loss, [link.function for link in maps], **sizes)
    advice = ""
    is_linked = results[0].recoverable and not isinstance(results[0], verify.MultilabelProperness)
    if len(results) == 1 and is_linked and results[0].witness:
        arguments = _heading("loss", *(f"{name}={size}" for name, size in sizes.items()))
        call = f"`jaxreject.verify.recover_probability({arguments})`"
        advice = f"{call} gives the link that makes it proper."
    return [
        Finding(_heading(where, f"read through {link.name}"), result, advice)
        for link, result in zip(maps, results, strict=True)
    ]


def _class_properness(subject: Subject, check: _Check, link: Named | None) -> list[Finding]:
    """It applies given `link`, or outputs that begin with the classes."""
    problem, table, own = check.problem, check.problem.table, subject.link
    classes, width = len(table), problem.num_outputs
    if link:
        maps = [link]
    elif width >= classes and (is_classification(table) or rejection_cost(table) is not None):
        maps = [Named("the softmax" if width == classes else "the softmax of its classes")]
        # Only GCE's link is known to hold for the classes' logits beside a reject output.
        if own and (
            width == classes or getattr(own.function, "func", None) is links.gce_probability
        ):
            maps.append(Named(own.name, lambda logits: own.function(logits[:, :classes])))
    else:
        return []
    where = f"on {classes} classes" if is_classification(table) else problem.name
    sizes = {"num_classes": classes} | ({} if width == classes else {"num_outputs": width})
    return _properness(check.loss, maps, _heading(check.within, where), **sizes)


def _multiclass(subject: Subject, link: Named | None, flags: Flags) -> list[Finding]:
    found = []
    for check in _checks_for(subject, flags):
        loss, problem, decoder, within = check
        result = verify.consistency(loss, problem)
        is_stated = flags.name_a_problem or subject.is_built_in
        is_guess = is_classification(problem.table) and not is_stated
        advice = "If it is a loss for another problem, give --cost, --experts or --cost-table."
        heading = _heading(within, problem.name, decoder and f"read by {decoder}")
        found.append(Finding(heading, result, advice if is_guess and not result else ""))
    return found + _class_properness(subject, check, link)


def findings(subject: Subject, link: Named | None, flags: Flags) -> list[Finding]:
    """Each check that applies. Unless a flag or a parameter rules it out, it may be binary."""
    as_binary = None
    maps = [link] if link else [Named("the sigmoid"), *filter(None, [subject.link])]
    couples = subject.loss.func is losses.label_pair_regularizer and not flags.are_multiclass
    if flags.num_labels or couples:
        return _properness(subject.loss, maps, num_labels=flags.num_labels or 3)
    is_multiclass = subject.rejects or subject.takes_costs or "experts" in subject.parameters
    if not (flags.are_multiclass or is_multiclass):
        try:
            return _properness(subject.loss, maps)
        except verify.WrongForm as error:
            if error.name != "loss":
                raise
            as_binary = error.fault
    try:
        return _multiclass(subject, link, flags)
    except verify.WrongForm as error:
        if as_binary is None and link and error.name == "base":
            raise InputError(f"{error} The flags of a problem are not for a binary loss.") from None
        if as_binary is None or error.name == "probability":
            raise
        raise InputError(
            f"{subject.name} fits neither form of loss.\n"
            f"{verify.BINARY_FORM}. As one, it {as_binary}.\n"
            f"{verify.MULTICLASS_FORM}. As one, it {error.fault}.\n{verify.HOW_TO_WRITE}\n"
            "If it needs several labels, or sums over them, give --num-labels."
        ) from None


# The settings and the flags with which a built-in loss is in the table, where one line will not do.
_SETTINGS = {
    "pairwise": [{"margin_loss": name} for name in MARGIN_LOSSES],
    "one_vs_all": [{"margin_loss": name} for name in MARGIN_LOSSES],
    "beta": [{"a": "-0.5", "b": "-0.5"}, {"a": "1", "b": "1"}, {"a": "2", "b": "3"}],
    "deep_gamblers": [{"payoff": "2"}, {"payoff": "2.5"}],
}
_FLAGS = {
    "softmax_deferral": [Flags(), Flags(experts=2), Flags(fee=0.1)],
    "one_vs_all_deferral": [Flags(), Flags(experts=2), Flags(fee=0.1)],
    "asymmetric_softmax_deferral": [Flags(), Flags(fee=0.1)],
}
_COLUMNS = ("proper", "strictly_proper", "recoverable", "convex", "consistent")


def _line(name: str, heading: str, result: Any) -> str:
    words = (
        verify.answer(result, column) if hasattr(result, column) else "" for column in _COLUMNS
    )
    return f"| `{name}` | {heading} | {' | '.join('**no**' if x == 'no' else x for x in words)} |"


def verdict_table(num_classes: int | None) -> Iterator[str]:
    """The verdicts on every built-in loss, as the lines of a Markdown table."""
    yield "| loss | judged | proper | strictly proper | recoverable | convex | consistent |"
    yield "|---|---|---|---|---|---|---|"
    for name in losses.__all__:
        for settings in _SETTINGS.get(name, [{}]):
            subject = subject_named(name, settings)
            # A payoff cannot exceed the number of classes.
            size = num_classes and max(num_classes, 4 if "payoff" in settings else 2)
            for flags in _FLAGS.get(name, [Flags()]):
                for heading, result, _ in findings(subject, None, flags._replace(num_classes=size)):
                    yield _line(subject.name, heading, result)
