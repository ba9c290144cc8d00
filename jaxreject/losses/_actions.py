"""One surrogate for any costs."""

from collections.abc import Callable

from jax import Array
from jax.typing import ArrayLike

from jaxreject.losses import _inputs
from jaxreject.losses._multiclass import generalized_cross_entropy
from jaxreject.losses._soft_labels import under_weights


def action_surrogate(
    logits: ArrayLike,
    costs: ArrayLike,
    *,
    base: Callable[[Array, Array], Array] = generalized_cross_entropy,
    where: ArrayLike | None = None,
) -> Array:
    r"""A loss that learns the cheapest action, for any costs.

    $$
    L(u, C) = \sum_a \bigl(\max_b C_b - C_a\bigr) \, \ell(u, a)
    $$

    Here $C_a$ is the cost of action $a$ on this example, and $\ell$ is `base`. Give the model one
    output for each action, and read it with `decisions.best_action`. Minimising this loss minimises
    the expected cost when `base` is consistent for ordinary classification. With `costs.rejection`
    it is `rejection_surrogate`.

    Args:
        logits: `[..., A]`.
        costs: `[..., A]`, what each action would cost on each example: `table[labels]`, or
            `costs.deferral(...)`. Finite, of any sign. The loss scales with them.
        base: Any `base(logits, labels)` from `[N, A]` and integers `[N]` to `[N]`. One that is not
            ours or a `functools.partial` of ours runs once for each action.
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
