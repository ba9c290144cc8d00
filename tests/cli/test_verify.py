import pathlib
import re

import matplotlib.figure
import matplotlib.image
import pytest

from jaxreject import losses, reports, verify
from jaxreject.cli import _verify_problems
from tests.helpers import command
from tests.verify import examples

ROOT = pathlib.Path(__file__).parents[2]
FILE = """
import jax
from my_constants import WEIGHT

def weighted(logits, labels, weight=WEIGHT):
    return weight * labels * jax.nn.softplus(-logits) + (1 - labels) * jax.nn.softplus(logits)

def link(scores):
    return jax.nn.sigmoid(scores - jax.numpy.log(WEIGHT))

def peaked(p):
    return p * (1 - p)

def reduced(logits, labels):
    return weighted(logits, labels).mean()

def plain(logits, labels):
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[1])).sum(axis=1)

def rejecting(logits, labels, *, cost=0.1):
    return plain(logits, labels) - (1 - cost) * jax.nn.log_softmax(logits)[:, -1]

def fixed(logits, labels):
    return rejecting(logits, labels)

def deferring(logits, labels, *, experts):
    asks = jax.nn.log_softmax(logits)[:, -experts.shape[1]:]
    return plain(logits, labels) - (asks * (experts == labels[:, None])).sum(axis=1)

def on_costs(logits, costs):
    return -((2 - costs) * jax.nn.log_softmax(logits)).sum(axis=1)

def shared_out(logits, labels):
    return weighted(logits, labels / labels.sum(axis=1, keepdims=True).clip(1), weight=1)

def by_label(logits, labels):
    return weighted(logits, labels, weight=jax.numpy.array([1.0, 3.0]))

def summed(logits, labels):
    return weighted(logits, labels, weight=1).sum(axis=1)

def positive(logits):
    return jax.numpy.where(logits.max(axis=1) > 0, logits.argmax(axis=1), -1)
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_a_loss(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(FILE)
    (tmp_path / "my_constants.py").write_text("WEIGHT = 3.0")
    (tmp_path / "broken.py").write_text("def loss(:")
    (tmp_path / "costs.csv").write_text("truth,ask,dog,cat\ncat,0.3,1,0\ndog,0.3,0,4\n")
    (tmp_path / "gap.csv").write_text("truth,cat,dog\ncat,0,1\ndog,inf,0\n")


def run(arguments, exit_code=0):
    return command("verify", *arguments.split(), status=exit_code)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        (
            "defer --num-classes 3",
            "cost 0.2 on 2 classes\n  consistent: yes.*on 3 classes\n  consistent: yes",
        ),
        examples.extended(
            "gce", "cost 0.2 on 3 classes\n  consistent: yes.*on 4 classes\n  consistent: yes"
        ),
        examples.extended(
            "rejection_surrogate --set gamma=0.5", "cost 0.2 on 3 classes\n  consistent: yes"
        ),
        examples.slow(
            "realizable_deferral",
            "1 expert on 3 classes\n  consistent: no.*0 & expert right.*regret",
        ),
        examples.extended(
            "mine.py:rejecting", "rejection at cost 0.1 on 3 classes\n  consistent: yes"
        ),
        examples.extended(
            "mine.py:deferring --experts 2", "2 experts on 3 classes\n  consistent: yes"
        ),
        ("mine.py:plain --cost-table costs.csv", "costs.csv on 2 classes and 3.*no.*'cat', 'dog'"),
        examples.slow("cross_entropy --cost-table costs.csv", "action_surrogate, the costs.*: yes"),
        examples.slow("ce --cost-table costs.csv", "decisions.bayes on its softmax\n.*t: yes"),
        examples.slow("defer --experts 2 --fee 0.1", "action_surrogate, deferral.*t: yes"),
        examples.slow("softmax_deferral --fee 0.1", "t: no.*less the fee\n  consistent: yes"),
        examples.slow("deep_gamblers --cost 0.1", "payoff 1.25, rejection at cost 0.1.*t: yes"),
        examples.slow("mine.py:rejecting --cost 0.3", "cost 0.3 on 3 classes\n  consistent: yes"),
        examples.slow("mine.py:rejecting --set cost=0.3", "cost 0.3 on 3 classes\n.*t: yes"),
        examples.slow("mine.py:rejecting --set cost=0.3 --cost 0.2", "cost 0.2 on.*t: no"),
        examples.slow("mine.py:rejecting --classification", "classification on 4.*t: no"),
        examples.slow("mine.py:fixed", "classification on 4.*t: no.*give --cost"),
        examples.slow("mine.py:fixed --cost 0.1 --num-classes 3", "on 2 classes\n.*t: yes"),
        examples.slow("mine.py:on_costs --experts 1 --fee 0.2", "at fee 0.2.*t: yes"),
        examples.slow(
            "one_vs_all --set margin_loss=hinge --cost 0.5 "
            "--decode mine.py:positive --num-outputs 3",
            "read by mine.py:positive\n  consistent: yes",
        ),
        ("spa --set k_neg=2", "sigmoid\n  proper: no; at a true.*spa_probability\n  proper: yes"),
        examples.slow("focal --set gamma=0.5", "proper: no.*asymmetric_probability\n  proper: yes"),
        examples.extended(
            "cs", "cost 0.2 on 3 classes, read by decisions.cost_sensitive\n  consistent: yes"
        ),
        examples.slow(
            "one_vs_all --set margin_loss=hinge --num-classes 3",
            "3 classes\n  consistent: no; at the",
        ),
        examples.slow("gce", "softmax\n  proper: no; at the post.*gce_probability\n  proper: yes"),
        examples.slow("mine.py:plain", "classification on 4 classes\n  consistent: yes"),
        examples.slow("tied", "its softmax\n  consistent: yes.*the softmax\n  proper: yes"),
        examples.slow("beta --set a=0 --set b=-0.5", "strictly proper: yes.*in its score: yes"),
        examples.slow("proper --set weight=mine.py:peaked", "strictly proper: yes.*score: no"),
        examples.slow("mine.py:plain --probability mine.py:link", "link\n  proper: no.*classes=4"),
        ("mine.py:weighted", "of 0.37 the best prediction is 0.64.*recover_probability"),
        examples.extended("mine.py:weighted --set weight=1", "strictly proper: yes"),
        examples.extended("mine.py:shared_out", r"proper: no.*0\.8\).*0\.331.*--num-labels"),
        examples.extended("mine.py:by_label --plot out.png", "label 1, at a true.*0.64.*Plot"),
        examples.extended("mine.py:summed --num-labels 20", "strictly proper: yes.*20 labels"),
        ("mine.py:weighted --probability mine.py:link", "strictly proper: yes"),
    ],
)
def test_verdicts(arguments, pattern):
    assert re.search(pattern, run(arguments), re.DOTALL)


@pytest.mark.parametrize("loss", ["mine.py:weighted", examples.extended("cross_entropy")])
def test_it_saves_a_plot(loss):
    assert "Plot: out.png" in run(f"{loss} --plot out.png")
    assert matplotlib.image.imread("out.png").std() > 0.05


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg"])
def test_a_plot_replaces_only_an_earlier_plot(suffix, monkeypatch):
    finding = _verify_problems.Finding("", examples.properness(examples.naive_asy))
    monkeypatch.setattr(_verify_problems, "findings", lambda *_: [finding])
    monkeypatch.setattr(reports, "properness_curves", lambda _: matplotlib.figure.Figure((2, 1)))
    path = pathlib.Path(f"out.{suffix}")
    path.write_bytes(b"my paper")
    assert "another --plot" in run(f"bce --plot {path}", exit_code=1)
    assert path.read_bytes() == b"my paper"
    matplotlib.figure.Figure((1, 1)).savefig(path)
    assert "no record" in run(f"bce --plot {path}", exit_code=1)
    path.unlink()
    run(f"bce --plot {path}")
    earlier = path.read_bytes()
    monkeypatch.setattr(reports, "properness_curves", lambda _: matplotlib.figure.Figure((1, 1)))
    run(f"bce --plot {path}")
    assert path.read_bytes() != earlier


def test_the_plot_names_the_problem_and_rings_the_witness():
    pathlib.Path("$^$.csv").write_text("truth,a,b\na,0,30\nb,10,0\n")
    result = verify.consistency(examples.naive_ce, _verify_problems.read_table("$^$.csv"))
    figure = reports.consistency_gaps(result)
    figure.draw_without_rendering()  # The name would be an error as mathematics.
    (panel,) = figure.axes
    assert panel.get_title().startswith("Not consistent for the costs in $^$.csv")
    assert list(panel.lines[-1].get_xdata()) == [result.witness.regret]
    assert panel.get_xlim()[1] > result.margins.max() > 1


def test_the_plot_marks_minimisers_at_infinity():
    figure = reports.properness_curves(examples.properness(examples.naive_asy))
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
        ("bce --num-labels 3 --cost 0.1", "or --cost"),
        ("label_pair_regularizer --num-labels 8", "--num-labels 3"),
        examples.extended("mine.py:shared_out --plot out.png", "Leave out --plot"),
        ("all --plot out.png", "Name one loss"),
        ("all --cost 0", "Name one loss"),
        ("gce --cost 0 --fee 0", "--cost and --fee specify different problems"),
        ("gce --cost 2", "`cost` must be in [0, 1]"),
        ("gce --cost nan", "`cost` must be in [0, 1]"),
        ("cs --cost 0.6", "lower the cost"),
        ("softmax_deferral --fee -1", "`fee` must be in"),
        ("softmax_deferral --experts 99", "fewer classes or experts"),
        ("softmax_deferral --cost 0.1", "is for deferral"),
        ("softmax_deferral --set experts=2", "--experts J"),
        ("realizable_deferral --experts 2", "takes one expert"),
        ("rejection_surrogate --experts 1", "is for rejection"),
        ("rejection_surrogate --cost-table costs.csv", "--set cost=NUMBER"),
        ("deep_gamblers --set payoff=0", "`payoff` must be in"),
        ("mine.py:plain --experts 1", "needs a keyword `experts`"),
        ("spa --cost 0.1", "A multi-class loss is"),
        ("spa --cost 0.1 --probability mine.py:link", "for a binary loss"),
        ("gce --experts 1 --probability mine.py:link", "labels are not classes"),
        ("proper --set weight=3", "weight=file.py:function"),
        ("gce --num-outputs 3", "needs --decode"),
        ("gce --decode mine.py:link", "A decoder is"),
        ("gce --cost-table costs.csv --num-classes 3", "Leave out --num-classes"),
        ("gce --cost-table absent.csv", "absent.csv"),
        ("gce --cost-table gap.csv", "'cat'"),
    ],
)
def test_bad_input_gets_a_message(arguments, message):
    assert message in run(arguments, exit_code=1)


def verdicts_in(text):
    """`{loss: {column: verdicts}}` from Markdown tables. A verdict is listed where it changes."""
    found = {}
    for table in re.findall(r"^\|[\w -]*loss \|.*\n(?:\|.*\n)+", text, re.MULTILINE):
        header, _, *rows = (line.split("|")[1:-1] for line in table.splitlines())
        for row in rows:
            for loss in re.findall(r"`(.+?)`", row[0].replace("margin_loss=", "")):
                for column, cell in zip(header[1:], row[1:], strict=True):
                    for verdict in re.findall(r"\b(yes|no|inconclusive)\b", cell):
                        listed = found.setdefault(loss, {}).setdefault(column.strip().lower(), [])
                        if listed[-1:] != [verdict]:
                            listed.append(verdict)
    return found


@pytest.mark.slow
def test_the_manual_has_the_verdicts_that_the_verifier_prints():
    printed = verdicts_in(run("all"))
    for verdicts in printed.values():
        assert verdicts.pop("strictly proper", None) == verdicts.get("proper")
    assert printed == verdicts_in((ROOT / "docs/theory.md").read_text())


def test_the_manual_has_verdicts_on_every_loss():
    """A new loss fails this, until `verify all` can judge it and the manual has its verdicts."""
    listed = verdicts_in((ROOT / "docs/theory.md").read_text())
    assert {name.partition("(")[0] for name in listed} == set(losses.__all__)


def test_the_manual_names_exactly_the_papers_tests():
    files = (ROOT / "tests/verify" / name for name in ("test_cao.py", "test_cheng_vasconcelos.py"))
    defined = {name for file in files for name in re.findall(r"def (test_\w+)", file.read_text())}
    assert set(re.findall(r"`(test_\w+)`", (ROOT / "docs/theory.md").read_text())) == defined
