"""A cost for each example, from the auxiliary classifier of Cao et al. (2022), App. G.2."""

import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from experiments.runner.sources import Location
from jaxreject import data, workflows

_SECOND_GROUP = (1, 4, 7)
_AUXILIARY_SHARE, AUXILIARY_EPOCHS = 0.1, 10


def _arrays(name: str, part: data.Dataset, labels: Any) -> dict[str, Any]:
    inputs = part.inputs.read() if isinstance(part.inputs, data.Stream) else part.inputs
    return {f"{name}_inputs": inputs, f"{name}_labels": labels}


def _saved(path: pathlib.Path, arrays: dict[str, Any]) -> pathlib.Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)
    return path


class Grouped(NamedTuple):
    """Training and test data, and where the auxiliary classifier sees the second group."""

    parts: dict[str, data.Dataset]
    in_second: dict[str, NDArray[Any]]

    def costs(self, part: str, pair: Any) -> NDArray[Any]:
        return np.where(self.in_second[part], pair[1], pair[0]).astype(np.float32)

    def save(self, path: pathlib.Path, pair: Any) -> Location:
        arrays = {f"{name}_cost": self.costs(name, pair) for name in self.parts}
        for name, part in self.parts.items():
            arrays |= _arrays(name, part, part.labels)
        return Location(_saved(path, arrays), read=data.ReadOptions(cost_column="cost"))


def group(
    source: data.Source,
    seed: int,
    folder: pathlib.Path,
    train: Callable[[Location], workflows.Run],
) -> Grouped:
    """Has `train` learn the two groups from a tenth of the training data, and sorts the rest."""
    rest, tenth, test = data.split(source, validation_share=_AUXILIARY_SHARE, seed=seed)
    arrays: dict[str, Any] = {}
    for name, part in (("train", tenth), ("test", test)):
        arrays |= _arrays(name, part, np.isin(part.labels, _SECOND_GROUP).astype(int))
    auxiliary = train(Location(_saved(folder / "groups.npz", arrays)))
    parts = {"train": rest, "test": test}
    return Grouped(parts, {n: auxiliary.logits(p).argmax(axis=1) == 1 for n, p in parts.items()})
