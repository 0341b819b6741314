"""What the array formats share: one layout, one range and one set of classes for all splits."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data import labels, scaling
from data.errors import DataError
from data.fingerprints import chunks
from data.readers import axes, label_list
from data.readers.files import File
from data.reading import Reading
from data.scaling import Extent
from data.source import Contents, Request
from data.split import ArraySplit, Split


class Arrays(NamedTuple):
    """One split as it is stored, with the words that messages use for its two arrays."""

    images: np.ndarray
    labels: np.ndarray | None
    file: Path
    images_name: str
    labels_name: str
    is_text: bool = False  # Text has no type of its own, and counts as float32 in fingerprints.


def to_contents(
    where: Path,
    parts: Mapping[str, Arrays],
    request: Request,
    reading: Reading,
    notes: tuple[str, ...] = (),
) -> Contents:
    """`reading` has what the format's reader has decided already."""
    images, layout = _as_images(parts, request)
    if request.wants_labels:
        parts, reading = _with_listed_labels(where, parts, images, request, reading)
    texts = {
        role: labels.in_array(part.labels, len(images[role]), part.labels_name)
        if part.labels is not None and request.wants_labels
        else None
        for role, part in parts.items()
    }
    classes = labels.number_classes(texts, request, where)
    scales, depths = _scales(where, parts, images, request)
    splits: dict[str, Split] = {
        role: ArraySplit(
            images[role],
            classes.indices[role],
            ends=scales[role].ends,
            origin=File.at(part.file),
            hashed_as=np.dtype(np.float32) if part.is_text else None,
        )
        for role, part in parts.items()
    }
    notes += tuple(dict.fromkeys(note for scale in scales.values() for note in scale.notes))
    if len({scale.ends for scale in scales.values()}) > 1:
        spans = (f"{role} was read as {scaling.span(s.ends)}" for role, s in scales.items())
        notes += (f"The splits differ in range: {' and '.join(spans)}.",)
    first = next(iter(scales.values()))
    reading = reading.updated(
        axes=layout,
        unlabelled=classes.unlabelled,
        pixel_range=first.ends if first.is_said else None,
        ranges={depths[role]: scales[role].ends for role in reversed(list(parts))},
    )
    return Contents(splits, classes.names, notes=(*notes, *classes.notes), reading=reading)


def _with_listed_labels(
    where: Path,
    parts: Mapping[str, Arrays],
    images: Mapping[str, np.ndarray],
    request: Request,
    reading: Reading,
) -> tuple[dict[str, Arrays], Reading]:
    """Gives the first split the table that the user names, and any with no labels its own."""
    given, labelled = label_list.given(where, request), dict(parts)
    tables = {role: label_list.beside(p.file) for role, p in parts.items() if p.labels is None}
    tables |= {next(iter(parts)): given} if given else {}
    for role, table in tables.items():
        if table:
            column, texts = label_list.read(table, len(images[role]), request)
            labelled[role] = parts[role]._replace(labels=np.array(texts), labels_name=str(table))
            reading = reading.updated(labels=str(given or "auto"), label_column=column)
    return labelled, reading


def _as_images(parts: Mapping[str, Arrays], request: Request) -> tuple[dict[str, np.ndarray], str]:
    """Each split as [N, H, W, C], and the axes of the first, which like arrays share."""
    images, layouts = {}, {}
    for role, part in parts.items():
        rank = part.images.ndim
        count = None if part.labels is None else _label_count(part.labels)
        if part.is_text and part.labels is not None and not request.said.axes:
            layouts[rank] = "NP"
        elif rank not in layouts or (rank == 4 and not request.said.axes) or not part.images.size:
            layouts[rank] = axes.decide(part.images, count, request, part.images_name)
        images[role] = axes.as_images(part.images, layouts[rank], part.images_name)
    if len({array.shape[1:] for array in images.values()}) > 1:
        shapes = " and ".join(
            f"{parts[role].images_name} has images {images[role].shape[1:]}" for role in parts
        )
        raise DataError(f"{shapes}. Save both at one size.")
    return images, next(iter(layouts.values()))


def _label_count(stored: np.ndarray) -> int:
    return stored.size if stored.ndim < 2 or 1 in stored.shape else len(stored)


def _scales(
    where: Path, parts: Mapping[str, Arrays], images: Mapping[str, np.ndarray], request: Request
) -> tuple[dict[str, scaling.Scale], dict[str, str]]:
    """The scale and the depth of each split. One that was saved in 0–1 is a kind apart."""
    extents = {role: _extent(images[role], part.images_name) for role, part in parts.items()}
    depths = {role: _depth(part) for role, part in parts.items()}
    kinds = {
        role: (depths[role] == scaling.BYTES, extents[role].lies_in((0, 1), depths[role]))
        if not request.like.is_format_1
        else role
        for role in parts
    }
    scales = {}
    for role, part in parts.items():
        alike = [other for other in parts if kinds[other] == kinds[role]]
        extent = functools.reduce(Extent.joined, (extents[other] for other in alike))
        name = where if alike[1:] else part.images_name
        scales[role] = scaling.decide(depths[role], extent, request, name, in_files=False)
    return scales, depths


def _depth(part: Arrays) -> str:
    depth = scaling.depth_of(part.images.dtype)
    return scaling.INTEGERS if part.is_text and depth != scaling.FLOATS else depth


def _extent(images: np.ndarray, where: str) -> Extent:
    lows, highs, peaks = [], [], []
    for chunk in chunks(images):
        lows.append(chunk.min())
        highs.append(chunk.max(axis=(1, 2, 3)))
        peaks.append(scaling.peaks(chunk, highs[-1]))
        if not np.isfinite([lows[-1], highs[-1].max()]).all():
            index = sum(map(len, highs[:-1])) + np.isfinite(chunk).all(axis=(1, 2, 3)).argmin()
            raise DataError(
                f"{where} holds NaN or infinity, first in image {index} (counted from 0). "
                "Replace those values or drop the image."
            )
        if images.dtype == np.uint8 and highs[-1].max() > 127:
            return Extent(0, 255, 255)  # Nothing further on can change the reading.
    return Extent.of(lows, np.concatenate(highs), np.concatenate(peaks))
