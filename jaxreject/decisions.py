"""Decision rules, which map scores to a class, to `REJECT` (-1) or to a column of a cost matrix.

A rule takes `[..., outputs]` and returns int32 `[...]`. It rejects an example whose scores contain
NaN or tie with rejection. Among actions, a tie goes to the later one and NaN to the last. The
`*_confidence` functions give scores for ranking examples, which are not probabilities.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _meshes, _softmax, _summary, costs

__all__ = [
    "REJECT",
    "augmented_argmax",
    "augmented_confidence",
    "bayes",
    "best_action",
    "chow",
    "cost_sensitive",
    "cost_sensitive_confidence",
    "p_norm_confidence",
    "per_label",
]

REJECT = -1
"""The decision for an example on which the model abstains."""


def split_outputs(logits: Array, num_classes: int) -> tuple[Array, Array]:
    """The classes' logits and the later ones, each with `-inf` in place of the others.

    A slice of a sharded axis would move the logits between devices, or be refused.
    """
    is_class = _summary.columns(logits) < num_classes
    return jnp.where(is_class, logits, -jnp.inf), jnp.where(is_class, -jnp.inf, logits)


def top_two(scores: Array) -> tuple[Array, Array]:
    """Each row's largest score and the next. `lax.top_k` would gather a sharded row."""
    others = _softmax.without(scores, jnp.argmax(scores, axis=-1))
    return jnp.max(scores, axis=-1), jnp.max(others, axis=-1)


def _best_class_if(accept: Array, scores: Array) -> Array:
    accept &= ~jnp.isnan(scores).any(axis=-1)
    return jnp.where(accept, jnp.argmax(scores, axis=-1), REJECT).astype(jnp.int32)


def augmented_confidence(logits: ArrayLike) -> Array:
    r"""The confidence of a model with a reject output: its top class logit minus its last logit.

    $$
    \max_{k < K} u_k - u_K
    $$
    """
    logits = _checks.class_scores("logits", logits)
    classes, reject = split_outputs(logits, logits.shape[-1] - 1)
    return jnp.max(classes, axis=-1) - jnp.max(reject, axis=-1)


def augmented_argmax(logits: ArrayLike) -> Array:
    r"""Predicts the class with the largest of K + 1 logits, or `REJECT` if that is the last.

    $$
    \begin{cases}
    \arg\max_{k < K} u_k & \text{if } \max_{k < K} u_k > u_K \\
    \text{reject} & \text{otherwise}
    \end{cases}
    $$

    This is the decision rule for a model trained with `losses.rejection_surrogate`.

    Examples:
        >>> print(augmented_argmax([[0.0, 2.0, 1.0], [0.0, 1.0, 2.0]]))
        [ 1 -1]

    References:
        Cao et al. (2022).
    """
    logits = _checks.class_scores("logits", logits)
    classes, _ = split_outputs(logits, logits.shape[-1] - 1)
    return _best_class_if(augmented_confidence(logits) > 0, classes)


def chow(probabilities: ArrayLike, *, cost: ArrayLike) -> Array:
    r"""Chow's rule: predicts the most probable class, unless rejecting has no higher expected cost.

    $$
    \begin{cases}
    \arg\max_k p_k & \text{if } \max_k p_k > 1 - c \\
    \text{reject} & \text{otherwise}
    \end{cases}
    $$

    No rule has a lower 0-1-c risk when the probabilities are the true ones.

    Args:
        probabilities: `[..., K]`.
        cost: In [0, 1]. One number, or `[...]` for a cost for each example. A traced cost outside
            that range rejects.

    Returns:
        `[...]`, a class or `REJECT`.

    Examples:
        >>> print(chow([[0.95, 0.05], [0.6, 0.4]], cost=0.1))
        [ 0 -1]

    References:
        Chow (1970).
    """
    p = _checks.class_scores("probabilities", _checks.probabilities(probabilities))
    cost = _checks.in_range("cost", _checks.cost_shape(cost, p.shape[:-1]), _checks.COST, p.dtype)
    return _best_class_if(jnp.max(p, axis=-1) > 1 - cost, p)


def p_norm_confidence(logits: ArrayLike, *, p: ArrayLike = 2.0) -> Array:
    r"""A confidence score: the largest of the centred logits, divided by their p-norm.

    $$
    \frac{\max_k z_k}{\lVert z \rVert_p}, \qquad z = u - \operatorname{mean}(u)
    $$

    It is invariant to temperature scaling, and it ranks some networks' errors better than their
    softmax does. `p` is at least 1. A logit of `-inf` counts as 1 less than the lowest finite
    logit, or as -1 if that is lower.

    Examples:
        >>> print(p_norm_confidence([[3.0, 0.0, 0.0], [3.0, 3.0, 0.0]], p=1).round(3))
        [0.5  0.25]

    References:
        Cattelan and Silva (2024).
    """
    u = _checks.class_scores("logits", logits)
    p = _checks.scalar("p", p, _checks.Interval(1, np.inf, "[)"), u.dtype)
    top = jnp.max(u, axis=-1, keepdims=True)
    u = jnp.where(u == top, 0, u - top)
    lowest = jnp.min(jnp.where(jnp.isneginf(u), 0, u), axis=-1, keepdims=True)
    u = jnp.where(jnp.isneginf(u), lowest - 1, u)
    # In units of the row's range, no power overflows.
    reach = -jnp.min(u, axis=-1, keepdims=True)
    u = u / jnp.where(reach == 0, 1, reach)
    z = u - jnp.mean(u, axis=-1, keepdims=True)
    norm = jnp.sum(jnp.abs(z) ** p, axis=-1) ** (1 / p)
    return jnp.max(z, axis=-1) / jnp.where(norm == 0, 1, norm)


def cost_sensitive_confidence(logits: ArrayLike) -> Array:
    """The confidence of `cost_sensitive`: the smaller of the top logit and minus the second."""
    top, second = top_two(_checks.class_scores("logits", logits))
    return jnp.minimum(top, -second)


def cost_sensitive(logits: ArrayLike) -> Array:
    """Predicts the class whose logit is positive, and rejects unless there is exactly one.

    Examples:
        >>> print(cost_sensitive([[-1.0, 2.0], [-1.0, -2.0], [1.0, 2.0]]))
        [ 1 -1 -1]
    """
    logits = _checks.class_scores("logits", logits)
    return _best_class_if(jnp.sum(logits > 0, axis=-1) == 1, logits)


def best_action(scores: ArrayLike) -> Array:
    """Chooses the action with the largest score, for `action_surrogate` and the deferral losses.

    A tie goes to the later column, and an example with NaN to the last.

    Examples:
        >>> print(best_action([[2.0, 0.0, 1.0], [1.0, 1.0, 0.0]]))
        [0 1]
    """
    scores = _checks.class_scores("scores", scores, least=1)
    from_the_end = jnp.where(jnp.isnan(scores).any(axis=-1), 0, jnp.argmax(scores[..., ::-1], -1))
    return (scores.shape[-1] - 1 - from_the_end).astype(jnp.int32)


def bayes(probabilities: ArrayLike, *, table: ArrayLike) -> Array:
    r"""The Bayes decision rule: chooses the action of least expected cost under a cost matrix.

    $$
    \arg\min_a \sum_y p_y \, C_{y a}
    $$

    Here $C$ is `table`. No rule has a lower expected cost when the probabilities are the true ones.

    Args:
        probabilities: `[..., K]`.
        table: `[K, A]`, the finite cost of each action under each true class; or `[..., K, A]`, a
            table for each example. A traced one that is not finite gives the last action.

    Returns:
        `[...]`, columns of the table. A tie goes to the later column.

    Examples:
        >>> print(bayes([[0.95, 0.05], [0.8, 0.2]], table=[[0, 1], [10, 0]]))  # a miss costs 10
        [0 1]
    """
    p = _checks.class_scores("probabilities", _checks.probabilities(probabilities))
    paid = costs.table_shape(table)
    shapes = ((*rows, paid.shape[-1]) for rows in (p.shape[-1:], p.shape))
    _checks.shape("table", paid, *shapes, meaning="a row for each class of `probabilities`")
    if not _checks.is_traced(paid):
        _checks.FINITE_COST.check_cells("table", paid)
        paid = np.asarray(paid, np.float64)
    # What a row's costs share changes no decision, and would use up the digits of those that do.
    regrets = jnp.asarray(paid - paid.min(axis=-1, keepdims=True), p.dtype)
    regrets = jnp.where(jnp.isfinite(regrets), regrets, jnp.nan)
    # By default a TPU or GPU rounds the factors of a matrix product to about three digits.
    expectation = functools.partial(jnp.einsum, "...k,...ka->...a", precision="highest")
    return best_action(-_meshes.auto_sharded(expectation, p, regrets, keep=p.ndim - 1))


def per_label(probabilities: ArrayLike, *, cost: ArrayLike) -> Array:
    r"""Chow's rule for multi-label data: 1, 0 or `REJECT` for each label, at a rejection cost $c$.

    $$
    \begin{cases}
    \text{reject} & \text{if } \min(p, 1 - p) \ge c \\
    [p > 1/2] & \text{otherwise}
    \end{cases}
    $$

    No rule has a lower Hamming loss with abstention. It needs true probabilities, so convert the
    scores of SPA and ASY with their links, not with the sigmoid.

    Args:
        probabilities: `[..., L]`, each the probability that its label is positive.
        cost: In [0, 1], for abstaining on one label. One number, `[...]` for one for each example,
            or `[..., L]` for one for each label. A traced cost outside [0, 1] rejects.

    Returns:
        `[..., L]`.

    Examples:
        >>> print(per_label([0.95, 0.5, 0.02], cost=0.1))
        [ 1 -1  0]

    References:
        Nguyen and Hüllermeier (2020).
    """
    p = _checks.probabilities(probabilities)
    meaning = "one number, one for each example or one for each label"
    shapes = (), p.shape[:-1], p.shape
    cost = _checks.broadcast("cost", _checks.as_array(cost), *shapes, meaning=meaning)
    cost = _checks.in_range("cost", cost, _checks.COST, p.dtype)
    if 0 < cost.ndim < p.ndim:
        cost = cost[..., None]
    # Not `1 - p < cost`: this rounds as `chow` does, so that 0.9 is a tie at a cost of 0.1.
    accept = (p < cost) | (p > 1 - cost)
    return jnp.where(accept, p > 0.5, REJECT).astype(jnp.int32)
