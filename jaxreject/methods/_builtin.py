"""The built-in methods, and the names that a config gives them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _families, costs, decisions, links, losses, posthoc, verify
from jaxreject._errors import InputError, check_choice
from jaxreject._families import ASY, SPA
from jaxreject.methods._method import (
    Method,
    ProvisionalFit,
    bound_values,
    schedulable,
    with_warm_up,
    without_warm_up,
)

_PAPER_GAMMA, _LAST_GAMMA = 0.7, 0.9


def _check(name: str, value: Any, interval: _checks.Interval) -> None:
    """A schedule's value is traced inside a step. It is checked at the first and at each epoch."""
    if not _checks.is_traced(value):
        interval.check(name, value)


def _check_constant(name: str, value: Any) -> None:
    if callable(value):
        raise InputError(
            f"`{name}` defines the problem, so it cannot be a schedule. Give a number."
        )


# Abstaining at a cost, as Cao et al. (2022) compare the methods.


def _one_cost(cost: float | None, interval: _checks.Interval = _checks.COST) -> float | None:
    if cost is None:
        return None
    _check_constant("cost", cost)
    meaning = "one number (costs for each example go in the `Dataset`)"
    _checks.shape("cost", np.asarray(cost), (), meaning=meaning)
    interval.check("cost", cost)
    return float(cost)


def _at_cost(
    loss: Callable[..., Array], own_cost: float | None, **keywords: Any
) -> Callable[..., Array]:
    if own_cost is not None:
        return functools.partial(loss, cost=own_cost, **keywords)

    def at_the_examples_costs(*arrays: Array, cost: Array | None = None, **others: Any) -> Array:
        if cost is None:
            raise InputError("This method has no cost. Give it one, or give the `Dataset` costs.")
        return loss(*arrays, cost=cost, **keywords, **others)

    return at_the_examples_costs


@schedulable
def rejection(
    base: Callable[[Array, Array], Array], *, cost: float | None, normalize: bool = False
) -> Method:
    """Classification with rejection from any base loss `base(logits, labels)`, on K + 1 outputs.

    The loss is `losses.rejection_surrogate`. Its `normalize` matters only if costs vary by example.

    Examples:
        >>> rejection(losses.cross_entropy, cost=0.1).num_outputs(10)
        11
    """
    cost = _one_cost(cost)
    loss = _at_cost(losses.rejection_surrogate, cost, base=base, normalize=bool(normalize))
    return Method(loss=loss, cost=cost, rule=posthoc.AugmentedRule(), reject_outputs=1)


def _movable(method: Method, gamma: float) -> Method:
    """A GCE surrogate, whose optimum shows the probabilities unless gamma or the cost is 1."""
    if _checks.is_traced(gamma):  # A step needs only the loss.
        return method
    rule = (
        posthoc.AugmentedRule(method.cost, gamma) if 1 not in (gamma, method.cost) else method.rule
    )
    return dataclasses.replace(method, rule=rule, has_probabilities=gamma < 1)


def _mixed(method: Method, other: Callable[..., Array], share: Any) -> Method:
    """With this share of another loss, which is given the same arguments."""
    _check("ce_share", share, _checks.UNIT)
    if not _checks.is_traced(share) and not share:
        return method

    def loss(*arrays: Array, **keywords: Any) -> Array:
        return (1 - share) * method.loss(*arrays, **keywords) + share * other(*arrays, **keywords)

    return dataclasses.replace(method, loss=loss)


def _class_cross_entropy(
    logits: Array, labels: Array, *, cost: Array | None = None, where: Array | None = None
) -> Array:
    """The cross entropy of the classes alone, which no reject logit can saturate."""
    classes, _ = decisions.split_outputs(jnp.asarray(logits), np.shape(logits)[-1] - 1)
    if np.ndim(labels) == classes.ndim:
        labels = jnp.pad(labels, [(0, 0)] * (classes.ndim - 1) + [(0, 1)])
    return losses.cross_entropy(classes, labels, where=where)


def _cross_entropy(
    logits: Array, labels: Array, *, cost: Array | None = None, where: Array | None = None
) -> Array:
    return losses.cross_entropy(logits, labels, where=where)


@schedulable
def gce(*, cost: float | None, gamma: float | None = None, normalize: bool = False) -> Method:
    """The rejection surrogate with generalised cross entropy (GCE) as its base loss.

    GCE gives almost no gradient to a class whose logit is far behind the reject logit, so by
    default training begins with a warm-up. Over the first 80% of the steps, gamma rises from 0.45
    to 0.9, and a share of cross entropy on the class logits falls from 0.5 to 0. The remaining
    steps minimise the surrogate alone. `Method.at_step` gives this loss for your own training step.

    Args:
        cost: The rejection cost, in [0, 1].
        gamma: In [0, 1]. Giving a number or a schedule turns the warm-up off: `gamma=0.7` is the
            method of Cao et al. (2022).
        normalize: See `losses.rejection_surrogate`.
    """
    if gamma is None:
        at = functools.partial(gce, cost=cost, normalize=normalize)
        return with_warm_up(
            at(gamma=_PAPER_GAMMA),
            lambda t: _mixed(
                at(gamma=_LAST_GAMMA * (1 + t) / 2), _class_cross_entropy, (1 - t) / 2
            ),
        )
    _check("gamma", gamma, _checks.UNIT)
    base = functools.partial(losses.generalized_cross_entropy, gamma=gamma)
    return _movable(rejection(base, cost=cost, normalize=normalize), gamma)


def _after_cross_entropy(method: Method, other: Callable[..., Array], share: Any) -> Method:
    """`method` with a share of the `other` loss, which by default falls from 1 to 0."""
    mixed = functools.partial(_mixed, dataclasses.replace(method, normalize_outputs=False), other)
    if share is None:
        return with_warm_up(method, lambda t: mixed(1 - t))
    return mixed(share) if _checks.is_traced(share) or np.any(share) else method


@schedulable
def sigmoid(
    *, cost: float | None, ce_share: float | None = None, normalize: bool = False
) -> Method:
    """The rejection surrogate with the pairwise sigmoid loss as its base loss.

    Args:
        cost: The rejection cost, in [0, 1].
        ce_share: In [0, 1], the share of cross entropy in the base loss. By default it falls from 1
            to 0 over the first 80% of the steps, because the sigmoid saturates before the classes
            are learnt. `ce_share=0` is the method of Cao et al. (2022).
        normalize: See `losses.rejection_surrogate`.
    """
    method = rejection(losses.pairwise_sigmoid, cost=cost, normalize=normalize)
    return _after_cross_entropy(method, defer(cost=cost, normalize=normalize).loss, ce_share)


def defer(*, cost: float | None, normalize: bool = False) -> Method:
    """The rejection surrogate with cross entropy as its base loss (Mozannar and Sontag, 2020)."""
    return _movable(rejection(losses.cross_entropy, cost=cost, normalize=normalize), gamma=0.0)


@schedulable
def cs(*, cost: float | None, ce_share: float | None = None) -> Method:
    """The cost-sensitive loss of Charoenphakdee et al. (2021a), on K outputs.

    Args:
        cost: The rejection cost, in [0, 0.5).
        ce_share: In [0, 1], the share of cross entropy in the loss, which is consistent when that
            is 0. By default it falls from 1 to 0 over the first 80% of the steps. `ce_share=0` is
            the baseline of Cao et al. (2022), and batch-normalises the outputs as they do.
    """
    cost = _one_cost(cost, _checks.COST_UNDER_HALF)
    loss = _at_cost(losses.cost_sensitive, cost)
    rule = posthoc.CostSensitiveRule()
    method = Method(loss=loss, cost=cost, rule=rule, normalize_outputs=True, learns_to_reject=True)
    return _after_cross_entropy(method, _cross_entropy, ce_share)


def _at_a_temperature(
    logits: Array, labels: Array, *, cost: float | None, weights: Array | None = None
) -> posthoc.CostRule:
    temperature = posthoc.fit_temperature(logits, labels, weights=weights)
    return posthoc.CostRule(cost, temperature, num_classes=np.shape(logits)[-1])


def ce(*, cost: float | None) -> Method:
    """Confidence thresholding: cross entropy, temperature scaling, and then Chow's rule."""
    cost = _one_cost(cost)
    return Method(
        loss=_cross_entropy,
        cost=cost,
        rule=posthoc.CostRule(cost),
        fit_rule=ProvisionalFit(_at_a_temperature, cost=cost),
        has_probabilities=True,
    )


@schedulable
def tied(*, cost: float | None, gamma: float = 0.9, ce_share: float = 0.2) -> Method:
    """`losses.tied_surrogate` mixed with cross entropy, on K outputs, with the rule of `ce`.

    Args:
        cost: The rejection cost. The loss concentrates its weight near the threshold `1 - cost`.
        gamma: In [0, 1). The nearer it is to 1, the more concentrated the weight is.
        ce_share: In [0, 1], the share of cross entropy, which keeps a gradient on examples that are
            far from the threshold. The mixture is strictly proper.
    """
    _check("gamma", gamma, _checks.GAMMA_UNDER_ONE)
    loss = _at_cost(losses.tied_surrogate, _one_cost(cost), gamma=gamma)
    method = dataclasses.replace(ce(cost=cost), loss=loss, learns_to_reject=True)
    return _mixed(method, _cross_entropy, ce_share)


# Several labels a row, as Cheng and Vasconcelos (2024) compare the methods.


@schedulable
def multilabel(
    loss: Callable[[Array, Array], Array],
    *,
    probability: Callable[[Array], Array] | None = None,
    pair_weight: float = 0.0,
    log_odds: Callable[[Array], Array] | None = None,
) -> Method:
    """A multi-label method from any elementwise binary `loss(logits, labels)`.

    Args:
        loss: It is given float labels of the same shape as the logits, and no mask.
        probability: The loss's map from a score to a probability. By default it is recovered from
            the loss by `verify.recover_probability`.
        pair_weight: The weight of `losses.label_pair_regularizer`, added to the mean over labels.
        log_odds: The map to the log-odds that the regulariser ranks, if not the scores.
    """
    _check("pair_weight", pair_weight, _checks.NON_NEGATIVE)
    if _checks.is_traced(pair_weight, bound_values(loss)):  # A step needs only the loss.
        probability = probability or jax.nn.sigmoid
    link = verify.recover_probability(loss) if probability is None else probability

    def by_example(logits: Array, labels: Array, where: Array | None = None) -> Array:
        values = loss(logits, jnp.asarray(labels, logits.dtype))
        _checks.shape("loss(logits, labels)", values, logits.shape, meaning="with no reduction")
        total = (values if where is None else jnp.where(where, values, 0)).mean(axis=-1)
        if not _checks.is_traced(pair_weight) and not pair_weight:
            return total
        ranked = logits if log_odds is None else log_odds(logits)
        return total + pair_weight * losses.label_pair_regularizer(ranked, labels, where=where)

    fit_rule = functools.partial(posthoc.fit_probability_rule, probability=link)
    return Method(loss=by_example, rule=posthoc.ProbabilityRule(link), fit_rule=fit_rule)


def _bound(
    checked: _families.Spa | _families.Asymmetric, *functions: Callable[..., Array]
) -> list[Callable[..., Array]]:
    keywords = {
        name: v if _checks.is_traced(v) else np.asarray(v) if v.ndim else float(v)
        for name, v in checked._asdict().items()
    }
    return [functools.partial(function, **keywords) for function in functions]


@schedulable
def spa(
    *,
    k_pos: float = SPA.k_pos,
    b_pos: float = SPA.b_pos,
    zeta_pos: float = SPA.zeta_pos,
    k_neg: float = SPA.k_neg,
    b_neg: float = SPA.b_neg,
    zeta_neg: float = SPA.zeta_neg,
    pair_weight: float = 0.0,
) -> Method:
    """The strictly proper asymmetric loss `losses.spa`, with its link `links.spa_probability`."""
    shape = _families.spa(np.float32, k_pos, b_pos, zeta_pos, k_neg, b_neg, zeta_neg)
    loss, probability, log_odds = _bound(
        shape, losses.spa, links.spa_probability, links.spa_log_odds
    )
    return multilabel(loss, probability=probability, pair_weight=pair_weight, log_odds=log_odds)


@schedulable
def asy(
    *,
    gamma_pos: float = ASY.gamma_pos,
    gamma_neg: float = ASY.gamma_neg,
    margin: float = ASY.margin,
    pair_weight: float = 0.0,
) -> Method:
    """The asymmetric loss `losses.asymmetric`, with its link `links.asymmetric_probability`.

    The pair regulariser ranks its scores, as its log-odds are infinite below the margin.
    """
    shape = _families.asymmetric(np.float32, gamma_pos, gamma_neg, margin)
    loss, probability = _bound(shape, losses.asymmetric, links.asymmetric_probability)
    return multilabel(loss, probability=probability, pair_weight=pair_weight)


@schedulable
def asl(
    *,
    gamma_pos: float = ASY.gamma_pos,
    gamma_neg: float = ASY.gamma_neg,
    margin: float = ASY.margin,
    pair_weight: float = 0.0,
) -> Method:
    """`asy` with `detach=True` in its loss and its link, as the original ASL code trains it."""
    shape = _families.asymmetric(np.float32, gamma_pos, gamma_neg, margin)
    both = _bound(shape, losses.asymmetric, links.asymmetric_probability)
    loss, probability = (functools.partial(function, detach=True) for function in both)
    return multilabel(loss, probability=probability, pair_weight=pair_weight)


@schedulable
def focal(*, gamma: float = 2.0, pair_weight: float = 0.0) -> Method:
    """`losses.binary_focal`, which is `asy` with equal powers and no margin."""
    _check("gamma", gamma, _checks.NON_NEGATIVE)
    return asy(gamma_pos=gamma, gamma_neg=gamma, margin=0.0, pair_weight=pair_weight)


@schedulable
def bce(*, pair_weight: float = 0.0) -> Method:
    """`losses.binary_cross_entropy`, with the sigmoid as its link."""
    return multilabel(
        losses.binary_cross_entropy, probability=jax.nn.sigmoid, pair_weight=pair_weight
    )


@schedulable
def beta(*, a: float = 1.0, b: float = 1.0, pair_weight: float = 0.0) -> Method:
    """`losses.beta`, with the sigmoid as its link. By default it is half the squared error."""
    _check("a", a, _checks.BETA_POWER)
    _check("b", b, _checks.BETA_POWER)
    loss = functools.partial(losses.beta, a=a, b=b)
    return multilabel(loss, probability=jax.nn.sigmoid, pair_weight=pair_weight)


# Any table of costs.


@schedulable
def for_table(
    table: ArrayLike,
    *,
    base: Callable[[Array, Array], Array] = losses.generalized_cross_entropy,
) -> Method:
    """A method for any cost matrix: `losses.action_surrogate`, with one output for each action.

    `table[y, a]` is the cost of action a when the true class is y. The rule returns an action.

    Examples:
        >>> for_table([[0, 1, 0.2], [20, 0, 0.2]]).num_outputs(2)
        3
    """
    checked = costs.checked_table(table)

    def loss(logits: Array, labels: Array) -> Array:
        rows = jnp.asarray(checked, logits.dtype)
        if labels.ndim < logits.ndim:
            return losses.action_surrogate(logits, rows[labels], base=base)
        # Linear in soft labels: each class adds what an action saves over its dearest one.
        savings = jnp.matmul(labels, rows.max(axis=1, keepdims=True) - rows, precision="highest")
        return losses.under_weights(base, logits, savings)

    num_classes, num_actions = checked.shape
    rule = posthoc.ActionRule(checked)
    return Method(loss=loss, rule=rule, reject_outputs=num_actions - num_classes)


def _table_ce(*, table: ArrayLike) -> Method:
    """Cross entropy, then the action of least expected cost by calibrated probabilities."""
    return Method(
        loss=losses.cross_entropy,
        rule=posthoc.TableRule(costs.checked_table(table)),
        fit_rule=ProvisionalFit(posthoc.fit_table_rule, table=table),
        has_probabilities=True,
    )


@schedulable
def _table_gce(*, table: ArrayLike, gamma: float | None = None) -> Method:
    if gamma is None:  # Actions need not be classes, so cross entropy enters as a gamma of 0.
        at = functools.partial(_table_gce, table=table)
        return with_warm_up(at(gamma=_PAPER_GAMMA), lambda t: at(gamma=_LAST_GAMMA * t))
    _check("gamma", gamma, _checks.UNIT)
    return for_table(table, base=functools.partial(losses.generalized_cross_entropy, gamma=gamma))


@schedulable
def _table_sigmoid(*, table: ArrayLike, ce_share: float | None = None) -> Method:
    method = for_table(table, base=losses.pairwise_sigmoid)
    return _after_cross_entropy(method, _table_defer(table=table).loss, ce_share)


def _table_defer(*, table: ArrayLike) -> Method:
    return for_table(table, base=losses.cross_entropy)


# Deferring to experts. A fee is charged in the rule, since in a loss it would act as label
# smoothing (Narasimhan et al., 2022).


def _learnt(
    loss: Callable[..., Array], estimates: str | None, num_experts: int, fee: float
) -> Method:
    _checks.count("num_experts", num_experts)
    _check_constant("fee", fee)
    posthoc.FEE.check("fee", fee)
    rule = posthoc.LearntDeferralRule(estimates, int(num_experts), float(fee))
    return Method(loss=loss, rule=rule, reject_outputs=int(num_experts))


def _check_one_expert(name: str, num_experts: int) -> None:
    if num_experts != 1:
        raise InputError(
            f"`{name}` is for one expert; got {num_experts}. Choose one, or use "
            "`one_vs_all_deferral`."
        )


def softmax_deferral(*, num_experts: int = 1, fee: float = 0.0) -> Method:
    """`losses.softmax_deferral`, on K + J outputs. `fee` is the price of asking an expert."""
    return _learnt(losses.softmax_deferral, "softmax", num_experts, fee)


def one_vs_all_deferral(*, num_experts: int = 1, fee: float = 0.0) -> Method:
    """`losses.one_vs_all_deferral`, on K + J outputs. `fee` is the price of asking an expert."""
    return _learnt(losses.one_vs_all_deferral, "one_vs_all", num_experts, fee)


def asymmetric_softmax_deferral(*, num_experts: int = 1, fee: float = 0.0) -> Method:
    """`losses.asymmetric_softmax_deferral`, for one expert, whom it costs `fee` to ask."""
    _check_one_expert("asymmetric_softmax_deferral", num_experts)
    return _learnt(losses.asymmetric_softmax_deferral, "asymmetric_softmax", 1, fee)


def realizable_deferral(*, num_experts: int = 1, fee: float = 0.0) -> Method:
    """`losses.realizable_deferral`, for one expert. It has no estimates, and so takes no fee."""
    _check_one_expert("realizable_deferral", num_experts)
    if fee:
        raise InputError(
            "`realizable_deferral` estimates no probabilities, so it cannot charge a fee. Leave "
            "that out, or use `one_vs_all_deferral`."
        )
    return _learnt(losses.realizable_deferral, None, 1, 0.0)


def fitted_deferral(*, fee: float = 0.0) -> Method:
    """Cross entropy, then `posthoc.fit_deferral_rule` on the validation data, which it needs."""
    _check_constant("fee", fee)
    return Method(
        loss=lambda logits, labels, experts: losses.cross_entropy(logits, labels),
        rule=posthoc.DeferralRule(np.zeros((3, 0)), np.zeros((0, 0)), 1.0, fee),
        fit_rule=ProvisionalFit(posthoc.fit_deferral_rule, fee=fee),
        has_probabilities=True,
    )


@functools.cache  # A stack computes each distinct loss once.
def _blanks_as_mistakes(loss: Callable[..., Array]) -> Callable[..., Array]:
    def counting_blanks(logits: Array, labels: Array, *, experts: Array, **others: Array) -> Array:
        wrong = labels.argmin(-1) if labels.ndim == logits.ndim else labels == 0
        experts = jnp.where(experts < 0, wrong[..., None], experts)
        return loss(logits, labels, experts=experts, **others)

    return counting_blanks


def as_first_released(method: Method) -> Method:
    """For a checkpoint that was trained with no warm-up, and an expert's blank as a mistake."""
    released = (
        losses.softmax_deferral,
        losses.one_vs_all_deferral,
        losses.asymmetric_softmax_deferral,
        losses.realizable_deferral,
    )
    if method.loss not in released:
        return without_warm_up(method)
    return dataclasses.replace(method, loss=_blanks_as_mistakes(method.loss))


# The methods that go by a name, for each `Goal.task`. Where no task is given, the first has it.
_NAMED: dict[str, dict[str, Callable[..., Method]]] = {
    "classes": {"gce": gce, "sigmoid": sigmoid, "defer": defer, "cs": cs, "ce": ce, "tied": tied},
    "labels": {"spa": spa, "asy": asy, "asl": asl, "focal": focal, "bce": bce, "beta": beta},
    "sets": {"ce": ce},
    "table": {"ce": _table_ce, "gce": _table_gce, "sigmoid": _table_sigmoid, "defer": _table_defer},
    "deferral": {
        "ce": fitted_deferral,
        "softmax_deferral": softmax_deferral,
        "one_vs_all_deferral": one_vs_all_deferral,
        "asymmetric_softmax_deferral": asymmetric_softmax_deferral,
        "realizable_deferral": realizable_deferral,
    },
}


def names_for(task: str) -> list[str]:
    return list(_NAMED[task])


def _maker(name: str, task: str | None) -> Callable[..., Method]:
    groups = _NAMED.values() if task is None else [_NAMED[task]]
    check_choice("method", name, dict.fromkeys(known for group in groups for known in group))
    return next(group[name] for group in groups if name in group)


def keywords_of(name: str, task: str | None = None) -> dict[str, Any]:
    """A named method's keywords with their defaults."""
    return {k: p.default for k, p in inspect.signature(_maker(name, task)).parameters.items()}


def for_task(task: str | None, name: str, keywords: Mapping[str, Any]) -> Method:
    known = keywords_of(name, task)
    for keyword in keywords.keys() - known.keys():
        raise InputError(f"Method `{name}` has no `{keyword}`. It takes: {', '.join(known)}.")
    return _maker(name, task)(**keywords)


def named(name: str, **keywords: float | None) -> Method:
    """The method that the command line calls `name`, with that function's keywords."""
    return for_task(None, name, keywords)
