"""Rules: all that turns a multi-class model's logits into decisions and confidences."""

import abc
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _numerics, decisions
from jaxreject._errors import InputError

# Finite, so that JSON can hold a threshold, and beyond any real log-odds.
_CERTAIN = float(np.float32(1e30))
ACCEPT_ALL = -_CERTAIN
_SHIFTABLE = _checks.Interval(0, 1, "[)", "At 1, training leaves no trace of the probabilities.")


class Rule(abc.ABC):
    """A small pytree that is called on logits, inside `jit` or outside it."""

    @abc.abstractmethod
    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        """A class or `REJECT` for each row of logits.

        `cost`, one number or one for each row, moves the rule to that cost. A rule that cannot be
        moved refuses it.
        """

    @abc.abstractmethod
    def confidence(self, logits: ArrayLike) -> Array:
        """A score for ranking the rows, higher where the rule is readier to answer."""

    def best_class(self, logits: ArrayLike) -> Array:
        """The answer for each row if abstaining were not allowed."""
        return jnp.argmax(_checks.class_scores("logits", logits), axis=-1)


def _refuse_cost(cost: ArrayLike | None, reason: str) -> None:
    if cost is not None:
        raise InputError(
            f"This rule cannot be moved to another cost: {reason}. Train or calibrate again at "
            "that cost. Models of `ce`, and of `gce` or `defer` at one cost, can be moved."
        )


def shift_reject_logit(
    logits: ArrayLike, *, trained_cost: ArrayLike, cost: ArrayLike, gamma: ArrayLike = 0.7
) -> Array:
    """The K + 1 logits of a GCE or DEFER model, as if it had been trained at another cost.

    This adds `log((1 - cost) / (1 - trained_cost)) / (1 - gamma)` to the reject logit. By Theorem 5
    of Cao et al. (2022) that is exact at the loss's optimum; on a real network, training again
    usually does a little better.

    Args:
        logits: `[..., K + 1]`.
        trained_cost: The cost of training, in [0, 1).
        cost: The new cost, in [0, 1]: one number, or `[...]`.
        gamma: GCE's power, in [0, 1). It is 0 for DEFER.
    """
    u = _checks.class_scores("logits", logits)
    old = _checks.scalar("trained_cost", trained_cost, _SHIFTABLE, u.dtype)
    new = _checks.in_range("cost", _checks.cost_shape(cost, u.shape[:-1]), _checks.COST, u.dtype)
    power = 1 - _checks.scalar("gamma", gamma, _SHIFTABLE, u.dtype)
    return u.at[..., -1].add((jnp.log1p(-new) - jnp.log1p(-old)) / power)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AugmentedRule(Rule):
    """Reads K + 1 logits by `decisions.augmented_argmax`.

    Given the `trained_cost` and `gamma` of a GCE or DEFER model, it takes another `cost=` at the
    call, by `shift_reject_logit`.
    """

    trained_cost: float | None = None
    gamma: float | None = None

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        if self.trained_cost is None or self.gamma is None:
            _refuse_cost(cost, "its training gives no formula for that")
        elif cost is not None:
            logits = shift_reject_logit(
                logits, trained_cost=self.trained_cost, cost=cost, gamma=self.gamma
            )
        return decisions.augmented_argmax(logits)

    def confidence(self, logits: ArrayLike) -> Array:
        return decisions.augmented_confidence(logits)

    def best_class(self, logits: ArrayLike) -> Array:
        return jnp.argmax(_checks.class_scores("logits", logits)[..., :-1], axis=-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CostSensitiveRule(Rule):
    """Reads K logits by `decisions.cost_sensitive`."""

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        _refuse_cost(cost, "a `cs` model has learnt its own")
        return decisions.cost_sensitive(logits)

    def confidence(self, logits: ArrayLike) -> Array:
        return decisions.cost_sensitive_confidence(logits)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CostRule(Rule):
    """Reads K logits by Chow's rule on `softmax(logits / temperature)`.

    With a `cost` of None, each call must bring its own.
    """

    cost: float | None
    temperature: float = 1.0

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        cost = self.cost if cost is None else cost
        if cost is None:
            raise InputError(
                "This rule was fitted with a cost for each example. Give the costs of these rows: "
                "`rule(logits, cost=...)`."
            )
        p = self.probabilities(logits)
        broken = jnp.isnan(p).any(axis=-1, keepdims=True)
        return decisions.chow(jnp.where(broken, 0, p), cost=cost)

    def probabilities(self, logits: ArrayLike) -> Array:
        """The temperature-scaled class probabilities."""
        u = _checks.class_scores("logits", logits)
        return _numerics.softmax(
            u / _checks.scalar("temperature", self.temperature, _checks.POSITIVE, u.dtype)
        )

    def confidence(self, logits: ArrayLike) -> Array:
        return jnp.max(self.probabilities(logits), axis=-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RiskRule(Rule):
    """Reads K logits by a threshold on their confidence, which `fit_risk_rule` certified.

    Attributes:
        threshold: The lowest confidence that is answered. None rejects everything.
        max_risk: The error rate among the answers that was certified.
        delta: The chance that the certificate is wrong.
    """

    threshold: float | None
    max_risk: float
    delta: float

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        _refuse_cost(cost, "it keeps to an error budget")
        accept = self.confidence(logits) >= (jnp.inf if self.threshold is None else self.threshold)
        return jnp.where(accept, self.best_class(logits), decisions.REJECT).astype(jnp.int32)

    def confidence(self, logits: ArrayLike) -> Array:
        """The log-odds of the top softmax probability, which rank on where that rounds to 1."""
        u = _checks.class_scores("logits", logits)
        others = jnp.where(_numerics.one_hot(jnp.argmax(u, axis=-1), u), -jnp.inf, u)
        return jnp.minimum(jnp.max(u, axis=-1) - jax.nn.logsumexp(others, axis=-1), _CERTAIN)
