"""The images that a trained run is given: which they are, and their way into its model."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable

import tensorflow as tf

import data
from capsules.inputs.intake import Intake
from data.pixels import check_convertible
from data.source import Family
from experiments.cli.errors import UserError, note
from experiments.runs.choices import ImageChoice
from experiments.runs.config import DataRecord
from experiments.runs.run import Run

_OWN = ImageChoice()


@dataclasses.dataclass(frozen=True)
class Inference(data.Preprocessing):
    """A run's preprocessing, whose view for evaluation is the one that its saved model has."""

    intake: Intake | None = None

    def apply(self, split: data.Split) -> data.Split:
        intake = self.intake
        assert intake is not None
        check_convertible(split.image_shape[2], self.channels)
        fit: Callable = intake
        if split.stored_size is None:  # They come one at a time, which is slow without a graph.
            any_size = tf.TensorSpec([None, None, None, split.image_shape[2]])
            fit = tf.function(intake.__call__, [any_size], autograph=False)
        return split.mapped(lambda images: fit(tf.constant(images)).numpy(), intake)


def open_images(
    run: Run, choice: ImageChoice = _OWN, scoring: bool = True
) -> tuple[data.Source, data.Preprocessing]:
    """The chosen images, and their way in.

    With `scoring`, `test` holds no image that the run was trained on.
    """
    record, preprocessing = run.config.data, run.config.preprocessing
    if choice.invert is not None:
        preprocessing = dataclasses.replace(preprocessing, invert=choice.invert)
    is_own = record and not run.pretrained and _names_same(choice.dataset, record.dataset)
    if record and is_own:
        check_data_is_there(run.folder, record)
        data_dir = choice.data_dir or record.data_dir
        choice = dataclasses.replace(choice, dataset=record.dataset, data_dir=data_dir)
    source = _load(run, choice, bool(is_own), scoring)

    is_unchanged = record and is_own and source.trained_on.fingerprint == record.fingerprint
    notes = [*(record.notes if record and is_unchanged else ()), *source.notes]
    notes += run.config.family.hints(preprocessing, source.train)
    source = dataclasses.replace(source, notes=tuple(dict.fromkeys(notes)))
    for text in source.notes:
        if scoring or "held out" not in text:
            note(text)
    return source, _way_in(run, preprocessing, source)


def chosen_splits(source: data.Source, split: str | None) -> dict[str, data.Split]:
    """The one that --split names, or all of them."""
    if split is None or split == "all":
        return source.splits
    if split not in source.splits:
        cure = (
            "Leave it out." if "all" in source.splits else f"Choose {' or '.join(source.splits)}."
        )
        raise UserError(f"{source.name} has no --split={split}. {cure}")
    return {split: source.splits[split]}


def _load(run: Run, choice: ImageChoice, is_own: bool, scoring: bool) -> data.Source:
    """Divides the images as training did, and keeps those that it saw out of any scoring."""
    record = run.config.data
    load = functools.partial(
        data.load,
        choice.dataset,
        choice.data_dir,
        seed=run.config.seed,
        download=choice.download,
        unsupervised=record is not None and record.unsupervised,
        like=_like(run, choice, is_own),
        **choice.said,
    )
    validate = record is not None and record.validate
    if record is not None and validate and not is_own:
        validate = False  # Unless these are the run's own images, moved elsewhere.
        with contextlib.suppress(data.DataError):
            validate = load(validate=True).trained_on.fingerprint == record.fingerprint
    seen = run.trained_images if scoring else None
    source = load(validate=validate, seen=seen)
    if scoring and seen is None and record is not None:
        return _without_record(run, record, source, functools.partial(load, validate=validate))
    return source


def _like(run: Run, choice: ImageChoice, is_own: bool) -> data.Reading:
    """How the run's own files were read, which holds for any others."""
    record = run.config.data
    if record is None or run.pretrained:
        return data.Reading(ground=run.config.backdrop)
    if record.reading or is_own:
        return record.like
    # Format 1 did not store it, so it is found again from the files, wherever they are now.
    for place in (record.dataset, choice.dataset) if os.path.isabs(record.dataset) else ():
        with contextlib.suppress(data.DataError):
            own = _as_trained(run, record, place)
            if own.trained_on.fingerprint == record.fingerprint and place == choice.dataset:
                return record.like
            if place == record.dataset:
                return own.reading
    return data.Reading(classes=record.like.classes)


def _as_trained(run: Run, record: DataRecord, place: str | None) -> data.Source:
    like = record.like if record.class_names else record.like.updated(labels="none")
    source = data.load(
        place,
        record.data_dir,
        validate=record.validate,
        seed=run.config.seed,
        unsupervised=record.unsupervised,
        like=like,
    )
    labels = source.reading.labels if record.class_names else None
    return dataclasses.replace(source, reading=source.reading.updated(labels=labels))


def _way_in(run: Run, preprocessing: data.Preprocessing, source: data.Source) -> Inference:
    intake = dataclasses.replace(run.config.intake, invert=preprocessing.invert)
    if (
        source.family is Family.MNIST
    ):  # A margin that changes no code still leaves room to turn the digits.
        intake = dataclasses.replace(intake, pad=preprocessing.pad)
    return Inference(**vars(preprocessing), intake=intake)


def _without_record(
    run: Run, record: DataRecord, source: data.Source, load: functools.partial
) -> data.Source:
    """A run of format 1 does not list its images, so they are looked for where it found them."""
    if source.trained_on.fingerprint == record.fingerprint:
        return load(seen=data.identities(source.trained_on))
    sizes = {run.config.preprocessing.source_size, source.test.stored_size}
    if len(sizes) == 2 and None not in sizes:
        return source
    with contextlib.suppress(data.DataError):
        original = _as_trained(run, record, record.dataset).trained_on
        if original.fingerprint == record.fingerprint:
            return load(seen=data.identities(original))
    classes = record.class_names, source.class_names
    has_other_classes = all(classes) and set(classes[0] or ()).isdisjoint(classes[1] or ())
    if has_other_classes or not os.path.isabs(source.dataset):
        return source
    return dataclasses.replace(
        source,
        why_unscored=f"{run.folder} is too old to list its training images, and they are no longer "
        f"as they were at {record.dataset}, so these may be among them. Put the originals back "
        "there, and give these as --dataset from another folder.",
    )


def check_data_is_there(folder: str, record: DataRecord) -> None:
    if os.path.isabs(record.dataset) and not os.path.exists(record.dataset):
        raise UserError(
            f"{folder} was trained on {record.dataset}, which is gone. "
            "Give its new place, or other images, as --dataset."
        )


def _names_same(given: str | None, recorded: str) -> bool:
    return given is None or recorded in (given, os.path.abspath(os.path.expanduser(given)))
