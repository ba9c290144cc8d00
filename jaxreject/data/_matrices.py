"""One rule for when features are held sparse, so that the format of a file does not decide."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from jaxreject.data._stream import Stream

WIDE = 100
MOSTLY_ZERO = 0.25


def is_sparse(nonzeros: int, shape: tuple[int, ...]) -> bool:
    return shape[1] > WIDE and nonzeros < MOSTLY_ZERO * shape[0] * shape[1]


def stored_as(matrix: Any, *, csr: bool) -> Any:
    """Float32, as a CSR array with no stored zeros or as a NumPy array."""
    matrix = (matrix.read() if isinstance(matrix, Stream) else matrix).astype(np.float32, copy=csr)
    if not csr:
        return matrix.toarray() if sparse.issparse(matrix) else np.ascontiguousarray(matrix)
    matrix = sparse.csr_array(matrix)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


def settled(matrices: Sequence[Any]) -> list[Any]:
    """All of them in the form that suits the first."""
    csr = is_sparse(nonzeros_in(matrices[0]), matrices[0].shape)
    return [stored_as(matrix, csr=csr) for matrix in matrices]


def side_by_side(blocks: Sequence[Any], *, csr: bool) -> Any:
    if not csr:
        return np.hstack([stored_as(block, csr=False) for block in blocks])
    return stored_as(
        sparse.hstack([sparse.csc_array(b, dtype=np.float32) for b in blocks]), csr=True
    )


def nonzeros_in(block: Any) -> int:
    return int(np.count_nonzero(block.data if sparse.issparse(block) else block))
