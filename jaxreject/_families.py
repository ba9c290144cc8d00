"""The checked hyperparameters of SPA and ASY, which their losses, links and weights share."""

from typing import NamedTuple

from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxreject import _checks


class Spa(NamedTuple):
    k_pos: Array
    b_pos: Array
    zeta_pos: Array
    k_neg: Array
    b_neg: Array
    zeta_neg: Array

    def against_positive(self, scores: Array) -> Array:
        """The argument of the softplus that a positive label pays."""
        return self.k_pos * (self.b_pos - scores)

    def against_negative(self, scores: Array) -> Array:
        """The argument of the softplus that a negative label pays."""
        return self.k_neg * (scores - self.b_neg)


class Asymmetric(NamedTuple):
    gamma_pos: Array
    gamma_neg: Array
    margin: Array


_RANGES = {
    "k": _checks.POSITIVE,
    "b": _checks.FINITE,
    "zeta": _checks.POSITIVE,
    "gamma": _checks.NON_NEGATIVE,
    "margin": _checks.Interval(0, 1, "[)"),
}


def _checked(
    names: tuple[str, ...], values: tuple[ArrayLike, ...], dtype: DTypeLike
) -> list[Array]:
    pairs = zip(names, values, strict=True)
    return [_checks.scalar(name, v, _RANGES[name.split("_")[0]], dtype) for name, v in pairs]


def spa(dtype: DTypeLike, *values: ArrayLike) -> Spa:
    return Spa(*_checked(Spa._fields, values, dtype))


def asymmetric(dtype: DTypeLike, *values: ArrayLike) -> Asymmetric:
    return Asymmetric(*_checked(Asymmetric._fields, values, dtype))
