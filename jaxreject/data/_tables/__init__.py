"""From cells of text, whatever their format, to examples. Importing this loads Arrow."""

from jaxreject.data._tables._examples import File, inputs_of, source_of_files
from jaxreject.data._tables._grid import Grid, Row, SparseGrid, check_unique, distinct, transposed
from jaxreject.data._tables._header import Layout, evenness, grid_of, layout_of, sample_of
from jaxreject.data._tables._labels import Labels, read_labels, source_of
from jaxreject.data._tables._later import labelled_of
from jaxreject.data._tables._numbers import EITHER_WAY, NumberReader, readings
from jaxreject.data._tables._split_columns import inferred
from jaxreject.data._tables._split_columns import read as groups_and_times

__all__ = [
    "EITHER_WAY",
    "File",
    "Grid",
    "Labels",
    "Layout",
    "NumberReader",
    "Row",
    "SparseGrid",
    "check_unique",
    "distinct",
    "evenness",
    "grid_of",
    "groups_and_times",
    "inferred",
    "inputs_of",
    "labelled_of",
    "layout_of",
    "read_labels",
    "readings",
    "sample_of",
    "source_of",
    "source_of_files",
    "transposed",
]
