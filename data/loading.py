"""`load`: from the flags that name a data set to a `Source`."""

import dataclasses
import difflib
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from data import formats, holdout, registry
from data.errors import DataError, check_seed, reason
from data.readers import files, network, tfds
from data.reading import CHOICES, Reading
from data.source import Contents, Request, Source

_ALL_SEEN = (
    "The model was trained on every image that could be scored here. Give --dataset labelled "
    "images that it has not seen, or train on the labelled set, which holds some out."
)


def load(
    dataset: str | None = None,
    data_dir: str | None = None,
    *,
    validate: bool = False,
    seed: int = 0,
    download: bool = False,
    unsupervised: bool = False,
    seen: np.ndarray | None = None,
    labels: str | os.PathLike[str] | None = None,
    splits: str | Mapping[str, str | Sequence[str]] | None = None,
    label_column: str | int | None = None,
    file_column: str | int | None = None,
    unlabelled: str | Sequence[str | int] | None = None,
    pixel_range: str | float | tuple[float, float] | None = None,
    axes: str | None = None,
    skip_damaged: bool | None = None,
    like: Reading | None = None,
) -> Source:
    """Opens a data set.

    Args:
        dataset: One of our names, a path, or a name in tensorflow-datasets, tried in that order.
            None means full MNIST where it can be had, and otherwise the bundled sample.
        data_dir: Where named sets are kept and downloaded to.
        validate: Whether to score on a sixth of the training images instead of the test split.
        seed: Decides the hold-out, where the source has no test split.
        download: Whether to fetch affNIST if it is missing.
        unsupervised: Whether to train on every image that has no label, and hold none of them out.
        seen: The `identities` of the images that a model was trained on, to keep out of `test`.
        labels: "folders", "none", or the path of a table.
        splits: The folder, file or array of each role, as {"train": "a", "test": "b"}, or "none".
        label_column: A heading, a number from 1, "first" or "last"; or the name of an array.
        file_column: Likewise, for the column of a table that names the files.
        unlabelled: The labels that mean "no label", and any split whose labels are stand-ins.
        pixel_range: The stored values of black and white, as (0, 4095).
        axes: A letter for each axis of an array, as "NHWC" or "HWN".
        skip_damaged: Whether to go on without the image files that cannot be read.
        like: The `reading` of another source. Its choices, its range and its class indices hold
            here too, wherever they apply.

    Raises:
        DataError: For any bad name, setting or file.
    """
    check_seed(seed)
    said = Reading.said(
        labels=labels,
        splits=splits,
        label_column=label_column,
        file_column=file_column,
        unlabelled=unlabelled,
        pixel_range=pixel_range,
        axes=axes,
        skip_damaged=skip_damaged,
    )
    folder = network.local_path(data_dir, "--data_dir") if data_dir else None
    request = Request(folder, download, bool(dataset), said, like or Reading())
    try:
        if folder and files.is_there(folder) and folder.is_file():
            raise DataError(f"--data_dir={data_dir} is a file. Give a file as --dataset.")
        resolved, contents = (
            _open(os.fspath(dataset), request) if dataset else _open_default(request)
        )
    except OSError as error:
        raise DataError(
            f"Cannot read {error.filename or dataset} ({reason(error)}). "
            "Check the path and its permissions."
        ) from error
    if contents.data_dir is None:  # A reader that uses the folder has checked it.
        _check_exists(request.data_dir)
    contents = _as_said(resolved, contents, request)
    return _assemble(resolved, contents, holdout.Wishes(validate, seed, unsupervised, seen))


def name_of(dataset: str, data_dir: str | None = None) -> str:
    """The `Source.name` that a set will have, found without reading it."""
    return _short_name(place_of(dataset, data_dir))


def place_of(dataset: str, data_dir: str | None = None) -> str:
    """Likewise, its `Source.dataset`."""
    folder = network.local_path(data_dir, "--data_dir") if data_dir else None
    return str(_path_of(dataset, folder) or dataset)


def _path_of(dataset: str, data_dir: Path | None) -> Path | None:
    if dataset in registry.NAMED:
        return None
    for path in (
        network.local_path(dataset, "--dataset"),
        *([data_dir / dataset] if data_dir else []),
    ):
        # tensorflow-datasets keeps a set in a folder of the set's name.
        if files.is_there(path) and not (tfds.is_name(dataset) and tfds.holds_prepared(path)):
            return path
    return None


def _as_said(dataset: str, contents: Contents, request: Request) -> Contents:
    """Completes the reading, and refuses any choice that the reader had no use for."""
    said, reading, is_path = request.said, contents.reading, os.path.isabs(dataset)
    if said.labels == "none" or (
        not request.wants_labels and (is_path or request.like.place == dataset)
    ):
        splits = {role: split.without_labels() for role, split in contents.splits.items()}
        contents = dataclasses.replace(contents, splits=splits, class_names=None)
        reading = reading.updated(labels="none")
        if not said.labels and request.like.place != dataset:
            note = "As in the run, no labels are read. To read them, give --labels=auto."
            contents = dataclasses.replace(contents, notes=(*contents.notes, note))
    for name in CHOICES:
        wish = getattr(said, name)
        is_idle = wish in (None, "auto", {}, []) or name == "skip_damaged"
        if not is_idle and getattr(reading, name) is None and reading.labels != "none":
            raise DataError(f"--{name} does not apply to {dataset}. Leave it out.")
        if (
            name == "labels"
            and not is_idle
            and (wish == "folders") != (reading.labels == "folders")
        ):
            raise DataError(f"--labels={wish} does not apply to {dataset}. Leave it out.")
    reading = reading.updated(classes=contents.class_names or (), place=dataset)
    return dataclasses.replace(contents, reading=reading)


def _check_exists(data_dir: Path | None) -> None:
    if data_dir and not data_dir.exists():
        raise DataError(f"{data_dir} does not exist. Check --data_dir, or leave it out.")


def _open_default(request: Request) -> tuple[str, Contents]:
    try:
        return _open("mnist", request)
    except tfds.Unavailable:
        _check_exists(request.data_dir)
    name, sample = _open("mnist_sample", request)
    where = f"in {request.data_dir}" if request.data_dir else "on this machine"
    note = (
        f"Full MNIST is not {where} and could not be downloaded, so this uses the bundled sample "
        "of 10,000 training and 2,000 test digits. For all, point --data_dir at its IDX files."
    )
    return name, dataclasses.replace(sample, notes=(note,))


def _open(dataset: str, request: Request) -> tuple[str, Contents]:
    """The contents, and the `dataset` argument that reopens them from any folder."""
    if dataset in registry.NAMED:
        return dataset, registry.NAMED[dataset](request)
    if path := _path_of(dataset, request.data_dir):
        return str(path), formats.read_path(path, request)
    suggestions = difflib.get_close_matches(dataset.lower(), registry.NAMED)
    if tfds.is_name(dataset):
        try:
            return dataset, tfds.read(dataset, request)
        except tfds.UnknownName as error:
            suggestions = list(dict.fromkeys(suggestions + error.suggestions))
    cure = (
        f"Did you mean {' or '.join(suggestions[:2])}?"
        if suggestions
        else f"Give a path, a name from tensorflow-datasets, or one of {', '.join(registry.NAMED)}."
    )
    raise DataError(f"--dataset={dataset} is neither a file, a folder nor a known data set. {cure}")


def _assemble(dataset: str, contents: Contents, wishes: holdout.Wishes) -> Source:
    parts, splits = holdout.divide(contents, wishes), contents.splits
    if derive := contents.derive:
        splits = {role: derive(split, role) for role, split in splits.items()}
    return Source(
        name=_short_name(dataset),
        dataset=dataset,
        data_dir=str(contents.data_dir) if contents.data_dir else None,
        description=f"{contents.title or Path(dataset).name} ({parts.counts} {contents.unit})",
        train=parts.train,
        test=parts.test,
        splits=splits,
        class_names=contents.class_names,
        notes=(*contents.notes, *parts.notes),
        family=contents.family,
        unlabelled=parts.unlabelled,
        why_unscored=contents.why_unscored if parts.scored else _ALL_SEEN,
        reading=contents.reading,
        survey=contents.survey,
    )


def _short_name(dataset: str) -> str:
    if os.path.isabs(dataset):
        dataset = Path(dataset).name.partition(".")[0]
    plain = unicodedata.normalize("NFKD", dataset).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w-]+", "_", plain)[:40].strip("_-") or "images"
