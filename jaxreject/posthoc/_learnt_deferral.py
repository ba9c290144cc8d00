"""The rule of a model that a deferral loss has trained."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, decisions, links
from jaxreject._errors import check_choice
from jaxreject.posthoc._deferral import Deferring
from jaxreject.posthoc._goal import Goal
from jaxreject.posthoc._rule import Rule, refuse_cost

_ESTIMATES: dict[str, Callable[..., tuple[Array, Array]]] = {
    "softmax": links.softmax_deferral_estimates,
    "one_vs_all": links.one_vs_all_deferral_estimates,
    "asymmetric_softmax": lambda u, num_experts: links.asymmetric_softmax_deferral_estimates(u),
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LearntDeferralRule(Rule):
    """Reads K + J logits, and gives a class or K + j for expert j.

    With no fee it takes the largest. With one, it defers where the expert's estimated chance of
    being right, less the fee, is at least the best class's.

    Attributes:
        estimates: Whose estimates to read: `softmax`, `one_vs_all` or `asymmetric_softmax`. With
            None there are none, and no fee can be charged.
        num_experts: J.
        fee: The price of asking an expert, where a mistake costs 1.
    """

    estimates: str | None = dataclasses.field(default=None, metadata={"static": True})
    num_experts: int = dataclasses.field(default=1, metadata={"static": True})
    fee: float = 0.0

    takes_row_costs = False

    def __post_init__(self) -> None:
        if self.estimates is not None:
            check_choice("`estimates`", self.estimates, _ESTIMATES)

    def _split(self, logits: ArrayLike) -> tuple[Array, Array]:
        u = _checks.class_scores("logits", logits, least=2 + self.num_experts)
        return decisions.split_outputs(u, u.shape[-1] - self.num_experts)

    def _chances(self, logits: ArrayLike) -> tuple[Array, Array]:
        """The best class's and the best expert's."""
        p, rho = _ESTIMATES[str(self.estimates)](logits, num_experts=self.num_experts)
        return jnp.max(p, axis=-1), jnp.minimum(jnp.max(rho, axis=-1), 1)

    def confidence(self, logits: ArrayLike) -> Array:
        classes, experts = self._split(logits)
        lead = jnp.max(classes, axis=-1) - jnp.max(experts, axis=-1)
        if self.estimates is None:
            return lead
        own, theirs = self._chances(logits)
        # The logits still tell the two apart where both estimates round to 1.
        return jnp.where(self.fee == 0, lead, own - theirs + self.fee)

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        refuse_cost(cost, "it defers at a fee")
        expert = decisions.best_action(self._split(logits)[1])
        answers = self.confidence(logits) > 0
        return jnp.where(answers, self.best_class(logits), expert).astype(jnp.int32)

    def best_class(self, logits: ArrayLike) -> Array:
        return jnp.argmax(self._split(logits)[0], axis=-1)

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        return {} if self.estimates is None else {"link": self._chances(logits)[0]}

    def _own_goal(self) -> Goal:
        return Deferring(fee=float(self.fee))
