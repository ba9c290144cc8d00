"""Published weights on real photographs, from the command line."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from jaxreject import data, workflows

pytestmark = pytest.mark.slow


def mean_ap(scores, test):
    known = np.ones_like(test.labels) if test.known is None else test.known
    columns = zip(test.labels.T, scores.T, known.T, strict=True)
    return np.mean([average_precision_score(y[k], s[k]) for y, s, k in columns if y[k].any()])


@pytest.mark.parametrize("name", ["voc100", "tiny_coco"])
def test_an_spa_head_ranks_far_better_than_chance(name, public_data, tmp_path):
    command = [sys.executable, "-m", "jaxreject", "train", public_data / name, "--out", tmp_path]
    command += ["--pretrained", "timm/resnet50.a1_in1k", "--head-only"]
    subprocess.run(command, check=True)

    run = workflows.load(tmp_path)
    source = data.load(public_data / name)
    test = data.split(source, validation_share=0, test_share=run.config.test_share).test
    scores, rng = run.logits(test), np.random.default_rng(0)
    ours, shuffled = (
        mean_ap(scores, test),
        [mean_ap(rng.permutation(scores), test) for _ in range(100)],
    )
    print(f"{name}: mAP {ours:.3f}; shuffled {np.mean(shuffled):.3f}, at most {max(shuffled):.3f}")
    assert run.config.method == "spa"
    assert run.metrics["test"]["map_labels"] == pytest.approx(ours, abs=1e-3)
    assert ours > max(np.mean(shuffled) + 0.2, *shuffled)
