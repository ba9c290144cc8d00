"""From what the user typed to the reader for it."""

import os
import pathlib
import re

from jaxreject._errors import InputError
from jaxreject.data import _digits, _idx
from jaxreject.data._dataset import Source

_TFDS_NAME = re.compile(r"[A-Za-z][\w-]*(/[\w.=,-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?")


def load(source: str | os.PathLike[str]) -> Source:
    """Reads `"digits"`, a folder of IDX files, or a TFDS name such as `"fashion_mnist"`.

    An existing path wins over a TFDS name; a folder called digits is `"./digits"`.

    Example:
        >>> load("digits").train.inputs.shape
        (1797, 8, 8, 1)
    """
    if source == "digits":
        return _digits.read()
    path = pathlib.Path(source).expanduser()
    if path.is_dir():
        return _idx.read(path)
    if path.exists():
        raise InputError(f"{path} is a file. Give the folder that holds the IDX files.")
    if isinstance(source, str) and _TFDS_NAME.fullmatch(source):
        from jaxreject.data import _tfds  # TFDS takes seconds to import.

        return _tfds.read(source)
    raise InputError(f"{path} does not exist. Give `digits`, a TFDS name or a folder of IDX files.")
