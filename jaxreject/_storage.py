"""Every file that the library writes: whole or absent, versioned, and never over the user's own."""

import contextlib
import os
import pathlib
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping

from jaxreject._errors import InputError

Path = str | os.PathLike[str]

PARTIAL = ".partial"


def check_version(subject: object, found: int, newest: int) -> None:
    """Refuses what a later release wrote."""
    if found > newest:
        raise InputError(
            f"{subject} has format version {found}, and this release reads up to {newest}. "
            "Upgrade jaxreject."
        )


def _is_stream(path: pathlib.Path) -> bool:
    """A pipe or a device. Standard output is one even where the shell sends it to a file."""
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/"))
    return is_descriptor or (path.exists() and not path.is_file() and not path.is_dir())


def check_replaceable(
    path: pathlib.Path, *, writer: str, wrote: Callable[[pathlib.Path], bool], flag: str = "--out"
) -> None:
    """Refuses a path that holds anything but nothing, or what `wrote` knows for `writer`'s."""
    if not path.exists() or _is_stream(path):
        return
    if path.is_dir():
        raise InputError(
            f"{path} is a folder, and `{writer}` writes a file. Choose another {flag}."
        )
    with contextlib.suppress(OSError, ValueError):  # What cannot be read is not known to be ours.
        if not path.stat().st_size or wrote(path):
            return
    raise InputError(
        f"{path} exists, and does not look like an earlier result of `{writer}`. Nothing was "
        f"changed. Choose another {flag}, or remove that file yourself."
    )


def _flush(path: pathlib.Path) -> None:
    # Windows cannot open a folder, and some network file systems cannot flush one.
    with contextlib.suppress(*((OSError,) if path.is_dir() else ())):
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(path: pathlib.Path) -> None:
    """Removes a file or folder of ours, if it is there.

    Each file is emptied first: a mounted Google Drive moves what is deleted to its bin, where it
    goes on counting against the quota.
    """
    if path.is_dir() and not path.is_symlink():
        for entry in path.iterdir():
            remove(entry)
        shutil.rmtree(path)
        return
    with contextlib.suppress(OSError):
        if not path.is_symlink() and path.stat().st_nlink == 1:  # Another link may be a backup.
            os.truncate(path, 0)
    path.unlink(missing_ok=True)


class CannotWrite(InputError, OSError):
    """A failed write. It is both kinds of error, since callers catch either."""

    def __str__(self) -> str:
        return str(self.args[0])


@contextlib.contextmanager
def _naming(path: pathlib.Path) -> Iterator[None]:
    """A failure names the user's path, and not the temporary one."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        failure = CannotWrite(
            f"Cannot write {path}: {error.strerror}. Any earlier file is intact. Mend that, or "
            "choose another path."
        )
        failure.errno, failure.strerror = error.errno, error.strerror
        raise failure from None


def write_files(contents: Mapping[pathlib.Path, bytes | Iterable[bytes]]) -> None:
    """Writes files that belong together. None is replaced until all are whole on the disk.

    A link is followed, and a pipe or a device is written through.
    """
    staged: dict[pathlib.Path, pathlib.Path] = {}
    try:
        for path, content in contents.items():
            with _naming(path):
                place = path
                if not _is_stream(path):
                    target = path.resolve()
                    target.parent.mkdir(parents=True, exist_ok=True)
                    name = f".{target.name:.40}.{uuid.uuid4().hex[:8]}{PARTIAL}"
                    place = staged[target] = target.with_name(name)
                with place.open("ab") as file:
                    file.writelines([content] if isinstance(content, bytes) else content)
        for target, place in staged.items():
            with _naming(target):
                _flush(place)
                with contextlib.suppress(OSError):
                    shutil.copymode(target, place)
        for target, place in staged.items():
            with _naming(target):
                place.replace(target)
                _flush(target.parent)
    finally:
        for place in staged.values():
            with contextlib.suppress(OSError):
                remove(place)


def write_text(path: pathlib.Path, text: str) -> None:
    write_files({path: text.encode()})


@contextlib.contextmanager
def writing_folder(path: pathlib.Path) -> Iterator[pathlib.Path]:
    """A place to make a folder at, which becomes `path` once it is whole on the disk."""
    staging = path.with_name(path.name + PARTIAL)
    remove(staging)
    try:
        staging.mkdir(parents=True)
        yield staging / path.name
        for below in (*staging.rglob("*"), staging):
            _flush(below)
        remove(path)
        (staging / path.name).replace(path)
        _flush(path.parent)
    finally:
        with contextlib.suppress(OSError):
            remove(staging)


@contextlib.contextmanager
def writing_pieces(
    path: pathlib.Path, piece_bytes: int
) -> Iterator[tuple[int, Callable[[bytes], None]]]:
    """A long write that can be resumed: how many pieces it has so far, and what adds the next.

    The file gets its name only once it has them all.
    """
    partial = path.with_suffix(PARTIAL)
    with partial.open("ab") as file:

        def add(piece: bytes) -> None:
            file.write(piece)
            file.flush()
            os.fsync(file.fileno())

        # Each piece reaches the disk before the next begins, so only the last may be torn.
        pieces = max(partial.stat().st_size - 1, 0) // piece_bytes
        file.truncate(pieces * piece_bytes)
        yield pieces, add
    partial.replace(path)
