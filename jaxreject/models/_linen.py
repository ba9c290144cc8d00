"""A Linen module with its variables, as the NNX module that the rest of the library works on."""

from collections.abc import Callable
from typing import Any

import jax
from flax import core, linen, nnx, traverse_util
from jax import Array

from jaxreject import _meshes
from jaxreject._errors import InputError
from jaxreject.models._modes import linen_in_mode, mode_arguments, telling_linen_layers

Model = nnx.Module | linen.Module

_KINDS: dict[str, type[nnx.Variable]] = {"params": nnx.Param, "batch_stats": nnx.BatchStat}


def _is_sown(collection: Any) -> bool:
    """What `sow` collects grows with each call, and is no state of the model."""
    return any(isinstance(leaf, tuple) for leaf in traverse_util.flatten_dict(collection).values())


def _is_variable(node: Any) -> bool:
    return isinstance(node, nnx.Variable)


def _streams(key: Array) -> dict[str, Array]:
    """Linen draws any other stream from that of the parameters."""
    return dict(zip(("params", "dropout"), jax.random.split(key), strict=True))


def _in_mode(module: linen.Module, method: str, train: bool) -> Callable[..., Any]:
    """Its `init` or `apply`, as a function, which is hashable whatever the module's fields."""
    module = linen_in_mode(module, train)

    def call(*arguments: Any, **keywords: Any) -> Any:
        with telling_linen_layers(train):
            return getattr(module, method)(*arguments, **mode_arguments(module, train), **keywords)

    return call


class LinenModel(nnx.Module):
    """A Linen module together with its variables. Training applies this wrapper automatically.

    Args:
        module: Its `__call__` takes a batch of inputs. To distinguish training from evaluation, it
            may have a field or an argument `train`, `training`, `is_train`, `is_training`,
            `deterministic`, `use_running_average` or `inference`. A module that is bound, by
            `module.bind(variables)`, starts from those variables.
        inputs: A batch, from which an unbound module is initialised.
        rngs: For the initial weights, and for dropout.
    """

    def __init__(self, module: linen.Module, inputs: Any, *, rngs: nnx.Rngs) -> None:
        self.deterministic = False  # `train()` and `eval()` set it, as they do dropout's.
        if module.scope is None:
            variables = jax.jit(_in_mode(module, "init", True))(_streams(rngs()), inputs)
        else:
            module, variables = module.unbind()
        self._train, self._evaluate = (_in_mode(module, "apply", mode) for mode in (True, False))
        self.rngs = rngs["dropout"].fork()
        self.collections = nnx.data(
            {
                name: jax.tree.map(_KINDS.get(name, nnx.Variable), jax.device_put(collection))
                for name, collection in core.unfreeze(linen.unbox(variables)).items()
                if not _is_sown(collection)
            }
        )

    @property
    def variables(self) -> dict[str, Any]:
        """The parameters, batch statistics and all else, as the module's `apply` takes them."""
        return jax.tree.map(lambda v: v[...], dict(self.collections), is_leaf=_is_variable)

    def __call__(self, inputs: Any) -> Array:
        changing = [name for name in self.collections if name != "params"]
        apply = self._evaluate if self.deterministic else self._train
        outputs, changed = apply(
            self.variables, inputs, rngs=_streams(self.rngs()), mutable=changing
        )
        if not self.deterministic:
            for name, collection in core.unfreeze(changed).items():
                held = traverse_util.flatten_dict(self.collections[name])
                for path, value in traverse_util.flatten_dict(collection).items():
                    held[path][...] = value
        return outputs


@_meshes.unset()
def as_nnx(model: Model, inputs: Any, seed: int) -> nnx.Module:
    """`model` itself, unless it is Linen's."""
    if isinstance(model, linen.Module):
        return LinenModel(model, inputs, rngs=nnx.Rngs(seed))
    if not isinstance(model, nnx.Module):
        raise InputError(
            f"`model` must be an instance of an NNX or a Linen module; got {model!r:.60}."
        )
    return model
