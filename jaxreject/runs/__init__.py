"""The run folder and its checkpoints. Internal: `workflows.train` and `load` are the way in."""

from jaxreject.runs._checkpoints import named_arrays, restore, save
from jaxreject.runs._folder import RunFolder

__all__ = ["RunFolder", "named_arrays", "restore", "save"]
