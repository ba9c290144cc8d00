"""Rules: all that turns a model's logits into decisions and confidences."""

import abc
import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _numerics, decisions


class Rule(abc.ABC):
    """A small pytree that is called on logits, inside `jit` or outside it."""

    @abc.abstractmethod
    def __call__(self, logits: ArrayLike) -> Array:
        """A class or `REJECT` for each row of logits."""

    @abc.abstractmethod
    def confidence(self, logits: ArrayLike) -> Array:
        """A score for ranking the rows, higher where the rule is readier to answer."""

    def best_class(self, logits: ArrayLike) -> Array:
        """The answer for each row if abstaining were not allowed."""
        return jnp.argmax(_checks.class_scores("logits", logits), axis=-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AugmentedRule(Rule):
    """Reads K + 1 logits by `decisions.augmented_argmax`."""

    def __call__(self, logits: ArrayLike) -> Array:
        return decisions.augmented_argmax(logits)

    def confidence(self, logits: ArrayLike) -> Array:
        return decisions.augmented_confidence(logits)

    def best_class(self, logits: ArrayLike) -> Array:
        return jnp.argmax(_checks.class_scores("logits", logits)[..., :-1], axis=-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CostSensitiveRule(Rule):
    """Reads K logits by `decisions.cost_sensitive`."""

    def __call__(self, logits: ArrayLike) -> Array:
        return decisions.cost_sensitive(logits)

    def confidence(self, logits: ArrayLike) -> Array:
        return decisions.cost_sensitive_confidence(logits)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CostRule(Rule):
    """Reads K logits by Chow's rule on `softmax(logits / temperature)`."""

    cost: float
    temperature: float = 1.0

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        """Decisions at the rule's cost, or at `cost`: one number, or one for each row."""
        return decisions.chow(self.probabilities(logits), cost=self.cost if cost is None else cost)

    def probabilities(self, logits: ArrayLike) -> Array:
        """The temperature-scaled class probabilities."""
        return _numerics.softmax(_checks.class_scores("logits", logits) / self.temperature)

    def confidence(self, logits: ArrayLike) -> Array:
        return jnp.max(self.probabilities(logits), axis=-1)
