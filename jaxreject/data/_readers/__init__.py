"""One module for each format, and the one table that chooses among them."""

from jaxreject.data._readers._arrays import Arrays, as_text
from jaxreject.data._readers._base import Reader, joined
from jaxreject.data._readers._place import Location
from jaxreject.data._readers._table import find, read_in_memory, register_reader

__all__ = [
    "Arrays",
    "Location",
    "Reader",
    "as_text",
    "find",
    "joined",
    "read_in_memory",
    "register_reader",
]
