"""Argument checks.

A wrong shape or a concrete value out of range raises `InputError`. A traced value cannot be read,
so one that is out of range turns into NaN instead.
"""

import dataclasses
import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray

from jaxreject._errors import InputError, ShapeError
from jaxreject._meshes import like
from jaxreject._numerics import nan_unless

Shape = tuple[int, ...]


def _cell(name: str, index: tuple[Any, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def _reads_as_number(cell: Any) -> bool:
    try:
        float(str(cell))
    except ValueError:
        return False
    return True


@dataclasses.dataclass(frozen=True)
class Interval:
    """The values that an argument may take. `ends` holds its two brackets.

    A value within `slack` of a closed end is taken for that end, badly rounded.
    """

    low: float
    high: float
    ends: str = "[]"
    advice: str = ""
    slack: float = 0

    def contains(self, value: Any) -> Any:
        above = value >= self.low - self.slack if self.ends[0] == "[" else value > self.low
        below = value <= self.high + self.slack if self.ends[1] == "]" else value < self.high
        return above & below

    def check(self, name: str, value: Any) -> None:
        """Refuses a concrete value, or array of values, outside the interval."""
        value = as_numpy(value)
        if value.dtype.kind in "OSU":
            raise InputError(f"`{name}` must be numeric and in {self}; got {value.tolist()!r:.60}.")
        with np.errstate(invalid="ignore"):
            outside = ~self.contains(value)
        if outside.any():
            got = value[outside].flat[0]
            raise InputError(f"`{name}` must be in {self}; got {got:g}. {self.advice}".strip())

    def check_cells(self, name: str, value: Any) -> None:
        """`check`, with an error that names the first cell at fault."""
        value = as_numpy(value)
        if value.dtype.kind in "OSUc":
            # Among text, the cell at fault is the one that does not even read as a number.
            unread = (at for at, cell in np.ndenumerate(value) if not _reads_as_number(cell))
            at = next(unread, (0,) * value.ndim)
            if value.dtype != object or not all(isinstance(c, numbers.Real) for c in value.flat):
                got = f"{value.item(at)!r:.60}" if value.size else value.dtype
                raise InputError(f"`{_cell(name, at)}` must be a real number; got {got}.")
            value = value.astype(np.float64)
        with np.errstate(invalid="ignore"):
            inside = self.contains(value)
        if not inside.all():
            at = np.unravel_index(np.argmin(inside), value.shape)
            self.check(_cell(name, at), value[at])

    def __str__(self) -> str:
        return f"{self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}"


UNIT = Interval(0, 1)
FINITE = Interval(-math.inf, math.inf, "()")
POSITIVE = Interval(0, math.inf, "()")
NON_NEGATIVE = Interval(0, math.inf, "[)")
COST = Interval(0, 1, advice="It is the rejection cost, where a mistake costs 1: try 0.1.")
FINITE_COST = Interval(
    -math.inf, math.inf, "()", "To rule an action out, give it a large but finite cost."
)
COST_UNDER_HALF = Interval(
    0,
    0.5,
    "[)",
    "The cost-sensitive loss is valid only in that range: lower the cost, or use method `gce`.",
)
GAMMA_UNDER_ONE = Interval(0, 1, "[)", "At 1, GCE estimates no probabilities: try 0.9.")
BETA_POWER = Interval(-1, math.inf, "()", "At -1 and below, the loss is infinite at every logit.")
PROBABILITY = Interval(
    0, 1, advice="If these are logits, pass them through their link first.", slack=1e-3
)


def is_traced(*values: Any) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in jax.tree.leaves(values))


def as_numpy(value: Any) -> NDArray[Any]:
    """`np.asarray`, with numbers and NaN where pandas' nullable types would give objects."""
    array = np.asarray(value)
    if array.dtype == object and hasattr(value, "isna"):
        array = np.array(np.where(np.asarray(value.isna()), np.nan, array).tolist())
    return array


def as_array(value: Any) -> Any:
    """An array that stays readable where `value` is: `jnp.asarray` would trace it under `jit`."""
    return jnp.asarray(value) if is_traced(value) else as_numpy(value)


def on_device(value: Any) -> Array:
    """`jnp.asarray`, also of pandas' nullable types."""
    return jnp.asarray(as_numpy(value) if hasattr(value, "isna") else value)


def shape(name: str, value: Any, *allowed: Shape, meaning: str) -> None:
    """Refuses any shape but the allowed ones, also one that would broadcast."""
    if value.shape not in allowed:
        wanted = " or ".join(map(str, dict.fromkeys(allowed)))
        raise ShapeError(f"`{name}` must have shape {wanted}, {meaning}; got {value.shape}.")


def broadcast(name: str, value: Any, *allowed: Shape, meaning: str) -> Any:
    """`where` or `cost` at the allowed shape of its rank. Only its axes of length 1 may grow."""
    for full in allowed:
        grown = tuple(m if n == 1 else n for n, m in zip(value.shape, full, strict=False))
        if value.ndim == len(full) and grown == full != value.shape:
            return (jnp if isinstance(value, Array) else np).broadcast_to(value, full)
    shape(name, value, *allowed, meaning=f"{meaning} (an axis of length 1 broadcasts)")
    return value


def count(name: str, value: Any, *, least: int = 1) -> None:
    """Refuses anything but a whole number of at least `least`."""
    if not isinstance(value, numbers.Integral) or value < least:
        raise InputError(f"`{name}` must be a whole number of at least {least}; got {value!r}.")


def number(name: str, value: Any, interval: Interval) -> float:
    """Refuses anything but one concrete number in the interval."""
    shape(name, np.asarray(value), (), meaning="one number")
    interval.check(name, value)
    return float(value)


def floats(value: ArrayLike) -> Array:
    """`value` in float32 at least."""
    value = on_device(value)
    return value.astype(jnp.promote_types(value.dtype, jnp.float32))


def class_scores(name: str, value: ArrayLike, *, least: int = 2) -> Array:
    """Scores in float32 at least, whose last axis has `least` entries or more."""
    value = floats(value)
    if value.ndim == 0 or value.shape[-1] < least:
        raise ShapeError(
            f"`{name}` needs a last axis of at least {least} classes; got shape {value.shape}."
        )
    return value


def integers(name: str, value: Any) -> None:
    if not jnp.issubdtype(value.dtype, jnp.integer):
        raise ShapeError(
            f"`{name}` must be integer class indices; got {value.dtype}. "
            "Cast them, or take the argmax of one-hot rows."
        )


def distinct(name: str, indices: Any) -> Any:
    """For each row, whether no index but the padding, -1, repeats. Concrete repeats raise."""
    ordered = (jnp if is_traced(indices) else np).sort(indices, axis=-1)
    repeated = (ordered[..., 1:] == ordered[..., :-1]) & (ordered[..., 1:] >= 0)
    if not is_traced(indices) and repeated.any():
        raise InputError(
            f"`{name}` gives the label {ordered[..., 1:][repeated][0]} twice for one example. It "
            "takes each label's index once, and not a 0 or 1 for every label."
        )
    return ~repeated.any(axis=-1)


def class_labels(labels: Any, name: str, scores: Any) -> None:
    """Refuses concrete labels that are not one class index for each row of `scores`."""
    shape("labels", labels, scores.shape[:-1], meaning=f"one for each row of `{name}`")
    integers("labels", labels)
    Interval(0, scores.shape[-1], "[)").check("labels", labels)


def in_range(name: str, value: Any, interval: Interval, dtype: DTypeLike) -> Array:
    """`value` as `dtype`. Out of range it raises if concrete, and is NaN if traced."""
    if is_traced(value):
        return nan_unless(interval.contains(value), jnp.asarray(value, dtype))
    interval.check(name, value)
    return jnp.asarray(value, dtype)


def scalar(name: str, value: ArrayLike, interval: Interval, dtype: DTypeLike) -> Array:
    """A hyperparameter: one number, checked as `in_range` does."""
    value = as_array(value)
    shape(name, value, (), meaning="one number (sweep it with `jax.vmap`)")
    return in_range(name, value, interval, dtype)


def per_label(name: str, value: ArrayLike, interval: Interval, scores: Array) -> Array:
    """A binary loss's hyperparameter: one number, or one for each label, spread like `scores`."""
    value = as_array(value)
    shape(name, value, (), scores.shape[-1:], meaning="one number or one for each label")
    checked = in_range(name, value, interval, scores.dtype)
    return like(jnp.broadcast_to(checked, scores.shape), scores) if value.ndim else checked


def flag(name: str, value: Any) -> Array:
    """True or false. It may be traced, as a rule's fields are."""
    if not is_traced(value) and (np.ndim(value) or value not in (False, True)):
        raise InputError(f"`{name}` must be True or False; got {value!r:.60}.")
    return jnp.asarray(value, bool)


def is_zero(value: Any) -> bool:
    """Whether a keyword is known, while tracing, to be 0 or False."""
    return isinstance(value, numbers.Real) and value == 0


def probabilities(value: ArrayLike, name: str = "probabilities") -> Array:
    """Numbers in [0, 1] in float32 at least, checked as `in_range` does."""
    p = in_range(name, as_array(value), PROBABILITY, floats(value).dtype)
    return jnp.where(p > 1, 1, jnp.where(p < 0, 0, p))


def rows_sum_to_one(p: Any) -> None:
    """Refuses rows `[N, K]` that are further from a distribution than rounding explains."""
    sums = p.sum(axis=1)
    row = np.argmax(np.abs(sums - 1))
    if abs(sums[row] - 1) > 0.05:
        raise InputError(
            f"Row {row} of `probabilities` sums to {sums[row]:.3g}, not 1. Class probabilities "
            "come from a softmax over all classes."
        )


def cost_shape(cost: Any, examples: Shape) -> Any:
    """`cost` as an array: one number, or broadcast to one for each example."""
    meaning = "one number or one for each example"
    return broadcast("cost", as_array(cost), (), examples, meaning=meaning)


def deferral_scores(logits: ArrayLike, num_experts: int) -> Array:
    """Logits `[..., K + J]` in float32 at least, with K at least 2."""
    logits = floats(logits)
    if logits.ndim == 0 or logits.shape[-1] < 2 + num_experts:
        raise ShapeError(
            "`logits` needs an output for each of at least 2 classes, and then one for each expert "
            f"({num_experts}); got shape {logits.shape}."
        )
    return logits


def expert_shape(experts: Any, examples: Shape) -> Any:
    """`experts` as an array `[*examples, J]`, with J at least 1."""
    experts = as_array(experts)
    if experts.ndim == 0 or experts.shape[:-1] != examples or experts.shape[-1] == 0:
        wanted = ", ".join([*map(str, examples), "J"])
        raise InputError(
            f"`experts` must have shape ({wanted}), the predictions of J experts for each example; "
            f"got {experts.shape}. For one expert, pass `answers[..., None]`."
        )
    return experts


def expert_answers(experts: Any, num_classes: int) -> tuple[Array, Array]:
    """Answers `[..., J]` as integers, and for each example whether all are a class or -1."""
    known = Interval(
        -1,
        num_classes,
        "[)",
        "An expert's prediction is a class index, or -1 if they were not asked.",
    )
    if not is_traced(experts):
        known.check_cells("experts", experts)
        if experts.dtype.kind == "f" and (experts % 1).any():
            at = tuple(np.argwhere(experts % 1)[0])
            raise InputError(f"`{_cell('experts', at)}` is {experts[at]:g}. {known.advice}")
    integers("experts", experts)
    answers = jnp.asarray(experts, int)
    valid = known.contains(answers)
    return jnp.where(valid, answers, -1), valid.all(axis=-1)


def spoiled_by(values: Array, *checked: Array, valid: Any = True) -> Array:
    """`values`, with NaN in them and their gradient where `in_range` gave NaN or not `valid`."""
    for argument in checked:
        valid &= ~jnp.isnan(argument)
    return nan_unless(jnp.asarray(valid), values)
