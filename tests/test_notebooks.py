"""Where the notebooks' first cell looks. `.ci/full colab_cpu` really installs in each way."""

import importlib.metadata
import json
import os
import pathlib
import subprocess
import types

import pytest

NOTEBOOKS = sorted((pathlib.Path(__file__).parents[1] / "colabs").glob("*.ipynb"))
WHEEL = "jaxreject-0.1.0-py3-none-any.whl"


def first_cell(notebook):
    cells = json.loads(notebook.read_text())["cells"]
    return next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Runs the cell in `content` beside these files, and gives what it asks of pip."""

    def run(*files, source="", installed=("jax", "numpy"), pip_error=""):
        def pip(command, **_):
            asked.extend(command[command.index("--quiet") + 1 :])
            return subprocess.CompletedProcess(command, int(bool(pip_error)), "", pip_error)

        asked, here = [], tmp_path / "content"
        here.mkdir()
        for age, name in enumerate(files):
            (here / name).parent.mkdir(parents=True, exist_ok=True)
            (here / name).touch()
            os.utime(here / name, (age, age))
        packages = [types.SimpleNamespace(name=name, version="1.2") for name in installed]
        with monkeypatch.context() as patch:
            patch.chdir(here)
            patch.setattr(importlib.metadata, "distributions", lambda: packages)
            patch.setattr(subprocess, "run", pip)
            exec(first_cell(NOTEBOOKS[0]).replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
        return [os.path.relpath(a, here) if isinstance(a, pathlib.Path) else a for a in asked]

    return run


def test_all_notebooks_start_alike():
    assert len(set(map(first_cell, NOTEBOOKS))) == 1


@pytest.mark.parametrize(
    ("files", "source"),
    [
        (["jaxreject/__init__.py"], "."),
        (["../jaxreject/__init__.py"], ".."),
        (["jaxreject/jaxreject/__init__.py"], "jaxreject"),
        (["jaxreject-main.zip", "jaxreject-main/jaxreject/__init__.py"], "jaxreject-main"),
        (["jaxreject/__init__.py", "jaxreject-0.2.0-py3-none-any.whl", WHEEL], WHEEL),
    ],
)
def test_a_clone_or_a_wheel_is_found_and_jax_is_held(install, files, source):
    assert install(*files) == [source, "jax==1.2", "numpy==1.2"]


def test_a_given_source_comes_first(install):
    assert install(WHEEL, source="git+file:///clone")[0] == "git+file:///clone"


def test_nothing_is_installed_twice(install):
    assert install(WHEEL, installed=["jaxreject"]) == []


def test_with_no_source_one_sentence_says_what_to_do(install):
    with pytest.raises(RuntimeError, match=r"^Upload jaxreject's wheel .* or set SOURCE [^.]*\.$"):
        install("../pyproject.toml")


def test_a_failure_of_pip_stops_the_notebook(install):
    with pytest.raises(RuntimeError, match=r"could not install .*whl:\nno space"):
        install(WHEEL, pip_error="no space")
