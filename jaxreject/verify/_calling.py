"""Calling a user's function: in float64 on the CPU, with a message if it has the wrong form."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxreject._errors import InputError

Floats = NDArray[np.float64]
Loss = Callable[[Array, Array], Array]
Probability = Callable[[Array], Array]

BINARY_FORM = (
    "A binary loss is `loss(logits, labels)`, from logits [N, L] and labels [N, L] of 0 and 1 to "
    "[N, L], with no mean or sum"
)
BASE_FORM = (
    "A multi-class loss is `loss(logits, labels)`, from logits [N, K] and integer labels [N] to "
    "[N], with no mean or sum"
)
HOW_TO_WRITE = "Write it with `jax.numpy`, and bind other arguments with `functools.partial`."

DOUBLE, SINGLE = float(np.finfo(np.float64).eps), float(np.finfo(np.float32).eps)
SINGLE_NOTE = "The loss's values are no finer than float32, so the tolerances are wider."


@contextlib.contextmanager
def float64_on_cpu() -> Iterator[None]:
    """Settings for this thread and this block only."""
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise InputError(
            "The verifier computes on the CPU, which JAX was started without. "
            "Add `cpu` to JAX_PLATFORMS, as in `tpu,cpu`."
        ) from error
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # It moved after 0.7.2.
    with (
        home.enable_x64(True),
        jax.default_device(cpu),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


class WrongForm(InputError):
    """The function `name` cannot be called as it should be. `problem` says what happened."""

    def __init__(self, message: str, name: str = "", problem: str = "") -> None:
        super().__init__(message)
        self.name, self.problem = name, problem


def checked_call(
    name: str, function: Callable[..., Any], *arguments: Array, shape: tuple[int, ...], form: str
) -> Array:
    """`function(*arguments)` in its first argument's dtype, if that is one array of this shape."""
    given = " and ".join(f"{x.dtype}{list(x.shape)}" for x in arguments)

    def refusal(problem: str) -> WrongForm:
        return WrongForm(f"`{name}` {problem}. {form}. {HOW_TO_WRITE}", name, problem)

    try:
        result = function(*arguments)
    except Exception as error:
        if isinstance(error, InputError) and not re.search("`(logits|labels)`", str(error)):
            raise  # One of our own losses refused a hyperparameter, and has said how to mend it.
        reason = str(error).partition("\n")[0].rstrip(".")
        raise refusal(f"raised {type(error).__name__} on {given}: {reason}") from error
    if not isinstance(result, jax.Array | np.ndarray):
        raise refusal(f"returned a {type(result).__name__}, not an array")
    if result.shape != shape:
        raise refusal(f"returned shape {list(result.shape)} for {given}")
    return jnp.asarray(result, arguments[0].dtype)


def compiled(
    function: Callable[..., tuple[Array, Array]], *shapes: tuple[int, ...], rows: int
) -> Callable[..., tuple[Floats, Floats]]:
    """`function` on NumPy arrays with any number of rows, compiled once for `rows` at a time.

    Compiling ahead of time keeps the results concrete even where the caller is inside `jit`.
    """
    with float64_on_cpu():
        blocks = [jax.ShapeDtypeStruct((rows, *shape), np.float64) for shape in shapes]
        executable = jax.jit(function).lower(*blocks).compile()

    def call(*arrays: Floats) -> tuple[Floats, Floats]:
        size = len(arrays[0])
        blocks = np.minimum(np.arange(size + -size % rows), size - 1).reshape(-1, rows)
        with float64_on_cpu():
            results = [executable(*(array[block] for array in arrays)) for block in blocks]
            first, second = (np.concatenate(parts)[:size] for parts in zip(*results, strict=True))
        return first, second

    return call


class Quality(NamedTuple):
    """How far a loss's numbers can be trusted."""

    eps: float
    true_gradient: bool  # False where `stop_gradient` or a custom rule changed it.


def quality(name: str, along: Callable[[Floats], tuple[Floats, Floats]], at: Floats) -> Quality:
    """Measures a loss from its values and slopes along a line, at the positions `at`.

    The output's dtype would not tell: a loss may round to float32 inside and widen again.
    """
    values, slopes = along(at)
    alone = along(np.where(np.arange(len(at)) < 8, at, at[0]))[0]
    if not np.allclose(values[:8], alone[:8], rtol=1e-5, atol=0, equal_nan=True):
        raise InputError(
            f"`{name}` gives an example a value that depends on the others in its batch. "
            "Verify it without the batch statistic."
        )

    def secant(step: float, part: int = 0) -> Floats:
        return (along(at + step)[part] - along(at - step)[part]) / (2 * step)

    def agrees(estimate: Floats, reference: Floats) -> bool:
        # A share of the points may lie on a kink, or so far out that the slope is lost.
        size = np.abs(np.where(np.isfinite(reference), reference, 0))
        live = size > 1e-2 * np.quantile(size, 0.9)
        wrong = np.abs(estimate - reference)[live] > 0.05 * size[live]
        return bool(wrong.sum() <= 0.2 * live.sum())

    wide = secant(2e-3)
    if agrees(fine := secant(1e-10), secant(1e-5)) and (fine.any() or not wide.any()):
        return Quality(DOUBLE, agrees(slopes, fine))
    if agrees(secant(5e-4), wide):
        return Quality(SINGLE, agrees(slopes, wide))
    if not slopes.any():  # Its steps are its own, and no rounding's.
        return Quality(DOUBLE, True)
    if (bends := secant(2e-3, part=1)).any() and agrees(secant(5e-4, part=1), bends):
        return Quality(SINGLE, True)  # A large constant rounds the values, and not the slopes.
    raise InputError(
        f"`{name}` is too coarse to verify, as if it computed in 16 bits. "
        "Let it keep the dtype of its logits."
    )
