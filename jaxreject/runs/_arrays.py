"""Named NumPy arrays on disk. Orbax appears only here."""

import contextlib
import errno
import json
import logging
import os
import pathlib
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxreject import _storage
from jaxreject._errors import InputError

with warnings.catch_warnings():
    # On the newest JAX, importing Orbax warns of a name that only Orbax can stop using.
    warnings.simplefilter("ignore", DeprecationWarning)
    import orbax.checkpoint as orbax

Arrays = dict[str, NDArray[Any]]

_CHECKSUMS = "sha256.json"


def _seal(folder: pathlib.Path) -> None:
    files = sorted(filter(pathlib.Path.is_file, folder.rglob("*")))
    sums = {path.relative_to(folder).as_posix(): _storage.checksum(path) for path in files}
    (folder / _CHECKSUMS).write_text(json.dumps(sums, indent=2), "utf-8")


def holds_only_arrays(path: pathlib.Path) -> bool:
    """Whether nothing is at `path` but files of `write_arrays`, intact or not."""
    if not path.is_dir():
        return not path.exists()
    names = {p.relative_to(path).as_posix() for p in path.rglob("[!.]*") if p.is_file()}
    try:
        return names <= {_CHECKSUMS, *json.loads((path / _CHECKSUMS).read_bytes())}
    except (OSError, TypeError, ValueError):
        return not names


def _check_seal(folder: pathlib.Path) -> None:
    """Orbax misses a changed byte among the numbers, and fails noisily on other damage."""
    for name, checksum in json.loads((folder / _CHECKSUMS).read_bytes()).items():
        if not (folder / name).is_file() or _storage.checksum(folder / name) != checksum:
            raise ValueError(f"{name} is missing or has changed")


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
    with _storage.writing_folder(path) as staged, _checkpointer() as checkpointer:
        try:
            checkpointer.save(staged.resolve(), args=orbax.args.PyTreeSave(arrays))
            # Orbax needs only this file's presence, and writes the folder's whole path in it.
            (staged / "commit_success.txt").write_text("saved")
            _seal(staged)
        except Exception as error:
            raise _as_os_error(path, error) from error


def read_arrays(path: pathlib.Path) -> Arrays:
    """Exactly what `write_arrays` was given, or an `InputError`."""
    try:
        if not path.is_dir():
            raise FileNotFoundError("the folder is missing")
        _check_seal(path)
        with _checkpointer() as checkpointer:
            stored = checkpointer.restore(path.resolve(), args=orbax.args.PyTreeRestore())
    except Exception as error:  # Orbax and TensorStore raise many types for a damaged file.
        reason = " ".join(str(error).split())
        raise InputError(f"Cannot read the checkpoint {path} ({reason:.100}).") from error
    return {name: np.asarray(array) for name, array in stored.items()}
