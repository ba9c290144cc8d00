"""Checks on the arrays that metrics are given."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject import _checks
from jaxreject._errors import InputError

Mask = NDArray[np.bool_] | None


def checked_numbers(name: str, value: ArrayLike, mask: Mask = None) -> NDArray[Any]:
    """A non-empty array of numbers with no NaN, in its own precision, and 0 where masked."""
    array = _checks.as_numpy(value)
    if array.dtype.kind in "OSUc":
        raise InputError(f"`{name}` must hold real numbers; got {array.dtype}.")
    if array.size == 0:
        raise InputError(f"`{name}` is empty; a metric needs at least one example.")
    if array.dtype.kind not in "biu" and array.dtype.itemsize < 4:
        array = array.astype(np.float32)  # Exact, and NumPy is slow on half precision.
    if mask is not None:
        mask = _checks.broadcast("where", mask, array.shape, meaning=f"like `{name}`")
        array = np.where(mask, array, np.zeros((), array.dtype))
    if array.dtype.kind == "f" and np.isnan(array.min()):
        first = np.argwhere(np.isnan(array))[0].tolist()
        raise InputError(f"`{name}` has NaN, first at index {first}. Drop or fix those rows.")
    return array


def flags(name: str, value: ArrayLike, mask: Mask = None) -> NDArray[np.bool_]:
    """A boolean array, from booleans or from numbers that are all 0 or 1."""
    array = checked_numbers(name, value, mask)
    as_flags = array.astype(bool, copy=False)
    whole_and_in_range = array.dtype.kind in "biu" and array.min() >= 0 and array.max() <= 1
    if not whole_and_in_range and not np.array_equal(array, as_flags):
        raise InputError(f"`{name}` must be 0 or 1; got {array[array != as_flags].flat[0]:g}.")
    return as_flags


def checked_mask(where: ArrayLike | None) -> Mask:
    if where is None:
        return None
    known = flags("where", where)
    if not known.any():
        raise InputError("`where` is false everywhere; a metric needs at least one example.")
    return known


def full_mask(where: ArrayLike | None, name: str, like: ArrayLike) -> Mask:
    """`checked_mask`, broadcast to the shape of the argument `name`."""
    known = checked_mask(where)
    if known is None:
        return None
    return _checks.broadcast("where", known, np.shape(like), meaning=f"like `{name}`")


def kept(array: NDArray[Any], known: Mask) -> NDArray[Any]:
    """The entries, or rows, that the mask leaves."""
    return array if known is None else array[known]


def probabilities(value: ArrayLike, mask: Mask = None) -> NDArray[Any]:
    """Floats in [0, 1], with those just outside it read as its ends."""
    array = checked_numbers("probabilities", value, mask)
    if array.dtype.kind != "f":
        array = array.astype(np.float64)
    ends = np.array([array.min(), array.max()])
    _checks.PROBABILITY.check("probabilities", ends)
    return array.clip(0, 1) if ends[0] < 0 or ends[1] > 1 else array


def binary(
    predicted: ArrayLike, labels: ArrayLike, where: ArrayLike | None
) -> tuple[NDArray[Any], NDArray[np.bool_], Mask]:
    """Probabilities of the positive class, their labels and the mask, all of one shape."""
    known = full_mask(where, "probabilities", predicted)
    p = probabilities(predicted, known)
    _checks.shape("labels", np.asarray(labels), p.shape, meaning="one for each probability")
    return p, flags("labels", labels, known), known


def multiclass(
    predicted: ArrayLike, labels: ArrayLike, where: ArrayLike | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The unmasked rows of class probabilities `[N, K]`, and their labels `[N]`."""
    p, classes = _checks.as_numpy(predicted), _checks.as_numpy(labels)
    known = full_mask(where, "labels", classes)
    if known is not None:
        _checks.shape(
            "labels", classes, p.shape[:-1], meaning="one for each row of `probabilities`"
        )
    p = probabilities(p, None if known is None else known[..., None])
    classes = checked_numbers("labels", classes, known)
    if p.ndim < 2 or p.shape[-1] < 2:
        raise InputError(f"`probabilities` needs rows of two or more classes; got shape {p.shape}.")
    _checks.class_labels(classes, "probabilities", p)
    if known is not None:
        p[~known, 0] = 1  # In the masked copy, so that an error counts rows as the caller does.
    _checks.rows_sum_to_one(p.reshape(-1, p.shape[-1]))
    return kept(p, known).reshape(-1, p.shape[-1]), kept(classes, known).ravel()
