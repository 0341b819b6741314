"""Writers of small data sets in every format, for tests: `from tests import sample_files`.

Each takes uint8 images, [N, H, W] or [N, H, W, C], and returns the path to give as `dataset`.
None of them uses the package's own code.
"""

import contextlib
import gzip
import io
import struct
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]


def shared(relative):
    """A file of ../shared/data. Skips the test where it is missing."""
    path = ROOT.parent / "shared" / "data" / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{relative}")
    return path


def read_mnist(folder, prefix="train"):
    """uint8 images [N, 28, 28] and labels [N], from gzipped IDX files."""
    images = gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
    return (
        np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28),
        np.frombuffer(labels, np.uint8, offset=8).astype(np.int64),
    )


def digits(count, classes=10):
    """Real digits [count, 28, 28], and their labels, which run 0, 1, …, classes − 1, 0, …"""
    images, labels = read_mnist(ROOT / "data" / "assets", "t10k")
    chosen = [np.flatnonzero(labels == i % classes)[i // classes] for i in range(count)]
    return images[chosen], labels[chosen]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def write_idx(path, array):
    """One IDX file, gzipped if its name ends in .gz."""
    code = {"u1": 0x08, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}[array.dtype.str[1:]]
    header = struct.pack(f">4B{array.ndim}I", 0, 0, code, array.ndim, *array.shape)
    content = header + array.astype(array.dtype.newbyteorder(">")).tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path


def write_idx_folder(folder, train, test, suffix=".gz"):
    """Four files under MNIST's names. `train` and `test` are (images, labels)."""
    for prefix, (images, labels) in (("train", train), ("t10k", test)):
        write_idx(folder / f"{prefix}-images-idx3-ubyte{suffix}", images)
        write_idx(folder / f"{prefix}-labels-idx1-ubyte{suffix}", labels.astype(np.uint8))
    return folder


def write_image_folder(folder, images, labels=None, suffix=".png"):
    """Files 0000.png, 0001.png, …, in a folder for each class if there are labels."""
    for index, image in enumerate(images):
        parent = folder if labels is None else folder / str(labels[index])
        parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(parent / f"{index:04}{suffix}")
    return folder


def write_tree(root, *folders, count=4):
    """`count` different small pictures in each folder. A folder may be a pair (folder, count)."""
    for entry in folders:
        folder, size = entry if isinstance(entry, tuple) else (entry, count)
        write_image_folder(root / folder, noise(size, 8, 8, seed=list(folder.encode())))
    return root


def write_npz(path, images, labels=None):
    np.savez(path, images=images, **({} if labels is None else {"labels": labels}))
    return path


def write_csv(path, images, labels=None, header=True):
    """Kaggle's layout: label, pixel0, pixel1, …"""
    rows = [[f"pixel{index}" for index in range(images[0].size)]]
    rows += [image.ravel().tolist() for image in images]
    if labels is not None:
        rows = [[label, *row] for label, row in zip(["label", *labels], rows, strict=True)]
    lines = [",".join(map(str, row)) + "\n" for row in rows[0 if header else 1 :]]
    path.write_text("".join(lines), encoding="utf-8")
    return path


def write_affnist(path, images, labels):
    """One of affNIST's .mat files, from images [N, 40, 40]; zipped if `path` ends in .zip."""
    import scipy.io

    record = {"image": images.reshape(len(images), -1).T, "label_int": np.uint8(labels)[None]}
    content = io.BytesIO()
    scipy.io.savemat(content, {"affNISTdata": record})
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(path.stem, content.getvalue())
    else:
        path.write_bytes(content.getvalue())
    return path


def write_tfrecords(path, images, labels):
    """The authors' records. Images [N, H, W, 2] make smallNORB's."""
    records = []
    for image, label in zip(map(np.atleast_3d, images), labels, strict=True):
        height, width, depth = image.shape
        record = {"image_raw": image.transpose(2, 0, 1).tobytes(), "label": [label]}
        record |= {"height": [height], "width": [width], "depth": [depth]}
        records.append(record | ({"meta": [0, 0, 0, 0]} if depth == 2 else {}))
    return write_examples(path, records)


def write_two_digit_tfrecords(path, parts, labels):
    """The authors' two-digit records, from `parts` [N, 2, H, W] and `labels` [N, 2]."""
    records = [
        {
            "image_raw_1": pair[0].tobytes(),
            "image_raw_2": pair[1].tobytes(),
            "merged_raw": np.minimum(pair.sum(axis=0), 255).astype(np.uint8).tobytes(),
            "label_1": [first],
            "label_2": [second],
            "height": [pair.shape[1]],
            "width": [pair.shape[2]],
            "depth": [1],
        }
        for pair, (first, second) in zip(parts, labels, strict=True)
    ]
    return write_examples(path, records)


def write_examples(path, records):
    """A TFRecord file, gzipped if its name ends in .gz, from dicts of bytes and integer lists."""
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), "GZIP" if path.suffix == ".gz" else "") as writer:
        for record in records:
            example = tf.train.Example()
            for key, value in record.items():
                if isinstance(value, bytes):
                    example.features.feature[key].bytes_list.value.append(value)
                else:
                    example.features.feature[key].int64_list.value.extend(map(int, value))
            writer.write(example.SerializeToString())
    return path


@contextlib.contextmanager
def fake_tfds_download(name, **splits):
    """While this is open, the real builder of `name` prepares `splits` and downloads nothing.

    Each split is (images, labels). smallNORB takes images [N, 96, 96, 2]; EMNIST takes them
    upright, and stores them transposed as the real one does.
    """
    import tensorflow_datasets as tfds

    def example(index, image, label):
        if name == "smallnorb":
            poses = ("instance", "label_elevation", "label_azimuth", "label_lighting")
            pair = {"image": image[..., :1], "image2": image[..., 1:], "label_category": label}
            return pair | dict.fromkeys(poses, 0)
        if name.startswith("emnist"):
            image = image.transpose(1, 0, 2)
        return {"image": image, "label": label} | ({"id": str(index)} if name == "cifar10" else {})

    def examples(images, labels):
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            yield index, example(index, np.atleast_3d(image), int(label))

    def split_generators(self, dl_manager):
        if name == "cifar10":  # The real builder finds these in its download.
            names = "airplane automobile bird cat deer dog frog horse ship truck"
            self.info.features["label"].names = names.split()
        return {role: examples(*arrays) for role, arrays in splits.items()}

    builder_class = tfds.builder_cls(name.partition("/")[0])
    with mock.patch.object(builder_class, "_split_generators", split_generators):
        yield


def write_tfds(data_dir, name, **splits):
    """Prepares `name` in `data_dir`, where any process can then load it offline.

    For example `write_tfds(tmp_path, "kmnist", train=digits(20), test=digits(10))`. The library
    shuffles the images as it writes them. Returns `data_dir`.
    """
    import tensorflow_datasets as tfds

    with fake_tfds_download(name, **splits):
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        tfds.builder(name, data_dir=str(data_dir)).download_and_prepare(download_config=config)
    return data_dir
