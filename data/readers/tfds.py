"""Image sets of tensorflow-datasets, by name.

The library fetches and prepares a set. Its records are then read in place, since its own
pipelines give no random access.
"""

import contextlib
import difflib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from data import scaling
from data.errors import DataError, reason, unused_note
from data.readers import emnist, image_files, network
from data.readers.record_index import Features, RecordIndex
from data.reading import Range, Reading
from data.source import Contents, Family, Request
from data.split import Split

_NAME = re.compile(r"[a-z]\w*(/[\w.-]+)?(:[\d.*]+)?")
_FAMILIES = {"cifar10": Family.CIFAR10, "smallnorb": Family.SMALLNORB}
_TEST_NAMES = ("test", "validation")
_SAMPLED_IMAGES = 256

Builder = Any  # tfds.core.DatasetBuilder


class UnknownName(DataError):
    """No set has this name. `suggestions` are the nearest that exist."""

    def __init__(self, name: str, suggestions: list[str]) -> None:
        super().__init__(f"tensorflow-datasets has no set called {name}.")
        self.suggestions = suggestions


class Unavailable(DataError):
    """The set exists, but is not on disk and could not be fetched."""


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def holds_prepared(folder: Path) -> bool:
    """Whether this is a prepared set's own folder, told without importing the library."""
    patterns = (f"{variant}[0-9]*.*.*/dataset_info.json" for variant in ("", "*/"))
    return any(any(folder.glob(pattern)) for pattern in patterns)


def read(name: str, request: Request) -> Contents:
    folder = request.data_dir or network.default_data_dir()
    builder = _builder(name, folder)
    builder, notes = emnist.whole(builder, folder) if builder.name == "emnist" else (builder, ())
    layout = _layout(builder, name, request)  # Before a download that would be of no use.
    if not builder.is_prepared():
        _prepare(builder, name, folder, request.is_by_name)
    if builder.info.file_format.value != "tfrecord":
        raise DataError(
            f"{builder.data_dir} was prepared as {builder.info.file_format.value}, and only "
            "TFRecord is read. Give another --data_dir, to prepare it again."
        )
    stored = builder.info.splits
    roles = _roles(list(stored))
    scans = {role: _scan(stored[key].filepaths, layout) for role, key in roles.items()}

    # Some sets declare classes that they never use: EMNIST's letters have 37 for 26.
    labelled = [scan.labels for scan in scans.values() if scan.labels is not None]
    used = np.unique(np.concatenate(labelled)) if labelled else np.zeros(0, np.int64)
    sizes = [size for scan in scans.values() for size in scan.sizes]
    shape = (*image_files.commonest(sizes), layout.channels)
    ranges = _ranges(next(iter(scans.values())).records, layout, request)
    splits: dict[str, Split] = {
        role: _TfdsSplit(
            scan.records,
            layout,
            shape,
            None if scan.labels is None else np.searchsorted(used, scan.labels),
            len(set(sizes)) > 1,
            ranges,
        )
        for role, scan in scans.items()
    }
    declared = builder.info.features[layout.label_key].names if layout.label_key else []
    return Contents(
        splits,
        tuple(declared[index] for index in used) or None,
        title=name,
        family=_FAMILIES.get(builder.name, Family.OTHER),
        notes=(*notes, *unused_note(stored, roles.values())),
        data_dir=folder,
        reading=Reading(
            label_column=layout.label_key, ranges={scaling.BYTES: ranges[scaling.BYTES]}
        ),
    )


def _builder(name: str, folder: Path) -> Builder:
    import tensorflow_datasets as tfds

    try:
        return tfds.builder(name, data_dir=str(folder))
    except tfds.core.DatasetNotFoundError as error:
        known = tfds.list_builders(with_community_datasets=False)
        raise UnknownName(name, difflib.get_close_matches(name, known)) from error
    except Exception as error:  # A wrong variant or version, or damaged metadata.
        raise DataError(
            f"tensorflow-datasets cannot open {name} in {folder} ({reason(error)}). "
            "Check --dataset and --data_dir."
        ) from error


def _prepare(builder: Builder, name: str, folder: Path, is_needed: bool) -> None:
    cure = "Connect to the network, or point --data_dir at a prepared copy."
    absent = f"{name} is not in {folder}" if folder.exists() else f"{folder} does not exist"
    # The library would go on retrying an unreachable host for minutes.
    url = next(iter(builder.url_infos or {}), None)
    if network.offline() or (url and not network.reachable(url, is_needed)):
        raise Unavailable(f"{absent}, and {name} cannot be downloaded now. {cure}")
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # Its progress bars are on stderr.
            builder.download_and_prepare()
    except Exception as error:  # Each set's own code runs here.
        raise Unavailable(f"Cannot fetch {name} into {folder} ({reason(error)}). {cure}") from error


class _Layout(NamedTuple):
    image_keys: tuple[str, ...]  # Two for a stereo pair.
    label_key: str | None
    size: tuple[int, int] | None  # None if it varies.
    channels: int
    transposed: bool


def _layout(builder: Builder, name: str, request: Request) -> _Layout:
    import tensorflow_datasets as tfds

    features = builder.info.features
    keys = list(features.keys()) if isinstance(features, tfds.features.FeaturesDict) else []
    supervised = [key for key in builder.info.supervised_keys or () if key in keys]

    def pick(kind: type, usual: str) -> str | None:
        candidates = [key for key in keys if isinstance(features[key], kind)]
        preferred = [key for key in (*supervised, usual) if key in candidates]
        return preferred[0] if preferred else candidates[0] if len(candidates) == 1 else None

    image_key = pick(tfds.features.Image, "image")
    if image_key is None or np.dtype(features[image_key].np_dtype).kind != "u":
        raise DataError(
            f"{name} does not have one plain image an example. Give --dataset an image set."
        )
    height, width, channels = features[image_key].shape
    label_keys = [key for key in keys if isinstance(features[key], tfds.features.ClassLabel)]
    wish = request.said.label_column or request.like.label_column
    if request.said.label_column and wish not in label_keys:
        listed = ", ".join(label_keys) or "none"
        raise DataError(
            f"{name} has no labels {wish}. Its choices for --label_column are {listed}."
        )
    stereo = builder.name == "smallnorb"
    return _Layout(
        image_keys=(image_key, "image2") if stereo else (image_key,),
        label_key=wish if wish in label_keys else pick(tfds.features.ClassLabel, "label"),
        size=(height, width) if height and width else None,
        channels=2 if stereo else 1 if channels == 1 else 3,
        transposed=builder.name.startswith("emnist"),
    )


def _roles(names: list[str]) -> dict[str, str]:
    test = next((name for name in _TEST_NAMES if name in names), None)
    if "train" in names:
        return {"train": "train", "test": test} if test else {"all": "train"}
    return {"all": test or names[0]}


class _Scan(NamedTuple):
    records: RecordIndex
    labels: np.ndarray | None
    sizes: list[tuple[int, int]]


def _scan(paths: list[Any], layout: _Layout) -> _Scan:
    records = RecordIndex([Path(path) for path in paths])
    labels, sizes = [], []
    for features in records.scan():
        if layout.label_key:
            labels.append(features[layout.label_key].int64_list.value[0])
        if layout.size:
            sizes.append(layout.size)
        else:
            with _opened(features, layout.image_keys[0], records.name(-1)) as image:
                sizes.append(image_files.header_of(image).size)
    # A test split whose labels are kept secret has −1 for them.
    return _Scan(records, np.array(labels) if labels and min(labels) >= 0 else None, sizes)


@contextlib.contextmanager
def _opened(features: Features, key: str, where: str) -> Iterator[Image.Image]:
    try:
        encoded = io.BytesIO(features[key].bytes_list.value[0])
        with image_files.quietly(), image_files.opened(encoded) as image:
            yield image
    except image_files.Unreadable as fault:
        raise DataError(f"Cannot read {where} ({fault}). Prepare the set again.") from fault


def _pictures(records: RecordIndex, layout: _Layout, index: int) -> Iterator[image_files.Picture]:
    features = records.features(index)
    for key in layout.image_keys:
        with _opened(features, key, records.name(index)) as image:
            picture = image_files.picture_of(image)
        yield picture


def _ranges(records: RecordIndex, layout: _Layout, request: Request) -> dict[str, Range]:
    """Some sets, such as binarized_mnist and dsprites, store 0 and 1 in their bytes."""
    sample = np.linspace(0, len(records) - 1, _SAMPLED_IMAGES).astype(int)
    pictures = (picture for index in sample for picture in _pictures(records, layout, index))
    is_binary = not request.like.is_format_1 and all(each.values.max() <= 1 for each in pictures)
    return {scaling.BYTES: (0, 1 if is_binary else 255), scaling.SHORTS: (0, 65535)}


class _TfdsSplit(image_files.DecodedSplit):
    def __init__(
        self,
        records: RecordIndex,
        layout: _Layout,
        image_shape: tuple[int, ...],
        labels: np.ndarray | None,
        mixed_sizes: bool,
        ranges: dict[str, Range],
    ) -> None:
        super().__init__(len(records), image_shape, labels, mixed_sizes=mixed_sizes)
        self._records, self._layout, self._ranges = records, layout, ranges

    def _decode(self, index: int) -> np.ndarray:
        pictures = _pictures(self._records, self._layout, index)
        image = np.concatenate([picture.pixels(self._ranges, None) for picture in pictures], axis=2)
        return image.transpose(1, 0, 2) if self._layout.transposed else image

    def _identity(self) -> str:
        return self._records.identity()
