"""Metric states that are built inside `jit` or `pmap`, merged, and read once at the end.

A state holds integers, so the result is the same to the last bit for any batch size, row order and
number of devices. Across devices, `jax.lax.psum(state, axis_name)` merges them.
"""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.decisions import REJECT
from jaxreject.metrics import _calibration, _rejection, _tally

State = TypeVar("State")


def _merge(first: State, second: State) -> State:
    shapes = [[leaf.shape for leaf in jax.tree.leaves(state)] for state in (first, second)]
    if type(first) is not type(second) or shapes[0] != shapes[1]:
        raise InputError("These states differ in kind, bins or labels. Build both the same way.")
    return jax.tree.map(lambda a, b: _tally.carried(a + b), first, second)


def _counted(where: ArrayLike | None, shape: _checks.Shape) -> Array:
    """The mask at full shape, from one flag for each entry or for each row."""
    mask = jnp.ones(shape, bool) if where is None else _checks.on_device(where).astype(bool)
    mask = _checks.broadcast("where", mask, shape, shape[:-1] or shape, meaning="false for padding")
    return mask if mask.shape == shape else jnp.broadcast_to(mask[..., None], shape)


def _count(flags: Array) -> Array:
    return _tally.add_up(flags)[0]


def _check_readable(invalid: Array, total: float, wanted: str) -> None:
    if invalid.ndim != 1:
        raise InputError(
            "This state has a device axis. Merge it with `psum`, and take one replica."
        )
    if bad := int(_tally.read(invalid)):
        raise InputError(
            f"{bad:,} entries were NaN or out of range. {wanted} Mask padding with `where`."
        )
    if not total:
        raise InputError("The state is empty; a metric needs at least one example.")


class RejectionFigures(NamedTuple):
    """The values of `zero_one_c`, `rejection_rate` and `accepted_error`, and the examples seen."""

    zero_one_c: float
    rejection_rate: float
    accepted_error: float
    examples: int


class RejectionState(NamedTuple):
    """Running totals for the rejection metrics.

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
        return cls(*(_tally.zeros() for _ in cls._fields))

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
            rejection_cost=_tally.add_up(jnp.where(rejected & valid, cost, 0))[0],
            invalid=_count(counted & ~valid),
        )

    def merge(self, other: "RejectionState") -> "RejectionState":
        return _merge(self, other)

    def compute(self) -> RejectionFigures:
        """The figures, on the host. It raises if any counted entry was out of range."""
        examples, rejected, wrong, paid, _ = (float(_tally.read(tally).sum()) for tally in self)
        _check_readable(self.invalid, examples, "Labels are 0 or more, and costs in [0, 1].")
        error = wrong / (examples - rejected) if examples > rejected else float("nan")
        return RejectionFigures(
            (wrong + paid) / examples, rejected / examples, error, int(examples)
        )


class CalibrationState(NamedTuple):
    """Running totals for `calibration_errors` in bins of equal width.

    For the top label, pass each row's top probability and whether its class is right.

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
        """A state of nothing. Give `num_labels` to merge it with those built `per_label`."""
        shape = (num_bins,) if num_labels is None else (num_labels, num_bins)
        return cls(_tally.zeros(*shape), _tally.zeros(*shape), _tally.zeros(*shape), _tally.zeros())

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
        """The state of one batch. `where` has one flag for each entry, or for each row."""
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
            return _tally.add_up(values, groups, int(np.prod(shape))).reshape(*shape, -1)

        return cls(
            by_bin(counted), by_bin(p), by_bin(counted & (labels == 1)), _count(counted & ~valid)
        )

    def merge(self, other: "CalibrationState") -> "CalibrationState":
        return _merge(self, other)

    def compute(
        self, *, ace_over: _calibration.AceOver = "filled"
    ) -> _calibration.CalibrationErrors:
        """The errors, on the host. It raises if any counted entry was out of range."""
        count, total, positives, _ = map(_tally.read, self)
        _check_readable(
            self.invalid, count.sum(), "Pass probabilities, not logits, and labels of 0 or 1."
        )
        edges = _calibration.equal_width_edges(count.shape[-1], np.float64)
        edges = np.broadcast_to(edges, (*count.shape[:-1], len(edges)))
        return _calibration.summarise(edges, count.astype(np.int64), total, positives, ace_over)
