"""Methods for any table of costs."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, costs, losses, posthoc
from jaxreject.methods._method import Method


def for_table(
    table: ArrayLike,
    *,
    base: Callable[[Array, Array], Array] = losses.generalized_cross_entropy,
) -> Method:
    """`losses.action_surrogate` over any `base`, on one output for each column of `table`.

    `table[y, a]` is the cost of action a where the truth is y. The rule gives a column.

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


def ce(*, table: ArrayLike) -> Method:
    """Cross entropy, then the action of least expected cost at a fitted temperature."""
    return Method(
        loss=losses.cross_entropy,
        rule=posthoc.TableRule(costs.checked_table(table)),
        fit_rule=functools.partial(posthoc.fit_table_rule, table=table),
        has_probabilities=True,
    )


def gce(*, table: ArrayLike, gamma: float = 0.7) -> Method:
    _checks.UNIT.check("gamma", gamma)
    return for_table(table, base=functools.partial(losses.generalized_cross_entropy, gamma=gamma))


def sigmoid(*, table: ArrayLike) -> Method:
    return for_table(table, base=losses.pairwise_sigmoid)


def defer(*, table: ArrayLike) -> Method:
    return for_table(table, base=losses.cross_entropy)
