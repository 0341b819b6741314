"""Which reader serves which name or file. A new data set or format is one entry here."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from data.errors import DataError
from data.named import affnist, mnist
from data.named.affine import affine_digits
from data.named.multimnist import OverlaidDigits
from data.named.rotated import rotated_digits
from data.readers import csv_table, files, folder, idx, npy, tfrecords
from data.source import Contents, Family, Request
from data.split import Split

NamedReader = Callable[[Request], Contents]


class FileReader(Protocol):
    def matches(self, path: Path) -> bool:
        """Whether a file's name says that it is in this format."""

    def read(self, path: Path) -> Contents:
        """Reads such a file, or a folder that holds some."""


def _generated(name: str, title: str, generate: Callable[..., Split]) -> dict[str, NamedReader]:
    """Entries for a set that `generate(digits, seed=…)` makes from MNIST, and from the sample."""

    def derive(digits: Split, role: str) -> Split:
        # Fixed seeds, so that all runs are scored on the same images.
        return generate(digits, seed=int(role == "test"))

    def reader(read_digits: NamedReader) -> NamedReader:
        def read(request: Request) -> Contents:
            digits = read_digits(request)
            return dataclasses.replace(
                digits,
                title=title if digits.title == "MNIST" else f"{title}, from {digits.title}",
                unit="images",
                family=Family.DIGITS,
                derive=derive,
            )

        return read

    return {name: reader(mnist.read_mnist), f"{name}_sample": reader(mnist.read_sample)}


NAMED: dict[str, NamedReader] = {
    "mnist": mnist.read_mnist,
    "mnist_sample": mnist.read_sample,
    "affnist": affnist.read_affnist,
    **_generated("affine_mnist", "generated affine MNIST", affine_digits),
    **_generated("multimnist", "MultiMNIST", OverlaidDigits),
    **_generated("rotated_mnist", "generated rotated MNIST", rotated_digits),
}

# By priority, for a folder that holds several formats: images often come with a CSV of notes.
FORMATS: tuple[FileReader, ...] = (idx, tfrecords, folder, affnist, npy, csv_table)

_KNOWN = "images, .npy, .npz, .csv, IDX, .tfrecords or affNIST's .mat"


def read_path(path: Path) -> Contents:
    """Reads a user's file or folder in whichever format it has."""
    if path.is_dir():
        entries = [entry for entry in files.visible(path) if entry.is_file()]
        for reader in FORMATS:
            # Only images are looked for in subfolders.
            if any(map(reader.matches, files.walk(path) if reader is folder else entries)):
                return reader.read(path)
        raise DataError(f"{path} holds no data. Give --dataset a folder with {_KNOWN}.")
    for reader in FORMATS:
        if reader.matches(path):
            if not path.stat().st_size:
                raise DataError(f"{path} is empty. Save or copy it again.")
            return reader.read(path)
    raise DataError(
        f"{path} is of no known type. Give --dataset {_KNOWN}; unpack an archive first."
    )
