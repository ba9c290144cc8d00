"""Losses that teach a model when to ask an expert.

Notation: u is a row of K + J logits, the classes and then the experts, and y is its label. s is the
softmax of all of them, and p that of the K classes. e_j is 1 if expert j answered y, and 0 if the
answer was wrong or missing.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _numerics, _softmax
from jaxreject._errors import InputError
from jaxreject.losses import _inputs
from jaxreject.losses._hedged import hedged_surprise
from jaxreject.losses._multiclass import softmax_loss
from jaxreject.losses._weighted_softmax import weighted_softmax_loss


def _right_and_wrong(x: _inputs.Inputs, answers: Array) -> tuple[Array, Array]:
    """The weight of the labels for which each expert is right, and of the others: `[..., J]`."""
    if not x.is_soft:
        right = (answers == x.labels[..., None]).astype(x.logits.dtype)
        return right, 1 - right
    right, wrong = (
        jnp.take_along_axis(weights, jnp.maximum(answers, 0), axis=-1)
        for weights in (x.labels, _numerics.sum_of_others(x.labels))
    )
    total = jnp.sum(x.labels, axis=-1, keepdims=True)
    return jnp.where(answers < 0, 0, right), jnp.where(answers < 0, total, wrong)


def _logistic(log_odds: Array, right: Array, wrong: Array) -> Array:
    """Binary cross entropies, summed over the last axis."""
    positive = _numerics.weighted_sum(right, _numerics.softplus(-log_odds))
    return positive + _numerics.weighted_sum(wrong, _numerics.softplus(log_odds))


def _only_one(name: str, answers: Array) -> None:
    if answers.shape[-1] != 1:
        raise InputError(
            f"`{name}` takes one expert, and `experts` has {answers.shape[-1]}. For several, use "
            "`softmax_deferral` or `one_vs_all_deferral`."
        )


def softmax_deferral(
    logits: ArrayLike, labels: ArrayLike, *, experts: ArrayLike, where: ArrayLike | None = None
) -> Array:
    r"""The softmax deferral loss.

    $$
    L(u, y) = -\log s_y - \sum_j e_j \log s_{K + j}
    $$

    Here $s$ is the softmax of all the logits, and $e_j$ is 1 if expert $j$ is right and 0 if not.
    The loss is consistent. Read it with `decisions.best_action`, or take its probabilities from
    `links.softmax_deferral_estimates`.

    Args:
        logits: `[..., K + J]`. Output K + j asks expert j.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        experts: `[..., J]`, each expert's answer: a class, or -1 for none, which counts as wrong.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{softmax_deferral([0.0, 0.0, 0.0], 1, experts=[1]):.4f}")  # 2 log(3)
        2.1972

    References:
        Mozannar and Sontag (2020), at alpha = 1. For several experts, Verma et al. (2023).
    """
    x, answers = _inputs.deferral(logits, labels, experts, where)
    classes, asks = x.logits[..., : -answers.shape[-1]], x.logits[..., -answers.shape[-1] :]
    right, wrong = _right_and_wrong(x, answers)
    # s_y is p_y times the share of all classes together, so the experts need only 1 + J logits.
    # Measured from the best expert's, those that matter stay small and keep their digits.
    origin = jax.lax.stop_gradient(jnp.max(asks, axis=-1, keepdims=True))
    origin = jnp.where(jnp.isinf(origin), 0, origin)
    pooled = jnp.concatenate([-_softmax.log_odds_against(origin, classes), asks - origin], -1)
    weights = jnp.concatenate([(right + wrong)[..., :1], right], axis=-1)
    own = softmax_loss(x._replace(logits=classes))
    return x.finish(own + weighted_softmax_loss(pooled, weights, None))


def one_vs_all_deferral(
    logits: ArrayLike, labels: ArrayLike, *, experts: ArrayLike, where: ArrayLike | None = None
) -> Array:
    r"""K + J binary cross entropies: is each class the label, and is each expert right?

    $$
    L(u, y) = \sum_{k < K} b(u_k, [k = y]) + \sum_j b(u_{K + j}, e_j)
    $$

    Here $b$ is `binary_cross_entropy`, and $e_j$ is 1 if expert $j$ is right and 0 if not. The loss
    is consistent. Read it with `decisions.best_action`, or take its probabilities from
    `links.one_vs_all_deferral_estimates`.

    Args:
        logits: `[..., K + J]`. Output K + j asks expert j.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        experts: `[..., J]`, each expert's answer: a class, or -1 for none, which counts as wrong.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(one_vs_all_deferral([-200.0, 200.0, 30.0], 1, experts=[0]))
        30.0

    References:
        Verma and Nalisnick (2022). For several experts, Verma et al. (2023).
    """
    x, answers = _inputs.deferral(logits, labels, experts, where)
    classes, asks = x.logits[..., : -answers.shape[-1]], x.logits[..., -answers.shape[-1] :]
    if x.is_soft:
        own = _logistic(classes, x.labels, _numerics.sum_of_others(x.labels))
    else:
        against = jnp.where(_softmax.one_hot(x.labels, classes), -classes, classes)
        own = jnp.sum(_numerics.softplus(against), axis=-1)
    return x.finish(own + _logistic(asks, *_right_and_wrong(x, answers)))


def asymmetric_softmax_deferral(
    logits: ArrayLike, labels: ArrayLike, *, experts: ArrayLike, where: ArrayLike | None = None
) -> Array:
    r"""The asymmetric softmax deferral loss, for one expert.

    $$
    \begin{aligned}
    L(u, y) &= -\log p_y + b(t, e) \\
    t &= u_K - \log \sum_{k < K, \, k \ne m} \exp u_k
    \end{aligned}
    $$

    Here $p$ is the softmax of the class logits, $m$ the class with the largest, and $b$ is
    `binary_cross_entropy`. $e$ is 1 if the expert is right and 0 if not. The loss is consistent.
    Read it with `decisions.best_action`. `links.asymmetric_softmax_deferral_estimates` gives
    probabilities that are always valid.

    Args:
        logits: `[..., K + 1]`. The last output asks the expert.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        experts: `[..., 1]`, the expert's answer: a class, or -1 for none, which counts as wrong.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{asymmetric_softmax_deferral([0.0, 0.0, 0.0], 1, experts=[1]):.4f}")  # 2 log(2)
        1.3863

    References:
        Cao et al. (2023).
    """
    x, answers = _inputs.deferral(logits, labels, experts, where)
    _only_one("asymmetric_softmax_deferral", answers)
    classes, ask = x.logits[..., :-1], x.logits[..., -1:]
    leader, rest = _softmax.leader_and_rest(classes)
    if x.is_soft:
        own = softmax_loss(x._replace(logits=classes))
    else:  # The sum over the rest gives -log p_y too, which saves a third of the time.
        top = _softmax.pick_densely(classes, leader)
        behind = jnp.where(x.labels == leader, 0, top - _softmax.pick_densely(classes, x.labels))
        own = behind + _numerics.softplus(-_softmax.log_odds_against(top[..., None], rest)[..., 0])
    log_odds = _softmax.log_odds_against(ask, rest)
    return x.finish(own + _logistic(log_odds, *_right_and_wrong(x, answers)))


def realizable_deferral(
    logits: ArrayLike, labels: ArrayLike, *, experts: ArrayLike, where: ArrayLike | None = None
) -> Array:
    r"""The realizable surrogate, for one expert.

    $$
    L(u, y) = -\log(s_y + e \, s_K)
    $$

    Here $s$ is the softmax of all the logits, and $e$ is 1 if the expert is right and 0 if not.
    Read it with `decisions.best_action`.

    It is made for problems on which the model and the expert together can be always right. On
    others its minimiser can take the wrong action. It gives no probabilities.

    Args:
        logits: `[..., K + 1]`. The last output asks the expert.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        experts: `[..., 1]`, the expert's answer: a class, or -1 for none, which counts as wrong.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{realizable_deferral([0.0, 0.0, 0.0], 1, experts=[1]):.4f}")  # log(3 / 2)
        0.4055

    References:
        Mozannar et al. (2023), at alpha = 1.
    """
    x, answers = _inputs.deferral(logits, labels, experts, where)
    _only_one("realizable_deferral", answers)
    if x.is_soft:
        right = _softmax.one_hot(answers[..., 0], x.labels)
    else:
        right = answers == x.labels[..., None]
    return x.finish(hedged_surprise(x, jnp.where(right, 0, -jnp.inf)))
