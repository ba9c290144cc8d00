"""What the rules share that answer the rows whose confidence reaches a threshold."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, _softmax, decisions
from jaxreject.posthoc._blocks import first_largest, in_blocks, in_pieces
from jaxreject.posthoc._calibration import CalibratedRule, Choice, can_fit_bias, fit_calibration
from jaxreject.posthoc._rule import OPTIONAL

# Beyond any real confidence or surprise, and finite, so that JSON can hold a threshold.
FAR = float(np.float32(1e30))
# A pilot with fewer rows chooses no calibration, and one with fewer errors no ranking.
LEAST_PILOT, _LEAST_ERRORS = 50, 10
_TEMPERATURE_ROWS = 200
_P_NORMS = (2.0, 3.0, 4.0, 6.0)
_CLEAR = 2.0  # Standard errors


def split(num_rows: int, size: int) -> list[NDArray[Any]]:
    """`size` pilot rows, which may choose anything, and the others, which set the threshold."""
    return np.split(np.random.default_rng(0).permutation(num_rows), [size])


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ScaledRule(CalibratedRule):
    """A rule that reads `logits / temperature + bias`, and that no cost moves."""

    temperature: float = dataclasses.field(default=1.0, metadata=OPTIONAL)
    bias: ArrayLike | None = dataclasses.field(default=None, metadata=OPTIONAL)

    takes_row_costs = False

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        readings = self._calibration.readings(logits)
        is_plain = self.bias is None and self.temperature == 1
        return {"softmax": readings["softmax"]} if is_plain else readings

    def _calibrated(self, scores: NDArray[Any], classes: NDArray[Any], choice: Choice) -> Self:
        """The rule with the calibration of these pilot rows."""
        if len(classes) < LEAST_PILOT:
            return self
        if not can_fit_bias(scores):  # A temperature needs few rows.
            scores, classes = scores[:_TEMPERATURE_ROWS], classes[:_TEMPERATURE_ROWS]
        fitted = fit_calibration(scores, classes, choice, monotone=False)
        return dataclasses.replace(self, temperature=fitted.temperature, bias=fitted.bias)


@jax.jit
def _rank(rule: "RankedRule", logits: Array) -> tuple[Array, Array]:
    return rule.confidence(logits), rule.best_class(logits)


def _aurc_terms(confidence: NDArray[Any], wrong: NDArray[Any]) -> NDArray[Any]:
    """Their mean is nearly the AURC: an error adds minus the log of the coverage at its rank."""
    ranked = np.sort(confidence)
    below = sum(np.searchsorted(ranked, confidence, side) for side in ("left", "right")) / 2
    return wrong * -np.log1p(-below / len(ranked))


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RankedRule(ScaledRule):
    """It ranks by `decisions.p_norm_confidence` if it has a `p_norm`, and else by the softmax."""

    p_norm: float | None = dataclasses.field(default=None, metadata=OPTIONAL)

    def confidence(self, logits: ArrayLike) -> Array:
        """The log-odds of the top probability, which rank on where that rounds to 1.

        With a `p_norm` it is `decisions.p_norm_confidence`.
        """
        u = self._calibration.logits(logits)
        if self.p_norm is not None:
            return decisions.p_norm_confidence(u, p=self.p_norm)
        others = _softmax.without(u, first_largest(u))
        return jnp.minimum(jnp.max(u, axis=-1) - jax.nn.logsumexp(others, axis=-1), FAR)

    def best_class(self, logits: ArrayLike) -> Array:
        return first_largest(self._calibration.logits(logits))

    def _answers(self, logits: ArrayLike, threshold: Callable[[Array], ArrayLike]) -> Array:
        """The best class, where the confidence reaches the `threshold` of that class."""

        def decide(u: Array) -> Array:
            best = self.best_class(u)
            return jnp.where(self.confidence(u) >= threshold(best), best, decisions.REJECT)

        return in_blocks(decide, _checks.class_scores("logits", logits)).astype(jnp.int32)

    def _ranked(self, scores: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each row's confidence and best class."""
        return in_pieces(functools.partial(_rank, self), scores)

    def _chosen_on(self, scores: NDArray[Any], classes: NDArray[Any], choice: Choice) -> Self:
        """The rule with the ranking that these pilot rows favour."""
        errors = np.sum(scores.argmax(axis=1) != classes)
        if choice == "none" or len(classes) < LEAST_PILOT or errors < _LEAST_ERRORS:
            return self

        @functools.cache
        def terms(rule: Self) -> NDArray[Any]:
            confidence, best = rule._ranked(scores)
            return _aurc_terms(confidence, best != classes)

        softmax = min(self, self._calibrated(scores, classes, choice), key=lambda r: terms(r).sum())
        if scores.shape[1] == 2 or choice != "auto":  # Two centred logits have only one shape.
            return softmax
        normed = (dataclasses.replace(softmax, p_norm=p) for p in _P_NORMS)
        rival = min(normed, key=lambda rule: terms(rule).sum())
        gains = terms(softmax) - terms(rival)
        return rival if gains.mean() > _CLEAR * gains.std() / np.sqrt(len(gains)) else softmax
