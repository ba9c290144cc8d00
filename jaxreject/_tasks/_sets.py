"""One class for each example. The model names a set of classes that should hold it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject import posthoc
from jaxreject._tasks import _calibration, _opening, _outcomes
from jaxreject._tasks._classes import Classes
from jaxreject._tasks._report import Part, Section, Table, compared, percent
from jaxreject._tasks._task import Columns, Evaluation, Figures, Outputs, Query, Task, names_where
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.posthoc import Goal, Rule

_COLUMNS = ["set", "set_size"]
_SHARES = {
    "set_coverage": "covered",
    "worst_class_coverage": "worst class",
    "single_rate": "of one",
}
_SIZES = (0, 1, 2, 3, 4, 6, 11, 31, 101)


def _best_alone(rule: Rule, logits: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(rule.best_class(logits))[:, None] == np.arange(logits.shape[1])


def _by_size(sets: NDArray[Any], labels: NDArray[Any]) -> Table:
    sizes, covered = sets.sum(axis=1), sets[np.arange(len(sets)), labels]
    groups, rows = np.digitize(sizes, _SIZES), []
    for within in (groups == group for group in np.unique(groups)):
        span = " to ".join(map(str, sorted({sizes[within].min(), sizes[within].max()})))
        rows.append([span, f"{within.sum():,}", percent(covered[within].mean(), digits=1)])
    header = ["classes in the set", "examples", "covered (%)"]
    return Table("By the size of the set. The goal says nothing of any one size", header, rows)


class Sets(Classes):
    name, takes_new_classes = "sets", False

    def holds(self, data: Dataset, goal: Goal | None) -> bool:
        return isinstance(goal, posthoc.Sets | posthoc.ClassSets)

    def is_read_by(self, rule: Rule) -> bool:
        return rule.gives_sets and not rule.gives_probabilities

    def check(self, method: Method, data: Dataset) -> None:
        if method.reject_outputs or posthoc.as_rule(method.rule).gives_probabilities:
            raise self.refuse_method()

    def evaluate(self, rule: Rule, goal: Goal, test: Outputs) -> Evaluation:
        """The rule beside the best class alone."""
        logits, data = test
        sets, best = posthoc.apply_rule(rule, logits), _best_alone(rule, logits)
        results: dict[str, Any] = {
            "test": goal.figures(sets, data),
            "interval": goal.interval(sets, data),
            "baselines": {"the best class alone": goal.figures(best, data)},
            **posthoc.goal_to_json(goal),
        }
        right = best[np.arange(len(data)), data.labels]
        sections = [Section("Sets", [_by_size(sets, data.labels)])]
        return Evaluation(results, sections + _calibration.sections(rule, logits, right, results))

    def by_class(self, output: NDArray[Any], goal: Goal, data: Dataset) -> Evaluation:
        true = data.labels[:, None] == np.arange(data.num_classes)
        counts = _outcomes.of_marks(output, False, true, data)
        decided = np.where(output.sum(axis=1) == 1, output.argmax(axis=1), data.num_classes)
        actions = (*data.class_names, "none or several")
        parts: list[Part] = [
            _outcomes.confusion(decided, actions, data, data.num_classes),
            "A class is found where the set holds it, so its recall is its coverage.",
            self.class_table(counts),
        ]
        return Evaluation({"classes": counts}, [Section("Each class", parts)])

    def class_table(self, counts: _outcomes.Counts) -> Table:
        return _outcomes.table(counts, "class", "")

    def neglect(self, goal: Goal, counts: _outcomes.Counts) -> Iterator[str]:
        if not isinstance(goal, posthoc.ClassSets):
            yield from _outcomes.neglect(counts, "--class-sets covers each class.")

    def opening(self, rule: Rule, goal: Goal, test: Outputs, results: Figures) -> list[str]:
        own, (alone,) = results["test"], results["baselines"].values()
        # Not even all the known classes make up for too many unknown ones.
        is_beyond = test.data.untrained and own["mean_size"] >= test.data.num_classes
        split = "new classes" if is_beyond else results.get("split")
        return [
            _opening.does(
                goal,
                f"names {own['mean_size']:.3g} classes on average for {len(test.data):,} test "
                f"examples, and just one for {own['single_rate']:.1%} of them",
            ),
            f"{own['set_coverage']:.1%} of its sets hold the true class, against "
            f"{alone['set_coverage']:.1%} for never naming more than the best class, while always "
            f"abstaining would leave all {test.data.num_classes:,} classes open.",
            _opening.assurance(goal, goal.judge(rule, *test), split),
        ]

    def doubts(self, rule: Rule, goal: Goal, test: Outputs, figures: Figures) -> Iterator[str]:
        if figures["mean_size"] >= test.data.num_classes:
            yield "Every set has all the classes, which says nothing."

    def summary(self, results: Mapping[str, Any]) -> list[Part]:
        rows = [
            [name, *(percent(row[key]) for key in _SHARES), f"{row['mean_size']:.2f}"]
            for name, row in compared(results).items()
        ]
        wording = posthoc.goal_from_json(results).wording
        header = ["", *(f"{name} (%)" for name in _SHARES.values()), "mean size"]
        return [Table(f"On {results['examples']['test']:,} test examples {wording}", header, rows)]

    def columns(self, query: Query) -> Columns:
        sets, names = query.decided()[0], query.names
        return dict(zip(_COLUMNS, (names_where(sets, names), sets.sum(axis=1)), strict=True))

    unanswered = Task.unanswered
