"""Findings about a result: signs that the scores were misread, or that the rule is of no use."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import special

from jaxreject import methods, posthoc
from jaxreject._dataset import Dataset
from jaxreject._errors import Note
from jaxreject.posthoc import Goal
from jaxreject.reports._figures import Counts, Metrics, Predictions, constant_decisions, missed
from jaxreject.reports._wording import show

# In standard deviations. Two classes count each pair of rows twice, which the second allows for.
_SURE, _SURE_BY_RANK = 4.0, 6.0
_MOST_ROWS, _MOST_RANKED, _MOST_MATCHED = 20_000, 100, 2000
_SHOWN = 4
_FEWEST_MISSES = 5


def _rank_evidence(scores: NDArray[Any], truth: NDArray[Any], known: NDArray[Any] | None) -> float:
    """By how many standard deviations true cells rank above false ones, summed over the columns.

    It is Mann and Whitney's statistic, so no bias or scale of a column moves it.
    """
    excess = variance = 0.0
    for column in np.argsort(-truth.sum(axis=0), kind="stable")[:_MOST_RANKED]:
        rows = slice(None) if known is None else known[:, column]
        ranks = scipy.stats.rankdata(scores[rows, column][:_MOST_ROWS])
        true = truth[rows, column][:_MOST_ROWS]
        if 0 < (count := int(true.sum())) < len(true):
            excess += (ranks[true] - ranks.mean()).sum()
            variance += ranks.var() * count * (len(true) - count) / (len(true) - 1)
    return excess / np.sqrt(variance) if variance else 0.0


def _better_order(best: NDArray[Any], labels: NDArray[Any], size: int) -> NDArray[Any] | None:
    """The label that each answer really stands for, if half of the rows confirm the other half."""
    if size > _MOST_MATCHED:
        return None
    # Each class weighs the same, so that a model that merely favours one has nothing to gain.
    weights = 1 / np.bincount(labels, minlength=size)[labels]
    half = np.random.default_rng(0).random(len(labels)) < 0.5
    counts = np.bincount((best * size + labels)[half], weights[half], size**2).reshape(size, size)
    order = scipy.optimize.linear_sum_assignment(counts + 1e-9 * np.eye(size), maximize=True)[1]
    gains = (order[best] == labels).astype(int) - (best == labels)
    # Where a class has no rows, even guessing would gain by answering another in its place.
    answered = np.bincount(best, minlength=size) / len(best)
    gains = (weights * (gains - (answered[np.argsort(order)] - answered)[labels]))[~half]
    return order if gains.sum() > _SURE * np.sqrt(np.square(gains).sum()) else None


def _scores_rank_backwards(logits: NDArray[Any] | None, labels: NDArray[Any]) -> bool:
    if logits is None:
        return False
    logits, labels = logits[:_MOST_ROWS], labels[:_MOST_ROWS]
    truth = labels[:, None] == np.arange(logits.shape[1])
    return _rank_evidence(special.log_softmax(logits, axis=1), truth, None) < -_SURE_BY_RANK


def class_mismatch(
    best: NDArray[Any],
    labels: NDArray[Any],
    names: Sequence[str],
    logits: NDArray[Any] | None,
    advice: str,
) -> Note | None:
    """Whether answers and labels disagree by more than luck explains, as when one is misread.

    `best` is each row's answer. `logits` expose a swap also where all answers are one class. The
    note's value `certain` says that the answers are no better than chance.
    """
    best, size = best.astype(np.int64), len(names)
    answered, true = (np.bincount(a, minlength=size) / len(a) for a in (best, labels))
    right, chance = int((best == labels).sum()), min(float(answered @ true), 1)
    accuracy, order = right / len(labels), _better_order(best, labels, size)
    poor = bool(accuracy <= true.max())
    backwards = poor and (
        special.bdtr(right, len(labels), chance) < special.ndtr(-_SURE)
        or _scores_rank_backwards(logits, labels)
    )
    if order is None and not backwards:
        return None
    text = "The model is right on {accuracy:.1%} of the rows"
    values: dict[str, Any] = {"accuracy": accuracy, "certain": poor, "order": order}
    if backwards:
        text += ", and ranks them worse than chance"
    elif poor:
        text += ", which is no better than guessing one class"
    if order is not None:
        moved = [k for k in np.argsort(-answered, kind="stable") if order[k] != k and answered[k]]
        pairs = ", ".join(f"{names[k]!r:.40} meant {names[order[k]]!r:.40}" for k in moved[:_SHOWN])
        text += ". It would be on {reordered:.1%} if its {pairs}"
        text += ", and so on" * (len(moved) > _SHOWN)
        values |= {"reordered": np.mean(order[best] == labels), "pairs": pairs}
    return Note("mismatch", text + ". {advice}", advice=advice, **values)


def label_mismatch(logits: NDArray[Any], rows: Dataset, advice: str) -> Note | None:
    """As `class_mismatch`, for several labels a row."""
    if _rank_evidence(logits, rows.positives(), rows.known) >= -_SURE_BY_RANK:
        return None
    text = "The model ranks the labels worse than chance. {advice}"
    return Note("mismatch", text, advice=advice, certain=True)


def mismatch(test: Predictions, whose: str) -> Iterator[Note]:
    """How a rule's outputs disagree with the labels, if by more than a weak model's would."""
    rows, advice, note = test.rows, f"Check that {whose} mean the same.", None
    if test.goal.multilabel:
        note = label_mismatch(test.logits, rows, advice)
    # A model with an output for each action need have none for a class.
    elif test.readings or not isinstance(test.goal, posthoc.ActionGoal):
        logits = test.logits[:, : rows.num_classes]
        note = class_mismatch(test.best, rows.labels, rows.class_names, logits, advice)
    if note is not None:
        yield note


def rare_class_warnings(goal: Goal, counts: Counts) -> Iterator[Note]:
    """A rare class that is missed far more than the others, which a mean over rows hides."""
    is_for_each_class = isinstance(goal, posthoc.MissesBudget | posthoc.ClassSets)
    if goal.task not in ("classes", "sets") or is_for_each_class:
        return
    misses, sizes = missed(counts), np.array(counts["examples"])
    shares, usual = misses / np.maximum(sizes, 1), misses.sum() / sizes.sum()
    is_rare = sizes < sizes[sizes > 0].mean() / 2
    shares[~is_rare | (misses < _FEWEST_MISSES)] = 0
    if shares[k := shares.argmax()] <= max(3 * usual, 0.05):
        return
    text = (
        "The rule misses {missed:,} of the {size:,} examples of {name!r} ({share:.0%}), against "
        "{usual:.1%} of all. This goal weights every example equally, so a rare class has little "
        "effect on it. "
    )
    if goal.task == "sets":
        text += "{option.class_sets} covers each class."
    else:
        text += (
            "To bound each class's misses, give {option.max_risk} with {option.per_class:misses}; "
            "to assign them a cost, give a {option.cost_table}."
        )
    values = {"missed": int(misses[k]), "size": int(sizes[k]), "share": shares[k], "usual": usual}
    yield Note("rare_class", text, name=counts["name"][k], **values)


def training_gains_nothing(goal: Goal, figures: Metrics, method: str | None) -> Iterator[Note]:
    """`method` is the name of the one that was trained, or None for the user's own."""
    if goal.gains_nothing(dict(figures)):
        default = methods.name_for(goal, None)
        other = "" if method == default else f"{{option.method:{default}}}, "
        yield Note(
            "gains_nothing",
            f"This model does no better than abstaining on everything. Try {other}"
            "more data or {option.epochs}, or a higher {option.cost}.",
        )


def rule_gains_nothing(goal: Goal, figures: Metrics) -> Iterator[Note]:
    if goal.gains_nothing(dict(figures)):
        yield Note(
            "gains_nothing",
            "This rule does no better than abstaining on everything: the model is seldom confident "
            "enough for so low a cost.",
        )


def _constant_is_as_good(goal: Goal, rows: Dataset, figure: float) -> Iterator[Note]:
    constants = {
        name: goal.figures(np.full(len(rows), decision), rows)[goal.headline] or 0.0
        for name, decision in constant_decisions(goal, rows).items()
    }
    name = min(constants, key=constants.__getitem__)
    if (least := constants[name]) > figure + 1e-9:
        return
    why = (
        "At these costs the model is too weak to matter. Check the costs too."
        if isinstance(goal, posthoc.ActionGoal)
        else "The inputs may say little about the class, or the model may lean to a rare one, as "
        "class weights make it."
    )
    yield Note(
        "constant_is_as_good",
        "This is {how} than always {constant}, which has {theirs} against {ours}. " + why,
        how="worse" if least < figure - 1e-9 else "no better",
        constant=name,
        theirs=show(goal, least),
        ours=show(goal, figure),
    )


def _label_doubts(test: Predictions, figures: Metrics) -> Iterator[Note]:
    goal, rows = test.goal, test.rows
    if _rank_evidence(test.logits, rows.positives(), rows.known) < 2:
        yield Note(
            "ranks_by_chance",
            "On these test examples the model ranks the labels no better than a constant answer. "
            "The inputs may say little about them, or the examples be too few.",
        )
    if isinstance(goal, posthoc.LabelCost):
        positives = np.mean(rows.positives(), where=True if rows.known is None else rows.known)
        for name, least in (("no", positives), ("undecided", goal.costs(rows))):
            if least <= figures["zero_one_c"] + 1e-9:
                text = "This is no better than {constant!r} for every label, which has {risk:.3%}."
                yield Note("constant_is_as_good", text, constant=name, risk=least)


def doubts(test: Predictions, figures: Metrics) -> Iterator[Note]:
    """Where the rule, which has these `figures`, is no better than using no model."""
    goal = test.goal
    if goal.multilabel:
        yield from _label_doubts(test, figures)
    elif goal.task == "sets":
        if figures["mean_size"] >= test.rows.num_classes:
            yield Note("full_sets", "Every set has all the classes, which says nothing.")
    else:
        # A constant answer is no rival where each class must be served.
        if figures[goal.headline] is not None and not goal.needs_class_scores:
            yield from _constant_is_as_good(goal, test.truths, figures[goal.headline])
        scaled = test.readings.get("temperature")
        if scaled is not None and np.max(scaled) < (1 + 1e-6) / test.logits.shape[1]:
            yield Note(
                "flat_temperature",
                "The temperature is at its limit, and all classes get the same probability: on "
                "held-out examples a higher score was no more likely to be right.",
            )


def fit_warnings(logits: NDArray[Any], rows: Dataset) -> Iterator[Note]:
    """What is odd about the scores that a rule was fitted on."""
    if rows.multilabel:
        known = True if rows.known is None else rows.known
        if wrong := np.sum(np.isinf(logits) & ((logits > 0) != rows.positives()) & known):
            yield Note(
                "certain_and_wrong",
                "{count:,} probabilities in the calibration set are exactly 0 or 1 and wrong, "
                "which calibration cannot correct. Give scores with more digits, or logits.",
                count=int(wrong),
            )
        return
    if zeros := np.isneginf(logits[np.arange(len(rows)), rows.labels]).sum():
        template = (
            "On {count:,} of the {rows:,} calibration examples, the true class has a probability "
            "of 0. Scores with more digits, or logits, would distinguish those examples from the "
            "certain ones."
        )
        yield Note("certain_and_wrong", template, count=int(zeros), rows=len(rows))
    if len(rows) >= 100 and (logits.argmax(axis=1) == rows.labels).all():
        yield Note(
            "no_errors",
            "The model is right on every calibration example, so the data cannot show when it "
            "errs. Check that it was not trained on these examples.",
        )
