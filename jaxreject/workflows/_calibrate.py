"""From a trained model's held-out scores to a rule and its report."""

import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject import _checks, _storage, _tasks, data, posthoc, reports
from jaxreject._errors import InputError
from jaxreject._storage import Path
from jaxreject.workflows import _results, _scores

_TITLE = "A reject option for "


class Calibration(NamedTuple):
    """A fitted rule, its figures on the rows that the fit did not see, and its report's path."""

    rule: posthoc.Rule
    metrics: dict[str, Any]
    report: pathlib.Path


def _check_out(rule: pathlib.Path, report: pathlib.Path) -> None:
    """Only an earlier result of `calibrate`, with its report, is replaced."""
    _storage.check_replaceable(
        rule, writer="calibrate", wrote=lambda path: "scores" in posthoc.RuleFile.read(path).record
    )
    _storage.check_replaceable(
        report, writer="calibrate", wrote=lambda path: reports.is_page(path, titled=_TITLE)
    )


def _mismatch(file: data.Scores | data.TopScores, logits: NDArray[Any]) -> Iterator[str]:
    """Refuses scores that are surely not those of these labels, and doubts some others."""
    labels, is_top = np.asarray(file.labels), isinstance(file, data.TopScores)
    best = file.predicted if isinstance(file, data.TopScores) else logits.argmax(axis=1)
    if found := _tasks.mismatch(best, labels, file.class_names, None if is_top else logits):
        cause = (
            "The true and the predicted classes are likely numbered differently. Number them alike."
            if is_top
            else "The labels likely number the classes in another order than the scores. If so, "
            "list the labels in the scores' order with --classes. Else check that a higher score "
            "means a likelier class."
        )
        if found.certain:
            raise InputError(" ".join([found.finding, cause, *file.doubts]))
        yield f"{found.finding} {cause}"


def _doubts(
    task: _tasks.Task,
    rule: posthoc.Rule,
    goal: posthoc.Goal,
    parts: tuple[_tasks.Outputs, _tasks.Outputs],
    figures: dict[str, Any],
) -> Iterator[str]:
    (logits, rows), test = parts
    if goal.gains_nothing(figures):
        yield (
            "This rule does no better than abstaining on everything: the model is seldom sure "
            "enough for so low a cost."
        )
    yield from task.doubts(rule, goal, test, figures)
    if zeros := np.isneginf(logits[np.arange(len(rows)), rows.labels]).sum():
        yield (
            f"On {zeros:,} of the {len(rows):,} rows of the fit, the true class has a probability "
            "of 0. Scores with more digits, or logits, would tell those rows from the sure ones."
        )
    if len(rows) >= 100 and (logits.argmax(axis=1) == rows.labels).all():
        yield (
            "The model is right on every row of the fit, so nothing shows when it errs. Check "
            "that it was not trained on these rows."
        )


def calibrate(
    source: Path,
    out: Path,
    *,
    cost: float | None = None,
    max_risk: float | None = None,
    delta: float = 0.05,
    probabilities: bool = False,
    scores: Sequence[str] = (),
    read: data.ReadOptions | None = None,
    test_share: float = 0.3,
    seed: int = 0,
    cost_table: Path | None = None,
    fee: float | None = None,
    classes: Sequence[str] = (),
    on_message: Callable[[str], None] = lambda _: None,
) -> Calibration:
    """Gives a trained model a reject option, from its scores on rows that it was not trained on.

    Args:
        source: A .npz file or a table, with the scores and the true classes.
        out: The rule's JSON file. The report goes beside it, as `.html`.
        cost: Fit `posthoc.fit_cost_rule` for this cost; `read.cost_column` gives one for each row.
        max_risk: Or fit `posthoc.fit_risk_rule` for this error rate among the answers.
        delta: The chance that this certificate is wrong.
        probabilities: Whether the scores are probabilities, and not logits.
        scores: The array or columns with the scores, where that is not evident.
        read: The labels' array or column, and how an ambiguous file is meant.
        test_share: The share of the rows that is kept from the fit, for the figures.
        seed: Chooses those rows.
        cost_table: Or fit `posthoc.fit_table_rule` for the costs in this file.
        fee: Or, with `read.expert`, fit `posthoc.fit_deferral_rule` for this price of asking.
        classes: The label that each score is for, in the scores' order, where names do not show it.
        on_message: Told what was taken for the scores, the labels and the classes, and why.

    Raises:
        InputError: Also if the scores are worse than chance, and so surely misread.
    """
    read = read or data.ReadOptions()
    asked = posthoc.asked_goal(
        cost=cost,
        max_risk=max_risk,
        delta=delta,
        cost_column=read.cost_column,
        cost_table=cost_table,
        expert=read.expert,
        fee=fee,
    )
    if asked is None:
        raise InputError(
            "Say when to abstain: give --cost, --max-risk, --cost-column, --cost-table or --expert."
        )
    _checks.Interval(0, 1, "()").check("test_share", test_share)
    _checks.count("seed", seed, least=0)
    rule_path = pathlib.Path(out).expanduser()
    report = rule_path.with_name(f"{rule_path.name.removesuffix('.json')}.html")
    _check_out(rule_path, report)

    file = data.load_scores(source, scores=scores, options=read, classes=classes)
    if read.cost_column is not None and file.costs is None:
        raise InputError(f"{source} has no column {read.cost_column!r}. Check --cost-column.")
    form = _scores.form_of(file, probabilities=probabilities)
    logits, labels = posthoc.held_out(_scores.logits_of(file, form), _scores.labels_of(file))
    flag = "given" if probabilities else "not given"
    understood = [
        *file.account,
        f"The scores are read as {form.meaning} (--probabilities is {flag}).",
    ]
    on_message("\n".join(understood))
    doubts = [*_scores.doubts(file, form), *_mismatch(file, logits)]
    # Not stratified: a certificate needs independent draws.
    test, fit = np.split(
        np.random.default_rng(seed).permutation(len(labels)), [round(test_share * len(labels))]
    )
    if not (test.size and fit.size):
        raise InputError(
            f"{len(labels)} rows are too few to fit on some and test on others. Bring more."
        )

    if isinstance(file, data.TopScores) and (cost_table or read.expert):
        raise InputError("--cost-table and --expert need a score for each class, not only the top.")
    experts = file.experts._asdict() if isinstance(file, data.Scores) else {}
    rows = data.Dataset(np.arange(len(labels)), labels, form.outputs, file.costs, **experts)
    task, goal = _tasks.pose(rows, asked)
    fitted_on = _tasks.Outputs(logits[fit], rows.take(fit))
    rule, notes = goal.fit(*fitted_on)
    tested_on = _tasks.Outputs(logits[test], rows.take(test))
    results, sections = _results.evaluate(
        task,
        rule,
        goal,
        tested_on,
        fitted_on,
        name="with the rule",
        notes=[*notes, *doubts],
        examples={"fit": fit.size, "test": test.size},
    )
    # A constant answer is a class, which the ranks of a top score are not.
    truths = data.Dataset(
        test, np.asarray(file.labels)[test], file.class_names, tested_on.data.costs
    )
    parts = fitted_on, tested_on._replace(data=truths) if form.kind == "top" else tested_on
    with posthoc.full_products():
        results["notes"] += _doubts(task, rule, goal, parts, results["test"])
    if form.kind == "top":  # Its columns are ranks, and no classes.
        sections = [section for section in sections if not section.by_class]
    page = _results.report(
        _TITLE + pathlib.PurePath(source).name,
        _tasks.Evaluation(results, sections),
        goal,
        understood,
        {"Rule": {"scores": form.kind, **rule.to_json()}, "Examples": results["examples"]},
    )
    noted = {**form._asdict(), "columns": scores, "read": vars(read)}
    text = posthoc.rule_text(rule, scores=noted, metrics=results)
    _storage.write_files({rule_path: text.encode(), report: page.html})
    return Calibration(rule, results, report)
