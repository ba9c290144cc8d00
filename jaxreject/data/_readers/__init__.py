"""One module for each format, and the one table that chooses among them."""

from jaxreject.data._readers._arrays import Arrays, as_text
from jaxreject.data._readers._base import Found, Reader, joined
from jaxreject.data._readers._kinds import PictureReader, SetReader, TableReader
from jaxreject.data._readers._place import IN_MEMORY, Location
from jaxreject.data._readers._table import find, read_in_memory, register_reader

__all__ = [
    "IN_MEMORY",
    "Arrays",
    "Found",
    "Location",
    "PictureReader",
    "Reader",
    "SetReader",
    "TableReader",
    "as_text",
    "find",
    "joined",
    "read_in_memory",
    "register_reader",
]
