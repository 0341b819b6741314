"""Times `data.load` on sets of any size, made of the bundled digits."""

import io
import itertools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import data
from experiments.speed import timings
from experiments.speed.memory import peak_gigabytes


def measure(kind: str, count: int) -> dict[str, float]:
    """`kind` is "files", for PNGs in class folders, or "rows", for a CSV file as Kaggle's."""
    digits = data.load("mnist_sample").test
    assert digits.labels is not None
    images = np.rint(255 * digits.read(slice(None))[..., 0]).astype(np.uint8)
    write = _write_files if kind == "files" else _write_rows
    with tempfile.TemporaryDirectory() as folder, timings.worker() as call:
        write(Path(folder), images, digits.labels, count)
        return call(_load, folder)


def _load(folder: str) -> dict[str, float]:
    """With the fingerprint, which every command goes on to need."""
    before = peak_gigabytes()
    seconds = timings.once(lambda: data.load(folder).trained_on.fingerprint)
    return {"seconds": seconds, "added_gigabytes": peak_gigabytes() - before}


def _write_files(folder: Path, images: np.ndarray, labels: np.ndarray, count: int) -> None:
    encoded = []
    for image, label in zip(images[:count], labels, strict=False):
        Image.fromarray(image).save(content := io.BytesIO(), "PNG")
        encoded.append((folder / str(label), content.getvalue()))
        encoded[-1][0].mkdir(exist_ok=True)
    for number, (parent, png) in zip(range(count), itertools.cycle(encoded)):
        (parent / f"{number}.png").write_bytes(png)


def _write_rows(folder: Path, images: np.ndarray, labels: np.ndarray, count: int) -> None:
    table = np.column_stack([labels, images.reshape(len(images), -1)])[:count]
    lines = [",".join(map(str, row)) + "\n" for row in table.tolist()]
    with (folder / "digits.csv").open("w") as file:
        file.write(",".join(["label", *(f"pixel{n}" for n in range(images[0].size))]) + "\n")
        file.writelines(itertools.islice(itertools.cycle(lines), count))
