"""A folder or a zip archive of image files. Each step decides once, for the whole set."""

import collections
import copy
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from data import labels
from data.errors import DataError, some
from data.fingerprints import digest, digest_files
from data.readers import folder_labels, folder_splits, image_files, survey
from data.readers.files import File
from data.reading import Reading
from data.source import Contents, Request, Survey
from data.split import Shape, Split

_NOT_IMAGES = "they are not images of a known type"
_PREVIEW_MARGIN = 4  # Shrunk from this many times its size, a preview looks like the real thing.


def matches(path: Path | File) -> bool:
    return path.suffix.lower() in image_files.SUFFIXES


def read(root: Path, found: Sequence[File], request: Request) -> Contents:
    """Reads the images among the files `found` in `root`."""
    unread = image_files.HEIC_SUFFIXES if request.like.is_format_1 else ()
    images = [file for file in found if matches(file) and file.suffix not in unread]
    skip_damaged = request.said.skip_damaged
    skip_damaged = request.like.skip_damaged if skip_damaged is None else skip_damaged
    _check_heic(root, images)

    layout = folder_splits.find(root, [file.parts for file in images], request)
    labelling = folder_labels.find(root, found, images, layout, request)
    chosen = [images[index] for members in labelling.members.values() for index in members]
    findings, faults = survey.examine(chosen, request, every_byte=bool(skip_damaged))
    if faults and not (skip_damaged and findings):
        raise survey.Damaged(root, faults, is_all=not findings)
    members = {
        role: [index for index in indices if images[index].path in findings]
        for role, indices in labelling.members.items()
    }
    members = {role: indices for role, indices in members.items() if indices}
    if not {"train", "all"} & set(members):
        raise survey.Damaged(root, faults, is_all=True)
    texts = {role: [labelling.labels.get(i, "") for i in each] for role, each in members.items()}
    foreign = _foreign_test_folders(texts, labelling.reading, request)
    texts |= {"test": []} if foreign else {}
    classes = labels.number_classes(
        texts if request.wants_labels else dict.fromkeys(texts), request, root
    )
    pixels = survey.decide_pixels(findings, request, root)

    sizes = collections.Counter(each.header.size for each in findings.values())
    shape = (*image_files.commonest(sizes.elements()), pixels.channels)
    splits: dict[str, Split] = {
        role: _FileSplit(
            root, [images[i] for i in indices], shape, classes.indices[role], len(sizes) > 1, pixels
        )
        for role, indices in members.items()
    }
    used = {file.path for file in images} | set(labelling.tables)
    skipped = {_NOT_IMAGES: [file.name for file in found if file.path not in used]}
    for name, fault in faults.items():
        skipped.setdefault(f"they cannot be read ({fault})", []).append(name)
    skipped = {why: names for why, names in skipped.items() if names}
    notes = [f"Skipped, as {why}: {some(names)}." for why, names in skipped.items()]
    if foreign:
        notes.append(
            f"The test folders ({some(foreign)}) name no training class, so they count as no "
            "labels. To keep them, give --unlabelled=."
        )
    if "val" in splits:
        notes.append(
            "The validation split is encoded and never scored. If it has labels, it is not trained "
            "on either."
        )
    return Contents(
        splits,
        classes.names,
        notes=(*notes, *layout.notes, *labelling.notes, *classes.notes, *pixels.notes),
        reading=labelling.reading.updated(
            unlabelled=classes.unlabelled,
            pixel_range=pixels.said_range,
            skip_damaged=skip_damaged,
            ranges=pixels.ranges,
            ground=pixels.ground,
        ),
        survey=Survey(
            sizes,
            skipped,
            functools.partial(_digests, [f for f in chosen if f.path in findings], findings),
            sum(each.digest is not None for each in findings.values()),
        ),
    )


def _check_heic(root: Path, images: Sequence[File]) -> None:
    """These are not damaged, and skipping them would change the set once the reader is there."""
    names = [file.name for file in images if file.suffix in image_files.HEIC_SUFFIXES]
    if names and not image_files.can_read_heic():
        raise DataError(f"{root} has HEIC pictures ({some(names)}). {image_files.HEIC_CURE}.")


def _foreign_test_folders(
    texts: Mapping[str, list[str]], reading: Reading, request: Request
) -> list[str]:
    """Folders of test images that name no training class are batches, and no classes."""
    train, test = (set(texts.get(role, ())) - {""} for role in ("train", "test"))
    train |= set() if request.like.is_format_1 else set(request.like.classes)
    is_said = request.said.unlabelled is not None or request.like.unlabelled is not None
    if is_said or reading.labels != "folders" or not train or len(test) < 2:
        return []
    return (
        sorted(test) if {*map(labels.loosely, train)}.isdisjoint(map(labels.loosely, test)) else []
    )


def _digests(files: Sequence[File], findings: Mapping[str, survey.Findings]) -> dict[str, bytes]:
    """Of the pixels or, unless every image was decoded, of the bytes of files of equal length."""
    digests = {file.name: findings[file.path].digest or b"" for file in files}
    if all(digests.values()):
        return digests
    lengths = [file.size_and_time()[0] for file in files]
    tally = collections.Counter(lengths)
    for file, length in zip(files, lengths, strict=True):
        digests[file.name] = file.path.encode(errors="replace")
        if tally[length] > 1:
            digests[file.name] = digest_files([file]).encode()
    return digests


class _FileSplit(image_files.DecodedSplit):
    def __init__(
        self,
        root: Path,
        files: list[File],
        image_shape: Shape,
        labels: np.ndarray | None,
        mixed_sizes: bool,
        pixels: survey.Pixels,
    ) -> None:
        names = [file.name for file in files]
        super().__init__(len(files), image_shape, labels, names, mixed_sizes=mixed_sizes)
        self._root, self._files, self._pixels = root, files, pixels
        self._least_side: int | None = None

    def previewed(self, side: int) -> Split:
        quick = copy.copy(self)
        quick._least_side = _PREVIEW_MARGIN * side
        return quick

    def _decode(self, index: int) -> np.ndarray:
        try:
            with (
                image_files.quietly(),
                self._files[index].open() as stream,
                image_files.opened(stream) as image,
            ):
                if self._least_side:  # A JPEG can be decoded at a half, a quarter or an eighth.
                    image.draft(None, (self._least_side, self._least_side))
                picture = image_files.picture_of(image)
        except (image_files.Unreadable, OSError) as error:
            # Loading did not decode it, or it has changed since. It may not be the only one.
            _, faults = survey.examine(self._files, Request(), every_byte=True)
            faults = faults or {self._files[index].name: str(error)}
            # Training tells this error by its type's name, once tf.data has wrapped it.
            raise DataError(survey.Damaged(self._root, faults)) from error
        return picture.pixels(self._pixels.ranges, self._pixels.ground)

    def _identity(self) -> str:
        files, said = digest_files(self._files), self._pixels.said_range
        return digest(files, said) if said else files
