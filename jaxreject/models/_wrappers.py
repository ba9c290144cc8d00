"""Modules that go around any network: to scale or augment its inputs, or to average several.

Each passes `train` on to a network that takes its mode as an argument.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from numpy.typing import NDArray

from jaxreject import _checks, _meshes
from jaxreject._errors import InputError, check_choice
from jaxreject.models._modes import call

_ROWS_AT_ONCE = 1024

# ImageNet's usual 8% would often leave out the object that a label names.
_SMALLEST_AREA = 0.35
_WIDEST_RATIO = 4 / 3


class SparseRows(NamedTuple):
    """`values`, `[rows, used]`, holds the `columns` that the batch uses, and then columns of zeros.

    A product with so narrow a dense block is several times faster than XLA's gather and scatter
    of single entries.
    """

    columns: Array
    values: Array


def takes_sparse(model: nnx.Module) -> bool:
    """Whether it would rather have `SparseRows` than an array."""
    return getattr(model, "takes_sparse", False)


class InputStatistic(nnx.Variable):
    """A figure measured on the training inputs. The optimiser leaves it alone."""


class Standardized(nnx.Module):
    """Wraps `network` so that its inputs are standardised with the statistics of `train_inputs`.

    Images `[N, height, width, channels]` are scaled by channel and all else by feature. The
    statistics are variables of the model, so its checkpoint takes raw inputs, and images travel to
    the devices as bytes.
    """

    def __init__(self, network: Any, train_inputs: NDArray[Any]) -> None:
        axes = (0, 1, 2) if train_inputs.ndim == 4 else (0,)
        mean = train_inputs.mean(axes, np.float64, keepdims=True)
        # In pieces: a float64 copy of byte images is eight times their size.
        pieces = np.split(train_inputs, range(_ROWS_AT_ONCE, len(train_inputs), _ROWS_AT_ONCE))
        squares = sum(np.square(piece - mean).sum(axes, keepdims=True) for piece in pieces)
        deviation = np.sqrt(squares * (mean.size / train_inputs.size))
        constant = deviation <= np.finfo(np.float32).eps * np.abs(mean)
        self.mean = InputStatistic(jnp.asarray(mean, jnp.float32))
        self.deviation = InputStatistic(jnp.asarray(np.where(constant, 1, deviation), jnp.float32))
        self.network = network

    def __call__(self, inputs: Array, *, train: bool | None = None) -> Array:
        return call(self.network, (inputs - self.mean[...]) / self.deviation[...], train)


class NormalizedOutputs(nnx.Module):
    """Wraps `network` so that its logits are batch-normalised, as the cost-sensitive loss needs."""

    def __init__(self, network: Any, num_outputs: int) -> None:
        self.network = network
        self.norm = nnx.BatchNorm(num_outputs, momentum=0.9, rngs=nnx.Rngs(0))

    @property
    def takes_sparse(self) -> bool:
        return takes_sparse(self.network)

    def __call__(self, inputs: Array, *, train: bool | None = None) -> Array:
        return self.norm(call(self.network, inputs, train))


def _resized_crop(image: Array, key: Array) -> Array:
    sides = jnp.array(image.shape[:2])
    area, ratio, corner = jnp.split(jax.random.uniform(key, (4,)), [1, 2])
    area = _SMALLEST_AREA + (1 - _SMALLEST_AREA) * area
    stretch = jnp.exp((2 * ratio - 1) * math.log(_WIDEST_RATIO) * jnp.array([-1, 1]))
    share = jnp.minimum(jnp.sqrt(area * stretch), 1)
    start = corner * (1 - share) * sides
    return jax.image.scale_and_translate(
        image, image.shape, (0, 1), 1 / share, -start / share, "linear", antialias=False
    )


def _crop(image: Array, key: Array) -> Array:
    rows, columns = (math.ceil(side / 8) for side in image.shape[:2])
    top, left = jax.random.randint(key, (2,), 0, 2 * jnp.array([rows, columns]) + 1)
    padded = jnp.pad(image, ((rows, rows), (columns, columns), (0, 0)))
    return jax.lax.dynamic_slice(padded, (top, left, jnp.zeros_like(top)), image.shape)


def _flip(image: Array, key: Array) -> Array:
    return jnp.where(jax.random.bernoulli(key), image[:, ::-1], image)


def _cutout(image: Array, key: Array) -> Array:
    def covered(side: int, centre: Array) -> Array:
        offset = jnp.arange(side) - (centre - side // 4)
        return (offset >= 0) & (offset < side // 2)

    height, width, _ = image.shape
    row, column = jax.random.randint(key, (2,), 0, jnp.array([height, width]))
    hole = covered(height, row)[:, None, None] & covered(width, column)[None, :, None]
    return jnp.where(hole, image.mean((0, 1), keepdims=True), image)


# In the order in which they are applied.
AUGMENTATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "resized_crop": _resized_crop,
    "crop": _crop,
    "flip": _flip,
    "averaged_flip": _flip,
    "cutout": _cutout,
}


def ordered_augmentations(names: str | Sequence[str]) -> tuple[str, ...]:
    """`names`, checked, once each and in the order in which they are applied."""
    names = [names] if isinstance(names, str) else names
    for name in names:
        check_choice("augmentation", name, AUGMENTATIONS)
    return tuple(name for name in AUGMENTATIONS if name in names)


class Augmented(nnx.Module):
    """Wraps `network` so that images `[N, height, width, channels]` are randomly augmented.

    After `eval()` nothing is random. Put it outside `Standardized`, where 0 is black.

    Args:
        network: Any module.
        names: Some of these, which are applied in this order:
            `resized_crop`, from 35% to all of the area, stretched to the full size;
            `crop`, a shift by up to an eighth of each side (4 pixels of 28 or 32), filled with 0;
            `flip`, left to right, half of the time;
            `averaged_flip`, the same and, after `eval()`, the mean of the outputs for an image
            and its mirror image;
            `cutout`, a patch half as long as each side, filled with the image's mean colour.
        rngs: Its `augment` stream, or the default one, is forked.
    """

    def __init__(self, network: Any, names: Sequence[str], *, rngs: nnx.Rngs) -> None:
        self.network = network
        self.names = ordered_augmentations(names)
        self.rngs = rngs["augment"].fork()
        self.deterministic = False  # `train()` and `eval()` set it, as they do dropout's.

    def __call__(self, images: Array, *, train: bool | None = None) -> Array:
        if images.ndim != 4:
            raise InputError(
                "Augmentation needs images of shape (height, width, channels); these examples "
                f"have shape {images.shape[1:]}. Leave it out."
            )
        images = _checks.floats(images)
        if not self.deterministic:
            for name in self.names:
                keys = jax.random.split(self.rngs(), images.shape[0])
                images = _meshes.auto_sharded(jax.vmap(AUGMENTATIONS[name]), images, keys, keep=1)
            # Or XLA may redo these changes inside each operation that reads the images.
            images = jax.lax.optimization_barrier(images)
        elif "averaged_flip" in self.names:
            both = jnp.vstack([images, images[:, :, ::-1]])
            plain, mirrored = jnp.split(call(self.network, both, train), 2)
            return (plain + mirrored) / 2
        return call(self.network, images, train)


def _stack(*leaves: Any) -> Any:
    if isinstance(first := leaves[0], jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct((len(leaves), *first.shape), first.dtype)
    # On the host, since the device would compile a program for each shape.
    if not jnp.issubdtype(jnp.result_type(first), jax.dtypes.prng_key):
        return jax.device_put(np.stack(leaves))
    words = np.stack([jax.random.key_data(key) for key in leaves])
    return jax.random.wrap_key_data(jax.device_put(words), impl=jax.random.key_impl(first))


def stacked(members: Sequence[nnx.Module]) -> nnx.Module:
    """The first member's structure with the variables of all. It can be called under `vmap`."""
    return nnx.merge(nnx.graphdef(members[0]), jax.tree.map(_stack, *map(nnx.state, members)))


class Averaged(nnx.Module):
    """The mean logits of `members`, whose variables have a leading axis."""

    def __init__(self, members: nnx.Module) -> None:
        self.members = members

    @property
    def takes_sparse(self) -> bool:
        return takes_sparse(self.members)

    def __call__(self, inputs: Array | SparseRows, *, train: bool | None = None) -> Array:
        graph, state = nnx.split(self.members)
        each = jax.vmap(lambda own: call(nnx.merge(graph, own, copy=True), inputs, train))
        return each(state).mean(0)
