import functools

import jax
import numpy as np
import pytest
from scipy import special

from jaxreject import InputError, losses, verify
from tests.verify.examples import class_weighted, crammer_singer, naive_ce, slow

REGRETS = np.array([0.02, 0.1, 0.3, 0.6])


def least_excess_of_cross_entropy(regret, cost, classes):
    """By brute force on a lattice of posteriors. The best wrong softmax pools the top weights."""
    axis = np.arange(101)
    counts = np.stack(np.meshgrid(*[axis] * (classes - 1)), -1).reshape(-1, classes - 1)
    counts = counts[counts.sum(1) <= 100]
    weights = np.c_[counts / 100, 1 - counts.sum(1) / 100, np.full(len(counts), 1 - cost)]
    least = np.inf
    for w in weights:
        for wrong in np.flatnonzero(np.isclose(w.max() - w, regret)):
            pooled = [w[wrong]]
            for other in np.sort(np.delete(w, wrong))[::-1]:
                pooled += [other] if other > np.mean(pooled) else []
            least = min(least, special.rel_entr(pooled, np.mean(pooled)).sum())
    return least


@pytest.mark.parametrize(("classes", "cost"), [slow(2, 0.2), (3, 0.6)])
def test_the_calibration_function_of_cross_entropy(classes, cost):
    got = verify.calibration_function(naive_ce, REGRETS, num_classes=classes + 1, cost=cost)
    expected = [least_excess_of_cross_entropy(regret, cost, classes) for regret in REGRETS]
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_it_is_linear_for_mae_and_keeps_the_shape():
    regrets = np.array([[0, 0.05], [0.1, 0.2]])
    got = verify.calibration_function(losses.mean_absolute_error, regrets, num_classes=3, cost=0.2)
    np.testing.assert_allclose(got, regrets / 2, atol=1e-8)


@pytest.mark.parametrize("base", [slow(crammer_singer), class_weighted(naive_ce, 1.2)])
def test_some_regret_is_free_under_an_inconsistent_base(base):
    small, large = verify.calibration_function(base, [0.05, 0.9], num_classes=3, cost=0.2)
    assert small < 1e-8
    assert large > 0.05


@pytest.mark.parametrize("gamma", [slow(0), slow(0.3), 0.7, slow(1)])
def test_the_gce_bound_lies_above_the_calibration_function(gamma):
    base = functools.partial(losses.generalized_cross_entropy, gamma=gamma)
    excess = verify.calibration_function(base, REGRETS, num_classes=3, cost=0.2)
    bound = verify.gce_regret_bound(excess, num_classes=3, cost=0.2, gamma=gamma)
    assert (bound + 1e-12 >= REGRETS).all()
    assert (2 * (2 - 0.2) * excess >= REGRETS**2).all()


def test_the_bounds_as_numbers():
    constant = verify.gce_regret_bound(1.0, num_classes=11, cost=1) ** 2
    assert constant == pytest.approx(8.4e6, rel=0.01)
    assert verify.gce_regret_bound(1.0, num_classes=11, cost=0) ** 2 == pytest.approx(2 * constant)
    assert verify.gce_regret_bound([0, 1], num_classes=11, cost=0, gamma=0.9999).tolist() == [
        0,
        np.inf,
    ]
    bound = verify.estimation_bound(
        [0.5, 0.25], num_examples=8, lipschitz=2**0.5, loss_bound=3, cost=0.5, delta=2 / np.e
    )
    assert bound == pytest.approx(1.5 * (8 * 0.75 + 3 / 2))


def test_a_traced_cost_out_of_range_gives_nan():
    sweep = jax.vmap(lambda cost: verify.self_augmented([0.5, 0.5], cost=cost))
    np.testing.assert_array_equal(sweep(np.array([0.0, 1.5])), [[0.25, 0.25, 0.5], [np.nan] * 3])


ESTIMATION = {"num_examples": 9, "lipschitz": 1, "loss_bound": 1, "cost": 0.1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: verify.self_augmented([2.0, -1.0], cost=0.1), "probabilities"),
        (lambda: verify.self_augmented([0.5, 0.5], cost=[0.1, 0.1]), "cost"),
        (lambda: verify.gce_regret_bound(-1, num_classes=3, cost=0.1), "excess"),
        (lambda: verify.gce_regret_bound(1, num_classes=3, cost=0.1, gamma=2), "gamma"),
        (lambda: verify.estimation_bound(0.1, **ESTIMATION), "one for each output"),
        (lambda: verify.estimation_bound([0.1, 0.1], **ESTIMATION, delta=0), "delta"),
        (lambda: verify.calibration_function(naive_ce, 2, num_classes=3, cost=0.1), "regrets"),
        (lambda: verify.calibration_function(naive_ce, 0.1, num_classes=2, cost=0.1), "at least 3"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
