"""The folder of `workflows.train`: its files, and their format version."""

import contextlib
import hashlib
import json
import pathlib
from collections.abc import Mapping
from typing import Any

from jaxreject import _storage
from jaxreject._errors import InputError
from jaxreject.runs import _migrations
from jaxreject.runs._arrays import Arrays, holds_only_arrays, write_arrays
from jaxreject.runs._folder import Folder, Record, as_json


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

    kind, version, option = "run", 3, "--out"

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
        _storage.write_text(self._metrics, as_json(metrics))

    def read_encoder(self) -> dict[str, Any]:
        return _read(self.encoder, ". Restore it, or train again.")
