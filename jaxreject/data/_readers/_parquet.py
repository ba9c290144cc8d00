"""Parquet files, through Arrow. Values go through their exact text, so they read as a CSV's do."""

import json
import pathlib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from jaxreject._errors import InputError
from jaxreject.data import _files, _limits
from jaxreject.data._names import LABEL_NAMES, Names
from jaxreject.data._options import ReadOptions
from jaxreject.data._tables import Grid, check_unique

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class _ParquetGrid(Grid):
    def verbatim(self, name: str) -> Any:
        # On demand, so that a column that is left out may be of any type.
        column = super().verbatim(name)
        if isinstance(column.type, _LISTS):
            lists = [[str(item) for item in items or ()] for items in column.to_pylist()]
            return pa.array([json.dumps(items, ensure_ascii=False) for items in lists])
        try:
            if pa.types.is_floating(column.type):
                column = column.cast(pa.float32()) if column.type == pa.float16() else column
                column = pc.if_else(pc.is_nan(column), None, column)
            return column.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            raise InputError(
                f"{self.path}: column {name!r} holds {column.type}, which is neither numbers nor "
                "text. Leave it out with --ignore."
            ) from None


def _spread(path: pathlib.Path, name: str, column: Any) -> dict[str, Any]:
    """A column of vectors, such as embeddings or logits, as one column for each entry."""
    if not isinstance(column.type, _LISTS) or not pa.types.is_floating(column.type.value_type):
        return {name: column}
    lengths = pc.list_value_length(column).drop_null().unique().to_pylist()
    if len(lengths) != 1:
        raise InputError(
            f"{path}: the lists in column {name!r} differ in length. Leave it out with --ignore."
        )
    _limits.COLUMNS.check(path, lengths[0])
    return {f"{name}[{i}]": pc.list_element(column, i) for i in range(lengths[0])}


def read(path: pathlib.Path, options: ReadOptions, expected: Sequence[str]) -> Grid:
    try:
        with parquet.ParquetFile(path) as file:
            about = file.metadata
            _limits.COLUMNS.check(path, about.num_columns)
            # As text a cell takes four bytes at least, however well it was packed.
            packed = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
            _limits.BYTES.check(path, max(packed, 4 * about.num_rows * about.num_columns))
            table = file.read()
            table.validate(full=True)
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise _files.damaged(path, error) from None
    grid = grid_of(path, table, options, first_row=1)
    grid.read_as("Parquet")
    return grid


def _categoricals(table: Any) -> set[str]:
    """Parquet keeps a pandas categorical of numbers as plain numbers, with a remark."""
    try:
        remarks = table.schema.pandas_metadata["columns"]
        return {each["field_name"] for each in remarks if each["pandas_type"] == "categorical"}
    except (KeyError, TypeError, ValueError):
        return set()


def grid_of(path: pathlib.Path, table: Any, options: ReadOptions, *, first_row: int) -> Grid:
    """The cells of an Arrow table."""
    check_unique(path, table.column_names, options.ignore)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns.pop("__index_level_0__", None)  # pandas' row numbers.
    whole = Names(columns, path).select([*(options.label or LABEL_NAMES), *options.ignore])
    flat: dict[str, Any] = {}
    for name, column in columns.items():
        flat |= {name: column} if name in whole else _spread(path, name, column)
    grid = _ParquetGrid(path, flat, range(first_row, first_row + len(table)), "row")
    numeric = (pa.types.is_floating, pa.types.is_decimal)
    grid.typed = {
        name for name, column in flat.items() if any(is_a(column.type) for is_a in numeric)
    }
    grid.coded = {name for name, column in flat.items() if pa.types.is_dictionary(column.type)}
    grid.coded |= _categoricals(table)
    return grid
