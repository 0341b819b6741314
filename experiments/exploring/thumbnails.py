"""Small copies of the images, packed on JPEG sheets that fit the page's budget."""

import base64
import io
import math
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

import data
from data import pixels
from experiments.probing import plots

_BLOCK = 16  # JPEG codes so many pixels together. Cells of whole blocks do not bleed.
_LARGEST_SIDE = 192
_MOST_PIXELS = 42_000_000  # A browser decodes these in under a second.
_SHEET_SIDE = 2048
_QUALITIES = (85, 70, 55, 40)
_BATCH = 64


def thumbnails_of(stored: data.Split) -> np.ndarray:
    """Bytes [N, S, S, 1 or 3], in proportion. The fewer the images, the larger S is."""
    affordable = _BLOCK * (math.isqrt(_MOST_PIXELS // len(stored)) // _BLOCK)
    useful = _BLOCK * math.ceil(max(stored.stored_size or [_LARGEST_SIDE]) / _BLOCK)
    side = max(_BLOCK, min(affordable, useful, _LARGEST_SIDE))

    def fit(images: np.ndarray) -> np.ndarray:
        shown = images if images.shape[3] == 1 else plots.displayable(images)
        return pixels.resize_within(shown, (side, side))

    batches = stored.previewed(side).mapped(fit, "thumbnails").batches(_BATCH)
    count = math.ceil(len(stored) / _BATCH)
    batches = tqdm(batches, "thumbnails", count, leave=False, unit="batch", disable=None)
    return np.concatenate([np.rint(255 * batch).astype(np.uint8) for batch in batches])


def sheets(thumbnails: np.ndarray, budget: int) -> dict[str, Any]:
    """At the best quality, and then the largest side, whose Base64 takes at most `budget` bytes."""
    for side in range(thumbnails.shape[1], 0, -_BLOCK):
        columns = min(_SHEET_SIDE // side, math.ceil(math.sqrt(len(thumbnails))))
        starts = range(0, len(thumbnails), columns**2)
        pictures = [_sheet(thumbnails[at : at + columns**2], side, columns) for at in starts]
        for quality in _QUALITIES:
            packed = {"side": side, "columns": columns}
            encoded = [_as_jpeg(picture, quality) for picture in pictures]
            if sum(map(len, encoded)) <= budget:
                return packed | {"sheets": encoded}
    return packed | {"sheets": encoded}


def _sheet(thumbnails: np.ndarray, side: int, columns: int) -> Image.Image:
    is_grey = thumbnails.shape[3] == 1
    rows = math.ceil(len(thumbnails) / columns)
    sheet = Image.new("L" if is_grey else "RGB", (columns * side, rows * side))
    for number, thumbnail in enumerate(thumbnails):
        cell = Image.fromarray(thumbnail[..., 0] if is_grey else thumbnail).resize((side, side))
        sheet.paste(cell, (number % columns * side, number // columns * side))
    return sheet


def _as_jpeg(picture: Image.Image, quality: int) -> str:
    picture.save(file := io.BytesIO(), "JPEG", quality=quality, optimize=True)
    return base64.b64encode(file.getvalue()).decode()
