"""A file's bytes, text and format, whatever compression and encoding it was saved in."""

import bz2
import codecs
import contextlib
import gzip
import lzma
import pathlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from jaxreject._errors import InputError
from jaxreject.data import _limits, _pixels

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
_HEAD = 1 << 18
_LIBSVM_ROW = re.compile(r"[^\s:,]*(,\s*[^\s:,]+)*(\s+qid:\d+)?((^|\s+)\d+:[^\s:,;]+)+\s*(#.*)?")
_FORMATS = "Save it as CSV, TSV, Parquet, xlsx, ARFF, LIBSVM or .npz."


@contextlib.contextmanager
def _explaining_failures(path: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except UNPACKING_ERRORS as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {path}: {reason}.") from None
        raise damaged(path, error) from None


def damaged(path: pathlib.Path, error: Exception) -> InputError:
    return InputError(f"{path} is truncated or damaged ({error!s:.200}). Save or copy it again.")


def _read_bytes(path: pathlib.Path, *, head: bool = False) -> bytes:
    with _explaining_failures(path):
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


def _wide_encoding(content: bytes) -> str | None:
    """The encoding that a byte-order mark, or the zero bytes of UTF-16, give away."""
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    even, odd = content[0:400:2], content[1:400:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and low.count(0) < len(low) / 10:
            return encoding
    return None


def _legacy_encoding(path: pathlib.Path, content: bytes, position: int) -> str:
    # Western text has accents between ASCII letters. Long runs of high bytes are another script,
    # and well-formed pairs are UTF-8 with some other lines pasted in.
    if re.search(
        rb"[\xa1-\xff]{5}|(?:[\x81-\x9f].){5}|\xc3[\x80-\xbf]|\xe2\x80[\x90-\xa6]", content
    ):
        line = content.count(b"\n", 0, position) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8, and the file does not look like "
            "Windows-1252. Save it as UTF-8, or name its encoding with --encoding."
        )
    return "cp1252"


def read_utf8(path: pathlib.Path, encoding: str | None) -> bytes:
    """The text in UTF-8 with Unix line ends. `encoding` serves where the file is not Unicode."""
    content = _read_bytes(path)
    actual = _wide_encoding(content)
    if actual is None and not content.isascii():
        try:
            content.decode()
        except UnicodeDecodeError as error:
            actual = encoding or _legacy_encoding(path, content, error.start)
    if actual is not None:
        try:
            content = content.decode(actual).encode()
        except UnicodeError as error:
            raise InputError(
                f"{path} is not valid {actual} ({error}). Name its encoding with --encoding."
            ) from None
    if b"\0" in content:
        line = content.count(b"\n", 0, content.index(0)) + 1
        raise InputError(f"{path}, line {line}: a zero byte, which text does not have. {_FORMATS}")
    # Joined files carry a mark at each joint, and DOS programs end theirs with Ctrl-Z.
    content = content.replace(codecs.BOM_UTF8, b"").removesuffix(b"\x1a")
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _archive_format(path: pathlib.Path) -> str:
    with _explaining_failures(path), zipfile.ZipFile(path) as archive:
        names, size = archive.namelist(), sum(member.file_size for member in archive.infolist())
    if "xl/workbook.xml" in names:
        _limits.BYTES.check(path, size)
        return "xlsx"
    if all(name.endswith(".npy") for name in names):
        return "npz"
    raise InputError(f"{path} is an archive, and neither xlsx nor .npz. Unpack it. {_FORMATS}")


def format_of(path: pathlib.Path) -> str:
    """`csv`, `parquet`, `xlsx`, `arff`, `libsvm` or `npz`: by content first, as names mislead."""
    head = _read_bytes(path, head=True)
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _archive_format(path)
    if _pixels.is_picture_name(path.name):
        raise InputError(
            f"{path} is one picture. Give a folder of them, or a table of their paths."
        )
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith((b"\xd0\xcf\x11\xe0", b"\x93NUMPY")) or suffixes & {".json", ".jsonl"}:
        raise InputError(f"{path} is in a format that is not read. {_FORMATS}")
    text = head.decode(_wide_encoding(head) or "latin-1", "replace")
    lines = [line for line in map(str.strip, text.splitlines()) if line and line[0] not in "%#"]
    if not text.strip():
        raise InputError(f"{path} is empty. Give a file with examples in it.")
    if ".arff" in suffixes or (lines and lines[0].lower().startswith("@relation")):
        return "arff"
    # The first items of a row tell, and the head may end in the middle of one.
    starts = [line if len(line) < 200 else line[:200].rsplit(None, 1)[0] for line in lines[:20]]
    pairs = sum(bool(_LIBSVM_ROW.fullmatch(start)) for start in starts)
    if suffixes & {".svm", ".libsvm", ".svmlight"}:
        return "libsvm"
    return "libsvm" if 0 < pairs >= len(starts) / 2 and not suffixes & {".csv", ".tsv"} else "csv"
