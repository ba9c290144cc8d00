"""The `sh` blocks of each page, in order, on small made-up files of the names that they use."""

import re
import shlex

import numpy as np
import PIL.Image
import pytest
from click.testing import CliRunner
from scipy import special
from sklearn.datasets import load_iris

from experiments.runner.__main__ import main as runner
from tests.helpers import command, write_csv
from tests.test_docs import PAGES

pytestmark = pytest.mark.slow

SET_UP = ("make ", "source ", "pip ")  # `.ci/run` and the `package` check do these.


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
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
    for name, colour in (("photos/cat", "red"), ("photos/dog", "blue"), ("new-photos", "red")):
        (folder / name).mkdir(parents=True)
        for index in range(12):
            PIL.Image.new("RGB", (16, 16), colour).save(folder / name / f"{index}.jpg")


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_the_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path)
    for words in commands(page):
        if words[:3] == ["python", "-m", "experiments.runner"]:
            result = CliRunner().invoke(runner, words[3:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
        else:
            assert words[0] == "jaxreject"
            assert command(*words[1:], *["--epochs", 1] * (words[1] == "train"))
