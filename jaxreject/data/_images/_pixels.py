"""From the bytes of a picture's file to what a viewer would show."""

import contextlib
import functools
import io
import math
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from jaxreject.data import _limits

Size = tuple[int, int]
Box = tuple[float, float, float, float]

# HEIC and JPEG XL are not decoded. They are here so that such a file is named, and not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif", ".jxl"),
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# A picture of more pixels is decoded while no other such is, and converted in strips of this many.
_LARGE = 1 << 23
_ONE_AT_A_TIME = threading.Lock()


class Unreadable(Exception):
    """Its text goes on from the picture's name: "is empty"."""


class Resizing(NamedTuple):
    """In timm's words. With no `crop_pct` the whole picture is stretched.

    Of a picture of 16 bits, the lowest `bits` span black to white.
    """

    interpolation: str = "bilinear"
    crop_pct: float | None = None
    bits: int = 16

    @property
    def filter(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]

    def before_crop(self, side: int) -> int:
        return math.floor(side / (self.crop_pct or 1))

    def box(self, size: Size, target: Size) -> Box:
        """The part of a picture that is kept. It is rounded as timm's resize and crop are."""
        (width, height), (least_x, least_y) = size, map(self.before_crop, target)
        if self.crop_pct is None:
            return 0, 0, width, height

        def middle(side: int, resized: int, kept: int) -> tuple[float, float]:
            start = round((resized - kept) / 2)
            return start * side / resized, (start + kept) * side / resized

        left, right = middle(width, max(least_x, least_y * width // height), target[0])
        top, bottom = middle(height, max(least_y, least_x * height // width), target[1])
        return left, top, right, bottom


STRETCH = Resizing()


def is_picture_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


@functools.cache
def _formats() -> list[str]:
    """Not all of Pillow's: some of those hand the file to another program."""
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _open(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=_formats())
    if image.width * image.height > _limits.PIXELS:
        raise Image.DecompressionBombError
    return image


def _has_deep_colour(image: Any) -> bool:
    """Before it is loaded, which keeps only the upper byte of each value."""
    return image.format == "PNG" and image.tile[0][3] == "RGB;16B"


def _bytes_of(values: NDArray[Any], bits: int) -> NDArray[Any]:
    return np.minimum(values >> (bits - 8), 255).astype(np.uint8)


def _open_with(content: bytes, bits: int) -> Image.Image:
    image: Any = _open(content)
    if bits < 16 and _has_deep_colour(image):
        lower: Any = _open(content)
        # Told that the bytes are in the other order, Pillow keeps the lower one.
        tile = lower.tile[0]  # A plain tuple before Pillow 11.
        lower.tile = [getattr(tile, "_make", tuple)([*tile[:3], "RGB;16L"])]
        values = np.asarray(image).astype(np.uint16) << 8 | np.asarray(lower)
        image.frombytes(_bytes_of(values, bits).tobytes())
    return image


def _eight_bits(image: Image.Image, bits: int) -> Image.Image:
    """Pillow's own conversion clips 16-bit greys at 255, which leaves them nearly all white."""
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
        raise Unreadable("holds numbers with no fixed range of brightness")
    return Image.fromarray(_bytes_of(values, bits))


def _opaque(image: Image.Image, mode: str, bits: int) -> Image.Image:
    if image.mode[0] in "IF":
        image = _eight_bits(image, bits)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _turn_upright(image: Image.Image) -> None:
    image.load()
    with contextlib.suppress(Exception):  # Viewers show a picture whose EXIF block is damaged.
        ImageOps.exif_transpose(image, in_place=True)


def _narrowed(
    image: Image.Image, box: Box, width: int, mode: str, resizing: Resizing
) -> Image.Image:
    """Pillow resizes rows and columns in turn, so to do the rows first changes only rounding."""
    narrow, step = Image.new(mode, (width, image.height)), max(1, _LARGE // 4 // image.width)
    for top in range(0, image.height, step):
        strip = image.crop((0, top, image.width, min(top + step, image.height)))
        strip = _opaque(strip, mode, resizing.bits)
        columns = (box[0], 0, box[2], strip.height)
        narrow.paste(strip.resize((width, strip.height), resizing.filter, columns), (0, top))
    return narrow


def _shown(
    image: Image.Image, least: int, target: Size, mode: str, resizing: Resizing
) -> tuple[Image.Image, Box]:
    """Upright, opaque and in `mode`, with the part to keep. If large, no wider than `target`.

    A JPEG is decoded no finer than a square of side `least` needs.
    """
    image.draft(None, (least, least))
    if image.width * image.height <= _LARGE:
        _turn_upright(image)
        return _opaque(image, mode, resizing.bits), resizing.box(image.size, target)
    with _ONE_AT_A_TIME, contextlib.closing(image):
        _turn_upright(image)
        box, width = resizing.box(image.size, target), min(target[0], image.width)
        return _narrowed(image, box, width, mode, resizing), (0, box[1], width, box[3])


def _explained(error: Exception, content: bytes) -> Unreadable:
    if isinstance(error, Unreadable):
        return error
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return Unreadable(f"has over {_limits.PIXELS:,} pixels, which is the limit")
    if not content:
        return Unreadable("is empty")
    if isinstance(error, UnidentifiedImageError):
        return Unreadable(f"is damaged, or in none of the formats {', '.join(_formats())}")
    return Unreadable(f"is truncated or damaged ({error!s:.100})")


class Checked(NamedTuple):
    """The stored width and height, and how many bits the brightest value has.

    A `deep` picture has 16 bits, of which at least 8 count as used, and the others have 8.
    A `costly` picture is large, and cannot be decoded at a smaller size as a JPEG can.
    """

    size: tuple[int, int]
    bits: int
    deep: bool
    costly: bool


def checked(content: bytes) -> Checked:
    """Of a picture that decodes to its end."""
    try:
        image = _open(content)
        size, costly = image.size, image.width * image.height > _LARGE
        costly = costly and image.format not in ("JPEG", "MPO")
        deep = image.mode[0] == "I" or _has_deep_colour(image)
        if image.format == "PNG":  # Decoding skips its checksums.
            image.verify()
            image = _open(content)
        ranges: Any = _shown(image, 1, (256, 1), "RGB", STRETCH)[0].getextrema()
    except Exception as error:  # Pillow's decoders raise a dozen kinds.
        raise _explained(error, content) from None
    return Checked(size, max(high for _, high in ranges).bit_length() + 8 * deep, deep, costly)


def decode(content: bytes, shape: tuple[int, ...], resizing: Resizing) -> NDArray[Any]:
    """The picture in `shape`: a height, a width, and 3 channels or 1."""
    height, width, channels = shape
    try:
        least, mode = resizing.before_crop(max(height, width)), "RGB" if channels == 3 else "L"
        image = _open_with(content, resizing.bits)
        image, box = _shown(image, least, (width, height), mode, resizing)
        image = image.resize((width, height), resizing.filter, box)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(shape)
    except Exception as error:
        raise _explained(error, content) from None
