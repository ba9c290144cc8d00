"""Metric states that are built inside `jit` or `pmap`, merged, and read once at the end.

A state holds integers, so the result is the same to the last bit for any batch size, row order and
number of devices. Across devices, `jax.lax.psum(state, axis_name)` merges them.

Each field is a tally: a fixed-point number whose last axis holds five base-2**15 digits, from
2**-30 up. Float32 stops counting at 2**24; integers add exactly and in any order, with no need of
int64. The spare bits let up to 65,536 tallies be added, as `psum` does, before a carry is needed.
"""

import functools
from typing import Any, NamedTuple, TypeVar

import chex  # type: ignore[import-untyped]
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, _meshes
from jaxreject._errors import InputError
from jaxreject.decisions import REJECT
from jaxreject.metrics import _calibration, _rejection

_BITS = 15
_BASE = 2**_BITS
_DIGITS, _FRACTION_DIGITS = 5, 2

State = TypeVar("State")


def _zeros(*shape: int) -> Array:
    return jnp.zeros((*shape, _DIGITS), jnp.int32)


def _carried(tally: Array) -> Array:
    """The same number with every digit but the highest under the base."""
    chex.assert_axis_dimension(tally, -1, _DIGITS)
    digits = list(jnp.moveaxis(tally, -1, 0))
    for place in range(_DIGITS - 1):
        digits[place + 1] += digits[place] >> _BITS
        digits[place] &= _BASE - 1
    return jnp.stack(digits, axis=-1)


def _add_up(values: Array, groups: Any = 0, num_groups: int = 1) -> Array:
    """`[num_groups]` tallies of booleans, or of numbers in [0, 1] rounded to 2**-30."""
    add = functools.partial(_digit_sums, num_groups=num_groups)
    return _meshes.auto_sharded(add, values, jnp.asarray(groups), keep=0)


def _digit_sums(values: Array, groups: Array, num_groups: int) -> Array:
    if values.dtype == bool:
        digits = {_FRACTION_DIGITS: values}
    else:
        fixed = jnp.round(values * float(_BASE**_FRACTION_DIGITS)).astype(jnp.int32)
        digits = {0: fixed & (_BASE - 1), 1: fixed >> _BITS}
    # No block is long enough for a digit's sum to overflow. Flattening would gather sharded values.
    blocks = jnp.arange(values.size).reshape(values.shape) >> _BITS
    sums = _zeros(values.size // _BASE + 1, num_groups)
    for place, digit in digits.items():
        sums = sums.at[blocks, groups, place].add(digit.astype(jnp.int32))
    return _carried(_carried(sums).sum(axis=0, dtype=jnp.int32))


def _read(tally: Array) -> NDArray[np.float64]:
    """The numbers, on the host."""
    return np.asarray(tally, np.float64) @ float(_BASE) ** (np.arange(_DIGITS) - _FRACTION_DIGITS)


def _merge(first: State, second: State) -> State:
    shapes = [[leaf.shape for leaf in jax.tree.leaves(state)] for state in (first, second)]
    if type(first) is not type(second) or shapes[0] != shapes[1]:
        raise InputError("These states differ in kind, bins or labels. Build both the same way.")
    return jax.tree.map(lambda a, b: _carried(a + b), first, second)


def _counted(where: ArrayLike | None, shape: _checks.Shape) -> Array:
    """The mask at full shape, from one flag for each entry or for each row."""
    mask = jnp.ones(shape, bool) if where is None else _checks.on_device(where).astype(bool)
    mask = _checks.broadcast("where", mask, shape, shape[:-1] or shape, meaning="false for padding")
    return mask if mask.shape == shape else jnp.broadcast_to(mask[..., None], shape)


def _count(flags: Array) -> Array:
    return _add_up(flags)[0]


def _check_readable(invalid: Array, total: float, wanted: str) -> None:
    if invalid.ndim != 1:
        raise InputError(
            "This state has a device axis. Merge it with `psum`, and take one replica."
        )
    if bad := int(_read(invalid)):
        raise InputError(
            f"{bad:,} entries were NaN or out of range. {wanted} Mask padding with `where`."
        )
    if not total:
        raise InputError("The state is empty; a metric needs at least one example.")


class RejectionFigures(NamedTuple):
    """The rejection metrics that `RejectionState.compute` returns, with the number of examples."""

    zero_one_c: float
    rejection_rate: float
    accepted_error: float
    examples: int


class RejectionState(NamedTuple):
    """Running totals for the rejection metrics, which can be accumulated inside `jit`.

    Examples:
        >>> batch = RejectionState.from_batch([0, REJECT, 9], [0, 1, 0], cost=0.25, where=[1, 1, 0])
        >>> RejectionState.empty().merge(batch).compute().zero_one_c
        0.125
    """

    examples: Array
    rejected: Array
    wrong: Array
    rejection_cost: Array
    invalid: Array

    @classmethod
    def empty(cls) -> "RejectionState":
        return cls(*(_zeros() for _ in cls._fields))

    @classmethod
    def from_batch(
        cls,
        decisions: ArrayLike,
        labels: ArrayLike,
        *,
        cost: ArrayLike,
        where: ArrayLike | None = None,
    ) -> "RejectionState":
        """The state of one batch, as for `zero_one_c`. `where` is false for padding."""
        decisions, labels = _checks.on_device(decisions), _checks.on_device(labels)
        _checks.shape("labels", labels, decisions.shape, meaning="one for each decision")
        _checks.integers("decisions", decisions)
        _checks.integers("labels", labels)
        decisions = decisions.astype(int)  # An unsigned type cannot be compared with REJECT.
        cost = _checks.floats(_checks.cost_shape(cost, labels.shape))
        counted = _counted(where, labels.shape)
        valid = _rejection.DECISION.contains(decisions) & _rejection.LABEL.contains(labels)
        valid &= _checks.COST.contains(cost)
        rejected = counted & (decisions == REJECT)
        return cls(
            examples=_count(counted),
            rejected=_count(rejected),
            wrong=_count(counted & ~rejected & (decisions != labels)),
            rejection_cost=_add_up(jnp.where(rejected & valid, cost, 0))[0],
            invalid=_count(counted & ~valid),
        )

    def merge(self, other: "RejectionState") -> "RejectionState":
        return _merge(self, other)

    def compute(self) -> RejectionFigures:
        """Computes the metrics on the host. Raises an error if an entry was out of range."""
        examples, rejected, wrong, paid, _ = (float(_read(tally).sum()) for tally in self)
        _check_readable(self.invalid, examples, "Labels are 0 or more, and costs in [0, 1].")
        error = wrong / (examples - rejected) if examples > rejected else float("nan")
        return RejectionFigures(
            (wrong + paid) / examples, rejected / examples, error, int(examples)
        )


class CalibrationState(NamedTuple):
    """Running totals for `calibration_errors` in bins of equal width.

    For K classes, pass each example's top probability and whether its class is right.

    Examples:
        >>> batch = CalibrationState.from_batch([0.25, 0.75], [1, 1], num_bins=1)
        >>> CalibrationState.empty(num_bins=1).merge(batch).compute().ece
        0.5
    """

    predictions: Array
    probability: Array
    positives: Array
    invalid: Array

    @classmethod
    def empty(cls, *, num_bins: int = 15, num_labels: int | None = None) -> "CalibrationState":
        """An empty state. Give `num_labels` to merge it with states built with `per_label`."""
        shape = (num_bins,) if num_labels is None else (num_labels, num_bins)
        return cls(_zeros(*shape), _zeros(*shape), _zeros(*shape), _zeros())

    @classmethod
    def from_batch(
        cls,
        probabilities: ArrayLike,
        labels: ArrayLike,
        *,
        num_bins: int = 15,
        per_label: bool = False,
        where: ArrayLike | None = None,
    ) -> "CalibrationState":
        """The state of one batch. `where` has one flag for each entry, or for each example."""
        given, labels = _checks.on_device(probabilities), _checks.on_device(labels)
        _checks.shape("labels", labels, given.shape, meaning="one for each probability")
        _calibration.check_label_axis(given, per_label)
        p, counted = _checks.floats(given), _counted(where, given.shape)
        valid = _checks.PROBABILITY.contains(p) & ((labels == 0) | (labels == 1))
        p = jnp.where(counted & valid, jnp.clip(p, 0, 1), 0)
        inner_edges = _calibration.equal_width_edges(num_bins, given.dtype)[1:-1].astype(p.dtype)
        # Inside `shard_map`, JAX 0.7 refuses `searchsorted`.
        groups: Any = jnp.sum(p[..., None] > inner_edges[(None,) * p.ndim], -1, jnp.int32)
        shape = (p.shape[-1], num_bins) if per_label else (num_bins,)
        if per_label:
            groups += num_bins * jax.lax.broadcasted_iota(groups.dtype, p.shape, p.ndim - 1)

        def by_bin(values: Array) -> Array:
            return _add_up(values, groups, int(np.prod(shape))).reshape(*shape, -1)

        return cls(
            by_bin(counted), by_bin(p), by_bin(counted & (labels == 1)), _count(counted & ~valid)
        )

    def merge(self, other: "CalibrationState") -> "CalibrationState":
        return _merge(self, other)

    def compute(
        self, *, ace_over: _calibration.AceOver = "filled"
    ) -> _calibration.CalibrationErrors:
        """Computes the metrics on the host. Raises an error if an entry was out of range."""
        count, total, positives, _ = map(_read, self)
        _check_readable(
            self.invalid, count.sum(), "Pass probabilities, not logits, and labels of 0 or 1."
        )
        edges = _calibration.equal_width_edges(count.shape[-1], np.float64)
        edges = np.broadcast_to(edges, (*count.shape[:-1], len(edges)))
        return _calibration.summarise(edges, count.astype(np.int64), total, positives, ace_over)
