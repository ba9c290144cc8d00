"""An error budget and each multi-label method, through the command line."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special

from jaxreject import data, metrics, workflows
from tests.helpers import command, read_csv, write_csv

pytestmark = pytest.mark.usefixtures("light_runs")


def test_an_error_budget_is_certified_on_validation_rows(tmp_path):
    command(
        "train", "digits", "--max-risk", 0.03, "--model", "mlp", "--epochs", 8, "--out", tmp_path
    )
    run = workflows.load(tmp_path)
    assert (run.config.method, run.metrics["kept_epoch"], run.rule.max_risk) == ("ce", 8, 0.03)
    assert run.metrics["test"]["rejection_rate"] < 0.3
    assert run.metrics["test"]["accepted_error"] < 0.04
    assert "cannot be moved" in command(
        "predict", tmp_path, "digits", "--cost", 0.1, "--out", tmp_path / "x.csv", status=1
    )


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """A table with known probabilities, a tenth of its labels unknown, and one label never set."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2000, 3))
    truth = special.expit(1.5 * inputs - 1)
    labels = np.where(
        rng.random(truth.shape) < 0.1, "?", (rng.random(truth.shape) < truth).astype(int)
    )
    columns = dict(zip(["x1", "x2", "x3", "a", "b", "c"], [*inputs.T, *labels.T], strict=True))
    return write_csv(tmp_path_factory.mktemp("tags") / "t.csv", columns | {"d": [0] * 2000}), truth


@pytest.mark.parametrize(
    "method",
    ["", "--method asy --gamma-neg 2", "--method focal", "--method bce --pair-weight 0.1"],
)
def test_multilabel_probabilities_are_close_to_the_true_ones(tagged, method, tmp_path):
    table, truth = tagged
    printed = command(
        "train", table, "--label", *"abcd", *method.split(), "--epochs", 10, "--out", tmp_path
    )
    run = workflows.load(tmp_path)
    assert run.config.method in (method or "spa")
    assert run.metrics["test"].keys() == {"map_labels", "map_examples", "ece", "ace", "mce"}
    assert run.metrics["left_out"]["labels"] == 1
    assert "The model's output is the loss's link" in printed
    assert (tmp_path / "reliability.png").exists()
    columns = workflows.predict(run, table)
    assert list(columns) == list("abcd")
    assert np.abs(np.column_stack([columns[name] for name in "abc"]) - truth).mean() < 0.06
    far = {"x1": [0, 99], "x2": [0, 0], "x3": [0, 0]}
    for _ in range(2):
        with pytest.warns(UserWarning, match="'x1' is 99"):
            assert np.isnan(workflows.predict(run, far, tmp_path / "p.csv")["a"]).tolist() == [0, 1]
    test = data.split(data.load(table, options=run.config.read)).test
    ace = metrics.calibration_errors(run.predict(test), test.labels, where=test.known).ace
    assert ace == json.loads((tmp_path / "metrics.json").read_text())["test"]["ace"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method gce", "Choose from: spa, asy, focal, bce."),
        ("--max-risk 0.1", "Leave out any other goal"),
        ("--k-neg 0", "`k_neg` must be"),
    ],
)
def test_what_does_not_fit_multilabel_data_is_refused(tagged, options, message, tmp_path):
    assert message in command(
        "train", tagged[0], "--label", *"abcd", *options.split(), "--out", tmp_path, status=1
    )


def test_rows_in_another_unit_get_no_answer_and_say_why(flowers):
    folder, _ = flowers
    run, out = workflows.load(folder / "run"), folder / "units.csv"
    frame = pd.DataFrame(FLOWERS)[::5]
    frame["a"] *= np.tile([1, 1000], 15)
    frame.to_csv(new := folder / "mixed.csv", index=False)
    with warnings.catch_warnings(action="always"):
        printed = command("predict", run.path, new, "--out", out)
        written = read_csv(out)
        command("predict", run.path, new, "--answer-outside", "--out", out)
    assert "Read mixed.csv as text in utf-8" in printed
    assert "Column 'a' has moved: 50% of the rows" in printed
    assert "15 of 30 rows are unlike all in training" in printed
    assert [bool(why) for why in written["input_warning"]] == [False, True] * 15
    assert written["input_warning"][1].startswith("'a' is 5400, far outside")
    withheld = [set(written[name][1::2]) for name in ("decision", "rejected", "confidence")]
    assert withheld == [{""}, {"true"}, {""}]
    anyway = read_csv(out)
    assert anyway["confidence"][::2] == written["confidence"][::2]
    assert all(anyway["confidence"])
    with pytest.warns(UserWarning, match="'a'"):
        assert (run.predict(frame)[1::2] == -1).all()
    with pytest.warns(UserWarning, match="'a'"):
        assert (run.predict(frame, cost=1, answer_outside=True) >= 0).all()


def test_a_frame_or_an_array_gives_the_files_result_and_an_empty_row_stays(flowers):
    folder, _ = flowers
    run, frame = workflows.load(folder / "run"), pd.read_csv(folder / "test.csv")
    expected = workflows.predict(run, folder / "test.csv")
    for rows in (frame, frame[[*"abcd", "soil"]].to_numpy()):
        np.testing.assert_equal(workflows.predict(run, rows), expected)
        np.testing.assert_array_equal(run.logits(rows), run.logits(folder / "test.csv"))
    lines = (folder / "test.csv").read_text().splitlines()
    (gapped := folder / "gapped.csv").write_text("\n".join([*lines[:3], ",,,,,,", *lines[3:]]))
    for _ in range(2):
        found = workflows.predict(run, gapped, folder / "gapped-out.csv", keep="id")
    assert found["id"][1:4] == ["005", "", "010"]
    assert found["decision"] == [*expected["decision"][:2], None, *expected["decision"][2:]]
    assert run.predict(gapped).tolist() == np.insert(run.predict(frame), 2, -1).tolist()


def test_training_says_what_it_read(flowers):
    assert "Read train.csv as text in utf-8 (the first that fits), with ','" in flowers[1]
    assert "The labels are in 'species', by --label." in flowers[1]
