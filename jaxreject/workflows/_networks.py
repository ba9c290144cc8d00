"""A plan's network, with the layers that prepare its inputs."""

import math
from typing import Any

import numpy as np
from flax import nnx

from jaxreject import models
from jaxreject.data import Encoder, Stream
from jaxreject.workflows._plan import NetworkPlan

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


def assemble(
    plan: NetworkPlan,
    own: nnx.Module | None,
    encoder: Encoder,
    num_outputs: int,
    train_inputs: Any,
    weights: models.Weights | None = None,
) -> nnx.Module:
    """Without `weights`, a pretrained network has only its structure, for a stored run to fill."""
    rngs, pretraining, network = nnx.Rngs(plan.seed), plan.pretraining, own
    if network is None:
        backbone = pretraining or models.BACKBONES[str(plan.model)]
        network = backbone.build(encoder.shape, num_outputs, plan.model_options, rngs)
    if pretraining is not None:
        network = pretraining.load(network, weights, plan.model_options, _sample(train_inputs))
    elif not encoder.sparse and encoder.columns is None:  # The encoder has scaled the others.
        network = models.Standardized(network, _sample(train_inputs))
    return models.Augmented(network, plan.augment, rngs=rngs) if plan.augment else network
