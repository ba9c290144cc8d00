"""Values and gradients against mpmath, at the inputs as rounded, over a stress grid."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxreject import links, losses
from tests import reference
from tests.reference import assert_close, exact

SIZES = [
    1e-30,
    1e-4,
    0.1,
    0.69,
    1,
    2.9,
    3,
    4.7,
    6,
    10,
    17,
    20.7,
    30,
    44,
    60,
    73.9,
    88,
    104,
    1e3,
    1e4,
]
LOGITS = np.array([0, *SIZES, *np.negative(SIZES)])
ROWS = [
    *itertools.product([0, 1e-3, -2, 9, -20, 40, -70, 88, -104, 1e4, -1e4], [0, 17, 88, 1e4], [0]),
    *[(1e4, 1e4, 1e4), (9990, 1e4, 9936), (-1e4, -9990, -1e4), (0.3, -0.1, 0.2), (60, -1e4, 1)],
]
DTYPES = pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(jnp.float32, 1e-3), (jnp.bfloat16, 1e-2), (jnp.float16, 1e-2)],
    ids=["float32", "bfloat16", "float16"],
)


def settings(names, *rows):
    return [dict(zip(names.split(), map(np.float32, row), strict=True)) for row in rows]


def gammas(*values):
    return settings("gamma", *zip(values))


SPA = settings(
    "k_pos b_pos zeta_pos k_neg b_neg zeta_neg",
    *[(1, 0, 1, 3, 1, 5), (1, 0, 1, 1, 0, 1), (0.01, -3, 0.02, 4, -1, 60), (5, 2, 3, 0.2, -2, 1)],
)
ASY = settings(
    "gamma_pos gamma_neg margin",
    *[(0, 4, 0.05), (0, 0, 0), (1, 4, 0), (0, 0, 0.05), (1e-6, 1e-6, 0.2), (0.5, 0.01, 0)],
    *[(2, 0.5, 1e-6), (0.3, 1, 1e-30), (10, 10, 0.5), (1, 4, 0.99)],
)


def as_exact(keywords):
    return {name: exact(value) for name, value in keywords.items()}


@functools.cache
def with_gradient(function):
    """Compiled once, with the hyperparameters traced."""

    def both(logits, *labels, **keywords):
        values, pullback = jax.vjp(lambda x: function(x, *labels, **keywords), logits)
        return values, *pullback(jnp.ones_like(values))

    return jax.jit(both)


def floor(dtype):
    return max(float(jnp.finfo(dtype).tiny), 1e-33)


@functools.cache  # Most points are the same in every dtype.
def exact_point(name, v, *label, **keywords):
    def formula(v):
        return getattr(reference, name)(v, *label, **as_exact(keywords))

    return float(formula(exact(v))), float(reference.derivative(formula, exact(v)))


def exact_points(name, logits, *label, **keywords):
    return np.transpose([exact_point(name, float(v), *label, **keywords) for v in logits])


def binary_grid(keywords, dtype):
    """The grid, with points just outside the zone around the margin and none inside it."""
    kink = special.logit(float(keywords.get("margin", 0)))
    beside = kink + np.array([-0.011, 0.011]) if np.isfinite(kink) else [0.5, -0.5]
    grid = np.append(LOGITS, beside).astype(dtype)
    return np.where(np.abs(grid.astype(float) - kink) <= 0.01, 5, grid).astype(dtype)


@DTYPES
@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("binary_cross_entropy", [{}]),
        ("binary_focal", gammas(0, 1e-6, 0.01, 0.5, 1, 2, 20)),
        ("asymmetric", ASY),
        ("spa", SPA),
    ],
)
def test_binary_losses(name, grid, dtype, tolerance):
    ours = with_gradient(getattr(losses, name))
    for keywords in grid:
        logits = binary_grid(keywords, dtype)
        sides = [exact_points(name, logits, side, **keywords) for side in (False, True)]
        values, slopes = np.stack(sides, axis=-1)
        for label in (False, True, 0.0, 1.0, 0.25):
            mix = np.array([1 - label, label])
            value, slope = ours(logits, np.full(len(logits), label), **keywords)
            check = functools.partial(
                assert_close, tolerance=tolerance, inputs=[(v, label, keywords) for v in logits]
            )
            assert value.dtype == np.float32
            check(value, values @ mix)
            check(slope, slopes @ mix, scale=np.abs(slopes * mix).max(1), floor=floor(dtype))


@DTYPES
@pytest.mark.parametrize(
    ("name", "grid"),
    [("spa_log_odds", SPA), ("spa_probability", SPA), ("asymmetric_probability", ASY)],
)
def test_links(name, grid, dtype, tolerance):
    ours = with_gradient(getattr(links, name))
    for keywords in grid:
        logits = binary_grid(keywords, dtype)
        values, slopes = exact_points(name, logits, **keywords)
        value, slope = ours(logits, **keywords)
        check = functools.partial(
            assert_close, tolerance=tolerance, inputs=[(v, keywords) for v in logits]
        )
        # Log-odds near 0 are a difference of terms of about log 2.
        check(value, values, floor=1e-6 if name == "spa_log_odds" else 1e-33)
        check(slope, slopes, floor=floor(dtype))


@functools.cache  # Most rows are the same in every dtype, and soft labels need them again.
def exact_row(name, row, label, **keywords):
    formula = functools.partial(getattr(reference, name), y=label, **as_exact(keywords))
    u = list(map(exact, row))
    return float(formula(u)), np.array(reference.gradient(formula, u), float)


def exact_rows(name, rows, labels, **keywords):
    points = zip(map(tuple, rows.astype(float)), labels, strict=True)
    values, gradients = zip(*(exact_row(name, *at, **keywords) for at in points), strict=True)
    return np.array(values), np.array(gradients)


MULTICLASS = pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("cross_entropy", [{}]),
        ("generalized_cross_entropy", gammas(0, 1e-20, 1e-6, 0.01, 0.7, 1)),
        ("mean_absolute_error", [{}]),
        ("softmax_focal", gammas(0, 1e-6, 0.5, 2)),
        ("pairwise_sigmoid", [{}]),
        ("cost_sensitive", settings("cost", [0], [0.3])),
    ],
)


@DTYPES
@MULTICLASS
def test_multiclass_losses(name, grid, dtype, tolerance):
    ours = with_gradient(getattr(losses, name))
    rows, labels = np.repeat(ROWS, 2, axis=0).astype(dtype), np.tile([0, 1], len(ROWS))
    for keywords in grid:
        values, gradients = exact_rows(name, rows, labels, **keywords)
        value, gradient = ours(rows, labels, **keywords)
        inputs = [(*point, keywords) for point in zip(rows, labels, strict=True)]
        check = functools.partial(assert_close, tolerance=tolerance, inputs=inputs)
        check(value, values)
        check(
            gradient, gradients, scale=np.abs(gradients).max(1, keepdims=True), floor=floor(dtype)
        )


@DTYPES
@pytest.mark.parametrize("base", ["generalized_cross_entropy", "cross_entropy", "pairwise_sigmoid"])
def test_the_surrogate(base, dtype, tolerance):
    ours = with_gradient(functools.partial(losses.rejection_surrogate, base=getattr(losses, base)))
    rows, labels = np.array(ROWS).astype(dtype), np.zeros(len(ROWS), int)
    own, reject = (exact_rows(base, rows, labels + y) for y in (0, 2))
    for cost in (0, 0.125, 1):
        value, gradient = ours(rows, labels, cost=float(cost))
        check = functools.partial(assert_close, tolerance=tolerance, inputs=rows)
        largest = np.maximum(np.abs(own[1]), (1 - cost) * np.abs(reject[1])).max(1, keepdims=True)
        check(value, own[0] + (1 - cost) * reject[0])
        check(gradient, own[1] + (1 - cost) * reject[1], scale=largest, floor=floor(dtype))


WEIGHTS = np.float32(
    [[1, 0, 0], [0, 1, 0], [0.9, 0.05, 0.05], [1, 1e-20, 0], [1e-9, 3, 0], [0, 0, 0]]
)


def soft_results(loss):
    """The value, and its gradients by the logits and by the weights, for each of `ROWS`."""
    both = jax.value_and_grad(lambda u, w, keywords: loss(u, w, **keywords), (0, 1))
    compiled = jax.jit(jax.vmap(both, (0, None, None)))
    return lambda weights, **keywords: jax.tree.leaves(
        compiled(np.float32(ROWS), weights, keywords)
    )


def exact_by_label(name, **keywords):
    rows = np.float32(ROWS)
    by_label = [exact_rows(name, rows, [y] * len(rows), **keywords) for y in range(3)]
    return (np.stack(part, axis=1) for part in zip(*by_label, strict=True))


def assert_mixed(results, weights, values, gradients, label):
    terms = weights[:, None] * gradients
    check = functools.partial(assert_close, tolerance=1e-3, inputs=[(u, *label) for u in ROWS])
    check(results[0], values @ weights)
    check(results[1], terms.sum(axis=1), scale=np.abs(terms).max(axis=(1, 2))[:, None])


@MULTICLASS
def test_soft_labels(name, grid):
    ours = soft_results(getattr(losses, name))
    for keywords in grid:
        values, gradients = exact_by_label(name, **keywords)
        for weights in WEIGHTS:
            results = ours(weights, **keywords)
            assert_mixed(results, weights, values, gradients, (weights, keywords))
            assert_close(results[2], values, tolerance=1e-3, inputs=ROWS)


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("generalized_cross_entropy", losses.generalized_cross_entropy),
        ("cross_entropy", lambda u, y: losses.cross_entropy(u, y)),
    ],
    ids=["our base", "a user's"],
)
def test_the_surrogate_under_soft_labels(name, base):
    ours = soft_results(functools.partial(losses.rejection_surrogate, base=base))
    values, gradients = exact_by_label(name)
    for weights, cost in itertools.product(WEIGHTS[:, :2], (0.0, 0.125, 1.0)):
        results, augmented = ours(weights, cost=cost), np.append(weights, (1 - cost) * sum(weights))
        assert_mixed(results, augmented, values, gradients, (weights, cost))
        assert_close(results[2], values[:, :2] + (1 - cost) * values[:, 2:], tolerance=1e-3)


@pytest.mark.parametrize("keywords", ASY)
def test_at_its_margin_asy_is_finite_and_of_the_right_sign(keywords):
    kink = special.logit(max(float(keywords["margin"]), 1e-37))
    logits = np.float32(kink + np.append(np.linspace(-0.01, 0.01, 41), np.arange(-9, 10) * 1e-7))
    for result in with_gradient(losses.asymmetric)(logits, np.zeros(60), **keywords):
        assert np.all(np.isfinite(result) & (result >= 0))


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("binary_cross_entropy", [{}]),
        ("binary_focal", gammas(0, 0.5, 2)),
        ("asymmetric", ASY),
        ("spa", SPA),
    ],
)
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_binary_second_derivatives_are_finite_and_right_at_zero(name, grid, outer):
    @jax.jit
    def second(logits, label, keywords):
        slope = jax.grad(lambda v: getattr(losses, name)(v, label, **keywords))
        return jax.vmap(outer(slope))(logits)

    for keywords, positive in itertools.product(grid, (False, True)):
        got = second(binary_grid(keywords, np.float32), float(positive), keywords)
        assert np.isfinite(got).all(), (keywords, positive)
        if keywords.get("margin") != 0.5:  # That one has its kink at 0.
            side = functools.partial(
                getattr(reference, name), positive=positive, **as_exact(keywords)
            )
            expected = reference.derivative(functools.partial(reference.derivative, side), exact(0))
            assert got[0] == pytest.approx(float(expected), rel=1e-3, abs=1e-7)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("cross_entropy", {}),
        ("generalized_cross_entropy", {"gamma": 0.0}),
        ("generalized_cross_entropy", {"gamma": 0.7}),
        ("mean_absolute_error", {}),
        ("softmax_focal", {"gamma": 0.5}),
        ("pairwise_sigmoid", {}),
        ("cost_sensitive", {"cost": 0.2}),
    ],
)
def test_multiclass_hessians_are_finite_and_right_at_zero(name, keywords):
    hessian = jax.vmap(jax.hessian(lambda u, y: getattr(losses, name)(u, y, **keywords)), (0, None))
    got, soft = (jax.jit(hessian)(np.float32(ROWS), y) for y in (0, np.float32([2, 0, 0])))
    assert np.isfinite(got).all()
    np.testing.assert_allclose(soft, 2 * got, 1e-3, 1e-6)
    formula = functools.partial(getattr(reference, name), y=0, **keywords)
    expected = [
        reference.gradient(lambda u, j=j: reference.gradient(formula, u)[j], [exact(0)] * 3)
        for j in range(3)
    ]
    np.testing.assert_allclose(got[ROWS.index((0, 0, 0))], np.array(expected, float), 1e-4, 1e-7)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("spa", SPA[0]),
        ("asymmetric", ASY[0]),
        ("asymmetric", ASY[4]),
        ("binary_focal", {"gamma": 0.0}),
    ],
)
def test_gradients_by_the_hyperparameters(name, keywords):
    logits = np.float32([-30, -1, 0.3, 2, 30])

    def total(keywords):
        return getattr(losses, name)(logits, np.full(5, 0.5), **keywords).sum()

    def exact_total(values):
        point = dict(zip(keywords, values, strict=True))
        points = itertools.product(map(exact, logits), (False, True))
        return sum(getattr(reference, name)(*at, **point) for at in points) / 2

    expected = reference.gradient(exact_total, list(as_exact(keywords).values()))
    got = jax.jit(jax.grad(total))(keywords)
    assert_close([got[key] for key in keywords], expected, tolerance=1e-3)
