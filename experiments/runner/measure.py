"""From a cell to its rows: a call of `workflows.compare`, in the results files' columns."""

import dataclasses
import pathlib
import tempfile

import numpy as np
from flax import nnx

from experiments.runner import costs
from experiments.runner.grid import Cell
from experiments.runner.networks import NETWORKS
from experiments.runner.results import Row
from experiments.runner.sources import Location
from jaxreject import data, posthoc, workflows

_REJECTION = ("zero_one_c", "rejection_rate", "accepted_error", "error_never_abstaining")
_READINGS = {"sigmoid": "sigmoid", "link": "link", "held_out_fit": "fit"}


def config(cell: Cell, location: Location) -> workflows.TrainConfig:
    return workflows.TrainConfig(**(location._asdict() | {**cell.train}))


def _compared(
    cell: Cell, location: Location, runs: pathlib.Path, label: str | None = None
) -> list[Row]:
    """Trains in the folder `cell.name`, with any `label` in place of the method and its costs."""
    method, at = cell.spec, [cost for cost in cell.costs if not isinstance(cost, tuple)]
    if cell.table == "per_example_cost" and cell.method != "ce":
        method += ",normalize=true"
    comparison = workflows.compare(
        config(cell, location),
        {label or cell.spec: method},
        costs=at or None,
        seeds=[cell.seed],
        out=runs,
        model=None if cell.network is None else NETWORKS[cell.network],
        choose=cell.choose,
    )
    by_cost = {row["cost"]: row for row in comparison.rows}
    return [by_cost[cost] for cost in at] or comparison.rows


def _opened(cell: Cell, row: Row, runs: pathlib.Path, examples: data.Dataset) -> workflows.Run:
    """The run of a method with no reject output."""
    model, shape = None, examples.inputs.shape[1:]
    if cell.network is not None:
        model = NETWORKS[cell.network](shape, examples.num_classes, rngs=nnx.Rngs(0))
    return workflows.load(runs / row["run"], model=model)


def _multilabel(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    (row,), source = _compared(cell, location, runs), location.load()
    run = _opened(cell, row, runs, source.train)
    test = data.split(
        source, validation_share=0, test_share=run.config.test_share, seed=cell.seed
    ).test
    top = run.logits(test).argmax(axis=1)
    figures = {name: row[name] for name in ("map_labels", "map_examples")}
    figures["accuracy"] = test.labels[np.arange(len(test)), top].mean()  # VQA's, on soft labels.
    figures["validation_map"] = 1 - (row["validation_risk"] or np.nan)
    for reading, column in _READINGS.items():
        errors = run.metrics["calibration"].get(reading, run.metrics["calibration"]["link"])
        for name in ("ace", "mce"):
            figures[f"{name}_{column}"] = errors[name]
            figures[f"{name}_{column}_floor"] = errors["floor"][name]
    return [figures | _training(row)]


def _training(row: Row) -> Row:
    return {"chosen": row["chosen"], "seconds": round(row["seconds"])}


def _rejection(rows: list[Row]) -> list[Row]:
    return [{name: row[name] for name in _REJECTION} | _training(row) for row in rows]


def _with_own_costs(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    train = {**cell.train, "epochs": min(costs.AUXILIARY_EPOCHS, cell.train["epochs"])}
    helper = dataclasses.replace(cell, method="ce", options={}, costs=(0.5,), train=train)

    def auxiliary(groups: Location) -> workflows.Run:
        (row,) = _compared(helper, groups, runs, "auxiliary")
        return _opened(helper, row, runs, groups.load().train)

    with tempfile.TemporaryDirectory() as name:
        scratch = pathlib.Path(name)
        grouped = costs.group(location.load(), cell.seed, scratch, auxiliary)
        priced = grouped.save(scratch / "costs.npz", cell.costs[0])
        rows = _compared(cell, priced, runs, cell.label)
    if len(cell.costs) > 1:  # Cross entropy's one model is read at the other pairs too.
        run, test = _opened(cell, rows[0], runs, grouped.parts["train"]), grouped.parts["test"]
        logits = run.logits(test)
        for pair in cell.costs[1:]:
            test = dataclasses.replace(test, costs=grouped.costs("test", pair))
            decisions = np.asarray(run.rule(logits, cost=test.costs))
            rows.append(rows[0] | posthoc.Cost(None).figures(decisions, test))
    return _rejection(rows)


def measure(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    """Trains the cell below `runs`, and gives a row for each of its keys."""
    folder = runs / cell.group
    if cell.table == "rejection":
        rows = _rejection(_compared(cell, location, folder))
    else:
        rows = (_with_own_costs if cell.costs else _multilabel)(cell, location, folder)
    return [key | _as_text(row) for key, row in zip(cell.keys, rows, strict=True)]


def _as_text(row: Row) -> Row:
    """Six digits, and an empty cell for what is undefined."""
    numbers = {
        k: float(np.nan if v is None else v) for k, v in row.items() if not isinstance(v, str)
    }
    return row | {name: "" if np.isnan(x) else f"{x:.6g}" for name, x in numbers.items()}
