"""A calibration error with no bins to choose."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from jaxreject.metrics import _inputs

_CELLS = 1 << 13
_HALVINGS = 24


def smooth_ece(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> float:
    r"""The smooth ECE, a calibration error with no bins to choose.

    $$
    \int_0^1 \Bigl| \frac{1}{n} \sum_i G_b(t, p_i) \, (y_i - p_i) \Bigr| \, dt
    $$

    Here $G_b$ is a Gaussian kernel that is reflected at 0 and 1, and its width $b$ is the one that
    equals the result. Unlike a binned error, it moves little when the probabilities do.

    Args:
        probabilities: Any shape, each that its label is positive. For K classes, pass what
            `top_label` gives.
        labels: The same shape, 0 or 1.
        where: The same shape, false for entries to leave out.

    Examples:
        >>> round(smooth_ece([0.9] * 4, [1, 1, 1, 0]), 4)
        0.15

    References:
        Błasiok and Nakkiran (2024).
    """
    p, y, known = _inputs.binary(probabilities, labels, where)
    p, y = _inputs.kept(p, known).ravel().astype(np.float64), _inputs.kept(y, known).ravel()
    cells = np.minimum(p * _CELLS, _CELLS - 1).astype(np.intp)
    # On the cosine basis, the reflected kernel scales each wave by a Gaussian of its frequency.
    waves = scipy.fft.dct(np.bincount(cells, y - p, _CELLS) / p.size)
    decay = -((np.pi * np.arange(_CELLS)) ** 2) / 2
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):  # The error falls as the width grows.
        width = (low + high) / 2
        error = float(np.abs(scipy.fft.idct(waves * np.exp(decay * width**2))).sum())
        low, high = (width, high) if error > width else (low, width)
    return error
