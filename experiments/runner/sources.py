"""Finding a data set by its name in `datasets.toml`."""

import pathlib
import tomllib
from typing import Any, NamedTuple

from jaxreject import InputError, data

_DATASETS = pathlib.Path(__file__).parents[1] / "datasets.toml"


class Location(NamedTuple):
    """The first three fields of a `workflows.TrainConfig`."""

    data: Any
    test: Any = None
    read: data.ReadOptions = data.ReadOptions()

    def load(self) -> data.Source:
        return data.load(self.data, test=self.test, options=self.read)


def locate(dataset: str, data_dir: pathlib.Path) -> Location:
    entry = tomllib.loads(_DATASETS.read_text("utf-8")).get(dataset, {"path": dataset})
    read = data.ReadOptions(**entry.get("read", {}))
    for path in (data_dir / entry["path"], *map(pathlib.Path, entry.get("otherwise", ()))):
        if path.exists():
            return Location(path, data_dir / entry["test"] if "test" in entry else None, read)
    if "tfds" in entry:
        return Location(entry["tfds"], None, read)
    raise InputError(
        f"{data_dir / entry['path']} does not exist. Put {dataset} there, or give --data-dir."
    )
