import pathlib
import re

import matplotlib.figure
import matplotlib.image
import pytest
from click.testing import CliRunner

from jaxreject import reports, verify
from jaxreject.cli import main
from tests.verify import examples

ROOT = pathlib.Path(__file__).parents[2]
FILE = """
import jax
from my_constants import WEIGHT

def weighted(logits, labels, weight=WEIGHT):
    return weight * labels * jax.nn.softplus(-logits) + (1 - labels) * jax.nn.softplus(logits)

def link(scores):
    return jax.nn.sigmoid(scores - jax.numpy.log(WEIGHT))

def reduced(logits, labels):
    return weighted(logits, labels).mean()
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_a_loss(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(FILE)
    (tmp_path / "my_constants.py").write_text("WEIGHT = 3.0")
    (tmp_path / "broken.py").write_text("def loss(:")


def run(arguments, exit_code=0):
    result = CliRunner().invoke(main, ["verify", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == exit_code
    return result.output


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ("gce", "on 4 classes\n  consistent: yes"),
        ("spa --set k_neg=2", "sigmoid\n  proper: no; at a true.*spa_probability\n  proper: yes"),
        examples.slow("focal --set gamma=0.5", "proper: no.*asymmetric_probability\n  proper: yes"),
        ("cs", "no base loss.*its margin loss on 2 classes"),
        examples.slow(
            "one_vs_all --set margin_loss=hinge --num-classes 3",
            "3 classes\n  consistent: no; at the",
        ),
        ("mine.py:weighted", "of 0.37 the best prediction is 0.64.*recover_probability"),
        ("mine.py:weighted --set weight=1", "strictly proper: yes"),
        ("mine.py:weighted --probability mine.py:link", "strictly proper: yes"),
    ],
)
def test_verdicts(arguments, pattern):
    assert re.search(pattern, run(arguments), re.DOTALL)


@pytest.mark.parametrize("loss", ["bce", "defer"])
def test_it_saves_a_plot(loss):
    assert "Plot: out.png" in run(f"{loss} --plot out.png")
    assert matplotlib.image.imread("out.png").std() > 0.05


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg"])
def test_a_plot_replaces_only_an_earlier_plot(suffix, monkeypatch):
    monkeypatch.setattr(reports, "properness_curves", lambda result: matplotlib.figure.Figure())
    path = pathlib.Path(f"out.{suffix}")
    path.write_bytes(b"my paper")
    assert "Choose another --plot" in run(f"bce --plot {path}", exit_code=1)
    assert path.read_bytes() == b"my paper"
    matplotlib.figure.Figure((1, 1)).savefig(path)
    earlier = path.read_bytes()
    run(f"mine.py:weighted --plot {path}")
    assert path.read_bytes() != earlier


def test_the_plot_marks_minimisers_at_infinity():
    figure = reports.properness_curves(verify.properness(examples.naive_asy))
    (marks,) = (line for line in figure.axes[2].lines if line.get_marker() == ">")
    assert min(marks.get_ydata()) >= 0.95
    assert "Not proper" in figure.get_suptitle()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fokal", "Did you mean 'focal'?"),
        ("mine.py", "file.py:function"),
        ("absent.py:loss", "There is no file"),
        ("broken.py:loss", "SyntaxError"),
        ("mine.py:weightd", "Did you mean 'weighted'?"),
        ("mine.py:reduced", "to [N, L], with no mean or sum. As one, it returned shape []"),
        ("mine.py:link", "`loss(logits, labels)`"),
        ("gce --set gamma=2", "Error: `gamma` must be in [0, 1]"),
        ("gce --set gama=1", "Did you mean 'gamma'?"),
        ("gce --set gamma", "KEY=NUMBER"),
        ("bce --set gamma=1", "no keywords"),
        ("bce --plot out.docx", "png, pdf, svg"),
        ("label_pair_regularizer", "neither check applies"),
        ("all --plot out.png", "Name one loss"),
    ],
)
def test_bad_input_gets_a_message(arguments, message):
    assert message in run(arguments, exit_code=1)


@pytest.mark.slow
def test_the_manual_has_the_table_that_the_verifier_prints():
    assert run("all") in (ROOT / "docs/theory.md").read_text()


def test_the_manual_names_exactly_the_papers_tests():
    files = (ROOT / "tests/verify" / name for name in ("test_cao.py", "test_cheng_vasconcelos.py"))
    defined = {name for file in files for name in re.findall(r"def (test_\w+)", file.read_text())}
    assert set(re.findall(r"`(test_\w+)`", (ROOT / "docs/theory.md").read_text())) == defined
