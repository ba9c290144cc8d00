"""From a cell to its rows. All training is `workflows.train`, so a cut cell resumes."""

import dataclasses
import pathlib
import statistics
import tempfile
from typing import Any

import numpy as np
from flax import nnx

from experiments.runner import costs
from experiments.runner.grid import Cell, combinations, keywords_text
from experiments.runner.networks import NETWORKS
from experiments.runner.results import Row
from experiments.runner.sources import Location
from jaxreject import data, metrics, workflows

_READINGS = {"sigmoid": "sigmoid", "link": "link", "held_out_fit": "fit"}


def configs(cell: Cell, location: Location) -> dict[str, workflows.TrainConfig]:
    """The cell's training runs, by the settings that tell them apart."""
    keywords = {**location._asdict(), **cell.train, "method": cell.method, "seed": cell.seed}
    options = dict(cell.options)
    if cell.table == "rejection":
        keywords["cost"] = statistics.median_low(cell.costs)  # For ce it only picks the epoch.
    elif cell.table == "per_example_cost" and cell.method != "ce":
        options["normalize"] = True
    return {
        keywords_text(choice): workflows.TrainConfig(**keywords, **choice, method_options=options)
        for choice in combinations(cell.choose)
    }


def _validation_risk(run: workflows.Run) -> float | None:
    return run.metrics["history"][run.metrics["kept_epoch"] - 1]["validation_risk"]


def _train(cell: Cell, location: Location, folder: pathlib.Path) -> tuple[workflows.Run, Row]:
    """The run that is best on validation data, and the columns that describe it."""
    runs = {}
    for choice, config in configs(cell, location).items():
        model = None
        if cell.network is not None:
            examples = location.load().train
            outputs = config.build_method().num_outputs(examples.num_classes)
            network = NETWORKS[cell.network]
            model = network(examples.inputs.shape[1:], outputs, rngs=nnx.Rngs(cell.seed))
        runs[choice] = workflows.train(config, folder / choice, model=model)
    chosen = min(runs, key=lambda choice: _validation_risk(runs[choice]) or 0)
    seconds = sum(run.metrics["training_seconds"] for run in runs.values())
    return runs[chosen], {"chosen": chosen, "seconds": round(seconds)}


def _test_split(run: workflows.Run, location: Location) -> data.Dataset:
    share, seed = run.config.test_share, run.config.seed
    return data.split(location.load(), validation_share=0, test_share=share, seed=seed).test


def _rejection_figures(
    run: workflows.Run, test: data.Dataset, tested_costs: list[Any]
) -> list[Row]:
    logits, rows = run.logits(test), []
    for cost in tested_costs:
        moved = {"cost": cost} if run.config.method == "ce" else {}
        decisions = np.asarray(run.rule(logits, **moved))
        rows.append(
            {
                "zero_one_c": metrics.zero_one_c(decisions, test.labels, cost=cost),
                "rejection_rate": metrics.rejection_rate(decisions),
                "accepted_error": metrics.accepted_error(decisions, test.labels),
                "error_never_abstaining": np.mean(run.rule.best_class(logits) != test.labels),
            }
        )
    return rows


def _multilabel_figures(run: workflows.Run, test: data.Dataset) -> Row:
    top = run.logits(test).argmax(axis=1)
    row = {name: run.metrics["test"][name] for name in ("map_labels", "map_examples")}
    row["accuracy"] = test.labels[np.arange(len(test)), top].mean()  # VQA's, on its soft labels.
    row["validation_map"] = 1 - (_validation_risk(run) or np.nan)
    for reading, column in _READINGS.items():
        errors = run.metrics["calibration"].get(reading, run.metrics["calibration"]["link"])
        for name in ("ace", "mce"):
            row[f"{name}_{column}"] = errors[name]
            row[f"{name}_{column}_floor"] = errors["floor"][name]
    return row


def _with_own_costs(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    epochs = min(costs.AUXILIARY_EPOCHS, cell.train["epochs"])
    helper = dataclasses.replace(
        cell, method="ce", costs=(0.5,), train={**cell.train, "epochs": epochs}
    )
    helper_folder = (runs / cell.name).with_name(f"auxiliary,seed={cell.seed}")
    with tempfile.TemporaryDirectory() as name:
        scratch = pathlib.Path(name)
        grouped = costs.group(
            location.load(), cell.seed, scratch, lambda at: _train(helper, at, helper_folder)[0]
        )
        run, notes = _train(
            cell, grouped.save(scratch / "costs.npz", cell.costs[0]), runs / cell.name
        )
    tested = [grouped.costs("test", pair) for pair in cell.costs]
    return [row | notes for row in _rejection_figures(run, grouped.parts["test"], tested)]


def measure(cell: Cell, location: Location, runs: pathlib.Path) -> list[Row]:
    """Trains the cell below `runs`, and gives a row for each of its keys."""
    if cell.table == "per_example_cost":
        rows = _with_own_costs(cell, location, runs)
    else:
        run, notes = _train(cell, location, runs / cell.name)
        test = _test_split(run, location)
        if cell.costs:
            rows = [row | notes for row in _rejection_figures(run, test, list(cell.costs))]
        else:
            rows = [_multilabel_figures(run, test) | notes]
    return [key | _as_text(row) for key, row in zip(cell.keys, rows, strict=True)]


def _as_text(row: Row) -> Row:
    """Six digits, and an empty cell for what is undefined."""
    numbers = {
        k: float(np.nan if v is None else v) for k, v in row.items() if not isinstance(v, str)
    }
    return row | {name: "" if np.isnan(x) else f"{x:.6g}" for name, x in numbers.items()}
