"""The estimator's rows as units, and the splits that `cv` and the goal make of them."""

import contextlib
import dataclasses
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.model_selection import check_cv

from jaxreject import _checks, data, posthoc
from jaxreject._errors import InputError, warn_of_notes

Split = tuple[NDArray[Any], NDArray[Any]]  # The rows to train on, and those that are held out.

FOLDS = 5
_CALLER = 3  # Of `fit`, from a function that it calls.


def is_table(inputs: Any) -> bool:
    """Whether it has named columns, as in pandas, polars and Arrow."""
    return hasattr(inputs, "columns")


def table_of(frame: Any) -> Any:
    """A table's columns, each read as `train` reads a file's."""
    names = list(getattr(frame, "column_names", frame.columns))
    pairs = frame.items() if hasattr(frame, "iloc") else ((name, frame[name]) for name in names)
    columns = {str(name): values for name, values in pairs}
    label = "_" + max(columns, key=len)
    stand_in = {label: np.arange(len(frame)) % 2}
    return data.load_as_is(columns | stand_in, options=data.ReadOptions(label=label)).train.inputs


def _readable(inputs: Any) -> Any:
    """What a wrapped estimator takes, in a form that a `Dataset` has."""
    if is_table(inputs):
        return table_of(inputs)
    if sparse.issparse(inputs):
        return inputs
    array = np.asarray(inputs, None if hasattr(inputs, "dtype") else object)
    with contextlib.suppress(TypeError, ValueError):
        return np.nan_to_num(array.astype(float) if array.dtype.kind in "OSU" else array)
    kinds = {"text": "0"} if array.ndim == 1 else {}
    cells = np.column_stack([array, np.arange(len(array)) % 2])
    options = data.ReadOptions(label=str(cells.shape[1] - 1), **kinds)  # type: ignore[arg-type]
    return data.load_as_is(cells, options=options).train.inputs


def in_units(inputs: Any, rows: data.Dataset, *, wrapped: bool) -> data.Dataset:
    """`rows` with these inputs, and with the groups or times that the inputs show."""
    if not wrapped:
        rows = dataclasses.replace(rows, inputs=table_of(inputs) if is_table(inputs) else inputs)
    else:
        try:
            rows = dataclasses.replace(rows, inputs=_readable(inputs))
        except (TypeError, ValueError):  # The estimator may well read what we cannot.
            return rows
    source = data.with_roles(data.Source(rows))
    warn_of_notes(data.column_warnings(source.train, removable=not wrapped), _CALLER)
    return data.in_units(source).train


def fold_count(cv: Any) -> int | None:
    """None where `cv` states the splits."""
    if cv is None or isinstance(cv, numbers.Integral):
        count = FOLDS if cv is None else int(cv)
        _checks.count("cv", count, least=2)
        return count
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(f"`cv` must be a number of folds, a splitter or splits; got {cv!r:.60}.")
    return None


def stated_splits(
    cv: Any, inputs: Any, rows: data.Dataset, groups: Any, goal: posthoc.Goal
) -> list[Split] | None:
    """Those of `cv`, less the training rows that share a unit with held-out ones."""
    if fold_count(cv) is not None:
        return None
    every = np.arange(len(rows))
    splits = [(every[a], every[b]) for a, b in check_cv(cv).split(inputs, rows.labels, groups)]
    if (units := rows.groups) is not None:
        splits = [(rest[~np.isin(units[rest], units[held])], held) for rest, held in splits]
    if not splits or not all(len(part) for split in splits for part in split):
        raise InputError(
            "`cv` must give splits with rows on both sides, once the groups and copies of the "
            "held-out rows are left out of training. Give a number of folds, or GroupKFold."
        )
    if goal.needs_fresh_rows and groups is None and not hasattr(cv, "split"):
        note = (
            "The guarantee counts each held-out row of the last split as an independent draw. If "
            "the splits keep groups whole, give those to `fit` as `groups`."
        )
        warn_of_notes([note], _CALLER)
    return splits


def splits_for(
    goal: posthoc.Goal, rows: data.Dataset, stated: list[Split] | None, folds: int, seed: int
) -> list[Split]:
    """One for a guarantee, whose model must be the one that is kept, and else all folds."""
    if stated is not None:
        return stated[-1:] if goal.needs_fresh_rows else stated
    count = data.count_units(rows)
    if goal.needs_fresh_rows:
        share = max(goal.validation_share(count), 1 / count)
        held = [data.held_out(rows, share, np.random.default_rng(seed))]
    else:
        folds = max(min(folds, count), 2)
        held = list(data.fold_numbers(rows, folds, seed) == np.arange(folds)[:, None])
    return [(np.flatnonzero(~each), np.flatnonzero(each)) for each in held]


def as_folds(splits: list[Split], rows: data.Dataset) -> NDArray[Any] | None:
    """Each row's fold, if the splits hold out each row once. A unit follows one of its rows."""
    held = np.concatenate([held for _, held in splits])
    if len(splits) < 2 or not np.array_equal(np.sort(held), np.arange(len(rows))):
        return None
    folds = np.repeat(np.arange(len(splits)), [len(held) for _, held in splits])[np.argsort(held)]
    if rows.groups is None:
        return folds
    _, first, units = np.unique(rows.groups, return_index=True, return_inverse=True)
    return folds[first][units]
