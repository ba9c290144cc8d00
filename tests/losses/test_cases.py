"""Inputs that break other libraries, and limits at infinity."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreject import losses

INF = np.inf
F16, BF16 = np.float16, jnp.bfloat16


def given(name, **keywords):
    return functools.partial(getattr(losses, name), **keywords)


CASES = {
    "focusing power under 1": (
        given("binary_focal", gamma=0.5),
        [-100, -100, 100, 100],
        [0, 1, 0, 1],
        [0, 100, 100, 0],
        [0, -1, 1, 0],
    ),
    "half precision": (
        losses.asymmetric,
        np.array([-20.7, 73.9], F16),
        [0, 0],
        [0, 2.4400],
        [0, 0],
    ),
    "clamped gradient": (losses.asymmetric, -20, 1, 20, -1),
    "confident and right": (losses.asymmetric, np.array(6, BF16), 1, 0.002476, -0.00247),
    "far behind": (losses.generalized_cross_entropy, [-100, 0], 0, 1 / 0.7, [0, 0]),
    "large equal logits": (
        losses.cross_entropy,
        np.array([88, 88, 0], BF16),
        0,
        np.log(2),
        [-0.5, 0.5, 0],
    ),
    "masked class": (losses.cross_entropy, [-INF, 0], 1, 0, [0, 0]),
    "masked label": (losses.cross_entropy, [-INF, 0], 0, INF, [-1, 1]),
    "certain and right": (losses.cross_entropy, [INF, 0], 0, 0, [0, 0]),
    "certain and wrong": (losses.cross_entropy, [INF, 0], 1, INF, [1, -1]),
    "gce at infinity": (losses.generalized_cross_entropy, [INF, 0], 1, 1 / 0.7, [0, 0]),
    "gce of power 0 at infinity": (
        given("generalized_cross_entropy", gamma=0),
        [INF, 0],
        1,
        INF,
        [1, -1],
    ),
    "mae at infinity": (losses.mean_absolute_error, [-INF, 0], 0, 1, [0, 0]),
    "focal with no rival": (given("softmax_focal", gamma=0.5), [0, -INF, -INF], 0, 0, [0, 0, 0]),
    "focal, certain and wrong": (losses.softmax_focal, [0, INF, 0], 0, INF, [-1, 1, 0]),
    "pairwise at infinity": (losses.pairwise_sigmoid, [INF, -INF, 0], 0, 0, [0, 0, 0]),
    "reject term of weight 0": (
        given("rejection_surrogate", cost=1, base=losses.cross_entropy),
        [0, 0, -INF],
        0,
        np.log(2),
        [-0.5, 0.5, 0],
    ),
    "own term of weight 0": (
        given("cost_sensitive", cost=0, margin_loss=lambda z: jax.nn.relu(1 - z)),
        [-INF, 0],
        0,
        1,
        [0, 1],
    ),
    "pair of weight 0": (
        losses.label_pair_regularizer,
        [INF, INF, -INF, -INF],
        [1, 1, 0, 0],
        0,
        [0] * 4,
    ),
}


def value_and_gradient(loss, logits, labels, *, jit=True):
    logits = jnp.asarray(logits, getattr(logits, "dtype", float))

    def both(logits):
        value, pullback = jax.vjp(lambda x: loss(x, labels), logits)
        return value, *pullback(jnp.ones_like(value))

    value, gradient = (jax.jit(both) if jit else both)(logits)
    return value, np.float32(gradient)


@pytest.mark.parametrize(
    ("loss", "logits", "labels", "value", "gradient"), CASES.values(), ids=CASES
)
def test_case(loss, logits, labels, value, gradient):
    got = value_and_gradient(loss, logits, labels)
    np.testing.assert_allclose(got[0], value, 2e-4, 1e-25)
    np.testing.assert_allclose(got[1], gradient, 5e-3, 1e-25)


@pytest.mark.parametrize("dtype", [bool, float])
@pytest.mark.parametrize(
    ("loss", "wrong_negative", "its_slope"),
    [
        (losses.binary_cross_entropy, INF, 1),
        (given("binary_focal", gamma=0), INF, 1),
        (given("binary_focal", gamma=0.5), INF, 1),
        (losses.asymmetric, -(0.95**4) * np.log(0.05), 0),
        (losses.spa, INF, 3 / 5),
    ],
)
def test_binary_limits(loss, wrong_negative, its_slope, dtype):
    value, slope = value_and_gradient(
        loss, [-INF, INF, -INF, INF], np.array([0, 1, 1, 0], dtype), jit=False
    )
    np.testing.assert_allclose(value, [0, 0, INF, wrong_negative], 1e-5)
    np.testing.assert_allclose(slope, [0, 0, -1, its_slope], 1e-5)
