"""The comparison of learning to reject with confidence thresholding."""

import itertools

import numpy as np
import pytest

from experiments.report.statistics import matching
from experiments.runner.results import Results
from experiments.thresholding import risks, settings
from jaxreject import data
from tests.helpers import gaussians


@pytest.mark.parametrize("seed", range(5))
def test_the_fitted_threshold_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    scores = rng.uniform(-0.8, 0.2, 40)
    regrets = (rng.random(40) > scores + 0.8) - rng.choice([0.05, 0.3], 40)
    least = min(regrets[scores >= threshold].sum() for threshold in [*scores, 1])
    found = regrets[scores > risks.best_threshold(scores, regrets)].sum()
    assert found == pytest.approx(least)


def test_every_method_was_recorded_with_the_same_seeds_and_optimisers():
    recorded = Results().rows("thresholding")
    for setting in (*settings.UNTUNED, *settings.TUNED.values()):
        labels, optimizers = risks.plan(setting)
        rows = matching(recorded, dataset=setting.dataset, recipe=setting.recipe)
        wanted = {(m, o, str(seed)) for m in labels for o in optimizers for seed in range(5)}
        assert {(row["method"], row["options"], row["seed"]) for row in rows} == wanted


@pytest.mark.extended
def test_thresholding_a_well_specified_model_has_the_bayes_risk():
    (train, _), (validation, _), (test, posterior) = (gaussians(2000, seed) for seed in range(3))
    setting, parts = settings.Setting("linear", "", ()), data.Splits(train, validation, test)
    first_method = itertools.islice(risks.rows(setting, parts, seed=0), len(risks.plan(setting)[1]))
    row = min(first_method, key=lambda row: float(row["validation"]))
    bayes = np.minimum(1 - posterior.max(axis=1), setting.cost).mean()
    assert row["method"] == "ce"
    assert [float(row["test"]), float(row["test_threshold"])] == pytest.approx(
        [bayes] * 2, abs=0.01
    )
