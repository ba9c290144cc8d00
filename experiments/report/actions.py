"""The tables on deferral, and on abstention per label."""

from scipy import stats

from experiments.report.figures import NOT_RUN, BySeed, by_seed, distinct, markdown, matching, mean
from experiments.runner.results import Results, Row

_SYSTEMS = {
    "model": "the model alone",
    "person": "the person alone",
    "threshold": "the best threshold",
    "fitted_rule": "the fitted rule",
}
_READINGS = {"sigmoid": "sigmoid", "link": "link", "held_out_fit": "link and fit"}


def interval(values: BySeed, digits: int = 2, sign: str = "") -> str:
    """The mean, and half the width of its 95% t-interval over the seeds."""
    if len(values) < 2:
        return f"{mean(values):{sign}.{digits}f}" if values else NOT_RUN
    reach = stats.t.ppf(0.975, len(values) - 1) * stats.sem(list(values.values()))
    return f"{mean(values):{sign}.{digits}f} ± {reach:.{digits}f}"


def _costs(rows: list[Row], method: str) -> BySeed:
    return by_seed(matching(rows, method=method), "mean_cost")


def _over_threshold(rows: list[Row], method: str) -> str:
    ours, theirs = _costs(rows, method), _costs(rows, "threshold")
    return interval({seed: ours[seed] - theirs[seed] for seed in ours.keys() & theirs}, sign="+")


def trained_models(results: Results) -> str:
    measured, lines = results.rows("deferral"), []
    for dataset in distinct(measured, "dataset"):
        if dataset != "cifar10n":
            rows = matching(measured, dataset=dataset)
            costs = (interval(_costs(rows, system)) for system in _SYSTEMS)
            lines.append([dataset, *costs, _over_threshold(rows, "fitted_rule")])
    return markdown(["data", *_SYSTEMS.values(), "the rule less the threshold"], lines)


def learnt(results: Results) -> str:
    measured, lines = matching(results.rows("deferral"), dataset="cifar10n"), []
    for fee in distinct(measured, "cost"):
        rows = matching(measured, cost=fee)
        for method in sorted(distinct(rows, "method"), key=lambda m: mean(_costs(rows, m))):
            deferred = mean(by_seed(matching(rows, method=method), "deferred"))
            gap = "" if method == "threshold" else _over_threshold(rows, method)
            name = _SYSTEMS.get(method, f"`{method}`")
            lines.append([fee, name, interval(_costs(rows, method)), gap, f"{deferred:.1f}"])
    return markdown(["fee", "system", "mean cost", "less the threshold's", "deferred"], lines)


def per_label(results: Results) -> str:
    measured, lines = results.rows("per_label"), []
    for key in dict.fromkeys((row["dataset"], row["method"], row["cost"]) for row in measured):
        rows = matching(measured, dataset=key[0], method=key[1], cost=key[2])
        columns = (*_READINGS, "never_abstaining")
        risks = (interval(by_seed(rows, f"risk_{name}"), 3) for name in columns)
        lines.append([key[0], f"`{key[1]}`", key[2], *risks])
    return markdown(["data", "loss", "cost", *_READINGS.values(), "never abstaining"], lines)
