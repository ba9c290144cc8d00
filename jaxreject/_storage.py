"""Every file that the library writes: whole or absent, versioned, and never over the user's own."""

import contextlib
import errno
import hashlib
import json
import os
import pathlib
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping

from jaxreject._errors import InputError, Option, input_error, printable

Path = str | os.PathLike[str]
Contents = Mapping[pathlib.Path, bytes | Iterable[bytes]]

PARTIAL = ".partial"
# In each folder that has outputs: for each file's name, `COMMAND:SHA256` of what was written.
CHECKSUMS = ".jaxreject-checksums.json"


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
            f"Cannot write {path}: {error.strerror}. Any earlier file is intact. Fix that, or "
            "choose another path."
        )
        failure.errno, failure.strerror = error.errno, error.strerror
        raise failure from None


@contextlib.contextmanager
def _staging(contents: Contents) -> Iterator[dict[pathlib.Path, pathlib.Path]]:
    """For each file, a hidden one beside it that has its new content, whole on the disk.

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
                    pieces = [content] if isinstance(content, bytes) else content
                    if file.isatty():
                        pieces = (printable(p.decode(errors="replace")).encode() for p in pieces)
                    file.writelines(pieces)
        for target, place in staged.items():
            with _naming(target):
                _flush(place)
                with contextlib.suppress(OSError):
                    shutil.copymode(target, place)
        yield staged
    finally:
        for place in staged.values():
            with contextlib.suppress(OSError):
                remove(place)


def _publish(staged: Mapping[pathlib.Path, pathlib.Path]) -> None:
    for target, place in staged.items():
        with _naming(target):
            place.replace(target)
            _flush(target.parent)


def write_files(contents: Contents) -> None:
    """Writes files that belong together. None is replaced until all are whole on the disk."""
    with _staging(contents) as staged:
        _publish(staged)


def write_text(path: pathlib.Path, text: str) -> None:
    write_files({path: text.encode()})


def checksum(path: pathlib.Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _recorded(folder: pathlib.Path) -> dict[str, list[str]]:
    """A record that is lost or damaged vouches for nothing."""
    try:
        record = json.loads((folder / CHECKSUMS).read_bytes())
        return {name: list(map(str, marks)) for name, marks in record.items()}
    except (AttributeError, OSError, TypeError, ValueError):
        return {}


def _record(marks: Mapping[pathlib.Path, list[str]]) -> None:
    for folder in {path.parent for path in marks}:
        record = {n: m for n, m in _recorded(folder).items() if os.path.lexists(folder / n)}
        record |= {path.name: marks[path] for path in marks if path.parent == folder}
        try:
            write_text(folder / CHECKSUMS, json.dumps(record, indent=2, sort_keys=True) + "\n")
        except CannotWrite as error:
            # In a folder such as /tmp it may be another user's. The output is then unrecorded.
            if error.errno not in (errno.EACCES, errno.EPERM):
                raise


@contextlib.contextmanager
def _locked(folders: Iterable[pathlib.Path]) -> Iterator[None]:
    """Commands take turns. Where folders have no locks, one may lose another's checksum."""
    with contextlib.ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            for folder in sorted(set(folders)):
                with contextlib.suppress(OSError):
                    descriptor = os.open(folder, os.O_RDONLY)
                    held.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _fault(
    path: pathlib.Path, writer: str, may_equal: Callable[[pathlib.Path], bool]
) -> str | None:
    """Why `writer` may not replace what is at `path`."""
    if not path.exists() or _is_stream(path):
        return None
    if path.is_dir():
        return f"is a folder, and `{writer}` writes a file"
    if not path.stat().st_size:
        return None
    target = path.resolve()
    marks = _recorded(target.parent).get(target.name)
    if not marks:
        unknown = f"exists, with no record that `{writer}` wrote it (earlier releases kept none)"
        return None if may_equal(target) else unknown
    if (first := marks[0].partition(":")[0]) != writer:
        return f"is a result of `{first}`, and not of `{writer}`"
    if f"{writer}:{checksum(target)}" not in marks:
        return f"was changed since `{writer}` wrote it"
    return None


def check_replaceable(
    paths: Iterable[pathlib.Path],
    writer: str,
    *,
    may_equal: Callable[[pathlib.Path], bool] = lambda _: True,
) -> None:
    """Refuses any file that is not as the command `writer` left it. It can be asked before work.

    A file with no record passes if it `may_equal` the new content, which loses nothing.
    """
    faults = [f"{path} {fault}." for path in paths if (fault := _fault(path, writer, may_equal))]
    if faults:
        template = "{faults} Nothing was changed. Move {it} away once, or choose another {out}."
        it, out = "them" if faults[1:] else "it", Option("plot" if writer == "verify" else "out")
        raise input_error(template, faults=" ".join(faults), it=it, out=out)


def begins_with(path: pathlib.Path, start: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(start)) == start


def write_outputs(contents: Contents, writer: str) -> None:
    """`write_files` for a command: it replaces only its own untouched files, and their equals."""
    with _staging(contents) as staged, _locked(path.parent for path in staged):
        new = {path: checksum(place) for path, place in staged.items()}
        check_replaceable(contents, writer, may_equal=lambda path: checksum(path) == new[path])
        marks = {path: [f"{writer}:{digest}"] for path, digest in new.items()}
        # Both are recorded at first, so that a kill leaves no file that seems to be the user's.
        _record({p: m + _recorded(p.parent).get(p.name, []) for p, m in marks.items()})
        _publish(staged)
        _record(marks)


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
