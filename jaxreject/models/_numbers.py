"""What a network is shown of a table's numbers: their size, and where they fall among quantiles."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from numpy.typing import NDArray
from scipy import sparse

from jaxreject.models._wrappers import InputStatistic

_NORMAL_SPAN = 3.3  # From the 5% to the 95% quantile, in standard deviations.
_BOUND = 3.0


def numeric_columns(inputs: Any) -> NDArray[Any]:
    """Those with over two values. Among sparse ones, only the centred: the rest count words."""
    columns = np.arange(inputs.shape[1])
    if sparse.issparse(inputs):
        is_filled = np.bincount(inputs.indices, minlength=len(columns)) > inputs.shape[0] / 2
        columns = np.intersect1d(columns[is_filled], inputs.indices[inputs.data < 0])
        inputs = inputs[:, columns].toarray()
    return columns[((inputs != inputs.min(0)) & (inputs != inputs.max(0))).any(0)]


def _edges(values: NDArray[Any], bins: int) -> NDArray[Any]:
    """Quantiles in which no value counts for more than a bin, or a common 0 would take most."""
    distinct, counts = np.unique(values, return_counts=True)
    weights = np.minimum(counts, len(values) / max(bins, 1))
    ranks = weights.cumsum() - weights / 2
    wanted = np.linspace(ranks[0], ranks[-1], bins + 1)
    return distinct[np.searchsorted(ranks, wanted - 1e-6)]


class Numbers(nnx.Module):
    """Each number robustly scaled, and then a ramp for each of its `bins`.

    A ramp rises from 0 to 1 across a quantile bin (Gorishniy et al., 2022), so one weight can make
    a step there, as a tree's split does. All features are bounded, and so outliers do no harm.
    """

    def __init__(self, count: int, bins: int) -> None:
        self.columns = InputStatistic(np.zeros(count, np.int32))
        # Of each feature: where it starts, its slope, and its mean on the training rows.
        self.starts, self.slopes, self.means = (
            InputStatistic(np.zeros((count, 1 + bins), np.float32)) for _ in range(3)
        )

    def measure(self, inputs: Any) -> None:
        """Takes its columns and their quantiles from the training inputs."""
        count, width = self.starts.shape
        columns = np.resize(numeric_columns(inputs), count)
        block = inputs[:, columns].toarray() if sparse.issparse(inputs) else inputs[:, columns]
        starts, slopes, means = np.zeros((3, count, width), np.float32)
        for index, values in enumerate(block.T.astype(np.float64)):
            low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
            edges = _edges(values, width - 1)
            spans = np.append((high - low) / _NORMAL_SPAN or values.std(), np.diff(edges))
            starts[index] = np.append(median, edges[:-1])
            slopes[index] = 1 / np.where(spans > np.finfo(np.float32).tiny, spans, np.inf)
            ramps = (values[:, None] - starts[index, 1:]) * slopes[index, 1:]
            means[index, 1:] = ramps.clip(0, 1).mean(0)
        self.columns = InputStatistic(columns.astype(np.int32))
        self.starts, self.slopes, self.means = map(InputStatistic, (starts, slopes, means))

    def __call__(self, values: Array) -> Array:
        """From `[rows, count]` to `[rows, count, 1 + bins]`."""
        scaled = (values[..., None] - self.starts[...][None]) * self.slopes[...][None]
        size = jnp.clip(scaled[..., :1], -1e6, 1e6)
        bounded = size / jnp.sqrt(1 + jnp.square(size / _BOUND))
        return (
            jnp.concatenate([bounded, jnp.clip(scaled[..., 1:], 0, 1)], -1) - self.means[...][None]
        )
