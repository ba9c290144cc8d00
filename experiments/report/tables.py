"""Each table of the docs, by the name in its marker."""

import itertools

import numpy as np

from experiments.report import thresholding
from experiments.report.statistics import (
    LOSSES,
    NOT_RUN,
    BySeed,
    best_and_comparable,
    best_published,
    by_seed,
    distinct,
    interval,
    markdown,
    matching,
    mean,
    published,
    summary,
)
from experiments.runner import grid
from experiments.runner.results import Results, Row

_DATA_NAMES = {"cifar10": "CIFAR-10", "fashion_mnist": "Fashion-MNIST", "goemotions": "GoEmotions"}
_SHARED_COSTS = ("0.05", "0.1")  # Those that Table 2 has for both image sets.
_SYSTEMS = {
    "model": "model alone",
    "person": "person alone",
    "threshold": "best threshold",
    "fitted_rule": "fitted rule",
}
_DEFERRAL_COLUMNS = {
    "CIFAR-10H": {"dataset": "cifar10h/densenet_bc_190"},
    "Galaxy Zoo": {"dataset": "galaxy_zoo"},
    "CIFAR-10N": {"dataset": "cifar10n", "cost": "0"},
    "CIFAR-10N, deferral cost 0.1": {"dataset": "cifar10n", "cost": "0.1"},
}
_PEERS = {"logistic": "logistic regression", "boosting": "histogram boosting"}


def _planned(config: str, table: str) -> list[Row]:
    return [key for cell in grid.cells(config) if cell.table == table for key in cell.keys]


def _risks(results: Results, config: str, table: str, paper: list[Row]) -> str:
    """A row for each data set and cost that has run, and a column for each method."""
    planned, rows = _planned(config, table), matching(results.rows(table), config=config)
    methods, lines = distinct(planned, "method"), []
    for dataset in distinct(planned, "dataset"):
        for cost in sorted(distinct(matching(rows, dataset=dataset), "cost")):
            at = {"dataset": dataset, "cost": cost}
            risks = {m: by_seed(matching(rows, **at, method=m), "zero_one_c") for m in methods}
            bold, line = best_and_comparable(risks), [dataset, cost]
            for method, values in risks.items():
                text = summary(values) if values else "-"
                text = f"**{text}**" if method in bold else text
                for theirs in matching(paper, **at, method=method):
                    text += f"<br>*{theirs['zero_one_c']} ({theirs['standard_error']})*"
                line.append(text)
            lines.append(line)
    return markdown(["data", "cost", *(f"`{method}`" for method in methods)], lines)


def _best(results: Results) -> str:
    lines, measured = [], matching(results.rows("rejection"), config="best")
    for dataset, cost in itertools.product(distinct(measured, "dataset"), _SHARED_COSTS):
        rows = matching(measured, dataset=dataset, cost=cost)
        risk, rejected = (summary(by_seed(rows, name)) for name in ("zero_one_c", "rejection_rate"))
        paper = f"{best_published(dataset, cost):.2f}"
        lines.append([_DATA_NAMES.get(dataset, dataset), cost, risk, paper, rejected])
    return markdown(["data", "cost", "0-1-c risk", "the paper's best", "rejected"], lines)


def _spa_setting(options: str) -> str:
    return "`spa` " + ", ".join(word.split("=")[1] for word in options.split())


def _ace(results: Results) -> str:
    lines, measured = [], matching(results.rows("multilabel"), config="text", options="")
    for dataset, loss in itertools.product(distinct(measured, "dataset"), LOSSES):
        rows = matching(measured, dataset=dataset, method=loss)
        columns = ("map_labels", "ace_sigmoid", "ace_link", "ace_fit")
        figures = (f"{mean(by_seed(rows, column)):.1f}" for column in columns)
        lines.append([_DATA_NAMES.get(dataset, dataset), f"`{loss}`", *figures])
    return markdown(["data", "loss", "mAP", "ACE, sigmoid", "ACE, link", "ACE, fitted"], lines)


def _joined(rows: list[Row], *columns: str) -> str:
    return " / ".join(summary(by_seed(rows, c), 1) for c in columns) if rows else NOT_RUN


def _table_b1(results: Results) -> str:
    rows = matching(results.rows("multilabel"), config="table_b1")
    lines = [
        [
            f"`{paper['method']}`",
            " / ".join(paper[name] for name in ("accuracy", "ace", "mce")),
            _joined(matching(rows, method=paper["method"]), "accuracy", "ace_link", "mce_link"),
        ]
        for paper in published("table_b1")
    ]
    return markdown(["loss", "the paper", "ours"], lines)


def _table_b2(results: Results) -> str:
    measured = matching(results.rows("multilabel"), config="table_b2")

    def ours(**wanted: str) -> str:
        columns = ("map_labels", "map_examples", "ace_link", "mce_link")
        return _joined(matching(measured, **wanted), *columns)

    lines = [
        [
            _spa_setting(paper["options"]),
            " / ".join(paper[name] for name in ("map_labels", "map_examples", "ace", "mce")),
            ours(method="spa", options=paper["options"]),
        ]
        for paper in published("table_b2")
    ]
    lines += [[f"`{loss}`", "", ours(method=loss, options="")] for loss in LOSSES[:-1]]
    return markdown(["loss; k-, b-, ζ-", "the paper", "ours"], lines)


def _papers(results: Results) -> str:
    """Each published table of which a cell has run, under its caption."""
    risk = "of Cao et al. (2022): our 0-1-c risk, and theirs in italics."
    by_link = "of Cheng and Vasconcelos (2024), through each loss's link"
    found = {
        "table_2": (
            f"Table 2 {risk}",
            _risks(results, "table_2", "rejection", published("table_2")),
        ),
        "table_3": (
            f"Table 3 {risk}",
            _risks(results, "table_3", "per_example_cost", published("table_3")),
        ),
        "table_b1": (f"Table B.1 {by_link}: accuracy / ACE / MCE.", _table_b1(results)),
        "table_b2": (f"Table B.2 {by_link}: mAP@y / mAP@x / ACE / MCE.", _table_b2(results)),
    }
    files = ("rejection", "per_example_cost", "multilabel")
    begun = {row["config"] for name in files for row in results.rows(name)}
    return "\n\n".join(part for name, parts in found.items() if name in begun for part in parts)


def _deferral(results: Results) -> str:
    columns = [matching(results.rows("deferral"), **at) for at in _DEFERRAL_COLUMNS.values()]
    lines = []
    for system in dict.fromkeys([*_SYSTEMS, *distinct(results.rows("deferral"), "method")]):
        costs = (by_seed(matching(rows, method=system), "mean_cost") for rows in columns)
        name = _SYSTEMS.get(system, f"`{system}`")
        lines.append([name, *(interval(cost) if cost else "-" for cost in costs)])
    return markdown(["system", *_DEFERRAL_COLUMNS], lines)


def _per_label(results: Results) -> str:
    measured, lines = matching(results.rows("per_label"), cost="0.1"), []
    for dataset, loss in dict.fromkeys((row["dataset"], row["method"]) for row in measured):
        rows = matching(measured, dataset=dataset, method=loss)
        columns = ("risk_sigmoid", "risk_link", "risk_never_abstaining")
        risks = (summary(by_seed(rows, column)) for column in columns)
        lines.append([_DATA_NAMES.get(dataset, dataset), f"`{loss}`", *risks])
    return markdown(["data", "loss", "sigmoid", "link", "never abstaining"], lines)


def _relative_risks(rows: list[Row], method: str) -> BySeed:
    """As a percentage of the cost, averaged over the costs."""
    own = matching(rows, method=method)
    shares = {
        seed: [float(row["zero_one_c"]) / float(row["cost"]) for row in matching(own, seed=seed)]
        for seed in distinct(own, "seed")
    }
    return {seed: 100 * float(np.mean(values)) for seed, values in shares.items()}


def _tabular(results: Results) -> str:
    lines, means = [], []
    planned = matching(_planned("tabular", "tabular"), method="boosting")
    for name in distinct(planned, "dataset"):
        rows = matching(results.rows("tabular"), dataset=name)
        *peers, ours = (_relative_risks(rows, method) for method in (*_PEERS, "default"))
        better = min(peers, key=mean)
        gaps = {seed: ours[seed] - better[seed] for seed in ours}
        means.append([mean(values) for values in (*peers, ours, gaps)])
        lines.append([name, *(f"{value:.1f}" for value in means[-1][:-1]), summary(gaps, 1)])
    lines.append(["mean", *(f"{value:.1f}" for value in np.mean(means, axis=0))])
    return markdown(["data", *_PEERS.values(), "default", "difference"], lines)


def all_tables(results: Results) -> dict[str, str]:
    return {
        "ace": _ace(results),
        "per_label": _per_label(results),
        "deferral": _deferral(results),
        "tabular": _tabular(results),
        "best": _best(results),
        "papers": _papers(results),
        "untuned": thresholding.untuned(results),
        "untuned_methods": thresholding.untuned_methods(results),
        "tuned": thresholding.tuned(results),
    }
