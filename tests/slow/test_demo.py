"""What `make demo` trains."""

import pytest

from jaxreject import workflows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("light_runs")]


@pytest.mark.parametrize("seed", range(10))
def test_abstaining_clearly_pays(seed, tmp_path):
    results = workflows.train(workflows.TrainConfig("half_digits", seed=seed), tmp_path).metrics
    risk, never = results["test"]["zero_one_c"], results["baselines"]["never_abstain"]["zero_one_c"]
    print(f"seed {seed}: a risk of {risk:.2%}, and {never:.2%} without abstaining")
    assert results["interval"][1] < min(never, 0.1)
