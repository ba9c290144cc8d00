"""Single rows of an array in an uncompressed .npz, read where they lie in the file."""

import math
import pathlib
import struct
import zipfile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject.data import _files

# A zip member's own header ends with the lengths of its name and its extra field.
_MEMBER_HEADER = struct.Struct("<26xHH")


class Layout(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def layout_of(path: pathlib.Path, member: zipfile.ZipInfo) -> Layout | None:
    """None unless the member is plain numbers, stored row after row."""
    if member.compress_type != zipfile.ZIP_STORED:
        return None
    with path.open("rb") as file:
        try:
            file.seek(member.header_offset)
            start = file.seek(sum(_MEMBER_HEADER.unpack(file.read(_MEMBER_HEADER.size))), 1)
            first = np.lib.format.read_magic(file) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if first
                else np.lib.format.read_array_header_2_0
            )
            shape, by_column, dtype = read(file)
        except (OSError, ValueError, struct.error) as error:
            raise _files.damaged(path, error) from None
        offset = file.tell()
    if by_column or dtype.kind not in "biuf" or not shape:
        return None
    if offset - start + math.prod(shape) * dtype.itemsize != member.file_size:
        raise _files.damaged(path, ValueError(f"{member.filename} does not fit its shape {shape}"))
    return Layout(offset, shape, dtype)


class Rows:
    """A `Stream`'s source. A memory map would count each page that it touches as resident."""

    def __init__(self, path: pathlib.Path, layout: Layout) -> None:
        self._path, self._layout = path.absolute(), layout
        self._bytes = math.prod(layout.shape[1:]) * layout.dtype.itemsize

    def __len__(self) -> int:
        return self._layout.shape[0]

    def __getitem__(self, row: int) -> NDArray[Any]:
        offset, shape, dtype = self._layout
        try:
            with self._path.open("rb") as file:
                file.seek(offset + row * self._bytes)
                values = np.frombuffer(file.read(self._bytes), dtype).reshape(shape[1:])
        except (OSError, ValueError) as error:
            raise _files.damaged(self._path, error) from None
        return values.astype(dtype.newbyteorder("="), copy=False)
