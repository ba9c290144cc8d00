"""From a run or a rule, and a file, to a table of predictions."""

import dataclasses
import pathlib
from collections.abc import Mapping, Sequence

import numpy as np

from jaxreject import _storage, _tasks, data, posthoc
from jaxreject._errors import InputError
from jaxreject._storage import Path
from jaxreject._tasks import Columns
from jaxreject.workflows import _csv, _scores
from jaxreject.workflows._load import Run, load


def _overridden(stored: data.ReadOptions, given: data.ReadOptions | None) -> data.ReadOptions:
    return (
        dataclasses.replace(stored, **{k: v for k, v in vars(given).items() if v})
        if given
        else stored
    )


def _with_gaps(columns: Columns, skipped: Mapping[int, str], size: int) -> Columns:
    """Gives each skipped picture its row back, empty but for the reason."""
    rows, full = np.delete(np.arange(size), list(skipped)), {}
    for name, values in columns.items():
        full[name] = np.full(size, None)
        full[name][rows] = list(values)
    return full | {"skipped": [skipped.get(row) for row in range(size)]}


def _by_run(
    run: Run, source: Path, cost: float | None, keep: Sequence[str], read: data.ReadOptions | None
) -> tuple[Columns, Columns]:
    options, skip = _overridden(run.config.read, read), bool(read and read.skip_unreadable)
    file = data.load_inputs(
        source,
        run.encoder,
        options=options,
        keep=keep,
        skip_unreadable=skip,
        encoding=read.encoding if read else None,
    )
    logits, task, rule = run._logits(file.inputs), _tasks.TASKS[run.metrics["task"]], run.rule
    columns = task.columns(
        posthoc.as_rule(rule),
        logits,
        run.class_names,
        results=run.metrics,
        row_costs=file.costs,
        cost=cost,
    )
    if file.skipped:
        columns = _with_gaps(columns, file.skipped, len(logits) + len(file.skipped))
    return file.kept, columns


def _by_rule(
    path: pathlib.Path,
    source: Path,
    cost: float | None,
    keep: Sequence[str],
    read: data.ReadOptions | None,
    scores: Sequence[str],
) -> tuple[Columns, Columns]:
    stored = posthoc.RuleFile.read(path)
    rule = stored.rule()
    if rule.gives_probabilities:
        raise InputError(
            f"{path} is a multi-label rule. Give its run folder, or apply it in Python."
        )
    noted = stored.record.get("scores", {})
    options = _overridden(data.ReadOptions(**noted.get("read", {})), read)
    columns = scores or noted.get("columns", ())
    file = data.load_scores(
        source,
        scores=columns,
        keep=keep,
        need_labels=False,
        options=options,
        encoding=read.encoding if read else None,
    )
    # A rule that was saved from Python has no note of its scores, and reads logits.
    form = _scores.Form(
        noted.get("kind", "logits"), tuple(noted.get("class_names", file.class_names))
    )
    logits = _scores.logits_of(file, form)
    names = (
        [str(rank) for rank in range(logits.shape[1])] if form.kind == "top" else form.class_names
    )
    decided = _tasks.of_rule(rule).columns(
        rule,
        logits,
        names,
        results=stored.record.get("metrics", {}),
        row_costs=file.costs,
        cost=cost,
    )
    if isinstance(file, data.TopScores):  # The rule sees ranks, and each row names its own first.
        best = (file.class_names[index] for index in file.predicted)
        decided["decision"] = [
            None if no else name for no, name in zip(decided["rejected"], best, strict=True)
        ]
    return file.kept, decided


def _check_out(target: pathlib.Path, inputs: Sequence[Path], names: Sequence[str]) -> None:
    given = (pathlib.Path(path).expanduser() for path in inputs)
    if target.exists() and any(other.exists() and target.samefile(other) for other in given):
        raise InputError(f"{target} is one of this command's inputs. Choose another --out.")

    def wrote(path: pathlib.Path) -> bool:
        header, *rows = _csv.first_rows(path)
        if header[1:][-1:] == ["skipped"]:
            header, rows = header[:-1], [row[:-1] for row in rows if not row[-1]]
        spelled = _csv.cells(names)
        return any(task.wrote(header, rows, spelled) for task in _tasks.TASKS.values())

    _storage.check_replaceable(target, writer="predict", wrote=wrote)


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
        out: A CSV file to write the columns to. It replaces only an earlier one of predictions.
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
    if scores and not path.is_file():
        raise InputError("--scores is for a rule's file, and this is a run. Leave it out.")
    run = model if isinstance(model, Run) else None if path.is_file() else load(path)
    if target is not None:
        _check_out(target, [source, path, *path.glob("*.json")], run.class_names if run else ())
    with posthoc.full_products():
        if run is None:
            kept, columns = _by_rule(path, source, cost, keep, read, scores)
        else:
            kept, columns = _by_run(run, source, cost, keep, read)
    # A true label that is kept beside its prediction must not replace it.
    columns = {f"{k} (input)" if k in columns else k: v for k, v in kept.items()} | columns
    if target is not None:
        _csv.write_table(target, columns)
    return columns
