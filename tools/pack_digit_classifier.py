"""Fits the classifier with which `capsules.load_pretrained()` reads digits.

Usage: python -m tools.pack_digit_classifier FILE [--data_dir=D]

It sees MNIST's training digits alone: some as they are, and some as simulated photographs.
Copy the file to `capsules/assets/digits_classifier.npz`.
"""

import argparse
import dataclasses
import io
from pathlib import Path

import numpy as np
from PIL import Image

import capsules
import data
from capsules.framed.handwriting import SHAPE, cleaned
from tools.photograph_digits import photograph

_PLAIN, _PHOTOGRAPHED = 40_000, 8_000
_BLANKS = 200  # Labelled as each digit in turn, which teaches that a blank is none of them.
_ANCHORS = 2500


def pack(digits: data.Split, path: Path) -> None:
    assert digits.labels is not None
    generator = np.random.default_rng(1)
    images = [cleaned(image) for image in digits.read(slice(_PLAIN))]
    for digit in digits.read(slice(_PLAIN, _PLAIN + _PHOTOGRAPHED)):
        picture = Image.open(io.BytesIO(photograph(digit, generator)))
        images.append(cleaned(np.asarray(picture, np.float32) / 255))
    labels = np.concatenate([digits.labels[: len(images)], np.arange(_BLANKS) % 10])
    images += [np.zeros(SHAPE, np.float32)] * _BLANKS

    model = capsules.load_pretrained()
    codes = model.encode(np.stack(images)).astype(np.float16)  # Which halves the file.
    classifier, left_out = capsules.CodeClassifier.fit(codes, labels.astype("U1"), _ANCHORS)
    is_right = left_out.argmax(axis=1) == labels
    print(
        f"Left out in turn: {is_right[:_PLAIN].mean():.2%} of the plain digits are right, "
        f"and {is_right[_PLAIN:-_BLANKS].mean():.2%} of the simulated photographs."
    )
    halved = dataclasses.replace(classifier, anchors=classifier.anchors.astype(np.float16))
    halved.save(path, model=model.weights_digest())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--data_dir")
    arguments = parser.parse_args()
    if arguments.file.exists():
        raise SystemExit(f"{arguments.file} exists. Name a new file.")
    pack(data.load("mnist", arguments.data_dir).train, arguments.file)
