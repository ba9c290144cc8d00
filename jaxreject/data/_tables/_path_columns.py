"""A table's column of paths to pictures."""

import pathlib
from collections.abc import Sequence

from jaxreject._errors import InputError
from jaxreject.data import _images
from jaxreject.data._names import listing
from jaxreject.data._options import ReadOptions
from jaxreject.data._tables._grid import Grid, SparseGrid

_CELLS_TRIED = 100


def _path(cell: str) -> str:
    path = cell.replace("\\", "/")
    return str(pathlib.Path.home() / path[2:]) if path.startswith("~/") else path


def _first_paths(grid: Grid, name: str) -> list[str]:
    cells = grid.verbatim(name)[:_CELLS_TRIED].to_pylist()
    return [_path(cell.strip()) for cell in cells if cell.strip()]


def _root(grid: Grid, name: str) -> pathlib.Path | None:
    """The folder that the paths start from: the table's own, or else the working one."""
    return _images.first_root([grid.path.parent, pathlib.Path()], _first_paths(grid, name))


def _candidates(grid: Grid, names: Sequence[str]) -> list[str]:
    """The columns whose cells mostly end like a picture's file name."""
    if isinstance(grid, SparseGrid):
        return []
    texts = (name for name in names if name not in grid.typed and grid.kinds.get(name) != "number")
    samples = ((name, _first_paths(grid, name)) for name in texts)
    return [name for name, s in samples if 2 * sum(map(_images.is_picture_name, s)) > len(s)]


def _only_one(grid: Grid, found: Sequence[str]) -> str:
    if len(found) != 1:
        raise InputError(
            f"Name the column of {grid.path} that has the pictures' paths with --image-column. "
            f"It has {listing(found or grid.names.all)}."
        )
    return found[0]


def to_learn_from(grid: Grid, inputs: Sequence[str], options: ReadOptions) -> str | None:
    """The column of pictures, or None if the table's own columns are the inputs."""
    if options.image_column:
        return grid.names.one(options.image_column, "--image-column")
    forced = grid.names.select([*options.text, *options.categorical, *options.numeric])
    found = _candidates(grid, [name for name in inputs if name not in forced])
    # Beside other inputs, the names of files that are not here only identify the rows.
    present = [name for name in found if len(inputs) == 1 or _root(grid, name)]
    if not (present or options.image_size or options.skip_unreadable):
        if found:
            grid.notes.append(
                f"The pictures in {listing(found)} are not found, and not learnt from."
            )
        return None
    column = _only_one(grid, present or found)
    if others := [name for name in inputs if name != column]:
        grid.notes.append(
            f"Only the pictures are used. For {listing(others)} instead, --ignore {column!r}."
        )
    return column


def to_predict_on(grid: Grid, options: ReadOptions) -> str:
    if options.image_column:
        return grid.names.one(options.image_column, "--image-column")
    ignored = grid.names.select(options.ignore)
    return _only_one(grid, _candidates(grid, [n for n in grid.names.all if n not in ignored]))


def album(grid: Grid, name: str) -> _images.Files:
    if _images.is_picture_name(name):
        raise InputError(f"{grid.path} seems to have no header. Name its columns with --columns.")
    paths = [_path(cell) for cell in grid.cells(name).to_pylist()]
    return _images.Files(_root(grid, name) or grid.path.parent, paths, grid.place)
