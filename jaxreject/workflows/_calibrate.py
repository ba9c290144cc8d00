"""From a trained model's held-out scores to a rule and its report."""

import pathlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreject import _checks, data, posthoc
from jaxreject._errors import InputError
from jaxreject.data._scores import load_scores
from jaxreject.posthoc import _storage
from jaxreject.posthoc._temperature import held_out
from jaxreject.reports import _page, _sections
from jaxreject.workflows import _evaluation, _scores
from jaxreject.workflows._config import Path, check_goal


class Calibration(NamedTuple):
    """A fitted rule, its figures on the rows that the fit did not see, and its report's path."""

    rule: posthoc.Rule
    metrics: dict[str, Any]
    report: pathlib.Path


def _check_out(rule: pathlib.Path, report: pathlib.Path) -> None:
    """Only an earlier result of `calibrate`, with its report, is replaced."""
    try:
        replaceable = "scores" in _storage.read(rule)[1]
    except InputError:
        replaceable = False
    for path in (rule, report):
        if path.exists() and not replaceable:
            raise InputError(
                f"{path} exists, and `calibrate` did not write it. Choose another --out."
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
    """
    read = read or data.ReadOptions()
    check_goal(cost, max_risk, delta, read)
    if cost is None and max_risk is None and read.cost_column is None:
        raise InputError("Say when to abstain: give --cost, --max-risk or --cost-column.")
    _checks.Interval(0, 1, "()").check("test_share", test_share)
    _checks.count("seed", seed, least=0)
    rule_path = pathlib.Path(out).expanduser()
    report = rule_path.with_name(f"{rule_path.name.removesuffix('.json')}.html")
    _check_out(rule_path, report)

    file: Any = load_scores(source, scores=scores, options=read)
    if read.cost_column is not None and file.costs is None:
        raise InputError(f"{source} has no column {read.cost_column!r}. Check --cost-column.")
    form = _scores.form_of(file, probabilities=probabilities)
    is_top = form.kind == "top"
    labels = (file.labels != file.predicted).astype(int) if is_top else file.labels
    logits, labels = held_out(_scores.logits_of(file, form), labels)
    # Not stratified: a certificate needs independent draws.
    test, fit = np.split(
        np.random.default_rng(seed).permutation(len(labels)), [round(test_share * len(labels))]
    )
    if not (test.size and fit.size):
        raise InputError(
            f"{len(labels)} rows are too few to fit on some and test on others. Bring more."
        )

    goal = _evaluation.Goal(cost)
    notes: list[str] = []
    rule: posthoc.Rule
    if max_risk is not None:
        goal = _evaluation.Goal(None, max_risk, delta)
        rule, notes = _evaluation.certified_rule(logits[fit], labels[fit], goal)
    else:
        rule = posthoc.fit_cost_rule(
            logits[fit], labels[fit], cost=file.costs[fit] if cost is None else cost
        )
    results, sections = _evaluation.rejection(
        rule,
        logits[test],
        labels[test],
        goal=goal,
        row_costs=None if file.costs is None else file.costs[test],
        class_names=None if is_top else form.class_names,
    )
    results.update(name="with the rule", notes=notes, examples={"fit": fit.size, "test": test.size})

    rule_path.parent.mkdir(parents=True, exist_ok=True)
    _storage.write(
        rule,
        rule_path,
        scores={**form._asdict(), "columns": scores, "read": vars(read)},
        metrics=results,
    )
    tables = {"Rule": {"scores": form.kind, **vars(rule)}, "Examples": results["examples"]}
    title = f"A reject option for {pathlib.PurePath(source).name}"
    _page.write_page(
        report, title, [_sections.result(results), *sections, _sections.set_up([], tables)]
    )
    return Calibration(rule, results, report)
