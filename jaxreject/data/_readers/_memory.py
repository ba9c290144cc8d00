"""A table that is in memory. Its values go through their exact text, so they read as a file's."""

import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from jaxreject._errors import InputError
from jaxreject.data._dataset import NewRows
from jaxreject.data._encoding import Encoder, Wanted
from jaxreject.data._names import listing
from jaxreject.data._readers import _parquet
from jaxreject.data._tables import File, inputs_of


def _column(values: Any) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Objects of several types.
        texts = (None if value is None else str(value) for value in values)
        return pa.array([None if text in ("nan", "<NA>") else text for text in texts], pa.string())


def _by_place(rows: Any, encoder: Encoder) -> list[tuple[str, Any]]:
    """An array has the training table's input columns in order: all, or those that are used."""
    used = [record["name"] for record in encoder.columns or ()]
    choices = {len(names): names for names in (used, encoder.table_names or used)}
    array = rows if isinstance(rows, np.ndarray) else np.array(rows, object)
    if array.ndim != 2 or array.shape[1] not in choices:
        raise InputError(
            f"The training data had the {max(choices)} input columns "
            f"{listing(choices[max(choices)])}; got shape {array.shape}. Give an array "
            f"[N, {max(choices)}] of them in that order, a DataFrame or a file."
        )
    return list(zip(choices[array.shape[1]], array.T, strict=True))


def _named_columns(rows: Any, encoder: Encoder) -> list[tuple[str, Any]]:
    if isinstance(rows, Mapping):
        return list(rows.items())
    if fields := getattr(getattr(rows, "dtype", None), "names", None):
        return [(name, rows[name]) for name in fields]
    names = list(getattr(rows, "column_names", getattr(rows, "columns", ())))
    wanted = {record["name"] for record in encoder.columns or ()}
    if names == list(range(len(names))) and not wanted <= set(map(str, names)):
        return _by_place(rows, encoder)
    return list(rows.items()) if hasattr(rows, "iloc") else [(name, rows[name]) for name in names]


def read_inputs(rows: Any, wanted: Wanted) -> NewRows:
    """A DataFrame, a mapping of columns, an array, or a list of rows."""
    place, pairs = pathlib.Path("The table"), _named_columns(rows, wanted.encoder)
    try:
        table = pa.table([_column(values) for _, values in pairs], [str(n) for n, _ in pairs])
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"The table's columns must be sequences of one length: {error}.") from None
    grid = _parquet.grid_of(place, table, wanted.options, first_row=0)
    return inputs_of(File(place, lambda *_: grid), wanted)
