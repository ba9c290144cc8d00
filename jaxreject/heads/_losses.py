"""Any loss from an output layer: which blocks it goes by, and what it is shown of each."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export, lax
from jax.typing import ArrayLike

from jaxreject import _checks, _numerics, _softmax, _summary, losses
from jaxreject._errors import InputError
from jaxreject.heads._blocks import (
    ColumnBlocks,
    Columns,
    Layer,
    by_rows,
    on_flat_examples,
    summarise,
)

Loss = Callable[..., Array]

_OF_THE_LABELS_SOFTMAX = (
    losses.cross_entropy,
    losses.generalized_cross_entropy,
    losses.mean_absolute_error,
    losses.softmax_focal,
)
_BINARY = (
    losses.asymmetric,
    losses.beta,
    losses.binary_cross_entropy,
    losses.binary_focal,
    losses.proper,
    losses.spa,
)
# JAX's primitives under which no entry of an array affects another.
_ELEMENTWISE = """abs add and broadcast_in_dim clamp convert_element_type copy custom_jvp_call div
    eq erf erfc exp exp2 expm1 ge gt integer_pow is_finite jit le log log1p logistic lt max min mul
    ne neg not or pow rsqrt select_n sign sqrt square stop_gradient sub tanh"""


def _unwrapped(loss: Any, keywords: dict[str, Any]) -> tuple[Loss, dict[str, Any]]:
    while isinstance(loss, functools.partial) and not loss.args:
        loss, keywords = loss.func, loss.keywords | keywords
    return loss, keywords


def _is_for_each_example(value: Any, examples: tuple[int, ...]) -> bool:
    if not isinstance(value, Array | np.ndarray) or not 0 < len(examples) <= value.ndim:
        return False
    if len(examples) == 1:  # An axis of length 1 will broadcast in a block too.
        return value.shape[0] == examples[0]
    return all(n in (1, m) for n, m in zip(value.shape, examples, strict=False))


class _Call(NamedTuple):
    """A loss and its arguments, with zeros for the examples that are masked."""

    loss: Loss
    layer: Layer
    where: Any
    own: dict[str, Any]  # The keywords that have a value for each example.
    shared: dict[str, Any]

    @classmethod
    def checked(cls, loss: Loss, layer: Layer, where: Any, keywords: dict[str, Any]) -> "_Call":
        loss, keywords = _unwrapped(loss, keywords)
        examples, partials = layer.features.shape[:-1], keywords.pop("where", None)
        where = losses.checked_mask(partials if where is None else where, examples)
        call = cls(loss, layer, where, {}, {})
        for name, value in keywords.items():
            if isinstance(value, list | tuple) and (loss in _BINARY or name in ("cost", "experts")):
                value = _checks.as_array(value)
            if loss in _BINARY or not _is_for_each_example(value, examples):
                call.shared[name] = value
                continue
            if value.shape == layer.kernel.shape[1:] and name != "cost":
                raise InputError(
                    f"`{name}` could be for each example or for each output, since there are "
                    f"{len(value)} of both. Give it the shape [N, 1] or [1, V]."
                )
            whole = examples + value.shape[len(examples) :]
            grown = (np if isinstance(value, np.ndarray) else jnp).broadcast_to(value, whole)
            call.own[name] = call.masked(grown)
        return call._replace(layer=layer._replace(features=call.masked(layer.features)))

    def masked(self, x: Any) -> Any:
        if self.where is None:
            return x
        return losses.blank(x, self.where[(..., *[None] * (x.ndim - self.where.ndim))])

    def traced(self, labels: Any = None) -> Any:
        """The plain form's result, in shape only. Concrete arguments get the loss's own checks."""
        features, kernel, _ = self.layer
        logits = jax.ShapeDtypeStruct(features.shape[:-1] + kernel.shape[1:], self.layer.dtype)

        def plain(u: Array) -> Array:
            return self.loss(u, u * 0 if labels is None else labels, **self.own, **self.shared)

        return jax.eval_shape(plain, logits)

    def finish(self, by_blocks: Callable[..., Array], labels: Any, valid: Any) -> Array:
        """`by_blocks(loss, layer, labels, where, own keywords)`, which has the examples in rows."""
        examples = self.layer.features.shape[:-1]
        where = jnp.ones(examples, bool) if self.where is None else self.where
        traced = {n: v for n, v in self.shared.items() if isinstance(v, jax.core.Tracer)}

        def on_rows(layer: Layer, given: Any, traced: dict[str, Any]) -> Array:
            labels, where, own, valid = given
            loss = functools.partial(self.loss, **self.shared | traced)
            values = _numerics.nan_unless(valid, by_blocks(loss, layer, labels, where, own))
            return jnp.where(where, values, 0)

        given = labels, where, self.own, jnp.broadcast_to(valid, examples)
        return on_flat_examples(on_rows, self.layer, given, traced)


def _is_other(columns: Columns, picked: Array) -> Array:
    indices = columns.indices
    is_other = columns.is_new[None, None]
    for place in range(picked.shape[1]):
        is_other &= indices != picked[:, place, None, None]
    return is_other


@jax.custom_vjp
def _picked_and_others(layer: Layer, picked: Array) -> tuple[Array, Array, Array]:
    """The logits at `picked` `[N, J]`, and the others' top and their logsumexp's excess over it.

    The top counts as a constant.
    """
    blocks = ColumnBlocks(layer)

    def step(so_far: Any, logits: Array, columns: Columns) -> Any:
        places, are_here = columns.places(picked)
        others = summarise(jnp.where(_is_other(columns, picked), logits, -jnp.inf))
        found = jnp.where(are_here, _softmax.take(logits, places), so_far[0])
        return found, _summary.merge(so_far[1], others)

    nothing = (
        blocks.full(0, picked.shape[1]),
        _summary.Summary(blocks.full(-jnp.inf), blocks.full(0)),
    )
    found, parts = blocks.fold(step, nothing)
    top = parts.top.max(axis=1)
    odds = (1 + parts.rest) * jnp.exp(_summary.below(parts.top, top[:, None]))
    return found.sum(axis=1), top, jnp.log(odds.sum(axis=1))


def _picked_and_others_forward(layer: Layer, picked: Array) -> tuple[Any, Any]:
    found, top, excess = _picked_and_others(layer, picked)
    return (found, top, excess), (layer, picked, lax.stop_gradient(top), excess)


def _picked_and_others_gradient(saved: Any, by_results: Any) -> tuple[Layer, None]:
    layer, picked, top, excess = saved
    by_found, _, by_excess = by_results

    def slopes(logits: Array, columns: Columns) -> tuple[Array, None]:
        # An infinite top is at a gap of 0 from itself.
        has_gap = _is_other(columns, picked) & ~(jnp.isinf(logits) & (logits == top[:, None, None]))
        gaps = jnp.where(has_gap, logits - top[:, None, None], 0)
        by_logits = jnp.exp(gaps - excess[:, None, None]) * by_excess[:, None, None]
        for place in range(picked.shape[1]):
            is_picked = columns.indices == picked[:, place, None, None]
            by_logits = jnp.where(is_picked, by_found[:, place, None, None], by_logits)
        return by_logits, None

    return ColumnBlocks(layer).pull_back(slopes)[0], None


_picked_and_others.defvjp(_picked_and_others_forward, _picked_and_others_gradient)


def _extra_outputs(call: _Call) -> int | None:
    """How many outputs follow the classes, if the loss cannot tell the wrong classes apart."""
    keywords = call.shared | call.own
    base, of_base = _unwrapped(keywords.get("base", losses.generalized_cross_entropy), {})
    if not all(_checks.is_zero(given.get("label_smoothing", 0)) for given in (keywords, of_base)):
        return None
    if call.loss is losses.rejection_surrogate:
        return 1 if base in _OF_THE_LABELS_SOFTMAX else None
    if call.loss in (losses.softmax_deferral, losses.realizable_deferral):
        return np.shape(keywords["experts"])[-1]
    if call.loss is losses.deep_gamblers:
        return 1
    return 0 if call.loss in _OF_THE_LABELS_SOFTMAX else None


def _with_wrong_classes_merged(
    extra: int, loss: Any, layer: Layer, labels: Array, where: Array, own: dict[str, Any]
) -> Array:
    """The loss on two classes: the label, and one with the probability of all the others."""
    classes = layer.kernel.shape[1] - extra
    last = jnp.broadcast_to(classes + jnp.arange(extra), (labels.shape[0], extra))
    picked = jnp.concatenate([labels[:, None], last], axis=1)
    found, top, excess = _picked_and_others(*layer.varying_alike(picked))
    # A shift changes no softmax, and keeps the digits of the excess.
    top, shift = lax.stop_gradient((top, jnp.maximum(top, found[:, 0])))
    shift = jnp.where(jnp.isfinite(shift), shift, 0)[:, None]
    others, found = top[:, None] - shift + excess[:, None], found - shift
    logits = jnp.concatenate([found[:, :1], others, found[:, 1:]], axis=1)
    keywords, first = loss.keywords | own, jnp.zeros_like(labels)
    valid = labels < classes
    if "experts" in keywords:
        answers = jnp.reshape(jnp.asarray(keywords["experts"]), (labels.shape[0], extra))
        valid &= jnp.all((answers >= -1) & (answers < classes), axis=1)
        keywords["experts"] = jnp.where(answers < 0, -1, answers != labels[:, None])
    if loss.func is losses.deep_gamblers:  # Its payoff is limited by the true number of classes.
        payoff = losses.checked_payoff(keywords["payoff"], classes, logits.dtype)
        values = _checks.spoiled_by(losses.gamblers_loss(logits, first, -jnp.log(payoff)), payoff)
    else:
        values = loss.func(logits, first, **keywords)
    return _numerics.nan_unless(valid, values)


def _multiclass_by_rows(loss: Loss, layer: Layer, labels: Array, where: Array, own: Any) -> Array:
    return by_rows(lambda u, given: loss(u, given[0], **given[1]), layer, (labels, own), where)


def _checked_indices(name: str, indices: Any, known: _checks.Interval) -> tuple[Array, Array]:
    """Integer indices with 0 for a traced one that is out of range, and which are in range."""
    if not _checks.is_traced(indices):
        known.check(name, indices)
    indices = jnp.asarray(indices, int)
    valid = known.contains(indices)
    return indices * valid, valid


def multiclass(
    loss: Loss,
    features: ArrayLike,
    kernel: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    **keywords: Any,
) -> Array:
    """Computes `loss(features @ kernel + bias, labels, **keywords)` without storing the logits.

    With integer labels, these losses are computed in blocks of the kernel's columns, which takes
    the least memory: `cross_entropy`, `generalized_cross_entropy`, `mean_absolute_error`,
    `softmax_focal`, `rejection_surrogate` over any of those, `deep_gamblers`, `softmax_deferral`
    and `realizable_deferral`. Pass the function itself or a `functools.partial` of it, not a
    lambda.

    Any other loss, or one of these with `label_smoothing`, is computed in blocks of examples. That
    also needs one float32 array as large as the kernel, for the gradient.

    Args:
        loss: Any `loss(logits, labels, **keywords)` that gives one value for each example. It need
            not take `where`.
        features: `[..., D]`.
        kernel: `[D, V]`. V includes any outputs that reject or defer.
        labels: `[...]`, integers in [0, V); or `[..., K]`, whatever the loss takes for each class.
        bias: `[V]`. A bias of `-inf` removes its output.
        where: `[...]`, false for examples that get zero value and gradient.
        **keywords: Passed to the loss. An array whose shape begins with `[...]`, such as a `cost`
            or `experts`, has a value for each example. Pass such arrays here, and not in a closure.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> kernel = jnp.array([[2.0, 0.0, 1.0]])  # Two classes, and the reject output.
        >>> print(f"{multiclass(losses.rejection_surrogate, [1.0], kernel, 0, cost=0.1):.4f}")
        1.1603
    """
    call = _Call.checked(loss, Layer.checked(features, kernel, bias), where, keywords)
    examples, outputs = call.layer.features.shape[:-1], call.layer.kernel.shape[1]
    targets = _checks.as_array(labels)
    meaning = "a class or a weight for each class, for each row of `features`"
    if targets.shape[: len(examples)] != examples:
        _checks.shape("labels", targets, examples, (*examples, outputs), meaning=meaning)
    targets = call.masked(targets)
    result = call.traced(targets)
    _checks.shape("loss(logits, labels)", result, examples, meaning="with no reduction")
    if targets.shape != examples or not jnp.issubdtype(targets.dtype, jnp.integer):
        return call.finish(_multiclass_by_rows, targets, True)
    known = _checks.Interval(0, outputs, "[)", "Mask padding with `where`.")
    classes, valid = _checked_indices("labels", targets, known)
    if (extra := _extra_outputs(call)) is None:
        return call.finish(_multiclass_by_rows, classes, valid)
    return call.finish(functools.partial(_with_wrong_classes_merged, extra), classes, valid)


def _marked(places: Array, are_here: Array, width: int, dtype: Any) -> Array:
    """Labels `[..., width]`, with 1 at those `places` `[..., P]` that are here."""

    def mark(at: Array) -> Array:
        return jnp.zeros_like(at, bool, width).at[at].set(True, mode="drop")

    for _ in places.shape[:-1]:  # As batch axes, these can stay sharded.
        mark = jax.vmap(mark)
    return mark(jnp.where(are_here, places, width)).astype(dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sum_over_columns(total: Callable[..., Array], layer: Layer, positives: Array, own: Any) -> Any:
    """The sum over the blocks of `total(logits, columns, positives, *own)` `[N, S]`."""
    blocks = ColumnBlocks(layer)
    return blocks.fold(lambda so_far, *at: so_far + total(*at, positives, *own), blocks.full(0))


def _sum_over_columns_gradient(total: Callable[..., Array], saved: Any, by_sum: Array) -> Any:
    layer, positives, own = saved

    def slopes(logits: Array, columns: Columns) -> tuple[Array, Any]:
        return jax.vjp(lambda u, own: total(u, columns, positives, *own), logits, own)[1](by_sum)

    by_layer, by_own = ColumnBlocks(layer).pull_back(slopes, jax.tree.map(jnp.zeros_like, own))
    return by_layer, None, by_own


_sum_over_columns.defvjp(
    lambda total, *given: (_sum_over_columns(total, *given), given), _sum_over_columns_gradient
)


def _multilabel_by_columns(
    loss: Any, layer: Layer, positives: Array, where: Array, own: Any
) -> Array:
    by_label = {
        k: jnp.asarray(v) for k, v in loss.keywords.items() if loss.func in _BINARY and np.ndim(v)
    }

    def total(logits: Array, columns: Columns, positives: Array, where: Array) -> Array:
        keywords = own | {name: x[columns.indices.ravel()] for name, x in by_label.items()}
        labels = _marked(*columns.places(positives), logits.shape[-1], logits.dtype)
        rows = (logits.shape[0], logits.shape[1] * logits.shape[2])
        logits = jnp.where(where[:, None, None], logits, 0)
        values = loss(logits.reshape(rows), labels.reshape(rows), **keywords).reshape(logits.shape)
        return jnp.sum(
            jnp.where(columns.is_new[None, None], values, 0), axis=-1, dtype=logits.dtype
        )

    layer, positives, where = layer.varying_alike(positives, where)
    blocks = ColumnBlocks(layer)
    block = blocks.full(0, blocks.width), blocks.columns(blocks.numbers[0])
    # What the loss closes over, such as a learnt hyperparameter, gets its gradient too.
    closed, hoisted = jax.closure_convert(
        lambda u, at, y: total(u, at, *y), *block, (positives, where)
    )
    return _sum_over_columns(closed, layer, (positives, where), hoisted).sum(axis=1)


def _multilabel_by_rows(loss: Loss, layer: Layer, positives: Array, where: Array, own: Any) -> Any:
    def total(logits: Array, given: Any) -> Array:
        labels = _marked(given[0], given[0] >= 0, logits.shape[-1], logits.dtype)
        return loss(logits, labels, **given[1]).reshape(len(logits), -1).sum(axis=-1)

    return by_rows(total, layer, (positives, own), where)


def _primitives(jaxpr: Any) -> Iterator[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for value in equation.params.values():
            if hasattr(value, "eqns"):
                yield from _primitives(value)


def _is_elementwise(call: _Call) -> bool:
    """Whether the loss's program treats each label alone and alike, however many there are."""
    if call.loss in _BINARY:
        return True
    examples = call.layer.features.shape[:-1]
    try:
        logits = jax.ShapeDtypeStruct(
            (*examples, *export.symbolic_shape("labels")), call.layer.dtype
        )
        program = jax.make_jaxpr(functools.partial(call.loss, **call.own, **call.shared))
        return set(_primitives(program(logits, logits).jaxpr)) <= set(_ELEMENTWISE.split())
    except Exception:  # It has been traced at the true size, so it needs that size.
        return False


def multilabel(
    loss: Loss,
    features: ArrayLike,
    kernel: ArrayLike,
    positives: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    **keywords: Any,
) -> Array:
    """Sums a binary loss over the logits `features @ kernel + bias`, without storing them.

    The binary losses in `losses` are computed in blocks of the kernel's columns, which takes the
    least memory. So is your own, if all its operations are elementwise. Any other loss, such as one
    that compares labels or weights them itself, is computed in blocks of examples. That also needs
    one float32 array as large as the kernel, for the gradient.

    Args:
        loss: Any `loss(logits, labels, **keywords)` that gives a value for each logit, or for each
            example. It gets labels of 0.0 and 1.0, and need not take `where`.
        features: `[..., D]`.
        kernel: `[D, L]`.
        positives: `[..., P]`, the distinct indices of each example's true labels, padded with -1.
        bias: `[L]`.
        where: `[...]`, false for examples that get zero value and gradient.
        **keywords: Passed to the loss. An array whose shape begins with `[...]` has a value for
            each example. A hyperparameter of a built-in loss may be `[L]`, a value for each label.

    Returns:
        `[...]`, each example's sum.

    Examples:
        >>> kernel = jnp.array([[-30.0, 0.0, 30.0]])
        >>> print(f"{multilabel(losses.binary_cross_entropy, [1.0], kernel, [2, -1]):.4f}")
        0.6931
    """
    call = _Call.checked(loss, Layer.checked(features, kernel, bias), where, keywords)
    examples, outputs = call.layer.features.shape[:-1], call.layer.kernel.shape[1]
    indices = _checks.as_array(positives)
    meaning = "the indices of the true labels, for each row of `features`"
    _checks.shape("positives", indices, examples + (indices.shape[-1:] or (1,)), meaning=meaning)
    _checks.integers("positives", indices)
    if call.where is not None:
        indices = (
            call.masked(indices.astype(int if isinstance(indices, Array) else np.int64) + 1) - 1
        )
    known = _checks.Interval(-1, outputs, "[)", "They are indices of labels, padded with -1.")
    safe, valid = _checked_indices("positives", indices, known)
    shapes = (*examples, outputs), examples
    _checks.shape("loss(logits, labels)", call.traced(), *shapes, meaning="with no reduction")
    by_blocks = _multilabel_by_columns if _is_elementwise(call) else _multilabel_by_rows
    return call.finish(by_blocks, safe, valid.all(axis=-1) & _checks.distinct("positives", indices))
