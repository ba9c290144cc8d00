"""Losses that teach a model when to ask an expert.

Notation: u is a row of K + J logits, the classes and then the experts, and y is its label. s is the
softmax of all of them, and p that of the K classes. e_j is 1 if expert j answered y, and 0 if not.
An expert who was not asked says nothing about their accuracy, so their output gets no gradient.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _numerics, _softmax
from jaxreject._errors import InputError
from jaxreject.losses import _inputs
from jaxreject.losses._gamblers import gamblers_loss
from jaxreject.losses._weighted_softmax import weighted_softmax_loss


def _logistic(log_odds: Array, right: Array, wrong: Array) -> Array:
    """Binary cross entropies, summed over the last axis."""
    positive = _numerics.weighted_sum(right, _numerics.softplus(-log_odds))
    return positive + _numerics.weighted_sum(wrong, _numerics.softplus(log_odds))


def _weights_if_wrong(x: _inputs.Inputs, e: _inputs.Experts) -> Array:
    """Soft labels as wide as the logits, with 0 at the one expert's answer. NaN stays."""
    weights = x.padded_weights()
    return jnp.where(_softmax.one_hot(e.answers[..., 0], weights), 0 * weights, weights)


def _only_one(name: str, answers: Array) -> None:
    if answers.shape[-1] != 1:
        raise InputError(
            f"`{name}` takes one expert, and `experts` has {answers.shape[-1]}. For several, use "
            "`softmax_deferral` or `one_vs_all_deferral`."
        )


def softmax_deferral(
    logits: ArrayLike, labels: ArrayLike, *, experts: ArrayLike, where: ArrayLike | None = None
) -> Array:
    r"""The softmax surrogate for learning to defer to one or more experts.

    $$
    L(u, y) = -\log s_y - \sum_j e_j \log s_{K + j}
    $$

    Here $s$ is the softmax of the logits of the classes and of the experts who were asked, and
    $e_j$ is 1 if expert $j$ is right and 0 if not. The loss is consistent. Decide with
    `decisions.best_action`, or take its probabilities from `links.softmax_deferral_estimates`.

    Args:
        logits: `[..., K + J]`. Output K + j defers to expert j.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        experts: `[..., J]`, each expert's prediction: a class, or -1 if they were not asked.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{softmax_deferral([0.0, 0.0, 0.0], 1, experts=[1]):.4f}")  # 2 log(3)
        2.1972

    References:
        Mozannar and Sontag (2020), at alpha = 1. For several experts, Verma et al. (2023).
    """
    x, e = _inputs.deferral(logits, labels, experts, where)
    present = jnp.where(x.widened(~e.asked, at_end=True), -jnp.inf, x.logits)
    if x.is_soft:
        return x.finish(weighted_softmax_loss(present, x.padded_weights(e.right), None))
    row, label = _softmax.summarise(present), _softmax.pick(x.logits, x.labels)
    own = _softmax.class_cross_entropy(present, x.labels, label, row)
    log_s = _softmax.log_odds_against(_softmax.last(x.logits, e.asked.shape[-1]), present, row)
    return x.finish(own - _numerics.weighted_sum(e.right, log_s))


def one_vs_all_deferral(
    logits: ArrayLike, labels: ArrayLike, *, experts: ArrayLike, where: ArrayLike | None = None
) -> Array:
    r"""The one-vs-all surrogate for learning to defer: a sum of K + J binary cross entropies.

    $$
    L(u, y) = \sum_{k < K} b(u_k, [k = y]) + \sum_j b(u_{K + j}, e_j)
    $$

    Here $b$ is `binary_cross_entropy`, and $e_j$ is 1 if expert $j$ is right and 0 if not. An
    expert who was not asked has no term. The loss is consistent. Decide with
    `decisions.best_action`, or take its probabilities from `links.one_vs_all_deferral_estimates`.

    Args:
        logits: `[..., K + J]`. Output K + j defers to expert j.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        experts: `[..., J]`, each expert's prediction: a class, or -1 if they were not asked.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(one_vs_all_deferral([-200.0, 200.0, 30.0], 1, experts=[0]))
        30.0

    References:
        Verma and Nalisnick (2022). For several experts, Verma et al. (2023).
    """
    x, e = _inputs.deferral(logits, labels, experts, where)
    count = e.answers.shape[-1]
    classes, asks = _softmax.without_last(x.logits, count), _softmax.last(x.logits, count)
    if x.is_soft:
        others = _numerics.sum_of_others(x.labels)
        own = _logistic(classes, x.padded_weights(), x.widened(others, at_end=False))
        wrong = _softmax.take(others, e.answers)
    else:
        against = jnp.where(_softmax.one_hot(x.labels, classes), -classes, classes)
        own, wrong = jnp.sum(_numerics.softplus(against), axis=-1), 1 - e.right
    return x.finish(own + _logistic(asks, e.right, jnp.where(e.asked, wrong, 0)))


def asymmetric_softmax_deferral(
    logits: ArrayLike, labels: ArrayLike, *, experts: ArrayLike, where: ArrayLike | None = None
) -> Array:
    r"""The asymmetric softmax surrogate for learning to defer to one expert.

    $$
    \begin{aligned}
    L(u, y) &= -\log p_y + b(t, e) \\
    t &= u_K - \log \sum_{k < K, \, k \ne m} \exp u_k
    \end{aligned}
    $$

    Here $p$ is the softmax of the class logits, $m$ the class with the largest, and $b$ is
    `binary_cross_entropy`. $e$ is 1 if the expert is right and 0 if not. If the expert was not
    asked, that term is left out. The loss is consistent. Decide with `decisions.best_action`.
    `links.asymmetric_softmax_deferral_estimates` gives probabilities that are always valid.

    Args:
        logits: `[..., K + 1]`. The last output defers to the expert.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        experts: `[..., 1]`, the expert's prediction: a class, or -1 if they were not asked.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{asymmetric_softmax_deferral([0.0, 0.0, 0.0], 1, experts=[1]):.4f}")  # 2 log(2)
        1.3863

    References:
        Cao et al. (2023).
    """
    x, e = _inputs.deferral(logits, labels, experts, where)
    _only_one("asymmetric_softmax_deferral", e.answers)
    classes, ask = _softmax.without_last(x.logits, 1), _softmax.last(x.logits, 1)
    argmax, runner_up = _softmax.argmax_and_runner_up(classes)
    rest = _softmax.without(classes, argmax)
    if x.is_soft:
        own = weighted_softmax_loss(classes, x.padded_weights(), None)
        wrong = jnp.sum(_weights_if_wrong(x, e), axis=-1, keepdims=True)
    else:  # The sum over the rest gives -log p_y too, which saves a pass.
        top = _softmax.pick(x.logits, argmax)
        behind = jnp.where(x.labels == argmax, 0, top - _softmax.pick(x.logits, x.labels))
        lead = _softmax.log_odds_against(top[..., None], rest, runner_up)[..., 0]
        own, wrong = behind + _numerics.softplus(-lead), 1 - e.right
    log_odds = _softmax.log_odds_against(ask, rest, runner_up)
    return x.finish(own + _logistic(log_odds, e.right, jnp.where(e.asked, wrong, 0)))


def realizable_deferral(
    logits: ArrayLike, labels: ArrayLike, *, experts: ArrayLike, where: ArrayLike | None = None
) -> Array:
    r"""The realizable surrogate for learning to defer to one expert.

    $$
    L(u, y) = -\log(s_y + e \, s_K)
    $$

    Here $s$ is the softmax of all the logits, and $e$ is 1 if the expert is right and 0 if not. An
    example on which the expert was not asked adds 0. Decide with `decisions.best_action`.

    It is designed for problems on which the model and the expert together can always be right. On
    other problems its minimiser can take the wrong action. It does not estimate probabilities.

    Args:
        logits: `[..., K + 1]`. The last output defers to the expert.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        experts: `[..., 1]`, the expert's prediction: a class, or -1 if they were not asked.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> print(f"{realizable_deferral([0.0, 0.0, 0.0], 1, experts=[1]):.4f}")  # log(3 / 2)
        0.4055

    References:
        Mozannar et al. (2023), at alpha = 1.
    """
    x, e = _inputs.deferral(logits, labels, experts, where)
    _only_one("realizable_deferral", e.answers)
    if x.is_soft:  # Every label but the expert's answer pays cross entropy.
        if_right = gamblers_loss(x.logits, e.answers[..., 0], jnp.zeros_like(e.right))
        values = weighted_softmax_loss(x.logits, _weights_if_wrong(x, e), None)
        values += _numerics.weighted(e.right[..., 0], if_right)
    else:
        values = gamblers_loss(x.logits, x.labels, jnp.where(e.right == 1, 0, -jnp.inf))
    return x.finish(_numerics.weighted(e.asked[..., 0].astype(values.dtype), values))
