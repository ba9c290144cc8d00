"""Each goal from `calibrate` to `predict` and `evaluate`, and `evaluate` on each stored run."""

import dataclasses
import json
import pathlib
import re

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from scipy import special
from sklearn import metrics as peer

from jaxreject import InputError, data, links, workflows
from jaxreject._splits import split_source
from tests.data.files import noted
from tests.helpers import command, read_csv, write_csv

pytestmark = pytest.mark.usefixtures("light_runs")

STORED = pathlib.Path(__file__).parents[1] / "stored"
NAMES = np.array(["ok", "fraud"])
TAGS = ["cat", "dog", "fox"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, without_plots):
    monkeypatch.chdir(tmp_path)


def payments(name, size, seed, *, drifted=False):
    """4% are fraud. After the drift, the model sees nothing and is unsure of many rows."""
    rng = np.random.default_rng(seed)
    fraud = rng.random(size) < 0.04
    signal = rng.normal(size=size) + (1.5 if drifted else 2.5 * fraud)
    p = special.expit(2.5 * signal - 2.5**2 / 2 + special.logit(0.04))
    write_csv(pathlib.Path(name), {"p_fraud": p.round(6), "label": NAMES[fraud * 1]})
    return NAMES[fraud * 1]


def codes(metrics):
    return [getattr(note, "code", None) for note in metrics["notes"]]


def extended(*values):
    return pytest.param(*values, marks=pytest.mark.extended)


@pytest.mark.parametrize(
    "goal",
    [
        "--max-risk 0.1 --per-class misses",
        "--class-sets 0.9",
        extended("--cost 0.05"),
        extended("--max-risk 0.02"),
        extended("--max-risk 0.3 --per-class answers"),
        extended("--coverage 0.8"),
        extended("--sets 0.95"),
        extended("--cost-table costs.csv"),
    ],
)
def test_a_goal_is_kept_next_month_and_broken_after_a_drift(goal, tmp_path):
    (tmp_path / "costs.csv").write_text("truth,ok,fraud,review\nok,0,1,0.3\nfraud,20,0,0.3\n")
    payments("held.csv", 6000, 0), payments("next.csv", 1800, 1)
    payments("drift.csv", 1800, 2, drifted=True)
    command("calibrate", "held.csv", *goal.split(), "--out", "rule.json")
    opening = json.loads((tmp_path / "rule.json").read_text())["metrics"]["opening"]
    assert [len(re.findall(r"\.( |$)", sentence)) for sentence in opening] == [1, 1, 1]
    assert "1,800 test examples" in opening[0]
    assert "95% interval" in opening[2]
    command("evaluate", "rule.json", "next.csv", "--out", "e.htm")
    assert "broken" in command("evaluate", "rule.json", "drift.csv", "--out", "e.htm", status=3)
    assert "<td>broken</td>" in (tmp_path / "e.htm").read_text()
    for extra in (["--best-guess", "--class-probabilities"], []):
        command("predict", "rule.json", "next.csv", *extra, "--out", "p.csv")


def test_the_figures_are_those_of_the_predictions_and_a_rare_class_that_is_missed_is_named():
    payments("held.csv", 6000, 0)
    truth = payments("next.csv", 1800, 1)
    (note,) = workflows.calibrate("held.csv", "rule.json", max_risk=0.02).metrics["notes"]
    assert (note.code, note.values["name"]) == ("rare_class", "fraud")
    assert "per_class" in note.options
    found = workflows.evaluate("rule.json", "next.csv").metrics
    columns = workflows.predict("rule.json", "next.csv", best_guess=True, class_probabilities=True)
    decided = np.array([name or "none" for name in columns["decision"]])
    precision, recall, _, sizes = peer.precision_recall_fscore_support(truth, decided, labels=NAMES)
    for name, expected in (("precision", precision), ("recall", recall), ("examples", sizes)):
        np.testing.assert_allclose(found["classes"][name], expected)
    assert found["classes"]["passed"] == [np.sum(columns["rejected"][truth == n]) for n in NAMES]
    assert found["checks"][0]["value"] == np.mean((decided != truth)[~columns["rejected"]])
    assert columns["rejected"].any()
    assert columns["best_guess"] == NAMES[(columns["probability_fraud"] > 0.5) * 1].tolist()


def test_a_report_with_no_mistake_in_few_rows_does_not_forbid_all_mistakes():
    for name, size, mistakes in (("held", 100, 0), ("next", 1000, 10)):
        labels = np.arange(size) % 2
        logits = 9 * np.eye(2)[np.where(np.arange(size) < mistakes, 1 - labels, labels)]
        np.savez(name, logits=logits, labels=labels)
    assert workflows.calibrate("held.npz", "r.json", cost=0.1).metrics["interval"][1] > 0.1
    assert workflows.evaluate("r.json", "next.npz").verdict == "holds"


def test_scores_may_be_in_memory():
    payments("held.csv", 6000, 0)
    frame = pd.read_csv("held.csv")
    rules = [workflows.calibrate(s, "r.json", max_risk=0.02).rule for s in ("held.csv", frame)]
    assert rules[0].to_json() == rules[1].to_json()
    rejected = workflows.predict("r.json", frame[["p_fraud"]])["rejected"]
    assert workflows.evaluate("r.json", frame).metrics["test"]["rejection_rate"] == rejected.mean()


def stored_cases():
    for path in sorted(STORED.glob("*/predictions.json")):
        for name, case in json.loads(path.read_text()).items():
            marks = [] if name in ("rule.json", "deferral_run") else [pytest.mark.extended]
            paths = path.with_name(name), path.with_name(case["data"])
            yield pytest.param(*paths, id=f"{path.parent.name}-{name}", marks=marks)


@pytest.mark.parametrize(("model", "source"), list(stored_cases()))
def test_what_a_release_stored_is_evaluated(model, source):
    is_useless = model.name == "resnet_run"  # It has always cost more than abstaining.
    if model.is_dir():
        model = workflows.load(model)
        source = source.with_name(model.config.data)
    result = workflows.evaluate(model, source, "report.html")
    assert (result.verdict == "broken") == is_useless
    assert "in its own report" in result.report.read_text()
    if isinstance(model, workflows.Run):
        assert "same_rows" in codes(result.metrics)
        rows = data.load_as_is(source, options=model.config.read)
        shares = {"validation_share": 0, "test_share": 0.2, "seed": 0}
        stratified = model.metrics["split"] == "stratified"
        test = split_source(rows, **shares, stratified=stratified).parts.test
        if test.experts is not None:  # The stored figures took a blank for a mistake.
            wrong = (test.labels[:, None] + 1) % test.num_classes
            test = dataclasses.replace(
                test, experts=np.where(test.experts < 0, wrong, test.experts)
            )
        again = workflows.evaluate(model, test).metrics["test"]
        assert {k: again[k] for k in model.metrics["test"]} == pytest.approx(
            model.metrics["test"], abs=1e-4
        )


def test_new_rows_are_read_by_the_classes_and_columns_of_the_run(tmp_path):
    run = workflows.load(STORED / "version_1/table_run")
    table = read_csv(STORED / "version_1/table.csv")
    whole = workflows.evaluate(run, table).metrics["classes"]
    spelled = {"oak": "OAK", "elm": "", "ash": "yew"}
    later = {"Kind": [spelled[kind] for kind in table.pop("kind")], **dict(reversed(table.items()))}
    found = workflows.evaluate(run, write_csv(tmp_path / "later.csv", later)).metrics
    assert found["classes"]["name"] == ["ash", "elm", "oak", "yew"]
    assert found["classes"]["examples"] == [0, 0, whole["examples"][2], whole["examples"][0]]
    assert found["classes"]["right"] == [0, 0, whole["right"][2], 0]
    assert noted(found["notes"]).keys() >= {"unlabelled_rows", "new_classes"}
    assert noted(found["notes"])["new_classes"]["classes"] == ("yew",)
    for labels, message in (
        ({}, "'kind'"),
        ({"kind": range(120)}, "'0', '1'.*'ash'"),
    ):
        with pytest.raises(InputError, match=message):
            workflows.evaluate(run, write_csv(tmp_path / "later.csv", table | labels))


@pytest.mark.extended
def test_pictures_of_another_size_are_evaluated_without_those_that_cannot_be_read(tmp_path):
    for folder, colour, side in (("a/cat", "red", 8), ("a/dog", "blue", 8), ("b/dog", "blue", 11)):
        (tmp_path / folder).mkdir(parents=True)
        for index in range(12):
            picture = PIL.Image.new("RGB", (side, side), colour)
            picture.putpixel((0, 0), (0, index, 0))  # Or they would be copies.
            picture.save(f"{folder}/{index}.png")
    (tmp_path / "b/dog/0.png").write_text("x")
    paths = ["b/dog/0.png", "a/cat/1.png", "b/dog/1.png", "a/cat/2.png"]
    write_csv(tmp_path / "b.csv", {"path": paths, "label": ["dog", "", "dog", "cat"]})
    config = workflows.TrainConfig("a", model="mlp", epochs=3, class_sets=0.5)
    run, read = workflows.train(config, "run"), data.ReadOptions(skip_unreadable=True)
    for source, examples in (("b", [0, 11]), ("b.csv", [1, 1])):
        classes = workflows.evaluate(run, source, read=read).metrics["classes"]
        assert classes["examples"] == classes["right"] == classes["given"] == examples


@pytest.mark.extended
def test_a_miss_rate_serves_train_as_it_does_calibrate():
    scores, _, labels = tagged(1000, 0)
    np.savez("tags.npz", inputs=scores, labels=labels)
    command("train", "tags.npz", "--max-miss-rate", 0.2, "--epochs", 3, "--out", "run")
    run = workflows.load("run")
    assert run.rule.probability.func is links.spa_probability
    assert run.metrics["test"]["miss_rate"] == pytest.approx(0.2, abs=0.1)


def test_labels_are_numbered_as_at_calibration_whatever_the_later_file_shows(tmp_path):
    logits = np.random.default_rng(0).normal(0, 4, (300, 3))
    scores = {f"p{k + 1}": column for k, column in enumerate(logits.T)}
    write_csv(tmp_path / "held.csv", scores | {"label": logits.argmax(1)})
    workflows.calibrate("held.csv", "rule.json", cost=1)
    rows = logits.argmax(1) > 0
    later = {name: column[rows] for name, column in reversed(scores.items())}
    write_csv(tmp_path / "later.csv", later | {"label": logits.argmax(1)[rows]})
    assert workflows.evaluate("rule.json", "later.csv").metrics["test"]["accepted_error"] == 0
    with pytest.raises(InputError, match="`calibrate`"):
        workflows.evaluate("rule.json", "later.csv", "rule.html")


@pytest.mark.extended
def test_top_scores_are_counted_by_their_true_classes(tmp_path):
    answers, confidence = ["a", "b", "b", "c"] * 50, [0.99, 0.99, 0.99, 0.4] * 50
    top = {"label": ["a", "b", "c", "a"] * 50, "pred": answers, "confidence": confidence}
    write_csv(tmp_path / "top.csv", top)
    workflows.calibrate("top.csv", "rule.json", coverage=0.6)
    classes = workflows.evaluate("rule.json", "top.csv").metrics["classes"]
    assert (classes["right"], classes["passed"]) == ([50, 50, 0], [50, 0, 0])
    assert workflows.predict("rule.json", "top.csv", best_guess=True)["best_guess"] == answers
    with pytest.raises(InputError) as refused:
        workflows.calibrate("top.csv", "rule.json", sets=0.9)
    assert "per_class" in refused.value.options


def tagged(size, seed):
    """Scores of SPA at its optimum, the true probabilities, and labels drawn from those."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(1, 2, (size, 3))
    truth = np.asarray(links.spa_probability(scores, k_neg=2.0))
    return scores, truth, rng.random(truth.shape) < truth


def by_tag(pattern, values):
    return {pattern.format(tag): column for tag, column in zip(TAGS, values.T, strict=True)}


def test_multilabel_scores_become_probabilities_through_their_losss_link(tmp_path):
    scores, truth, labels = tagged(1000, 0)
    write_csv(tmp_path / "s.csv", by_tag("p_{}", special.expit(scores)) | by_tag("{}", labels * 1))
    command("calibrate", "s.csv", "--loss", "spa", "--k-neg", 2, "--out", "rule.json")
    columns = workflows.predict("rule.json", "s.csv")
    np.testing.assert_allclose(np.column_stack([columns[t] for t in TAGS]), truth, atol=1e-4)
    decided = workflows.predict("rule.json", "s.csv", cost=0.2)
    assert [row.count("cat") for row in decided["decision"]] == list(truth[:, 0] > 0.8)
    assert workflows.evaluate("rule.json", "s.csv").metrics["checks"] == []


@pytest.mark.extended
def test_rounded_probabilities_of_labels_that_are_sure_and_wrong_are_remarked_on():
    _, truth, labels = tagged(1000, 0)
    np.savez("s.npz", probabilities=truth.round(1), labels=labels)
    assert codes(workflows.calibrate("s.npz", "r.json").metrics) == ["certain_and_wrong"]


@pytest.mark.extended
@pytest.mark.parametrize("goal", [{"max_miss_rate": 0.1}, {"cost": 0.2}], ids=str)
def test_a_multilabel_goal_is_kept_and_broken(goal):
    for name, seed, shift in (("held", 0, 0), ("next", 1, 0), ("drift", 2, -3)):
        scores, _, labels = tagged(1000, seed)
        np.savez(name, logits=scores + shift, labels=labels, class_names=TAGS)
    workflows.calibrate("held.npz", "rule.json", **goal)
    kept = workflows.evaluate("rule.json", "next.npz")
    assert kept.verdict != "broken" == workflows.evaluate("rule.json", "drift.npz").verdict
    for _ in range(2):
        given = workflows.predict("rule.json", "next.npz", "p.csv", best_guess=True)["decision"]
    assert kept.metrics["classes"]["given"] == [sum(t in row for row in given) for t in TAGS]


@pytest.mark.parametrize(
    ("source", "options", "named"),
    [
        ("held", {"coverage": 0.8, "sets": 0.9}, {"coverage", "sets"}),
        ("held", {"cost": 0.1, "per_class": "misses"}, {"per_class", "max_risk", "class_sets"}),
        ("held", {"max_miss_rate": 0.1}, {"max_miss_rate", "max_risk", "per_class"}),
        ("held", {"cost": 0.1, "loss": "bce"}, {"loss"}),
        ("tags", {"sets": 0.9}, {"cost", "max_miss_rate"}),
        ("tags", {"loss_options": {"gamma_neg": 2}}, {"gamma_neg", "loss"}),
        ("tags", {"calibration": "none"}, {"calibration"}),
        ("held", {"coverage": 80}, "`coverage`"),
        ("held", {"sets": 1}, "`sets`"),
        ("held", {"class_sets": 1}, "`class_sets`"),
        ("tags", {"loss": "gce"}, "'gce'"),
        ("backwards", {}, "chance"),
    ],
)
def test_goals_and_options_that_clash(source, options, named, tmp_path):
    payments("held.csv", 100, 0)
    scores, _, labels = tagged(100, 0)
    for name, sign in (("tags", 1), ("backwards", -1)):
        write_csv(tmp_path / f"{name}.csv", by_tag("z_{}", sign * scores) | by_tag("y_{}", labels))
    with pytest.raises(InputError) as refused:
        workflows.calibrate(f"{source}.csv", "rule.json", **options)
    error = refused.value
    assert named in str(error) if isinstance(named, str) else named == set(error.options)
