"""Residual networks (He et al., 2016), laid out as timm's are."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxreject import _checks, _meshes
from jaxreject._backend import by_backend
from jaxreject._errors import check_choice
from jaxreject.models._backbone import (
    BACKBONES,
    LARGEST_SMALL_SIDE,
    Backbone,
    Examples,
    Options,
    Shape,
    Suggestion,
    is_image,
)
from jaxreject.models._convolution import is_whole_batch, native

STEMS = ("imagenet", "small")
_POSITIONS_AT_ONCE = 2 * 56 * 56
_LONGEST_SIDE_BY_PATCHES = 8


class Architecture(NamedTuple):
    depths: tuple[int, ...]  # The blocks in each stage.
    bottleneck: bool = False
    tiered: bool = False  # A stem of three convolutions, and shortcuts that average.
    attention: bool = False


ARCHITECTURES = {
    "resnet18": Architecture((2, 2, 2, 2)),
    "resnet34": Architecture((3, 4, 6, 3)),
    "resnet50": Architecture((3, 4, 6, 3), bottleneck=True),
    "ecaresnet50t": Architecture((3, 4, 6, 3), bottleneck=True, tiered=True, attention=True),
}


def _he_normal(key: Array, shape: Any, dtype: Any) -> Array:
    deviation = math.sqrt(2 * shape[-2] / math.prod(shape))
    if isinstance(key, jax.core.Tracer):
        return deviation * jax.random.normal(key, shape, dtype)
    # JAX would compile its generator again for each shape, which takes seconds in all.
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    return jax.device_put((deviation * generator.standard_normal(shape, np.float32)).astype(dtype))


def _convolve(x: Array, kernel: Array, strides: Any, padding: Any, **options: Any) -> Array:
    """XLA's convolution or, for small maps on a CPU, a product with their patches.

    There XLA's own gradient is up to 50 times slower.
    """
    _, height, width, _ = x.shape

    def by_xla(x: Array, kernel: Array) -> Array:
        return native(x, kernel, strides, padding, **options)

    def by_patches(x: Array, kernel: Array) -> Array:
        x, (down, across) = jnp.pad(x, ((0, 0), *padding, (0, 0))), strides
        offsets = np.ndindex(kernel.shape[:2])
        patches = [x[:, i : i + height : down, j : j + width : across] for i, j in offsets]
        return jnp.concatenate(patches, -1) @ kernel.reshape(-1, kernel.shape[-1])

    if max(height, width) > _LONGEST_SIDE_BY_PATCHES:
        return by_xla(x, kernel)
    return by_backend(x, kernel, cpu=by_patches, default=by_xla)


class ConvNorm(nnx.Module):
    """A convolution and its batch normalisation."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, rngs: nnx.Rngs) -> None:
        # Not "SAME": at a stride of 2 that pads one side only, which shifts pretrained filters.
        self.conv = nnx.Conv(
            inputs,
            outputs,
            (size, size),
            stride,
            padding=size // 2,
            use_bias=False,
            kernel_init=_he_normal,
            conv_general_dilated=_convolve,
            rngs=rngs,
        )
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return self.norm(self.conv(x))


class _ChannelAttention(nnx.Module):
    """ECA (Wang et al., 2020): each channel is gated by the means of its neighbours."""

    def __init__(self, channels: int, rngs: nnx.Rngs) -> None:
        size = max(int((math.log2(channels) + 1) / 2) | 1, 3)
        self.conv = nnx.Conv(1, 1, (size,), use_bias=False, conv_general_dilated=native, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        gate = nnx.sigmoid(self.conv(x.mean((1, 2))[..., None]))
        return x * gate[:, None, None, :, 0]


@jax.custom_jvp
def _max_pool(x: Array) -> Array:
    """Over 3 x 3 windows, at a stride of 2. The gradient goes to the first of equals."""
    return nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


@_max_pool.defjvp
def _max_pool_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Keeps each winner's place in a byte. XLA keeps four whole indices, and scatters by them."""

    def places(x: Array, fill: float) -> list[Array]:
        batch, height, width, channels = x.shape
        x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=fill)
        return [
            jax.lax.slice(x, (0, i, j, 0), (batch, i + height, j + width, channels), (1, 2, 2, 1))
            for i, j in np.ndindex(3, 3)
        ]

    top, *others = places(*primals, -np.inf)
    winner = jnp.zeros_like(top, jnp.int8)
    for place, value in enumerate(others, 1):
        top, winner = jnp.maximum(top, value), jnp.where(value > top, place, winner)
    won = (jnp.where(winner == place, t, 0) for place, t in enumerate(places(*tangents, 0)))
    return top, functools.reduce(jnp.add, won)


def _average_pool(x: Array) -> Array:
    """2 x 2 means. An odd side's last window averages only the pixels that it has."""
    x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)), mode="edge")
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels).mean((2, 4))


def _in_pieces(function: Callable[[Array], Array], x: Array, most: int) -> Array:
    """`function(x)`, in equal pieces of at most `most` examples."""
    if len(x) <= most:
        return function(x)
    size = max(size for size in range(1, most + 1) if len(x) % size == 0)
    y = jax.lax.map(function, x.reshape(-1, size, *x.shape[1:]))
    return y.reshape(len(x), *y.shape[2:])


class Block(nnx.Module):
    def __init__(
        self, design: Architecture, inputs: int, width: int, stride: int, rngs: nnx.Rngs
    ) -> None:
        if design.bottleneck:
            layers = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
        else:
            layers = [(inputs, width, 3, stride), (width, width, 3, 1)]
        self.outputs = outputs = layers[-1][1]
        self.branch = nnx.data([ConvNorm(*layer, rngs) for layer in layers])
        # Each block starts as its shortcut, which lets a deep network train at once.
        self.branch[-1].norm.scale = nnx.Param(jnp.zeros(outputs, jnp.float32))
        self.attention = _ChannelAttention(outputs, rngs) if design.attention else None
        self.averages = design.tiered and stride > 1
        self.shortcut = (
            ConvNorm(inputs, outputs, 1, 1 if self.averages else stride, rngs)
            if stride > 1 or inputs != outputs
            else None
        )

    def __call__(self, x: Array) -> Array:
        y = x
        for layer in self.branch[:-1]:
            y = nnx.relu(layer(y))
        y = self.branch[-1](y)
        if self.attention is not None:
            y = self.attention(y)
        if self.shortcut is not None:
            if self.averages:
                x = _meshes.auto_sharded(_average_pool, x, keep=1)
            x = self.shortcut(x)
        return nnx.relu(x + y)


class ResNet(nnx.Module):
    """A residual network on images `[N, height, width, colours]` of any size.

    Args:
        architecture: `resnet18`, `resnet34`, `resnet50` or `ecaresnet50t`.
        num_outputs: The number of logits.
        colours: The channels of an image.
        stem: `imagenet` shrinks each side four times before the first block. `small` is one
            3 x 3 convolution that keeps the size, for images of about 32 pixels.
        width: The channels of the first stage. Each later stage doubles them.
        feature_norm: Batch-normalise the pooled features. Keep it for rejection: without it
            GCE's reject output soon wins on whole classes, which are never learnt.
        rngs: For the initial weights.
    """

    def __init__(
        self,
        architecture: str,
        num_outputs: int,
        *,
        colours: int = 3,
        stem: str = "imagenet",
        width: int = 64,
        feature_norm: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        check_choice("architecture", architecture, ARCHITECTURES)
        check_choice("stem", stem, STEMS)
        _checks.count("width", width, least=4)
        design, self.pools = ARCHITECTURES[architecture], stem == "imagenet"
        if stem == "small":
            layers = [(colours, width, 3, 1)]
        elif design.tiered:
            tiers = itertools.pairwise((colours, 3 * width // 8, width // 2, width))
            layers = [(*tier, 3, stride) for tier, stride in zip(tiers, (2, 1, 1), strict=True)]
        else:
            layers = [(colours, width, 7, 2)]
        self.stem = nnx.data([ConvNorm(*layer, rngs) for layer in layers])
        stages, channels = [], width
        for stage, depth in enumerate(design.depths):
            blocks: list[Block] = []
            for _ in range(depth):
                stride = 2 if stage and not blocks else 1
                blocks.append(Block(design, channels, width * 2**stage, stride, rngs))
                channels = blocks[-1].outputs
            stages.append(blocks)
        self.stages = nnx.data(stages)
        self.norm = nnx.BatchNorm(channels, momentum=0.9, rngs=rngs) if feature_norm else None
        self.head = nnx.Linear(channels, num_outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.deterministic = False  # Flax's `eval` and `train` set it.

    def _first_half(self, x: Array) -> Array:
        for layer in self.stem:
            x = nnx.relu(layer(x))
        if self.pools:
            x = _max_pool(x)
        for block in (*self.stages[0], *self.stages[1]):
            x = block(x)
        return x

    def _second_half(self, x: Array) -> Array:
        for block in (*self.stages[2], *self.stages[3]):
            x = block(x)
        x = x.mean((1, 2))
        return x if self.norm is None else self.norm(x)

    def _at_once(self, images: Array) -> Array:
        return self._second_half(self._first_half(images))

    def _few_at_a_time(self, images: Array) -> Array:
        """With no batch statistics, a CPU can take a few images at a time and stay in its cache."""
        # The second half has small maps and large kernels, so it takes more of them.
        positions = math.prod(images.shape[1:3]) // (16 if self.pools else 1)
        few = max(_POSITIONS_AT_ONCE // max(positions, 1), 1)
        return _in_pieces(
            lambda x: self._second_half(_in_pieces(self._first_half, x, few)), images, 8 * few
        )

    def features(self, images: Array) -> Array:
        """The input of the head: the last stage's channels, averaged over the image."""
        # Frozen statistics do not suffice: the gradient through pieces is many times slower.
        predicts = self.deterministic and self.stem[0].norm.use_running_average
        if not (predicts and is_whole_batch(images)):
            return self._at_once(images)
        return by_backend(images, cpu=self._few_at_a_time, default=self._at_once)

    def __call__(self, images: Array) -> Array:
        return self.head(self.features(images))


class ResNetBackbone(Backbone):
    needs_images = True

    def __init__(self, architecture: str) -> None:
        super().__init__(ResNet)
        self._architecture = architecture

    def is_default_for(self, shape: Shape) -> bool:
        is_large = is_image(shape) and max(shape[:2]) > LARGEST_SMALL_SIDE
        return is_large and self._architecture == "resnet18"

    def suggest(self, examples: Examples) -> Suggestion:
        stem = "small" if max(examples.shape[:2]) <= LARGEST_SMALL_SIDE else "imagenet"
        return Suggestion(3e-3, 64 if examples.are_few else 128, 20_000, {"stem": stem})

    def defaults(self) -> dict[str, Any]:
        # The data or the weights say how many colours there are.
        return {name: value for name, value in super().defaults().items() if name != "colours"}

    def build(self, shape: Shape, num_outputs: int, options: Options, rngs: nnx.Rngs) -> ResNet:
        return ResNet(self._architecture, num_outputs, colours=shape[-1], **options, rngs=rngs)


BACKBONES.update({name: ResNetBackbone(name) for name in ARCHITECTURES})
