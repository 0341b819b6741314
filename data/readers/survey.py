"""One pass over a set's image files, which finds the damaged ones and how to read the others."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from data import limits, scaling
from data.errors import DataError, reason, some
from data.readers import image_files
from data.readers.files import File
from data.readers.image_files import Header, Picture
from data.reading import Range
from data.scaling import Extent
from data.source import Request

_GROUNDS = (0.0, 1.0, 0.5)  # By preference.
_GROUND_NAMES = ("black", "white", "grey")
_LEAST_CONTRAST = 0.25
_GREY_TOLERANCE = 2  # Lossy formats leave this many levels of colour in a grey picture.
_ENDS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_MOST_LISTED = 50
# Threads pay only for files whose decoding takes longer than Python's part.
_THREADED_VALUES = 1 << 16
_MOST_THREADS = 8
_SAMPLED_FILES = 512
_GLANCE = 8  # Every so many pixels nearly always show that a picture has colour.
_INK_SAMPLE = 4096


class Damaged(DataError):
    """Some image files cannot be read."""

    def __init__(self, where: object, faults: dict[str, str], is_all: bool = False) -> None:
        listed = some([f"{name} ({fault})" for name, fault in faults.items()], _MOST_LISTED)
        cure = "Replace or remove them" + ("." if is_all else ", or add --skip_damaged.")
        super().__init__(f"Cannot read {len(faults):,} image file(s) of {where}: {listed}. {cure}")


class Findings(NamedTuple):
    """What one file showed. All but `header` are defaults unless it was decoded."""

    header: Header
    extent: Extent | None = None
    has_colour: bool = False
    hidden_on: tuple[bool, ...] | None = None  # For each of `_GROUNDS`, if it is transparent.
    digest: bytes | None = None


class Pixels(NamedTuple):
    """How a set's stored values become pixels."""

    channels: int
    ranges: dict[str, Range]
    said_range: Range | None
    ground: float | None
    notes: tuple[str, ...]


def examine(
    files: Sequence[File], request: Request, every_byte: bool = False
) -> tuple[dict[str, Findings], dict[str, str]]:
    """The findings for each sound file and the fault of each other, by path and in order.

    Decoding a very large set would hold up every command. So past a budget, a file is decoded
    only if it looks cut off, or if it could change the set's channels or range.
    """
    results: dict[str, Findings | str] = {}
    spent, has_colour, is_binary = 0, False, True

    def is_needed(header: Header) -> bool:
        if every_byte or spent < limits.CHECKED_BYTES or header.may_have_colour > has_colour:
            return True
        if header.depth == scaling.BYTES:
            return is_binary
        return not (request.said.pixel_range or header.depth in request.like.ranges)

    def look(file: File) -> Findings | str:
        try:
            with file.open() as stream, image_files.opened(stream) as image:
                header = image_files.header_of(image)
                if not is_needed(header) and _ends_properly(stream, image.format):
                    return Findings(header)
                return _findings(header, image_files.picture_of(image))
        except Exception as error:  # Beside `Unreadable`, those of the disk and of archives.
            return reason(error)

    # A sample comes first, so that the budget is not all spent on the first class.
    sample = np.random.default_rng(0).permutation(len(files))[:_SAMPLED_FILES].tolist()
    order = list(dict.fromkeys([*sample, *range(len(files))]))
    cores = min(_MOST_THREADS, os.cpu_count() or 1)
    with image_files.quietly(), ThreadPoolExecutor(cores) as pool:
        for start in range(0, len(files), cores):
            batch = [files[index] for index in order[start : start + cores]]
            is_heavy = spent > _THREADED_VALUES * start
            for file, result in zip(
                batch, [*(pool.map if is_heavy else map)(look, batch)], strict=True
            ):
                results[file.path] = result
                if isinstance(result, Findings):
                    spent += math.prod(result.header.size) * (1 + 2 * result.header.may_have_colour)
                    has_colour |= result.has_colour
                    if result.extent and result.header.depth == scaling.BYTES:
                        is_binary &= result.extent.high <= 1
    found = {f.path: each for f in files if isinstance(each := results[f.path], Findings)}
    faults = {f.name: each for f in files if isinstance(each := results[f.path], str)}
    if faults and not all(each.digest for each in found.values()) and not every_byte:
        return examine(files, request, every_byte=True)  # So that the list is whole.
    return found, faults


def _ends_properly(stream: IO[bytes], kind: str | None) -> bool:
    place, end = stream.tell(), _ENDS.get(kind or "", b"")
    stream.seek(-len(end), os.SEEK_END)
    is_whole = stream.read() == end
    stream.seek(place)
    return is_whole


def _findings(header: Header, picture: Picture) -> Findings:
    values, alpha = picture.values, picture.alpha
    hidden_on = None
    if alpha is not None and alpha.min() < 255:
        hidden_on = _hidden_on(values, alpha)
        values = (values * (alpha / np.float32(255))).round().astype(np.uint8)
    else:
        alpha = None
    tint = _tint(values[::_GLANCE, ::_GLANCE])
    if tint <= _GREY_TOLERANCE:
        tint = _tint(values)
    state = hashlib.sha256(np.ascontiguousarray(values if tint else values[..., :1]).data)
    state.update(repr(header.size).encode() + (b"" if alpha is None else alpha.tobytes()))
    # Black ink on a transparent ground is no mask of 0 and 1.
    high = values.max(keepdims=True)[0, 0] if alpha is None else np.array([255])
    extent = Extent(*map(float, (values.min(), high[0], scaling.peaks(values[None], high)[0])))
    return Findings(header, extent, tint > _GREY_TOLERANCE, hidden_on, state.digest()[:8])


def _tint(values: np.ndarray) -> int:
    """The most that red or blue differs from green."""
    if values.shape[2] == 1:
        return 0
    return int(np.abs(values[..., ::2].astype(np.int16) - values[..., 1:2]).max())


def _hidden_on(values: np.ndarray, alpha: np.ndarray) -> tuple[bool, ...] | None:
    """For each ground, whether most of the picture's ink would be lost against it."""
    is_ink = alpha[..., 0] > alpha.max() // 2
    ink = values[is_ink]  # [pixels, C]
    ink = ink[:: max(1, len(ink) // _INK_SAMPLE)] / 255
    if not len(ink):
        return None
    shown = (np.abs(ink - ground).max(axis=1) >= _LEAST_CONTRAST for ground in _GROUNDS)
    return tuple(bool(share.mean() < 0.5) for share in shown)


def decide_pixels(found: Mapping[str, Findings], request: Request, where: Path) -> Pixels:
    seen: dict[str, list[Extent]] = {each.header.depth: [] for each in found.values()}
    for each in found.values():
        seen[each.header.depth] += [each.extent] if each.extent else []
    extents = {
        depth: Extent.of(*np.transpose(own or [Extent(0, 0, 0)])) for depth, own in seen.items()
    }
    if request.like.is_format_1 and not request.said.pixel_range:
        extents.pop(scaling.FLOATS, None)
    # The user's range is for the deepest files. Any 8-bit pictures among those have their own.
    for_bytes = dataclasses.replace(
        request, said=request.said.updated(pixel_range=None) if len(extents) > 1 else request.said
    )
    scales = {
        depth: scaling.decide(
            depth, extent, for_bytes if depth == scaling.BYTES else request, where, in_files=True
        )
        for depth, extent in extents.items()
    }
    if (floats := scales.get(scaling.FLOATS)) and not floats.is_said:
        _check_one_scale(found, floats.ends, where)
    ground, notes = _ground(found, request)
    return Pixels(
        channels=3 if any(each.has_colour for each in found.values()) else 1,
        ranges={depth: scale.ends for depth, scale in scales.items()},
        said_range=next((scale.ends for scale in scales.values() if scale.is_said), None),
        ground=ground,
        notes=(*(note for scale in scales.values() for note in scale.notes), *notes),
    )


def _check_one_scale(found: Mapping[str, Findings], ends: Range, where: Path) -> None:
    dim = [
        os.path.relpath(path, where)
        for path, each in found.items()
        if each.header.depth == scaling.FLOATS and each.extent and 0 < each.extent.high <= 1
    ]
    if dim and ends[1] > 1:
        raise DataError(
            f"The floats of {where} run to {ends[1]:g}, but those of {some(dim)} only to 1. Save "
            f"all in one range, or give --pixel_range=0,{ends[1]:g} if those are meant to be black."
        )


def _ground(
    found: Mapping[str, Findings], request: Request
) -> tuple[float | None, tuple[str, ...]]:
    """The ground that hides the fewest pictures. A run's stands unless it hides most of them."""
    votes = [each.hidden_on for each in found.values() if each.hidden_on]
    inherited = request.like.ground
    if not votes or request.like.is_format_1:
        return inherited, ()
    hidden = np.sum(votes, axis=0)  # [grounds]
    choice = int(hidden.argmin())
    if inherited in _GROUNDS and 2 * hidden[_GROUNDS.index(inherited)] <= len(votes):
        choice = _GROUNDS.index(inherited)
    note = f"Transparent pictures are laid on {_GROUND_NAMES[choice]}"
    if inherited not in (None, _GROUNDS[choice]):
        note += ", since the run's ground would hide them"
    if hidden[choice]:
        note += f". {hidden[choice]:,} of them barely show on it"
    return _GROUNDS[choice], (f"{note}.",)
