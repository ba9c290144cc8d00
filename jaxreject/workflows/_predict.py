"""From a run or a rule, and a file, to a table of predictions and its CSV file."""

import csv
import io
import os
import pathlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject import _storage, data, posthoc
from jaxreject._errors import Option, input_error
from jaxreject._storage import Path
from jaxreject.decisions import REJECT
from jaxreject.workflows import _scores
from jaxreject.workflows._load import Run, load, rows_after, warn_of_changes

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# What makes a spreadsheet evaluate a cell, with the full-width forms that some locales accept.
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]")
_ROWS_AT_ONCE = 1024

Columns = dict[str, Any]

_GUESS = "best_guess"
# A rule that was saved from Python has no names for its actions that are no class.
_NUMBERED = {"table": "action {}", "deferral": "expert {}"}
_LABEL_LISTS = {"decision": 1, "undecided": REJECT}


def _cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    text = "" if value is None or value != value else str(value)
    if isinstance(value, float | np.floating) or _NUMBER.fullmatch(text):
        return text
    return f"'{text}" if _FORMULA.match(text) else text


def csv_cells(values: Any) -> list[str]:
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return np.where(np.isnan(values), "", values.astype(str)).tolist()
    return [_cell(value) for value in values]


def csv_bytes(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO(newline="")
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def write_table(path: pathlib.Path, columns: Columns) -> None:
    """Writes columns of equal length as UTF-8 CSV. The file appears whole or not at all.

    Text that a spreadsheet would run as a formula gets an apostrophe before it, in the header too.
    Numbers stay numbers, booleans are `true` and `false`, and None or NaN is an empty cell.
    """
    size = len(next(iter(columns.values())))

    def pieces() -> Iterator[bytes]:
        yield csv_bytes([csv_cells(columns)])
        for start in range(0, size, _ROWS_AT_ONCE):
            piece = (csv_cells(array[start : start + _ROWS_AT_ONCE]) for array in columns.values())
            yield csv_bytes(zip(*piece, strict=True))

    _storage.write_outputs({path: pieces()}, "predict")


def names_where(marked: NDArray[Any], names: Sequence[str]) -> list[str]:
    """For each row of booleans, the names that it marks. One like `a; b` is quoted as in CSV."""
    spelled = [
        '"' + name.replace('"', '""') + '"' if "; " in name or name.startswith('"') else name
        for name in names
    ]
    return ["; ".join(spelled[k] for k in np.flatnonzero(row).tolist()) for row in marked]


def _label_probabilities(rule: posthoc.Rule, logits: NDArray[Any]) -> NDArray[Any] | None:
    """A user's own rule may have them only among its readings, or not at all."""
    if hasattr(rule, "probabilities"):
        return posthoc.call_methods(rule, logits, "probabilities")[0]
    return next(map(np.asarray, reversed(rule.readings(logits).values())), None)


class _Predictor(NamedTuple):
    """A rule with its `task`, its classes' `names` and its stored `metrics`; and what is asked."""

    rule: posthoc.Rule
    task: str
    names: Sequence[str]
    metrics: Mapping[str, Any]
    cost: float | None
    best_guess: bool
    class_probabilities: bool

    def columns(self, logits: NDArray[Any], row_costs: NDArray[Any] | None) -> Columns:
        """`cost` moves the rule, and comes before the rows' own."""
        others = () if self.task in ("labels", "sets") else ("confidence",)
        if self.cost is None and row_costs is None:
            output, *confidence = posthoc.call_methods(self.rule, logits, "__call__", *others)
        else:
            output = posthoc.apply_rule(self.rule, logits, row_costs=row_costs, cost=self.cost)
            confidence = posthoc.call_methods(self.rule, logits, *others)
        if self.task == "labels":
            columns = self._of_labels(output, logits)
        elif self.task == "sets":
            columns = {"set": names_where(output, self.names), "set_size": output.sum(axis=1)}
        else:
            columns = self._of_decisions(output) | {"confidence": confidence[0]}
        if self.best_guess:
            if _GUESS in columns:
                template = "A label is called {name!r} too. Leave out {option.best_guess}."
                raise input_error(template, name=_GUESS)
            columns[_GUESS] = self._best_guess(logits)
        if self.class_probabilities and self.task != "labels":
            columns |= self._class_probabilities(logits)
        return columns

    def _of_decisions(self, output: NDArray[Any]) -> Columns:
        names = self.names
        if self.task == "classes":
            named = [None if index == REJECT else names[index] for index in output.tolist()]
            return {"decision": named, "rejected": output == REJECT}
        numbered = map(_NUMBERED[self.task].format, range(output.max() + 1 - len(names)))
        known = self.metrics.get("actions") or [*names, *numbered]
        actions, num_answers = output % len(known), self.metrics.get("num_answers", len(names))
        passed_on = (actions >= num_answers) & (num_answers > 0)
        return {"decision": [known[a] for a in actions.tolist()], "rejected": passed_on}

    def _of_labels(self, output: NDArray[Any], logits: NDArray[Any]) -> Columns:
        rule, names = self.rule, self.names
        if self.cost is None and rule.own_cost is None and not rule.gives_sets:
            return dict(zip(names, output.T, strict=True))
        titles = [f"{name} (label)" if name in _LABEL_LISTS else name for name in names]
        chances = _label_probabilities(rule, logits)
        columns = {} if chances is None else dict(zip(titles, chances.T, strict=True))
        return columns | {name: names_where(output == v, names) for name, v in _LABEL_LISTS.items()}

    def _best_guess(self, logits: NDArray[Any]) -> list[str]:
        """What the model would answer if it could not abstain."""
        if self.task == "labels":
            chances = _label_probabilities(self.rule, logits)
            likely = np.asarray(self.rule(logits) if chances is None else chances) > 0.5
            return names_where(likely, self.names)
        (best,) = posthoc.call_methods(self.rule, logits, "best_class")
        return [self.names[index] for index in best.tolist()]

    def _class_probabilities(self, logits: NDArray[Any]) -> Columns:
        if not hasattr(self.rule, "probabilities"):
            raise input_error(
                "This model's rule gives no class probabilities: those of `ce`, and of "
                "`calibrate` without experts, do. Leave out {option.class_probabilities}."
            )
        (chances,) = posthoc.call_methods(self.rule, logits, "probabilities")
        return {f"probability_{name}": p for name, p in zip(self.names, chances.T, strict=True)}

    def unanswered(self, columns: Columns, rows: NDArray[Any]) -> Columns:
        """The columns with no answer where `rows` is true."""
        blank = {name: _blanked(values, rows) for name, values in columns.items()}
        if self.task not in ("labels", "sets"):
            blank["rejected"] = _blanked(columns["rejected"], rows, True)
        return blank

    def table(
        self, kept: Columns, columns: Columns, remarks: Columns, empty: Sequence[int]
    ) -> Columns:
        """The source's `kept` columns, ours, and the `remarks` on why a row has no answer; with
        each `empty` row back in its place."""
        if empty:
            size = len(next(iter(columns.values())))
            rows = np.insert(np.arange(size), rows_after(empty), -1)
            kept = {name: _blanked(_at(v, rows), rows < 0, "") for name, v in kept.items()}
            remarks = {name: _blanked(_at(v, rows), rows < 0) for name, v in remarks.items()}
            columns = self.unanswered({n: _at(v, rows) for n, v in columns.items()}, rows < 0)
        # A true label that is kept beside its prediction must not replace it.
        own = columns | remarks
        return {f"{k} (input)" if k in own else k: v for k, v in kept.items()} | own


def _blanked(values: Any, rows: NDArray[Any], filler: Any = None) -> Any:
    """A column with `filler` at these `rows`. Among floats, NaN stands for None."""
    if isinstance(values, list):
        return [filler if blank else value for value, blank in zip(values, rows, strict=True)]
    return np.where(rows, np.nan if values.dtype.kind == "f" else filler, values)


def _at(values: Any, rows: NDArray[Any]) -> Any:
    return [values[row] for row in rows] if isinstance(values, list) else values[rows]


def _with_gaps(columns: Columns, skipped: Mapping[int, str], size: int) -> Columns:
    """Gives each skipped picture its row back, empty."""
    rows, full = np.delete(np.arange(size), list(skipped)), {}
    for name, values in columns.items():
        full[name] = np.full(size, None)
        full[name][rows] = list(values)
    return full


def _joined(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], list):
        return [value for piece in pieces for value in piece]
    return np.concatenate(pieces)


def _tell(on_message: Callable[[str], None], account: Sequence[str], doubts: Sequence[str]) -> None:
    if lines := [*account, *(f"Warning: {doubt}" for doubt in doubts)]:
        on_message("\n".join(lines))


def _by_run(
    run: Run,
    predictor: _Predictor,
    new: data.Inputs,
    target: pathlib.Path | None,
    answer_outside: bool,
) -> Columns:
    def has_our_header(path: pathlib.Path) -> bool:
        costs = None if new.costs is None else new.costs[:1]
        first = predictor.columns(run._logits(new.inputs[:1]), costs)
        header = csv_cells(predictor.table(new.kept, first, {}, ()))
        return _storage.begins_with(path, csv_bytes([header]).rstrip())

    if target is not None:  # The model may take hours over all the rows.
        _storage.check_replaceable([target], "predict", may_equal=has_our_header)
    columns = predictor.columns(run._logits(new.inputs), new.costs)
    warn_of_changes(new, answer_outside, f"{Option('answer_outside')}")
    size = new.inputs.shape[0] + len(new.skipped)
    if new.outside and not answer_outside:
        columns = predictor.unanswered(columns, np.isin(np.arange(size), list(new.outside)))
    if new.skipped:
        columns = _with_gaps(columns, new.skipped, size)
    remarks = {
        name: [reasons.get(row) for row in range(size)]
        for name, reasons in (("input_warning", new.outside), ("skipped", new.skipped))
        if reasons
    }
    return predictor.table(new.kept, columns, remarks, new.empty)


def _by_rule(
    predictor: _Predictor, file: data.Scores | data.TopScores, form: _scores.Form
) -> Columns:
    pieces = []
    for rows in _scores.pieces(file, form):
        costs = None if file.costs is None else file.costs[rows]
        pieces.append(predictor.columns(_scores.logits_of(file, form, rows), costs))
    columns = {name: _joined([piece[name] for piece in pieces]) for name in pieces[0]}
    if isinstance(file, data.TopScores):  # The rule sees ranks, and each row names its own first.
        best = [file.class_names[index] for index in file.predicted]
        columns["decision"] = _blanked(best, columns["rejected"])
        if predictor.best_guess:
            columns[_GUESS] = best
    return predictor.table(file.kept, columns, {}, file.empty)


def _check_out(target: pathlib.Path, inputs: Sequence[Any]) -> None:
    given = (
        pathlib.Path(path).expanduser() for path in inputs if isinstance(path, str | os.PathLike)
    )
    if target.exists() and any(other.exists() and target.samefile(other) for other in given):
        template = "{path} is one of this command's inputs. Choose another {option.out}."
        raise input_error(template, path=target)
    _storage.check_replaceable([target], "predict")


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
    best_guess: bool = False,
    class_probabilities: bool = False,
    on_message: Callable[[str], None] = lambda _: None,
) -> Columns:
    """Makes a prediction for each example of `source`, in order. Labels are not needed.

    Args:
        model: A run, a run folder or a rule file. For a rule file, `source` holds scores.
        source: The new data, whose columns are matched by name. For a named data set, the test
            split is used. An image model also accepts one image or any folder of images, and a run
            also accepts a DataFrame, or an array with the input columns in their training order.
        out: A CSV file for the predictions. An earlier file is replaced only if it is unedited.
        cost: A different rejection cost, for a `ce`, `tied`, `gce`, `defer` or multi-label model,
            or for a rule that was fitted for a cost.
        keep: Input columns to copy to the output, such as identifiers.
        scores: For a rule, the names of the score columns or array, if they have changed.
        read: Any reading options that differ from those used for training or calibration.
        answer_outside: Whether to predict on rows that lie far outside the training data.
        best_guess: Whether to add `best_guess`, the most likely class even of a rejected example.
        class_probabilities: Whether to add a column `probability_CLASS` for each class.
        on_message: Called with messages that say how `source` was read.

    Returns:
        The output columns by name. These are `decision` (a class name, or None), `rejected` and
        `confidence`; or `set` and `set_size` for prediction sets; or each label's probability for a
        multi-label model. Images also get their `path`. If any rows lie far outside the training
        data, `input_warning` gives the reason.

    Warns:
        UserWarning: For such rows, and for each column that has shifted, is empty or no longer
            matches the training data.
    """
    path = model.path if isinstance(model, Run) else pathlib.Path(model).expanduser()
    target = None if out is None else pathlib.Path(out).expanduser()
    if scores and not path.is_file():
        template = "{option.scores} is for a rule's file, and this is a run. Leave it out."
        raise input_error(template)
    run = model if isinstance(model, Run) else None if path.is_file() else load(path)
    if target is not None:
        _check_out(target, [source, path, *path.glob("*.json")])
    asked = cost, best_guess, class_probabilities
    with posthoc.highest_matmul_precision():
        if run is not None:
            new = data.load_inputs(
                source,
                run.encoder,
                options=_scores.overridden(run.config.read, read),
                keep=keep,
                skip_unreadable=bool(read and read.skip_unreadable),
                encoding=read.encoding if read else None,
                check_drift=True,
            )
            _tell(on_message, new.account, new.notes)
            predictor = _Predictor(
                run.rule, run.metrics["task"], run.class_names, run.metrics, *asked
            )
            columns = _by_run(run, predictor, new, target, answer_outside)
        else:
            stored = _scores.StoredRule.read(path)
            if class_probabilities and stored.form.kind == "top":
                template = (
                    "This rule sees only the top class. Leave out {option.class_probabilities}."
                )
                raise input_error(template)
            file, form = stored.scores(source, scores, read, keep=keep)
            task = posthoc.task_of_rule(stored.rule)
            predictor = _Predictor(stored.rule, task, form.outputs, stored.metrics, *asked)
            columns = _by_rule(predictor, file, form)
            _tell(on_message, file.account, list(_scores.doubts(file, form)))
    if target is not None:
        write_table(target, columns)
    return columns
