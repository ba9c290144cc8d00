"""The tables that compare learning to reject with confidence thresholding."""

import numpy as np

from experiments.report.statistics import (
    BySeed,
    by_seed,
    distinct,
    interval,
    markdown,
    matching,
    mean,
)
from experiments.runner.results import Results, Row
from experiments.thresholding.settings import TUNED, UNTUNED

_OPTIMIZERS = {"adam": "MLP, Adam", "cosine 0.01": "MLP, AdamW"}


def _ratios(rows: list[Row], method: str, column: str) -> list[float]:
    """For each data set, the method's mean risk over that of `ce`."""

    def risk(dataset: str, name: str) -> float:
        return mean(by_seed(matching(rows, dataset=dataset, method=name), column))

    return [risk(each.dataset, method) / risk(each.dataset, "ce") for each in UNTUNED]


def _plain(results: Results, optimizer: str) -> list[Row]:
    return matching(results.rows("thresholding"), recipe="untuned", options=optimizer)


def untuned(results: Results) -> str:
    trained = matching(results.rows("rejection"), config="defaults")
    columns = [_ratios(trained, "gce", "zero_one_c")]
    columns += [_ratios(_plain(results, name), "gce", "test") for name in _OPTIMIZERS]
    names = [*(each.dataset for each in UNTUNED), "mean"]
    ratios = np.column_stack([[*column, np.mean(column)] for column in columns])
    lines = [[name, *(f"{x:.2f}" for x in row)] for name, row in zip(names, ratios, strict=True)]
    return markdown(["data", "`jaxreject train`", *_OPTIMIZERS.values()], lines)


def untuned_methods(results: Results) -> str:
    others = [m for m in distinct(_plain(results, "adam"), "method") if m not in ("ce", "gce")]
    lines = []
    for optimizer, name in _OPTIMIZERS.items():
        ratios = (_ratios(_plain(results, optimizer), method, "test") for method in others)
        lines.append([name, *(f"{np.mean(each):.2f} ({max(each):.2f})" for each in ratios)])
    return markdown(["model", *(f"`{method}`" for method in others)], lines)


def _tuned(rows: list[Row], method: str, column: str = "test") -> BySeed:
    """Each seed's risk under the optimiser that was best on its validation data."""
    own = matching(rows, method=method)
    best = (
        min(matching(own, seed=seed), key=lambda row: float(row["validation"] or 0))
        for seed in distinct(own, "seed")
    )
    return by_seed(best, column)


def tuned(results: Results) -> str:
    lines = []
    for name, setting in TUNED.items():
        rows = matching(
            results.rows("thresholding"), recipe=setting.recipe, dataset=setting.dataset
        )
        # The baseline alone may choose its rule on test data, which can only favour it.
        readings = _tuned(rows, "ce"), _tuned(rows, "ce", "test_threshold")
        baseline = min(filter(None, readings), key=mean)
        line = [name, f"{mean(baseline):.2f}"]
        for risks in (
            *(_tuned(rows, method) for method in ("gce", "sigmoid", "tied")),
            _tuned(rows, "tied", "test_threshold"),
        ):
            changes = {s: 100 * (risks[s] - baseline[s]) / mean(baseline) for s in risks}
            line.append(interval(changes, 0, "+z") if changes else "-")
        lines.append(line)
    header = [
        "setting",
        "`ce` risk (%)",
        "`gce`",
        "`sigmoid`",
        "`tied`",
        "`tied`, fitted threshold",
    ]
    return markdown(header, lines)
