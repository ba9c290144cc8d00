"""One module for each format, and the one table that chooses among them."""

from jaxreject.data._readers._arrays import Arrays, as_text
from jaxreject.data._readers._base import Reader, joined
from jaxreject.data._readers._kinds import PictureReader, SetReader, TableReader
from jaxreject.data._readers._place import IN_MEMORY, Location
from jaxreject.data._readers._table import file_in_memory, find, read_in_memory, register_reader

__all__ = [
    "IN_MEMORY",
    "Arrays",
    "Location",
    "PictureReader",
    "Reader",
    "SetReader",
    "TableReader",
    "as_text",
    "file_in_memory",
    "find",
    "joined",
    "read_in_memory",
    "register_reader",
]
