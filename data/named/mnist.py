"""MNIST, from IDX files or tensorflow-datasets, and the sample that ships with the package."""

import dataclasses
from pathlib import Path

import numpy as np

from data.errors import DataError
from data.identities import identities
from data.readers import idx, network, tfds
from data.source import Contents, Family, Request
from data.split import ArraySplit, Split

SAMPLE_DIR = Path(__file__).parents[1] / "assets"
# The smallest of the files that tensorflow-datasets would fetch.
PROBE_URL = "https://storage.googleapis.com/cvdf-datasets/mnist/t10k-labels-idx1-ubyte.gz"
DIGIT_NAMES = tuple("0123456789")

_PREFIXES = {"train": "train", "test": "t10k"}
_STEMS = [f"{prefix}-{kind}" for prefix in _PREFIXES.values() for kind in ("images", "labels")]
# Fashion-MNIST and KMNIST have the same file names and sizes, but 1,000 test images a class.
_TEST_CLASS_SIZES = [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]


def read_sample(request: Request) -> Contents:
    return Contents(_read_idx(SAMPLE_DIR), DIGIT_NAMES, "MNIST sample", "digits", Family.MNIST)


def read_mnist(request: Request) -> Contents:
    """Raises `tfds.Unavailable`, within seconds, where MNIST cannot be had."""
    folder = request.data_dir or network.default_data_dir()
    for place in (folder, folder / "mnist", folder / "MNIST" / "raw"):  # The last is PyTorch's.
        if any(idx.find(place, stem) for stem in _STEMS):
            return _from_idx(place, folder)
    is_prepared = tfds.holds_prepared(folder / "mnist")
    if not is_prepared and not network.reachable(PROBE_URL, request.is_by_name):
        absent = f"MNIST is not in {folder}" if folder.exists() else f"{folder} does not exist"
        raise tfds.Unavailable(
            f"{absent}, and MNIST cannot be downloaded now. Point --data_dir at its four IDX "
            "files, give other files as --dataset, or add _sample to the name for the bundled one: "
            "--dataset=mnist_sample."
        )
    contents = tfds.read("mnist", request)
    return dataclasses.replace(contents, title="MNIST", unit="digits", family=Family.MNIST)


def _from_idx(place: Path, data_dir: Path) -> Contents:
    splits = _read_idx(place)
    test_labels = splits["test"].labels
    assert test_labels is not None
    title, notes, family = "MNIST", [], Family.MNIST
    if len(splits["train"]) != 60_000 or np.bincount(test_labels).tolist() != _TEST_CLASS_SIZES:
        title = "IDX files under MNIST's names"
        notes.append(f"The files in {place} have MNIST's names, but are not the full MNIST.")
        sample = np.concatenate([identities(split) for split in _read_idx(SAMPLE_DIR).values()])
        if not any(np.isin(identities(split), sample).any() for split in splits.values()):
            family = Family.OTHER  # No part of MNIST, so the paper's protocols are not for it.
    return Contents(splits, DIGIT_NAMES, title, "digits", family, tuple(notes), data_dir)


def _read_idx(folder: Path) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    for role, prefix in _PREFIXES.items():
        image_path, label_path = (
            _find(folder, f"{prefix}-{kind}") for kind in ("images", "labels")
        )
        images, labels = idx.read_array(image_path), idx.read_array(label_path)
        cure = "Restore MNIST's file, or read other IDX data with --dataset=FOLDER."
        if images.shape[1:] != (28, 28) or images.dtype != np.uint8 or not len(images):
            raise DataError(f"{image_path} holds {images.shape}, not 28×28 digits. {cure}")
        if labels.shape != (len(images),) or not np.isin(labels, range(10)).all():
            raise DataError(f"{label_path} does not hold {len(images):,} labels 0–9. {cure}")
        splits[role] = ArraySplit(images[..., None], labels)
    return splits


def _find(folder: Path, stem: str) -> Path:
    path = idx.find(folder, stem)
    if path is None:
        name = f"{stem}-idx{3 if stem.endswith('images') else 1}-ubyte"
        raise DataError(
            f"{folder} lacks {name} (or {name}.gz). Put all four of MNIST's files there."
        )
    return path
