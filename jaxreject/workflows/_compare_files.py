"""The tables and the figure in a comparison's folder."""

import io
import pathlib

from jaxreject import _storage
from jaxreject._errors import InputError
from jaxreject.workflows import _csv
from jaxreject.workflows._comparison import Comparison, Row

_MARK = "Written by jaxreject compare"
# What each file has near its start, if it is ours.
_SIGNS = {
    "rows.csv": "method,cost,seed,",
    "table.csv": "method,cost,seeds,",
    "table.md": _MARK,
    "table.tex": _MARK,
    "figure.png": _MARK,
}
_START = 256


def check(folder: pathlib.Path) -> None:
    """Refuses a folder in which `write` would replace a file of the user's."""
    if folder.exists() and not folder.is_dir():
        raise InputError(
            f"{folder} is a file, and a comparison needs a folder. Choose another --out."
        )

    def wrote(path: pathlib.Path) -> bool:
        with path.open("rb") as file:
            return _SIGNS[path.name].encode() in file.read(_START)

    for name in _SIGNS:
        _storage.check_replaceable(folder / name, writer="compare", wrote=wrote)


def _as_csv(rows: list[Row]) -> bytes:
    return _csv.encoded([_csv.cells(rows[0]), *(_csv.cells(map(row.get, rows[0])) for row in rows)])


def write(comparison: Comparison, folder: pathlib.Path) -> None:
    check(folder)  # Hours may have passed.
    figure = io.BytesIO()
    comparison.plot().savefig(figure, format="png", dpi=200, metadata={"Software": _MARK})
    contents = {
        "rows.csv": _as_csv(comparison.rows),
        "table.csv": _as_csv(comparison.summary),
        "table.md": f"<!-- {_MARK} -->\n\n{comparison.markdown}\n".encode(),
        "table.tex": f"% {_MARK}. It needs the package booktabs.\n{comparison.latex}\n".encode(),
        "figure.png": figure.getvalue(),
    }
    _storage.write_files({folder / name: content for name, content in contents.items()})
