"""The run folder: its files, its format version, and who may write to it."""

import contextlib
import errno
import importlib.metadata
import json
import os
import pathlib
import platform
from collections.abc import Iterator
from typing import Any

import filelock

from jaxreject._errors import InputError
from jaxreject.runs import _disk

_FORMAT = "jaxreject-run"
_VERSION = 1
_LIBRARIES = (
    "jaxreject",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "chex",
    "grain",
    "orbax-checkpoint",
    "tensorflow-datasets",
    "numpy",
    "scikit-learn",
)
_FREE_TO_CHANGE = ("data", "test", "read", "pretrained")
_FAILED_WRITES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_ELSEWHERE = "Nothing was changed. Choose another --out, or remove that one yourself."


def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def _as_json(record: dict[str, Any]) -> str:
    return json.dumps(record, indent=2, allow_nan=False) + "\n"


def _write_json(path: pathlib.Path, record: dict[str, Any]) -> None:
    with _disk.replacing(path) as staged:
        staged.write_text(_as_json(record), "utf-8")


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        is_nested = isinstance(value, dict)
        flat |= {f"{key}.{k}": v for k, v in _flat(value).items()} if is_nested else {key: value}
    return flat


def differences(there: dict[str, Any], here: dict[str, Any]) -> str:
    """How the run that `here` describes differs from another, in words; empty if it does not."""
    found = []
    for part in here:
        theirs, ours = (_flat(json.loads(_as_json(record[part]))) for record in (there, here))
        for key in ours | theirs:
            # Paths and dialects may change; the fingerprint of what they gave may not.
            if key.split(".")[0] not in _FREE_TO_CHANGE and theirs.get(key) != ours.get(key):
                name = "the data's fingerprint" if key == "fingerprint" else key
                found.append(
                    f"{name} is {theirs.get(key)!s:.60} there and {ours.get(key)!s:.60} here"
                )
    return "; ".join(found)


class RunFolder:
    """One training run on disk. `metrics.json` is written last, and marks it as finished."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = pathlib.Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.features = self.path / "features"
        self.model = self.path / "model"
        self.rule = self.path / "rule.json"
        self.encoder = self.path / "encoder.json"
        self._config = self.path / "config.json"
        self._metrics = self.path / "metrics.json"
        self._lock = self.path / ".lock"

    @property
    def finished(self) -> bool:
        return self._metrics.exists()

    def _stored_record(self) -> dict[str, Any] | None:
        with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
            record = json.loads(self._config.read_bytes())
            if record["format"] == _FORMAT and isinstance(record["version"], int):
                return record
        return None

    def read_config(self) -> dict[str, Any]:
        """`config.json`, if this is a run of a format that this release knows."""
        if (record := self._stored_record()) is None:
            raise InputError(
                f"{self.path} is not a jaxreject run: it has no config.json of one. "
                "Give a folder that `jaxreject train` wrote."
            )
        if record["version"] > _VERSION:
            raise InputError(
                f"{self.path} has run format {record['version']}, and this release reads up to "
                f"{_VERSION}. Upgrade jaxreject."
            )
        return record

    def read_metrics(self) -> dict[str, Any]:
        try:
            return json.loads(self._metrics.read_bytes())
        except (OSError, ValueError):
            raise InputError(
                f"{self._metrics} is missing or damaged, so the run is not finished. "
                "Remove that file if it is there, and repeat the `train` command to resume."
            ) from None

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """Marks the run as finished, once all else is on the disk."""
        _disk.flush(self.path)
        _write_json(self._metrics, metrics)

    def read_encoder(self) -> dict[str, Any]:
        try:
            return json.loads(self.encoder.read_bytes())
        except (OSError, ValueError):
            raise InputError(
                f"{self.encoder} is missing or damaged. Restore it, or train again."
            ) from None

    def _holds_only(self, *paths: pathlib.Path) -> bool:
        scaffolding = (self._lock, self._config.with_name(self._config.name + _disk.PARTIAL))
        return all(path in (*paths, *scaffolding) for path in self.path.iterdir())

    def existing_run(self) -> dict[str, Any] | None:
        """`config.json`, or None if the path is free. Refuses one that holds anything else."""
        if not self.path.exists():
            return None
        if not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a run needs a folder. {_ELSEWHERE}")
        if self._holds_only():
            return None
        if self._stored_record() is None:
            raise InputError(f"{self.path} holds files that are not a run. {_ELSEWHERE}")
        return self.read_config()

    def _check_same_run(self, identity: dict[str, dict[str, Any]]) -> None:
        if found := differences(self.read_config(), identity):
            raise InputError(f"{self.path} holds another run: {found}. {_ELSEWHERE}")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """The system releases this lock when its process dies, so none is ever left to clear."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self._lock).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"{self.path} is in use: another command is training there. "
                "Wait for it or stop it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another --out."
            ) from None
        with held:
            yield

    @contextlib.contextmanager
    def claim(self, identity: dict[str, dict[str, Any]]) -> Iterator[bool]:
        """Takes the folder for the run that `identity` describes, and says if work remains.

        A folder with another run is refused, and one with a finished run is not touched. A run
        that fails before it has stored anything gives the folder back, for the mended command.
        """
        if self.existing_run() is not None:
            self._check_same_run(identity)
            if self.finished:
                yield False
                return
        with self._locked():
            try:
                if not self._config.exists():
                    header = {"format": _FORMAT, "version": _VERSION}
                    _write_json(self._config, header | identity | {"versions": _library_versions()})
                self._check_same_run(identity)  # Another command may have come and gone.
                yield not self.finished
            except BaseException as error:
                self._give_back_if_empty()
                if isinstance(error, OSError) and error.errno in _FAILED_WRITES:
                    raise OSError(
                        f"Cannot write to {self.path}: {error.strerror}. Its checkpoints are "
                        "intact. Make room, or move the folder, and repeat the command to resume."
                    ) from error
                raise

    def _give_back_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            self.checkpoints.rmdir()
        if self._holds_only(self._config):
            self._config.unlink(missing_ok=True)
