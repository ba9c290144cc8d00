"""A Markdown extension that turns LaTeX into MathML, so a page needs no script and no network."""

import html
import re

import markdown
import math_core

# As Arithmatex marks a formula: \(inline\) in a span, and \[displayed\] in a div.
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\s*\\([(\[])(.*?)\\[)\]]\s*</\1>', re.DOTALL)
_PRIME = re.compile(r"<mo(?=[^>]*>[\u2032\u2033]</mo>)")

_converter = math_core.LatexToMathML(fancy_error=False)


def _typeset(formula: re.Match[str]) -> str:
    tag, latex, displayed = formula[1], html.unescape(formula[3]), formula[2] == "["
    try:
        mathml = _converter.convert_with_local_state(latex, displaystyle=displayed)
    except math_core.LatexError as error:
        raise ValueError(f"Cannot typeset {latex}: {error}") from None
    mathml = _PRIME.sub('<mo class="prime"', mathml)
    return f'<{tag} class="formula">{mathml}</{tag}>'


class _Postprocessor(markdown.postprocessors.Postprocessor):
    def run(self, text: str) -> str:
        return _FORMULA.sub(_typeset, text)


class Mathematics(markdown.Extension):
    def extendMarkdown(self, md: markdown.Markdown) -> None:
        md.postprocessors.register(_Postprocessor(md), "mathematics", priority=1)
