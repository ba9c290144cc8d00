"""A MkDocs hook that lets a long name break between its words, so that its table fits the page."""

import re
from typing import Any

_CELL = re.compile(r"<td>.*?</td>", re.DOTALL)
_TAG_OR_LONG_NAME = re.compile(r"<[^>]*>|([\w.(=]{24,})")


def _breakable(found: re.Match[str]) -> str:
    return re.sub(r"(?<=[_.(=])(?=[a-z])", "<wbr>", found[1]) if found[1] else found[0]


def on_page_content(content: str, **_: Any) -> str:
    return _CELL.sub(lambda cell: _TAG_OR_LONG_NAME.sub(_breakable, cell[0]), content)
