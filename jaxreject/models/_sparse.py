"""A batch of sparse rows, for the networks that need not see its empty columns."""

from typing import NamedTuple

from flax import nnx
from jax import Array


class SparseRows(NamedTuple):
    """`values`, `[rows, used]`, holds the `columns` that the batch uses, and then columns of zeros.

    A product with so narrow a dense block is several times faster than XLA's gather and scatter
    of single entries.
    """

    columns: Array
    values: Array


def takes_sparse(model: nnx.Module) -> bool:
    """Whether it would rather have `SparseRows` than an array."""
    return getattr(model, "takes_sparse", False)
