"""A checkpoint stores no code, so a changed loss or optimiser is told by one of its results."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from jaxreject import _meshes, posthoc
from jaxreject.data import Dataset
from jaxreject.methods import Method
from jaxreject.training._batches import targets

_ROWS, _UPDATES = 16, 3


def _as_number(value: Any) -> float:
    return float(np.nan_to_num(np.asarray(value, np.float64).mean()))


def loss_probe(method: Method, data: Dataset) -> float:
    """The mean loss of fixed logits, on fixed labels of the data's kind."""
    rng, rows = np.random.default_rng(0), np.zeros(_ROWS, int)
    logits = rng.normal(0, 2, (_ROWS, method.num_outputs(data.num_classes))).astype(np.float32)
    labels, keywords = targets(data, rows)
    fixed = rng.integers(data.num_classes if labels.ndim == 1 else 2, size=labels.shape)
    # A quarter is a fair cost, a label that is known, and an expert who answers class 0.
    keywords = {name: np.full_like(array, 0.25) for name, array in keywords.items()}
    with posthoc.full_products():
        return _as_number(jax.jit(method.loss)(logits, fixed.astype(labels.dtype), **keywords))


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
        return jax.lax.scan(descend, (params, optimizer.init(params)), length=_UPDATES)[1]

    with posthoc.full_products():
        return _as_number(lengths(jax.device_get(like)))
