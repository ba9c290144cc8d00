"""The surrogate for any costs. test_conventions takes it too."""

import functools

import chex
import jax
import numpy as np
import pytest
from scipy import optimize

from jaxreject import InputError, costs, decisions, losses
from tests.losses.test_exact import ROWS, assert_mixed, exact_by_label, soft_results
from tests.losses.test_soft_labels import users_base

RNG = np.random.default_rng(0)
LOGITS, LABELS = RNG.normal(0, 3, (6, 5)).astype(np.float32), RNG.integers(4, size=6)
BASES = pytest.mark.parametrize(
    "base",
    [
        losses.generalized_cross_entropy,
        pytest.param(losses.softmax_focal, marks=pytest.mark.slow),
        pytest.param(users_base, marks=pytest.mark.slow),
    ],
)


def with_gradient(loss, logits):
    return loss(logits), jax.grad(lambda u: loss(u).sum())(logits)


@functools.cache
def compiled(base):
    return jax.jit(
        lambda u, paid: with_gradient(lambda u: losses.action_surrogate(u, paid, base=base), u)
    )


@BASES
def test_with_the_rejection_table_it_is_the_rejection_surrogate(base):
    @jax.jit
    def rejection(cost):
        loss = functools.partial(losses.rejection_surrogate, labels=LABELS, cost=cost, base=base)
        return with_gradient(loss, LOGITS)

    for cost in (0.0, 0.1, 1.0):
        got = compiled(base)(LOGITS, np.asarray(costs.rejection(4, cost=cost))[LABELS])
        chex.assert_trees_all_close(got, rejection(cost), rtol=1e-4, atol=1e-6)


@BASES
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_cost_that_is_not_finite_is_named_or_traced_spoils_its_example(base, bad):
    paid = RNG.normal(size=LOGITS.shape).astype(np.float32)
    paid[2, 3] = bad
    with pytest.raises(InputError, match=r"`costs\[2, 3\]` must be in"):
        losses.action_surrogate(LOGITS, paid, base=base)
    for result in compiled(base)(LOGITS, paid):
        assert np.isnan(result[2]).all()
        assert np.isfinite(np.delete(result, 2, axis=0)).all()


def test_its_minimiser_takes_the_action_of_least_expected_cost():
    loss, rng = compiled(losses.generalized_cross_entropy), np.random.default_rng(1)

    def risk(u, table, p):
        values, gradients = loss(np.tile(np.float32(u), (6, 1)), table)
        return p @ np.asarray(values), p @ np.asarray(gradients)

    for _ in range(20):
        table, p = rng.normal(0, 5, (6, 5)).astype(np.float32), rng.dirichlet(np.ones(6))
        u = optimize.minimize(risk, np.zeros(5), (table, p), jac=True).x
        assert decisions.best_action(u) == np.argmin(p @ table)


@pytest.mark.slow
@pytest.mark.parametrize("base", ["generalized_cross_entropy", "cross_entropy"])
def test_it_is_exact(base):
    ours = soft_results(functools.partial(losses.action_surrogate, base=getattr(losses, base)))
    values, gradients = exact_by_label(base)
    for paid in np.float32([[0, 1, 0.125], [-1, 0, -1e-20], [1e6, 1e6 + 1, 1e6], [2, 2, 2]]):
        results = ours(paid)
        assert len(results[0]) == len(ROWS)
        assert_mixed(results, paid.max() - paid, values, gradients, (paid,))


@pytest.mark.slow
def test_its_temporaries_are_a_few_copies_of_the_logits():
    wide = jax.ShapeDtypeStruct((8, 4096), "f")
    program = compiled(losses.generalized_cross_entropy).lower(wide, wide).compile()
    assert program.memory_analysis().temp_size_in_bytes < 8 * (4 * wide.size)
