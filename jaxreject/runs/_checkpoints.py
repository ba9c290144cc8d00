"""Model variables on disk. Orbax's v1 API is still experimental, so it appears only here."""

import pathlib
import shutil
import warnings
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxreject._errors import InputError

with warnings.catch_warnings():
    # On the newest JAX, importing Orbax warns of a name that only Orbax can stop using.
    warnings.simplefilter("ignore", DeprecationWarning)
    from orbax.checkpoint import v1 as orbax


def _variables(model: nnx.Module) -> Any:
    return nnx.state(model, nnx.Not(nnx.RngState))


def named_arrays(model: nnx.Module) -> dict[str, Any]:
    """The model's variables by dotted name. Plain NumPy restores on any number of devices."""
    flat = nnx.to_flat_state(_variables(model))
    return {".".join(map(str, path)): np.asarray(variable[...]) for path, variable in flat}


def save(directory: pathlib.Path, step: int, model: nnx.Module) -> None:
    """Makes this the directory's one checkpoint."""
    shutil.rmtree(directory, ignore_errors=True)
    arrays = {name: array for name, array in named_arrays(model).items() if array.size}
    with orbax.training.Checkpointer(directory.resolve()) as checkpointer:
        checkpointer.save_checkpointables(step, {"model": arrays})


def restore(directory: pathlib.Path, model: nnx.Module) -> None:
    """Loads the newest checkpoint into `model`, whose variables must match it one for one."""
    try:
        if not directory.is_dir():
            raise FileNotFoundError("the folder is missing")
        with orbax.training.Checkpointer(directory.resolve()) as checkpointer:
            stored = checkpointer.load_checkpointables()["model"]
    except Exception as error:  # Orbax and TensorStore raise many types for a damaged file.
        raise InputError(
            f"Cannot read the checkpoint in {directory} ({error!s:.200}). "
            "Restore it from a copy, or train again."
        ) from error

    arrays = named_arrays(model)
    # Orbax itself accepts a target of the wrong shape silently.
    wanted = {name: array.shape for name, array in arrays.items() if array.size}
    found = {name: np.shape(array) for name, array in stored.items()}
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise InputError(
                f"The variable {name} is {found.get(name, 'absent')} in the checkpoint and "
                f"{wanted.get(name, 'absent')} in the model. Pass the module that was trained."
            )
    for name, (_, variable) in zip(arrays, nnx.to_flat_state(_variables(model)), strict=True):
        variable[...] = jax.device_put(stored.get(name, arrays[name]))
