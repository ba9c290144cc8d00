"""Each table of the docs, by the name in its marker."""

import itertools

from experiments.report import actions, figures, photographs, tabular, tied
from experiments.report.figures import NOT_RUN, by_seed, distinct, markdown, matching, summary
from experiments.runner import estimate, grid
from experiments.runner.results import Results, Row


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
            bold, line = figures.best_and_comparable(risks), [dataset, cost]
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
    for dataset, cost in dict.fromkeys((row["dataset"], row["cost"]) for row in measured):
        rows = matching(measured, dataset=dataset, cost=cost)
        risks, paper = by_seed(rows, "zero_one_c"), figures.best_published(dataset, cost)
        gain = f"{1 - figures.mean(risks) / paper:.1%}"
        others = (summary(by_seed(rows, name)) for name in ("rejection_rate", "accepted_error"))
        lines.append([dataset, cost, summary(risks), f"{paper:.2f}", gain, *others])
    header = ["cost", "risk", "the paper's best", "lower by", "rejected", "error when answering"]
    return markdown(["data", *header], lines)


def _spa_setting(options: str) -> str:
    return "`spa` " + ", ".join(word.split("=")[1] for word in options.split())


def _losses(results: Results, name: str) -> str:
    """`name`, which is `ace` or `mce`, under each reading, beside its noise floor."""
    lines, ranking = [], ("map_labels", "map_examples") if name == "ace" else ()
    measured = results.rows("multilabel")
    # bibtex also has the search over SPA's settings; GoEmotions has only the losses to compare.
    compared = matching(_planned("text", "multilabel"), dataset="goemotions", seed="0")
    for dataset, key in itertools.product(("bibtex", "goemotions"), compared):
        method, options = key["method"], key["options"]
        rows = matching(measured, dataset=dataset, method=method, options=options)
        label = _spa_setting(options) if options else f"`{method}`"
        line = [dataset, label, *(summary(by_seed(rows, c), 1) for c in ranking)]
        for reading in figures.READINGS:
            floor = by_seed(rows, f"{name}_{reading}_floor")
            text = summary(by_seed(rows, f"{name}_{reading}"), 1)
            line.append(f"{text} / {figures.mean(floor):.1f}" if floor else text)
        lines.append(line)
    errors = (f"{name.upper()}: {words}" for words in figures.READINGS.values())
    return markdown(["data", "loss", *("mAP@y", "mAP@x")[: len(ranking)], *errors], lines)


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
        for paper in figures.published("table_b1")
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
        for paper in figures.published("table_b2")
    ]
    lines += [[f"`{loss}`", "", ours(method=loss, options="")] for loss in figures.LOSSES[:-1]]
    return markdown(["loss; k-, b-, ζ-", "the paper", "ours"], lines)


def _papers(results: Results) -> str:
    """Each published table of which a cell has run, under its caption."""
    risk = "of Cao et al. (2022): our 0-1-c risk, and theirs in italics."
    by_link = "of Cheng and Vasconcelos (2024), through each loss's link"
    found = {
        "table_2": (
            f"Table 2 {risk}",
            _risks(results, "table_2", "rejection", figures.published("table_2")),
        ),
        "table_3": (
            f"Table 3 {risk}",
            _risks(results, "table_3", "per_example_cost", figures.published("table_3")),
        ),
        "table_b1": (f"Table B.1 {by_link}: accuracy / ACE / MCE.", _table_b1(results)),
        "table_b2": (f"Table B.2 {by_link}: mAP@y / mAP@x / ACE / MCE.", _table_b2(results)),
    }
    files = ("rejection", "per_example_cost", "multilabel")
    begun = {row["config"] for name in files for row in results.rows(name)}
    return "\n\n".join(part for name, parts in found.items() if name in begun for part in parts)


def _not_run(results: Results) -> str:
    lines = []
    for config in grid.config_names():
        cells = grid.cells(config)
        for dataset in dict.fromkeys(cell.dataset for cell in cells):
            planned = [cell for cell in cells if cell.dataset == dataset]
            if left := results.unfinished(planned):
                work = sum(map(estimate.teraflops, left)) / 1000
                needs = left[0].needs or "a CPU"
                count = f"{len(left)} of {len(planned)}"
                lines.append([f"`{config} --dataset {dataset}`", count, f"{work:,.1f}", needs])
    return markdown(["`python -m experiments.runner`", "cells", "petaFLOP", "needs"], lines)


def all_tables(results: Results) -> dict[str, str]:
    return {
        "best": _best(results),
        "short": _risks(results, "short", "rejection", []),
        "short_costs": _risks(results, "short", "per_example_cost", []),
        "tied": tied.overall(results),
        "tied_by_dataset": tied.by_dataset(results),
        "links": tied.links(results),
        "ace": _losses(results, "ace"),
        "mce": _losses(results, "mce"),
        "papers": _papers(results),
        "photographs": photographs.heads(results),
        "fine_tuning_search": photographs.search(results),
        "fine_tuned": photographs.fine_tuned(results),
        "trained_models": actions.trained_models(results),
        "learnt_deferral": actions.learnt(results),
        "per_label": actions.per_label(results),
        "tabular": tabular.tables(results),
        "banking77": tabular.text(results),
        "not_run": _not_run(results),
    }
