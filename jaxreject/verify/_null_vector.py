"""Lemma A.3 for K classes: the posterior at which given scores minimise the risk.

Notation: G is the matrix whose row y is the gradient of loss(u, y) in the scores u. Where u is
best for the posterior p, the risk's gradient `p @ G` is 0, so p is G's null vector. Each output
gives one equation.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject import _checks
from jaxreject.verify._calling import Floats, Loss
from jaxreject.verify._multiclass import at_every_label

_PASSES = 3


def losses_and_gradients(loss: Loss, num_classes: int, scores: Array) -> tuple[Array, Array]:
    """From scores `[N, outputs]`, the losses `[N, K]` and G `[N, K, outputs]`."""
    logits = jnp.repeat(scores[:, None], num_classes, axis=1)
    values, pull_back = jax.vjp(functools.partial(at_every_label, "loss", loss), logits)
    return values, pull_back(jnp.ones_like(values))[0]


def nudge(width: int) -> Floats:
    """A step to nearby scores. It is uneven, so that no symmetry of a loss undoes it."""
    return 0.1 * np.cos(2.4 * np.arange(width) + 1)


def equation_sizes(gradients: Any, nudged: Any, weights: Any) -> Any:
    """The unit of each output's equation, which may be 1e-30 of another's.

    It is the size of its terms under a posterior, so a rare class is fitted to a relative error.
    The gradients nearby count too, since a reject output's are all 0 at the best scores.
    """
    xp = gradients.__array_namespace__()
    terms = (weights[..., None] + 1e-3) * xp.maximum(abs(gradients), abs(nudged))
    sizes = terms.sum(axis=-2, keepdims=True)
    return xp.where(sizes > 0, sizes, 1)


def centred(equations: Any) -> Any:
    """The equations' response to a change of posterior, which sums to 0."""
    return equations - equations.mean(axis=-2, keepdims=True)


def least_loss(values: Any) -> Any:
    """The posterior that is sure of the label of least loss."""
    labels = values.__array_namespace__().arange(values.shape[-1])
    return (labels[None] == values.argmin(axis=-1)[:, None]).astype(values.dtype)


def null_vector(equations: Any, start: Any) -> Any:
    """The p that sums to 1 with the least `p @ equations`, in NumPy or in JAX.

    Of several, as where far-out gradients underflow, it is the nearest to `start`.
    """
    xp = equations.__array_namespace__()
    left = (start[..., None] * equations).sum(axis=-2)
    inverse = xp.linalg.pinv(centred(equations), rtol=32 * xp.finfo(equations.dtype).eps)
    step = (left[..., None] * inverse).sum(axis=-2)
    return start - (step - step.mean(axis=-1, keepdims=True))


def recovered_posterior(loss: Loss, num_classes: int, width: int, logits: Array) -> Array:
    """The posteriors `[..., K]` for logits `[..., width]`."""
    _checks.shape("logits", logits, (*logits.shape[:-1], width), meaning="one for each output")
    scores = logits.reshape(-1, width)
    both = jnp.concatenate([scores, scores + nudge(width).astype(scores.dtype)[None]])
    values, gradients = losses_and_gradients(loss, num_classes, both)
    gradients, nudged = jnp.split(gradients, 2)

    def refine(_: Array, last: tuple[Array, Array]) -> tuple[Array, Array]:
        """Weighs the equations by the posterior of the last pass."""
        start, weights = last
        p = null_vector(gradients / equation_sizes(gradients, nudged, weights), start).clip(0)
        p /= p.sum(axis=-1, keepdims=True)
        return p, p

    start = least_loss(values[: len(scores)])
    with jax.default_matmul_precision("highest"):
        p, _ = jax.lax.fori_loop(0, _PASSES, refine, (start, jnp.ones_like(start)))
    return p.reshape(*logits.shape[:-1], num_classes)
