"""Labels that weight the classes. test_exact and test_conventions take them too."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special

from jaxreject import losses

INF = np.inf
RNG = np.random.default_rng(0)
LOGITS = RNG.normal(0, 3, (2, 3, 5)).astype(np.float32)
VOTES, COSTS = RNG.integers(3, size=(2, 3, 4)), RNG.uniform(0, 0.49, (2, 3))


def exponential(z):
    return jnp.exp(-z)


def surrogate(base, cost=0.25, **keywords):
    return functools.partial(losses.rejection_surrogate, base=base, cost=cost, **keywords)


def users_base(logits, labels):
    """Infinite, and so is its slope, at a logit of -inf."""
    assert (logits.ndim, labels.ndim, labels.dtype.kind) == (2, 1, "i")
    return 1 / jnp.take_along_axis(jax.nn.softmax(logits), labels[:, None], axis=1)[:, 0]


ONE_VS_ALL = functools.partial(losses.one_vs_all, margin_loss=exponential)
COST_SENSITIVE = functools.partial(losses.cost_sensitive, cost=0.25)
LINEAR = {
    "cross entropy": losses.cross_entropy,
    "GCE": functools.partial(losses.generalized_cross_entropy, gamma=0.5),
    "MAE": losses.mean_absolute_error,
    "focal": losses.softmax_focal,
    "one-vs-all": ONE_VS_ALL,
    "cost-sensitive": COST_SENSITIVE,
}
QUADRATIC = {"pairwise": losses.pairwise_sigmoid, "a user's": users_base}


def each(cases):
    return pytest.mark.parametrize("loss", cases.values(), ids=cases)


@functools.cache
def value_and_gradient(loss):
    return jax.jit(jax.value_and_grad(lambda u, w: loss(u, w).sum()))


@pytest.mark.parametrize(
    "loss",
    [
        surrogate(losses.generalized_cross_entropy, COSTS, normalize=True),
        surrogate(users_base, COSTS[:, :1]),
        surrogate(functools.wraps(losses.cross_entropy)(lambda u, y: users_base(u, y))),
    ],
    ids=["ours", "a user's", "a user's wrapper of ours"],
)
def test_votes_pay_what_their_voters_would(loss):
    @jax.jit
    def both(logits, votes):
        by_class = jax.vmap(lambda y: loss(logits, jnp.full((2, 3), y)), out_axes=-1)(jnp.arange(4))
        return loss(logits, votes), jnp.sum(votes * by_class, axis=-1)

    np.testing.assert_allclose(*both(LOGITS, VOTES), 1e-5)


def test_one_hot_rows_of_any_type_are_their_class():
    loss, labels = jax.jit(losses.cross_entropy), VOTES[..., 0]
    for dtype in (bool, np.uint8, jnp.bfloat16):
        one_hot = np.eye(5, dtype=dtype)[labels]
        np.testing.assert_allclose(loss(LOGITS, one_hot), loss(LOGITS, labels), 1e-6)


def test_cross_entropy_agrees_with_optax():
    weights = RNG.dirichlet(np.ones(5), (2, 3))
    ours, theirs = (
        value_and_gradient(loss)(LOGITS, weights)
        for loss in (losses.cross_entropy, optax.softmax_cross_entropy)
    )
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6), ours, theirs)


@each(
    LINEAR
    | {
        "pairwise": functools.partial(losses.pairwise, margin_loss=exponential),
        "a user's": surrogate(users_base),
    }
)
def test_a_class_of_no_weight_may_have_a_logit_of_minus_infinity(loss):
    """It is as if the class were not there, in the value, the gradient and the curvature."""
    columns = slice(-1 if getattr(loss, "func", None) is losses.rejection_surrogate else None)

    @jax.jit
    def results(u, w):
        both = jax.value_and_grad(lambda u: loss(u, w[columns]))
        (value, gradient), (_, curvature) = jax.jvp(both, (u,), (jnp.arange(5.0),))
        return jnp.concatenate([value[None], gradient, curvature])

    weights = np.float32([0, 0, 0.7, 0.3, 0])
    # At -60 the two add under 1e-26 to any result, and nothing is infinite.
    masked, far = (results(np.float32([x, x, 1, 0, -1]), weights) for x in (-INF, -60))
    assert np.isfinite(masked).all()
    np.testing.assert_allclose(masked, far, 1e-5, 1e-12)


@pytest.mark.parametrize(
    "loss",
    [
        surrogate(lambda u, y: 1 - jnp.sqrt(1 / users_base(u, y))),
        lambda u, w: ONE_VS_ALL(u[:2], w),
    ],
    ids=["a user's", "one-vs-all"],
)
def test_a_weight_of_0_keeps_its_derivatives(loss):
    """As when label weights that start at 0 are learnt through a gradient step."""

    @jax.jit
    def by_weights_and_by_unit_rows(u):
        both = jax.value_and_grad(loss)
        mixed = jax.jacfwd(lambda w: both(u, w))(jnp.zeros(2))
        return mixed, jax.vmap(both, (None, 0), -1)(u, jnp.eye(2))

    chex.assert_trees_all_close(*by_weights_and_by_unit_rows(LOGITS[0, 0, :3]), rtol=1e-5)


@pytest.mark.slow
def test_gce_has_the_same_derivatives_by_gamma_under_soft_labels():
    @jax.jit
    def derivatives(labels):
        both = jax.value_and_grad(lambda u, g: losses.generalized_cross_entropy(u, labels, gamma=g))
        by_gamma = jax.grad(lambda g: both(LOGITS[0, 0], g)[0])
        return by_gamma(0.7), jax.jacrev(both, 1)(LOGITS[0, 0], 0.7)

    chex.assert_trees_all_close(derivatives(np.eye(5)[1]), derivatives(1), rtol=1e-4)


def test_a_finite_term_of_no_weight_may_have_an_infinite_slope():
    def plain_gce(u, y):
        return 1 - jnp.take_along_axis(jax.nn.softmax(u), y[:, None], axis=1)[:, 0] ** 0.5

    gradients = jax.jit(jax.grad(surrogate(plain_gce, cost=1), (0, 1)))
    by_logits, by_weights = gradients(np.float32([-200, 0, 0]), np.float32([0, 1]))
    np.testing.assert_allclose(by_logits, np.array([0, -1, 1]) * 0.5**2.5, 1e-6)
    np.testing.assert_allclose(by_weights, [1, 1 - 0.5**0.5], 1e-6)


def test_a_class_with_weight_and_no_probability_costs_the_limit():
    logits, weights = np.float32([-INF, 0, 0]), np.float32([0.5, 0.5, 0])
    value, gradient = value_and_gradient(losses.cross_entropy)(logits, weights)
    assert (value, gradient.tolist()) == (INF, [-0.5, 0, 0.5])


def test_a_cost_of_0_silences_an_infinite_term():
    loss = functools.partial(losses.cost_sensitive, cost=0, margin_loss=exponential)
    value, gradient = value_and_gradient(loss)(np.float32([-INF, 0]), np.float32([1, 0]))
    assert (value, gradient.tolist()) == (1, [0, 1])


def test_many_classes_and_one_that_is_nearly_certain():
    logits = np.append(45, RNG.normal(size=999)).astype(np.float32)
    weights = np.append(1, 1e-25 * RNG.random(999)).astype(np.float32)
    tail = special.softmax(logits.astype(float))[1:]
    value, gradient = value_and_gradient(losses.cross_entropy)(logits, weights)
    np.testing.assert_allclose(value, tail.sum() - weights[1:] @ np.log(tail), 1e-4)
    np.testing.assert_allclose(gradient[0], (weights[1:] - tail).sum(), 1e-4)


@pytest.mark.parametrize("bad", [-0.5, np.nan, INF])
def test_a_bad_weight_raises_or_traced_gives_nan(bad):
    weights = np.float32([[1, 0, 0, 0], [1, bad, 0, 0]])
    with pytest.raises(ValueError, match=r"`labels` must be in \[0, inf\).*are weights"):
        losses.rejection_surrogate(LOGITS[0, :2], weights, cost=0.1)
    value, gradient = value_and_gradient(losses.cross_entropy)(LOGITS[0, :2, :4], weights)
    assert np.isnan(value)
    assert np.isfinite(gradient).all(axis=1).tolist() == [True, False]


def test_the_reject_output_has_no_weight():
    with pytest.raises(
        ValueError, match=r"\(2, 3\) or \(2, 3, 4\).*reject output; got \(2, 3, 5\)"
    ):
        losses.rejection_surrogate(LOGITS, np.ones((2, 3, 5)), cost=0.1)


def test_a_base_that_reduces_is_refused():
    with pytest.raises(ValueError, match="no reduction"):
        losses.rejection_surrogate(LOGITS, VOTES, cost=0.1, base=lambda u, y: u.mean())


ROWS, CLASSES = 4, 4096


def compiled(base):
    """Whether the surrogate loops, and with its gradient the work and copies for each logit."""
    shapes = (jax.ShapeDtypeStruct((ROWS, k), "f") for k in (CLASSES + 1, CLASSES))
    lowered = value_and_gradient(surrogate(base)).lower(*shapes)
    program = lowered.compile()
    flops, memory = program.cost_analysis()["flops"], program.memory_analysis().temp_size_in_bytes
    size = ROWS * CLASSES
    return "stablehlo.while" in lowered.as_text(), flops / size, memory / (4 * size)


@each(LINEAR)
def test_our_bases_take_work_and_memory_linear_in_the_classes(loss):
    loops, work, copies = compiled(loss)
    assert not loops  # XLA would count a loop's body only once.
    assert 1 < work < CLASSES / 8
    assert copies < 32


@each(QUADRATIC)
def test_other_bases_loop_over_the_classes_in_linear_memory(loss):
    loops, _, copies = compiled(loss)
    assert loops
    assert copies < 32
