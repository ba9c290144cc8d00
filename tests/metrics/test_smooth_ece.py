import numpy as np
import pytest
from scipy import optimize, stats

from jaxreject import metrics


def sample(power, shape, rows):
    rng = np.random.default_rng(0)
    p = rng.beta(*shape, rows)
    return p, rng.random(rows) < p**power


def by_definition(p, y):
    t = (np.arange(1000)[:, None] + 0.5) / 1000

    def error(width):
        images = (sign * p + shift for sign in (1, -1) for shift in (-2, 0, 2))
        kernel = sum(stats.norm.pdf(t, image[None], width) for image in images)
        return np.abs(kernel @ (y - p)).mean() / len(p)

    return optimize.brentq(lambda width: error(width) - width, 0.01, 1, xtol=1e-6)


@pytest.mark.parametrize(("power", "shape"), [(1, (1, 1)), (2, (0.2, 0.2))])
def test_it_is_its_definition(power, shape):
    p, y = sample(power, shape, 60)
    assert metrics.smooth_ece(p, y) == pytest.approx(by_definition(p, y), abs=1e-4)


def test_the_ends_and_a_mask():
    assert metrics.smooth_ece([0, 1], [0, 1]) == 0
    assert metrics.smooth_ece([1, 1, np.nan], [0, 1, 7], where=[1, 1, 0]) == pytest.approx(0.5)
    with pytest.raises(ValueError, match="If these are logits"):
        metrics.smooth_ece([2.0], [1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rows", [200, 20_000])
@pytest.mark.parametrize("power", [1, 0.7, 2])
@pytest.mark.parametrize("shape", [(1, 1), (5, 1), (2, 8)])
def test_it_agrees_with_relplot(power, shape, rows):
    p, y = sample(power, shape, rows)
    expected = pytest.importorskip("relplot").smECE(p, y.astype(float))
    assert metrics.smooth_ece(p, y) == pytest.approx(expected, abs=1e-3)
