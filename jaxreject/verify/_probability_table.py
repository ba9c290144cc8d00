"""A recovered link as data: what a rule stores, and what runs under `jit`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import special

from jaxreject import _checks, _meshes, _numerics
from jaxreject._errors import InputError


def piecewise_linear(x: Array, knots: ArrayLike, values: ArrayLike, end_slopes: ArrayLike) -> Array:
    """Straight between the knots, and on from the first and the last at the two end slopes."""
    at, heights, slopes = (jnp.asarray(part, x.dtype) for part in (knots, values, end_slopes))
    below, above = x < at[0], x > at[-1]
    inside = jnp.where(below, at[0], jnp.where(above, at[-1], x))
    beyond = _numerics.weighted(jnp.where(below, slopes[0], slopes[1]), x - inside)
    return _meshes.interp(inside, at, heights) + beyond


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ProbabilityTable:
    """A monotone function from score to probability, piecewise linear in log-odds.

    It is a pytree of finite numbers that holds no code, and it can be rebuilt from lists of them.

    Attributes:
        knots: Rising scores, each exact in float32.
        values: The log-odds at each.
        end_slopes: The slopes of the log-odds below the first knot and above the last.
    """

    knots: Any
    values: Any
    end_slopes: Any

    def __post_init__(self) -> None:
        # JAX also builds instances, from tracers and placeholders, which must pass untouched.
        if not isinstance(self.knots, list | tuple):
            return
        arrays = {}
        for name, value in vars(self).items():
            _checks.FINITE.check(name, value)
            arrays[name] = np.asarray(value, np.float64)
        knots = arrays["knots"]
        _checks.shape("values", arrays["values"], knots.shape, meaning="one for each knot")
        _checks.shape("end_slopes", arrays["end_slopes"], (2,), meaning="one for each end")
        if knots.ndim != 1 or len(knots) < 2 or (np.diff(knots) <= 0).any():
            raise InputError("`knots` must be two or more rising scores. Recover the table again.")
        vars(self).update(arrays)

    def __call__(self, scores: ArrayLike) -> Array:
        """The probability that each score stands for, in float32 at least."""
        return _numerics.sigmoid(self.log_odds(scores))

    def log_odds(self, scores: ArrayLike) -> Array:
        """The log-odds of those probabilities, which keep their digits in both tails."""
        return piecewise_linear(_checks.floats(scores), self.knots, self.values, self.end_slopes)

    @property
    def probability_range(self) -> tuple[float, float]:
        """The least and the greatest probability that was tabulated."""
        ends = special.expit(np.asarray(self.values, np.float64))
        return float(ends.min()), float(ends.max())

    def __repr__(self) -> str:
        return f"ProbabilityTable({np.size(self.knots)} knots)"
