"""The rejection losses: their formulas, and that their minimisers are Chow's rule."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special

from jaxreject import decisions, losses

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(0, 2, (2, 6, 5)).astype(np.float32)
LABELS = RNG.integers(4, size=(2, 6))
COSTS = RNG.uniform(0, 0.49, (2, 6)).astype(np.float32)


def at(values, labels):
    return np.take_along_axis(values, labels[..., None], -1)[..., 0]


def plain_gce(u, y):
    return (1 - at(special.softmax(u, -1), y) ** 0.7) / 0.7


def plain_cross_entropy(u, y):
    return -at(special.log_softmax(u, -1), y)


def plain_pairwise_sigmoid(u, y):
    return special.expit(u - at(u, y)[..., None]).sum(-1) - 0.5


@pytest.mark.parametrize("cost", [0.0, 0.3, 1.0, COSTS])
@pytest.mark.parametrize(
    ("base", "plain"),
    [
        (losses.generalized_cross_entropy, plain_gce),
        (losses.cross_entropy, plain_cross_entropy),
        (losses.pairwise_sigmoid, plain_pairwise_sigmoid),
        (optax.softmax_cross_entropy_with_integer_labels, plain_cross_entropy),
    ],
)
def test_surrogate_is_equation_4(base, plain, cost):
    u = LOGITS.astype(np.float64)
    expected = plain(u, LABELS) + (1 - cost) * plain(u, np.full_like(LABELS, 4))
    got = losses.rejection_surrogate(LOGITS, LABELS, cost=cost, base=base)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def test_cost_sensitive_formula():
    others = special.expit(LOGITS).sum(-1) - special.expit(at(LOGITS, LABELS))
    expected = COSTS * special.expit(-at(LOGITS, LABELS)) + (1 - COSTS) * others
    np.testing.assert_allclose(losses.cost_sensitive(LOGITS, LABELS, cost=COSTS), expected, 1e-5)


def surrogate(base):
    return functools.partial(losses.rejection_surrogate, base=base), 4, decisions.augmented_argmax


@pytest.mark.parametrize(
    ("loss", "outputs", "decode"),
    [
        surrogate(losses.generalized_cross_entropy),
        surrogate(losses.cross_entropy),
        surrogate(losses.pairwise_sigmoid),
        (losses.cost_sensitive, 3, decisions.cost_sensitive),
    ],
)
def test_the_minimiser_is_chows_rule(loss, outputs, decode):
    rng = np.random.default_rng(1)
    posterior, cost = rng.dirichlet([0.4] * 3, 300), rng.uniform(0.05, 0.45, 300)
    clear = np.abs(posterior.max(1) - (1 - cost)) > 0.02
    posterior, cost = posterior[clear], cost[clear]

    def risk(u):
        each = jax.vmap(lambda y: loss(u, jnp.full(len(u), y), cost=cost), out_axes=1)
        return jnp.sum(posterior * each(jnp.arange(3)))

    start = jnp.zeros((len(cost), outputs))
    best = jax.jit(lambda u: jax.lax.fori_loop(0, 3000, lambda _, u: u - jax.grad(risk)(u), u))(
        start
    )
    expected = np.where(posterior.max(1) > 1 - cost, posterior.argmax(1), -1)
    assert 0.2 < np.mean(expected == -1) < 0.8
    np.testing.assert_array_equal(decode(best), expected)


@pytest.mark.parametrize("label", [-1, 4])
def test_a_padding_label_never_trains_to_reject(label):
    def loss(u, y):
        return losses.rejection_surrogate(u, y, cost=0.1)

    with pytest.raises(ValueError, match=r"`labels` must be in \[0, 4\).*reject output"):
        loss(LOGITS[0, 0], label)
    value, gradient = jax.jit(jax.value_and_grad(loss))(LOGITS[0, 0], label)
    assert np.isnan(value)
    assert np.isnan(gradient).all()


@pytest.mark.parametrize(
    ("loss", "cost", "message"),
    [
        (losses.rejection_surrogate, 1.5, r"`cost` must be in \[0, 1\]; got 1.5"),
        (losses.rejection_surrogate, np.nan, "got nan"),
        (losses.rejection_surrogate, COSTS[0], r"`cost` must have shape \(\) or \(2, 6\)"),
        (losses.cost_sensitive, 0.5, r"`cost` must be in \[0, 0.5\)"),
    ],
)
def test_a_bad_cost_is_refused(loss, cost, message):
    with pytest.raises(ValueError, match=message):
        loss(LOGITS, LABELS, cost=cost)


def test_a_base_that_reduces_is_refused():
    with pytest.raises(ValueError, match="no reduction"):
        losses.rejection_surrogate(LOGITS, LABELS, cost=0.1, base=lambda u, y: u.mean())


def test_a_masked_example_may_hold_any_cost():
    where = np.array([True, False])

    @jax.jit
    def both(u):
        masked = losses.rejection_surrogate(u, [0, -1], cost=[0.1, np.nan], where=where)
        return masked, [losses.rejection_surrogate(u[0], 0, cost=0.1), 0]

    np.testing.assert_allclose(*both(LOGITS[0, :2]))
