"""What the whole jobs promise on rows that are no plain independent draws."""

import dataclasses
import json
import warnings

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import special

from experiments.goals import commands, sources
from jaxreject import data, posthoc, workflows
from jaxreject.cli import main
from jaxreject.workflows._prepare import Splitter, prepare
from tests.helpers import record_of

pytestmark = pytest.mark.usefixtures("light_runs", "without_plots")

RISK, SETS = commands.MAIN.values()
LINEAR = {"model_options": {"widths": []}, "epochs": 1}


def table(rows):
    return rows.inputs | {"label": rows.labels.astype(str)}


def opening(metrics):
    return " ".join(metrics["opening"])


@pytest.mark.extended
@pytest.mark.parametrize(
    ("kind", "goal", "scope", "units", "seed"),
    [
        ("a long tail of classes", SETS, "data like the examples", 2500, 0),
        ("copies", RISK, "a new distinct row", 400, 0),
        ("groups", SETS, "a random row of a new group", 300, 0),
        ("an identifier", RISK, "data like the examples", 2000, 0),
        ("repeats by chance", RISK, "data like the examples", 5000, 1),
    ],
)
def test_a_seeded_draw_keeps_its_guarantee_and_says_what_for(kind, goal, scope, units, seed):
    run = commands.trained(sources.KINDS[kind], goal, seed)
    new = sources.KINDS[kind].new(np.random.default_rng(1), 3000)
    lost, answered = goal.figures(run.predict(table(new)), new.posterior)
    assert lost < (0.1 if goal.has_confidence else 0.16)
    assert answered > 0.5
    assert scope in opening(run.metrics)
    assert run.metrics["examples"]["test"] == 0.2 * units


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), commands.cases(commands.MAIN | commands.OTHERS))
def test_no_guarantee_breaks_more_often_than_it_may(kind, name):
    goal, cells = (commands.MAIN | commands.OTHERS)[name], 7 * len(sources.KINDS)
    draws = commands.simulate(sources.KINDS[kind], goal, 100 if name in commands.MAIN else 10)
    assert draws.chance(goal) > 0.05 / cells


def test_rows_in_date_order_give_a_backtest_also_when_evaluated(tmp_path):
    rows = table(sources.TIME.file(np.random.default_rng(0)))
    with pytest.warns(UserWarning, match="order of 'date'"):
        run = workflows.train(workflows.TrainConfig(rows, sets=0.9, **LINEAR), tmp_path)
    assert "backtest" in opening(run.metrics)
    later = workflows.evaluate(run, rows).metrics
    for text in (opening(run.metrics), (tmp_path / "report.html").read_text(), opening(later)):
        assert "guarantee" not in text


def test_the_command_prints_what_python_is_warned_of(tmp_path):
    rows = table(sources.sorted_by_class(np.random.default_rng(0), 200))
    lines = [rows, *zip(*rows.values(), strict=True)]
    for name, step in (("all.csv", 1), ("part.csv", 5)):
        (tmp_path / name).write_text("\n".join(",".join(map(str, row)) for row in lines[::step]))
    config = workflows.TrainConfig(
        tmp_path / "all.csv", test=tmp_path / "part.csv", model="mlp", epochs=1, validation_share=0
    )
    with pytest.warns(UserWarning, match=".") as caught:
        run = workflows.train(config, tmp_path / "run")
    warned = [str(each.message) for each in caught]
    assert sorted(warned) == sorted(run.metrics["notes"])
    assert "identifier: 'id'" in warned[0]
    assert "40 of the 200 training rows" in warned[1]
    flags = ["--test", config.test, "--model=mlp", "--epochs=1", "--validation-share=0"]
    with warnings.catch_warnings(action="error"):
        result = CliRunner().invoke(
            main, list(map(str, ["train", config.data, *flags, "--out", run.path]))
        )
    assert "identifier: 'id'" in " ".join(result.output.split())


def test_a_run_of_an_earlier_release_keeps_its_split_and_columns_and_promises_nothing(tmp_path):
    rows = table(sources.sorted_by_class(np.random.default_rng(0), 500))
    config = workflows.TrainConfig(rows, sets=0.9, **LINEAR)
    record = record_of(
        prepare(config, splitter=Splitter.reading(config, by_units=False)), version=2
    )
    del record["problem"]["by_units"], record["source"]["rescaled"]
    (tmp_path / "config.json").write_text(json.dumps(record))
    run = workflows.train(config, tmp_path)
    assert run.encoder.columns[0]["name"] == "id"
    shares = np.array(run.metrics["classes"]["examples"]) / 100
    np.testing.assert_allclose(shares, [np.mean(rows["label"] == c) for c in "ab"], atol=0.005)
    assert "guaranteed" not in opening(run.metrics)


def test_sets_never_cover_a_class_that_was_not_trained_on():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(1000, 3)), rng.choice(3, 1000, p=[0.46, 0.47, 0.07])
    rows = data.Dataset(logits, labels, untrained=[2])
    rule, notes = posthoc.Sets(0.9).fit(logits, rows, "none")
    covered = np.asarray(rule(logits))[np.arange(1000), labels] & (labels < 2)
    assert not notes
    assert covered.mean() == pytest.approx(0.9, abs=0.002)
    assert (
        posthoc.Sets(0.9).figures(np.asarray(rule(logits)), rows)["set_coverage"] == covered.mean()
    )
    assert "never trained" in posthoc.Sets(0.96).fit(logits, rows, "none").notes[0]


def scores(size, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 3, size)
    return {
        "logit_0": np.zeros(size),
        "logit_1": z,
        "label": 1 * (rng.random(size) < special.expit(z)),
    }


def repeated(columns, times):
    return {name: np.repeat(values, times) for name, values in columns.items()}


@pytest.mark.parametrize(
    ("columns", "read", "split", "counted"),
    [
        (repeated(scores(200), 5), {}, "copies", 200),
        (scores(1000) | {"logit_1": scores(1000)["logit_1"].round()}, {}, "rows", 1000),
        (scores(1000) | {"who": np.arange(1000) // 5}, {"group": "who"}, "groups", 200),
        (
            repeated(scores(200) | {"patient": np.arange(200)}, 5)
            | {"logit_0": scores(1000, 1)["logit_1"] / 30},
            {},
            "groups",
            200,
        ),
        (
            scores(1000)
            | {"on": (np.datetime64("2024") + np.arange(1000).astype("m8[D]")).astype(str)},
            {},
            "time",
            1000,
        ),
    ],
    ids=["copies", "ties", "named", "a key", "dates"],
)
def test_calibrate_counts_units(columns, read, split, counted, tmp_path):
    options = data.ReadOptions(**read)
    found = workflows.calibrate(columns, tmp_path / "rule.json", sets=0.9, read=options).metrics
    assert (found["split"], sum(found["examples"].values())) == (split, counted)
    assert ("guaranteed" in opening(found)) == (split != "time")


def test_an_interval_counts_a_group_of_equal_rows_once():
    labels, decisions = np.zeros(100, int), 1 * (np.arange(100) < 10)
    once, goal = data.Dataset(np.zeros((100, 1)), labels, "ab"), posthoc.Cost(0.1)
    rows = np.repeat(np.arange(100), 8)
    grouped = dataclasses.replace(once.take(rows), groups=rows)
    assert goal.interval(decisions[rows], grouped) == pytest.approx(goal.interval(decisions, once))


def test_train_calibrates_as_calibrate_does():
    """Soft labels shift the prior, which no temperature mends."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 1))
    y = 1 * (rng.random(2000) < special.expit(2 * x[:, 0]))
    rows = data.Dataset(x, y, soft_labels=np.eye(2)[y] * [1, 8])
    config = workflows.TrainConfig("", validation_share=0.4, **LINEAR | {"epochs": 5})
    fitted = workflows.fit_in_memory(config, rows)
    found = np.asarray(fitted.rule.probabilities(fitted.logits(x)))[:, 1]
    assert np.abs(found - special.expit(2 * x[:, 0])).mean() < 0.04


def test_copies_of_later_rows_do_not_narrow_a_verdict(tmp_path):
    workflows.calibrate(scores(500), tmp_path / "rule.json", cost=0.2)
    once, copied = (
        workflows.evaluate(tmp_path / "rule.json", repeated(scores(100, 1), times)).metrics
        for times in (1, 9)
    )
    assert copied["interval"] == pytest.approx(once["interval"])
