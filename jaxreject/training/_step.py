"""One step of training, as each device sees it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

from jaxreject import _meshes
from jaxreject._backend import by_backend
from jaxreject.methods import Method
from jaxreject.training import _devices
from jaxreject.training._mode import TrainingMode

_PLAIN = TrainingMode()


Variables = tuple[nnx.State, nnx.State]
"""A model's parameters and statistics."""


class Batch(NamedTuple):
    inputs: Any
    labels: Any
    loss_arguments: dict[str, Any]  # What the data has for each example besides, such as a cost.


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


def split_model(model: nnx.Module) -> Any:
    """A model's graph, parameters, random streams and other variables."""
    return nnx.split(model, nnx.Param, nnx.RngState, ...)


@_meshes.unset()
def first_state(
    model: nnx.Module, optimizer: optax.GradientTransformation, average_weights: float = 0.0
) -> TrainState:
    _, params, _, statistics = split_model(model)
    params, statistics = jax.device_get((params, statistics))  # Off any mesh that they lie on.
    average = (params, statistics) if average_weights else None
    return TrainState(np.int32(0), params, statistics, optimizer.init(params), average)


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


@_meshes.unset()
def make_step(
    model: nnx.Module,
    method: Method,
    optimizer: optax.GradientTransformation,
    mode: TrainingMode = _PLAIN,
    average_weights: float = 0.0,
) -> Step:
    """`step(state, batch)`, which gives the next state, and the batch's mean loss and logits."""
    graph, _, streams, _ = split_model(mode.applied_to(model))
    return step_of(graph, jax.device_get(streams), method.loss, optimizer, mode, average_weights)


def step_of(
    graph: nnx.GraphDef[nnx.Module],
    streams: nnx.State,
    loss_function: Callable[..., Array],
    optimizer: optax.GradientTransformation,
    mode: TrainingMode,
    average_weights: float,
    members: str | None = None,
) -> Step:
    """`make_step` from parts. The streams, and what the loss and optimiser hold, may be traced.

    Under `vmap`, `members` is the name of its axis.
    """
    update = optax.with_extra_args_support(optimizer).update

    def step(state: TrainState, batch: Batch) -> tuple[TrainState, tuple[Array, Array]]:
        def local_loss(params: Any) -> tuple[Array, Any]:
            random = streams_for(streams, state.step)
            model = nnx.merge(graph, params, random, state.statistics, copy=True)
            with mode.for_linen_layers():
                logits = model(batch.inputs)
            logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
            values = loss_function(logits, batch.labels, **batch.loss_arguments)
            return jnp.mean(values), (split_model(model)[-1], logits)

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
        whole = loss if members is None else jax.lax.pmean(loss, members)  # One branch for all.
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
