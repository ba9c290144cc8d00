"""The cells that are a call of `workflows.compare`, and the figures of each results file.

Each public function of a cell trains it in the folder `runs`, and gives a row for each of its keys.
"""

import dataclasses
import pathlib
import tempfile
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from numpy.typing import NDArray

from experiments.runner.grid import Cell, Location
from experiments.runner.results import Row
from jaxreject import data, decisions, metrics, posthoc, workflows
from jaxreject.models import Conv3x3, NormalizedOutputs, batch_first, batch_last, max_pool

_REJECTION = ("zero_one_c", "rejection_rate", "accepted_error", "error_never_abstaining")
_READINGS = {"sigmoid": "sigmoid", "link": "link", "held_out_fit": "fit"}
# The auxiliary classifier of Cao et al. (2022), App. G.2.
_SECOND_GROUP, _AUXILIARY_SHARE, _AUXILIARY_EPOCHS = (1, 4, 7), 0.1, 10
_LOGIT_SCALE = 8


class PaperCNN(nnx.Module):
    """A stand-in for the Fashion-MNIST network of Cao et al. (2022), which they do not describe.

    Two pairs of unpadded convolutions, each pair pooled, and one dense layer. None is normalised.
    """

    def __init__(self, image_shape: Sequence[int], num_outputs: int, *, rngs: nnx.Rngs) -> None:
        *sides, colours = image_shape
        height, width = (((side - 4) // 2 - 4) // 2 for side in sides)
        sizes = ((colours, 32), (32, 32), (32, 64), (64, 64))
        self.convolutions = nnx.data([Conv3x3(*s, padding="VALID", rngs=rngs) for s in sizes])
        self.biases = nnx.data([nnx.Param(jnp.zeros((1, 1, out, 1))) for _, out in sizes])
        self.dense = nnx.Linear(height * width * 64, 128, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.head = nnx.Linear(128, num_outputs, rngs=rngs)

    def __call__(self, images: Array) -> Array:
        x = images
        for layer, (convolve, bias) in enumerate(zip(self.convolutions, self.biases, strict=True)):
            maps = batch_last(convolve(x))
            x = batch_first(nnx.relu((max_pool(maps) if layer % 2 else maps) + bias[...]))
        x = self.dropout(nnx.relu(self.dense(x.reshape(len(x), -1))))
        return self.head(x)


def scaled_paper_cnn(image_shape: Sequence[int], num_outputs: int, *, rngs: nnx.Rngs) -> nnx.Module:
    """Its logits are normalised and then enlarged, so that a sigmoid loss on them can saturate."""
    network = NormalizedOutputs(PaperCNN(image_shape, num_outputs, rngs=rngs), num_outputs)
    return nnx.Sequential(network, lambda logits: _LOGIT_SCALE * logits)


NETWORKS: dict[str, Callable[..., nnx.Module]] = {
    "paper_cnn": PaperCNN,
    "scaled_paper_cnn": scaled_paper_cnn,
}


def _compare(
    cell: Cell, location: Location, runs: pathlib.Path, label: str, costs: Sequence[Any] = ()
) -> list[Row]:
    """A row for each of `costs`, or else one. `label` names the run's folder."""
    method = cell.spec
    if cell.table == "per_example_cost" and cell.method != "ce":
        method += ",normalize=true"
    comparison = workflows.compare(
        cell.train_config(location),
        {label: method},
        costs=costs or None,
        seeds=[cell.seed],
        out=runs,
        model=None if cell.network is None else NETWORKS[cell.network],
        choose=cell.choose,
    )
    by_cost = {row["cost"]: row for row in comparison.rows}
    return [by_cost[cost] for cost in costs] or comparison.rows


def _load_run(cell: Cell, row: Row, runs: pathlib.Path, examples: data.Dataset) -> workflows.Run:
    """The run of a method with no reject output."""
    model, shape = None, examples.inputs.shape[1:]
    if cell.network is not None:
        model = NETWORKS[cell.network](shape, examples.num_classes, rngs=nnx.Rngs(0))
    return workflows.load(runs / row["run"], model=model)


def _training(row: Row) -> Row:
    return {"chosen": row["chosen"], "seconds": round(row["seconds"])}


def _rejection_figures(rows: list[Row]) -> list[Row]:
    return [{name: row[name] for name in _REJECTION} | _training(row) for row in rows]


def rejection(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    return _rejection_figures(_compare(cell, location, runs, cell.spec, cell.costs))


def tabular(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    """What `jaxreject train` trains when it is given no option."""
    rows = _compare(dataclasses.replace(cell, method="ce"), location, runs, cell.label, cell.costs)
    return [
        {"zero_one_c": row["zero_one_c"], "accuracy": 1 - row["error_never_abstaining"]}
        for row in rows
    ]


def in_memory(inputs: Any) -> NDArray[Any]:
    return inputs.read() if isinstance(inputs, data.Stream) else inputs


def _arrays(name: str, part: data.Dataset, labels: Any) -> dict[str, Any]:
    return {f"{name}_inputs": in_memory(part.inputs), f"{name}_labels": labels}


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


def sort_into_groups(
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


def per_example_cost(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    """The design of Table 3 of Cao et al. (2022): an auxiliary classifier sets each cost."""
    train = {**cell.train, "epochs": min(_AUXILIARY_EPOCHS, cell.train["epochs"])}
    helper = dataclasses.replace(cell, method="ce", options={}, train=train)

    def auxiliary(groups: Location) -> workflows.Run:
        (row,) = _compare(helper, groups, runs, "auxiliary", [0.5])
        return _load_run(helper, row, runs, groups.load().train)

    with tempfile.TemporaryDirectory() as name:
        scratch = pathlib.Path(name)
        grouped = sort_into_groups(location.load(), cell.seed, scratch, auxiliary)
        rows = _compare(cell, grouped.save(scratch / "costs.npz", cell.costs[0]), runs, cell.label)
    if len(cell.costs) > 1:  # Cross entropy's one model is read at the other pairs too.
        run, test = _load_run(cell, rows[0], runs, grouped.parts["train"]), grouped.parts["test"]
        logits = run.logits(test)
        for pair in cell.costs[1:]:
            cost = grouped.costs("test", pair)
            decided = run.rule(logits, cost=cost)
            figures = {
                "zero_one_c": metrics.zero_one_c(decided, test.labels, cost=cost),
                "rejection_rate": metrics.rejection_rate(decided),
                "accepted_error": metrics.accepted_error(decided, test.labels),
            }
            rows.append(rows[0] | figures)
    return _rejection_figures(rows)


def _train_multilabel(
    cell: Cell, location: Location, runs: pathlib.Path
) -> tuple[Row, workflows.Run, data.Dataset]:
    """The comparison's row, the run, and its test examples."""
    (row,), source = _compare(cell, location, runs, cell.label), location.load()
    run = _load_run(cell, row, runs, source.train)
    parts = data.split(source, validation_share=0, test_share=run.config.test_share, seed=cell.seed)
    return row | {"validation_map": 1 - (row["validation_risk"] or np.nan)}, run, parts.test


def multilabel(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    row, run, test = _train_multilabel(cell, location, runs)
    top = run.logits(test).argmax(axis=1)
    figures = {name: row[name] for name in ("map_labels", "map_examples")}
    figures["accuracy"] = test.labels[np.arange(len(test)), top].mean()  # VQA's, on soft labels.
    figures["validation_map"] = row["validation_map"]
    for reading, column in _READINGS.items():
        errors = run.metrics["calibration"].get(reading, run.metrics["calibration"]["link"])
        for name in ("ace", "mce"):
            figures[f"{name}_{column}"] = errors[name]
            figures[f"{name}_{column}_floor"] = errors["floor"][name]
    return [figures | _training(row)]


def probabilities(rule: posthoc.Rule, logits: NDArray[Any]) -> NDArray[Any]:
    """`[3, N, L]`: through the sigmoid, the loss's link, and the link and a held-out fit."""
    found = rule.readings(logits)  # A fit that gains nothing is left out.
    return np.array([found.get(reading, found["link"]) for reading in _READINGS])


def calibration_figures(readings: NDArray[Any], images: data.Dataset) -> Row:
    """The mAP, and the ECE and Brier score of each of the three `probabilities`."""
    labels, known = images.positives(), images.known
    row = {"map_labels": metrics.mean_average_precision(readings[1], labels, where=known)}
    for name, p in zip(_READINGS.values(), readings, strict=True):
        row[f"ece_{name}"] = metrics.calibration_errors(p, labels, where=known).ece
        row[f"brier_{name}"] = np.mean((p - labels) ** 2, where=True if known is None else known)
    return row


def fine_tuning(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    row, run, test = _train_multilabel(cell, location, runs)
    figures = calibration_figures(probabilities(run.rule, run.logits(test)), test)
    return [{"validation_map": row["validation_map"]} | figures]


def per_label(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    """The risk of abstaining on single labels, by each of the three `probabilities`."""
    _, run, test = _train_multilabel(cell, location, runs)
    readings, labels = probabilities(run.rule, run.logits(test)), test.positives().astype(int)
    never = metrics.zero_one_c(decisions.per_label(readings[-1], cost=1.0), labels, cost=0)
    rows = []
    for cost in cell.costs:
        row = {}
        for name, p in zip(_READINGS, readings, strict=True):
            decided = decisions.per_label(p, cost=cost)
            row[f"risk_{name}"] = metrics.zero_one_c(decided, labels, cost=cost)
            row[f"rejected_{name}"] = metrics.rejection_rate(decided)
        rows.append(row | {"risk_never_abstaining": never})
    return rows
