"""The runner and its report. `.ci/run` also runs every config in tiny mode."""

import collections
import signal

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from experiments.report import __main__ as report
from experiments.report import statistics, tables
from experiments.runner import __main__ as runner
from experiments.runner import grid, measure
from experiments.runner.results import Results
from jaxreject import data, metrics, workflows
from jaxreject.training import Trainer
from tests.helpers import write_points

pytestmark = pytest.mark.usefixtures("light_runs")

CONFIG = """
[[grid]]
dataset = "points.npz"
recipe = "quick"
method = ["ce", "gce"]
cost = [0.1, 0.25]
seed = [0, 1]
teraflops = 0
train = { epochs = 2, learning_rate = 0.1, model_options = { widths = [8] } }
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    def invoke(arguments, status=0):
        folders = ("--data-dir", ".", "--runs", "runs", "--results", ".")
        result = CliRunner().invoke(
            runner.main, ["mine.toml", *folders, *arguments.split()], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    write_points(tmp_path)
    (tmp_path / "mine.toml").write_text(CONFIG)
    return invoke


@pytest.mark.extended
def test_a_cut_cell_resumes_and_a_finished_one_is_skipped(run, tmp_path, monkeypatch):
    def steps(loop):
        starts.append(loop.step)
        for progress in original(loop):
            if progress.step == 5:
                signal.raise_signal(signal.SIGTERM)
            yield progress

    starts, original = [], Trainer.steps
    monkeypatch.setattr(Trainer, "steps", steps)
    assert run("--method ce --seed 0", status=143).startswith("1 of 1 cells to run: about")
    run("--method ce --cost 0.10 --seed 0")
    assert run("--method ce --seed 0").startswith("0 of 1 cells")
    assert starts == [0, 5]  # One model served both costs.

    trained = workflows.load(tmp_path / "runs/points.npz/quick/rejection/ce,seed=0")
    test = data.split(data.load("points.npz")).test
    rows = Results(tmp_path).rows("rejection")
    assert [row["cost"] for row in rows] == ["0.1", "0.25"]
    for row in rows:
        cost = float(row["cost"])
        risk = metrics.zero_one_c(trained.predict(test, cost=cost), test.labels, cost=cost)
        assert float(row["zero_one_c"]) == pytest.approx(risk, 1e-5)


@pytest.mark.extended
def test_one_model_of_ce_is_read_at_each_pair_of_costs(run, tmp_path):
    pairs = CONFIG.replace("[0.1, 0.25]", "[[0.1, 0.1], [0.3, 0.3]]")
    (tmp_path / "mine.toml").write_text(pairs)
    run("--method ce --seed 0")
    cheap, dear = Results(tmp_path).rows("per_example_cost")
    assert float(cheap["rejection_rate"]) > float(dear["rejection_rate"])
    for row, cost in ((cheap, 0.1), (dear, 0.3)):
        rejected, error = float(row["rejection_rate"]), float(row["accepted_error"])
        risk = cost * rejected + (1 - rejected) * error
        assert float(row["zero_one_c"]) == pytest.approx(risk, 1e-4)


def test_shards_share_out_every_cell_once(run):
    def names(arguments):
        return [line.split()[1] for line in run(f"--dry-run {arguments}").splitlines()[1:]]

    assert len(names("")) == 6
    assert sorted(name for i in range(1, 5) for name in names(f"--shard {i}/4")) == sorted(
        names("")
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--method spa", "'ce', 'gce'"), ("--shard 0/2", "I/N"), ("table_9", "table_2")],
)
def test_bad_input(run, arguments, message):
    assert message in run(arguments, status=1)


@pytest.mark.parametrize("table", ["fine_tuning", "unknown"])
def test_a_grid_must_fit_its_results_file(run, tmp_path, table):
    (tmp_path / "mine.toml").write_text(f'{CONFIG}table = "{table}"')
    assert table in run("", status=1)


def test_the_configs_are_valid_and_cover_the_published_tables():
    cells = {name: grid.cells(name) for name in grid.config_names()}
    every = [cell for config in cells.values() for cell in config]
    assert len({cell.name for cell in every}) == len(every)
    for cell in every:
        method = {"method": cell.method, "method_options": cell.options}
        if cell.table in ("tabular", "deferral"):  # Peers and baselines are no `methods`.
            method = {}
        for choice in grid.combinations(cell.choose) if cell.seed == 0 else ():
            workflows.TrainConfig("anywhere", **cell.train | choice | method)
    for table in ("table_2", "table_3"):
        keys = [key for cell in cells[table] for key in cell.keys]
        trials = collections.Counter((k["dataset"], k["method"], k["cost"]) for k in keys)
        assert trials == {
            (r["dataset"], r["method"], r["cost"]): 5 for r in statistics.published(table)
        }
    for config in ("table_b2", "text"):
        settings = {cell.keys[0]["options"] for cell in cells[config]} - {""}
        assert settings == {row["options"] for row in statistics.published("table_b2")}


def test_costs_follow_the_auxiliary_classifier_which_sees_other_rows(tmp_path):
    class Perfect:
        def __init__(self, location):
            seen.append(location.load().train)

        def logits(self, part):
            return np.eye(2)[np.isin(part.labels, (1, 4, 7)).astype(int)]

    seen, rows = [], data.Dataset(np.arange(200.0)[:, None], np.arange(200) % 10)
    grouped = measure.sort_into_groups(data.Source(rows, rows), 0, tmp_path, Perfect)
    train = grouped.save(tmp_path / "costs.npz", (0.5, 0.25)).load().train
    np.testing.assert_array_equal(seen[0].labels, np.isin(seen[0].inputs[:, 0] % 10, (1, 4, 7)))
    assert (len(seen[0]), len(np.union1d(seen[0].inputs, train.inputs))) == (20, 200)
    np.testing.assert_array_equal(train.costs == 0.25, np.isin(train.labels, (1, 4, 7)))


@pytest.mark.parametrize("table", grid.KEY_COLUMNS)
def test_each_recorded_row_has_the_one_cell_that_repeats_it(table):
    cells = [cell for name in grid.config_names() for cell in grid.cells(name)]
    planned = [tuple(key.items()) for cell in cells if cell.table == table for key in cell.keys]
    columns = len(grid.KEY_COLUMNS[table])
    assert len(set(planned)) == len(planned)
    assert {tuple(row.items())[:columns] for row in Results().rows(table)} <= set(planned)


def test_settings_reach_the_training_and_its_model_options():
    cell = grid.cells("fine_tuning")[3]
    assert cell.keys[0]["options"] == (
        "learning_rate=0.01 backbone_rate=0.03 batch_size=8 feature_norm=False"
    )
    config = cell.train_config(grid.Location("anywhere"))
    assert (config.learning_rate, config.batch_size, config.epochs) == (0.01, 8, 20)
    options = {"interpolation": "bilinear", "backbone_rate": 0.03, "feature_norm": False}
    assert config.model_options == options


def repeated(arguments, table, data_dir, tmp_path):
    """The runner's new rows, which must be the recorded ones up to the processor's rounding."""
    folders = [f"--data-dir={data_dir}", f"--runs={tmp_path}", f"--results={tmp_path}"]
    result = CliRunner().invoke(runner.main, arguments.split() + folders, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    rows = Results(tmp_path).rows(table)
    assert rows
    for row in rows:
        key = {column: row[column] for column in grid.KEY_COLUMNS[table]}
        (recorded,) = statistics.matching(Results().rows(table), **key)
        assert list(row) == list(recorded)
        for name in row.keys() - key.keys():
            assert float(row[name]) == pytest.approx(float(recorded[name]), abs=0.003), key
    return rows


@pytest.mark.extended
def test_deferring_to_real_people(public_data, tmp_path):
    def cost(dataset, system):
        own = statistics.matching(rows, dataset=dataset, method=system)
        return statistics.mean(statistics.by_seed(own, "mean_cost"))

    cells = "--dataset cifar10h/densenet_bc_190 --dataset galaxy_zoo --seed 0 --seed 1 --seed 2"
    rows = repeated(f"deferral {cells}", "deferral", public_data, tmp_path)
    assert cost("cifar10h/densenet_bc_190", "fitted_rule") < 2.2
    assert cost("galaxy_zoo", "fitted_rule") < cost("galaxy_zoo", "model") + 0.3


@pytest.mark.extended
def test_a_peer_repeats_its_recorded_rows(public_data, tmp_path):
    cell = "--dataset credit_g --method logistic --seed 0"
    assert len(repeated(f"tabular {cell}", "tabular", public_data, tmp_path)) == 2


def test_bold_is_the_paired_t_test():
    best, near, far = [1.0, 2.0, 3.0], [1.3, 1.9, 3.1], [1.1, 2.11, 3.12]
    assert stats.ttest_rel(best, far).pvalue < 0.05 < stats.ttest_rel(best, near).pvalue
    contenders = {"best": best, "near": near, "far": far, "once": [0.5]}
    by_seed = {name: dict(zip("012", risks, strict=False)) for name, risks in contenders.items()}
    assert statistics.best_and_comparable(by_seed) == {"best", "near"}
    assert statistics.summary(by_seed["best"]) == "2.00 (0.58)"


def test_the_docs_show_the_recorded_results():
    by_name, pages = tables.all_tables(Results()), [p.read_text() for p in report.DOCS.glob("*.md")]
    assert all(any(f"<!-- table {name} -->" in page for page in pages) for name in by_name)
    assert all(report.filled(page, by_name) == page for page in pages), "Run experiments.report."
