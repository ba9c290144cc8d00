"""Several labels for each example. The model gives each one's probability."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject import decisions, metrics, posthoc
from jaxreject._errors import InputError
from jaxreject._tasks import _calibration, _chance, _opening, _outcomes
from jaxreject._tasks._classes import FIGURES
from jaxreject._tasks._report import Part, Section, Table, compared, percent
from jaxreject._tasks._task import (
    Columns,
    Evaluation,
    Figures,
    Outputs,
    Query,
    Task,
    names_where,
    read,
)
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.posthoc import Goal, Rule

_WORST_LABELS = 10
_OUTPUTS = {
    "link": "the loss's link, as no held-out rows spoke for a correction",
    "held_out_fit": "the loss's link, refitted with one scale and bias on held-out rows",
}
_LIKELY = "those likelier than not"
_DECIDED = {"decision": 1, "undecided": decisions.REJECT}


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


def _worst_labels_table(rows: Sequence[dict[str, Any]]) -> Table:
    cells = [
        [
            row["label"],
            f"{row['positives']:,}",
            percent(row["average_precision"]),
            f"{percent(row['ece'])} ({percent(row['ece_floor'])})",
        ]
        for row in rows
    ]
    header = ["label", "test positives", "average precision", "ECE (noise floor)"]
    return Table("By average precision, in percent", header, cells)


def _abstention(decided: ArrayLike, test: Dataset, cost: float) -> dict[str, float | None]:
    """The rejection figures, with each known label of each example as a decision of its own."""
    answers, truths = np.asarray(decided, np.int8), test.positives().astype(np.int8)
    error = metrics.accepted_error(answers, truths, where=test.known)
    return {
        "zero_one_c": metrics.zero_one_c(answers, truths, cost=cost, where=test.known),
        "rejection_rate": metrics.rejection_rate(answers, where=test.known),
        "accepted_error": None if np.isnan(error) else error,
    }


def _abstention_table(results: Mapping[str, Any]) -> Table:
    titles = {name: f"read through {title}" for name, title in _calibration.TITLES.items()}
    rows = compared(results, titles | {"never_abstain": "never abstaining"})
    return Table(
        f"Abstaining on single labels at cost {results['cost']:g}, in percent of all labels",
        ["", *FIGURES.values()],
        [[name, *(percent(row[key], digits=3) for key in FIGURES)] for name, row in rows.items()],
    )


def _miss_table(results: Mapping[str, Any]) -> Table:
    rows = [
        [name, percent(row["miss_rate"]), percent(row["precision"]), f"{row['mean_size']:.2f}"]
        for name, row in compared(results).items()
    ]
    header = ["", "missed (%)", "precision (%)", "labels given"]
    return Table(f"Giving labels {posthoc.goal_from_json(results).wording}", header, rows)


def _probabilities(rule: Rule, logits: NDArray[Any]) -> NDArray[Any] | None:
    """A user's own rule may have them only among its readings, or not at all."""
    if hasattr(rule, "probabilities"):
        return read(rule, logits, "probabilities")[0]
    return next(map(np.asarray, reversed(rule.readings(logits).values())), None)


def _likely(rule: Rule, logits: NDArray[Any]) -> NDArray[Any]:
    chances = _probabilities(rule, logits)
    return np.asarray(rule(logits) if chances is None else chances) > 0.5


class Labels(Task):
    name, each_example_has, default_method = "labels", "several labels", "spa"
    multilabel = rare_positives = True

    def holds(self, data: Dataset, goal: Goal | None) -> bool:
        return data.multilabel

    def is_read_by(self, rule: Rule) -> bool:
        return rule.gives_probabilities

    def check(self, method: Method, data: Dataset) -> None:
        if method.cost is not None or method.reject_outputs:
            raise self.refuse_method("Weights of classes go in a `Dataset`'s `soft_labels`.")
        if data.costs is not None:
            raise InputError(
                "A multi-label model abstains at one --cost. Leave out the examples' own."
            )

    def goal(self, asked: Goal | None, train: Dataset, method: Method | None) -> Goal:
        if isinstance(asked, posthoc.MissRate):
            return asked
        if asked is not None and asked.name != posthoc.Cost.name:
            raise InputError(
                "This data has several labels for each example. Such a model gives probabilities; "
                "at a --cost it abstains on single labels, and --max-miss-rate bounds the share "
                "that it misses. Leave out any other goal."
            )
        if asked is not None and method is not None and method.cost is None:
            self.final_rule(posthoc.as_rule(method.rule), asked, None)
        return asked or Goal()

    def final_rule(self, rule: Rule, goal: Goal, held_out: Outputs | None) -> posthoc.Fitted:
        if isinstance(goal, posthoc.MissRate) and held_out is not None:
            link = getattr(rule, "probability", posthoc.ProbabilityRule.probability)
            return goal.fit(*held_out, probability=link)
        if (cost := goal.method_keywords["cost"]) in (None, rule.own_cost):
            return posthoc.Fitted(rule)
        fields = rule.to_json()
        if fields.keys() != posthoc.ProbabilityRule().to_json().keys():
            raise InputError("Your rule is not for this cost. Leave it out, or give `own_cost`.")
        return posthoc.Fitted(posthoc.PerLabelRule.from_json(fields | {"cost": cost}))

    def risk(self, goal: Goal, method: Method, held_out: Outputs) -> float | None:
        logits, data = held_out
        precision = metrics.mean_average_precision(logits, data.positives(), where=data.known)
        return None if np.isnan(precision) else 1 - precision

    def risk_name(self, goal: Goal) -> str:
        return "1 - mAP@y"

    def risk_in_words(self, risk: float) -> str:
        return f"mAP {1 - risk:.2%}"

    def forgives_risk(self, *, loss_fell: bool) -> bool:
        # mAP is noisy and blind to calibration, so by luck it can favour a half-trained epoch.
        return loss_fell

    def evaluate(self, rule: Rule, goal: Goal, test: Outputs) -> Evaluation:
        """The ranking, by the scores themselves, and the calibration of each way to read them."""
        (logits, data), labels = test, test.data.positives()
        readings = rule.readings(logits) or {"your rule": rule(logits)}
        output = [*readings][-1]
        by_label = metrics.average_precision(logits, labels, where=data.known)
        by_example = metrics.average_precision(logits, labels, over="examples", where=data.known)
        results: dict[str, Any] = {"test": {}, "left_out": {}, "output": output}
        results |= posthoc.goal_to_json(goal)
        for over, precision in (("labels", by_label), ("examples", by_example)):
            defined = precision[~np.isnan(precision)]
            results["test"][f"map_{over}"] = float(defined.mean()) if defined.size else None
            results["left_out"][over] = precision.size - defined.size
        results["calibration"], diagrams = _calibration.measure(readings, labels, data.known)
        results["test"] |= {key: results["calibration"][output][key] for key in _calibration.ERRORS}
        if (cost := results["cost"]) is not None:
            results["test"] |= _abstention(posthoc.apply_rule(rule, logits), data, cost)
            decided: dict[str, Any] = {
                name: decisions.per_label(p, cost=cost) for name, p in readings.items()
            }
            decided = {name: d for name, d in decided.items() if name != output}
            decided["never_abstain"] = np.asarray(readings[output]) > 0.5
            results["baselines"] = {n: _abstention(d, data, cost) for n, d in decided.items()}
        if rule.gives_sets:
            marked, likely = posthoc.apply_rule(rule, logits), np.asarray(readings[output]) > 0.5
            results["test"] |= goal.figures(marked, data)
            results["interval"] = goal.interval(marked, data)
            results["baselines"] = {_LIKELY: goal.figures(likely, data)}
        results["worst_labels"] = _worst_labels(by_label, np.asarray(readings[output]), data)
        worst = Section("Worst labels", [_worst_labels_table(results["worst_labels"])])
        return Evaluation(results, [Section("Calibration", diagrams), worst])

    def figures_at(self, cost: float, rule: Rule, test: Outputs) -> dict[str, float | None]:
        return _abstention(posthoc.apply_rule(rule, test.logits, cost=cost), test.data, cost)

    def by_class(self, output: NDArray[Any], goal: Goal, data: Dataset) -> Evaluation:
        counts = _outcomes.of_marks(output > 0.5, output < 0, data.positives(), data)
        how = "Here a label counts as given where its probability is over a half."
        parts: list[Part] = [*[how] * (output.dtype.kind == "f"), self.class_table(counts)]
        return Evaluation({"classes": counts}, [Section("Each label", parts)])

    def class_table(self, counts: _outcomes.Counts) -> Table:
        return _outcomes.table(counts, "label", "undecided" if any(counts["passed"]) else "")

    def opening(self, rule: Rule, goal: Goal, test: Outputs, results: Figures) -> list[str]:
        (logits, data), own = test, results["test"]
        rows, labels = f"{len(data):,} test examples", f"{data.num_classes:,} labels"
        if rule.gives_sets:
            size = f"{own['mean_size']:.3g}"
            return [
                _opening.does(goal, f"gives {rows} {size} of the {labels} on average"),
                f"It misses {own['miss_rate']:.1%} of an example's true labels, against "
                f"{results['baselines'][_LIKELY]['miss_rate']:.1%} for giving only {_LIKELY}, "
                f"while always abstaining would leave all {labels} to check.",
                _opening.assurance(goal, goal.judge(rule, *test), results.get("split")),
            ]
        output, true = posthoc.apply_rule(rule, logits), data.positives()
        known = np.ones_like(true) if data.known is None else data.known

        def by_row(costs: Any) -> NDArray[Any]:
            return (costs * known).sum(axis=1) / known.sum(axis=1).mean()

        if (cost := results["cost"]) is None:
            does = f"The rule gives {rows} a probability for each of {labels}, and never abstains."
            measure = "Its error, taking a probability over a half for yes,"
            paid, others = by_row((output > 0.5) != true), {"always answering no": by_row(true)}
        else:
            does = _opening.does(
                goal,
                f"says yes or no to {1 - own['rejection_rate']:.1%} of the {labels} of {rows}, and "
                "leaves the rest undecided",
            )
            measure = "Its mean cost for a label, where a mistake costs 100%,"
            paid = by_row(np.where(output == decisions.REJECT, cost, output != true))
            wrong = _likely(rule, logits) != true
            others = {"never abstaining": by_row(wrong), "always abstaining": by_row(cost)}
        return [does, *_opening.gains(data, paid, others, measure, self.show, by_row(1).max())]

    def mismatch(self, rule: Rule, test: Outputs) -> str | None:
        evidence = _chance.rank_evidence(test.logits, test.data.positives(), test.data.known)
        backwards = _chance.ranks_backwards(evidence)
        return "The model ranks the labels worse than chance." if backwards else None

    def doubts(self, rule: Rule, goal: Goal, test: Outputs, figures: Figures) -> Iterator[str]:
        logits, data = test
        if _chance.rank_evidence(logits, data.positives(), data.known) < 2:
            yield (
                "On these test examples the model ranks the labels no better than a constant "
                "answer. The inputs may say little about them, or the examples be too few."
            )
        if (risk := figures.get("zero_one_c")) is None:
            return
        cost, known = goal.method_keywords["cost"], True if data.known is None else data.known
        for name, least in (("no", np.mean(data.positives(), where=known)), ("undecided", cost)):
            if least <= risk + 1e-9:
                yield f"This is no better than {name!r} for every label, which has {least:.3%}."

    def summary(self, results: Mapping[str, Any]) -> list[Part]:
        names = {"labels": "mAP@y, over labels", "examples": "mAP@x, over examples"}
        figures = compared({**results, "baselines": {}})
        rows = [
            [
                name,
                *(percent(column[f"map_{over}"]) for column in figures.values()),
                f"{results['left_out'][over]:,}",
            ]
            for over, name in names.items()
        ]
        caption = f"On {results['examples']['test']:,} test examples, in percent"
        return [
            Table(caption, ["", *figures, "left out for no positive"], rows),
            _calibration.table(results["calibration"]),
            f"The model's output is {_OUTPUTS.get(results['output'], results['output'])}.",
            *([] if results.get("cost") is None else [_abstention_table(results)]),
            *([_miss_table(results)] if "miss_rate" in results["test"] else []),
        ]

    def columns(self, query: Query) -> Columns:
        rule, logits, names, _, _, cost = query
        decided = query.decided()[0]
        if cost is None and rule.own_cost is None and not rule.gives_sets:
            return dict(zip(names, decided.T, strict=True))
        titles = [f"{name} (label)" if name in _DECIDED else name for name in names]
        chances = _probabilities(rule, logits)
        columns = {} if chances is None else dict(zip(titles, chances.T, strict=True))
        return columns | {name: names_where(decided == v, names) for name, v in _DECIDED.items()}

    def best_guess(self, rule: Rule, logits: NDArray[Any], names: Sequence[str]) -> list[str]:
        return names_where(_likely(rule, logits), names)
