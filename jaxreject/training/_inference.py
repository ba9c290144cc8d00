"""A trained model's outputs, for any number of examples on any number of devices."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from numpy.typing import ArrayLike, NDArray

from jaxreject import posthoc
from jaxreject._errors import InputError
from jaxreject.data import Dataset
from jaxreject.data._dataset import checked_inputs
from jaxreject.training._devices import Devices
from jaxreject.training._step import split_model


class Forward:
    """A model in evaluation mode, compiled once for one batch size."""

    def __init__(self, model: nnx.Module, devices: Devices, batch_size: int) -> None:
        model = nnx.clone(model)
        model.eval()
        graph, _, streams, _ = split_model(model)
        streams = jax.device_get(streams)

        def apply(variables: Any, inputs: jax.Array) -> jax.Array:
            return nnx.merge(graph, streams, *variables, copy=True)(inputs)

        self._apply = devices.compile(apply)
        self._devices, self._batch_size = devices, devices.round_up(batch_size)

    def __call__(self, variables: Any, inputs: NDArray[Any]) -> NDArray[Any]:
        """One row of logits for each input, from replicated parameters and statistics."""
        outputs = []
        for start in range(0, len(inputs), self._batch_size):
            # The last batch is padded with the last example, whose extra outputs are cut below.
            rows = np.arange(start, start + self._batch_size).clip(max=len(inputs) - 1)
            outputs.append(self._apply(variables, self._devices.shard(inputs[rows])))
        logits = np.concatenate(jax.device_get(outputs))
        return logits.reshape(-1, *logits.shape[2:])[: len(inputs)]


def decide(rule: posthoc.Rule, logits: NDArray[Any], costs: NDArray[Any] | None) -> NDArray[Any]:
    """The rule's decisions. Only Chow's rule reads costs: other models have learnt theirs."""
    if costs is not None and isinstance(rule, posthoc.CostRule):
        return np.asarray(rule(logits, cost=costs))
    return np.asarray(rule(logits))


@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
    """A trained model with the rule that reads it.

    Attributes:
        model: From inputs to logits. Its variables are read once, at the first prediction.
        rule: From logits to decisions.
        class_names: The name of each class index.
        input_shape: The shape of one example.
        devices: Where to run; all local devices by default.
    """

    model: nnx.Module = dataclasses.field(repr=False)
    rule: posthoc.Rule
    class_names: tuple[str, ...]
    input_shape: tuple[int, ...]
    devices: Sequence[Any] | None = dataclasses.field(default=None, kw_only=True, repr=False)

    @functools.cached_property
    def _forward(self) -> Any:
        devices = Devices(self.devices)
        _, params, _, statistics = split_model(self.model)
        forward = Forward(self.model, devices, batch_size=128)
        return functools.partial(forward, devices.replicate((params, statistics)))

    def logits(self, data: Dataset | ArrayLike) -> NDArray[Any]:
        """The model's outputs, one row for each example of a `Dataset` or an array of inputs."""
        inputs = data.inputs if isinstance(data, Dataset) else checked_inputs(data)
        if inputs.shape[1:] != self.input_shape:
            wanted = ", ".join(map(str, ("N", *self.input_shape)))
            raise InputError(f"The model takes inputs of shape ({wanted}); got {inputs.shape}.")
        return self._forward(inputs)

    def predict(self, data: Dataset | ArrayLike) -> NDArray[Any]:
        """A class index or `REJECT` for each example."""
        costs = data.costs if isinstance(data, Dataset) else None
        return decide(self.rule, self.logits(data), costs)
