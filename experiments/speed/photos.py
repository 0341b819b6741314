"""A user's whole job, from a folder of photographs to a file of codes."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np
from PIL import Image

import data
from experiments.exporting.code_file import encode_images
from experiments.runs.choices import ImageChoice, RunChoice
from experiments.training.request import Request
from experiments.training.trainer import trained

_SIZES = ((320, 240), (240, 320), (200, 200))


def write(folder: Path, count: int) -> None:
    """Colour JPEGs of several sizes, in class folders. They are the bundled digits, tinted."""
    digits, generator = data.load("mnist_sample").train, np.random.default_rng(0)
    assert digits.labels is not None
    examples = itertools.cycle(zip(digits.read(slice(count)), digits.labels, strict=False))
    for number, (digit, label), size in zip(range(count), examples, itertools.cycle(_SIZES)):
        ink, ground = generator.uniform(0, 127, (2, 3))
        image = Image.fromarray((ground + digit * ink).astype(np.uint8)).resize(size)
        (folder / str(label)).mkdir(exist_ok=True)
        image.save(folder / str(label) / f"{number}.jpg")


def train_and_encode(request: Request, photos: str) -> None:
    run = trained(dataclasses.replace(request, dataset=photos, run_dir="run"))
    encode_images(RunChoice(run_dir=run.folder), ImageChoice(), None, False, "codes.npz")
