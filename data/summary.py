"""Says what was read: in a sentence or two, or in full."""

import collections
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from data import scaling
from data.errors import some
from data.identities import identities
from data.source import Source
from data.split import NO_LABEL, Split
from data.stream.preprocessing import Preprocessing

NO_CLASS = "(no label)"

_MOST_CLASSES = 40
_MOST_GROUPS = 5

Image = tuple[str, int]  # A split's role, and a place in it.


def short(source: Source, preprocessing: Preprocessing) -> str:
    counts = [f"{len(split):,} in {role}" for role, split in source.splits.items()]
    total = sum(map(len, source.splits.values()))
    split_counts = f" ({', '.join(counts)})" if counts[1:] else ""
    return (
        f"Read {total:,} images{split_counts}: {_classes(source)}; {_sizes(source)}; "
        f"{_channels(source)}; {_ranges(source)}. {treatment(source, preprocessing)} "
        "`python -m experiments.inspect_data` shows more."
    )


def treatment(source: Source, preprocessing: Preprocessing) -> str:
    """What becomes of the images on their way to the model."""
    steps = ["inverted"] * preprocessing.invert
    if source.trained_on.stored_size != preprocessing.size:
        how = "in proportion" if preprocessing.keep_proportions else "by stretching"
        stored = source.trained_on.stored_size
        height, width = preprocessing.size
        is_similar = stored is not None and stored[0] * width == stored[1] * height
        steps.append("resized" if is_similar else f"resized {how}")
    steps += ["cropped"] * bool(preprocessing.crop) + ["padded"] * bool(preprocessing.pad)
    height, width, _ = preprocessing.input_shape
    return f"The model sees {height}×{width} pixels" + (f": {', '.join(steps)}." if steps else ".")


def facts(source: Source) -> dict[str, str]:
    """Each fact under its heading."""
    found = {
        "Splits": _splits(source),
        "Labels": _classes(source),
        "Sizes": _sizes(source),
        "Channels": _channels(source),
        "Pixels": _ranges(source),
    }
    survey = source.survey
    if survey and survey.decoded < survey.sizes.total():
        found["Checked"] = (
            f"{survey.decoded:,} files in full, and the rest by their headers and ends. "
            "--skip_damaged decodes them all."
        )
    return found


def class_counts(source: Source) -> list[list[str]]:
    """A table with its header: the images of each class in each split."""
    names = [*(source.class_names or ()), NO_CLASS]
    counts = np.stack([_tally(split, len(names)) for split in source.splits.values()], axis=1)
    used = np.flatnonzero(counts.any(axis=1))
    rows = [[names[at], *(f"{count:,}" for count in counts[at])] for at in used]
    if len(rows) > _MOST_CLASSES:  # The rarest show a misspelled label.
        by_size = np.argsort(-counts[used].sum(axis=1), kind="stable")
        gap = [f"({len(rows) - _MOST_CLASSES:,} more)", *["…"] * counts.shape[1]]
        half = _MOST_CLASSES // 2
        rows = [*(rows[at] for at in by_size[:half]), gap, *(rows[at] for at in by_size[-half:])]
    return [["class", *source.splits], *rows]


def identical(source: Source) -> list[str]:
    """Lines on the images that are identical: within each split, and across each pair."""
    by_name = source.survey.digests() if source.survey else None
    places: dict[object, list[Image]] = collections.defaultdict(list)
    for role, split in source.splits.items():
        digests = map(by_name.get, split.names or ()) if by_name else identities(split).tolist()
        for index, digest in enumerate(digests):
            places[digest].append((role, index))
    groups = [group for group in places.values() if group[1:]]
    lines = []
    for first, second in itertools.combinations_with_replacement(source.splits, 2):
        within = ([image for image in group if image[0] in (first, second)] for group in groups)
        own = [g for g in within if g[1:] and {role for role, _ in g} == {first, second}]
        if own:
            where = f"within {first}" if first == second else f"across {first} and {second}"
            lines.append(f"{where}: {sum(map(len, own)):,} images in {len(own):,} group(s)")
            lines.extend(_examples(source, own))
    if mixed := [group for group in groups if len(_labels_of(source, group)) > 1]:
        lines.append(f"with different labels: {len(mixed):,} group(s)")
        lines.extend(_examples(source, mixed))
    return lines


def _examples(source: Source, groups: Sequence[Sequence[Image]]) -> Iterator[str]:
    for group in groups[:_MOST_GROUPS]:
        names = [
            own[index] if (own := source.splits[role].names) else f"{role}[{index}]"
            for role, index in group
        ]
        yield f"  {some(names)}"
    if groups[_MOST_GROUPS:]:
        yield "  …"


def _labels_of(source: Source, group: Sequence[Image]) -> set[tuple[int, ...]]:
    labels = [(source.splits[role].labels, index) for role, index in group]
    return {tuple(own[at].ravel()) for own, at in labels if own is not None} - {(NO_LABEL,)}


def _tally(split: Split, classes: int) -> np.ndarray:
    """[classes], of which the last counts the images with no label."""
    labels = np.full(len(split), NO_LABEL) if split.labels is None else split.labels.ravel()
    return np.bincount(labels % classes, minlength=classes)


def _splits(source: Source) -> str:
    places = source.reading.splits or {}
    if "all" in source.splits:
        return f"none; {len(source.splits['all']):,} images"
    described = []
    for role, split in source.splits.items():
        names = places.get(role) or (places.get("val", []) if role == "test" else [])
        origin = f" ({some(names)})" if names not in ([], [role]) else ""
        described.append(f"{role} {len(split):,}{origin}")
    return ", ".join(described)


def _classes(source: Source) -> str:
    if not source.class_names:
        return "no labels"
    names = source.class_names
    *counts, without = np.sum([_tally(s, len(names) + 1) for s in source.splits.values()], axis=0)
    present = [name for name, count in zip(names, counts, strict=True) if count]
    low, high = min(filter(None, counts)), max(counts)
    sizes = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    rest = f", and {without:,} with no label" if without else ""
    kind = "classes" if present[1:] else "class"
    return f"{len(present):,} {kind} ({some(present)}) of {sizes} images{rest}"


def _sizes(source: Source) -> str:
    commonest = "{}×{}".format(*source.train.image_shape)
    if source.train.stored_size:
        return commonest
    if source.survey is None:
        return f"several sizes, most often {commonest}"
    sizes = sorted(source.survey.sizes, key=np.prod)
    ends = " to ".join("{}×{}".format(*size) for size in (sizes[0], sizes[-1]))
    return f"{len(sizes):,} sizes from {ends}, most often {commonest}"


def _channels(source: Source) -> str:
    channels = source.train.image_shape[2]
    return {1: "1 channel (grey)", 3: "3 channels (colour)"}.get(channels, f"{channels} channels")


def _ranges(source: Source) -> str:
    ranges = source.reading.ranges or {scaling.BYTES: (0, 255)}
    spans = [
        scaling.span(ends) + f" in {depth}" * (len(ranges) > 1) for depth, ends in ranges.items()
    ]
    return f"black to white is {' and '.join(spans)}"
