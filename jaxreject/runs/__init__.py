"""The run folder and its checkpoints. Internal: `workflows.train` and `load` are the way in."""

from jaxreject.runs._arrays import Arrays, read_arrays, write_arrays
from jaxreject.runs._checkpoints import Checkpoints
from jaxreject.runs._folder import Folder, Record, differences
from jaxreject.runs._run import RunFolder
from jaxreject.runs._trees import filled, named_arrays, restore

__all__ = [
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
