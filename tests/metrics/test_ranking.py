import numpy as np
import pytest
import sklearn.metrics

from jaxreject import metrics


@pytest.mark.parametrize("over", ["labels", "examples"])
@pytest.mark.parametrize("shape", [(1, 1), (30, 7), (700, 3), (3, 700)])
@pytest.mark.parametrize("masked", [False, True])
def test_average_precision_is_scikit_learns_with_ties(over, shape, masked):
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=shape).round(1), rng.random(shape) < 0.3
    known = rng.random(shape) < 0.8 if masked else np.ones(shape, bool)
    got = metrics.average_precision(scores, labels, over=over, where=known if masked else None)
    rankings = zip(*(a.T if over == "labels" else a for a in (scores, labels, known)), strict=True)
    for value, (s, y, k) in list(zip(got, rankings, strict=True))[:40]:
        expected = sklearn.metrics.average_precision_score(y[k], s[k]) if y[k].any() else np.nan
        np.testing.assert_allclose(value, expected)


def test_cases():
    assert metrics.average_precision(np.zeros(10_000), np.arange(10_000) == 7) == 0.0001
    scores, labels = [[np.inf, 0.1], [-np.inf, 0.3]], [[1, 0], [0, 0]]
    np.testing.assert_array_equal(metrics.average_precision(scores, labels), [1, np.nan])
    assert metrics.mean_average_precision(scores, labels) == 1
    assert np.isnan(metrics.mean_average_precision(scores, np.zeros((2, 2))))
    for errors in ([0, 1], [1, 0]):
        assert metrics.aurc([0.9, 0.9], errors) == pytest.approx(0.5)


def test_float64_scores_keep_their_order_and_are_not_changed():
    scores = 1 + np.array([[3e-12], [2e-12], [1e-12]])
    assert metrics.mean_average_precision(scores, [[1], [0], [0]]) == 1
    assert scores[0] > scores[1]


@pytest.mark.parametrize("levels", [1, 7, 10**9])
def test_the_areas_match_their_definitions(levels):
    rng = np.random.default_rng(0)
    confidence, errors = rng.integers(levels, size=300), rng.random(300) < 0.2
    shared = [errors[confidence == c].mean() for c in np.sort(confidence)[::-1]]
    assert metrics.aurc(confidence, errors) == pytest.approx(
        np.mean(np.cumsum(shared) / np.arange(1, 301))
    )
    assert metrics.augrc(confidence, errors) == pytest.approx(np.mean(np.cumsum(shared) / 300))
    assert metrics.aurc(confidence, np.zeros(300)) == 0


@pytest.mark.parametrize("metric", [metrics.mean_average_precision, metrics.aurc, metrics.augrc])
@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([np.nan], [1], "NaN"),
        ([], [], "empty"),
        ([[1.0, 2.0]], [1, 0], "must have shape"),
        ([1.0], [0.5], "0 or 1"),
    ],
)
def test_bad_input(metric, scores, labels, message):
    with pytest.raises(ValueError, match=message):
        metric(scores, labels)
