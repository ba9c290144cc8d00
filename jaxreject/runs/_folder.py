"""The run folder: its files, its format version, and who may write to it."""

import contextlib
import importlib.metadata
import json
import os
import pathlib
import platform
from collections.abc import Iterator
from typing import Any

from jaxreject._errors import InputError

_FORMAT = "jaxreject-run"
_VERSION = 1
_LIBRARIES = (
    "jaxreject",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "chex",
    "orbax-checkpoint",
    "tensorflow-datasets",
    "numpy",
    "scikit-learn",
)
_ELSEWHERE = "Nothing was changed. Choose another --out, or remove that one yourself."


def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def _as_json(record: dict[str, Any]) -> str:
    return json.dumps(record, indent=2, allow_nan=False) + "\n"


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    # Paths may change, as relative ones do; the fingerprint of what they gave may not.
    return [
        f"{key} is {stored[part].get(key)!s:.60} there and {value!s:.60} here"
        for part in wanted
        for key, value in wanted[part].items()
        if key not in ("data", "test", "read") and stored[part].get(key) != value
    ]


class RunFolder:
    """One training run on disk. `metrics.json` is written last, and marks it as finished."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = pathlib.Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self.rule = self.path / "rule.json"
        self.encoder = self.path / "encoder.json"
        self._config = self.path / "config.json"
        self._metrics = self.path / "metrics.json"

    @property
    def finished(self) -> bool:
        return self._metrics.exists()

    def read_config(self) -> dict[str, Any]:
        """`config.json`, if this is a run of a format that this release knows."""
        try:
            record = json.loads(self._config.read_bytes())
            is_run = record["format"] == _FORMAT and isinstance(record["version"], int)
        except (OSError, KeyError, TypeError, ValueError):
            is_run = False
        if not is_run:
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
                "Remove that file if it is there, and repeat the `train` command."
            ) from None

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        partial = self._metrics.with_suffix(".partial")
        partial.write_text(_as_json(metrics), "utf-8")
        partial.replace(self._metrics)

    def read_encoder(self) -> dict[str, Any]:
        try:
            return json.loads(self.encoder.read_bytes())
        except (OSError, ValueError):
            raise InputError(
                f"{self.encoder} is missing or damaged. Restore it, or train again."
            ) from None

    def check_usable(self) -> None:
        """Refuses a path that holds anything but a run."""
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a run needs a folder. {_ELSEWHERE}")
        if any(self.path.iterdir()):
            try:
                self.read_config()
            except InputError:
                raise InputError(
                    f"{self.path} holds files that are not a run of this release. {_ELSEWHERE}"
                ) from None

    @contextlib.contextmanager
    def claim(self, identity: dict[str, dict[str, Any]]) -> Iterator[None]:
        """Takes the folder for the run that `identity` describes, unless it holds another.

        A run that fails before it has stored anything gives the folder back, so that the mended
        command can use it.
        """
        self.check_usable()
        record = {"format": _FORMAT, "version": _VERSION, **identity}
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not self._config.exists():
                with self._config.open("x", encoding="utf-8") as file:
                    file.write(_as_json({**record, "versions": _library_versions()}))
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another --out."
            ) from None
        if differences := _differences(self.read_config(), json.loads(_as_json(identity))):
            raise InputError(
                f"{self.path} holds another run: {'; '.join(differences)}. {_ELSEWHERE}"
            )
        try:
            yield
        except BaseException:
            if list(self.path.iterdir()) == [self._config]:
                self._config.unlink()
            raise
