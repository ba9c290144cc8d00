"""The one place where a computation is chosen by back end."""

from collections.abc import Callable
from typing import Any, TypeVar

from jax.lax import platform_dependent

_Result = TypeVar("_Result")


def by_backend(
    *operands: Any, cpu: Callable[..., _Result], default: Callable[..., _Result]
) -> _Result:
    """`cpu(*operands)` in a program for a CPU, and `default(*operands)` in any other.

    Both are traced, and must agree in their types. Only one is compiled.
    """
    return platform_dependent(*operands, cpu=cpu, default=default)
