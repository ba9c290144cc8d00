import numpy as np
import pytest
from scipy import special

from jaxreject import posthoc


def log_loss(logits, labels, temperature):
    log_p = special.log_softmax(np.asarray(logits, float) / temperature, axis=1)
    return -log_p[np.arange(len(labels)), labels].mean()


@pytest.mark.parametrize("scale", [1e-20, 1e-3, 1, 1e4, 1e20])
def test_the_closed_form_at_any_scale(scale):
    temperature = posthoc.fit_temperature([[2 * scale, 0]] * 4, [0, 0, 0, 1])
    assert temperature == pytest.approx(scale * 2 / np.log(3), rel=1e-8, abs=0)


def test_it_recovers_the_temperature_that_made_the_labels():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 5))
    labels = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    assert posthoc.fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.03)


@pytest.mark.parametrize("masked", [-np.inf, -1e30])
def test_a_masked_class_changes_nothing(masked):
    temperature = posthoc.fit_temperature([[2, 0, masked]] * 4, [0, 0, 0, 1])
    assert temperature == pytest.approx(2 / np.log(3))


def test_separable_data_does_not_claim_certainty():
    temperature = posthoc.fit_temperature([[0.1, 0.0]] * 8, [0] * 8)
    assert special.expit(0.1 / temperature) == pytest.approx(9 / 10)


@pytest.mark.parametrize("seed", range(40))
def test_it_is_finite_positive_and_never_worse_than_one(seed):
    rng = np.random.default_rng(seed)
    logits = rng.integers(-2, 3, (rng.integers(1, 8), 3)) * 10.0 ** rng.integers(-8, 8)
    labels = [logits.argmax(1), logits.argmin(1), rng.integers(3, size=len(logits))][seed % 3]
    temperature = posthoc.fit_temperature(logits, labels)
    assert 0 < temperature < np.inf
    assert log_loss(logits, labels, temperature) <= log_loss(logits, labels, 1) + 1e-12


@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        ([[0, np.nan]], [0], "Row 0 of `logits` has NaN"),
        (np.zeros((0, 2)), [], "one or more rows"),
        ([[0, 1]], [2], "`labels` must be in"),
        ([[0, 1]], [0, 1], "`labels` must have shape"),
    ],
)
def test_bad_input(logits, labels, message):
    with pytest.raises(ValueError, match=message):
        posthoc.fit_temperature(logits, labels)
