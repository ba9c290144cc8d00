"""Named NumPy arrays on disk. Orbax appears only here."""

import contextlib
import errno
import hashlib
import logging
import os
import pathlib
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxreject._errors import InputError
from jaxreject.runs import _disk

with warnings.catch_warnings():
    # On the newest JAX, importing Orbax warns of a name that only Orbax can stop using.
    warnings.simplefilter("ignore", DeprecationWarning)
    import orbax.checkpoint as orbax

Arrays = dict[str, NDArray[Any]]

_CHECKSUM = "sha256"


def _checksum(arrays: Arrays) -> NDArray[np.uint8]:
    """Orbax notices a missing file, but not a changed byte among the numbers."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    """Orbax on this host alone, without the tracebacks that it logs before it raises.

    Its v1 API cannot do that: each of its saves compares paths with every other host.
    """
    host = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)

    def is_not_orbax(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    log = logging.getLogger("absl")
    log.addFilter(is_not_orbax)
    try:
        with orbax.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer
    finally:
        log.removeFilter(is_not_orbax)


def _as_os_error(path: pathlib.Path, error: Exception) -> OSError:
    """TensorStore reports a failed write as a `ValueError` with the system's words in it."""
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        if os.strerror(code) in str(error):
            return OSError(code, os.strerror(code))
    return OSError(f"Cannot write the checkpoint {path}: {error!s:.200}. Earlier ones are intact.")


def write_arrays(path: pathlib.Path, arrays: Arrays) -> None:
    """Makes `path` a folder with these arrays, none of them empty, or raises `OSError`."""
    with _disk.replacing(path) as staged, _checkpointer() as checkpointer:
        try:
            checkpointer.save(staged.resolve(), arrays | {_CHECKSUM: _checksum(arrays)})
        except Exception as error:
            raise _as_os_error(path, error) from error


def read_arrays(path: pathlib.Path) -> Arrays:
    """Exactly what `write_arrays` was given, or an `InputError`."""
    try:
        if not path.is_dir():
            raise FileNotFoundError("the folder is missing")
        with _checkpointer() as checkpointer:
            stored = checkpointer.restore(path.resolve())
        arrays = {name: np.asarray(array) for name, array in stored.items()}
        if not np.array_equal(arrays.pop(_CHECKSUM), _checksum(arrays)):
            raise ValueError("its checksum is wrong")
    except Exception as error:  # Orbax and TensorStore raise many types for a damaged file.
        reason = " ".join(str(error).split())
        raise InputError(f"Cannot read the checkpoint {path} ({reason:.100}).") from error
    return arrays
