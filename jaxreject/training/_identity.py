"""Telling one run from another, so that only its own checkpoints resume it.

A checkpoint stores no code, so a changed model, loss or optimiser is told by its results.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, nnx
from flax.core import tracers
from numpy.typing import NDArray

from jaxreject import _meshes, methods, posthoc, runs
from jaxreject._dataset import Dataset
from jaxreject._errors import InputError
from jaxreject.methods import Method
from jaxreject.training._batches import first_input, targets
from jaxreject.training._devices import AXIS, gather, on_first_host
from jaxreject.training._inference import evaluation_function, fixed_variables
from jaxreject.training._step import check_optimizer

_ROWS, _UPDATES, _PROBED_STEPS = 16, 3, 10_000
_EXAMPLES, _MOST_VALUES = 4, 64


def _as_number(value: Any) -> float:
    return float(np.nan_to_num(np.asarray(value, np.float64).mean()))


def loss_probe(method: Method, data: Dataset) -> float | list[float]:
    """The mean loss of fixed logits, on fixed labels of the data's kind, along any schedule."""
    method = methods.for_steps(method, _PROBED_STEPS)
    rng, rows = np.random.default_rng(0), np.zeros(_ROWS, int)
    logits = rng.normal(0, 2, (_ROWS, method.num_outputs(data.num_classes))).astype(np.float32)
    labels, keywords = targets(data, rows)
    fixed = rng.integers(data.num_classes if labels.ndim == 1 else 2, size=labels.shape)
    # A quarter is a fair cost, a label that is known, and an expert who answers class 0.
    keywords = {name: np.full_like(array, 0.25) for name, array in keywords.items()}
    loss, fixed = jitted_loss(method), fixed.astype(labels.dtype)
    steps = np.geomspace(1, 1e7, _MOST_VALUES).astype(int) - 1 if method.is_scheduled else [0]
    with posthoc.highest_matmul_precision():
        values = [_as_number(loss(int(step), logits, fixed, **keywords)) for step in steps]
    return _with_tolerance(np.array(values), 1e-5) if method.is_scheduled else values[0]


def jitted_loss(method: Method) -> Callable[..., jax.Array]:
    """`loss(step, logits, labels)`, compiled once for all steps."""
    if method.is_scheduled:
        return jax.jit(lambda step, *arrays, **others: method.at_step(step).loss(*arrays, **others))
    loss = jax.jit(method.loss)
    return lambda _, *arrays, **others: loss(*arrays, **others)


@_meshes.unset()
def optimizer_probe(optimizer: optax.GradientTransformation, model: nnx.Module) -> float:
    """The length of its first steps down a bowl, on parameters shaped like the model's."""
    like, update = nnx.state(model, nnx.Param), optax.with_extra_args_support(optimizer).update

    def bowl(params: Any) -> jax.Array:
        return optax.tree.vdot(params, params)

    def descend(carry: Any, _: None) -> tuple[Any, jax.Array]:
        params, state = carry
        value, grads = jax.value_and_grad(bowl)(params)
        updates, state = update(grads, state, params, value=value, grad=grads, value_fn=bowl)
        return (optax.apply_updates(params, updates), state), optax.tree.norm(updates)

    @jax.jit
    def lengths(like: Any) -> jax.Array:
        params = jax.tree.map(jnp.ones_like, like)
        check_optimizer(state := optimizer.init(params))
        return jax.lax.scan(descend, (params, state), length=_UPDATES)[1]

    with posthoc.highest_matmul_precision():
        return _as_number(lengths(jax.device_get(like)))


def _with_tolerance(values: NDArray[Any], share: float) -> list[float]:
    """As `runs.differences` compares it: how far each value may be off, and then the values."""
    values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    return [float(f"{value:.6g}") for value in (share * abs(values).max(), *values)]


@_meshes.unset()
def schedule_probe(
    optimizer: optax.GradientTransformation, model: nnx.Module, steps: int
) -> list[float] | None:
    """The mean length of its updates in each stretch of the run, under a constant gradient.

    Each parameter is cut to a number or so, which makes that quick.
    """
    like, update = nnx.state(model, nnx.Param), optax.with_extra_args_support(optimizer).update

    def lengths() -> jax.Array:
        ones = jax.tree.map(lambda leaf: jnp.ones((1,) * np.ndim(leaf), leaf.dtype), like)
        extras = {"value": optax.tree.sum(ones), "grad": ones, "value_fn": optax.tree.sum}

        def step(state: Any, _: None) -> tuple[Any, jax.Array]:
            updates, state = update(ones, state, ones, **extras)
            return state, optax.tree.norm(updates)

        return jax.lax.scan(step, optimizer.init(ones), length=steps)[1]

    with contextlib.ExitStack() as context:
        with contextlib.suppress(RuntimeError):  # JAX may have been told to use no CPU.
            context.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        try:
            found = np.asarray(jax.jit(lengths)(), np.float64)
        except Exception:  # It needs the true shapes. Any other fault shows in `optimizer_probe`.
            return None
    stretches = np.array_split(found, min(steps, _MOST_VALUES))
    return _with_tolerance(np.array([stretch.mean() for stretch in stretches]), 1e-5)


def _dropout_rate(module: Any) -> float:
    rates = (getattr(module, name, None) for name in ("rate", "dropout_rate"))
    return sum(rate for rate in rates if isinstance(rate, float))


@_meshes.unset()
def model_probes(model: nnx.Module, example: Any) -> dict[str, Any]:
    """Its outputs with fixed variables, on a fixed batch of inputs like `example`'s first.

    Dropout does not show in those, so its rates are added up.
    """
    rng = np.random.RandomState(0)

    def drawn(like: NDArray[Any]) -> NDArray[Any]:
        # Other integers than bytes may be indices, of which 0 and 1 are surely valid.
        top = 256 if like.dtype == np.uint8 else 2
        draw = rng.uniform if jnp.issubdtype(like.dtype, jnp.floating) else rng.randint
        return draw(0, top, (1, _EXAMPLES, *like.shape[1:])).astype(like.dtype)

    inputs = jax.tree.map(drawn, example)
    rates = [_dropout_rate(m) for _, m in nnx.iter_graph(model) if isinstance(m, nnx.Module)]
    forward = evaluation_function(model)

    def noting_linen_layers(variables: Any, inputs: jax.Array) -> Any:
        level = tracers.current_trace()

        def note(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
            # A layer under a `jit` of its own is met only the first time, so it never counts.
            if context.method_name == "__call__" and tracers.current_trace() == level:
                rates.append(_dropout_rate(context.module))
            return call(*args, **kwargs)

        with linen.intercept_methods(note):
            return forward(variables, inputs)

    variables = fixed_variables(model)
    apply = jax.jit(jax.vmap(noting_linen_layers, (None, 0), axis_name=AXIS))
    jaxpr = apply.trace(variables, inputs).jaxpr
    outputs = np.concatenate(jax.tree.leaves(apply(variables, inputs)), axis=None)
    share = 5e-2 if "f16[" in str(jaxpr) else 5e-4  # Half precision rounds far more.
    sample = outputs[:: -(-len(outputs) // _MOST_VALUES)]
    return {"model": _with_tolerance(sample, share), "dropout": float(sum(rates))}


def optimizer_probes(
    optimizer: optax.GradientTransformation, model: nnx.Module, steps: int
) -> dict[str, Any]:
    """Both, under the names by which a refusal calls them."""
    return {
        "optimiser": optimizer_probe(optimizer, model),
        "schedule": schedule_probe(optimizer, model, steps),
    }


@_meshes.unset()
def augmentation_probe(augment: Callable[..., Any], inputs: Any) -> list[float]:
    """What it makes of the first examples, as a few sums with fixed weights."""
    batch = first_input(inputs, _ROWS)
    changed = jax.tree.leaves(jax.jit(augment)(jax.random.key(0), batch))
    rows = np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in jax.device_get(changed)])
    return _with_tolerance(rows @ np.random.RandomState(0).uniform(-1, 1, rows.shape[1]), 1e-4)


@contextlib.contextmanager
def claim(folder: runs.Folder, identity: runs.Record, **notes: object) -> Iterator[bool]:
    """`folder.claim` by the leader, for all hosts, which must agree on the run."""
    first, *others = gather(identity)
    for host, other in enumerate(others, 1):
        if found := runs.differences(first, other):
            raise InputError(
                f"Host 0 (there) and host {host} (here) were given different runs: {found}. "
                "Give every host the same command and the same data."
            )
    with contextlib.ExitStack() as claimed:
        yield on_first_host(lambda: claimed.enter_context(folder.claim(identity, **notes)))
