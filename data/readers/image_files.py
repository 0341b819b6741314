"""Decodes image files to their stored values, and those to pixels."""

import collections
import contextlib
import functools
import importlib.util
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from data import limits, pixels, scaling
from data.errors import DataError, reason
from data.pixels import Size
from data.reading import Range
from data.split import Fit, Split

# Pillow knows more, but some of those are documents, or start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "GIF", "WEBP", "PPM")
HEIC_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
SUFFIXES = HEIC_SUFFIXES | frozenset(
    ".png .jpg .jpeg .jpe .jfif .bmp .tif .tiff .gif .webp .pbm .pgm .ppm .pnm".split()  # noqa: SIM905
)
HEIC_CURE = 'Install the reader with `pip install "sparsecaps[heic]"`'
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap height and width.
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0  # A TIFF's tag, and one of its values.

# Pillow warns of odd metadata, and of sizes that are refused here.
quietly = functools.partial(warnings.catch_warnings, action="ignore")


class Unreadable(DataError):
    """A file that is no usable picture. The message is only the fault, such as "empty"."""


class Header(NamedTuple):
    size: Size  # Upright.
    depth: str
    may_have_colour: bool


class Picture(NamedTuple):
    """Upright, and in the file's own numbers."""

    values: np.ndarray  # [H, W, 1 or 3]
    alpha: np.ndarray | None = None  # uint8 [H, W, 1]
    white_is_zero: bool = False

    def pixels(self, ranges: Mapping[str, Range], ground: float | None) -> np.ndarray:
        """Opaque, as float32 [H, W, 1 or 3] in [0, 1]."""
        # Runs of format 1 have no range for floats, and judged each file alone.
        ends = ranges.get(scaling.depth_of(self.values.dtype))
        image = pixels.scaled(self.values, ends or (0, 1 if self.values.max() <= 1 else 255))
        image = 1 - image if self.white_is_zero else image
        if self.alpha is None:
            return image
        layers = np.concatenate([image, self.alpha / np.float32(255)], axis=2)
        return pixels.flatten_alpha(layers[None], ground)[0]


@functools.cache
def can_read_heic() -> bool:
    if is_installed := importlib.util.find_spec("pillow_heif") is not None:
        importlib.import_module("pillow_heif").register_heif_opener()
    return is_installed


@contextlib.contextmanager
def opened(stream: IO[bytes]) -> Iterator[Image.Image]:
    """Given a path, Pillow would map an uncompressed TIFF, and scramble it on turning it."""
    too_large = f"over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels"
    start = b""
    try:
        start = stream.read(12)
        stream.seek(0)
        is_heic = start[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1", b"ftyphevc")
        if is_heic and not can_read_heic():
            raise Unreadable(f"HEIC. {HEIC_CURE}")
        with Image.open(stream, formats=["HEIF"] if is_heic else _FORMATS) as image:
            if image.width * image.height > limits.MAX_IMAGE_PIXELS:
                raise Unreadable(too_large)
            yield image
    except Unreadable:
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(too_large) from error
    except UnidentifiedImageError as error:
        raise Unreadable("damaged or not an image" if start else "empty") from error
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise Unreadable(reason(error).partition(" (")[0]) from error


def header_of(image: Image.Image) -> Header:
    width, height = image.size
    # Pillow reports a TIFF's size upright already, and decodes a PNG to look for late tags.
    tagged = image.format != "TIFF" and image.info.get("exif")
    if tagged and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
        width, height = height, width
    depths = {"F": scaling.FLOATS, "I": scaling.INTEGERS, "I;": scaling.SHORTS}
    depth = depths.get(image.mode[:2], scaling.BYTES)
    is_grey = depth != scaling.BYTES or image.mode in ("1", "L", "LA")
    return Header((height, width), depth, not is_grey)


def picture_of(image: Image.Image) -> Picture:
    header = header_of(image)
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if header.depth != scaling.BYTES:  # Pillow's own conversion would clip these.
        values = np.asarray(image)[..., None]
        if not np.isfinite(values).all():
            raise Unreadable("it holds NaN or infinity")
        # Pillow undoes this itself only up to 8 bits.
        return Picture(
            values, None, getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
        )
    mode = ("RGB" if header.may_have_colour else "L") + "A" * image.has_transparency_data
    values = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    return Picture(values[..., :-1], values[..., -1:]) if mode.endswith("A") else Picture(values)


def commonest(sizes: Iterable[Size]) -> Size:
    """The size that most images have, and the smallest of those that tie."""
    tally = collections.Counter(sizes)
    return min(tally, key=lambda size: (-tally[size], size[0] * size[1], size))


class DecodedSplit(Split):
    """Images that are decoded singly, and may differ in size."""

    _slow = True

    def __init__(
        self,
        length: int,
        image_shape: Sequence[int],
        labels: np.ndarray | None,
        names: Sequence[str] | None = None,
        *,
        mixed_sizes: bool = False,
    ) -> None:
        super().__init__(length, image_shape, labels, names)
        self._mixed_sizes = mixed_sizes

    @abstractmethod
    def _decode(self, index: int) -> np.ndarray:
        """One image as float32 [h, w, c], at its own size."""

    def _read(self, indices: np.ndarray) -> np.ndarray:
        size = self.image_shape[:2]
        return self._read_fitted(indices, lambda images: pixels.resize(images, size))

    def _read_fitted(self, indices: np.ndarray, fit: Fit) -> np.ndarray:
        # Each is fitted at once, so only one large photograph is ever in memory.
        channels = self.image_shape[2]
        return np.concatenate(
            [fit(pixels.convert_channels(self._decode(index)[None], channels)) for index in indices]
        )
