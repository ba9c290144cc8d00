"""The notebooks' stored outputs, installation and downloads. `.ci/full` really runs them."""

import ast
import importlib.metadata
import json
import os
import pathlib
import re
import subprocess
import types
import urllib.request

import pytest

NOTEBOOKS = sorted((pathlib.Path(__file__).parents[1] / "colabs").glob("*.ipynb"))
WHEEL = "jaxreject-0.1.0-py3-none-any.whl"


def code_cells(notebook):
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def first_cell(notebook):
    return "".join(code_cells(notebook)[0]["source"])


def faults(cells):
    """What keeps these cells from being the record of one clean run, from top to bottom."""
    for number, cell in enumerate(cells, start=1):
        source, outputs = "".join(cell["source"]), cell["outputs"]
        texts = ["".join(o.get("text") or o.get("data", {}).get("text/plain", "")) for o in outputs]
        printed = any(output.get("name") == "stdout" for output in outputs)
        plotted = any("image/png" in output.get("data", {}) for output in outputs)
        installs = "install" in cell["metadata"].get("tags", ())
        found = {
            "was not run in order": cell["execution_count"] != number,
            "holds an error or a warning": any(
                output["output_type"] == "error" or output.get("name") == "stderr"
                for output in outputs
            ),
            "lacks its text": "print(" in source and not (printed or installs),
            "lacks its plot": "plt.subplots(" in source and not plotted,
            "lacks its alt text": plotted and not cell["metadata"].get("alt"),
            "shows a path": any(re.search(r"(?<![\w/])/\w+/", text) for text in texts),
            "has the wrong tag": installs != (number == 1),
            "shows an installation": installs and outputs,
        }
        yield from (f"code cell {number} {fault}" for fault, is_so in found.items() if is_so)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_stores_one_clean_run(notebook):
    fix = f"Run `jupyter nbconvert --execute --inplace --coalesce-streams colabs/{notebook.name}`."
    assert list(faults(code_cells(notebook))) == [], fix
    assert notebook.stat().st_size < 400_000


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"execution_count": None}, "was not run in order"),
        ({"execution_count": 9}, "was not run in order"),
        ({"source": "print(1)"}, "lacks its text"),
        ({"source": "plt.subplots()"}, "lacks its plot"),
        ({"outputs": [{"output_type": "error"}]}, "holds an error or a warning"),
        ({"outputs": [{"output_type": "stream", "name": "stderr"}]}, "holds an error or a warning"),
        ({"outputs": [{"output_type": "stream", "text": ["in /home/me"]}]}, "shows a path"),
        (
            {"outputs": [{"output_type": "display_data", "data": {"image/png": ""}}]},
            "lacks its alt",
        ),
    ],
)
def test_a_spoilt_run_is_noticed(change, fault):
    install, imports, *others = code_cells(NOTEBOOKS[0])
    (found,) = faults([install, imports | change, *others])
    assert found.startswith(f"code cell 2 {fault}")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Runs the cell in `content` beside these files, and gives what it asks of pip."""

    def run(*files, source="", packages=(), installed=("jax", "numpy"), pip_error=""):
        def pip(command, **_):
            asked.extend(command[command.index("--quiet") + 1 :])
            return subprocess.CompletedProcess(command, int(bool(pip_error)), "", pip_error)

        asked, here = [], tmp_path / "content"
        here.mkdir()
        for age, name in enumerate(files):
            (here / name).parent.mkdir(parents=True, exist_ok=True)
            (here / name).touch()
            os.utime(here / name, (age, age))
        found = [types.SimpleNamespace(name=name, version="1.2") for name in installed]
        cell = first_cell(NOTEBOOKS[0]).replace('SOURCE = ""', f"SOURCE = {source!r}")
        with monkeypatch.context() as patch:
            patch.chdir(here)
            patch.setattr(importlib.metadata, "distributions", lambda: found)
            patch.setattr(subprocess, "run", pip)
            exec(cell.replace("PACKAGES = []", f"PACKAGES = {packages!r}"), {})
        return [os.path.relpath(a, here) if a.startswith(str(tmp_path)) else a for a in asked]

    return run


def test_all_notebooks_start_alike():
    assert len({re.sub(r"PACKAGES = .*", "", first_cell(path)) for path in NOTEBOOKS}) == 1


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


@pytest.mark.parametrize(("installed", "source"), [([], [WHEEL]), (["jaxreject"], [])])
def test_only_missing_packages_are_installed(install, installed, source):
    installed = ["jax", "huggingface_hub", *installed]
    asked = install(WHEEL, packages=["huggingface-hub", "tokenizers"], installed=installed)
    assert asked == [*source, "tokenizers", "jax==1.2"]


def test_with_no_source_one_sentence_says_what_to_do(install):
    with pytest.raises(RuntimeError, match=r"^Upload jaxreject's wheel .* or set SOURCE [^.]*\.$"):
        install("../pyproject.toml")


def test_a_failure_of_pip_stops_the_notebook(install):
    with pytest.raises(RuntimeError, match=r"could not install .*whl:\nno space"):
        install(WHEEL, pip_error="no space")


def test_a_file_is_downloaded_once_and_a_failure_leaves_none(tmp_path, monkeypatch):
    (definition,) = {
        ast.unparse(node)
        for notebook in NOTEBOOKS
        for cell in code_cells(notebook)
        for node in ast.parse("".join(cell["source"])).body
        if getattr(node, "name", "") == "download"
    }
    names = {"pathlib": pathlib, "urllib": urllib, "URL": tmp_path.as_uri()}
    exec(definition, names)
    monkeypatch.chdir(tmp_path)

    with pytest.raises(OSError, match=r"rows\.csv"):
        names["download"]("rows.csv")
    for published in ("first", "second"):
        (tmp_path / "rows.csv").write_text(published)
        assert names["download"]("rows.csv").read_text() == "first"


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_slow_check_can_redirect_every_url(notebook):
    """`run_notebook` in .ci/full knows one host."""
    code = "".join("".join(cell["source"]) for cell in code_cells(notebook)[1:])
    assert set(re.findall(r"https?://[^/]+", code)) <= {"https://raw.githubusercontent.com"}
