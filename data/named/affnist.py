"""The real affNIST (Tijmen Tieleman), from its MATLAB files, zipped or not."""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from data.errors import DataError, reason
from data.fingerprints import chunks
from data.named.affine import FRAME
from data.named.mnist import DIGIT_NAMES
from data.readers import network
from data.readers.files import File
from data.readers.spool import spooled
from data.source import Contents, Family, Request
from data.split import ArraySplit, Split

BASE_URL = "https://www.cs.toronto.edu/~tijmen/affNIST/32x/transformed/"
# The names under which each part is published, without ".zip". The first is downloaded.
_NAMES = {
    "test": ("test.mat", "test_batches"),
    "train": ("training_batches", "training.mat", "training_and_validation_batches"),
}
_TEST_DIGITS, _TRAINING_DIGITS = 10_000, 60_000  # More cases than these repeat digits.
_REPEATS = (
    "This part of affNIST has each digit under several warps, so a held-out digit was trained on "
    "under other warps. Use --dataset=affnist --download, which adds the training part."
)
_CHECKED_DIGITS = 256
_MARGIN = 5  # Centred, a 28×28 digit leaves 6 pixels.
_CURE = "Delete it and download it again (--download)."


def find_affnist(
    data_dir: str | os.PathLike[str] | None, which: str = "test", *, download: bool = False
) -> Split | None:
    """Opens a part of the real affNIST, or returns None if it is not there.

    Args:
        data_dir: Holds the files, itself or in a subfolder `affnist`. None stands for the folder
            of tensorflow-datasets.
        which: "test" or "train".
        download: Whether to fetch the part if it is missing.
    """
    if which not in _NAMES:
        raise DataError(f"affNIST has no part {which!r}. Choose from {', '.join(_NAMES)}.")
    folder = _folder(data_dir)
    path = _locate(folder, which)
    if path is None and download:
        name = f"{_NAMES[which][0]}.zip"
        path = folder / "affnist" / name
        network.download(BASE_URL + name, path)
    if path is None:
        return None
    if _is_untransformed(digits := _read_part(path)):
        raise DataError(
            f"{path} holds centred, untransformed digits, as affNIST's 'just_centered' folder "
            "does. Use the file of that name in its 'transformed' folder."
        )
    return digits


def is_in(data_dir: str | os.PathLike[str] | None) -> bool:
    """Whether `find_affnist` has a file of the test part to open."""
    return _locate(_folder(data_dir), "test") is not None


def read_affnist(request: Request) -> Contents:
    """`--dataset=affnist`: the test part and, if it is there, the training part."""
    folder = _folder(request.data_dir)
    test = find_affnist(folder, "test", download=request.download)
    if test is None:
        raise DataError(
            f"affNIST (test.mat or test_batches, zipped or not) is not in {folder}. Point "
            "--data_dir at it, add --download, or use the generated --dataset=affine_mnist."
        )
    train = find_affnist(folder, "train", download=request.download)
    splits = {"all": test} if train is None else {"train": train, "test": test}
    return Contents(
        splits,
        DIGIT_NAMES,
        "affNIST",
        "digits",
        Family.DIGITS,
        data_dir=folder,
        why_unscored=_REPEATS if train is None and len(test) > _TEST_DIGITS else None,
    )


def matches(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith((".mat", ".mat.zip", "_batches.zip"))


def read(path: Path, request: Request) -> Contents:
    """`--dataset=PATH`, for one of affNIST's files or batch folders."""
    digits = _read_part(path)
    title = "untransformed digits of" if _is_untransformed(digits) else "affNIST"
    return Contents(
        {"all": digits},
        DIGIT_NAMES,
        f"{title} {path.name}",
        "digits",
        Family.DIGITS,
        why_unscored=_REPEATS if len(digits) > _TRAINING_DIGITS else None,
    )


def _is_untransformed(digits: Split) -> bool:
    """Whether every digit keeps to the middle. Three in four transformed ones reach the margin."""
    images = digits.read(np.linspace(0, len(digits) - 1, _CHECKED_DIGITS).astype(np.int64))
    images[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN] = 0
    return not images.any()


def _folder(data_dir: str | os.PathLike[str] | None) -> Path:
    return (
        network.default_data_dir()
        if data_dir is None
        else network.local_path(data_dir, "The folder")
    )


def _locate(folder: Path, which: str) -> Path | None:
    if folder.name.removesuffix(".zip") in _NAMES[which] and folder.exists():
        return folder
    candidates = (
        parent / f"{name}{suffix}"
        for parent in (folder, folder / "affnist", folder / "affNIST")
        for name in _NAMES[which]
        for suffix in ("", ".zip")
    )
    return next((path for path in candidates if path.exists()), None)


def _read_part(path: Path) -> Split:
    labels = []

    def blocks() -> Iterator[bytes]:
        for name, file in _mat_files(path):
            batch_images, batch_labels = _read_mat(name, file)
            labels.append(batch_labels)
            yield from (chunk.tobytes() for chunk in chunks(batch_images))

    try:
        images = spooled(blocks()).reshape(-1, FRAME, FRAME, 1)
    except DataError:
        raise
    except Exception as error:  # zipfile and SciPy raise many kinds on damaged files.
        raise DataError(f"{path} is damaged or cut off ({reason(error)}). {_CURE}") from error
    if not len(images):
        raise DataError(f"{path} holds no affNIST .mat file with images. {_CURE}")
    return ArraySplit(
        images, np.concatenate(labels), origin=File.at(path) if path.is_file() else None
    )


def _mat_files(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if path.is_dir():
        names = [file.relative_to(path).as_posix() for file in path.rglob("*.mat")]
        for name in _in_order(path, names):
            with (path / name).open("rb") as file:
                yield str(path / name), file
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for name in _in_order(path, archive.namelist()):
                yield f"{name} in {path}", io.BytesIO(archive.read(name))
    else:
        with path.open("rb") as file:
            yield str(path), file


def _in_order(container: Path, names: list[str]) -> list[str]:
    """The .mat files among `names`, with 2.mat before 10.mat."""
    names = [name for name in names if re.fullmatch(r"[^.].*\.mat", PurePosixPath(name).name)]
    if len(names) < 2:
        return names
    stems = {PurePosixPath(name).stem: name for name in names}
    for number in range(1, len(names) + 1):
        if str(number) not in stems:
            raise DataError(
                f"{container} lacks {number}.mat; a batch folder holds 1.mat, 2.mat and so on, "
                "and no other .mat file. Unpack or download it again."
            )
    return [stems[str(number + 1)] for number in range(len(names))]


def _read_mat(name: str, file: IO[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images [N, 1600] and labels [N]."""
    import scipy.io

    try:
        variables = scipy.io.loadmat(file, variable_names=["affNISTdata"])
    except Exception as error:
        raise DataError(f"{name} is damaged or cut off ({reason(error)}). {_CURE}") from error
    try:
        record = variables["affNISTdata"][0, 0]
        images, labels = record["image"].T, record["label_int"].ravel()
    except (KeyError, ValueError, IndexError) as error:
        raise DataError(
            f"{name} is not an affNIST file: it lacks affNISTdata.image or .label_int. "
            "Save other MATLAB data as .npz."
        ) from error
    if images.shape != (len(labels), FRAME * FRAME):
        raise DataError(
            f"{name} has images {images.T.shape} for {len(labels)} labels, where affNIST has "
            f"{FRAME * FRAME} × N. Use the files of its 'transformed' folder."
        )
    return images.astype(np.uint8, copy=False), labels
