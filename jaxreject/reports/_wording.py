"""A report's sentences: what a goal asks and guarantees, what the rule gains, and the verdict."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject import posthoc
from jaxreject.posthoc import Check, Goal, Judgement
from jaxreject.reports._figures import LIKELY, Metrics, Predictions, constant_decisions
from jaxreject.reports._render import Part, Table

_MOST_CHECKS = 10
_FINDINGS = {
    "holds": "agree with it",
    "unclear": "are too few to confirm or contradict it",
    "broken": "show that it is broken",
}
_GUARANTEED_FOR = {
    "rows": "data like the examples that the rule was fitted on",
    "copies": "a new distinct row of such data",
    "groups": "a random row of a new group of such data",
}

_MOST_NAMED = 4


def describe_goal(goal: Goal) -> str:
    """It completes "On N test examples"."""
    match goal:
        case posthoc.Cost(cost=None):
            return "at each one's own cost"
        case posthoc.Cost(cost=cost):
            return f"at cost {cost:g}"
        case posthoc.AnswersBudget(max_risk=risk):
            return (
                f"for a risk of at most {posthoc.percent(risk)} among the predictions of each class"
            )
        case posthoc.MissesBudget(max_risk=risk):
            return f"for at most {posthoc.percent(risk)} of each class predicted as another"
        case posthoc.ErrorBudget(max_risk=risk):
            return f"for a risk of at most {posthoc.percent(risk)}"
        case posthoc.Coverage(coverage=share):
            return f"for a coverage of {posthoc.percent(share)}"
        case posthoc.Sets(sets=share):
            return f"for sets that hold the true class {posthoc.percent(share)} of the time"
        case posthoc.ClassSets(class_sets=share):
            return f"for sets that hold each true class {posthoc.percent(share)} of the time"
        case posthoc.MissRate(max_miss_rate=rate):
            return f"for a miss rate of at most {posthoc.percent(rate)}"
        case posthoc.LeastCost():
            return "at the costs in the table"
        case posthoc.Deferring(fee=fee):
            return f"at a fee of {fee:g}"
    if goal.name == Goal.name:
        return "with no rejection cost"
    fields = "".join(f", {name} {value!s:.40}" for name, value in vars(goal).items())
    return f"for the goal {goal.name!r}{fields}"


def explanation(goal: Goal) -> str:
    """How a report's figures are to be read, if that needs saying."""
    match goal:
        case posthoc.Cost():
            return (
                "The 0-1-c risk is the mean cost, where a mistake costs 1, a correct prediction 0 "
                "and a rejection c."
            )
        case posthoc.AnswersBudget() | posthoc.MissesBudget():
            return (
                f"With probability {1 - goal.delta:.4g} over the draw of the held-out examples, "
                f"the {goal.risk_of} each class is within that risk in the population, for all "
                "classes at once. A finite test set exceeds it more often."
            )
        case posthoc.ErrorBudget():
            return (
                f"With probability {1 - goal.delta:.4g} over the draw of the held-out examples, "
                "the rule either rejects everything or keeps its error rate on accepted examples, "
                "in the population, within that risk. A finite test set exceeds it more often."
            )
        case posthoc.Coverage():
            return (
                "A new example is accepted with at least that probability, on average over the "
                "draw of the held-out examples. The error rate on accepted examples is not "
                "bounded."
            )
        case posthoc.Sets():
            return (
                "That probability is an average over new examples and over the draw of the "
                "held-out examples. It may be lower for one class, and it does not bound the error "
                "rate among sets with a single class."
            )
        case posthoc.ClassSets():
            return (
                "For each class, that probability is an average over its new examples and over the "
                "draw of the held-out examples. It does not bound the error rate among sets with a "
                "single class."
            )
        case posthoc.MissRate():
            return (
                "The miss rate is the share of an example's labels that are not flagged, averaged "
                "over the examples that have one. The bound holds on average over the draw of the "
                "held-out examples, and not for each label."
            )
        case posthoc.Deferring():
            return (
                "A mistake costs 1, whoever makes it, and each deferral costs the fee. A blank "
                "means that the expert was not asked, so an expert's error rate is estimated from "
                "the examples that they labelled. If they labelled none of the examples deferred "
                "to them, all of those count as mistakes."
            )
    return ""


def show(goal: Goal, figure: float) -> str:
    """A figure that judges the goal, with its unit."""
    return f"{figure:.2%}" if goal.risk_is_a_share else f"{figure:.4g}"


def describe_risk(goal: Goal, risk: float) -> str:
    """`Goal.risk`, for a line of progress."""
    if goal.multilabel:
        return f"mAP {1 - risk:.2%}"
    return f"{'mean cost' if isinstance(goal, posthoc.ActionGoal) else 'risk'} {show(goal, risk)}"


def _by_urgency(checks: Sequence[Check]) -> list[Check]:
    """The broken first, and among equals those that are furthest past their targets."""

    def urgency(check: Check) -> tuple[int, float]:
        excess = -np.inf if check.value is None else check.value - (check.target or 0)
        sign = 1 if check.at_most or check.value is None else -1
        return list(_FINDINGS).index(check.verdict), sign * excess

    return sorted(checks, key=urgency, reverse=True)


def _target(goal: Goal, check: Check) -> str:
    if check.target is None or check.limit is None:
        return "none"
    target, limit = show(goal, check.target), show(goal, check.limit)
    eased = "" if limit == target else f" ({limit} allowing for chance)"
    return f"{'at most' if check.at_most else 'at least'} {target}{eased}"


def _span(goal: Goal, check: Check) -> str:
    return f"{show(goal, check.low)} to {show(goal, check.high)}"


def _measured(goal: Goal, judgement: Judgement) -> str:
    check = _by_urgency(judgement.checks)[0]
    if check.value is None:
        return f"no example is available to measure the {check.name}"
    name = check.name + "," * ("," in check.name)  # A clause that a comma opens is closed.
    return (
        f"the {name} is {show(goal, check.value)} (95% interval {_span(goal, check)}), where the "
        f"goal is {_target(goal, check)}"
    )


def guaranteed_for(split: str | None) -> str | None:
    """What a guarantee speaks of after this kind of split. "time" and "stratified" give none."""
    return _GUARANTEED_FOR.get(split or "rows")


def _caveat(goal: Goal, split: str | None) -> list[str]:
    """What the figures of this kind of split do not show."""
    if split == "time":
        return [
            "This is a backtest on the latest rows. It promises nothing for later periods, which "
            "may differ from those."
        ]
    if not goal.needs_fresh_rows:
        return []
    if split == "stratified":
        return [
            "An earlier release split these rows by class, with no regard for copies, groups or "
            "time, so nothing is promised for new data. For that, train in a new folder."
        ]
    if split in ("groups", "copies"):
        unit = "group" if split == "groups" else "set of copies"
        return [
            f"One row of each held-out {unit} counts, so this does not cover a stream in which a "
            f"large {unit} weighs more."
        ]
    return []


def verdict(goal: Goal, judgement: Judgement) -> list[Part]:
    """Whether the goal still holds, and the checks that say so."""
    checks = judgement.checks
    if all(check.target is None for check in checks):
        return ["This rule has no goal to check."]
    heading = {
        "holds": "The goal holds",
        "unclear": "It is unclear whether the goal holds",
        "broken": "The goal is broken",
    }[judgement.verdict]
    rows = [
        [
            check.name,
            f"{check.rows:,}",
            "n/a" if check.value is None else show(goal, check.value),
            _span(goal, check),
            _target(goal, check),
            check.verdict,
        ]
        for check in _by_urgency(checks)[:_MOST_CHECKS]
    ]
    caption = "Checks of the goal"
    if len(rows) < len(checks):
        caption = f"The {len(rows)} worst of {len(checks):,} checks, whose intervals hold jointly"
    header = ["", "rows", "found", "95% interval", "goal", "verdict"]
    return [f"{heading}: {_measured(goal, judgement)}.", Table(caption, header, rows)]


def _does(test: Predictions, what: str) -> str:
    goal = describe_goal(test.goal)
    return f"{goal[0].upper()}{goal[1:]}, the rule {what}."


def _gains(
    test: Predictions,
    measure: str,
    paid: NDArray[Any],
    others: Mapping[str, NDArray[Any]],
    step: float,
) -> list[str]:
    """What a rule saves over `others`, and how sure that is, from each row's cost.

    `step` is the most by which two costs of one row can differ.
    """
    goal = test.goal
    against = " and ".join(f"{show(goal, cost.mean())} for {name}" for name, cost in others.items())
    name = min(others, key=lambda name: others[name].mean())
    saved = others[name] - paid
    low, high = posthoc.interval_on(test.rows, saved, (-step, step))
    finding = "a clear gain" if low > 0 else "a clear loss" if high < 0 else "within chance"
    best = f"{name}, the cheaper of those," if len(others) > 1 else name
    return [
        f"{measure} is {show(goal, paid.mean())}, against {against}.",
        f"Compared with {best} it saves {show(goal, saved.mean())}, which is {finding}: a 95% "
        f"interval is {show(goal, low)} to {show(goal, high)}.",
    ]


def _assurance(test: Predictions, metrics: Metrics, *, is_void: bool = False) -> str:
    """How sure a goal is that comes with a guarantee."""
    goal, judgement = test.goal, test.goal.judge(test.rule, test.logits, test.rows)
    found = f"{_FINDINGS[judgement.verdict]}: {_measured(goal, judgement)}."
    if is_void or not (scope := guaranteed_for(metrics.get("split"))):
        return f"Checked against the goal, these examples {found}"
    delta = vars(goal).get("delta")
    how = "on average" if delta is None else f"with {100 - 100 * delta:g}% confidence"
    return f"The goal is guaranteed {how} for {scope}, and these examples {found}"


def _of_classes(test: Predictions, metrics: Metrics) -> list[str]:
    goal, rows, figures = test.goal, test.rows, metrics["test"]
    rejected, error = figures["rejection_rate"], figures["accepted_error"]
    examples = f"{len(rows):,} test examples"
    acts = f"accepts {1 - rejected:.1%} of {examples} and abstains on the rest"
    acts = {0: f"accepts all {examples}", 1: f"abstains on all {examples}"}.get(rejected, acts)
    does, wrong = _does(test, acts), test.best != rows.labels
    if isinstance(goal, posthoc.Cost):
        always = np.zeros(len(rows)) + goal.costs(rows)
        others = {"never abstaining": wrong, "always abstaining": always}
        measure = "Its mean cost, where a mistake costs 100%,"
        return [does, *_gains(test, measure, goal.paid(test.output, rows), others, 1)]
    if error is None:
        return [
            does,
            f"Never abstaining would have an error rate of {wrong.mean():.2%}.",
            "With no example accepted, this test set says nothing about the goal.",
        ]
    own = (
        f"Its error rate on accepted examples is {error:.2%}, against {wrong.mean():.2%} for never "
        "abstaining"
    )
    if (worst := figures.get("worst_class_risk")) is not None:
        own = (
            f"The risk of its worst class is {worst:.2%}, against "
            f"{metrics['baselines']['top_score']['worst_class_risk']:.2%} for the original model, "
            "which never abstains"
        )
    settled = round((1 - rejected) * len(rows))
    gain = f"{own}, and it makes {settled:,} predictions where always abstaining makes none."
    if goal.needs_fresh_rows:
        return [does, gain, _assurance(test, metrics)]
    span = " to ".join(show(goal, end) for end in metrics["interval"])
    name = "error" if goal.headline == "accepted_error" else goal.headline.replace("_", " ")
    return [does, gain, f"Nothing is guaranteed, and a 95% interval for its {name} is {span}."]


def _of_sets(test: Predictions, metrics: Metrics) -> list[str]:
    rows, own, (alone,) = test.rows, metrics["test"], metrics["baselines"].values()
    # Not even all the known classes make up for too many unknown ones.
    is_void = bool(rows.untrained) and own["mean_size"] >= rows.num_classes
    return [
        _does(
            test,
            f"predicts sets of {own['mean_size']:.3g} classes on average for {len(rows):,} test "
            f"examples, and a single class for {own['single_rate']:.1%} of them",
        ),
        f"{own['set_coverage']:.1%} of its sets contain the true class, against "
        f"{alone['set_coverage']:.1%} for the most probable class alone, while always abstaining "
        f"would leave all {rows.num_classes:,} classes open.",
        _assurance(test, metrics, is_void=is_void),
    ]


def _of_labels(test: Predictions, metrics: Metrics) -> list[str]:
    goal, rows, own = test.goal, test.rows, metrics["test"]
    examples, labels = f"{len(rows):,} test examples", f"{rows.num_classes:,} labels"
    if test.rule.gives_sets:
        return [
            _does(test, f"gives {examples} {own['mean_size']:.3g} of the {labels} on average"),
            f"It misses {own['miss_rate']:.1%} of an example's true labels, against "
            f"{metrics['baselines'][LIKELY]['miss_rate']:.1%} for giving only {LIKELY}, "
            f"while always abstaining would leave all {labels} to check.",
            _assurance(test, metrics),
        ]
    true = rows.positives()
    known = np.ones_like(true) if rows.known is None else rows.known

    def by_row(costs: Any) -> NDArray[Any]:
        return (costs * known).sum(axis=1) / known.sum(axis=1).mean()

    if isinstance(goal, posthoc.LabelCost):
        does = _does(
            test,
            f"says yes or no to {1 - own['rejection_rate']:.1%} of the {labels} of {examples}, and "
            "leaves the rest undecided",
        )
        measure = "Its mean cost for a label, where a mistake costs 100%,"
        paid, wrong = by_row(goal.paid(test.output, rows)), (test.probabilities > 0.5) != true
        others = {"never abstaining": by_row(wrong), "always abstaining": by_row(goal.cost)}
    else:
        does = f"The rule gives {examples} a probability for each of {labels}, and never abstains."
        measure = "Its error, with a probability threshold of 0.5,"
        paid, others = by_row((test.output > 0.5) != true), {"always answering no": by_row(true)}
    return [does, *_gains(test, measure, paid, others, by_row(1).max())]


def _of_actions(test: Predictions, goal: posthoc.ActionGoal) -> list[str]:
    rows = test.rows
    taken = np.bincount(test.actions, minlength=len(goal.actions)) / len(rows)
    first = goal.num_answers if goal.num_answers > 2 else 0
    shares = [f"a class for {taken[:first].sum():.1%}"] * bool(first) + [
        f"{goal.actions[a]!r} for {taken[a]:.1%}"
        for a in first + np.argsort(-taken[first:], kind="stable")[:_MOST_NAMED]
    ]
    paid = goal.paid(test.actions, rows)
    always = {
        f"always {name}": goal.paid(np.full(len(rows), action), rows)
        for name, action in constant_decisions(goal, rows).items()
    }
    others = {"the model alone": goal.paid(test.best, rows)} if goal.num_answers else {}
    others |= [min(always.items(), key=lambda pair: pair[1].mean())]
    step = max(np.ptp(costs) for costs in (paid, *others.values(), *always.values()))
    return [
        _does(test, f"chooses, of {len(rows):,} test examples, {', '.join(shares)}"),
        *_gains(test, "Its mean cost", paid, others, step),
    ]


def opening(test: Predictions, metrics: Metrics) -> list[str]:
    """The sentences that open a report: what the rule does, what it gains, how sure that is."""
    goal, by_task = test.goal, {"classes": _of_classes, "sets": _of_sets, "labels": _of_labels}
    if isinstance(goal, posthoc.ActionGoal):
        sentences = _of_actions(test, goal)
    else:
        sentences = by_task[goal.task](test, metrics)
    return sentences + _caveat(goal, metrics.get("split"))
