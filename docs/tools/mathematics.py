"""A MkDocs hook that turns LaTeX into MathML, so that a page needs no script and no network."""

import html
import importlib.metadata
import logging
import re
from typing import Any

import math_core
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

# As Arithmatex marks a formula: \(inline\) in a span, and \[displayed\] in a div.
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\s*\\([(\[])(.*?)\\[)\]]\s*</\1>', re.DOTALL)
_PRIME = re.compile(r"<mo(?=[^>]*>[\u2032\u2033]</mo>)")
_FONT = "STIXTwoMath-Regular.ttf"

_converter = math_core.LatexToMathML(fancy_error=False)
_log = logging.getLogger("mkdocs.hooks.mathematics")


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Browsers lay out MathML by a font's own tables, and not every system has such a font."""
    font = importlib.metadata.distribution("ziamath").locate_file(f"ziamath/fonts/{_FONT}")
    files.append(File.generated(config, f"assets/{_FONT}", abs_src_path=str(font)))


def on_page_content(content: str, page: Page, **_: Any) -> str:
    def typeset(formula: re.Match[str]) -> str:
        tag, latex, displayed = formula[1], html.unescape(formula[3]), formula[2] == "["
        try:
            mathml = _converter.convert_with_local_state(latex, displaystyle=displayed)
        except math_core.LatexError as error:
            _log.warning("%s: cannot typeset %s: %s", page.file.src_uri, latex, error)
            return formula[0]
        mathml = _PRIME.sub('<mo class="prime"', mathml)
        return f'<{tag} class="formula">{mathml}</{tag}>'

    return _FORMULA.sub(typeset, content)
