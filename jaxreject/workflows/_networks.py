"""A plan's network, with the layers that prepare its inputs."""

import math
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxreject import models, runs, training
from jaxreject.data import Encoder, Stream
from jaxreject.workflows._plan import NetworkPlan, Plan

_SAMPLED_BYTES = 2**26


def _sample(inputs: Any) -> Any:
    """The inputs or, of a stream, evenly spaced ones: enough for a mean and a variance."""
    if not isinstance(inputs, Stream):
        return inputs
    size = math.prod(inputs.shape) * inputs.dtype.itemsize
    return inputs.read(slice(None, None, math.ceil(size / _SAMPLED_BYTES)))


def own_network(model: models.Model, encoder: Encoder, seed: int) -> nnx.Module:
    """A copy of the user's module."""
    return nnx.clone(models.as_nnx(model, np.zeros((1, *encoder.shape), np.float32), seed))


def probes_of(own: nnx.Module, encoder: Encoder) -> dict[str, Any]:
    """What tells the user's module from one with other code."""
    return training.model_probes(own, np.zeros((1, *encoder.shape), np.float32))


def assemble(
    plan: NetworkPlan,
    own: nnx.Module | None,
    encoder: Encoder,
    num_outputs: int,
    train_inputs: Any,
    weights: models.Weights | None = None,
) -> nnx.Module:
    """Without `train_inputs` and `weights` it has only its structure, for a stored run to fill."""
    rngs, pretraining = nnx.Rngs(plan.seed), plan.pretraining
    backbone = None if own is not None else pretraining or models.BACKBONES[str(plan.model)]
    network: Any = own
    if backbone is not None:
        network = backbone.build(encoder.shape, num_outputs, plan.model_options, rngs)
    inputs = np.zeros((1, *encoder.shape)) if train_inputs is None else train_inputs
    if pretraining is not None:
        network = pretraining.load(network, weights, plan.model_options, _sample(inputs))
    elif backbone is not None and backbone.scales_inputs:
        if train_inputs is not None:
            backbone.measure(network, _sample(inputs))
    elif not encoder.sparse and encoder.columns is None:  # The encoder has scaled the others.
        network = models.Standardized(network, _sample(inputs))
    return models.Augmented(network, plan.augment, rngs=rngs) if plan.augment else network


def _placeholder(leaf: Any) -> Any:
    """Zeros that take no memory, for a leaf that is only a shape."""
    if not isinstance(leaf, jax.ShapeDtypeStruct):
        return leaf
    if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape)
    words = jax.eval_shape(jax.random.key_data, leaf)
    return jax.random.wrap_key_data(jax.device_put(np.zeros(words.shape, words.dtype)))


def restored(
    plan: Plan, own: nnx.Module | None, encoder: Encoder, num_classes: int, stored: runs.Arrays
) -> nnx.Module:
    """The trained model, in evaluation mode."""
    num_outputs = num_classes + plan.outputs.reject_outputs

    def member() -> nnx.Module:
        model = assemble(plan.network, own, encoder, num_outputs, None)
        is_normalised = plan.outputs.normalize_outputs
        return models.NormalizedOutputs(model, num_outputs) if is_normalised else model

    # Drawing first weights, only to replace them, would take most of the time of loading.
    model = nnx.eval_shape(member) if own is None else member()
    if plan.folds > 1:
        model = models.Averaged(models.stacked([model] * plan.folds))
    graph, state = nnx.split(model)
    model = nnx.merge(graph, jax.tree.map(_placeholder, state))
    runs.restore(model, stored)
    model.eval()
    return model
