"""A folder that one run of training owns: which run that is, who may write to it, and its files."""

import contextlib
import errno
import hashlib
import importlib.metadata
import json
import math
import pathlib
import platform
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import filelock

from jaxreject import _storage
from jaxreject._errors import InputError, Option, input_error
from jaxreject.runs import _migrations
from jaxreject.runs._arrays import Arrays, holds_only_arrays, write_arrays

Record = dict[str, Any]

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
# Settings that say where the data is, and how it is written. Its fingerprint stands for them.
FREE_TO_CHANGE = ("data", "test", "read", "pretrained", "cost_table")
_FAILED_WRITES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def _as_json(record: dict[str, Any]) -> str:
    return json.dumps(record, indent=2, allow_nan=False) + "\n"


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        is_nested = isinstance(value, dict)
        flat |= {f"{key}.{k}": v for k, v in _flat(value).items()} if is_nested else {key: value}
    return flat


def _same_probe(theirs: Any, ours: Any) -> bool:
    """Code is not stored, so it is told apart by a result, which machines may round differently.

    A result is a number, or a list of a tolerance and then numbers.
    """
    if theirs is None or ours is None:
        return theirs is ours
    if isinstance(theirs, list) != isinstance(ours, list):  # Only one follows a schedule.
        return False
    if not isinstance(ours, list):
        return math.isclose(theirs, ours, rel_tol=1e-4)
    return len(theirs) == len(ours) and all(
        math.isclose(a, b, rel_tol=1e-3, abs_tol=theirs[0])
        for a, b in zip(theirs[1:], ours[1:], strict=True)
    )


def differences(there: Record, here: Record) -> str:
    """How the run that `here` describes differs from another, in words; empty if it does not."""
    found = []
    for part in here:
        theirs, ours = (_flat(json.loads(_as_json(r.get(part) or {}))) for r in (there, here))
        for key in ours | theirs:
            if part == "probes":
                # An earlier release stored fewer.
                if key in theirs and not _same_probe(theirs[key], ours.get(key)):
                    found.append(f"the {key} is not the same")
            elif key.split(".")[0] not in FREE_TO_CHANGE and theirs.get(key) != ours.get(key):
                name = "the data's fingerprint" if key == "fingerprint" else key
                found.append(
                    f"{name} is {theirs.get(key)!s:.60} there and {ours.get(key)!s:.60} here"
                )
    return "; ".join(found)


class Folder:
    """The folder of `training.fit`: a `config.json` that identifies the run, and its checkpoints.

    Attributes:
        kind: What `config.json` calls its format.
        version: Of that format.
        option: By which the user chooses the folder.
    """

    kind: ClassVar[str] = "fit"
    version: ClassVar[int] = 2
    option: ClassVar[Option] = Option("checkpoints")

    def __init__(self, path: _storage.Path) -> None:
        self.path = pathlib.Path(path).expanduser()
        self.checkpoints = self.path / "checkpoints"
        self._config = self.path / "config.json"
        self._lock = self.path / ".lock"

    @property
    def finished(self) -> bool:
        """Whether nothing is left to do there. `fit` always has its model to restore."""
        return False

    def _check_outputs(self) -> None:
        """Refuses to go on, if finishing would replace a file of the user's."""

    def _error(self, template: str, **values: Any) -> InputError:
        return input_error(template, path=self.path, folder=self.option, **values)

    def _refusal(self, fault: str) -> InputError:
        return self._error(
            "{path} {fault}. Nothing was changed. Choose another {folder}, or remove that one "
            "yourself.",
            fault=fault,
        )

    def _stored_record(self) -> Record | None:
        with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
            record = json.loads(self._config.read_bytes())
            if record["format"] == f"jaxreject-{self.kind}" and isinstance(record["version"], int):
                return record
        return None

    def read_config(self) -> Record:
        """`config.json`, if this is a run of a format that this release knows."""
        if (record := self._stored_record()) is None:
            raise InputError(
                f"{self.path} is not a jaxreject run: it has no config.json of one. "
                "Give a folder that `jaxreject train` wrote."
            )
        _storage.check_version(self.path, record["version"], self.version)
        return record

    def _holds_only(self, *paths: pathlib.Path) -> bool:
        torn = self.path.glob(f"*{self._config.name}*{_storage.PARTIAL}")
        return set(self.path.iterdir()) <= {
            *paths,
            self._lock,
            self.path / _storage.CHECKSUMS,
            *torn,
        }

    def existing_run(self) -> Record | None:
        """`config.json`, or None if the path is free. Refuses one that holds anything else."""
        if not self.path.exists():
            return None
        if not self.path.is_dir():
            raise self._refusal("is a file, and a run needs a folder")
        if self._holds_only():
            return None
        if self._stored_record() is None:
            raise self._refusal(f"holds files that are not a {self.kind}")
        return self.read_config()

    def _check_same_run(self, identity: Record) -> None:
        if found := differences(self.read_config(), identity):
            raise self._refusal(f"holds another run: {found}")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """The system releases this lock when its process dies, so none is ever left to clear."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self._lock).acquire(blocking=False)
        except filelock.Timeout:
            raise self._error(
                "{path} is in use: another command is training there. Wait for it or stop it, or "
                "choose another {folder}."
            ) from None
        except OSError as error:
            raise self._error(
                "Cannot write to {path}: {cause}. Choose another {folder}.", cause=error.strerror
            ) from None
        with held:
            yield

    @contextlib.contextmanager
    def claim(self, identity: Record, **notes: Any) -> Iterator[bool]:
        """Takes the folder for the run that `identity` describes, and says if work remains.

        A folder with another run is refused, and one with a finished run is not touched. A run
        that fails before it has stored anything gives the folder back, for the mended command.
        `notes` are stored with the identity, and never compared.
        """
        if self.existing_run() is not None:
            self._check_same_run(identity)
            if self.finished:
                yield False
                return
            self._check_outputs()
        with self._locked():
            try:
                if not self._config.exists():
                    header = {"format": f"jaxreject-{self.kind}", "version": self.version}
                    record = header | notes | identity | {"versions": _library_versions()}
                    _storage.write_text(self._config, _as_json(record))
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


def _read(path: pathlib.Path, advice: str) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{path} is missing or damaged{advice}") from None


def _digests(variables: Arrays, encoder: Record, rule: Record) -> dict[str, str]:
    """Of the contents, so that other line ends or spacing in a file change nothing."""
    model = hashlib.sha256()
    for name in sorted(variables):
        model.update(variables[name].tobytes())
    files = {"encoder.json": encoder, "rule.json": rule.get("rule")}
    hashes = {n: hashlib.sha256(json.dumps(f, sort_keys=True).encode()) for n, f in files.items()}
    return {name: value.hexdigest()[:16] for name, value in ({"model": model} | hashes).items()}


class RunFolder(Folder):
    """One training run on disk. `metrics.json` is written last, and marks it as finished."""

    kind, version, option = "run", 3, Option("out")

    def __init__(self, path: _storage.Path) -> None:
        super().__init__(path)
        self.features = self.path / "features"
        self.model = self.path / "model"
        self.rule = self.path / "rule.json"
        self.encoder = self.path / "encoder.json"
        self.report = self.path / "report.html"
        self._metrics = self.path / "metrics.json"

    @property
    def finished(self) -> bool:
        return self._metrics.exists()

    def _check_outputs(self) -> None:
        if not holds_only_arrays(self.model):
            raise InputError(
                f"{self.model} holds files that `train` did not write. Nothing was changed. Move "
                "it away."
            )
        # The model is written first. With it there, an earlier release may have written these.
        files, may_equal = (self.encoder, self.rule, self.report), self.model.exists()
        _storage.check_replaceable(files, "train", may_equal=lambda _: may_equal)

    def finish(
        self, variables: Arrays, files: Mapping[pathlib.Path, bytes], metrics: dict[str, Any]
    ) -> None:
        """Writes the model, the `files`, among them the encoder and the rule, and the figures."""
        self._check_outputs()  # Hours may have passed.
        write_arrays(self.model, variables)
        _storage.write_outputs(files, "train")
        parts = _digests(variables, json.loads(files[self.encoder]), json.loads(files[self.rule]))
        self.write_metrics(metrics | {"checksums": parts})
        for split in ("train", "validation", "test"):
            _storage.remove(self.features / f"{split}.float32")
        with contextlib.suppress(OSError):
            self.features.rmdir()

    def foreign(self, name: str) -> InputError:
        return InputError(
            f"{self.path / name} is not this run's: it was changed, or comes from another run. "
            "Restore it, or move it and metrics.json away and repeat the `train` command."
        )

    def check_parts(
        self, metrics: dict[str, Any], variables: Arrays, encoder: Record, rule: Record
    ) -> None:
        """Refuses a part that the figures were not measured with. Earlier releases noted none."""
        if stored := metrics.get("checksums"):
            for name, digest in _digests(variables, encoder, rule).items():
                if stored.get(name) != digest:
                    raise self.foreign(name)

    def read_config(self) -> Record:
        record = super().read_config()
        try:
            return _migrations.current_config(record)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"The config.json of {self.path} is damaged ({error}). Restore it."
            ) from None

    def read_metrics(self) -> dict[str, Any]:
        advice = (
            ", so the run is not finished. Remove that file if it is there, and repeat the `train` "
            "command to resume."
        )
        return _migrations.current_metrics(_read(self._metrics, advice), self.read_config())

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """Marks the run as finished, so it comes after all else."""
        _storage.write_text(self._metrics, _as_json(metrics))

    def read_encoder(self) -> dict[str, Any]:
        return _read(self.encoder, ". Restore it, or train again.")
