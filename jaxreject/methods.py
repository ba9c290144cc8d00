"""Methods: a loss together with the way its model's outputs are read.

`rejection` builds one from any base loss. The five named ones are those that Cao et al. (2022)
compare.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxreject import _checks, losses, posthoc
from jaxreject._errors import check_choice

__all__ = ["Method", "ce", "cs", "defer", "gce", "named", "rejection", "sigmoid"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """All that the training loop knows of a loss.

    Attributes:
        loss: `loss(logits, labels)`, one value for each example. Where the data has a cost for
            each example, it is called with `cost=` too.
        cost: The cost of abstaining, by which the best epoch is chosen.
        rule: How the logits are read where there is no validation data to fit on.
        fit_rule: `fit_rule(logits, labels)` on validation data, if the rule has anything to fit.
        reject_outputs: How many outputs the model has beyond one for each class.
        normalize_outputs: Whether the loss needs batch normalisation on the outputs.
        has_probabilities: Whether a softmax of the class logits, at some temperature, estimates
            the class probabilities. Reports then compare the method with thresholding them.
    """

    loss: Callable[..., Array]
    cost: float
    rule: posthoc.Rule
    fit_rule: Callable[[NDArray[Any], NDArray[Any]], posthoc.Rule] | None = None
    reject_outputs: int = 0
    normalize_outputs: bool = False
    has_probabilities: bool = False

    def num_outputs(self, num_classes: int) -> int:
        """The width of the model's last layer."""
        return num_classes + self.reject_outputs


def _one_cost(cost: float, interval: _checks.Interval = _checks.COST) -> float:
    meaning = "one number (costs for each example go in the `Dataset`)"
    _checks.shape("cost", np.asarray(cost), (), meaning=meaning)
    interval.check("cost", cost)
    return float(cost)


def rejection(base: Callable[[Array, Array], Array], *, cost: float) -> Method:
    """`losses.rejection_surrogate` over any `base(logits, labels)`, on K + 1 outputs.

    Example:
        >>> rejection(losses.cross_entropy, cost=0.1).num_outputs(10)
        11
    """
    cost = _one_cost(cost)
    loss = functools.partial(losses.rejection_surrogate, base=base, cost=cost)
    return Method(loss=loss, cost=cost, rule=posthoc.AugmentedRule(), reject_outputs=1)


def gce(*, cost: float, gamma: float = 0.7) -> Method:
    """The surrogate over generalised cross entropy."""
    _checks.UNIT.check("gamma", gamma)
    base = functools.partial(losses.generalized_cross_entropy, gamma=gamma)
    return dataclasses.replace(rejection(base, cost=cost), has_probabilities=gamma < 1)


def sigmoid(*, cost: float) -> Method:
    """The surrogate over the pairwise sigmoid loss."""
    return rejection(losses.pairwise_sigmoid, cost=cost)


def defer(*, cost: float) -> Method:
    """The surrogate over cross entropy (Mozannar and Sontag, 2020)."""
    return dataclasses.replace(rejection(losses.cross_entropy, cost=cost), has_probabilities=True)


def cs(*, cost: float) -> Method:
    """The cost-sensitive loss on K batch-normalised outputs, for a cost under 0.5."""
    cost = _one_cost(cost, _checks.COST_UNDER_HALF)
    loss = functools.partial(losses.cost_sensitive, cost=cost)
    return Method(loss=loss, cost=cost, rule=posthoc.CostSensitiveRule(), normalize_outputs=True)


def ce(*, cost: float) -> Method:
    """Cross entropy, then Chow's rule at a temperature fitted on the validation data, if any."""
    cost = _one_cost(cost)
    return Method(
        loss=lambda logits, labels, cost=None: losses.cross_entropy(logits, labels),
        cost=cost,
        rule=posthoc.CostRule(cost),
        fit_rule=lambda *held_out: posthoc.CostRule(cost, posthoc.fit_temperature(*held_out)),
        has_probabilities=True,
    )


_NAMED: dict[str, Callable[..., Method]] = {
    method.__name__: method for method in (gce, sigmoid, defer, cs, ce)
}


def named(name: str, *, cost: float) -> Method:
    """The method that the command line calls `name`."""
    check_choice("method", name, _NAMED)
    return _NAMED[name](cost=cost)
