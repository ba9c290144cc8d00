"""Agreement with optax where it is right, and with plain loops where there is no peer."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxreject import losses
from tests.losses.test_exact import with_gradient

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(0, 2, (20, 6)).astype(np.float32)
CLASSES, TAGS, SOFT = RNG.integers(5, size=20), RNG.random((20, 6)) < 0.3, RNG.random((20, 6))


def logistic(z):
    return jax.nn.softplus(-z)


@pytest.mark.parametrize(
    ("ours", "theirs", "labels"),
    [
        (losses.cross_entropy, optax.softmax_cross_entropy_with_integer_labels, CLASSES),
        (losses.binary_cross_entropy, optax.sigmoid_binary_cross_entropy, SOFT),
        (losses.binary_focal, optax.sigmoid_focal_loss, TAGS.astype(float)),
        (
            lambda v, y: losses.spa(v, y, k_neg=1, b_neg=0, zeta_neg=1),
            optax.sigmoid_binary_cross_entropy,
            SOFT,
        ),
        (
            lambda u, y: losses.one_vs_all(u, y, margin_loss=logistic),
            lambda u, y: optax.sigmoid_binary_cross_entropy(u, jnp.eye(6)[y]).sum(-1),
            CLASSES,
        ),
    ],
)
def test_agreement_with_optax(ours, theirs, labels):
    got, expected = (with_gradient(f)(LOGITS, labels) for f in (ours, theirs))
    chex.assert_trees_all_close(got, expected, rtol=1e-4, atol=1e-6)


def test_pairwise_over_any_margin_loss():
    rows = zip(LOGITS, CLASSES, strict=True)
    expected = [np.logaddexp(0, np.delete(u, y) - u[y]).sum() for u, y in rows]
    np.testing.assert_allclose(
        jax.jit(lambda u: losses.pairwise(u, CLASSES, margin_loss=logistic))(LOGITS), expected, 1e-5
    )


def test_the_normalised_surrogate():
    cost = SOFT[:, 0]
    loss = jax.jit(losses.rejection_surrogate, static_argnames="normalize")
    plain, normalised = (loss(LOGITS, CLASSES, cost=cost, normalize=n) for n in (False, True))
    np.testing.assert_allclose(normalised * (2 - cost), plain, 1e-6)


def test_the_surrogate_calls_its_base_twice_on_one_batch_axis():
    calls = []

    def base(logits, labels):
        calls.append((logits.shape, labels.shape))
        return optax.losses.multiclass_hinge_loss(logits, labels)

    value = jax.eval_shape(
        lambda u: losses.rejection_surrogate(u, CLASSES.reshape(4, 5), cost=0.1, base=base),
        LOGITS.reshape(4, 5, 6),
    )
    assert (value.shape, calls) == ((4, 5), [((20, 6), (20,))] * 2)


def plain_pairs(z, y, known):
    return sum(
        known[:, i] * known[:, j] * y[:, i] * (1 - y[:, j]) * jnp.logaddexp(0, z[:, j] - z[:, i])
        for i, j in itertools.permutations(range(6), 2)
    ) * (2 / 30)


@pytest.mark.parametrize("labels", [TAGS, SOFT, np.zeros_like(TAGS)])
@pytest.mark.parametrize("known", [np.ones_like(TAGS), SOFT > 0.2])
def test_the_pair_regulariser_is_its_double_sum(labels, known):
    got = with_gradient(losses.label_pair_regularizer)(LOGITS, labels, where=known)
    expected = with_gradient(plain_pairs)(LOGITS, labels.astype(float), known)
    np.testing.assert_allclose(got[0], expected[0], 1e-5)
    np.testing.assert_allclose(got[1], expected[1], 1e-4, 1e-7)


def test_the_pair_regulariser_in_the_tails():
    value, gradient = jax.jit(
        jax.vmap(jax.value_and_grad(lambda z: losses.label_pair_regularizer(z, [1, 0])))
    )(np.float32([[30, -30], [-1e4, 1e4]]))
    np.testing.assert_allclose(value, [np.exp(-60), 2e4], 1e-5)
    np.testing.assert_allclose(gradient, np.outer([np.exp(-60), 1], [-1, 1]), 1e-5)


def temporary_bytes(loss, logits_shape, labels_shape, labels_dtype):
    shapes = (
        jax.ShapeDtypeStruct(logits_shape, "f"),
        jax.ShapeDtypeStruct(labels_shape, labels_dtype),
    )
    both = jax.jit(jax.value_and_grad(lambda x, y: loss(x, y).sum()))
    return both.lower(*shapes).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_the_pair_regulariser_fits_4000_labels_in_memory(dtype):
    assert temporary_bytes(losses.label_pair_regularizer, (256, 4000), (256, 4000), dtype) < 2e8


def test_pairwise_memory_is_linear_in_the_classes():
    assert (
        temporary_bytes(losses.pairwise_sigmoid, (8, 20_000), (8,), np.int32) < 10 * 8 * 20_000 * 4
    )
