"""Decoding image files, and the split of images that are decoded one by one."""

import collections
import contextlib
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from data import limits, pixels
from data.errors import DataError, reason
from data.pixels import Size
from data.split import Fit, Split

# Pillow knows more, but some of those are documents, or start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "GIF", "WEBP", "PPM")
SUFFIXES = frozenset(
    ".png .jpg .jpeg .jpe .jfif .bmp .tif .tiff .gif .webp .pbm .pgm .ppm .pnm".split()  # noqa: SIM905
)
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap height and width.
# Lossy formats leave this much colour in a grey picture.
_GREY_TOLERANCE = 2.5 / 255


def decode(file: Path | IO[bytes], name: str) -> np.ndarray:
    """The picture upright and opaque, as float32 [H, W, 1 or 3] in [0, 1]."""
    with _opened(file, name) as image:
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "F" or image.mode.startswith("I"):
            return _deep_grey(np.asarray(image), name)
        mode = ("L" if _is_grey(image) else "RGB") + ("A" if image.has_transparency_data else "")
        values = np.atleast_3d(np.asarray(image.convert(mode), np.float32)) / 255
    return pixels.flatten_alpha(values[None])[0] if mode.endswith("A") else values


def inspect(file: Path | IO[bytes], name: str) -> tuple[Size, bool]:
    """From the header alone: the upright size, and whether the format could hold colour."""
    with _opened(file, name) as image:
        width, height = image.size
        # Pillow reports a TIFF's size upright already, and decodes a PNG to look for late tags.
        tagged = image.format != "TIFF" and "exif" in image.info
        if tagged and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
            width, height = height, width
        return (height, width), not _is_grey(image)


def has_colour(image: np.ndarray) -> bool:
    return image.shape[2] > 1 and float(np.abs(image - image[..., 1:2]).max()) > _GREY_TOLERANCE


def commonest(sizes: Iterable[Size]) -> Size:
    """The size that most images have, and the smallest of those that tie."""
    tally = collections.Counter(sizes)
    return min(tally, key=lambda size: (-tally[size], size[0] * size[1], size))


@contextlib.contextmanager
def _opened(file: Path | IO[bytes], name: str) -> Iterator[Image.Image]:
    too_large = (
        f"{name} has more than {limits.MAX_IMAGE_PIXELS:,} pixels, the limit for one file. "
        "Save a smaller copy."
    )
    try:
        # Given a path, Pillow maps an uncompressed TIFF and scrambles it if it is to be turned.
        with (
            file.open("rb") if isinstance(file, Path) else file as stream,
            warnings.catch_warnings(),
        ):
            # Pillow warns of odd metadata, and of sizes that are refused below.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            with Image.open(stream, formats=_FORMATS) as image:
                if image.width * image.height > limits.MAX_IMAGE_PIXELS:
                    raise DataError(too_large)
                yield image
    except DataError:
        raise
    except Image.DecompressionBombError as error:
        raise DataError(too_large) from error
    except UnidentifiedImageError as error:
        empty = isinstance(file, Path) and not file.stat().st_size
        fault = "empty" if empty else "damaged or not an image"
        raise DataError(f"{name} is {fault}. Replace or remove it.") from error
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise DataError(f"Cannot read {name} ({reason(error)}). Replace or remove it.") from error


def _is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA", "F") or image.mode.startswith("I")


def _deep_grey(values: np.ndarray, name: str) -> np.ndarray:
    """Scales 16-bit and floating-point pictures, which Pillow's own conversion would clip."""
    if not np.isfinite(values).all():
        raise DataError(f"{name} holds NaN or infinity. Replace or remove it.")
    white = 65535 if values.dtype.kind != "f" else 1 if values.max() <= 1 else 255
    if values.min() < 0 or values.max() > white:
        raise DataError(
            f"{name} has values from {values.min():g} to {values.max():g}. "
            "Save it with 8 or 16 bits, or as floats in 0–1."
        )
    return values.astype(np.float32)[..., None] / white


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
