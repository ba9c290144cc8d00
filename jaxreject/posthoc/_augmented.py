"""The rule of a model with a reject output."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _summary, decisions
from jaxreject.posthoc._rule import Rule, refuse_cost

_SHIFTABLE = _checks.Interval(0, 1, "[)", "At 1, training leaves no trace of the probabilities.")


def shift_reject_logit(
    logits: ArrayLike, *, trained_cost: ArrayLike, cost: ArrayLike, gamma: ArrayLike = 0.7
) -> Array:
    r"""The K + 1 logits of a GCE or DEFER model, as if it had been trained at another cost.

    $$
    u_K' = u_K + \frac{1}{1 - \gamma} \log \frac{1 - c'}{1 - c}
    $$

    Here $u_K$ is the reject logit, $c$ the cost of training and $c'$ the new one. The shift is
    exact at the loss's optimum; on a real network, training again usually does a little better.

    Args:
        logits: `[..., K + 1]`.
        trained_cost: The cost of training, in [0, 1).
        cost: The new cost, in [0, 1]: one number, or `[...]`.
        gamma: GCE's power, in [0, 1). It is 0 for DEFER.

    Examples:
        >>> shifted = shift_reject_logit([1.0, 0.0, 0.9], trained_cost=0.2, cost=0.1)
        >>> print(f"{shifted[-1]:.3f}")  # now above the best class, so the row is rejected
        1.293

    References:
        Cao et al. (2022), Theorem 5.
    """
    u = _checks.class_scores("logits", logits)
    old = _checks.scalar("trained_cost", trained_cost, _SHIFTABLE, u.dtype)
    new = _checks.in_range("cost", _checks.cost_shape(cost, u.shape[:-1]), _checks.COST, u.dtype)
    power = 1 - _checks.scalar("gamma", gamma, _SHIFTABLE, u.dtype)
    shift = jnp.broadcast_to((jnp.log1p(-new) - jnp.log1p(-old)) / power, u.shape[:-1])
    is_reject = _summary.columns(u) == u.shape[-1] - 1
    return u + jnp.where(is_reject, shift[..., None], 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AugmentedRule(Rule):
    """Reads K + 1 logits by `decisions.augmented_argmax`.

    Given the `trained_cost` and `gamma` of a GCE or DEFER model, it takes another `cost=` at the
    call, by `shift_reject_logit`.
    """

    trained_cost: float | None = None
    gamma: float | None = None

    takes_row_costs = False  # The model has learnt them.

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        if self.trained_cost is None or self.gamma is None:
            refuse_cost(cost, "its training gives no formula for that")
        elif cost is not None:
            logits = shift_reject_logit(
                logits, trained_cost=self.trained_cost, cost=cost, gamma=self.gamma
            )
        return decisions.augmented_argmax(logits)

    def confidence(self, logits: ArrayLike) -> Array:
        return decisions.augmented_confidence(logits)

    def best_class(self, logits: ArrayLike) -> Array:
        u = _checks.class_scores("logits", logits)
        return jnp.argmax(decisions.split_outputs(u, u.shape[-1] - 1)[0], axis=-1)

    @property
    def own_cost(self) -> float | None:
        return self.trained_cost

    def without_cost(self) -> Rule:
        return dataclasses.replace(self, trained_cost=None, gamma=None)
