"""The TFRecords that the authors' code writes: MNIST, two-digit MNIST and smallNORB."""

import collections
import math
import re
from pathlib import Path

import numpy as np

from data import roles
from data.errors import DataError, unused_note
from data.readers import files
from data.readers.record_index import Features, RecordIndex
from data.reading import Reading
from data.source import Contents, Family, Request
from data.split import Shape, Split

_SHARD = re.compile(r"-(\d+)-of-(\d+)|(?<=tfrecord)-(\d+)|(?<=tfrecords)-(\d+)")
# As their mnist_shift.py and affnist_shift.py name what they write.
_SHIFTED = re.compile(r"(\d+)shifted_(mnist|affnist)\.")
_PART_KEYS = ("image_raw_1", "image_raw_2")
_MAX_CLASSES = 100_000
_REPEATS = (
    "These records hold each digit under several shifts, so a held-out digit was trained on under "
    "other shifts. Give --dataset a folder that also holds the test records."
)


def matches(path: Path) -> bool:
    return re.search(r"\.tfrecords?(-\d+(-of-\d+)?)?(\.gz)?$", path.name.lower()) is not None


def read(path: Path, request: Request) -> Contents:
    """Reads one file, or a folder with one set (perhaps in shards) or a train and a test set."""
    sets = collections.defaultdict(list)
    for file in filter(matches, files.data_files(path)) if path.is_dir() else [path]:
        sets[_SHARD.sub("", file.name)].append(file)
    chosen = roles.of_files(path, sets, request)
    notes = unused_note(sets, chosen.values())
    for name in chosen.values():
        sets[name].sort(key=lambda file: _shard_of(file)[0])
        if len(sets[name]) < (count := _shard_of(sets[name][-1])[1]) and sets[name][0].name != name:
            notes += (f"Read {len(sets[name])} of the {count} shards of {name}.",)

    splits = {role: _RecordSplit(sets[name]) for role, name in chosen.items()}
    if len({(split.image_shape, split.family) for split in splits.values()}) > 1:
        raise DataError(
            f"{' and '.join(chosen.values())} in {path} hold different kinds or sizes of image. "
            "Give --dataset one of them."
        )
    # Labels are class indices already, and a small file may lack some classes.
    highest = max(-1 if split.labels is None else split.labels.max() for split in splits.values())
    class_names = tuple(map(str, range(highest + 1))) or None
    first, named = next(iter(splits.values())), [_SHIFTED.search(name) for name in chosen.values()]
    family, why_unscored = first.family, None
    if family is Family.OTHER and all(named) and first.image_shape[2] == 1 and highest < 10:
        is_mnist = all(match and match[2] == "mnist" for match in named)
        family = Family.MNIST_RECORDS if is_mnist else Family.DIGITS
        why_unscored = _REPEATS if "test" not in splits and named[0] and int(named[0][1]) else None
    return Contents(
        dict(splits),
        class_names,
        family=family,
        notes=notes,
        why_unscored=why_unscored,
        reading=Reading(splits=roles.as_stored(chosen)),
    )


def _shard_of(file: Path) -> tuple[int, int]:
    """A file's number, and the fewest shards that its name shows there to be."""
    match = _SHARD.search(file.name)
    numbers = [int(text) for text in match.groups() if text] if match else [0]
    return numbers[0], numbers[1] if numbers[1:] else numbers[0] + 1


class _RecordSplit(Split):
    _slow = True

    def __init__(self, paths: list[Path]) -> None:
        self._records = RecordIndex(paths)
        layouts = set()
        labels = []
        for features in self._records.scan():
            where = self._records.name(-1)
            shape, family, label = _describe(features, where)
            layouts.add((shape, family, len(label)))
            if len(layouts) > 1:
                raise DataError(
                    f"The size or the kind of image changes at {where}. Write one kind to a file."
                )
            labels.append(label[0] if len(label) == 1 else label)
        if not layouts:
            raise DataError(f"{paths[0]} is empty. Write at least one image to it.")
        shape, self.family, labels_each = layouts.pop()
        super().__init__(len(labels), shape, np.array(labels) if labels_each else None)
        self._two_digits = labels_each == 2

    def _read(self, indices: np.ndarray) -> np.ndarray:
        return self._pixels(indices, ("merged_raw" if self._two_digits else "image_raw",))[:, 0]

    def _read_parts(self, indices: np.ndarray) -> np.ndarray | None:
        return self._pixels(indices, _PART_KEYS) if self._two_digits else None

    def _pixels(self, indices: np.ndarray, keys: tuple[str, ...]) -> np.ndarray:
        """[n, keys, H, W, C], from bytes that are stored channel-major."""
        height, width, channels = self.image_shape
        examples = (self._records.features(index) for index in indices)
        raw = b"".join(features[key].bytes_list.value[0] for features in examples for key in keys)
        stored = np.frombuffer(raw, np.uint8).reshape(-1, len(keys), channels, height, width)
        return np.moveaxis(stored, 2, 4).astype(np.float32, order="C") / 255

    def _identity(self) -> str:
        return self._records.identity()


def _describe(features: Features, where: str) -> tuple[Shape, Family, list[int]]:
    """Checks one record. Returns its shape, its kind, and its 0, 1 or 2 labels."""
    two_digits = "merged_raw" in features
    image_keys = ("merged_raw", *_PART_KEYS) if two_digits else ("image_raw",)
    label_keys = ("label_1", "label_2") if two_digits else ("label",) * ("label" in features)
    number_keys = ("height", "width", "depth", *label_keys)
    missing = [key for key in image_keys if not features[key].bytes_list.value]
    missing += [key for key in number_keys if not features[key].int64_list.value]
    if missing:
        raise DataError(
            f"There is no {', '.join(missing)} in {where}. Write the records as the authors' code "
            "does: image_raw, height, width, depth and label."
        )
    height, width, depth, *labels = (features[key].int64_list.value[0] for key in number_keys)
    shape = (height, width, depth)
    for key in image_keys:
        if (size := len(features[key].bytes_list.value[0])) != math.prod(shape) or min(shape) < 1:
            raise DataError(
                f"{key} of {where} has {size:,} bytes, which is not {height}×{width}×{depth}. "
                "Write raw uint8 pixels."
            )
    if not all(0 <= label < _MAX_CLASSES for label in labels):
        raise DataError(f"The label of {where} is {labels}. Number the classes from 0.")
    stereo = "meta" in features and depth == 2
    family = Family.DIGITS if two_digits else Family.SMALLNORB if stereo else Family.OTHER
    return shape, family, labels
