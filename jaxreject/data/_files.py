"""A file's bytes and text, whatever compression and encoding it was saved in."""

import bz2
import codecs
import contextlib
import gzip
import itertools
import lzma
import pathlib
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxreject._errors import InputError
from jaxreject.data import _limits
from jaxreject.data._names import listing

_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# zipfile raises RuntimeError for an encrypted member, or one whose flags are damaged.
UNPACKING_ERRORS = (
    EOFError,
    OSError,
    RuntimeError,
    UnicodeError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)
ZIP = (b"PK\x03\x04", b"PK\x05\x06")
PARQUET = b"PAR1"
BINARY = (*ZIP, PARQUET, b"\xd0\xcf\x11\xe0", b"\x93NUMPY")  # The last are .xls and .npy.
# Western text has accents between ASCII letters. Long runs of high bytes are another script, and
# well-formed pairs are UTF-8 with some other lines pasted in.
_NOT_WESTERN = re.compile(
    rb"[\xa1-\xff]{5}|(?:[\x81-\x9f].){5}|\xc3[\x80-\xbf]|\xe2\x80[\x90-\xa6]"
)
_WORD = re.compile(r"""[^ \t\n,;|"']+""")
_HEAD = 1 << 18
FORMATS = "Save it as CSV, TSV, Parquet, xlsx, ARFF, LIBSVM or .npz."


@contextlib.contextmanager
def explaining_failures(path: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except UNPACKING_ERRORS as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {path}: {reason}.") from None
        raise damaged(path, error) from None


def damaged(path: pathlib.Path, error: Exception) -> InputError:
    return InputError(f"{path} is truncated or damaged ({error!s:.200}). Save or copy it again.")


def read_bytes(path: pathlib.Path, *, head: bool = False) -> bytes:
    with explaining_failures(path):
        if not head:
            _limits.BYTES.check(path, path.stat().st_size)
        with path.open("rb") as file:
            start = file.read(8)
        opener = next((o for magic, o in _OPENERS.items() if re.match(magic, start)), open)
        with opener(path, "rb") as file:
            if head or opener is open:
                return file.read(_HEAD if head else -1)
            pieces: list[bytes] = []
            while piece := file.read(_HEAD):
                _limits.BYTES.check(path, len(pieces) * _HEAD + len(piece))
                pieces.append(piece)
            return b"".join(pieces)


def wide_encoding(content: bytes) -> str | None:
    """The encoding that a byte-order mark, or the zero bytes of UTF-16, give away."""
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    even, odd = content[0:400:2], content[1:400:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and low.count(0) < len(low) / 10:
            return encoding
    return None


def _utf8_fault(content: bytes) -> int | None:
    """Where the bytes stop being UTF-8."""
    try:
        content.decode()
    except UnicodeDecodeError as error:
        return error.start
    return None


def _encoding(path: pathlib.Path, content: bytes, stated: str | None) -> tuple[str, str | None]:
    """The encoding to read in, and a reason to doubt it.

    charset-normalizer weighs how tidy each reading looks, and so takes the "£5" of a valid UTF-8
    file for Windows-1252.
    """
    wide = wide_encoding(content)
    # A stated "utf-16" leaves the order of the bytes open.
    if wide and (wide in _MARKS.values() or wide.startswith(codecs.lookup(stated or wide).name)):
        return wide, None
    if content.isascii():
        return stated or "utf-8", None
    fault = _utf8_fault(content)
    if stated:
        odd = fault is None and not codecs.lookup(stated).name.startswith("utf-8")
        return stated, "is valid UTF-8 too. If that is wrong, leave out --encoding" if odd else None
    if fault is None:
        return "utf-8", None
    if _NOT_WESTERN.search(content):
        line = content.count(b"\n", 0, fault) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8, and the file does not look like "
            "Windows-1252. Save it as UTF-8, or name its encoding with --encoding."
        )
    return "cp1252", "is not UTF-8. If that is wrong, name its encoding with --encoding"


class Text(NamedTuple):
    """UTF-8 with Unix line ends, and what to tell the user if it may be garbled."""

    content: bytes
    doubt: str | None


def _words(content: bytes) -> str:
    """The first few words that are not ASCII. One alone may read alike in two code pages."""
    starts = itertools.islice(re.finditer(rb"[\x80-\xff]+", content), 50)
    spans = (content[max(0, at.start() - 40) : at.end() + 40] for at in starts)
    words = (w for span in spans for w in _WORD.findall(span.decode(errors="ignore")))
    return listing(list(dict.fromkeys(word for word in words if not word.isascii()))[:3])


def read_text(path: pathlib.Path, encoding: str | None) -> Text:
    """Only a byte-order mark overrides `encoding`."""
    content = read_bytes(path)
    actual, doubt = _encoding(path, content, encoding)
    if encoding or actual != "utf-8":
        try:
            content = content.decode(actual).encode()
        except UnicodeError as error:
            raise InputError(
                f"{path} is not valid {actual} ({error}). Name its encoding with --encoding."
            ) from None
    if b"\0" in content:
        line = content.count(b"\n", 0, content.index(0)) + 1
        raise InputError(f"{path}, line {line}: a zero byte, which text does not have. {FORMATS}")
    # Joined files carry a mark at each joint, and DOS programs end theirs with Ctrl-Z.
    content = content.replace(codecs.BOM_UTF8, b"").removesuffix(b"\x1a")
    content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return Text(content, doubt and f"{path}, read as {actual}, has {_words(content)}. It {doubt}.")


def is_utf8(path: pathlib.Path) -> bool:
    return _utf8_fault(read_bytes(path)) is None


def carried_over(encoding: str | None, path: pathlib.Path) -> str | None:
    """An encoding that was stated for another file, unless this one is plainly Unicode."""
    if encoding is None or not path.is_file() or read_bytes(path, head=True).startswith(BINARY):
        return encoding
    content = read_bytes(path)
    if wide_encoding(content):
        return None
    if content.isascii():  # So are the escapes of ISO-2022.
        return encoding if "a".encode(encoding) == b"a" else None
    return None if _utf8_fault(content) is None else encoding


def warn_of(doubt: str | None) -> None:
    """For a caller whose result has no place for notes."""
    if doubt:
        warnings.warn(doubt, UnicodeWarning, stacklevel=2)
