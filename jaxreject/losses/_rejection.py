"""Losses that teach a model to abstain, or to take the cheapest of any actions.

Notation: u is a row of logits, y its label, and c the cost of abstaining, where a mistake costs 1.
Soft labels w pay the sum over y of `w_y loss(u, y)`.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _numerics
from jaxreject.losses import _inputs
from jaxreject.losses._gamblers import checked_payoff, gamblers_loss, weighted_gamblers_loss
from jaxreject.losses._multiclass import (
    MarginLoss,
    generalized_cross_entropy,
    own_and_others,
    sigmoid_loss,
)
from jaxreject.losses._soft_labels import call_base, takes_weights, under_weights


def rejection_surrogate(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    cost: ArrayLike,
    base: Callable[[Array, Array], Array] = generalized_cross_entropy,
    normalize: bool = False,
    label_smoothing: ArrayLike = 0.0,
    where: ArrayLike | None = None,
) -> Array:
    r"""A surrogate loss for classification with rejection, built from any multi-class loss.

    $$
    L(u, y) = \ell(u, y) + (1 - c) \, \ell(u, K)
    $$

    Here $\ell$ is `base`, $c$ is the rejection cost where a mistake costs 1, and output $K$ is the
    last. Give the model one output more than there are classes, and decide with
    `decisions.augmented_argmax`. Minimising this loss minimises the 0-1-c risk exactly when `base`
    is consistent for ordinary classification.

    Args:
        logits: `[..., K + 1]`. The last is the reject output.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        cost: In [0, 1]. One number, or `[...]` for a cost for each example.
        base: Any `base(logits, labels)` from `[N, K + 1]` and integers `[N]` to `[N]`. Under soft
            labels, a base other than this module's (or their `functools.partial`s) runs once for
            each output.
        normalize: Divide by $2 - c$, which makes the mean loss the base's risk on the
            self-augmented distribution. Both forms are consistent.
        label_smoothing: In [0, 1], the share of the label that is spread evenly over the classes.
            The reject output gets none of it. The labels are then soft.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{rejection_surrogate([2.0, 0.0, 1.0], 0, cost=0.1):.4f}")
        1.1603

    References:
        Cao et al. (2022), equation 4, Theorem 4 and, for `normalize`, Appendix G.1.
    """
    x = _inputs.multiclass(logits, labels, where, extra=_inputs.REJECT_OUTPUT)
    cost = x.cost(cost, _checks.COST)
    if x.is_soft or not _checks.is_zero(label_smoothing):
        reject = (1 - cost) * (jnp.sum(x.labels, axis=-1) if x.is_soft else jnp.ones_like(x.labels))
        x = x if _checks.is_zero(label_smoothing) else x.smoothed(label_smoothing, extra=1)
        values = under_weights(base, x.logits, x.padded_weights(reject[..., None]))
        x = x._replace(valid=jnp.asarray(True))  # A bad weight has given NaN there.
    else:
        reject = jnp.full_like(x.labels, x.logits.shape[-1] - 1)
        values = call_base(base, x.logits, x.labels)
        values += _numerics.weighted(1 - cost, call_base(base, x.logits, reject))
    return x.finish(values / (2 - cost) if normalize else values, cost)


@takes_weights
def cost_sensitive(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    cost: ArrayLike,
    margin_loss: MarginLoss = sigmoid_loss,
    where: ArrayLike | None = None,
) -> Array:
    r"""The cost-sensitive surrogate for rejection at the cost $c$, under a margin loss $f$.

    $$
    L(u, y) = c \, f(u_y) + (1 - c) \sum_{j \ne y} f(-u_j)
    $$

    There is no reject output: decide with `decisions.cost_sensitive`. A network needs batch
    normalisation on its outputs to learn with the sigmoid loss; `methods.cs` adds it.

    Args:
        logits: `[..., K]`.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        cost: In [0, 0.5). One number, or `[...]` for a cost for each example.
        margin_loss: An elementwise, classification-calibrated f. The default is $\sigma(-z)$.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(cost_sensitive([0.0, 0.0, 0.0], 0, cost=0.25))
        0.875

    References:
        The CS baseline of Cao et al. (2022), after Charoenphakdee et al. (2021a). The formula was
        not checked against the latter; a test shows that its minimiser is Chow's rule.
    """
    x = _inputs.multiclass(logits, labels, where)
    cost = x.cost(cost, _checks.COST_UNDER_HALF)
    own, others = own_and_others(x, margin_loss, cost)
    return x.finish(_numerics.weighted(cost, own) + (1 - cost) * others, cost)


def deep_gamblers(
    logits: ArrayLike, labels: ArrayLike, *, payoff: ArrayLike, where: ArrayLike | None = None
) -> Array:
    r"""The Deep Gamblers loss. With $s$ the softmax of all K + 1 logits, and $o$ the payoff:

    $$
    L(u, y) = -\log\Bigl(s_y + \frac{s_K}{o}\Bigr)
    $$

    The model bets on the classes and keeps $s_K$ in reserve. With a payoff of at most 2, its argmax
    is Chow's rule at the cost $(1 - 1 / o) / 2$. **With a higher one it is not Chow's rule for any
    cost**: rank the examples by $s_K$, and choose a threshold on held-out data.

    Args:
        logits: `[..., K + 1]`. The last is the reject output.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        payoff: In (1, K]. The lower it is, the more the model keeps in reserve.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{deep_gamblers([0.0, 0.0, 0.0], 0, payoff=2.0):.4f}")  # log(2)
        0.6931

    References:
        Liu et al. (2019).
    """
    x = _inputs.multiclass(logits, labels, where, extra=_inputs.REJECT_OUTPUT).faults_in_weights()
    payoff = checked_payoff(payoff, x.logits.shape[-1] - 1, x.logits.dtype)
    if x.is_soft:
        return x.finish(
            weighted_gamblers_loss(x.logits, x.padded_weights(), -jnp.log(payoff)), payoff
        )
    return x.finish(gamblers_loss(x.logits, x.labels, -jnp.log(payoff)), payoff)


def action_surrogate(
    logits: ArrayLike,
    costs: ArrayLike,
    *,
    base: Callable[[Array, Array], Array] = generalized_cross_entropy,
    where: ArrayLike | None = None,
) -> Array:
    r"""A surrogate loss for any cost matrix, which learns the action of least expected cost.

    $$
    L(u, C) = \sum_a \bigl(\max_b C_b - C_a\bigr) \, \ell(u, a)
    $$

    Here $C_a$ is the cost of action $a$ on this example, and $\ell$ is `base`. Give the model one
    output for each action, and decide with `decisions.best_action`. Minimising this loss minimises
    the expected cost when `base` is consistent for ordinary classification. With `costs.rejection`
    it is `rejection_surrogate`.

    Args:
        logits: `[..., A]`.
        costs: `[..., A]`, what each action would cost on each example: `table[labels]`, or
            `costs.deferral(...)`. Finite, of any sign. The loss scales with them.
        base: Any `base(logits, labels)` from `[N, A]` and integers `[N]` to `[N]`. A base other
            than this module's losses (or their `functools.partial`s) runs once for each action.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{action_surrogate([2.0, 0.0, 1.0], [0.0, 1.0, 0.1]):.4f}")
        1.1603

    References:
        Charusaie et al. (2022).
    """
    x = _inputs.actions(logits, costs, where)
    return x.finish(under_weights(base, x.logits, x.labels))
