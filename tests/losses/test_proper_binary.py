"""Losses made from a weight function, and the beta family."""

import functools
import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special

from jaxreject import losses, methods, weights, workflows
from tests import reference
from tests.losses import test_exact as grids
from tests.reference import assert_close, exact

mp = mpmath.mp.clone()
LARGEST = float(np.finfo(np.float32).max)
WITHIN_8 = np.float32([-8, -5.3, -2.1, -1.39, -0.4, 0, 0.77, 1.41, 3.3, 6.9, 8])
EXTREMES = np.float32([*grids.LOGITS, 170, -170, 1e10, -1e10, 1e30, -1e30, np.inf, -np.inf])
POWERS = [(0, 0), (1, 1), (-0.5, -0.5), (2, 3), (-0.95, -0.9), (0.01, -0.01), (30, 0.4), (0.5, 7)]
BETA = grids.settings("a b", *POWERS)


def sharp(p, q, m):
    """The tied surrogate's at cost 0.2 and gamma 0.97: two peaks, each 0.02 wide."""
    k = 100 / 3
    x, y = p / 0.8, q / 0.8
    return (x ** (k - 2) + y ** (k - 2)) / (x**k + y**k + 1) ** 1.97


# Each is `w(p, 1 - p, a module of functions)`, and the points at which quadrature should cut it.
WEIGHTS = {
    "singular at both ends": (lambda p, q, m: p**-1.9 * q**-1.8, []),
    "a logarithm and a power": (lambda p, q, m: -m.log(q) / q**1.5 + 1 / p, []),
    "a bump": (lambda p, q, m: 0.01 + m.exp(-(((p - 0.2) / 0.005) ** 2)), [0.18, 0.2, 0.22]),
    "two peaks": (sharp, [0.15, 0.2, 0.25, 0.5, 0.75, 0.8, 0.85]),
    "steps": (lambda p, q, m: 1.0 + 9 * (p > 0.1) - 7 * (p > 0.3), [0.1, 0.3]),
    "a kink": (lambda p, q, m: abs(p - 0.7) + 0.001, [0.7]),
    "waves": (lambda p, q, m: (1.1 + m.sin(40 * p)) / (p * q), np.arange(1, 10) / 10),
    "0 near both ends": (lambda p, q, m: (p > 0.05) * (q > 0.4) / (p * q) ** 3, [0.05, 0.6]),
}


def with_weight(name):
    return functools.partial(losses.proper, weight=lambda p: WEIGHTS[name][0](p, 1 - p, jnp))


def both_labels(compiled, logits, **keywords):
    """The values and the slopes, each `[2, logits]`."""
    return compiled(np.stack([logits] * 2), np.indices((2, len(logits)))[0], **keywords)


def integrals(name):
    """Both labels' losses and slopes at `WITHIN_8`, by mpmath's quadrature over the logit."""
    weight, cuts = WEIGHTS[name]

    def size(label, v):
        p, q = 1 / (1 + mp.exp(-v)), 1 / (1 + mp.exp(v))
        return weight(p, q, mp) * p * q * (q if label else p)

    edges = np.sort([-500, -60, *WITHIN_8, *special.logit(cuts), 60, 500])
    values, slopes = [], []
    for label in (0, 1):
        slope = functools.partial(size, label)
        parts = np.array([mp.quad(slope, ends) for ends in itertools.pairwise(edges)], float)
        values.append([parts[edges[:-1] >= v if label else edges[1:] <= v].sum() for v in WITHIN_8])
        slopes.append([(1 - 2 * label) * slope(float(v)) for v in WITHIN_8])
    return values, slopes


def cases(names, *quick):
    return [pytest.param(n, marks=() if n in quick else pytest.mark.slow) for n in names]


@pytest.mark.parametrize("name", cases(WEIGHTS, "singular at both ends"))
def test_proper_against_quadrature_and_never_nan(name):
    results = both_labels(grids.with_gradient(with_weight(name)), np.append(WITHIN_8, EXTREMES))
    for got, expected in zip(map(np.asarray, results), integrals(name), strict=True):
        assert_close(got[:, : len(WITHIN_8)], expected, tolerance=1e-3)
        assert not np.isnan(got).any()


@pytest.mark.slow
@pytest.mark.parametrize("weight", [weights.spa, lambda p: -jnp.log(p * (1 - p)) / (p * (1 - p))])
def test_a_weight_that_nears_bces_power_slowly_does_not_overflow(weight):
    compiled = grids.with_gradient(functools.partial(losses.proper, weight=weight))
    assert np.isfinite(both_labels(compiled, EXTREMES[np.abs(EXTREMES) < 1e20])).all()


def proper_beta(logits, labels, *, a, b):
    return losses.proper(logits, labels, weight=functools.partial(weights.beta, a=a, b=b))


@pytest.mark.extended
@pytest.mark.parametrize("loss", [losses.beta, proper_beta])
def test_the_beta_family_is_exact_in_the_tails_and_infinite_only_past_float32(loss):
    logits = EXTREMES[np.abs(EXTREMES) < 1e5]
    for keywords in BETA:
        sides = [grids.exact_points("beta", logits, side, **keywords) for side in (False, True)]
        results = both_labels(grids.with_gradient(loss), logits, **keywords)
        for got, expected in zip(results, np.stack(sides, axis=1), strict=True):
            held = np.abs(expected) < LARGEST
            inputs = [(v, keywords) for v in np.stack([logits] * 2)[held]]
            assert_close(np.asarray(got)[held], expected[held], tolerance=1e-3, inputs=inputs)
            np.testing.assert_array_equal(np.asarray(got)[~held], np.sign(expected[~held]) * np.inf)


@pytest.mark.extended
@pytest.mark.parametrize("loss", [losses.beta, proper_beta])
def test_three_members_have_closed_forms_at_any_logit(loss):
    margins = np.array([[-1], [1]]) * EXTREMES.astype(float)[None]
    with np.errstate(over="ignore"):
        known = {
            0.0: np.logaddexp(0, -margins),
            1.0: special.expit(-margins) ** 2 / 2,
            -0.5: 2 * np.exp(-margins / 2),
        }
        for power, expected in known.items():
            values, slopes = both_labels(grids.with_gradient(loss), EXTREMES, a=power, b=power)
            np.testing.assert_allclose(values, np.float32(expected), 1e-4, 1e-33)
            assert np.isfinite(np.asarray(slopes)[expected < LARGEST]).all()


@pytest.mark.slow
@pytest.mark.parametrize("loss", [losses.beta, proper_beta])
def test_first_and_second_derivatives_by_the_logit_and_the_weights_parameters(loss):
    def ours(point, label):
        return loss(point[0], label, a=point[1], b=point[2])

    derivatives = jax.jit(lambda *at: (jax.grad(ours)(*at), jax.hessian(ours)(*at)))
    settings = [(2, 3), (0, 0), (-0.5, 0.25)]
    examples = [(0, 0), (-2.5, 1), (7, 0), (7, 1), (20, 0), (-20, 0)]
    for powers, (v, label) in itertools.product(settings, examples):
        # The reference has a pole at b = 0, so differences are taken beside it.
        point = [exact(v), *(exact(power) + exact(1e-12) for power in powers)]

        def gradient(point, label=label):
            return reference.gradient(lambda x: reference.beta(x[0], label, *x[1:]), point)

        first = np.array(gradient(point), float)
        second = np.array([reference.gradient(lambda x: gradient(x)[0], point)], float)
        got = derivatives(np.float32([v, *powers]), np.float32(label))
        assert_close(got[0], first, tolerance=1e-3, scale=np.abs(first).max())
        for mixed in (got[1][:1], got[1][:, :1].T):
            assert_close(mixed, second, tolerance=2e-3, scale=np.abs([*second[0], first[0]]).max())
    for powers, v in itertools.product(settings, (-1e4, 1e4)):  # The other label may overflow.
        assert all(
            np.isfinite(d).all() for d in derivatives(np.float32([v, *powers]), 1.0 * (v > 0))
        )


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (lambda p: p - 0.25, r"not negative .* at p = 0\.24"),
        (lambda p: jnp.sqrt(0.9 - p), "it is nan"),
        (lambda p: 0 * p, "0 at every p"),
        (lambda p: p**-2, r"p\*\*-2 near p = 0"),
        (lambda p: (1 - p) ** -2.5, r"\(1 - p\)\*\*-2.5 near p = 1"),
        (lambda p: p[:1], "one value for each probability"),
    ],
)
def test_a_bad_weight_is_an_error_also_under_jit(weight, message):
    with pytest.raises(ValueError, match=message):
        jax.jit(functools.partial(losses.proper, weight=weight))(0.0, 1)


@pytest.mark.slow
def test_a_traced_weight_with_no_finite_loss_gives_nan():
    def loss(logits, labels, power):
        return losses.proper(logits, labels, weight=lambda p: p**power)

    assert np.isnan(both_labels(grids.with_gradient(loss), WITHIN_8, power=-2.0)).all()


@pytest.mark.slow
@pytest.mark.usefixtures("light_runs")
@pytest.mark.parametrize("kind", ["named", "own weight", "own weight, link recovered"])
def test_it_trains_a_multilabel_model_that_is_calibrated_when_reloaded(kind, tmp_path):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(4000, 3)).astype(np.float32)
    truth = special.expit(inputs @ rng.normal(size=(3, 4)) - 1)
    np.savez(tmp_path / "tags.npz", inputs=inputs, labels=rng.random(truth.shape) < truth)
    options = {"epochs": 8, "learning_rate": 0.05, "model_options": {"widths": ()}}
    if kind == "named":
        options, own = options | {"method": "beta", "method_options": {"a": 0.5, "b": -0.25}}, None
    else:
        link = jax.nn.sigmoid if kind == "own weight" else None
        own = methods.multilabel(with_weight("a logarithm and a power"), probability=link)
    config = workflows.TrainConfig(tmp_path / "tags.npz", **options)
    trained = workflows.train(config, tmp_path / "run", method=own)
    reloaded = workflows.load(tmp_path / "run").predict(inputs)
    np.testing.assert_array_equal(reloaded, trained.predict(inputs))
    assert np.abs(reloaded - truth).mean() < 0.02
