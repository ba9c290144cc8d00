"""The main job at full size, on Debian's dataset-fashion-mnist."""

import json
import resource
import subprocess
import sys

import pytest

from tests.helpers import FASHION_MNIST

pytestmark = pytest.mark.slow


def test_defaults_beat_every_method_of_table_2(tmp_path):
    command = ["-m", "jaxreject", "train", FASHION_MNIST, "--cost", "0.1", "--out", tmp_path]
    subprocess.run([sys.executable, *command], check=True)
    results = json.loads((tmp_path / "metrics.json").read_text())
    assert results["examples"] == {"train": 54_000, "validation": 6_000, "test": 10_000}
    assert results["test"]["zero_one_c"] < 0.0359
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 < 3e9
