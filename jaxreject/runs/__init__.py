"""The run folder and its checkpoints. Internal: `workflows.train` and `load` are the way in."""

from jaxreject.runs._arrays import Arrays, filled, named_arrays, read_arrays, restore, write_arrays
from jaxreject.runs._checkpoints import Checkpoints
from jaxreject.runs._folder import FREE_TO_CHANGE, Folder, Record, RunFolder, differences
from jaxreject.runs._migrations import NO_WARM_UP

__all__ = [
    "FREE_TO_CHANGE",
    "NO_WARM_UP",
    "Arrays",
    "Checkpoints",
    "Folder",
    "Record",
    "RunFolder",
    "differences",
    "filled",
    "named_arrays",
    "read_arrays",
    "restore",
    "write_arrays",
]
