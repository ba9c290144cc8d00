"""What the report of a training run says."""

import pathlib
from typing import Any

from numpy.typing import NDArray

from jaxreject import metrics
from jaxreject.reports import _plots
from jaxreject.reports._page import Plot, Section, write_page
from jaxreject.reports._tables import Table, results_table
from jaxreject.training import FitResult


def _verdict(cost: float, results: dict[str, Any]) -> str:
    test, never = results["test"], results["baselines"]["never_abstain"]
    if test["accepted_error"] is None:
        outcome = "The model abstains on every test example."
    else:
        outcome = (
            f"The model answers {1 - test['rejection_rate']:.1%} of the test examples, and is "
            f"wrong on {test['accepted_error']:.2%} of those."
        )
    return (
        f"{outcome} With a mistake costing 1 and an abstention {cost:g}, its mean cost (the 0-1-c "
        f"risk) is {test['zero_one_c']:.2%}. Always answering would cost "
        f"{never['zero_one_c']:.2%}, and always abstaining {cost:.2%}."
    )


def _settings(caption: str, values: dict[str, Any]) -> Table:
    rows = [[name, str(value)] for name, value in values.items() if value is not None]
    return Table(caption, [], rows)


def write_run_report(
    path: pathlib.Path,
    *,
    record: dict[str, Any],
    results: dict[str, Any],
    fitted: FitResult,
    decisions: NDArray[Any],
    labels: NDArray[Any],
    curve: metrics.RiskCoverage,
) -> None:
    """Writes a run's page, from its `config.json`, its `metrics.json` and its test decisions."""
    config, test = record["config"], results["test"]
    coverage = _plots.risk_against_coverage(
        curve, coverage=1 - test["rejection_rate"], error=test["accepted_error"]
    )
    per_class = _plots.rejections_per_class(decisions, labels, fitted.class_names)
    learning = _plots.learning_curve(fitted.history, kept_epoch=fitted.kept_epoch)
    sections = [
        Section("Result", [_verdict(config["cost"], results), results_table(config, results)]),
        Section(
            "Risk against coverage",
            [
                "How the test error grows as less confident examples are answered too.",
                Plot("risk_coverage", coverage),
            ],
        ),
        Section("Rejections per class", [Plot("rejections_per_class", per_class)]),
        Section(
            "Learning curve",
            [
                f"The model is that of epoch {fitted.kept_epoch} of {len(fitted.history)}.",
                Plot("learning_curve", learning),
            ],
        ),
        Section(
            "Set-up",
            [
                _settings("Settings", config),
                _settings("Examples", results["examples"]),
                _settings("Versions", record["versions"]),
            ],
        ),
    ]
    write_page(path, f"{config['method']} on {config['data']}", sections)
