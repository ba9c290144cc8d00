"""The folder of `workflows.train`: its files, and their format version."""

import json
import pathlib
from typing import Any

from jaxreject import _storage
from jaxreject._errors import InputError
from jaxreject.runs import _migrations
from jaxreject.runs._folder import Folder, Record, as_json


def _read(path: pathlib.Path, advice: str) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{path} is missing or damaged{advice}") from None


class RunFolder(Folder):
    """One training run on disk. `metrics.json` is written last, and marks it as finished."""

    kind, version, option = "run", 2, "--out"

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
