"""The distribution and the bounds of Cao et al. (2022), as formulas."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import ArrayLike as HostArrayLike

from jaxreject import _checks
from jaxreject.verify._calling import Floats

_CONFIDENCE = _checks.Interval(0, 1, "()", "It is the chance that the bound fails: try 0.05.")


def _checked(name: str, value: HostArrayLike, interval: _checks.Interval) -> Floats:
    interval.check(name, value)
    return np.asarray(value, np.float64)


def _number(name: str, value: float, interval: _checks.Interval) -> Floats:
    _checks.shape(name, np.asarray(value), (), meaning="one number")
    return _checked(name, value, interval)


def self_augmented(probabilities: ArrayLike, *, cost: ArrayLike) -> Array:
    r"""The posterior of the self-augmented distribution.

    $$
    q = \frac{(p, \, 1 - c)}{2 - c}
    $$

    Ordinary classification on it is classification with rejection on the original.

    Args:
        probabilities: `[..., K]`, the class posterior.
        cost: In [0, 1]. One number, or `[...]` for a cost for each example.

    Returns:
        `[..., K + 1]`. The last is the probability of the reject class.

    Examples:
        >>> print([f"{q:.1f}" for q in self_augmented([0.75, 0.25], cost=0.75)])
        ['0.6', '0.2', '0.2']

    References:
        Cao et al. (2022), Definition 4.
    """
    p = _checks.class_scores("probabilities", _checks.probabilities(probabilities))
    cost = _checks.in_range("cost", _checks.cost_shape(cost, p.shape[:-1]), _checks.COST, p.dtype)
    cost = jnp.broadcast_to(cost, p.shape[:-1])[..., None]
    return jnp.concatenate([p, 1 - cost], axis=-1) / (2 - cost)


def gce_regret_bound(
    excess: HostArrayLike, *, num_classes: int, cost: float, gamma: float = 0.7, tight: bool = False
) -> Floats:
    r"""The most 0-1-c regret that a model can have at a given excess risk of the GCE surrogate.

    $$
    \text{regret} \le \sqrt{(2 - c) \, C \cdot \text{excess}}
    $$

    That is for $\gamma < 1$. At $\gamma = 1$ the bound is $(K + 1) \cdot \text{excess}$. The
    paper's constant is very loose:

    $$
    C = \frac{2}{1 - \gamma} \, (K + 1)^{2 \gamma / (1 - \gamma) + \gamma + \gamma^2}.
    $$

    With `tight`, $C = 2^{1 + \gamma} / (1 + \gamma)$, which is at most 2 for any number of classes.
    The theory page has the proof. It holds for `losses.tied_surrogate` too.

    Args:
        excess: Any shape: the mean of `losses.rejection_surrogate`, less the least possible.
        num_classes: The base's number of outputs, K + 1.
        cost: In [0, 1].
        gamma: In [0, 1].
        tight: Use the constant that is free of K, and not the paper's.

    Examples:
        >>> print(f"{gce_regret_bound(1e-4, num_classes=3, cost=0.2):.3f}")
        0.864
        >>> print(f"{gce_regret_bound(1e-4, num_classes=3, cost=0.2, tight=True):.3f}")
        0.019

    References:
        Cao et al. (2022), Appendix E and, for gamma = 1, Corollary 2.
    """
    _checks.count("num_classes", num_classes, least=2)
    excess = _checked("excess", excess, _checks.NON_NEGATIVE)
    c, g = _number("cost", cost, _checks.COST), _number("gamma", gamma, _checks.UNIT)
    if tight:
        bound = np.sqrt((2 - c) * 2 ** (1 + g) / (1 + g) * excess)
        return np.minimum(bound, num_classes * excess) if g == 1 else bound
    if g == 1:
        return num_classes * excess
    log_constant = np.log(2 / (1 - g)) + (2 * g / (1 - g) + g + g**2) * np.log(num_classes)
    with np.errstate(divide="ignore", over="ignore"):  # C overflows as gamma nears 1.
        return np.exp((np.log((2 - c) * excess) + log_constant) / 2)


def estimation_bound(
    rademacher: HostArrayLike,
    *,
    num_examples: int,
    lipschitz: float,
    loss_bound: float,
    cost: float,
    delta: float = 0.05,
) -> float:
    r"""How far the empirical minimiser's surrogate risk can be above the best in its class.

    With probability $1 - \delta$ over $n$ training examples, it is at most

    $$
    (2 - c) \Bigl( 4 \sqrt{2} \, \lambda \sum_k \mathfrak{R}_k
        + M \sqrt{\frac{2 \log(2 / \delta)}{n}} \Bigr).
    $$

    Here $\mathfrak{R}$ is `rademacher`, $\lambda$ is `lipschitz` and $M$ is `loss_bound`.

    Args:
        rademacher: `[K + 1]`, the Rademacher complexity of each output's class of functions.
        num_examples: The size of the training set.
        lipschitz: The base's Lipschitz constant in its logits. GCE's is at most sqrt(2).
        loss_bound: The base's largest value. GCE's is 1 / gamma.
        cost: In [0, 1].
        delta: In (0, 1).

    Examples:
        >>> bound = estimation_bound(
        ...     [0.001] * 3, num_examples=10**6, lipschitz=1, loss_bound=1, cost=0.2
        ... )
        >>> print(f"{bound:.4f}")
        0.0354

    References:
        Cao et al. (2022), Theorem 3.
    """
    complexities = _checked("rademacher", rademacher, _checks.NON_NEGATIVE)
    outputs = (max(complexities.size, 2),)
    _checks.shape("rademacher", complexities, outputs, meaning="one for each output")
    _checks.count("num_examples", num_examples)
    capacity = 4 * np.sqrt(2) * _number("lipschitz", lipschitz, _checks.NON_NEGATIVE)
    chance = np.sqrt(2 * np.log(2 / _number("delta", delta, _CONFIDENCE)) / num_examples)
    chance *= _number("loss_bound", loss_bound, _checks.NON_NEGATIVE)
    return float(
        (2 - _number("cost", cost, _checks.COST)) * (capacity * complexities.sum() + chance)
    )
