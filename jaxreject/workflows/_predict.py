"""From a run or a rule, and a file, to a table of predictions."""

import dataclasses
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxreject import data, posthoc
from jaxreject._errors import InputError
from jaxreject.data._scores import TopScores, load_scores
from jaxreject.data._write import write_table
from jaxreject.decisions import REJECT
from jaxreject.posthoc import _storage
from jaxreject.training._inference import apply_rule
from jaxreject.workflows import _scores
from jaxreject.workflows._config import Path
from jaxreject.workflows._load import Run, load

Columns = dict[str, Any]


def _overridden(stored: data.ReadOptions, given: data.ReadOptions | None) -> data.ReadOptions:
    return (
        dataclasses.replace(stored, **{k: v for k, v in vars(given).items() if v})
        if given
        else stored
    )


def _decided(rule: Any, logits: Any, row_costs: Any, cost: Any, best_names: Any) -> Columns:
    if (
        cost is None
        and row_costs is None
        and isinstance(rule, posthoc.CostRule)
        and rule.cost is None
    ):
        raise InputError(
            "This model needs each row's cost. Add the cost column to the file, or give --cost."
        )
    rejected = apply_rule(rule, logits, row_costs=row_costs, cost=cost) == REJECT
    decisions = [None if no else name for no, name in zip(rejected, best_names, strict=True)]
    return {
        "decision": decisions,
        "rejected": rejected,
        "confidence": np.asarray(rule.confidence(logits)),
    }


def _best_names(rule: posthoc.Rule, logits: Any, names: Sequence[str]) -> list[str]:
    return [names[index] for index in np.asarray(rule.best_class(logits))]


def _with_gaps(columns: Columns, skipped: Mapping[int, str], size: int) -> Columns:
    """Gives each skipped picture its row back, empty but for the reason."""
    rows, full = np.delete(np.arange(size), list(skipped)), {}
    for name, values in columns.items():
        full[name] = np.full(size, None)
        full[name][rows] = list(values)
    return full | {"skipped": [skipped.get(row) for row in range(size)]}


def _by_run(
    run: Run, source: Path, cost: Any, keep: Sequence[str], read: Any
) -> tuple[Columns, Columns]:
    options, skip = _overridden(run.config.read, read), bool(read and read.skip_unreadable)
    file = data.load_inputs(source, run.encoder, options=options, keep=keep, skip_unreadable=skip)
    logits = run._logits(file.inputs)
    if isinstance(run.rule, posthoc.ProbabilityRule):
        probabilities = apply_rule(run.rule, logits, cost=cost)
        columns = dict(zip(run.class_names, probabilities.T, strict=True))
    else:
        names = _best_names(run.rule, logits, run.class_names)
        columns = _decided(run.rule, logits, file.costs, cost, names)
    if file.skipped:
        columns = _with_gaps(columns, file.skipped, len(logits) + len(file.skipped))
    return file.kept, columns


def _by_rule(
    path: pathlib.Path,
    source: Path,
    cost: Any,
    keep: Sequence[str],
    read: Any,
    scores: Sequence[str],
) -> tuple[Columns, Columns]:
    rule, record = _storage.read(path)
    if not isinstance(rule, posthoc.Rule):
        raise InputError(
            f"{path} is a multi-label rule. Give its run folder, or apply it in Python."
        )
    noted = record.get("scores", {})
    options = _overridden(data.ReadOptions(**noted.get("read", {})), read)
    columns = scores or noted.get("columns", ())
    file = load_scores(source, scores=columns, keep=keep, need_labels=False, options=options)
    # A rule that was saved from Python has no note of its scores, and reads logits.
    form = _scores.Form(
        noted.get("kind", "logits"), tuple(noted.get("class_names", file.class_names))
    )
    logits = _scores.logits_of(file, form)
    if isinstance(file, TopScores):
        names = [file.class_names[index] for index in file.predicted]
    else:
        names = _best_names(rule, logits, form.class_names)
    return file.kept, _decided(rule, logits, file.costs, cost, names)


def predict(
    model: Run | Path,
    source: Path,
    out: Path | None = None,
    *,
    cost: float | None = None,
    keep: Sequence[str] = (),
    scores: Sequence[str] = (),
    read: data.ReadOptions | None = None,
) -> Columns:
    """One row of predictions for each row of `source`, in order. It needs no labels.

    Args:
        model: A run or its folder; or a rule's file, and then `source` holds scores.
        source: Its columns are matched by name. Of a named data set, the test split is read. For a
            model of pictures it may be one picture, or any folder of them.
        out: A CSV file to write the columns to.
        cost: Moves a `ce`, `gce` or `defer` model, or a cost rule, to another cost.
        keep: Columns to copy in front, such as identifiers.
        scores: For a rule, the array or columns with the scores, if they have other names here.
        read: What differs from the options of training or calibration.

    Returns:
        The columns by name: `decision` (a class name, or None), `rejected` and `confidence`. For a
        multi-label model, each label's probability. Pictures have their path in front.
    """
    path = model.path if isinstance(model, Run) else pathlib.Path(model).expanduser()
    target = None if out is None else pathlib.Path(out).expanduser()
    if target is not None and target.exists():
        given = [pathlib.Path(source).expanduser(), path, *path.glob("*.json")]
        if any(other.exists() and target.samefile(other) for other in given):
            raise InputError(f"{target} is one of this command's inputs. Choose another --out.")
    if path.is_file():
        kept, columns = _by_rule(path, source, cost, keep, read, scores)
    elif scores:
        raise InputError("--scores is for a rule's file, and this is a run. Leave it out.")
    else:
        kept, columns = _by_run(
            model if isinstance(model, Run) else load(path), source, cost, keep, read
        )
    # A true label that is kept beside its prediction must not replace it.
    columns = {f"{k} (input)" if k in columns else k: v for k, v in kept.items()} | columns
    if target is not None:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_table(target, columns)
    return columns
