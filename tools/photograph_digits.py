"""Simulates photographs of handwritten digits, as JPEG files in class folders.

Usage: python tools/photograph_digits.py FOLDER [--dataset=mnist] [--data_dir=D] [--count=N]

The digits are the set's test digits. Each picture draws its own size, pen, paper, light and noise.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

import data

_DRAWN_SIDE = 112
_PENS = ((0.05, 0.05, 0.08), (0.1, 0.15, 0.6), (0.7, 0.1, 0.12), (0.1, 0.45, 0.2), (0.3, 0.3, 0.3))


def _middle_lines(shape: np.ndarray) -> np.ndarray:
    """Thins a mask to lines of one pixel, by peeling off every pixel that connects nothing."""
    side = np.array([[-1, -1, -1], [0, 1, 0], [1, 1, 1]])
    corner = np.array([[0, -1, -1], [1, 1, -1], [0, 1, 0]])
    patterns = [np.rot90(each, turns) for turns in range(4) for each in (side, corner)]
    for _ in range(6):
        for pattern in patterns:
            shape = shape & ~ndimage.binary_hit_or_miss(shape, pattern > 0, pattern < 0)
    return shape


def _strokes(digit: np.ndarray, generator: np.random.Generator) -> Image.Image:
    """The ink's cover. Half the digits are drawn again with a fine pen, along their middle."""
    image = Image.fromarray(np.float32(digit[..., 0]))
    if generator.random() < 0.5:
        lines = _middle_lines(np.asarray(image.resize((56, 56), Image.Resampling.BICUBIC)) > 0.35)
        distance = ndimage.zoom(ndimage.distance_transform_edt(~lines), 2, order=1)
        cover = np.clip(generator.uniform(0.9, 1.7) - distance, 0, 0.5) * 2
    else:
        large = image.resize((_DRAWN_SIDE, _DRAWN_SIDE), Image.Resampling.BICUBIC)
        cover = np.clip(2 * np.asarray(large) - 0.4, 0, 1)
    return Image.fromarray(np.float32(cover)).rotate(
        generator.uniform(-15, 15), Image.Resampling.BILINEAR
    )


def _light(height: int, width: int, generator: np.random.Generator) -> np.ndarray:
    """[H, W]: a slope, dim corners and, in two pictures of three, the edge of a shadow."""
    rows, columns = np.indices((height, width)) / max(height, width)
    rows, columns = rows - rows.mean(), columns - columns.mean()

    def along_any_direction() -> np.ndarray:
        angle = generator.uniform(0, 2 * np.pi)
        return np.cos(angle) * rows + np.sin(angle) * columns

    light = 1 + generator.uniform(0, 0.5) * along_any_direction()
    light *= 1 - generator.uniform(0, 0.5) * (rows**2 + columns**2)
    if generator.random() < 2 / 3:
        bend = generator.uniform(-0.5, 0.5) * along_any_direction() ** 2
        beyond = along_any_direction() + bend - generator.uniform(-0.3, 0.3)
        softness = np.exp(generator.uniform(np.log(0.002), np.log(0.08)))
        light *= 1 - generator.uniform(0.2, 0.6) * (1 + np.tanh(beyond / softness)) / 2
    return generator.uniform(0.65, 1) * light / light.max()


def photograph(digit: np.ndarray | None, generator: np.random.Generator) -> bytes:
    """A JPEG of a digit [28, 28, 1] or, for None, of a blank page."""
    height = round(np.exp(generator.uniform(np.log(64), np.log(640))))
    width = round(height * generator.uniform(0.75, 1.5))
    cover = np.zeros((height, width, 1))
    if digit is not None:
        shorter = min(height, width)
        side = round(generator.uniform(max(40, 0.2 * shorter), shorter))
        top, left = (generator.integers(whole - side + 1) for whole in (height, width))
        strokes = _strokes(digit, generator).resize((side, side), Image.Resampling.BILINEAR)
        cover[top : top + side, left : left + side, 0] = np.asarray(strokes)
    boldness = generator.uniform(0.2, 0.4) if generator.random() < 0.4 else 1  # Pale, or dark.
    taken = boldness * cover * (1 - generator.choice(_PENS))
    paper = 1 - generator.uniform(0, 1, 3) * (0.1, 0.1, 0.3)
    scene = paper * (1 - taken) * _light(height, width, generator)[..., None]
    blur = generator.uniform(0, 0.8)
    scene = ndimage.gaussian_filter(scene, (blur, blur, 0))
    scene += generator.normal(0, generator.uniform(0.003, 0.02), scene.shape)
    file = io.BytesIO()
    picture = Image.fromarray(np.uint8(np.clip(scene, 0, 1) * 255))
    picture.save(file, "JPEG", quality=int(generator.integers(40, 96)))
    return file.getvalue()


def write(folder: Path, digits: data.Split, seed: int = 0) -> None:
    assert digits.labels is not None
    for index, label in enumerate(digits.labels):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        picture = photograph(digits.read([index])[0], np.random.default_rng([seed, index]))
        (folder / str(label) / f"{index:05}.jpg").write_bytes(picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dataset", default="mnist")
    parser.add_argument("--data_dir")
    parser.add_argument("--count", type=int)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True)
    test = data.load(arguments.dataset, arguments.data_dir).test
    write(arguments.folder, test.take(slice(arguments.count)))
