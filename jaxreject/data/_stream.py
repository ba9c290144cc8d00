"""Inputs that are too large for memory."""

import contextlib
import copy
import functools
import hashlib
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError

# A reader streams inputs that would take more than this in memory.
LARGE_BYTES = 2**29

_SCANNED_BYTES = 2**22
_MOST_WORKERS = 8
_BATCHES_AHEAD = 2


@contextlib.contextmanager
def without_absl_log() -> Iterator[None]:
    log = logging.getLogger("absl")
    disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = disabled


@functools.cache
def _import_grain() -> Any:
    """On first use, and without its notice about a profiler that is not used here."""
    with without_absl_log(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # From Orbax, which it imports.
        import grain
    return grain


class Stream:
    """Inputs that stay in storage. Grain reads them ahead of the step that needs them.

    It stands in for an array `[N, ...]` in a `Dataset`. A slice, a mask or an array of row numbers
    selects another stream and reads nothing; `read` gives an array.

    Args:
        source: Anything with a length whose `source[i]` is one example's array, always the same,
            such as a memory map or a `grain.MapDataset`. Several threads read it at once.
        fingerprint: A text that changes whenever the content does. Without one, a run reads all of
            `source` once more to tell whether it has changed.
        workers: The threads that read ahead. By default one for each core, up to 8.

    Examples:
        >>> stream = Stream([np.full(2, i) for i in range(5)])
        >>> stream[::2].shape, stream[::2].read([2, 0]).tolist()
        ((3, 2), [[4, 4], [0, 0]])
    """

    def __init__(
        self, source: Any, *, fingerprint: str | None = None, workers: int | None = None
    ) -> None:
        if not hasattr(source, "__len__") or not hasattr(source, "__getitem__") or not len(source):
            raise InputError("A stream's source needs a length above 0, and `source[i]`.")
        first = np.asarray(source[0])
        if first.dtype.kind not in "biuf":
            raise InputError(
                f"A stream's `source[0]` must be an array of numbers; got {type(source[0])}. "
                "Map each record to its input."
            )
        self.workers = min(os.cpu_count() or 1, _MOST_WORKERS) if workers is None else workers
        _checks.count("workers", self.workers)
        self.dtype, self._example_shape = first.dtype, first.shape
        self._source, self._fingerprint = source, fingerprint
        self._rows = np.arange(len(source))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._example_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"Stream(shape={self.shape}, dtype={self.dtype})"

    def __getitem__(self, rows: Any) -> "Stream":
        selected = copy.copy(self)
        selected._rows = self._rows[rows]
        if selected._rows.ndim != 1:
            raise TypeError("Index a stream by a slice or an array. For one example, use `read`.")
        return selected

    def _example(self, row: int) -> NDArray[Any]:
        example = np.asarray(self._source[row])
        if example.shape != self._example_shape:
            raise InputError(
                f"Example {row} has shape {example.shape}, and the first has "
                f"{self._example_shape}. Give them all one shape."
            )
        if example.dtype.kind == "f" and not np.isfinite(example).all():
            raise InputError(f"Example {row} has NaN or infinity. Fill it in or drop it.")
        return example

    def read(self, rows: Any = slice(None)) -> NDArray[Any]:
        """The examples at `rows`, as one array."""
        return np.stack([self._example(row) for row in self._rows[rows].tolist()])

    def batches(self, plan: Sequence[Any] | NDArray[Any]) -> Iterator[NDArray[Any]]:
        """`read(rows)` for each entry of `plan`, in order, and a few ahead of the caller."""
        if len(plan):
            grain = _import_grain()
            ahead = grain.ReadOptions(self.workers, self.workers + _BATCHES_AHEAD)
            steps = grain.MapDataset.range(len(plan))
            yield from steps.map(lambda step: self.read(plan[step])).to_iter_dataset(ahead)

    def fingerprint(self) -> str:
        """A hash that changes with the content and with the selected rows."""
        digest = hashlib.sha256(repr((self.shape, self._fingerprint)).encode())
        if self._fingerprint is not None:
            digest.update(self._rows.astype(np.int64).data)
        else:
            size = max(1, _SCANNED_BYTES // max(1, self.read([0]).nbytes))
            for batch in self.batches([slice(i, i + size) for i in range(0, len(self), size)]):
                digest.update(batch.tobytes())
        return digest.hexdigest()
