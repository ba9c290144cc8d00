"""A rule's figures on test data, with the parts of a report that show them."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject import metrics, posthoc
from jaxreject.data import Dataset
from jaxreject.decisions import REJECT
from jaxreject.reports import _sections
from jaxreject.reports._page import Section
from jaxreject.reports._tables import ERRORS
from jaxreject.training._inference import apply_rule

_WORST_LABELS = 10


class Evaluation(NamedTuple):
    """The content of a `metrics.json`, and the sections that follow a report's headline."""

    results: dict[str, Any]
    sections: list[Section]


class Goal(NamedTuple):
    """What a rule is for: a cost, the examples' own costs (all None), or an error budget."""

    cost: float | None = None
    max_risk: float | None = None
    delta: float | None = None


def _or_none(value: float) -> float | None:
    """JSON has null, and no NaN."""
    return None if math.isnan(value) else float(value)


def certified_rule(logits: Any, labels: Any, goal: Any) -> tuple[posthoc.Rule, list[str]]:
    """`fit_risk_rule`, with its warning as a note for the report."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", posthoc.UncertifiedWarning)
        rule = posthoc.fit_risk_rule(logits, labels, max_risk=goal.max_risk, delta=goal.delta)
    for other in (w for w in caught if w.category is not posthoc.UncertifiedWarning):
        warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    return rule, [str(w.message) for w in caught if w.category is posthoc.UncertifiedWarning]


def _figures(decisions: Any, labels: Any, cost: Any) -> dict[str, float | None]:
    return {
        "zero_one_c": None if cost is None else metrics.zero_one_c(decisions, labels, cost=cost),
        "rejection_rate": metrics.rejection_rate(decisions),
        "accepted_error": _or_none(metrics.accepted_error(decisions, labels)),
    }


def _interval(
    decisions: NDArray[Any], labels: NDArray[Any], cost: Any
) -> tuple[float, float] | None:
    """For the 0-1-c risk or, with no cost, for the accepted error."""
    if cost is not None:
        return metrics.zero_one_c_interval(decisions, labels, cost=cost)
    answered = decisions != REJECT
    return (
        metrics.zero_one_c_interval(decisions[answered], labels[answered], cost=0)
        if answered.any()
        else None
    )


def _add_calibration(
    evaluation: Evaluation,
    readings: Mapping[str, Any],
    labels: Any,
    known: Any = None,
) -> None:
    """Adds each reading's errors and noise floor, and their diagrams."""
    rows, bins = {}, {}
    for name, probabilities in readings.items():
        errors = metrics.calibration_errors(probabilities, labels, where=known)
        floor = metrics.calibration_noise_floor(probabilities, where=known)
        rows[name] = {key: getattr(errors, key) for key in ERRORS}
        rows[name]["floor"], bins[name] = {key: getattr(floor, key) for key in ERRORS}, errors.bins
    evaluation.results["calibration"] = rows
    evaluation.sections.append(_sections.reliability(evaluation.results, bins))


def rejection(
    rule: posthoc.Rule,
    logits: NDArray[Any],
    labels: NDArray[Any],
    *,
    goal: Goal,
    row_costs: NDArray[Any] | None,
    class_names: Sequence[str] | None,
    scaled_threshold: posthoc.CostRule | None = None,
) -> Evaluation:
    """The rule beside never abstaining, and beside thresholding where there are probabilities.

    `scaled_threshold` reads the class logits of a model that has a reject output.
    """
    cost = goal.cost if row_costs is None else row_costs
    decisions = apply_rule(rule, logits, row_costs=row_costs)
    best = np.asarray(rule.best_class(logits))
    baselines = {"never_abstain": best}
    if isinstance(rule, posthoc.CostRule):
        baselines["thresholding"] = np.asarray(posthoc.CostRule(None)(logits, cost=cost))
    if scaled_threshold is not None:
        baselines["scaled_thresholding"] = np.asarray(scaled_threshold(logits[:, :-1], cost=cost))
    confidence, errors = np.asarray(rule.confidence(logits)), best != labels
    results: dict[str, Any] = {
        "test": _figures(decisions, labels, cost),
        "interval": _interval(decisions, labels, cost),
        "baselines": {name: _figures(d, labels, cost) for name, d in baselines.items()},
        "aurc": metrics.aurc(confidence, errors),
        **goal._asdict(),
    }
    curve = metrics.risk_coverage(confidence, errors)
    evaluation = Evaluation(
        results, _sections.abstentions(results["test"], curve, decisions, labels, class_names)
    )
    if isinstance(rule, posthoc.CostRule | posthoc.RiskRule):
        readings = {"softmax": posthoc.CostRule(None).confidence(logits)}
        if isinstance(rule, posthoc.CostRule):
            readings["temperature"] = rule.confidence(logits)
        _add_calibration(evaluation, readings, ~errors)
    return evaluation


def _worst_labels(
    precision: NDArray[Any], probabilities: NDArray[Any], test: Dataset
) -> list[dict[str, Any]]:
    worst = np.argsort(precision, kind="stable")[: min(_WORST_LABELS, np.isfinite(precision).sum())]
    rows, positives = [], test.positives()
    for label in worst:
        p, y = probabilities[:, label], positives[:, label]
        known = None if test.known is None else test.known[:, label]
        rows.append(
            {
                "label": test.class_names[label],
                "positives": int(y.sum()),
                "average_precision": float(precision[label]),
                "ece": metrics.calibration_errors(p, y, where=known).ece,
                "ece_floor": metrics.calibration_noise_floor(p, where=known).ece,
            }
        )
    return rows


def multilabel(rule: posthoc.ProbabilityRule, logits: NDArray[Any], test: Dataset) -> Evaluation:
    """The ranking, by the scores themselves, and the calibration of each way to read them."""
    labels = test.positives()
    readers = {
        "sigmoid": posthoc.ProbabilityRule(),
        "link": posthoc.ProbabilityRule(rule.probability),
    }
    if (rule.scale, rule.bias) != (1, 0):
        readers["held_out_fit"] = rule
    readings = {name: np.asarray(read(logits)) for name, read in readers.items()}
    output = [*readers][-1]

    by_label = metrics.average_precision(logits, labels, where=test.known)
    by_example = metrics.average_precision(logits, labels, over="examples", where=test.known)
    results: dict[str, Any] = {"test": {}, "left_out": {}, "output": output}
    for over, precision in (("labels", by_label), ("examples", by_example)):
        defined = precision[~np.isnan(precision)]
        results["test"][f"map_{over}"] = float(defined.mean()) if defined.size else None
        results["left_out"][over] = precision.size - defined.size
    evaluation = Evaluation(results, [])
    _add_calibration(evaluation, readings, labels, test.known)
    results["test"] |= {key: results["calibration"][output][key] for key in ERRORS}
    results["worst_labels"] = _worst_labels(by_label, readings[output], test)
    evaluation.sections.append(_sections.worst_labels(results["worst_labels"]))
    return evaluation
