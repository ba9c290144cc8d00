"""What a command writes is whole, and never takes the place of the user's own file."""

import os
import pathlib
import resource
import shutil

import numpy as np
import pytest

from jaxreject import InputError, _storage, workflows
from jaxreject.workflows._csv import write_table
from tests.helpers import command, snapshot, write_csv

STORED = pathlib.Path(__file__).with_name("stored") / "version_1"
SCORES = STORED / "scores.npz"


@pytest.fixture(scope="module")
def tagger():
    return workflows.load(STORED / "multilabel_run")


def test_a_failed_calibration_leaves_the_old_rule_and_report(tmp_path):
    arguments = ("calibrate", SCORES, "--out", tmp_path / "rule.json", "--cost")
    command(*arguments, 0.1)
    before, limits = snapshot(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    # The second limit lets the rule through, and stops its report.
    for size in (0, 2 * len(before[tmp_path / "rule.json"][0])):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            printed = command(*arguments, 0.1, status=1)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert "File too large. Any earlier file is intact" in printed
        assert snapshot(tmp_path) == before


def test_calibrate_replaces_an_empty_file_and_its_own_but_no_other_page(tmp_path):
    rule, page = tmp_path / "rule.json", tmp_path / "rule.html"
    shutil.copy(STORED / "rule.json", rule)
    page.write_text("<!doctype html>\n<title>My thesis</title>")
    with pytest.raises(InputError, match=r"rule\.html exists"):
        workflows.calibrate(SCORES, rule, cost=0.1)
    page.write_text("")
    assert workflows.calibrate(SCORES, rule, cost=0.1).report.stat().st_size


def test_predictions_replace_predictions_of_any_model(tagger, tmp_path):
    out = tmp_path / "out.csv"
    out.touch()
    for _ in range(2):
        workflows.predict(tagger, STORED / "labels.npz", out)
        workflows.predict(STORED / "rule.json", SCORES, out)
    assert out.read_text().startswith("decision,rejected,confidence")

    kept = {"id": ["a", "b"]}
    probabilities = dict.fromkeys(tagger.class_names, np.float32([1 / 3, 1e-7 / 3]))
    skipped = {"decision": ["x", None], "rejected": [False, None], "confidence": [0.5, None]}
    for columns in (kept | probabilities, kept | skipped | {"skipped": [None, "is empty"]}):
        write_table(out, columns)
        workflows.predict(tagger, STORED / "labels.npz", out)
        assert not out.read_text().startswith("id")


@pytest.mark.parametrize("cells", [[0, 1], [0.0, 1.0], [0.25, 0.9], [1 / 3, 2 / 3], ["yes", "no"]])
def test_predictions_never_replace_a_table_with_the_very_same_labels(tagger, cells, tmp_path):
    table = write_csv(tmp_path / "t.csv", {"x": [3, 4]} | dict.fromkeys(tagger.class_names, cells))
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="does not look like an earlier result of `predict`"):
        workflows.predict(tagger, STORED / "labels.npz", table)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "content",
    [
        (STORED / "table.csv").read_bytes(),
        SCORES.read_bytes(),
        b"\n",
        b"skipped\n",
        b"0.5\n",
        b"decision,rejected,confidence,checked by\r\nash,false,0.9,me\r\n",
        b"decision,rejected,confidence\r\nhire,never,high\r\n",
    ],
    ids=["table", "archive", "blank", "one word", "one number", "reviewed", "same header"],
)
def test_predictions_never_replace_another_file(content, tmp_path):
    (tmp_path / "mine").write_bytes(content)
    arguments = ("predict", STORED / "rule.json", SCORES, "--out")
    assert "Nothing was changed" in command(*arguments, tmp_path / "mine", status=1)
    assert (tmp_path / "mine").read_bytes() == content
    assert "is a folder" in command(*arguments, tmp_path, status=1)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "@a", " -b", "-0.5", "+1+1", 'a,"b"']
    columns = {"=id": texts, "p": np.full(6, -0.1, np.float32), "no": np.arange(6) > 0}
    write_table(tmp_path / "out" / "a.csv", columns | {"n": [None] * 6})
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.csv"]
    assert (tmp_path / "out" / "a.csv").read_text().splitlines() == [
        "'=id,p,no,n",
        "'=1+1,-0.1,false,",
        *(f"{text},-0.1,true," for text in ["'@a", "' -b", "-0.5", "'+1+1", '"a,""b"""']),
    ]
    with pytest.raises(InputError, match="Cannot write"):
        write_table(tmp_path / "out", columns)
    with pytest.raises(InputError, match="one length"):
        write_table(tmp_path / "b.csv", {"a": [1], "b": []})


def test_a_link_is_followed_a_mode_is_kept_and_a_pipe_is_written_through(tmp_path):
    private, link = tmp_path / "private", tmp_path / "link"
    private.touch(0o600)
    link.symlink_to(private)
    reading, writing = os.pipe()
    _storage.write_files({link: b"new", pathlib.Path(f"/dev/fd/{writing}"): b"piped"})
    assert link.is_symlink()
    assert (private.read_bytes(), private.stat().st_mode & 0o777) == (b"new", 0o600)
    assert os.read(reading, 9) == b"piped"
    os.close(reading), os.close(writing)


def test_removing_spares_what_a_link_leads_to(tmp_path):
    folder, mine = tmp_path / "checkpoint", [tmp_path / "a", tmp_path / "b"]
    folder.mkdir()
    for path in mine:
        path.write_text("mine")
    (folder / "hard").hardlink_to(mine[0])
    (folder / "soft").symlink_to(mine[1])
    (folder / "up").symlink_to(tmp_path)
    _storage.remove(folder)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(mine, "mine")
