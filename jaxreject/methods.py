"""Methods: a loss together with the way its model's outputs are read.

`rejection` and `multilabel` build one from any loss. The named ones are those that Cao et al.
(2022) and Cheng and Vasconcelos (2024) compare. With `cost=None`, each example must bring its own.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject import _checks, _families, links, losses, posthoc, verify
from jaxreject._errors import InputError, check_choice
from jaxreject._families import ASY, SPA

__all__ = [
    "Method",
    "asy",
    "bce",
    "ce",
    "cs",
    "defer",
    "focal",
    "gce",
    "multilabel",
    "named",
    "rejection",
    "sigmoid",
    "spa",
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """All that the training loop knows of a loss.

    Attributes:
        loss: `loss(logits, labels)`, one value for each example. It is also given `cost=` where the
            data has a cost for each example, and `where=` where some labels are unknown. Where
            the data has soft labels, it gets those.
        rule: How the logits are read where there is no validation data to fit on.
        fit_rule: `fit_rule(logits, labels)` on validation data, if the rule has anything to fit.
            It too is given `where=`.
        cost: The cost of abstaining, by which the best epoch is chosen. Without one, that is done
            by the examples' or the rule's own cost, or else by the error rate; for multi-label
            data, by mAP.
        reject_outputs: How many outputs the model has beyond one for each class.
        normalize_outputs: Whether the loss needs batch normalisation on the outputs.
        has_probabilities: Whether a softmax of the class logits, at some temperature, estimates
            the class probabilities. Reports then compare the method with thresholding them.
    """

    loss: Callable[..., Array]
    rule: posthoc.Reading
    fit_rule: Callable[..., posthoc.Reading] | None = None
    cost: float | None = None
    reject_outputs: int = 0
    normalize_outputs: bool = False
    has_probabilities: bool = False

    @property
    def is_multilabel(self) -> bool:
        """Whether the rule gives probabilities. A bare function may, if there is no cost."""
        if isinstance(self.rule, posthoc.Rule):
            return self.rule.gives_probabilities
        return self.cost is None

    def num_outputs(self, num_classes: int) -> int:
        """The width of the model's last layer."""
        return num_classes + self.reject_outputs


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
    return Method(loss=loss, cost=cost, rule=posthoc.CostSensitiveRule(), normalize_outputs=True)


def ce(*, cost: float | None) -> Method:
    """Cross entropy, then Chow's rule at a temperature fitted on the validation data, if any."""
    cost = _one_cost(cost)

    def fit_rule(logits: Array, labels: Array) -> posthoc.CostRule:
        return posthoc.CostRule(cost, posthoc.fit_temperature(logits, labels))

    return Method(
        loss=lambda logits, labels, cost=None: losses.cross_entropy(logits, labels),
        cost=cost,
        rule=posthoc.CostRule(cost),
        fit_rule=fit_rule,
        has_probabilities=True,
    )


def multilabel(
    loss: Callable[[Array, Array], Array],
    *,
    probability: Callable[[Array], Array] | None = None,
    pair_weight: float = 0.0,
    log_odds: Callable[[Array], Array] | None = None,
) -> Method:
    """A method from any elementwise binary `loss(logits, labels)`.

    Args:
        loss: It gets float labels shaped like the logits, and need not know of masks.
        probability: The loss's map from a score to a probability. By default it is recovered from
            the loss by `verify.recover_probability`.
        pair_weight: The weight of `losses.label_pair_regularizer`, added to the mean over labels.
        log_odds: The map to the log-odds that the regulariser ranks, if not the scores.
    """
    _checks.NON_NEGATIVE.check("pair_weight", pair_weight)
    link = verify.recover_probability(loss) if probability is None else probability

    def by_example(logits: Array, labels: Array, where: Array | None = None) -> Array:
        values = loss(logits, jnp.asarray(labels, logits.dtype))
        _checks.shape("loss(logits, labels)", values, logits.shape, meaning="with no reduction")
        total = (values if where is None else jnp.where(where, values, 0)).mean(axis=-1)
        if not pair_weight:
            return total
        ranked = logits if log_odds is None else log_odds(logits)
        return total + pair_weight * losses.label_pair_regularizer(ranked, labels, where=where)

    fit_rule = functools.partial(posthoc.fit_probability_rule, probability=link)
    return Method(loss=by_example, rule=posthoc.ProbabilityRule(link), fit_rule=fit_rule)


def _bound(
    checked: _families.Spa | _families.Asymmetric, *functions: Callable[..., Array]
) -> list[Callable[..., Array]]:
    keywords = {name: float(value) for name, value in checked._asdict().items()}
    return [functools.partial(function, **keywords) for function in functions]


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
    """`losses.spa`, read through `links.spa_probability`."""
    shape = _families.spa(np.float32, k_pos, b_pos, zeta_pos, k_neg, b_neg, zeta_neg)
    loss, probability, log_odds = _bound(
        shape, losses.spa, links.spa_probability, links.spa_log_odds
    )
    return multilabel(loss, probability=probability, pair_weight=pair_weight, log_odds=log_odds)


def asy(
    *,
    gamma_pos: float = ASY.gamma_pos,
    gamma_neg: float = ASY.gamma_neg,
    margin: float = ASY.margin,
    pair_weight: float = 0.0,
) -> Method:
    """`losses.asymmetric`, read through `links.asymmetric_probability`.

    The pair regulariser ranks its scores, as its log-odds are infinite below the margin.
    """
    shape = _families.asymmetric(np.float32, gamma_pos, gamma_neg, margin)
    loss, probability = _bound(shape, losses.asymmetric, links.asymmetric_probability)
    return multilabel(loss, probability=probability, pair_weight=pair_weight)


def focal(*, gamma: float = 2.0, pair_weight: float = 0.0) -> Method:
    """`losses.binary_focal`, which is `asy` with equal powers and no margin."""
    _checks.NON_NEGATIVE.check("gamma", gamma)
    return asy(gamma_pos=gamma, gamma_neg=gamma, margin=0.0, pair_weight=pair_weight)


def bce(*, pair_weight: float = 0.0) -> Method:
    """`losses.binary_cross_entropy`, read through the sigmoid."""
    return multilabel(
        losses.binary_cross_entropy, probability=jax.nn.sigmoid, pair_weight=pair_weight
    )


# The methods that the command line knows, by the task that they learn.
_BY_TASK: dict[str, tuple[Callable[..., Method], ...]] = {
    "classes": (gce, sigmoid, defer, cs, ce),
    "labels": (spa, asy, focal, bce),
}
_NAMED = {method.__name__: method for group in _BY_TASK.values() for method in group}


def keywords_of(name: str) -> dict[str, Any]:
    """A named method's keywords with their defaults. The rejection methods have `cost`."""
    check_choice("method", name, _NAMED)
    return {k: p.default for k, p in inspect.signature(_NAMED[name]).parameters.items()}


def names_for(task: str) -> list[str]:
    return [method.__name__ for method in _BY_TASK[task]]


def named(name: str, **keywords: float | None) -> Method:
    """The method that the command line calls `name`, with that function's keywords."""
    known = keywords_of(name)
    for keyword in keywords.keys() - known.keys():
        raise InputError(f"Method `{name}` has no `{keyword}`. It takes: {', '.join(known)}.")
    return _NAMED[name](**keywords)
