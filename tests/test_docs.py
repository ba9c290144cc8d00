import pathlib
import re

import pytest

from jaxreject.cli import main

pytestmark = pytest.mark.usefixtures("light_runs")

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def example(page):
    long = page.name in ("actions.md", "extending.md")
    return pytest.param(page, id=page.name, marks=[pytest.mark.extended] * long)


@pytest.mark.parametrize("page", [example(page) for page in PAGES if python_blocks(page)])
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(python_blocks(page)), page.name, "exec"), {})
    assert capsys.readouterr().out


def test_every_link_leads_to_a_file():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_flag_of_a_command_line_exists():
    text = "\n".join(page.read_text() for page in PAGES)
    lines = re.findall(
        r"^\s*jaxreject (train|predict|calibrate|verify) ([^#\n]*)", text, re.MULTILINE
    )
    assert lines
    for name, arguments in lines:
        known = {flag for option in main.commands[name].params for flag in option.opts}
        assert set(re.findall(r"--[\w-]+", arguments)) <= known, arguments


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert listed | {"index.md"} == {page.name for page in PAGES[1:]}
