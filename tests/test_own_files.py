"""Training and predicting on tables, through the command line."""

import numpy as np
import pytest
import sklearn.datasets

from jaxreject import workflows
from tests.helpers import command, read_csv, write_csv

IRIS = sklearn.datasets.load_iris()
SPECIES = np.array(["<b>$\\frac$", "NA", "=SUM(1) 花"])
FLOWERS = {
    "id": [f"{row:03}" for row in range(150)],
    **dict(zip("abcd", IRIS.data.T, strict=True)),
    "soil": ["clay", "sand", ""] * 50,
    "species": SPECIES[IRIS.target],
}


def rows_of(columns, rows):
    return {name: np.asarray(values)[rows] for name, values in columns.items()}


@pytest.fixture(scope="module")
def flowers(tmp_path_factory):
    folder, held = tmp_path_factory.mktemp("flowers"), np.arange(150) % 5 == 0
    train = write_csv(folder / "train.csv", rows_of(FLOWERS, ~held))
    test = write_csv(folder / "test.csv", rows_of(FLOWERS, held))
    printed = command(
        "train",
        train,
        "--test",
        test,
        "--label",
        "species",
        "--ignore",
        "id",
        "--out",
        folder / "run",
    )
    return folder, printed


def test_a_small_table_gives_a_sensible_model_and_text_stays_text(flowers):
    folder, printed = flowers
    results = workflows.load(folder / "run").metrics
    assert results["baselines"]["never_abstain"]["zero_one_c"] <= 0.1
    assert results["test"]["rejection_rate"] < 0.5
    assert "Classes (3)" in printed
    assert "<b>" not in (folder / "run/report.html").read_text()
    assert not results["notes"]


def test_predictions_on_the_test_file_are_those_behind_the_metrics(flowers):
    folder, _ = flowers
    command(
        "predict",
        folder / "run",
        folder / "test.csv",
        "--keep",
        "id",
        "species",
        "--out",
        folder / "out.csv",
    )
    written, run = read_csv(folder / "out.csv"), workflows.load(folder / "run")
    assert list(written) == ["id", "species", "decision", "rejected", "confidence"]
    assert written["id"] == FLOWERS["id"][::5]
    assert not any(cell.startswith("=") for column in written.values() for cell in column)
    rows = zip(written["rejected"], written["decision"], written["species"], strict=True)
    paid = [0.1 if rejected == "true" else decision != truth for rejected, decision, truth in rows]
    assert np.mean(paid) == pytest.approx(run.metrics["test"]["zero_one_c"])
    assert (run.predict(folder / "test.csv") == -1).tolist() == [
        r == "true" for r in written["rejected"]
    ]


def test_columns_match_by_name_and_the_cost_moves(flowers):
    folder, _ = flowers
    run = workflows.load(folder / "run")
    new = write_csv(folder / "new.csv", {"soil": ["peat"] * 150, **{c: FLOWERS[c] for c in "dcba"}})
    with pytest.warns(UserWarning, match="'soil' matches nothing from training in 100%"):
        shares = [workflows.predict(run, new, cost=c)["rejected"].mean() for c in (0.001, 0.1, 1)]
    assert shares[0] > shares[1] > shares[2] == 0
    assert "inputs. Choose another" in command("predict", run.path, new, "--out", new, status=1)
    write_csv(new, {name: FLOWERS[name] for name in ("soil", "a", "b", "c")})
    assert "'d'" in command("predict", run.path, new, "--out", folder / "no.csv", status=1)


def test_a_cost_column(tmp_path):
    table = write_csv(tmp_path / "t.csv", FLOWERS | {"price": [0, 1] * 75})
    options = ["--label", "species", "--ignore", "id", "--cost-column", "price", "--epochs", 3]
    assert "[0, 0.5)" in command(
        "train", table, *options, "--method", "cs", "--out", tmp_path / "r", status=1
    )
    assert "own cost" in command(
        "train", table, *options, "--method", "ce", "--out", tmp_path / "r"
    )
    assert workflows.predict(tmp_path / "r", table)["rejected"].tolist() == [True, False] * 75
