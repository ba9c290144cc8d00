"""The label pair regulariser."""

import chex  # type: ignore[import-untyped]
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _numerics
from jaxreject.losses import _inputs


def _sum_over_pairs(z: Array, positive: Array, negative: Array, *, hard: bool) -> Array:
    """The sum over i != j of positive_i negative_j softplus(z_j - z_i), one i at a time."""
    chex.assert_equal_shape([z, positive, negative])

    def pairs_of(i: Array) -> Array:
        weights = jnp.where(_numerics.one_hot(i, z), 0, negative)
        weights *= _numerics.pick(positive, i)[..., None]
        gaps = z - _numerics.pick(z, i)[..., None]
        gaps = jnp.where((weights == 0) & ~jnp.isfinite(gaps), 0, gaps)
        return jnp.sum(weights * _numerics.softplus(gaps), axis=-1)

    @jax.checkpoint  # Or the gradient would keep all L x L gaps.
    def add(total: Array, i: Array) -> tuple[Array, None]:
        # A soft label of 0 is not skipped, as the sum has a derivative with respect to it.
        needed = _numerics.pick(positive, i).any() if hard else True
        return total + jax.lax.cond(needed, pairs_of, lambda _: jnp.zeros_like(total), i), None

    # With each row's positives first, sparse labels leave nothing to do after a few steps.
    order = jnp.moveaxis(jnp.argsort(positive == 0, axis=-1), -1, 0)
    return jax.lax.scan(add, jnp.zeros_like(z[..., 0]), order)[0]


def label_pair_regularizer(
    logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    """A logistic loss on ranking each example's positive labels above its negative ones.

    With z the log-odds and L labels, it is `2 / (L (L - 1))` times the sum over i != j of
    `y_i (1 - y_j) softplus(z_j - z_i)`. It assumes that the labels are independent given the input,
    and can bias the probabilities otherwise. Memory is linear in L.

    Args:
        logits: `[..., L]`, **log-odds after the link**: for SPA, `links.spa_log_odds(scores)`.
        labels: The same shape: booleans, or numbers in [0, 1]. Booleans and integers are far
            faster where few labels are positive.
        where: `[...]` to mask examples, or `[..., L]` to leave out single labels' pairs.

    Returns:
        `[...]`, one value for each example.

    Examples:
        >>> print(label_pair_regularizer([0.0, 50.0], [1, 0]))
        50.0

    References:
        After Cheng and Vasconcelos (2024). This form was not checked against their main text.
    """
    z = _checks.class_scores("logits", logits, least=1)
    mask = _inputs.checked_mask(where, z.shape[:-1], z.shape)
    if mask is not None and mask.shape != z.shape:
        mask = mask[..., None].repeat(z.shape[-1], axis=-1)
    x = _inputs.binary(z, labels, mask)
    negative = 1 - x.labels if mask is None else jnp.where(mask, 1 - x.labels, 0)
    hard = not jnp.issubdtype(_checks.as_array(labels).dtype, jnp.floating)
    total = _sum_over_pairs(x.logits, x.labels, negative, hard=hard)
    num_pairs = max(z.shape[-1] * (z.shape[-1] - 1) // 2, 1)
    return _checks.spoiled_by(total / float(num_pairs), valid=x.valid.all(axis=-1))
