"""The `sh` blocks of each page, in order, on small made-up files of the names that they use."""

import pathlib
import shlex

import numpy as np
import PIL.Image
import pytest
from click.testing import CliRunner
from scipy import special
from sklearn.datasets import load_iris

from experiments.runner.__main__ import main as runner
from tests.documents import PAGES, examples, name, run_python, shows
from tests.helpers import command, write_csv

pytestmark = pytest.mark.slow

# `.ci/run` and the `package` check do these.
SET_UP = ("make ", "source ", "pip ", "python3 -m venv ")


def commands(block):
    lines = block.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if not line.startswith(SET_UP)]


def write_files(folder):
    rng, iris = np.random.default_rng(0), load_iris()
    sizes = dict(zip("abcd", iris.data.T, strict=True))
    write_csv(folder / "flowers.csv", sizes | {"species": iris.target_names[iris.target]})
    write_csv(folder / "new.csv", sizes)

    logits = rng.normal(0, 6, (2000, 3))
    labels = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    np.savez(folder / "scores.npz", logits=logits, labels=labels)
    scores = {f"p{k}": column for k, column in enumerate(special.softmax(logits, axis=1).T)}
    write_csv(folder / "scores.csv", scores | {"label": labels})
    write_csv(folder / "new-scores.csv", scores)
    (folder / "costs.csv").write_text("truth,0,1,ask\n0,0,1,0.5\n1,20,0,0.5\n")
    (folder / "my_losses.py").write_text("def my_loss(u, y):\n    return (u - y) ** 2\n")

    tags = rng.choice(["a,b", "b", "c", "a,c"], 150)
    write_csv(folder / "posts.csv", {"id": range(150), **sizes, "tags": tags})
    header = (
        "@relation 'tags: -C 2'\n@attribute p {0,1}\n@attribute q {0,1}\n@attribute x real\n@data"
    )
    for split in ("train", "test"):
        np.savetxt(
            folder / f"bibtex-{split}.arff",
            rng.integers(2, size=(60, 3)),
            "%d",
            ",",
            header=header,
            comments="",
        )
    for kind, colour in (("photos/cat", "red"), ("photos/dog", "blue"), ("new-photos", "red")):
        (folder / kind).mkdir(parents=True)
        for index in range(12):
            picture = PIL.Image.new("RGB", (16, 16), colour)
            picture.paste("white", (0, 0, index, 8))  # Or they would be copies.
            picture.save(folder / kind / f"{index}.jpg")


def run(words, *, shortened):
    if words[:3] == ["python", "-m", "experiments.runner"]:
        result = CliRunner().invoke(runner, words[3:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output
    if words[0] == "head":
        return "".join(pathlib.Path(words[2]).read_text().splitlines(True)[: -int(words[1])])
    assert words[0] == "jaxreject"
    return command(*words[1:], *["--epochs", 1] * (shortened and words[1] == "train"))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "sh")], ids=name)
def test_the_commands_run_and_say_what_the_page_shows(page, tmp_path, monkeypatch):
    """A whole training's figures depend on the processor, so only the words are compared."""
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path)
    if page.name.startswith("quickstart"):  # Its Python writes the files for its commands.
        list(run_python(page))
    for block, output in examples(page, "sh"):
        printed = "".join(run(words, shortened=not output) for words in commands(block))
        assert not output or shows(output, printed, any_numbers=True), printed
