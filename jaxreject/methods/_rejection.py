"""Methods that abstain at a cost, as Cao et al. (2022) compare them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxreject import _checks, losses, posthoc
from jaxreject._errors import InputError
from jaxreject.methods._method import Method


def _one_cost(cost: float | None, interval: _checks.Interval = _checks.COST) -> float | None:
    if cost is None:
        return None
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


def rejection(
    base: Callable[[Array, Array], Array], *, cost: float | None, normalize: bool = False
) -> Method:
    """`losses.rejection_surrogate` over any `base(logits, labels)`, on K + 1 outputs.

    `normalize` is that loss's. It matters only where each example has its own cost.

    Examples:
        >>> rejection(losses.cross_entropy, cost=0.1).num_outputs(10)
        11
    """
    cost = _one_cost(cost)
    loss = _at_cost(losses.rejection_surrogate, cost, base=base, normalize=bool(normalize))
    return Method(loss=loss, cost=cost, rule=posthoc.AugmentedRule(), reject_outputs=1)


def _movable(method: Method, gamma: float) -> Method:
    """A GCE surrogate, whose optimum shows the probabilities unless gamma or the cost is 1."""
    rule = (
        posthoc.AugmentedRule(method.cost, gamma) if 1 not in (gamma, method.cost) else method.rule
    )
    return dataclasses.replace(method, rule=rule, has_probabilities=gamma < 1)


def gce(*, cost: float | None, gamma: float = 0.7, normalize: bool = False) -> Method:
    """The surrogate over generalised cross entropy."""
    _checks.UNIT.check("gamma", gamma)
    base = functools.partial(losses.generalized_cross_entropy, gamma=gamma)
    return _movable(rejection(base, cost=cost, normalize=normalize), gamma)


def sigmoid(*, cost: float | None, normalize: bool = False) -> Method:
    """The surrogate over the pairwise sigmoid loss."""
    return rejection(losses.pairwise_sigmoid, cost=cost, normalize=normalize)


def defer(*, cost: float | None, normalize: bool = False) -> Method:
    """The surrogate over cross entropy (Mozannar and Sontag, 2020)."""
    return _movable(rejection(losses.cross_entropy, cost=cost, normalize=normalize), gamma=0.0)


def cs(*, cost: float | None) -> Method:
    """The cost-sensitive loss on K batch-normalised outputs, for a cost under 0.5."""
    cost = _one_cost(cost, _checks.COST_UNDER_HALF)
    loss = _at_cost(losses.cost_sensitive, cost)
    rule = posthoc.CostSensitiveRule()
    return Method(loss=loss, cost=cost, rule=rule, normalize_outputs=True, learns_to_reject=True)


def at_a_temperature(logits: Array, labels: Array, *, cost: float | None) -> posthoc.CostRule:
    temperature = posthoc.fit_temperature(logits, labels)
    return posthoc.CostRule(cost, temperature, num_classes=np.shape(logits)[-1])


def ce(*, cost: float | None) -> Method:
    """Cross entropy, then Chow's rule at a temperature fitted on the validation data, if any."""
    cost = _one_cost(cost)
    return Method(
        loss=lambda logits, labels, cost=None: losses.cross_entropy(logits, labels),
        cost=cost,
        rule=posthoc.CostRule(cost),
        fit_rule=functools.partial(at_a_temperature, cost=cost),
        has_probabilities=True,
    )


def tied(*, cost: float | None, gamma: float = 0.9, ce_share: float = 0.2) -> Method:
    """`losses.tied_surrogate` mixed with cross entropy, on K outputs, and read as `ce` is.

    Args:
        cost: The cost at whose threshold the loss gathers its weight.
        gamma: In [0, 1). The nearer 1, the more tightly it gathers.
        ce_share: In [0, 1], the share of cross entropy, which keeps a gradient on examples that are
            far from the threshold. The mixture is strictly proper.
    """
    _checks.GAMMA_UNDER_ONE.check("gamma", gamma)
    _checks.UNIT.check("ce_share", ce_share)

    def loss(logits: Array, labels: Array, *, cost: Array, where: Array | None = None) -> Array:
        own = losses.tied_surrogate(logits, labels, cost=cost, gamma=gamma, where=where)
        plain = losses.cross_entropy(logits, labels, where=where)
        return (1 - ce_share) * own + ce_share * plain

    tied_loss = _at_cost(loss, _one_cost(cost))
    return dataclasses.replace(ce(cost=cost), loss=tied_loss, learns_to_reject=True)
