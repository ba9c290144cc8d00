"""A Linen module with its variables, as the NNX module that the rest of the library works on."""

import functools
import inspect
from typing import Any

import jax
from flax import core, linen, nnx, traverse_util
from jax import Array
from jax.typing import ArrayLike

from jaxreject import _meshes
from jaxreject._errors import InputError

Model = nnx.Module | linen.Module

# The keywords by which Linen code is told its mode, with their values in training.
_MODE_KEYWORDS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
_KINDS: dict[str, type[nnx.Variable]] = {"params": nnx.Param, "batch_stats": nnx.BatchStat}


def _is_sown(collection: Any) -> bool:
    """What `sow` collects grows with each call, and is no state of the model."""
    return any(isinstance(leaf, tuple) for leaf in traverse_util.flatten_dict(collection).values())


def _is_variable(node: Any) -> bool:
    return isinstance(node, nnx.Variable)


def _streams(key: Array) -> dict[str, Array]:
    """Linen draws any other stream from that of the parameters."""
    return dict(zip(("params", "dropout"), jax.random.split(key), strict=True))


class LinenModel(nnx.Module):
    """A Linen module together with its variables. Training wraps each Linen module in one.

    Args:
        module: Its `__call__` takes a batch of inputs and, if it needs its mode, `train`
            (or `training`, `is_training`, `deterministic` or `use_running_average`). A module
            that is bound, by `module.bind(variables)`, starts from those variables.
        inputs: A batch, from which an unbound module is initialised.
        rngs: For the first weights, and for dropout.
    """

    def __init__(self, module: linen.Module, inputs: ArrayLike, *, rngs: nnx.Rngs) -> None:
        keywords = inspect.signature(type(module).__call__).parameters
        self._mode_keywords = tuple(name for name in _MODE_KEYWORDS if name in keywords)
        self.deterministic = False  # `train()` and `eval()` set it, as they do dropout's.
        if module.scope is None:
            initialise = functools.partial(module.init, **self._mode())
            variables = jax.jit(initialise)(_streams(rngs()), inputs)
        else:
            module, variables = module.unbind()
        self._apply = functools.partial(module.apply)  # Hashable, whatever the module's fields.
        self.rngs = rngs["dropout"].fork()
        self.collections = nnx.data(
            {
                name: jax.tree.map(_KINDS.get(name, nnx.Variable), jax.device_put(collection))
                for name, collection in core.unfreeze(linen.unbox(variables)).items()
                if not _is_sown(collection)
            }
        )

    def _mode(self) -> dict[str, Any]:
        return {name: _MODE_KEYWORDS[name] != self.deterministic for name in self._mode_keywords}

    @property
    def variables(self) -> dict[str, Any]:
        """The parameters, batch statistics and all else, as the module's `apply` takes them."""
        return jax.tree.map(lambda v: v[...], dict(self.collections), is_leaf=_is_variable)

    def __call__(self, inputs: Array) -> Array:
        changing = [name for name in self.collections if name != "params"]
        outputs, changed = self._apply(
            self.variables, inputs, **self._mode(), rngs=_streams(self.rngs()), mutable=changing
        )
        if not self.deterministic:
            for name, collection in core.unfreeze(changed).items():
                held = traverse_util.flatten_dict(self.collections[name])
                for path, value in traverse_util.flatten_dict(collection).items():
                    held[path][...] = value
        return outputs


@_meshes.unset()
def as_nnx(model: Model, inputs: ArrayLike, seed: int) -> nnx.Module:
    """`model` itself, unless it is Linen's."""
    if isinstance(model, linen.Module):
        return LinenModel(model, inputs, rngs=nnx.Rngs(seed))
    if not isinstance(model, nnx.Module):
        raise InputError(
            f"`model` must be an instance of an NNX or a Linen module; got {model!r:.60}."
        )
    return model
