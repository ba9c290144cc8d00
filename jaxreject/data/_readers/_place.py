"""What the user typed, with what tells its format. A file's content counts before its name."""

import functools
import os
import pathlib
import re
import zipfile

from jaxreject._errors import InputError
from jaxreject.data import _files, _images

Location = str | os.PathLike[str]
IN_MEMORY = "<your table>"  # In place of a path, in messages and in a run's record.

_TFDS_NAME = re.compile(r"[A-Za-z][\w-]*(/[\w.=,-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?")
_FILE_NAME = re.compile(
    r".*\.(csv|tsv|txt|parquet|xlsx|arff|libsvm|svm|npz|json|gz|bz2|xz)", re.IGNORECASE
)
_LIBSVM_ROW = re.compile(r"[^\s:,]*(,\s*[^\s:,]+)*(\s+qid:\d+)?((^|\s+)\d+:[^\s:,;]+)+\s*(#.*)?")


class Place:
    """Nothing is read until a reader asks, and then only once.

    Attributes:
        name: The text as typed. A `Path` has none, so it never names a data set.
    """

    def __init__(self, source: Location) -> None:
        self.name = source if isinstance(source, str) else None
        self.path = pathlib.Path(source).expanduser()
        self._suffixes = {suffix.lower() for suffix in self.path.suffixes[-2:]}

    def __str__(self) -> str:
        return self.name or str(self.path)

    @functools.cached_property
    def head(self) -> bytes:
        """The start of the file, unpacked."""
        return _files.read_bytes(self.path, head=True) if self.path.is_file() else b""

    @functools.cached_property
    def members(self) -> list[str] | None:
        """The names in a zip archive."""
        if not self.head.startswith(_files.ZIP):
            return None
        with _files.explaining_failures(self.path), zipfile.ZipFile(self.path) as archive:
            return archive.namelist()

    @functools.cached_property
    def _text(self) -> str:
        """What tells a format is ASCII, which in any encoding is what zeros and marks leave."""
        return (
            self.head.replace(b"\0", b"").decode("latin-1").lstrip("\xef\xbb\xbf\xfe\xff").strip()
        )

    @functools.cached_property
    def _lines(self) -> list[str]:
        lines = map(str.strip, self._text.splitlines())
        return [line for line in lines if line and line[0] not in "%#"]

    def is_text(self) -> bool:
        other = self.head.startswith(_files.BINARY) or self._suffixes & {".json", ".jsonl"}
        return not other and bool(self._text)

    def is_arff(self) -> bool:
        declared = any(line.lower().startswith("@relation") for line in self._lines[:1])
        return self.is_text() and (declared or ".arff" in self._suffixes)

    def is_libsvm(self) -> bool:
        # The first items of a row tell, and the head may end in the middle of one.
        lines = self._lines[:20] if self.is_text() else []
        starts = [line if len(line) < 200 else line[:200].rsplit(None, 1)[0] for line in lines]
        pairs = sum(bool(_LIBSVM_ROW.fullmatch(start)) for start in starts)
        if self._suffixes & {".svm", ".libsvm", ".svmlight"}:
            return self.is_text()
        return 0 < pairs >= len(starts) / 2 and not self._suffixes & {".csv", ".tsv"}

    def is_folder_or_picture(self) -> bool:
        path = self.path
        return path.is_dir() or (path.is_file() and _images.is_picture_name(path.name))

    def is_tfds_name(self) -> bool:
        name = self.name or ""
        is_file_name = _FILE_NAME.fullmatch(name) or _images.is_picture_name(name)
        return bool(_TFDS_NAME.fullmatch(name)) and not is_file_name and not self.path.exists()

    def refusal(self) -> InputError:
        """Why no reader claims it."""
        if not self.path.exists():
            others = ", a folder, `digits` or a TFDS name" if self.name else " or a folder"
            fault = f"does not exist. Give a data file{others}."
        elif not self.path.is_file():
            fault = "is a pipe or a device. Save the data to a file."
        elif self.members is not None:
            fault = f"is an archive, and neither xlsx nor .npz. Unpack it. {_files.FORMATS}"
        elif self._text:
            fault = f"is in a format that is not read. {_files.FORMATS}"
        else:
            fault = "is empty. Give a file with examples in it."
        return InputError(f"{self.path} {fault}")
