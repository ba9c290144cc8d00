"""The tables on the tied surrogate, and on the multi-class links."""

import numpy as np

from experiments.report.actions import interval
from experiments.report.figures import BySeed, by_seed, distinct, markdown, matching, mean
from experiments.runner.grid import keywords_text
from experiments.runner.results import Results, Row
from jaxreject import methods

_MODELS = {"linear": "linear", "mlp32": "32 hidden units", "mlp128": "128 hidden units"}


def tuned(rows: list[Row], column: str = "test", **wanted: str) -> BySeed:
    """For each seed, the figure of the setting that is best on its validation data."""
    worst_first = sorted(matching(rows, **wanted), key=lambda row: -float(row["validation"]))
    return by_seed(worst_first, column)


def _default_options() -> str:
    return keywords_text({k: v for k, v in methods.keywords_of("tied").items() if k != "cost"})


def _against_ce(rows: list[Row], column: str = "test", **wanted: str) -> str:
    """The change from `ce`'s risk, in percent of it. Each data set's risk counts over its cost."""

    def total(**wanted: str) -> BySeed:
        by_set = [matching(rows, dataset=name) for name in distinct(rows, "dataset")]
        risks = [(tuned(part, column, **wanted), float(part[0]["cost"])) for part in by_set]
        return {s: sum(risk[s] / cost for risk, cost in risks) for s in distinct(rows, "seed")}

    ours, ce = total(**wanted), total(method="ce")
    return interval({seed: 100 * (ours[seed] - ce[seed]) / mean(ce) for seed in ce}, 1, "+")


def overall(results: Results) -> str:
    contenders = {
        "`tied`, tuned": {"method": "tied"},
        "`tied`, its defaults": {"method": "tied", "options": _default_options()},
        "`tied --ce-share 0`": {"method": "tied", "options": "gamma=0.9 ce_share=0.0"},
        "`gce`, tuned": {"method": "gce"},
        "`tied`, tuned; it and `ce` with fitted thresholds": {
            "method": "tied",
            "column": "test_threshold",
        },
    }
    by_model = [matching(results.rows("tied"), recipe=model) for model in _MODELS]
    lines = [
        [name, *(_against_ce(rows, **wanted) for rows in by_model)]
        for name, wanted in contenders.items()
    ]
    return markdown(["against `ce`", *_MODELS.values()], lines)


def by_dataset(results: Results) -> str:
    measured, lines = results.rows("tied"), []
    for dataset in distinct(measured, "dataset"):
        line = [dataset]
        for model in _MODELS:
            rows = matching(measured, dataset=dataset, recipe=model)
            line += [f"{mean(tuned(rows, method='ce')):.2f}", _against_ce(rows, method="tied")]
        lines.append(line)
    header = [text for name in _MODELS.values() for text in (f"{name}: `ce`", "`tied`, change")]
    return markdown(["data", *header], lines)


def links(results: Results) -> str:
    measured, lines = results.rows("links"), []
    datasets = distinct(measured, "dataset")
    for loss in distinct(measured, "method"):
        line = [f"`{loss}`"]
        for dataset in datasets:
            rows = matching(measured, dataset=dataset, method=loss)
            errors = (mean(by_seed(rows, f"ece_{name}")) for name in ("softmax", "link", "fit"))
            log_loss = np.mean([float(row["log_loss_fit"]) for row in rows])
            line.append(" / ".join(f"{ece:.1f}" for ece in errors) + f" ({log_loss:.2f})")
        lines.append(line)
    return markdown(["loss", *datasets], lines)
