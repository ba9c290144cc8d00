"""The rule of a model that the cost-sensitive loss has trained."""

import dataclasses

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxreject import decisions
from jaxreject.posthoc._rule import Rule, refuse_cost


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CostSensitiveRule(Rule):
    """Reads K logits by `decisions.cost_sensitive`."""

    takes_row_costs = False  # The model has learnt them.

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        refuse_cost(cost, "a `cs` model has learnt its own")
        return decisions.cost_sensitive(logits)

    def confidence(self, logits: ArrayLike) -> Array:
        return decisions.cost_sensitive_confidence(logits)
