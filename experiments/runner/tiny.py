"""Tiny mode: a config's code paths in seconds, on made-up data. Its figures mean nothing."""

import dataclasses
import pathlib

import numpy as np

from experiments.runner.grid import Cell
from experiments.runner.sources import Location


def _shrunk(cell: Cell) -> Cell:
    train = {**cell.train, "epochs": 1, "batch_size": 32}
    train.pop("pretrained", None)  # It would need the network.
    if "resnet" in train.get("model", ""):
        train["model_options"] = {"width": 4}
    choose = {name: values[:2] for name, values in cell.choose.items()}
    return dataclasses.replace(cell, train=train, choose=choose, teraflops=0)


def sample(cells: list[Cell]) -> list[Cell]:
    """One shrunk cell of each data set, recipe and results file, with the methods in turn."""
    groups: dict[tuple[str, ...], list[Cell]] = {}
    for cell in cells:
        groups.setdefault((cell.dataset, cell.recipe, cell.table), []).append(cell)
    chosen = []
    for turn, group in enumerate(groups.values()):
        methods = list({cell.method: cell for cell in group}.values())
        chosen.append(_shrunk(methods[(-1 - turn) % len(methods)]))
    return chosen


def made_up_data(cell: Cell, folder: pathlib.Path) -> Location:
    rng = np.random.default_rng(0)
    side = 8 if cell.network is None else 16  # Unpadded convolutions would leave nothing of 8.
    images = rng.integers(256, size=(200, side, side, 3), dtype=np.uint8)
    labels = np.arange(200) % 10 if cell.costs else images[:, 0, :5, 0] > 180
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / f"{cell.table}.npz", inputs=images, labels=labels)
    return Location(folder / f"{cell.table}.npz")
