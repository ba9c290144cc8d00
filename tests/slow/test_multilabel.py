"""Multi-label defaults on public sets, beside logistic regression, and memory on a wide one."""

import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from jaxreject import data, metrics, workflows

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("train", "test", "columns"),
    [
        ("bibtex/bibtex-train.arff", "bibtex/bibtex-test.arff", ()),
        ("yeast/yeast-train.arff", "yeast/yeast-test.arff", ()),
        ("meka/Music.arff", None, ()),
        ("goemotions/train.tsv", "goemotions/test.tsv", "text,labels,id"),
    ],
)
def test_defaults_rank_as_well_as_logistic_regression(public_data, train, test, columns, tmp_path):
    options, test = data.ReadOptions(columns=columns), test and public_data / test
    run = workflows.train(
        workflows.TrainConfig(public_data / train, test=test, read=options), tmp_path
    )
    seen, _, held = data.split(
        data.load(public_data / train, test=test, options=options), validation_share=0
    )
    encoder = data.fit_encoder(seen)
    peer = OneVsRestClassifier(LogisticRegression(max_iter=1000)).fit(
        encoder(seen).inputs, seen.labels
    )
    to_beat = metrics.mean_average_precision(
        peer.decision_function(encoder(held).inputs), held.labels
    )
    assert run.metrics["test"]["map_labels"] >= to_beat
    if "bibtex" in train:
        assert run.metrics["test"]["map_labels"] >= 0.38
        assert run.metrics["test"]["ace"] <= 0.05


def test_an_epoch_on_50_000_sparse_features_and_1_000_labels_fits_in_4_gb(tmp_path):
    rng = np.random.default_rng(0)
    with (tmp_path / "wide.svm").open("w") as file:
        for _ in range(50_000):
            features = np.unique(rng.integers(50_000, size=60))
            labels = ",".join(map(str, np.unique(features[::20] % 1000)))
            print(labels, *(f"{index}:1" for index in features), file=file)
    command = ["-m", "jaxreject", "train", "wide.svm", "--epochs", "1", "--out", "run"]
    with subprocess.Popen([sys.executable, *command], cwd=tmp_path) as process:
        _, status, usage = os.wait4(process.pid, 0)
    print(f"Peak memory: {usage.ru_maxrss * 1024 / 1e9:.2f} GB")
    assert status == 0
    assert usage.ru_maxrss * 1024 < 4e9
