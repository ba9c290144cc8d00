"""The tables and the figure in a comparison's folder."""

import io
import pathlib

from jaxreject import _storage
from jaxreject._errors import InputError
from jaxreject.workflows import _csv
from jaxreject.workflows._comparison import Comparison, Row

_MARK = "Written by jaxreject compare"
_NAMES = ("rows.csv", "table.csv", "table.md", "table.tex", "figure.png")


def check(folder: pathlib.Path, *, will_train: bool = False) -> None:
    """Refuses a folder in which `write` would replace a file of the user's.

    Tables with no record can equal the new ones only if no model is still to be trained.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(
            f"{folder} is a file, and a comparison needs a folder. Choose another --out."
        )
    paths = [folder / name for name in _NAMES]
    _storage.check_replaceable(paths, "compare", may_equal=lambda _: not will_train)


def _as_csv(rows: list[Row]) -> bytes:
    return _csv.encoded([_csv.cells(rows[0]), *(_csv.cells(map(row.get, rows[0])) for row in rows)])


def write(comparison: Comparison, folder: pathlib.Path) -> None:
    figure = io.BytesIO()
    comparison.plot().savefig(figure, format="png", dpi=200, metadata={"Software": _MARK})
    contents = {
        "rows.csv": _as_csv(comparison.rows),
        "table.csv": _as_csv(comparison.summary),
        "table.md": f"<!-- {_MARK} -->\n\n{comparison.markdown}\n".encode(),
        "table.tex": f"% {_MARK}. It needs the package booktabs.\n{comparison.latex}\n".encode(),
        "figure.png": figure.getvalue(),
    }
    _storage.write_outputs({folder / name: contents[name] for name in _NAMES}, "compare")
