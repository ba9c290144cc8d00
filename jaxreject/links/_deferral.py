"""What a deferral loss's K + J logits say of the classes, p, and of each expert's accuracy, rho."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _meshes, _numerics, _softmax


def _classes_and_experts(logits: ArrayLike, num_experts: int) -> tuple[Array, Array]:
    _checks.count("num_experts", num_experts)
    logits = _checks.deferral_scores(logits, num_experts)
    keep = logits.ndim - 1
    classes = _meshes.auto_sharded(lambda u: u[..., :-num_experts], logits, keep=keep)
    return classes, _softmax.last(logits, num_experts)


def softmax_deferral_estimates(logits: ArrayLike, *, num_experts: int = 1) -> tuple[Array, Array]:
    r"""`(p, rho)` for `losses.softmax_deferral`, shaped `[..., K]` and `[..., J]`.

    $$
    \rho_j = \frac{\exp u_{K + j}}{\sum_{k < K} \exp u_k}
    $$

    $p$ is the softmax of the class logits. **An expert's estimate can exceed 1** away from the
    loss's minimiser. It is not clipped, so that the largest estimate is always that of the largest
    logit.

    Examples:
        >>> print(*softmax_deferral_estimates([0.0, 0.0, 0.0]))
        [0.5 0.5] [0.5]

    References:
        Verma et al. (2023).
    """
    classes, experts = _classes_and_experts(logits, num_experts)
    log_odds = _softmax.log_odds_against(experts, classes, _softmax.summarise(classes))
    return _softmax.softmax(classes), jnp.exp(log_odds)


def one_vs_all_deferral_estimates(
    logits: ArrayLike, *, num_experts: int = 1
) -> tuple[Array, Array]:
    r"""`(p, rho)` for `losses.one_vs_all_deferral`, shaped `[..., K]` and `[..., J]`.

    $$
    p_k = \sigma(u_k), \qquad \rho_j = \sigma(u_{K + j})
    $$

    **The class probabilities need not sum to 1** away from the loss's minimiser.

    Examples:
        >>> print(*one_vs_all_deferral_estimates([0.0, 0.0, 50.0]))
        [0.5 0.5] [1.]

    References:
        Verma and Nalisnick (2022).
    """
    classes, experts = _classes_and_experts(logits, num_experts)
    return _numerics.sigmoid(classes), _numerics.sigmoid(experts)


def asymmetric_softmax_deferral_estimates(logits: ArrayLike) -> tuple[Array, Array]:
    r"""`(p, rho)` for `losses.asymmetric_softmax_deferral`, shaped `[..., K]` and `[..., 1]`.

    $$
    \rho = \frac{\exp u_K}{\exp u_K + \sum_{k < K, \, k \ne m} \exp u_k}
    $$

    $p$ is the softmax of the class logits, and $m$ the class with the largest. At any logits $p$
    sums to 1 and $\rho$ is in [0, 1].

    Examples:
        >>> print(*asymmetric_softmax_deferral_estimates([200.0, 0.0, 0.0]))
        [1. 0.] [0.5]

    References:
        Cao et al. (2023).
    """
    classes, expert = _classes_and_experts(logits, 1)
    leader, runner_up = _softmax.argmax_and_runner_up(classes)
    log_odds = _softmax.log_odds_against(expert, _softmax.without(classes, leader), runner_up)
    return _softmax.softmax(classes), _numerics.sigmoid(log_odds)
