"""Pictures, whatever lists them: checked once, and decoded whenever they are needed."""

from jaxreject.data._images._albums import (
    Album,
    Files,
    Listing,
    Pictures,
    first_root,
    listed,
    source_of,
    stream,
)
from jaxreject.data._images._pixels import Resizing, is_picture_name

__all__ = [
    "Album",
    "Files",
    "Listing",
    "Pictures",
    "Resizing",
    "first_root",
    "is_picture_name",
    "listed",
    "source_of",
    "stream",
]
