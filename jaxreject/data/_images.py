"""Pictures, whatever lists them: checked once, and decoded as a viewer shows them when needed."""

import collections
import concurrent.futures
import contextlib
import copy
import dataclasses
import functools
import hashlib
import io
import math
import os
import pathlib
import stat
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from jaxreject._dataset import Dataset, Source, Stream, with_classes
from jaxreject._errors import InputError, Note, input_error
from jaxreject.data import _files
from jaxreject.data._options import ReadOptions

Size = tuple[int, int]
Box = tuple[float, float, float, float]

# HEIC and JPEG XL are not decoded. They are here so that such a file is named, and not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif", ".jxl"),
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# A picture of more pixels is decoded while no other such is, and converted in strips of this many.
_LARGE = 1 << 23
_ONE_AT_A_TIME = threading.Lock()
_USUAL_SIDE = 224
_CHECKED_AT_ONCE = 256
_NAMED = 5
_HELD_BYTES = 2**26


class Unreadable(Exception):
    """Its text goes on from the image's name: "is empty"."""


class Resizing(NamedTuple):
    """In timm's words. With no `crop_pct` the whole image is stretched.

    Of an image of 16 bits, the lowest `bits` span black to white.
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
        """The part of an image that is kept. It is rounded as timm's resize and crop are."""
        (width, height), (least_x, least_y) = size, map(self.before_crop, target)
        if self.crop_pct is None:
            return 0, 0, width, height

        def middle(side: int, resized: int, kept: int) -> tuple[float, float]:
            start = round((resized - kept) / 2)
            return start * side / resized, (start + kept) * side / resized

        left, right = middle(width, max(least_x, least_y * width // height), target[0])
        top, bottom = middle(height, max(least_y, least_x * height // width), target[1])
        return left, top, right, bottom


def is_picture_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


@functools.cache
def _formats() -> list[str]:
    """Not all of Pillow's: some of those hand the file to another program."""
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _open(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=_formats())
    if image.width * image.height > _files.MAX_PIXELS:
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
        return Unreadable(f"has over {_files.MAX_PIXELS:,} pixels, which is the limit")
    if not content:
        return Unreadable("is empty")
    if isinstance(error, UnidentifiedImageError):
        return Unreadable(f"is damaged, or in none of the formats {', '.join(_formats())}")
    return Unreadable(f"is truncated or damaged ({error!s:.100})")


class _Checked(NamedTuple):
    """The stored width and height, and how many bits the brightest value has.

    A `deep` image has 16 bits, of which at least 8 count as used, and the others have 8. A `costly`
    image is large, and cannot be decoded at a smaller size as a JPEG can.
    """

    size: tuple[int, int]
    bits: int
    deep: bool
    costly: bool


def _checked(content: bytes) -> _Checked:
    """Of an image that decodes to its end."""
    try:
        image = _open(content)
        size, costly = image.size, image.width * image.height > _LARGE
        costly = costly and image.format not in ("JPEG", "MPO")
        deep = image.mode[0] == "I" or _has_deep_colour(image)
        if image.format == "PNG":  # Decoding skips its checksums.
            image.verify()
            image = _open(content)
        ranges: Any = _shown(image, 1, (256, 1), "RGB", Resizing())[0].getextrema()
    except Exception as error:  # Pillow's decoders raise a dozen kinds.
        raise _explained(error, content) from None
    return _Checked(size, max(high for _, high in ranges).bit_length() + 8 * deep, deep, costly)


def _decode(content: bytes, shape: tuple[int, ...], resizing: Resizing) -> NDArray[Any]:
    """The image in `shape`: a height, a width, and 3 channels or 1."""
    height, width, channels = shape
    try:
        least, mode = resizing.before_crop(max(height, width)), "RGB" if channels == 3 else "L"
        image = _open_with(content, resizing.bits)
        image, box = _shown(image, least, (width, height), mode, resizing)
        image = image.resize((width, height), resizing.filter, box)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(shape)
    except Exception as error:
        raise _explained(error, content) from None


class EncodedImages(Protocol):
    """Numbered images, still encoded."""

    def __len__(self) -> int: ...
    def content(self, index: int) -> bytes: ...
    def name(self, index: int) -> str: ...


def _locate(root: pathlib.Path | str, name: str) -> str:
    """The file's path. An accent is one character or two, by the system that wrote the name."""
    forms = [] if name.isascii() else [name, *(normalize(form, name) for form in ("NFC", "NFD"))]
    # Here pathlib would take a tenth of a small picture's time.
    paths = [os.path.join(root, form) for form in forms or [name]]  # noqa: PTH118
    return next(filter(os.path.exists, paths), paths[0]) if forms else paths[0]


def first_root(roots: Iterable[pathlib.Path], names: Sequence[str]) -> pathlib.Path | None:
    """The first folder that has any of these files."""
    found = (root for root in roots if any(map(os.path.isfile, (_locate(root, n) for n in names))))
    return next(found, None)


class ImageFiles:
    """Pictures in files. `place` says where a file is asked for, such as a table's line."""

    def __init__(
        self, root: pathlib.Path, paths: Sequence[str], place: Callable[[int], str] | None = None
    ) -> None:
        self.root, self.paths, self._place = root, paths, place
        self._absolute = str(root.absolute())

    def __len__(self) -> int:
        return len(self.paths)

    def content(self, index: int) -> bytes:
        if not self.paths[index]:
            raise Unreadable("is not given")
        path = _locate(self._absolute, self.paths[index])
        try:
            status = os.stat(path)  # noqa: PTH116
            if not stat.S_ISREG(status.st_mode):
                raise Unreadable("is not a file")
            if status.st_size > _files.MAX_BYTES.most:
                raise Unreadable(f"has over {_files.MAX_BYTES.most:,} bytes")
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                return file.read()
        except (FileNotFoundError, ValueError):  # The second is for a name that none can have.
            raise Unreadable("is missing") from None
        except OSError as error:
            raise Unreadable(f"cannot be read ({error.strerror})") from None

    def name(self, index: int) -> str:
        name = str(self.root / self.paths[index]) if self.paths[index] else "The image"
        return f"{name} ({self._place(index)})" if self._place else name


class LabelledImages(NamedTuple):
    """Labelled images that have not been opened. The inputs of `labels` number them."""

    images: EncodedImages
    labels: Dataset


def labelled(
    images: EncodedImages,
    labels: NDArray[Any],
    names: Sequence[str],
    known: NDArray[Any] | None = None,
    notes: Sequence[str] = (),
) -> LabelledImages:
    known = None if known is None or known.all() else known
    return LabelledImages(
        images, Dataset(np.arange(len(images)), labels, names, known=known, notes=notes)
    )


class _Decoded:
    """A `Stream`'s source."""

    def __init__(
        self, images: EncodedImages, indices: NDArray[Any], shape: tuple[int, ...], bits: int | None
    ) -> None:
        self._images, self._indices, self._shape = images, indices, shape
        self._held: dict[int, NDArray[Any]] = {}
        self.bits, self._resizing = bits, Resizing(bits=bits or 16)
        self._forms = {self._resizing: self}  # The splits of a set share each, and what it holds.

    def resized(self, resizing: Resizing) -> "_Decoded":
        if resizing not in self._forms:
            other = copy.copy(self)
            other._resizing, other._held = resizing, {}
            other.hold(list(self._held))
            self._forms[resizing] = other
        return self._forms[resizing]

    def hold(self, indices: Sequence[int]) -> None:
        """Decodes these now and for good, so that their memory never adds to that of training."""
        for index in indices[: _HELD_BYTES // math.prod(self._shape)]:
            self._held[index] = self._decode(index)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, row: int) -> NDArray[Any]:
        index = int(self._indices[row])
        return self._held[index] if index in self._held else self._decode(index)

    def content(self, row: int) -> bytes:
        with self._readable(index := int(self._indices[row])):
            return self._images.content(index)

    @contextlib.contextmanager
    def _readable(self, index: int) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            name = self._images.name(index)
            raise InputError(f"{name} {error}, but could be read at first. Put it back.") from None

    def _decode(self, index: int) -> NDArray[Any]:
        with self._readable(index):
            return _decode(self._images.content(index), self._shape, self._resizing)


class Pictures(Stream):
    """Pictures that are decoded as they are read, so a model can still say how to resize them."""

    @property
    def bits(self) -> int | None:
        """How many bits its 16-bit images use, if it has any."""
        return self._source.bits

    def _contents(self) -> Iterator[bytes]:
        """Each image's file, which is far quicker to read than to decode."""
        return map(self._source.content, self._rows.tolist())

    def resized(self, resizing: Resizing) -> "Pictures":
        other = copy.copy(self)
        other._source = self._source.resized(resizing)
        if other._source is not self._source:
            other._fingerprint = f"{self._fingerprint} {resizing}"
        return other


class _Scan(NamedTuple):
    """A hash of the readable images, two of their sizes, and each other's fault by its row.

    `depths` counts them by whether they are of 16 bits, and by the bits that they use.
    """

    fingerprint: str
    sizes: set[tuple[int, int]]
    depths: collections.Counter[tuple[bool, int]]
    costly: list[int]
    faults: dict[int, str]


def _scan(images: EncodedImages, indices: NDArray[Any], bits: int | None) -> _Scan:
    def check(index: int) -> tuple[bytes, _Checked] | str:
        try:
            content = images.content(index)
            found = _checked(content)
        except Unreadable as error:
            return f"{images.name(index)} {error}"
        # One more bit may be a highlight, which is clipped. With two the picture may be all white.
        if bits and found.bits > bits + 1:
            return f"{images.name(index)} uses {found.bits} bits, and training's pictures {bits}"
        return hashlib.sha256(content).digest(), found

    digest, sizes, costly, faults = hashlib.sha256(), set[Any](), [], {}
    depths = collections.Counter[tuple[bool, int]]()
    with warnings.catch_warnings(), concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        warnings.filterwarnings("ignore", module="PIL")
        for start in range(0, len(indices), _CHECKED_AT_ONCE):
            outcomes = pool.map(check, indices[start : start + _CHECKED_AT_ONCE].tolist())
            for row, outcome in enumerate(outcomes, start):
                if isinstance(outcome, str):
                    faults[row] = outcome
                    continue
                digest.update(outcome[0])
                depths[outcome[1].deep, outcome[1].bits] += 1
                if outcome[1].costly:
                    costly.append(int(indices[row]))
                if len(sizes) < 2:
                    sizes.add(outcome[1].size)
    return _Scan(digest.hexdigest(), sizes, depths, costly, faults)


def _some(faults: dict[int, str]) -> str:
    more = f"; and {len(faults) - _NAMED:,} more" if len(faults) > _NAMED else ""
    return "; ".join(list(faults.values())[:_NAMED]) + more


def open_images(
    images: EncodedImages,
    indices: NDArray[Any],
    shape: tuple[int, ...] | None,
    bits: int | None,
    *,
    skip: bool,
) -> tuple[Pictures, dict[int, str], list[Note]]:
    """The readable images at `indices`, each skipped one's fault by its row, and any notes.

    `shape` and `bits` are the training images', or None for what suits these.
    """
    fingerprint, sizes, depths, costly, faults = _scan(images, indices, bits)
    if len(faults) == len(indices):
        raise InputError(f"No image can be read: {_some(faults)}. Check the paths and the files.")
    if faults and not skip:
        template = (
            "{count:,} of {total:,} images cannot be read: {faults}. Replace them, or leave them "
            "out with {option.skip_unreadable}."
        )
        raise input_error(template, count=len(faults), total=len(indices), faults=_some(faults))
    if shape is None:
        side = min(max(sizes.pop()), _USUAL_SIDE) if len(sizes) == 1 else _USUAL_SIDE
        shape = (side, side, 3)
    bits = bits or max((used for deep, used in depths if deep), default=None)
    source = _Decoded(images, np.delete(indices, list(faults)), shape, bits)
    source.hold(costly)
    dark = sum(
        n for (deep, used), n in depths.items() if used <= (bits if deep and bits else 8) - 4
    )
    template = (
        "{count:,} of {total:,} images are black or nearly so. If their values are small, stretch "
        "them all alike to the whole range."
    )
    note = Note("dark_pictures", template, count=dark, total=len(source))
    return Pictures(source, fingerprint=fingerprint), faults, [note] * (2 * dark > len(source))


def to_source(sets: Sequence[LabelledImages], options: ReadOptions) -> Source:
    """The training images and perhaps the test ones, at the size that suits the first."""
    side, bits, parts = options.image_size, None, []
    shape: tuple[int, ...] | None = (side, side, 3) if side else None
    names = list(dict.fromkeys(name for each in sets for name in each.labels.class_names))
    for images, data in sets:
        if data.multilabel:  # A label that annotations never name is absent from their pictures.
            data = with_classes(data, names)
        rows, account = np.asarray(data.inputs), data.account
        inputs, faults, found = open_images(images, rows, shape, bits, skip=options.skip_unreadable)
        shape, bits, notes = inputs.shape[1:], inputs.bits or 16, [*data.notes, *found]
        if faults:
            template = "Unreadable images ({count:,}) are left out.\n  {faults}."
            notes.append(
                Note("unreadable_pictures", template, count=len(faults), faults=_some(faults))
            )
            data = data.take(np.delete(np.arange(len(data)), list(faults)))
        parts.append(dataclasses.replace(data, inputs=inputs, notes=tuple(notes), account=account))
    return Source(*parts)
