"""From a run or a rule, and a file, to a table of predictions."""

import dataclasses
import os
import pathlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject import _storage, _tasks, data, posthoc
from jaxreject._errors import InputError
from jaxreject._storage import Path
from jaxreject._tasks import Columns
from jaxreject.workflows import _csv, _scores
from jaxreject.workflows._load import Run, load, rows_after, warn_of_changes

_WHY = "input_warning"
_OUR_REASON = re.compile(r"|no input has a value|.* far outside the training data's .*", re.DOTALL)


class _Request(NamedTuple):
    source: Any
    cost: float | None
    keep: Sequence[str]
    read: data.ReadOptions | None
    on_message: Callable[[str], None]

    @property
    def encoding(self) -> str | None:
        return self.read.encoding if self.read else None

    def tell(self, account: Sequence[str], doubts: Sequence[str]) -> None:
        if lines := [*account, *(f"Warning: {doubt}" for doubt in doubts)]:
            self.on_message("\n".join(lines))


class _Answers(NamedTuple):
    """`kept` is the source's, `columns` are the `task`'s, and `remarks` say why a row has none."""

    task: _tasks.Task
    kept: Columns
    columns: Columns
    remarks: Columns
    empty: Sequence[int]

    def table(self) -> Columns:
        """All side by side, with each empty row back in its place."""
        kept, columns, remarks = self.kept, self.columns, self.remarks
        if self.empty:
            size = len(next(iter(columns.values())))
            rows = np.insert(np.arange(size), rows_after(self.empty), -1)
            kept = {name: [v[row] if row >= 0 else "" for row in rows] for name, v in kept.items()}
            remarks = {
                n: [v[row] if row >= 0 else None for row in rows] for n, v in remarks.items()
            }
            columns = self.task.unanswered({n: _at(v, rows) for n, v in columns.items()}, rows < 0)
        # A true label that is kept beside its prediction must not replace it.
        own = columns | remarks
        return {f"{k} (input)" if k in own else k: v for k, v in kept.items()} | own


def _at(values: Any, rows: NDArray[Any]) -> Any:
    return [values[row] for row in rows] if isinstance(values, list) else values[rows]


def _overridden(stored: data.ReadOptions, given: data.ReadOptions | None) -> data.ReadOptions:
    return (
        dataclasses.replace(stored, **{k: v for k, v in vars(given).items() if v})
        if given
        else stored
    )


def _with_gaps(columns: Columns, skipped: Mapping[int, str], size: int) -> Columns:
    """Gives each skipped picture its row back, empty."""
    rows, full = np.delete(np.arange(size), list(skipped)), {}
    for name, values in columns.items():
        full[name] = np.full(size, None)
        full[name][rows] = list(values)
    return full


def _by_run(run: Run, request: _Request, answer_outside: bool) -> _Answers:
    read = request.read
    options, skip = _overridden(run.config.read, read), bool(read and read.skip_unreadable)
    wanted = data.Wanted(run.encoder, options, request.keep, skip)
    new = data.load_new_rows(request.source, wanted, request.encoding)
    request.tell(new.account, new.notes)
    logits, task = run._logits(new.inputs), _tasks.TASKS[run.metrics["task"]]
    columns = task.columns(
        posthoc.as_rule(run.rule),
        logits,
        run.class_names,
        results=run.metrics,
        row_costs=new.costs,
        cost=request.cost,
    )
    warn_of_changes(new, answer_outside, "--answer-outside")
    size, remarks = len(logits) + len(new.skipped), {}
    if new.outside and not answer_outside:
        columns = task.unanswered(columns, np.isin(np.arange(size), list(new.outside)))
    if new.skipped:
        columns = _with_gaps(columns, new.skipped, size)
    for name, reasons in ((_WHY, new.outside), ("skipped", new.skipped)):
        if reasons:
            remarks[name] = [reasons.get(row) for row in range(size)]
    return _Answers(task, new.kept, columns, remarks, new.empty)


def _noted(stored: posthoc.RuleFile) -> tuple[_scores.Form, data.ReadOptions, Sequence[str]]:
    """How `calibrate` read its scores, and their columns if those were named."""
    try:
        noted = stored.record.get("scores", {})
        options = data.ReadOptions(**noted.get("read", {}))
        return _scores.Form.from_json(noted), options, noted.get("columns", ())
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"The note on scores in {stored.path} is damaged ({error}). Restore it, or calibrate "
            "again."
        ) from None


def _joined(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], list):
        return [value for piece in pieces for value in piece]
    return np.concatenate(pieces)


def _by_rule(path: pathlib.Path, request: _Request, scores: Sequence[str]) -> _Answers:
    stored = posthoc.RuleFile.read(path)
    rule, (form, options, named) = stored.rule(), _noted(stored)
    if rule.gives_probabilities:
        raise InputError(
            f"{path} is a multi-label rule. Give its run folder, or apply it in Python."
        )
    if not isinstance(request.source, str | os.PathLike):
        raise InputError("For scores in memory, call `posthoc.load_rule(path)` on their logits.")
    file = data.load_scores(
        request.source,
        scores=scores or named,
        keep=request.keep,
        need_labels=False,
        options=_overridden(options, request.read),
        encoding=request.encoding,
        one_score=form.has_one_score,
    )
    form, task = (
        form._replace(class_names=form.class_names or file.class_names),
        _tasks.of_rule(rule),
    )
    pieces = [
        task.columns(
            rule,
            _scores.logits_of(file, form, rows),
            form.outputs,
            results=stored.record.get("metrics", {}),
            row_costs=None if file.costs is None else file.costs[rows],
            cost=request.cost,
        )
        for rows in _scores.pieces(file, form)
    ]
    account = [*file.account, f"As the rule has it, the scores are read as {form.meaning}."]
    request.tell(account, list(_scores.doubts(file, form)))
    decided = {name: _joined([piece[name] for piece in pieces]) for name in pieces[0]}
    if isinstance(file, data.TopScores):  # The rule sees ranks, and each row names its own first.
        best = (file.class_names[index] for index in file.predicted)
        decided["decision"] = [
            None if no else name for no, name in zip(decided["rejected"], best, strict=True)
        ]
    return _Answers(task, file.kept, decided, {}, file.empty)


def _check_out(target: pathlib.Path, inputs: Sequence[Any], names: Sequence[str]) -> None:
    given = (
        pathlib.Path(path).expanduser() for path in inputs if isinstance(path, str | os.PathLike)
    )
    if target.exists() and any(other.exists() and target.samefile(other) for other in given):
        raise InputError(f"{target} is one of this command's inputs. Choose another --out.")

    def wrote(path: pathlib.Path) -> bool:
        header, *rows = _csv.first_rows(path)
        if header[1:][-1:] == ["skipped"]:
            header, rows = header[:-1], [row[:-1] for row in rows if not row[-1]]
        if header[1:][-1:] == [_WHY] and all(_OUR_REASON.fullmatch(row[-1]) for row in rows):
            if any(row[-1] for row in rows):
                return True
            header, rows = header[:-1], [row[:-1] for row in rows]
        rows = list(filter(any, rows))  # Those that were empty in the source.
        spelled = _csv.cells(names)
        return any(task.wrote(header, rows, spelled) for task in _tasks.TASKS.values())

    _storage.check_replaceable(target, writer="predict", wrote=wrote)


def predict(
    model: Run | Path,
    source: Path | Any,
    out: Path | None = None,
    *,
    cost: float | None = None,
    keep: Sequence[str] = (),
    scores: Sequence[str] = (),
    read: data.ReadOptions | None = None,
    answer_outside: bool = False,
    on_message: Callable[[str], None] = lambda _: None,
) -> Columns:
    """One row of predictions for each row of `source`, in order. It needs no labels.

    Args:
        model: A run or its folder; or a rule's file, and then `source` holds scores.
        source: Its columns are matched by name. Of a named data set, the test split is read. For a
            model of pictures it may be one picture, or any folder of them. A run also takes a
            DataFrame, or an array with the training table's input columns in order.
        out: A CSV file to write the columns to. It replaces only an earlier one of predictions.
        cost: Moves a `ce`, `gce` or `defer` model, or a cost rule, to another cost.
        keep: Columns to copy in front, such as identifiers.
        scores: For a rule, the array or columns with the scores, if they have other names here.
        read: What differs from the options of training or calibration.
        answer_outside: Also answer the rows that lie far outside the training data.
        on_message: Told how `source` was read.

    Returns:
        The columns by name: `decision` (a class name, or None), `rejected` and `confidence`. For a
        multi-label model, each label's probability. Pictures have their path in front. If rows lie
        far outside the training data, a last column `input_warning` says why.

    Warns:
        UserWarning: Of such rows, and of each column that has moved, is empty or no longer matches.
    """
    path = model.path if isinstance(model, Run) else pathlib.Path(model).expanduser()
    target = None if out is None else pathlib.Path(out).expanduser()
    if scores and not path.is_file():
        raise InputError("--scores is for a rule's file, and this is a run. Leave it out.")
    run = model if isinstance(model, Run) else None if path.is_file() else load(path)
    if target is not None:
        _check_out(target, [source, path, *path.glob("*.json")], run.class_names if run else ())
    request = _Request(source, cost, keep, read, on_message)
    with posthoc.full_products():
        answers = _by_run(run, request, answer_outside) if run else _by_rule(path, request, scores)
    columns = answers.table()
    if target is not None:
        _csv.write_table(target, columns)
    return columns
