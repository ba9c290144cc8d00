"""One step of training, as each device sees it: of one model, or of several under `vmap`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, nnx
from jax import Array

from jaxreject import _checks, _meshes, models
from jaxreject._backend import by_backend
from jaxreject._errors import InputError
from jaxreject.methods import Method
from jaxreject.training import _devices
from jaxreject.training._batches import Batch

Variables = tuple[nnx.State, nnx.State]
"""A model's parameters and statistics."""

Optimizer = Callable[..., optax.GradientTransformation]
"""From a trial's `optimizer_options` to its optimiser."""

_MEMBERS = "members"
# A model's streams fold their count of draws into the same seed, and never reach this.
_AUGMENTATION = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Trial:
    """One classifier for `fit_stack` to train.

    Attributes:
        method: The loss and decision rule. Trials may have different methods and costs, provided
            that all need the same number of outputs.
        seed: The seed of the initial weights, dropout, folds and shuffling.
        loss_options: Numeric keyword arguments of `method.loss`. They are traced, so trials that
            share a method compile its loss only once.
        optimizer_options: Numeric keyword arguments of `optimizer`, which are also traced.
    """

    method: Method
    _: dataclasses.KW_ONLY
    seed: int = 0
    loss_options: Mapping[str, float] = dataclasses.field(default_factory=dict)
    optimizer_options: Mapping[str, float] = dataclasses.field(default_factory=dict)


class TrainState(NamedTuple):
    """All that changes in training. Random streams are a function of `step`."""

    step: Any
    params: nnx.State
    statistics: nnx.State  # Every variable that is not a parameter or a random stream.
    optimizer: optax.OptState
    average: Variables | None = None  # If one is kept.

    @property
    def variables(self) -> Variables:
        """The parameters and statistics to predict with."""
        return (self.params, self.statistics) if self.average is None else self.average


Step = Callable[[TrainState, Batch], tuple[TrainState, tuple[Array, Array]]]
"""It gives the next state, and the batch's mean loss and logits."""


class _FrozenBatchNorm(nnx.BatchNorm):
    """It keeps its statistics, whatever mode its caller passes."""

    def __call__(self, x: Array, use_running_average: bool | None = None, **keywords: Any) -> Array:
        return super().__call__(x, True, **keywords)


@dataclasses.dataclass(frozen=True)
class TrainingMode:
    """How a model's layers, NNX's or Linen's, are set while it trains, and its inputs changed."""

    precision: str = "float32"
    freeze_statistics: bool = False
    augment: Callable[[Array, Any], Any] | None = None

    def _attributes(self, layer: object) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        if isinstance(layer, nnx.BatchNorm | linen.BatchNorm):
            # Batch statistics span the devices, so that their number does not change the result.
            attributes["axis_name"] = _devices.AXIS
            if self.freeze_statistics:
                attributes["use_running_average"] = True
        if self.precision == "bfloat16" and getattr(layer, "dtype", "absent") is None:
            attributes["dtype"] = jnp.bfloat16
        return attributes

    def applied_to(self, model: nnx.Module) -> nnx.Module:
        """A copy of `model` in this mode."""
        model = nnx.clone(model)
        models.set_mode(model, train=True)
        for _, layer in nnx.iter_graph(model):
            if isinstance(layer, nnx.Module):
                for name, value in self._attributes(layer).items():
                    setattr(layer, name, value)
            if self.freeze_statistics and type(layer) is nnx.BatchNorm:
                object.__setattr__(layer, "__class__", _FrozenBatchNorm)
        return model

    def for_linen_layers(self) -> contextlib.AbstractContextManager[None]:
        """Linen makes its layers anew in each call, so they are set as they are called."""

        def intercept(call: Callable[..., Any], args: Any, keywords: Any, context: Any) -> Any:
            attributes = self._attributes(context.module)
            for name, value in attributes.items():
                object.__setattr__(context.module, name, value)
            if "use_running_average" in attributes and context.method_name == "__call__":
                # Linen refuses it both as an attribute and as an argument.
                args, keywords = args[:1], keywords | {"use_running_average": None}
            return call(*args, **keywords)

        return linen.intercept_methods(intercept)


def split_model(model: nnx.Module) -> Any:
    """A model's graph, parameters, random streams and other variables."""
    return nnx.split(model, nnx.Param, nnx.RngState, ...)


def _updated(statistics: nnx.State, model: nnx.Module) -> nnx.State:
    """Their values in `model`. What it sows is new, or grows with each call, and is left behind."""
    found = dict(nnx.to_flat_state(split_model(model)[-1]))

    def newest(old: Any, new: Any) -> Any:
        before, after = ([*map(np.shape, jax.tree.leaves(each))] for each in (old, new))
        return new if before == after else old

    flat = nnx.to_flat_state(statistics)
    return nnx.from_flat_state([(path, newest(old, found.get(path))) for path, old in flat])


def check_optimizer(state: optax.OptState) -> None:
    def is_lookahead(node: Any) -> bool:
        return isinstance(node, optax.LookaheadState)

    if any(map(is_lookahead, jax.tree.leaves(state, is_leaf=is_lookahead))):
        raise InputError(
            "`optax.lookahead` needs a second copy of the parameters, and the loop holds one. Give "
            "its inner optimiser as `optimizer`, and for slow weights set `average_weights`."
        )


def _mean_loss(
    losses: Sequence[Callable[..., Array]], which: Any, logits: Array, batch: Batch
) -> Array:
    """This device's part in the mean of loss number `which`. The devices average their parts."""
    shares = None
    if batch.weights is not None:
        total = _devices.mean(batch.weights.sum())
        shares = batch.weights / jnp.where(total > 0, total, 1)
        logits = jnp.where(shares[:, None] > 0, logits, 0)

    def mean(loss: Callable[..., Array], logits: Array) -> Array:
        values = loss(logits, batch.labels, **batch.loss_arguments)
        if shares is None:
            return jnp.mean(values)
        return jnp.vdot(shares, jnp.where(shares > 0, each_row(values, len(shares)), 0))

    return jax.lax.switch(which, [functools.partial(mean, loss) for loss in losses], logits)


def each_row(values: Array, rows: int) -> Array:
    """A loss's value for each row, which weights need."""
    meaning = "with no reduction, so that weights can count"
    _checks.shape("loss(logits, labels)", values, (rows, *values.shape[1:]), meaning=meaning)
    return values.reshape(rows, -1).mean(1)


def _averaged(average: Variables, newest: Variables, decay: float, step: Array) -> Variables:
    # The decay rises to its value, or the first weights would linger for thousands of steps.
    share = jnp.maximum(1 - decay, 9 / (10 + step))

    def move(old: Array, new: Array) -> Array:
        is_float = jnp.issubdtype(new.dtype, jnp.floating)
        return (old + share * (new - old)).astype(new.dtype) if is_float else new

    return jax.tree.map(move, average, newest)


def streams_for(streams: Any, step: Array) -> Any:
    """Random streams that differ at each step and on each device."""

    def fold(key: Array) -> Array:
        if key.ndim:  # Layers that were stacked by `nnx.vmap` hold an array of keys.
            return jax.vmap(fold)(key)
        return jax.random.fold_in(jax.random.fold_in(key, step), _devices.index())

    def fresh(leaf: Array) -> Array:
        # A copy, since the model counts its draws in place.
        return fold(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else jnp.array(leaf)

    return jax.tree.map(fresh, streams)


def _as_function(value_and_grad: Callable[[Any], Any]) -> Callable[[Any], Array]:
    """The whole batch's loss, with the whole batch's gradient, for optax's line searches."""

    @jax.custom_jvp
    def value(params: Any) -> Array:
        return value_and_grad(params)[0]

    @value.defjvp
    def value_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        loss, grads, _ = value_and_grad(*primals)
        return loss, optax.tree.vdot(grads, *tangents)

    return value


def _step_of(
    graph: nnx.GraphDef[nnx.Module],
    streams: nnx.State,
    seed: Any,
    mean_loss: Callable[[Array, Batch], Array],
    optimizer: optax.GradientTransformation,
    mode: TrainingMode,
    average_weights: float,
    is_stacked: bool,
) -> Step:
    """One member's step. Its streams, and what its loss and optimiser hold, may be traced."""
    update = optax.with_extra_args_support(optimizer).update

    def step(state: TrainState, batch: Batch) -> tuple[TrainState, tuple[Array, Array]]:
        inputs = batch.inputs
        if mode.augment is not None:
            key = jax.random.fold_in(jax.random.key(seed), _AUGMENTATION)
            inputs = mode.augment(streams_for(key, state.step), inputs)

        def local_loss(params: Any) -> tuple[Array, Any]:
            random = streams_for(streams, state.step)
            model = nnx.merge(graph, params, random, state.statistics, copy=True)
            with mode.for_linen_layers():
                logits = models.call(model, inputs, train=True)
            logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
            logits = logits.reshape(-1, logits.shape[-1])
            if len(logits) != len(batch.labels):
                raise InputError(
                    f"The model gives {len(logits)} rows of logits for {len(batch.labels)} labels. "
                    "Give each batch's labels the length of its inputs."
                )
            return mean_loss(logits, batch), (_updated(state.statistics, model), logits)

        def global_loss(params: Any) -> tuple[Array, Any, Any]:
            (loss, others), grads = jax.value_and_grad(local_loss, has_aux=True)(params)
            return *_devices.mean((loss, grads)), others

        loss, grads, (statistics, logits) = global_loss(state.params)
        extras = {"value": loss, "grad": grads, "value_fn": _as_function(global_loss)}

        def descend(params: Any, optimizer_state: Any) -> tuple[Any, Any]:
            updates, optimizer_state = update(grads, optimizer_state, params, **extras)
            return optax.apply_updates(params, updates), optimizer_state

        # The loop stops at a loss that is not finite. The branch is for speed: a CPU updates the
        # donated arrays in place only inside one. A GPU would wait for the host to choose it, so
        # elsewhere the condition is a constant, and the branch is compiled away.
        whole = jax.lax.pmean(loss, _MEMBERS) if is_stacked else loss  # One branch for all.
        descends = by_backend(whole, cpu=jnp.isfinite, default=lambda _: True)
        params, optimizer_state = jax.lax.cond(
            descends, descend, lambda *old: old, state.params, state.optimizer
        )
        average = state.average and _averaged(
            state.average, (params, statistics), average_weights, state.step
        )
        state = TrainState(state.step + 1, params, statistics, optimizer_state, average)
        return state, (loss, logits)

    return step


class _Numbers(NamedTuple):
    """What differs between the members of a stack, beside their variables."""

    which_loss: Any
    seed: Any
    loss_options: dict[str, Any]
    optimizer_options: dict[str, Any]


def _floats(options: Mapping[str, float]) -> dict[str, Any]:
    return {name: np.float32(value) for name, value in options.items()}


@_meshes.unset()
def make_step(
    model: nnx.Module,
    members: Sequence[Trial],
    seeds: Sequence[int],
    optimizer: Optimizer,
    mode: TrainingMode,
    average_weights: float,
) -> tuple[Step, TrainState]:
    """The step, and the state that it starts from.

    With several members, `model` is their stack. All in the state but the count of steps then has
    a leading axis of members, and a batch has one after its own.
    """
    graph, _, streams, _ = split_model(mode.applied_to(model))
    _, params, _, statistics = split_model(model)
    streams, params, statistics = jax.device_get((streams, params, statistics))  # Off any mesh.
    methods = list({id(member.method.loss): member.method for member in members}.values())
    places = {id(method.loss): place for place, method in enumerate(methods)}
    numbers = [
        _Numbers(
            places[id(t.method.loss)],
            np.uint32(seed % 2**32),
            *map(_floats, (t.loss_options, t.optimizer_options)),
        )
        for t, seed in zip(members, seeds, strict=True)
    ]
    is_stacked = len(members) > 1

    def member_step(streams: Any, own: _Numbers, state: TrainState, batch: Batch) -> Any:
        unset = {k: v for k, v in own.loss_options.items() if k not in batch.loss_arguments}
        losses = [functools.partial(each.at_step(state.step).loss, **unset) for each in methods]
        loss = functools.partial(_mean_loss, losses, own.which_loss)
        descent = optimizer(**own.optimizer_options)
        step = _step_of(graph, streams, own.seed, loss, descent, mode, average_weights, is_stacked)
        return step(state, batch)

    def init(params: Any, options: Any) -> optax.OptState:
        return optimizer(**options).init(params)

    step, own = member_step, numbers[0]
    if is_stacked:
        axes: Any = TrainState(None, 0, 0, 0, 0)  # type: ignore[arg-type]
        step = jax.vmap(step, (0, 0, axes, 1), (axes, (0, 1)), axis_name=_MEMBERS)
        own = jax.tree.map(lambda *leaves: np.array(leaves), *numbers)
    optimizer_state = (jax.jit(jax.vmap(init)) if is_stacked else init)(
        params, own.optimizer_options
    )
    check_optimizer(optimizer_state)
    average = (params, statistics) if average_weights else None
    state = TrainState(np.int32(0), params, statistics, optimizer_state, average)
    return functools.partial(step, streams, own), state
