"""Parquet files, through Arrow. Values go through their exact text, so they read as a CSV's do."""

import json
import pathlib
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from jaxreject._errors import InputError
from jaxreject.data import _files, _limits
from jaxreject.data._grid import Grid, check_unique
from jaxreject.data._names import Names
from jaxreject.data._options import ReadOptions


class _ParquetGrid(Grid):
    def verbatim(self, name: str) -> Any:
        # On demand, so that a column that is left out may be of any type.
        column = super().verbatim(name).combine_chunks()
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            lists = [[str(item) for item in items or ()] for items in column.to_pylist()]
            return pa.array([json.dumps(items, ensure_ascii=False) for items in lists])
        try:
            return column.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            raise InputError(
                f"{self.path}: column {name!r} holds {column.type}, which is neither numbers nor "
                "text. Leave it out with --ignore."
            ) from None


def read(path: pathlib.Path, options: ReadOptions) -> Grid:
    try:
        with parquet.ParquetFile(path) as file:
            about = file.metadata
            _limits.COLUMNS.check(path, about.num_columns)
            # As text a cell takes four bytes at least, however well it was packed.
            packed = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
            _limits.BYTES.check(path, max(packed, 4 * about.num_rows * about.num_columns))
            table = file.read()
    except (OSError, pa.ArrowException) as error:
        raise _files.damaged(path, error) from None
    check_unique(path, table.column_names)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns.pop("__index_level_0__", None)  # pandas' row numbers.
    grid = _ParquetGrid(path, columns, range(1, len(table) + 1), "row")
    names = Names(columns, path)
    handled = names.select([*options.label, *options.ignore, *options.text, *options.categorical])
    for name, column in columns.items():
        if pa.types.is_dictionary(column.type) and name not in handled:
            grid.kinds[name] = "category"
    return grid
