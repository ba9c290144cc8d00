"""One class for each example. The model names it, or abstains."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject import metrics, posthoc
from jaxreject._errors import InputError
from jaxreject._tasks import _calibration, _chance, _opening, _outcomes
from jaxreject._tasks._report import Part, Plot, Section, Table, compared, percent
from jaxreject._tasks._task import Columns, Evaluation, Figures, Outputs, Query, Task, blanked, read
from jaxreject.data import Dataset
from jaxreject.decisions import REJECT
from jaxreject.methods import Method
from jaxreject.posthoc import Goal, Rule

_DEFAULT_COST = 0.1
_BASELINES = {
    "never_abstain": "never abstaining",
    "top_score": "the model as it came",
    "thresholding": "thresholding its softmax",
    "scaled_thresholding": "thresholding, temperature-scaled",
}
FIGURES = {
    "zero_one_c": "0-1-c risk",
    "rejection_rate": "rejected",
    "accepted_error": "accepted error",
}
_WORST = "worst_class_risk"
_MEAN_COST = "Its mean cost, where a mistake costs 100%,"
_HOW_COUNTED = (
    "An example is missed if it is answered as another class. Precision is the share of a class's "
    "answers that are right, and recall the share of all its examples that are found."
)
COLUMNS = ["decision", "rejected", "confidence"]


def _abstentions(
    figures: Mapping[str, Any], curve: metrics.RiskCoverage, decisions: NDArray[Any], data: Dataset
) -> list[Section]:
    """Where the rule stands on the risk-coverage curve, and whom it rejects."""
    point = {"coverage": 1 - figures["rejection_rate"], "error": figures["accepted_error"]}
    how = "How the test error grows as less confident examples are answered too."
    outcomes = {"decisions": decisions, "labels": data.labels, "class_names": data.class_names}
    return [
        Section("Risk against coverage", [how, Plot("risk_coverage", {"curve": curve, **point})]),
        Section("Rejections per class", [Plot("rejections_per_class", outcomes)], by_class=True),
    ]


class Classes(Task):
    name, each_example_has, default_method = "classes", "one class", "ce"
    takes_new_classes, passed_on = True, "abstained"
    why_no_better = (
        "The inputs may say little about the class, or the model may lean to a rare one, as class "
        "weights make it."
    )

    def holds(self, data: Dataset, goal: Goal | None) -> bool:
        return not data.multilabel

    def is_read_by(self, rule: Rule) -> bool:
        return not rule.gives_probabilities

    def check(self, method: Method, data: Dataset) -> None:
        if not self.is_read_by(posthoc.as_rule(method.rule)):
            raise self.refuse_method()

    def goal(self, asked: Goal | None, train: Dataset, method: Method | None) -> Goal:
        if isinstance(asked, posthoc.MissRate):
            raise InputError(
                "--max-miss-rate is for several labels a row, and this data has one class. To "
                "bound each class's misses, give --max-risk R --per-class misses."
            )
        if asked is not None:
            return asked
        if train.costs is not None:
            return posthoc.Cost(None)
        return posthoc.Cost(_DEFAULT_COST) if method is None else Goal()

    def risk(self, goal: Goal, method: Method, held_out: Outputs) -> float:
        rule, (logits, data) = posthoc.as_rule(self.fitted_rule(method, held_out)), held_out
        return goal.risk(rule, logits, data)

    def risk_name(self, goal: Goal) -> str:
        return goal.risk_name

    def evaluate(self, rule: Rule, goal: Goal, test: Outputs) -> Evaluation:
        """The rule beside never abstaining, and beside thresholding where it reads a softmax."""
        logits, data = test
        decisions = posthoc.apply_rule(rule, logits, row_costs=data.costs)
        best, readings = np.asarray(rule.best_class(logits)), rule.readings(logits)
        baselines = {"never_abstain": best}
        # A calibration or a budget for each class may favour another class than the model does.
        top = logits[:, : data.num_classes].argmax(axis=1)
        if goal.needs_class_scores or ("softmax" in readings and (top != best).any()):
            baselines["top_score"] = top
        if "softmax" in readings and (cost := goal.costs(data)) is not None:
            baselines["thresholding"] = np.asarray(posthoc.CostRule(None)(logits, cost=cost))
        confidence, errors = np.asarray(rule.confidence(logits)), best != data.labels
        results: dict[str, Any] = {
            "test": goal.figures(decisions, data),
            "interval": goal.interval(decisions, data),
            "baselines": {n: goal.figures(d, data) for n, d in baselines.items()},
            "aurc": metrics.aurc(confidence, errors),
            **posthoc.goal_to_json(goal),
        }
        curve = metrics.risk_coverage(confidence, errors)
        sections = _abstentions(results["test"], curve, decisions, data)
        return Evaluation(results, sections + _calibration.sections(rule, logits, ~errors, results))

    def by_class(self, output: NDArray[Any], goal: Goal, data: Dataset) -> Evaluation:
        actions = np.where(output == REJECT, data.num_classes, output)
        counts, names = _outcomes.of_actions(actions, data), (*data.class_names, self.passed_on)
        parts: list[Part] = [
            _outcomes.confusion(actions, names, data, data.num_classes),
            self.class_table(counts),
            _HOW_COUNTED,
        ]
        return Evaluation({"classes": counts}, [Section("Each class", parts)])

    def class_table(self, counts: _outcomes.Counts) -> Table:
        return _outcomes.table(counts, "class", self.passed_on)

    def neglect(self, goal: Goal, counts: _outcomes.Counts) -> Iterator[str]:
        if not isinstance(goal, posthoc.MissesBudget):
            yield from _outcomes.neglect(
                counts,
                "To bound each class's misses, give --max-risk R --per-class misses; to put a "
                "price on them, a --cost-table.",
            )

    def opening(self, rule: Rule, goal: Goal, test: Outputs, results: Figures) -> list[str]:
        (logits, data), figures = test, results["test"]
        rejected, error = figures["rejection_rate"], figures["accepted_error"]
        rows = f"{len(data):,} test examples"
        acts = f"answers {1 - rejected:.1%} of {rows} and abstains on the rest"
        acts = {0: f"answers all {rows}", 1: f"abstains on all {rows}"}.get(rejected, acts)
        does, wrong = _opening.does(goal, acts), np.asarray(rule.best_class(logits)) != data.labels
        if (cost := goal.costs(data)) is not None:
            decisions = posthoc.apply_rule(rule, logits, row_costs=data.costs)
            paid = np.where(decisions == REJECT, cost, decisions != data.labels)
            others = {"never abstaining": wrong, "always abstaining": np.zeros(len(data)) + cost}
            return [does, *_opening.gains(data, paid, others, _MEAN_COST, self.show, 1)]
        if error is None:
            return [
                does,
                f"So it is always abstaining, while never abstaining errs on {wrong.mean():.2%}.",
                "With no answer, these examples say nothing of its goal.",
            ]
        own = f"Of its answers {error:.2%} are wrong"
        own += f", against {wrong.mean():.2%} for never abstaining"
        if figures.get(_WORST) is not None:
            own = (
                f"The risk of its worst class is {figures[_WORST]:.2%}, against "
                f"{results['baselines']['top_score'][_WORST]:.2%} for the model as it came, which "
                "never abstains"
            )
        settled = round((1 - rejected) * len(data))
        gain = f"{own}, and it settles {settled:,} examples that always abstaining would not."
        if goal.needs_fresh_rows:
            judged = goal.judge(rule, *test)
            return [does, gain, _opening.assurance(goal, judged, results.get("split"))]
        span = " to ".join(map(self.show, results["interval"]))
        return [does, gain, f"Nothing is guaranteed, and a 95% interval for its error is {span}."]

    def baselines(
        self, method: Method | None, goal: Goal, held_out: Outputs, test: Outputs
    ) -> dict[str, Any]:
        cost, classes = goal.costs(test.data), slice(test.data.num_classes)
        if cost is None or not (method and method.has_probabilities and method.reject_outputs):
            return {}
        # A surrogate's softmax is a power of the posterior, so it is never offered unscaled.
        temperature = posthoc.fit_temperature(held_out.logits[:, classes], held_out.data.labels)
        decisions = posthoc.CostRule(None, temperature)(test.logits[:, classes], cost=cost)
        figures = goal.figures(np.asarray(decisions), test.data)
        return {"scaled_thresholding": figures}

    def mismatch(self, rule: Rule, test: Outputs) -> str | None:
        (logits, data), best = test, np.asarray(rule.best_class(test.logits))
        found = _chance.mismatch(best, data.labels, data.class_names, logits[:, : data.num_classes])
        return found.finding if found else None

    def _constants(self, goal: Goal, test: Dataset) -> dict[str, int]:
        """Decisions that need no model, by what it is to take one always."""
        commonest = int(np.bincount(test.labels).argmax())
        abstain = {} if test.costs is None else {"abstaining": REJECT}
        return {f"answering {test.class_names[commonest]!r}": commonest, **abstain}

    def doubts(self, rule: Rule, goal: Goal, test: Outputs, figures: Figures) -> Iterator[str]:
        (logits, data), key = test, goal.headline
        constants = {
            name: goal.figures(np.full(len(data), decision), data)[key] or 0.0
            for name, decision in self._constants(goal, data).items()
        }
        # A constant answer is no rival where each class must be served.
        if constants and figures[key] is not None and not goal.needs_class_scores:
            name = min(constants, key=constants.__getitem__)
            if (least := constants[name]) <= figures[key] + 1e-9:
                yield (
                    f"This is {'worse' if least < figures[key] - 1e-9 else 'no better'} than "
                    f"always {name}, which has {self.cost_in_words(least)} against "
                    f"{self.cost_in_words(figures[key])}. {self.why_no_better}"
                )
        scaled = rule.readings(logits).get("temperature")
        if scaled is not None and np.max(scaled) < (1 + 1e-6) / logits.shape[1]:
            yield (
                "The temperature is at its limit, and all classes get the same probability: on "
                "held-out rows a higher score was no likelier to be right."
            )

    def cost_in_words(self, cost: float) -> str:
        return f"{cost:.2%}"

    def summary(self, results: Mapping[str, Any]) -> list[Part]:
        test, goal = results["test"], posthoc.goal_from_json(results)
        titles = FIGURES | ({_WORST: "worst class"} if _WORST in test else {})
        keys = [key for key in titles if key != "zero_one_c" or test[key] is not None]
        rows = compared(results, _BASELINES)
        parts: list[Part] = [
            Table(
                f"On {results['examples']['test']:,} test examples {goal.wording}, in percent",
                ["", *(titles[key] for key in keys)],
                [
                    [name, *(percent(figures[key]) for key in keys)]
                    for name, figures in rows.items()
                ],
            )
        ]
        # An opening has the exact interval of a goal with a guarantee.
        if results["interval"] is not None and not (goal.needs_fresh_rows and "opening" in results):
            low, high = map(percent, results["interval"])
            parts.append(
                f"It answers {1 - test['rejection_rate']:.1%} of them. A 95% interval "
                f"for its {FIGURES[goal.headline]} is {low} to {high}."
            )
        return parts

    def columns(self, query: Query) -> Columns:
        decisions, confidence = query.decided("confidence")
        named = [None if index == REJECT else query.names[index] for index in decisions.tolist()]
        values = named, decisions == REJECT, confidence
        return dict(zip(COLUMNS, values, strict=True))

    def best_guess(self, rule: Rule, logits: NDArray[Any], names: Sequence[str]) -> list[str]:
        return [names[index] for index in read(rule, logits, "best_class")[0].tolist()]

    def probabilities(self, rule: Rule, logits: NDArray[Any], names: Sequence[str]) -> Columns:
        if not hasattr(rule, "probabilities"):
            raise InputError(
                "This model's rule gives no class probabilities: those of `ce`, and of `calibrate` "
                "without experts, do. Leave out --class-probabilities."
            )
        return dict(zip(names, read(rule, logits, "probabilities")[0].T, strict=True))

    def unanswered(self, columns: Columns, rows: NDArray[Any]) -> Columns:
        rejected = blanked(columns["rejected"], rows, True)
        return super().unanswered(columns, rows) | {"rejected": rejected}
