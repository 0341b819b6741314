"""MNIST, from IDX files or tensorflow-datasets, and the sample that ships with the package."""

from pathlib import Path

from data.readers import idx
from data.source import Contents, Family, Request
from data.split import ArraySplit, Split

SAMPLE_DIR = Path(__file__).parent / "assets"
DIGIT_NAMES = tuple("0123456789")


def _read(folder: Path) -> dict[str, Split]:
    return {
        role: ArraySplit(
            idx.read_array(folder / f"{prefix}-images-idx3-ubyte.gz")[..., None],
            idx.read_array(folder / f"{prefix}-labels-idx1-ubyte.gz"),
        )
        for role, prefix in (("train", "train"), ("test", "t10k"))
    }


def read_sample(request: Request) -> Contents:
    return Contents(_read(SAMPLE_DIR), DIGIT_NAMES, "MNIST sample", "digits", Family.MNIST)


def read_mnist(request: Request) -> Contents:
    assert request.data_dir
    splits = _read(request.data_dir)
    return Contents(splits, DIGIT_NAMES, "MNIST", "digits", Family.MNIST, (), request.data_dir)
