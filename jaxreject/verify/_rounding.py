"""How much of a function's result is rounding error.

The function runs again with the result of each of its operations moved by a few units in the last
place, and what changes is the error (stochastic arithmetic). That tells the zero of a flat part
from the zero that `1 - sigmoid(40)` or an underflow leaves, which no look at the results can.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from jaxreject.verify import _calling
from jaxreject.verify._calling import Floats

Function = Callable[..., tuple[Array, Array]]

# Each run moves the operations by these many units in turn. Half the runs mirror the others.
_UNITS = np.random.default_rng(0).choice([-3.0, -2, -1, 1, 2, 3], (2, 13))
_UNITS = np.concatenate([_UNITS, -_UNITS])
_MAY_UNDERFLOW = {"convert_element_type", "div", "erfc", "exp", "exp2", "integer_pow", "logistic"}
_MAY_UNDERFLOW |= {"mul", "pow", "square"}
_ROUNDS = _MAY_UNDERFLOW | {"add", "add_any", "cumsum", "dot_general", "erf", "expm1", "log"}
_ROUNDS |= {"log1p", "reduce_sum", "rsqrt", "sqrt", "sub", "tanh"}
_CALLS = {"checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "pjit"}


def _moved(name: str, result: Array, operands: Sequence[Array], units: Array) -> Array:
    limits = jnp.finfo(result.dtype)
    moved = result * (1 + units * limits.eps).astype(result.dtype)
    if name not in _MAY_UNDERFLOW:
        return moved
    least = (16 * (4 + units) * limits.tiny).astype(result.dtype)
    moved = jnp.where(result == 0, least, jnp.minimum(moved, limits.max / 16))
    is_exact = functools.reduce(jnp.logical_or, (x == 0 for x in operands))  # As exp(0) is.
    return jnp.where(is_exact, result, moved)


def _evaluated(
    program: Any, inputs: Sequence[tuple[Array, bool]], units: Iterator[Array]
) -> list[tuple[Array, bool]]:
    """Each value goes with whether it depends on the scores. The rest, such as labels, is exact."""
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    known |= {name: (x, False) for name, x in zip(jaxpr.constvars, constants, strict=True)}

    def read(names: Sequence[Any]) -> list[tuple[Array, bool]]:
        return [(x.val, False) if isinstance(x, core.Literal) else known[x] for x in names]

    for step in jaxpr.eqns:
        name, given = step.primitive.name, read(step.invars)
        if name in _CALLS:
            inner = step.params.get("jaxpr") or step.params["call_jaxpr"]
            known |= zip(step.outvars, _evaluated(inner, given, units), strict=True)
            continue
        operands, depends = [x for x, _ in given], any(flag for _, flag in given)
        results = step.primitive.bind(*operands, **step.params)
        results = results if step.primitive.multiple_results else [results]
        for output, result in zip(step.outvars, results, strict=True):
            varies = depends and jnp.issubdtype(output.aval.dtype, jnp.floating)
            if varies and name in _ROUNDS:
                result = _moved(name, result, operands, next(units))
            known[output] = result, varies
    return read(jaxpr.outvars)


def _shaken(function: Function, scores: Array, units: Array) -> tuple[Array, Array]:
    turns = itertools.cycle(list(units[0]))
    (first, _), (second, _) = _evaluated(jax.make_jaxpr(function)(scores), [(scores, True)], turns)
    return jnp.asarray(first), jnp.asarray(second)


class Measured:
    """A compiled function from scores to two arrays, with the rounding error of each."""

    def __init__(self, function: Function, shape: tuple[int, ...], *, rows: int) -> None:
        self._function, self._shape, self._rows = function, shape, rows
        self.at = _calling.compiled(function, shape, rows=rows)

    @functools.cached_property
    def _run(self) -> Callable[[Floats, Floats], Sequence[Floats]]:
        function = functools.partial(_shaken, self._function)
        call = _calling.compiled(function, self._shape, _UNITS.shape[1:], rows=self._rows)

        def run(scores: Floats, units: Floats) -> Sequence[Floats]:
            return call(scores, np.tile(units, (len(scores), 1)))

        def run_as_one_operation(scores: Floats, units: Floats) -> Sequence[Floats]:
            single = np.finfo(np.float32)
            return [
                x + np.resize(units, x.shape) * (single.eps * x + single.tiny)
                for x in self.at(scores)
            ]

        # Code that counts on exact arithmetic, as a hand-written exponential does, breaks when
        # it is shaken. Such code was written with care, so only its results are taken as rounded.
        probes = np.random.default_rng(0).normal(size=(64, *self._shape))
        for plain, other in zip(self.at(probes), run(probes, _UNITS[0]), strict=True):
            size = np.max(np.abs(plain), where=np.isfinite(plain), initial=0)
            if np.mean(np.abs(other - plain) > 1e-3 * size) > 0.02:
                return run_as_one_operation
        return run

    def shaken(self, scores: Floats) -> tuple[Floats, Floats]:
        """The two arrays under other roundings, which are a new first axis."""
        first, second = map(np.array, zip(*(self._run(scores, x) for x in _UNITS), strict=True))
        return first, second

    def errors(self, scores: Floats) -> tuple[Floats, Floats]:
        """More than the rounding error of each entry. It is infinite beside a NaN."""
        first, second = map(largest_change, self.shaken(scores), self.at(scores))
        return first, second

    def rounds_to_nan(self, scores: Floats) -> bool:
        """Whether another rounding would avoid the NaN at each of these scores."""
        nan = np.concatenate(
            [np.isnan(x).reshape(*x.shape[:2], -1) for x in self.shaken(scores)], 2
        )
        return not nan.any(axis=2).all(axis=0).any()


def largest_change(runs: Floats, plain: Floats) -> Floats:
    """The error that the runs of `Measured.shaken` show, with a factor to spare."""
    return np.nan_to_num(2 * np.abs(runs - plain).max(axis=0), nan=np.inf, posinf=np.inf)
