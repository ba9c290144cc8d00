"""Checks on the arrays that metrics are given."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject._errors import InputError


def numbers(name: str, value: ArrayLike) -> NDArray[Any]:
    """A non-empty array of numbers with no NaN, in its own precision or float32 at least."""
    array = np.asarray(value)
    if array.dtype.kind in "OSUc":
        raise InputError(f"`{name}` must hold real numbers; got {array.dtype}.")
    if array.size == 0:
        raise InputError(f"`{name}` is empty; a metric needs at least one example.")
    if array.dtype.kind not in "biuf":  # bfloat16 and its kin, which NumPy cannot sort quickly
        array = array.astype(np.float32)
    if array.dtype.kind == "f" and np.isnan(array.min()):
        first = np.argwhere(np.isnan(array))[0].tolist()
        raise InputError(f"`{name}` has NaN, first at index {first}. Drop or mend those rows.")
    return array


def flags(name: str, value: ArrayLike) -> NDArray[np.bool_]:
    """A boolean array, from booleans or from numbers that are all 0 or 1."""
    array = numbers(name, value)
    as_flags = array.astype(bool, copy=False)
    if array.dtype != bool and not np.array_equal(array, as_flags):
        raise InputError(f"`{name}` must be 0 or 1; got {array[array != as_flags].flat[0]:g}.")
    return as_flags
