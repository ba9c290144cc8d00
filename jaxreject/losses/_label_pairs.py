"""The label pair regulariser."""

import functools

import chex  # type: ignore[import-untyped]
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks, _meshes, _numerics, _softmax, _summary
from jaxreject.losses import _inputs
from jaxreject.losses._fast_gradient import with_gradient


def _pairs_of(i: Array, z: Array, positive: Array, negative: Array) -> _numerics.Pair:
    """For each row's label i and every j: the pair's weight, and z_j - z_i."""
    weights = jnp.where(_softmax.one_hot(i, z), 0, negative)
    weights *= _softmax.pick(positive, i)[..., None]
    gaps = z - _softmax.pick(z, i)[..., None]
    return weights, jnp.where((weights == 0) & ~jnp.isfinite(gaps), 0, gaps)


def _sum_over_pairs(z: Array, positive: Array, negative: Array, *, hard: bool) -> Array:
    """The sum over i != j of positive_i negative_j softplus(z_j - z_i), one i at a time."""
    chex.assert_equal_shape([z, positive, negative])

    def sum_at(i: Array) -> Array:
        weights, gaps = _pairs_of(i, z, positive, negative)
        return jnp.sum(weights * _numerics.softplus(gaps), axis=-1)

    @jax.checkpoint  # Or the gradient would keep all L x L gaps.
    def add(total: Array, i: Array) -> tuple[Array, None]:
        # A soft label of 0 is not skipped, as the sum has a derivative with respect to it.
        needed = _softmax.pick(positive, i).any() if hard else True
        return total + jax.lax.cond(needed, sum_at, lambda _: jnp.zeros_like(total), i), None

    # With each row's positives first, sparse labels leave nothing to do after a few steps.
    order = _meshes.auto_sharded(jnp.argsort, positive == 0, keep=z.ndim - 1)
    return jax.lax.scan(add, jnp.zeros_like(z.sum(axis=-1)), jnp.moveaxis(order, -1, 0))[0]


def _value_and_slopes(z: Array, positive: Array, negative: Array) -> _numerics.Pair:
    """`_sum_over_pairs` and its gradient by z, in as many steps as a row has positives."""
    size = z.shape[-1]
    places = jnp.where(positive == 0, size, _summary.columns(z))

    def add(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        i, total, slopes = state
        # A row that has run out of positives has no weight left.
        weights, gaps = _pairs_of(i, z, jnp.where(i[..., None] < size, positive, 0), negative)
        total += jnp.sum(weights * _numerics.softplus(gaps), axis=-1)
        pulls = weights * _numerics.sigmoid(gaps)
        slopes += jnp.where(_softmax.one_hot(i, z), -pulls.sum(axis=-1, keepdims=True), pulls)
        return jnp.where(places > i[..., None], places, size).min(axis=-1), total, slopes

    start = places.min(axis=-1), jnp.zeros_like(z.sum(axis=-1)), jnp.zeros_like(z)
    return jax.lax.while_loop(lambda state: (state[0] < size).any(), add, start)[1:]


_BY_HARDNESS = {
    hard: with_gradient(functools.partial(_sum_over_pairs, hard=hard), _value_and_slopes)
    for hard in (False, True)
}


def label_pair_regularizer(
    logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    r"""A logistic loss on ranking each example's positive labels above its negative ones.

    $$
    \frac{2}{L (L - 1)} \sum_{i \ne j} y_i (1 - y_j) \log\bigl(1 + e^{z_j - z_i}\bigr)
    $$

    Here $z$ holds the log-odds of the $L$ labels. It assumes that the labels are independent given
    the input, and can bias the probabilities otherwise. Memory is linear in L, and time is L times
    the most labels that any example has above 0.

    Args:
        logits: `[..., L]`, **log-odds after the link**: for SPA, `links.spa_log_odds(scores)`.
        labels: The same shape: booleans, or numbers in [0, 1].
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
    negative = (1 - x.labels) * (1 if mask is None else _meshes.like(mask, z))
    hard = not jnp.issubdtype(_checks.as_array(labels).dtype, jnp.floating)
    total = _BY_HARDNESS[hard](x.logits, x.labels, negative)
    num_pairs = max(z.shape[-1] * (z.shape[-1] - 1) // 2, 1)
    return _checks.spoiled_by(total / float(num_pairs), valid=x.valid.all(axis=-1))
