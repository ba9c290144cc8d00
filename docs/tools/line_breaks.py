"""A Markdown extension that says where lines may break, so tables can be read at any width."""

import re

import markdown

_CELL = re.compile(r"<td>(.*?)</td>", re.DOTALL)
_TAG_OR_LONG_NAME = re.compile(r"<[^>]*>|([\w.(=]{24,})")
_INLINE_CODE = re.compile(r"<code>[^<]*</code>")
_PUNCTUATED_FORMULA = re.compile(r'(<span class="formula">(?:(?!</span>).)*)</span>([.,;:)]+)')
_SENTENCE_LENGTH = 30


def _breakable(found: re.Match[str]) -> str:
    return re.sub(r"(?<=[_.(=])(?=[a-z])", "<wbr>", found[1]) if found[1] else found[0]


def _cell(found: re.Match[str]) -> str:
    is_prose = len(re.sub(r"<[^>]*>", "", found[1])) > _SENTENCE_LENGTH
    opening = '<td class="prose">' if is_prose else "<td>"
    return f"{opening}{_TAG_OR_LONG_NAME.sub(_breakable, found[1])}</td>"


def _with_whole_flags(code: re.Match[str]) -> str:
    return re.sub(r"(?<![\w-])--?\w[\w-]*", r'<span class="flag">\g<0></span>', code[0])


class _Postprocessor(markdown.postprocessors.Postprocessor):
    def run(self, text: str) -> str:
        text = _PUNCTUATED_FORMULA.sub(r"\1\2</span>", text)
        return _CELL.sub(_cell, _INLINE_CODE.sub(_with_whole_flags, text))


class LineBreaks(markdown.Extension):
    def extendMarkdown(self, md: markdown.Markdown) -> None:
        md.postprocessors.register(_Postprocessor(md), "line_breaks", priority=0)  # Last.
