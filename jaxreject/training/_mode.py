"""How a model's layers, NNX's or Linen's, are set while it trains."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from flax import linen, nnx

from jaxreject.training import _devices


@dataclasses.dataclass(frozen=True)
class TrainingMode:
    precision: str = "float32"
    freeze_statistics: bool = False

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
        model.train()
        for _, layer in nnx.iter_graph(model):
            if isinstance(layer, nnx.Module):
                for name, value in self._attributes(layer).items():
                    setattr(layer, name, value)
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
