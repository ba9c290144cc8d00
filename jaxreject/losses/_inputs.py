"""The conventions that every loss shares: checks, the `where` mask, and NaN for traced faults."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, _meshes, _numerics, _softmax
from jaxreject._errors import InputError
from jaxreject._meshes import like


class Inputs(NamedTuple):
    """A loss's checked arguments, with harmless values wherever `where` is false."""

    logits: Array
    labels: Array
    valid: Array
    where: Array | NDArray[np.bool_] | None

    @property
    def is_soft(self) -> bool:
        """Whether multi-class labels are a weight for each class, and not an index."""
        return self.labels.ndim == self.logits.ndim

    def scalar(self, name: str, value: ArrayLike, interval: _checks.Interval) -> Array:
        return _checks.scalar(name, value, interval, self.logits.dtype)

    def per_label(self, name: str, value: ArrayLike, interval: _checks.Interval) -> Array:
        return _checks.per_label(name, value, interval, self.logits)

    def cost(self, cost: ArrayLike, interval: _checks.Interval) -> Array:
        cost = _checks.cost_shape(cost, self.logits.shape[:-1])
        if np.ndim(cost):
            cost = blank(cost, self.where)
        return like(_checks.in_range("cost", cost, interval, self.logits.dtype), self.logits)

    def faults_in_weights(self) -> "Inputs":
        """Soft labels with NaN for a bad weight, in place of a pass over them to find `valid`.

        It serves a loss in which one NaN weight spoils the example's value and whole gradient.
        """
        if not self.is_soft:
            return self
        return self._replace(labels=nan_for_bad(self.labels), valid=jnp.asarray(True))

    def smoothed(self, label_smoothing: ArrayLike, *, extra: int = 0) -> "Inputs":
        """`faults_in_weights`, with that share of each row's weight spread over its classes.

        The `extra` last outputs get none, nor does a class that a logit of `-inf` removes. The
        weights are as wide as the logits, but XLA computes each where it is used, and stores none.
        """
        if _checks.is_zero(label_smoothing):
            return self.faults_in_weights()
        share = self.scalar("label_smoothing", label_smoothing, _checks.UNIT)
        present = _softmax.without_last(self.logits, extra) != -jnp.inf
        each = share / jnp.maximum(present.sum(axis=-1, dtype=share.dtype), 1)
        if self.is_soft:
            weights = nan_for_bad(self.padded_weights())
            each *= weights.sum(axis=-1)
        else:
            weights = _softmax.one_hot(self.labels, self.logits).astype(share.dtype)
            each = _numerics.nan_unless(self.valid, each)
        weights = (1 - share) * weights + present.astype(share.dtype) * each[..., None]
        return self._replace(labels=weights, valid=jnp.asarray(True))

    def padded_weights(self, extra: Array | None = None) -> Array:
        """Soft labels as wide as the logits: the outputs after the classes get `extra`, or 0."""
        weights = self.widened(self.labels, at_end=False)
        return weights if extra is None else weights + self.widened(extra, at_end=True)

    def widened(self, values: Array, *, at_end: bool) -> Array:
        """`values` among zeros, like the logits. A concatenation would move sharded classes."""
        missing = self.logits.shape[-1] - values.shape[-1]
        widths = [(0, 0)] * (values.ndim - 1) + [(missing, 0) if at_end else (0, missing)]
        return _meshes.auto_sharded(
            lambda _, part: jnp.pad(part, widths), self.logits, values, keep=values.ndim
        )

    def finish(self, values: Array, *hyperparameters: Array) -> Array:
        """`values`, with NaN where an input was out of range and 0 where masked."""
        values = _checks.spoiled_by(values, *hyperparameters, valid=self.valid)
        return blank(values, self.where)


def blank(values: Any, where: Any) -> Any:
    """`values` with 0 where masked, still concrete if both were."""
    if where is None:
        return values
    zero = np.zeros((), values.dtype)
    if isinstance(values, np.ndarray) and not _checks.is_traced(where):
        return np.where(where, values, zero)
    values = jnp.asarray(values)
    return jnp.where(like(where, values), values, zero)


def checked_mask(where: ArrayLike | None, *shapes: _checks.Shape) -> Any:
    if where is None:
        return None
    meaning = "one flag for each label"
    mask = _checks.broadcast("where", _checks.as_array(where), *shapes, meaning=meaning)
    if mask.dtype != bool:
        raise InputError(f"`where` must be boolean; got {mask.dtype}. To weight, multiply instead.")
    return mask


_WEIGHT = _checks.Interval(
    0, np.inf, "[)", "Labels with a class axis are weights. Mask padding with `where`."
)


def nan_for_bad(weights: Array) -> Array:
    return _numerics.nan_unless(_WEIGHT.contains(weights), weights)


class Extra(NamedTuple):
    """The outputs that follow the classes, and what an error calls them."""

    outputs: int
    meaning: str


REJECT_OUTPUT = Extra(1, "logit is the reject output")


def multiclass(
    logits: ArrayLike, labels: ArrayLike, where: ArrayLike | None, *, extra: Extra | None = None
) -> Inputs:
    """Checks logits `[..., K + extra.outputs]` against indices `[...]` or weights `[..., K]`."""
    logits, targets = _checks.class_scores("logits", logits), _checks.as_array(labels)
    examples, num_classes = logits.shape[:-1], logits.shape[-1] - (extra.outputs if extra else 0)
    meaning = "a class or a weight for each class, for each row of `logits`"
    if extra:
        meaning += f", whose last {extra.meaning}"
    _checks.shape("labels", targets, examples, (*examples, num_classes), meaning=meaning)
    mask = checked_mask(where, examples)
    is_soft = targets.shape != examples
    if not is_soft:
        _checks.integers("labels", targets)
    if mask is not None:
        targets = blank(targets, mask[..., None] if is_soft else mask)
        logits = blank(logits, mask[..., None])

    if is_soft:
        if not _checks.is_traced(targets):
            _WEIGHT.check("labels", targets)
        weights = like(jnp.asarray(targets, logits.dtype), logits)
        return Inputs(logits, weights, _WEIGHT.contains(weights).all(axis=-1), mask)

    advice = "Mask padding with `where`."
    if extra:
        advice = f"The last {extra.meaning}, so K classes need K + {extra.outputs} logits. {advice}"
    known = _checks.Interval(0, num_classes, "[)", advice)
    if not _checks.is_traced(targets):
        known.check("labels", targets)
    classes = like(jnp.asarray(targets, int), logits)
    valid = known.contains(classes)
    return Inputs(logits, jnp.where(valid, classes, 0), valid, mask)


class Experts(NamedTuple):
    """Each expert's answer `[..., J]`, and the weight of the labels for which it is right."""

    answers: Array
    right: Array

    @property
    def asked(self) -> Array:
        return self.answers >= 0


def deferral(
    logits: ArrayLike, labels: ArrayLike, experts: ArrayLike, where: ArrayLike | None
) -> tuple[Inputs, Experts]:
    """`multiclass` for logits `[..., K + J]` and the experts' answers `[..., J]`."""
    logits = _checks.floats(logits)
    answers = _checks.expert_shape(experts, logits.shape[:-1])
    count = answers.shape[-1]
    num_classes = _checks.deferral_scores(logits, count).shape[-1] - count
    meaning = "logit defers to the expert" if count == 1 else f"{count} logits defer to the experts"
    x = multiclass(logits, labels, where, extra=Extra(count, meaning))
    answers = blank(answers, None if x.where is None else x.where[..., None])
    answers, valid = (like(part, logits) for part in _checks.expert_answers(answers, num_classes))
    answers = jnp.where(valid[..., None], answers, 0)  # Or NaN would not reach their gradients.
    if x.is_soft:
        right = jnp.where(answers < 0, 0, _softmax.take(x.labels, answers))
    else:
        right = (answers == x.labels[..., None]).astype(logits.dtype)
    x = x.faults_in_weights()
    return x._replace(valid=x.valid & valid), Experts(answers, right)


def actions(logits: ArrayLike, costs: ArrayLike, where: ArrayLike | None) -> Inputs:
    """Checks logits against costs of their shape. An action's weight is what it saves."""
    logits, paid = _checks.class_scores("logits", logits), _checks.as_array(costs)
    _checks.shape("costs", paid, logits.shape, meaning="one for each logit, like `table[labels]`")
    mask = checked_mask(where, logits.shape[:-1])
    if mask is not None:
        paid, logits = blank(paid, mask[..., None]), blank(logits, mask[..., None])
    if not _checks.is_traced(paid):
        _checks.FINITE_COST.check_cells("costs", paid)
    paid = like(jnp.asarray(paid, logits.dtype), logits)
    savings = _softmax.row_max(paid) - paid
    # Costs that XLA computes twice may pass their own maximum by rounding.
    savings = jnp.where((savings < 0) & jnp.isfinite(paid), 0, savings)
    return Inputs(logits, savings, jnp.asarray(True), mask).faults_in_weights()


_BINARY = _checks.Interval(0, 1, advice="For labels of -1 and +1, pass `labels > 0`.")


def binary(logits: ArrayLike, labels: ArrayLike, where: ArrayLike | None) -> Inputs:
    """Checks logits against labels of the same shape. The labels come out as floats."""
    logits, targets = _checks.floats(logits), _checks.as_array(labels)
    _checks.shape("labels", targets, logits.shape, meaning="one for each logit")
    mask = checked_mask(where, targets.shape)
    targets, logits = blank(targets, mask), blank(logits, mask)
    if not _checks.is_traced(targets):
        _BINARY.check("labels", targets)
    targets = like(jnp.asarray(targets, logits.dtype), logits)
    return Inputs(logits, targets, _BINARY.contains(targets), mask)
