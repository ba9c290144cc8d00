"""Many losses and settings, trained as one vmapped program from the same start and batches."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from numpy.typing import NDArray

from experiments.runner.grid import combinations
from experiments.tied.sets import Part, Parts
from jaxreject import models


class Model(NamedTuple):
    widths: tuple[int, ...]
    rates: tuple[float, ...]  # The peak learning rates to choose among.


MODELS = {
    "linear": Model((), (0.02, 0.1, 0.5)),
    "mlp32": Model((32,), (0.01, 0.04, 0.16)),
    "mlp128": Model((128,), (0.005, 0.02, 0.08)),
}
_BATCH, _EPOCHS, _MOST_STEPS, _WEIGHT_DECAY = 128, 40, 2000, 0.01


class Family(NamedTuple):
    """`loss(logits, labels, cost, **setting)` on K + 1 logits, and each keyword's values."""

    name: str
    loss: Callable[..., Array]
    choices: tuple[tuple[str, tuple[float, ...]], ...] = ()

    @property
    def settings(self) -> list[dict[str, float]]:
        return combinations({name: list(values) for name, values in self.choices})


class Trained(NamedTuple):
    """One setting's logits `[rates, rows, K + 1]`."""

    family: str
    setting: dict[str, float]
    validation: NDArray[Any]
    test: NDArray[Any]


def _total_loss(families: tuple[Family, ...], logits: Array, labels: Array, cost: Array) -> Array:
    """The sum of each model's mean loss, from logits `[settings, rates, rows, K + 1]`."""
    total, start = jnp.zeros(()), 0
    for family in families:
        settings = family.settings
        swept = {name: jnp.array([s[name] for s in settings]) for name, _ in family.choices}
        own = logits[start : start + len(settings)]
        repeated = jnp.broadcast_to(labels, own.shape[1:-1])
        loss = jax.vmap(functools.partial(family.loss, labels=repeated, cost=cost))
        total += loss(own, **swept).mean(axis=-1).sum()
        start += len(settings)
    return total


@functools.partial(jax.jit, static_argnums=(0, 1))
def _train(
    families: tuple[Family, ...],
    graph: nnx.GraphDef[Any],
    first: tuple[nnx.State[Any, Any], nnx.State[Any, Any], nnx.State[Any, Any]],
    train: Part,
    batches: Array,
    held_out: Array,
    peaks: Array,
    cost: Array,
) -> Array:
    rates = jnp.tile(peaks, sum(len(family.settings) for family in families))
    schedule = optax.warmup_cosine_decay_schedule(1 / 25, 1, len(batches) * 3 // 20, len(batches))
    optimizer = optax.adamw(schedule, weight_decay=_WEIGHT_DECAY)

    # The dropout keys are not mapped, so all models drop the same units.
    @functools.partial(jax.vmap, in_axes=(0, 0, None, None, None), out_axes=(0, 0, None))
    def forward(params: Any, statistics: Any, keys: Any, inputs: Array, learning: bool) -> Any:
        model = nnx.merge(graph, *jax.tree.map(lambda x: x, (params, statistics, keys)))
        if not learning:
            model.eval()
        return model(inputs), *nnx.state(model, nnx.BatchStat, nnx.RngState)

    def step(state: Any, rows: Array) -> tuple[Any, None]:
        params, moments, *rest = state

        def objective(params: Any) -> Any:
            logits, *after = forward(params, *rest, train.inputs[rows], True)
            by_setting = logits.reshape(-1, len(peaks), *logits.shape[1:])
            return _total_loss(families, by_setting, train.labels[rows], cost), after

        gradients, after = jax.grad(objective, has_aux=True)(params)
        updates, moments = optimizer.update(gradients, moments, params)
        updates = jax.tree.map(lambda u: jax.vmap(jnp.multiply)(rates, u), updates)
        return (optax.apply_updates(params, updates), moments, *after), None

    params, statistics = jax.tree.map(lambda x: jnp.stack([x] * len(rates)), first[:2])
    start = params, optimizer.init(params), statistics, first[2]
    (params, _, statistics, keys), _ = jax.lax.scan(step, start, batches)

    def predict(one: Any) -> Array:
        return forward(*jax.tree.map(lambda x: x[None], one), keys, held_out, False)[0][0]

    return jax.lax.map(predict, (params, statistics))


def sweep(
    families: tuple[Family, ...], parts: Parts, model: str, seed: int, cost: float
) -> Iterator[Trained]:
    """Trains each setting at each of the model's rates."""
    (size, width), outputs = parts.train.inputs.shape, int(parts.train.labels.max()) + 2
    widths, rates = MODELS[model].widths, np.float32(MODELS[model].rates)
    network = models.MLP(width, outputs, widths=widths, dropout=0.1, rngs=nnx.Rngs(seed))
    graph, *first = nnx.split(network, nnx.Param, nnx.BatchStat, nnx.RngState)
    rng = np.random.default_rng(seed)
    order = np.concatenate([rng.permutation(size) for _ in range(_EPOCHS)])
    steps = min(len(order) // _BATCH, _MOST_STEPS)
    batches = order[: steps * _BATCH].reshape(steps, _BATCH)
    held_out = np.concatenate([parts.validation.inputs, parts.test.inputs])
    logits = np.asarray(_train(families, graph, first, parts.train, batches, held_out, rates, cost))
    by_setting = logits.reshape(-1, len(rates), *logits.shape[1:])
    settings = [(family.name, setting) for family in families for setting in family.settings]
    for (name, setting), both in zip(settings, by_setting, strict=True):
        yield Trained(name, setting, *np.split(both, [len(parts.validation.labels)], axis=1))
