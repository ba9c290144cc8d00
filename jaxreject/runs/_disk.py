"""Writes that are whole or absent, even after a power cut."""

import contextlib
import os
import pathlib
import shutil
from collections.abc import Iterator

PARTIAL = ".partial"


def _flush_one(path: pathlib.Path) -> None:
    # Windows cannot open a folder, and some network file systems cannot flush one.
    with contextlib.suppress(*((OSError,) if path.is_dir() else ())):
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def flush(path: pathlib.Path) -> None:
    """Waits until `path` and all below it are on the disk. Orbax does not."""
    for below in (*path.rglob("*"), path):
        _flush_one(below)


def remove(path: pathlib.Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: pathlib.Path) -> Iterator[pathlib.Path]:
    """A place to write a file or folder to, which becomes `path` once it is whole."""
    staging = path.with_name(path.name + PARTIAL)
    remove(staging)
    try:
        staging.mkdir(parents=True)
        yield staging / path.name
        flush(staging)
        if path.is_dir():
            remove(path)
        (staging / path.name).replace(path)
        _flush_one(path.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
