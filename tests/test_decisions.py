import chex
import jax
import numpy as np
import pytest

from jaxreject import decisions
from jaxreject.decisions import REJECT
from tests.helpers import conditional_risk


def test_augmented_argmax_rejects_on_a_tie():
    logits = [[3, 1, 2], [1, 3, 2], [1, 2, 3], [2, 1, 2], [1, 0, -np.inf]]
    assert decisions.augmented_argmax(logits).tolist() == [0, 1, REJECT, REJECT, 0]
    assert decisions.augmented_confidence(logits).tolist() == [1, 1, -1, 0, np.inf]


def test_chow_rejects_on_a_tie():
    probabilities = [[0.75, 0.25], [0.24, 0.76], [1, 0]]
    assert decisions.chow(probabilities, cost=0.25).tolist() == [REJECT, 1, 0]
    assert decisions.chow(probabilities, cost=[1, 0.1, 0]).tolist() == [0, REJECT, REJECT]


class TestShortCosts(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_a_cost_broadcasts_over_axes_of_length_1(self):
        chow, p = self.variant(decisions.chow), np.full((2, 2, 2), [0.75, 0.25])
        assert chow(p, cost=np.array([[0.1], [0.5]])).tolist() == [[REJECT, REJECT], [0, 0]]
        assert chow(p, cost=np.array([[0.1, 0.5]])).tolist() == [[REJECT, 0], [REJECT, 0]]
        with pytest.raises(ValueError, match="`cost` must have shape"):
            chow(p, cost=np.array([0.1, 0.5]))


def test_no_decision_beats_chows_rule():
    rng = np.random.default_rng(0)
    posterior, cost = rng.dirichlet([0.5] * 4, 500), rng.uniform(size=500)
    risk = conditional_risk(np.asarray(decisions.chow(posterior, cost=cost)), posterior, cost)
    np.testing.assert_allclose(risk, np.minimum(cost, 1 - posterior.max(1)))


def test_cost_sensitive_needs_exactly_one_positive_logit():
    logits = [[2, -1, -3], [-2, -1, -3], [2, 1, -3], [0, -1, -1], [-4, 0, 1]]
    assert decisions.cost_sensitive(logits).tolist() == [0, REJECT, REJECT, REJECT, 2]
    assert decisions.cost_sensitive_confidence(logits).tolist() == [1, -1, -1, 0, 0]


@pytest.mark.parametrize(
    "decode",
    [decisions.augmented_argmax, decisions.cost_sensitive, lambda p: decisions.chow(p, cost=0.5)],
)
def test_nan_rejects(decode):
    assert jax.jit(decode)(np.array([[1, np.nan, 0], [1, 0, 0]])).tolist() == [REJECT, 0]


def test_chow_refuses_logits_and_a_cost_that_would_broadcast():
    with pytest.raises(ValueError, match=r"`probabilities` must be in \[0, 1\].*link"):
        decisions.chow([[2.0, -1.0]], cost=0.1)
    with pytest.raises(ValueError, match="`cost` must have shape"):
        decisions.chow([[0.5, 0.5]] * 2, cost=[[0.1], [0.1]])
