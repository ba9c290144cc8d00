import numpy as np
import pytest

from jaxreject import metrics
from jaxreject.decisions import REJECT


def test_the_risk_splits_into_rejections_and_accepted_errors():
    rng = np.random.default_rng(0)
    decisions, labels = rng.integers(-1, 3, 1000), rng.integers(3, size=1000)
    rate, error = metrics.rejection_rate(decisions), metrics.accepted_error(decisions, labels)
    risk = metrics.zero_one_c(decisions, labels, cost=0.2)
    assert risk == pytest.approx(0.2 * rate + (1 - rate) * error)


def test_each_example_may_have_its_own_cost():
    risk = metrics.zero_one_c([REJECT, REJECT, 0, 0], [0, 0, 0, 1], cost=[0.1, 0.5, 0.9, 0.9])
    assert risk == pytest.approx(1.6 / 4)


def test_everything_rejected():
    assert metrics.zero_one_c([REJECT] * 3, [0, 1, 2], cost=0.25) == 0.25
    assert metrics.rejection_rate([REJECT] * 3) == 1
    assert np.isnan(metrics.accepted_error([REJECT] * 3, [0, 1, 2]))


def test_the_curve_matches_trying_every_threshold():
    rng = np.random.default_rng(0)
    confidence, errors = rng.integers(20, size=200) / 20, rng.random(200) < 0.3
    curve = metrics.risk_coverage(confidence, errors)
    np.testing.assert_array_equal(curve.threshold, np.unique(confidence)[::-1])
    np.testing.assert_allclose(curve.coverage, [np.mean(confidence >= t) for t in curve.threshold])
    np.testing.assert_allclose(
        curve.risk, [errors[confidence >= t].mean() for t in curve.threshold]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.zero_one_c([0, 1], [[0], [1]], cost=0.1), "`labels` must have shape"),
        (lambda: metrics.zero_one_c([0, 1], [0, -1], cost=0.1), "`labels` must be in"),
        (lambda: metrics.zero_one_c([0.9, 0.2], [0, 1], cost=0.1), "`decisions` must be integer"),
        (lambda: metrics.zero_one_c([0], [0], cost=2), "`cost` must be in"),
        (lambda: metrics.rejection_rate([]), "empty"),
        (lambda: metrics.risk_coverage([0.1, np.nan], [0, 1]), r"NaN, first at index \[1\]"),
        (lambda: metrics.risk_coverage([0.1, 0.2], [0, 2]), "`errors` must be 0 or 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_interval_matches_the_normal_one_on_many_rows():
    decisions = np.repeat([0, 1, REJECT], [8000, 500, 1500])
    paid = np.repeat([0, 1, 0.2], [8000, 500, 1500])
    interval = metrics.zero_one_c_interval(decisions, np.zeros(10_000, int), cost=0.2)
    np.testing.assert_allclose(
        interval - paid.mean(), np.array([-1.96, 1.96]) * paid.std() / 100, 0.1
    )


def test_the_interval_allows_for_mistakes_that_the_rows_lack():
    none = metrics.zero_one_c_interval(np.zeros(100, int), np.zeros(100, int), cost=0.1)
    assert none == pytest.approx((0, 1 - 0.025 ** (1 / 100)))
    # Most rows cost 0.1, and one in a hundred costs 1.
    decided = np.random.default_rng(0).choice([-1, 0, 1], (1000, 300), p=[0.8, 0.19, 0.01])
    low, high = np.transpose([metrics.zero_one_c_interval(d, 0 * d, cost=0.1) for d in decided])
    assert max(np.mean(low > 0.09), np.mean(high < 0.09)) <= 0.025
