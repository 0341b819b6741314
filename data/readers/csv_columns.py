"""Tells what the columns of a table hold: pixels, labels, or something else."""

import collections
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data.errors import DataError, some
from data.readers.axes import square_side
from data.source import Request

LABEL_HEADS = frozenset(
    {"label", "labels", "class", "classes", "target", "y", "digit", "category", "character"}
    | {"classname", "classid", "labelname"}
)
# With how surely each means a file, and not just a row's number.
FILE_HEADS = {
    **dict.fromkeys(("filename", "file", "filepath", "path", "image", "imagename", "name"), 2),
    **dict.fromkeys(("imagepath", "imageid", "img", "fname", "photo"), 2),
    "id": 1,
}
_INDEX_HEADS = {"", "id", "index", "imageid", "unnamed0", "filename", "file"}
# How much more one end column must differ from its neighbour than the other, to be the label.
_CLEAR_DIFFERENCE = 0.3


class Columns(NamedTuple):
    width: int
    pixels: list[int]
    label: int | None = None
    # Whether `pixels` has one column too many, its first or its last being the label.
    label_at_an_end: bool = False


def heading(cell: str) -> str:
    """Without case, spaces and marks: File_Name is filename."""
    return re.sub(r"[\W_]", "", cell.casefold())


def number(text: str) -> float | None:
    try:
        value = float(text.replace(",", "."))  # A comma left inside a cell is a decimal mark.
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in text else None


def chosen_column(wish: str | None, heads: Sequence[str]) -> int | None:
    """The column that a flag means by its heading, by its number from 1, or by first or last."""
    if wish is None:
        return None
    for same in (str.strip, heading):
        if found := [at for at, head in enumerate(heads) if same(head) == same(wish) != ""]:
            return found[0]
    place = {"first": 1, "last": len(heads)}.get(wish.lower(), int(wish) if wish.isdecimal() else 0)
    return place - 1 if 0 < place <= len(heads) else None


def assign(
    path: str, header: list[str] | None, width: int, request: Request, is_test: bool
) -> Columns:
    """The columns of a table with one square image in each row."""
    heads = [heading(cell) for cell in header or []]
    titles = [cell.strip().lower() for cell in header or []]
    headed = [column for column, head in enumerate(heads) if head in LABEL_HEADS]
    others = {column for column, head in enumerate(heads) if head in _INDEX_HEADS} | set(headed)
    pixels = [column for column in range(width) if column not in others]

    said, like = request.said.label_column, request.like.label_column
    if said and not (is_test and not headed and square_side(len(pixels))):  # As Kaggle's test.csv.
        if (column := chosen_column(said, header or [""] * width)) is None:
            raise DataError(
                f"{path} has no column {said}. Give --label_column a heading, a number from 1, "
                "first or last."
            )
        headed = [column]
    elif like and like.isdecimal() and not heads and square_side(width - 1):
        headed = [min(int(like), width) - 1]
    elif like and heading(like) in heads and not like.isdecimal():
        headed = [heads.index(heading(like))]
    if len(headed) > 1 and request.wants_labels:
        raise DataError(
            f"{path} has several columns that could be the labels "
            f"({some([heads[column] for column in headed])}). Choose with --label_column."
        )
    label = headed[0] if headed else None
    pixels = [column for column in pixels if column != label]
    if square_side(len(pixels)):
        return Columns(width, _in_pixel_order(pixels, titles), label)
    if heads and pixels:
        # Pixels are headed alike but for their numbers, which sets any other column apart.
        kinds = {column: re.sub(r"\d+", "", heads[column]) for column in pixels}
        usual = collections.Counter(kinds.values()).most_common(1)[0][0]
        alike = [column for column in pixels if kinds[column] == usual]
        odd = [column for column in pixels if kinds[column] != usual]
        if square_side(len(alike)):
            if len(odd) > 1 and not headed and request.wants_labels:
                raise DataError(
                    f"{path} has several columns that could be the labels "
                    f"({some([heads[column] for column in odd])}). Choose with --label_column."
                )
            return Columns(width, _in_pixel_order(alike, titles), (headed or odd)[0])
    if not headed and square_side(len(pixels) - 1):
        return Columns(width, pixels, label_at_an_end=True)
    raise DataError(
        f"{path} has {len(pixels)} pixel columns, which do not make a square image. Give each row "
        "a square grey image and at most a label, or save other shapes as .npz."
    )


def _in_pixel_order(pixels: list[int], heads: list[str]) -> list[int]:
    """Sorts columns headed pixel0, pixel1, … by number, since tools sort pixel10 before pixel2."""
    found = [re.fullmatch(r"(\D*)(\d+)", heads[column]) for column in pixels] if heads else [None]
    if not all(found) or len({match[1] for match in found if match}) > 1:
        return pixels
    numbers = [int(match[2]) for match in found if match]
    return [column for _, column in sorted(zip(numbers, pixels, strict=True))]


def label_end(ends: Sequence[np.ndarray], neighbours: Sequence[np.ndarray]) -> str | None:
    """Whether the "first" or the "last" column is the label and not a corner, if that shows.

    Args:
        ends: The values [N] of both columns, with NaN for what is no number.
        neighbours: Those of the column next to each.
    """
    is_text = [bool(np.isnan(end).any()) for end in ends]
    is_whole = [bool((end % 1 == 0).all()) for end in ends]
    # A corner has about the values of the pixel beside it, and a label does not.
    distances = [_distance(*pair) for pair in zip(ends, neighbours, strict=True)]
    is_unlike = [
        ours - theirs >= _CLEAR_DIFFERENCE for ours, theirs in (distances, distances[::-1])
    ]
    kinds = [np.unique(end) for end in ends]
    is_few = [len(each) <= max(10, math.sqrt(len(ends[0]))) for each in kinds]
    is_close = [np.ptp(each) < 2 * len(each) for each in kinds]
    # Where one column is all 0 and the other could be classes, the first is the blank corner.
    beside_blank = [not kinds[1 - at].any() and len(kinds[at]) > 1 for at in (0, 1)]
    is_classes = [beside_blank[at] and is_few[at] and is_close[at] for at in (0, 1)]
    is_apart = [len(kinds[1 - at]) == 1 < len(kinds[at]) and is_few[at] for at in (0, 1)]
    for first, last in (is_text, is_whole, is_classes, is_unlike, is_apart):
        if first != last:
            return "first" if first else "last"
    return None


def _distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The Kolmogorov–Smirnov statistic. Importing scipy.stats would take most of a second."""
    values = np.union1d(ours, theirs)
    below = [np.searchsorted(np.sort(each), values, side="right") for each in (ours, theirs)]
    return float(np.abs(below[0] - below[1]).max() / len(ours))
