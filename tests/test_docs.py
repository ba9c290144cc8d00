import re

import pytest

from jaxreject.cli import main
from tests.documents import PAGES, ROOT, examples, name, run_python, shows

pytestmark = pytest.mark.usefixtures("light_runs")

# The other pages train a model or verify a loss, which takes seconds.
QUICK = {"data.md", "goals.md", "losses.md", "metrics.md", "rejection.md"}
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name(page), marks=[pytest.mark.extended] * (page.name not in QUICK))
        for page in PAGES
        if examples(page, "python")
    ],
)
def test_the_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example, printed in run_python(page):
        assert shows(example.output, printed), f"{example.code}\nprinted:\n{printed}"


@pytest.mark.parametrize(
    ("output", "printed", "verdict"),
    [
        ("risk 0.25 [ 0 -1]", "risk  0.26\n[ 0 -1]\n", True),
        ("risk 0.25", "risk 0.27", False),
        ("1.5e-07", "1.6e-07", True),
        ("1.5e-07", "1.5e-06", False),
        ("[0 1]", "[0 -1]", False),
        ("2", "3", False),
        ("True", "False", False),
        ("", "something", False),
        ("first ... last 2", "first, 1 more and last 2", True),
        ("first ... last", "first and no more", False),
    ],
)
def test_an_output_may_differ_only_in_spaces_and_a_last_decimal(output, printed, verdict):
    assert shows(output, printed) is verdict


def test_every_link_leads_to_a_file():
    for page in PAGES:
        prose = re.sub(r"(?ms)^```\w+\n.*?^```$", "", page.read_text(encoding="utf-8"))
        for target in re.findall(r"\]\(([^)#:]+)[)#]", prose):
            assert (page.parent / target).exists(), f"{name(page)} links to {target}"


def test_every_flag_of_a_command_line_exists():
    lines = re.findall(rf"^\s*jaxreject ({'|'.join(main.commands)}) ([^#\n]*)", TEXT, re.MULTILINE)
    assert lines
    for command, arguments in lines:
        known = {flag for option in main.commands[command].params for flag in option.opts}
        assert set(re.findall(r"--[\w-]+", arguments)) <= known, arguments


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/[\w/-]+\.md", PAGES[0].read_text(encoding="utf-8")))
    assert listed == set(map(name, PAGES[1:]))


def test_every_page_that_the_code_names_exists():
    folders = (ROOT / folder for folder in ("jaxreject", "experiments", "colabs"))
    for path in (path for folder in folders for path in folder.rglob("*")):
        if path.suffix in (".py", ".ipynb"):
            for page in re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8")):
                assert (ROOT / page).exists(), f"{name(path)} names {page}"
