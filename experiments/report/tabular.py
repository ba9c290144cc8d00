"""The tables that set the default for tables and text beside scikit-learn."""

import numpy as np

from experiments.report.figures import BySeed, by_seed, distinct, markdown, matching, mean, summary
from experiments.runner.results import Results, Row
from experiments.tabular.sets import TABLES, TEXT

_PEERS = {"logistic": "logistic regression", "boosting": "histogram boosting"}
_FOR_TEXT = {"default": "the default", "logistic": "logistic regression", "svm": "linear SVM"}


def _relative_risks(rows: list[Row], method: str) -> BySeed:
    """As a percentage of the cost, averaged over the costs."""
    own = matching(rows, method=method)
    shares = {
        seed: [float(row["zero_one_c"]) / float(row["cost"]) for row in matching(own, seed=seed)]
        for seed in distinct(own, "seed")
    }
    return {seed: 100 * float(np.mean(values)) for seed, values in shares.items()}


def tables(results: Results) -> str:
    lines, means = [], []
    for name in TABLES:
        rows = matching(results.rows("tabular"), dataset=name)
        *peers, ours = (_relative_risks(rows, method) for method in (*_PEERS, "default"))
        better = min(peers, key=mean)
        gaps = {seed: ours[seed] - better[seed] for seed in ours}
        means.append([mean(values) for values in (*peers, ours, gaps)])
        lines.append([name, *(f"{value:.1f}" for value in means[-1][:-1]), summary(gaps, 1)])
    lines.append(["mean", *(f"{value:.1f}" for value in np.mean(means, axis=0))])
    return markdown(["table", *_PEERS.values(), "the default", "less the better peer"], lines)


def text(results: Results) -> str:
    measured, lines = matching(results.rows("tabular"), dataset=TEXT), []
    costs = distinct(measured, "cost")
    for method, name in _FOR_TEXT.items():
        rows = matching(measured, method=method)
        risks = (summary(by_seed(matching(rows, cost=cost), "zero_one_c")) for cost in costs)
        lines.append([name, summary(by_seed(rows, "accuracy")), *risks])
    return markdown(["", "accuracy", *(f"risk at {cost}" for cost in costs)], lines)
