"""3 x 3 convolution. Accelerators use their own; on a CPU it is rewritten as matrix products.

XLA's CPU convolution is slow, and its gradient slower. Its matrix products are fast, if no
operand has to be transposed. The CPU path therefore keeps the batch last: (height, width,
channels, batch). Where a caller holds its maps in that order too, the transposes cancel.
"""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from jaxreject import _meshes
from jaxreject._backend import by_backend
from jaxreject._errors import check_choice

# Gauss's product of complex numbers takes three real products: of the real parts, the imaginary
# parts, and their sums. `_SPLIT` makes those factors, and `_JOIN`, transposed, gives the result.
_SPLIT = np.array([[1, 0], [0, 1], [1, 1]])
_JOIN = np.array([[1, -1], [-1, -1], [0, 1]])

# Beyond these measured bounds the transforms cost more than they save.
_FEWEST_CHANNELS, _FEWEST_EXAMPLES, _LONGEST_SIDE = 8, 8, 40

_MARGINS = {"SAME": 1, "VALID": 0}  # The pixels of zeros on each side.


def is_whole_batch(x: Array) -> bool:
    """Whether a CPU's form may regroup it: its length is not symbolic, and no mesh splits it."""
    return isinstance(x.shape[0], int) and not any(jax.typeof(x).sharding.spec)


def batch_last(x: Array) -> Array:
    return jnp.moveaxis(x, 0, -1)


def batch_first(x: Array) -> Array:
    return jnp.moveaxis(x, -1, 0)


@jax.custom_jvp
def _product(matrix: Array, transposed: Array, x: Array) -> Array:
    """`matrix @ x`. The gradient multiplies by the ready-made transpose, which is faster."""
    return matrix @ x


_product.defjvps(
    lambda tangent, _, matrix, transposed, x: tangent @ x,
    None,
    lambda tangent, _, matrix, transposed, x: jnp.einsum("...km,...kn->...mn", transposed, tangent),
)


def _transform(matrix: np.ndarray, x: Array) -> Array:
    """`matrix @ x`, for a constant matrix."""
    both = (jnp.asarray(m, x.dtype) for m in (matrix, matrix.T))
    return _product(*(jnp.broadcast_to(m, x.shape[:-2] + m.shape) for m in both), x)


def _waves(frequencies: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.exp(-2j * np.pi * np.outer(frequencies, positions))


def _by_spectra(x: Array, kernel: Array, margin: int) -> Array:
    """A product at each frequency, which takes under a quarter of the multiplications.

    The maps are small, so the Fourier transforms are matrix products too. Their period holds
    the side and one margin, so what wraps around is padding or is left out. The horizontal
    frequencies lie half a step off zero: each then has a conjugate, which real inputs do not need.
    """
    height, width, inputs, batch = x.shape
    outputs, rows, columns = kernel.shape[-1], height + margin, (width + margin + 1) // 2
    vertical, horizontal = np.arange(rows) / rows, (np.arange(columns) + 0.5) / (2 * columns)

    waves = _waves(horizontal, np.arange(width))
    across = np.concatenate([waves.real, waves.imag])
    waves = _waves(vertical, np.arange(height))
    rotations = np.array([[waves.real, -waves.imag], [waves.imag, waves.real]])
    down, up = (np.einsum("ta,abfp->ftpb", mix, rotations) for mix in (_SPLIT, _JOIN))
    offsets = np.array([1, 0, -1])
    waves = np.kron(_waves(vertical, offsets), _waves(horizontal, offsets)).reshape(rows, -1, 9)
    taps = np.einsum("ta,afgk->ftgk", _SPLIT, [waves.real, waves.imag]) / (rows * columns)

    def spectrum(kernel: Array) -> Array:
        return _transform(taps.reshape(-1, 9), kernel.reshape(9, -1)).reshape(-1, *kernel.shape[2:])

    x = _transform(across, x.reshape(height, width, -1))
    x = _transform(down.reshape(3 * rows, -1), x.reshape(2 * height, -1))
    x = _product(spectrum(kernel.mT), spectrum(kernel), x.reshape(-1, inputs, batch))
    kept = slice(None) if margin else slice(1, -1)
    up, back = up[:, :, kept], across.T[kept]
    x = _transform(up.reshape(3 * rows, -1).T, x.reshape(3 * rows, -1))
    x = _transform(back, x.reshape(up.shape[2], 2 * columns, -1))
    return x.reshape(*x.shape[:2], outputs, batch)


def _by_patches(x: Array, kernel: Array, margin: int) -> Array:
    """A product at each pixel: the cheapest way for the few channels of an image."""
    x = jnp.pad(x, ((margin, margin), (margin, margin), (0, 0), (0, 0)))
    height, width = x.shape[0] - 2, x.shape[1] - 2
    patches = jnp.concatenate([x[i : i + height, j : j + width] for i, j in np.ndindex(3, 3)], 2)
    matrix = kernel.reshape(-1, kernel.shape[-1]).T
    return jnp.broadcast_to(matrix, (height, width, *matrix.shape)) @ patches


def native(images: Array, kernel: Array, strides: Any, padding: Any, **options: Any) -> Array:
    """`lax.conv_general_dilated`. An explicit mesh would refuse the gradient of its kernel."""
    convolve = functools.partial(
        lax.conv_general_dilated, window_strides=strides, padding=padding, **options
    )
    return _meshes.auto_sharded(convolve, images, kernel, keep=1)


def _by_xla(images: Array, kernel: Array, padding: str) -> Array:
    return native(images, kernel, (1, 1), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _on_cpu(images: Array, kernel: Array, padding: str) -> Array:
    batch, height, width, inputs = images.shape
    convolve = _by_patches if inputs < _FEWEST_CHANNELS else _by_spectra
    is_too_large = convolve is _by_spectra and max(height, width) > _LONGEST_SIDE
    is_empty = min(height, width) + 2 * _MARGINS[padding] < len(kernel)
    if not is_whole_batch(images) or batch < _FEWEST_EXAMPLES or is_too_large or is_empty:
        return _by_xla(images, kernel, padding)
    # The native convolution also sums in float32 at least, and rounds once.
    wide = jnp.promote_types(images.dtype, jnp.float32)
    maps = convolve(batch_last(images).astype(wide), kernel.astype(wide), _MARGINS[padding])
    return batch_first(maps.astype(images.dtype))


@functools.partial(jax.jit, static_argnames="padding")
def _convolve(images: Array, kernel: Array, padding: str) -> Array:
    on_cpu, by_xla = (functools.partial(way, padding=padding) for way in (_on_cpu, _by_xla))
    return by_backend(images, kernel, cpu=on_cpu, default=by_xla)


class Conv3x3(nnx.Conv):
    """`nnx.Conv(inputs, outputs, (3, 3), use_bias=False)`, with the same weights and results.

    With `padding="VALID"` nothing is padded, and each side loses two pixels.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        padding: Literal["SAME", "VALID"] = "SAME",
        rngs: nnx.Rngs,
    ) -> None:
        check_choice("padding", padding, _MARGINS)
        super().__init__(inputs, outputs, (3, 3), padding=padding, use_bias=False, rngs=rngs)

    def __call__(self, images: Array) -> Array:  # type: ignore[override]
        images, kernel = self.promote_dtype((images, self.kernel[...]), dtype=self.dtype)
        return _convolve(images, kernel, self.padding)
