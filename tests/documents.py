"""The manual's examples, and how what they print is compared with what a page shows."""

import contextlib
import io
import pathlib
import re
from typing import NamedTuple

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_EXAMPLE = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```output\n(.*?)^```\n)?", re.DOTALL | re.M)
_NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")


class Example(NamedTuple):
    code: str
    output: str  # Empty if no `output` block follows.


def name(page):
    return page.relative_to(ROOT).as_posix()


def examples(page, language):
    found = _EXAMPLE.findall(page.read_text(encoding="utf-8"))
    return [Example(code, output) for kind, code, output in found if kind == language]


def _is_close(shown, printed):
    """Whole numbers are exact. Another may be off by one in its last digit, as on another CPU."""
    digits, _, exponent = shown.partition("e")
    if "." not in digits:
        return float(shown) == float(printed)
    unit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    return abs(float(shown) - float(printed)) <= 1.5 * unit


def shows(output, printed, *, any_numbers=False):
    """Whether `output` is what was printed, but for spaces. In it, `...` stands for any text."""
    parts = _NUMBER.split(" ".join(output.split()))
    words = (".*?".join(map(re.escape, re.split(r" ?\.\.\. ?", part))) for part in parts[::2])
    match = re.fullmatch(_NUMBER.pattern.join(words), " ".join(printed.split()))
    return bool(match) and (any_numbers or all(map(_is_close, parts[1::2], match.groups())))


def run_python(page):
    """Runs a page's blocks as one program, and yields each with what it printed."""
    names = {}
    for example in examples(page, "python"):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(example.code, page.name, "exec"), names)
        yield example, printed.getvalue()
