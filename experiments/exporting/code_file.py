"""The file of codes that `encode` writes: NumPy's .npz, or a table."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import data
from capsules.outputs import Role
from data.naming import texts_of
from data.split import NO_LABEL
from experiments.cli.errors import UserError
from experiments.probing import streaming
from experiments.runs.choices import ImageChoice, RunChoice
from experiments.runs.images import chosen_splits, open_images
from experiments.runs.run import Run, job_of
from experiments.storage import files, outputs

_FORMATS = (".npz", ".csv", ".tsv")

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def encode_images(
    which: RunChoice, images: ImageChoice, split: str | None, couplings: bool, output: str
) -> None:
    (run,) = Run.chosen(which)
    source, preprocessing = open_images(run, images, scoring=False)
    splits = chosen_splits(source, split)
    if couplings and "coupling" not in run.model.activation_names:
        raise UserError(f"--mode={run.config.mode} has no couplings. Leave --couplings out.")
    choices = images.treatment | {"step": which.step, "split": split, "couplings": couplings}
    job = job_of("encode", [run], [source], **choices)
    output = outputs.check_file(output, job, _FORMATS)

    splits = {name: preprocessing.apply(each) for name, each in splits.items()}
    shape = _write_codes(output, job, run, splits, source.class_names, couplings)
    print(
        f"Wrote codes {list(shape)} for {source.name} to {output}, from step {run.progress.step}."
    )


def _write_codes(
    path: str,
    job: outputs.Job,
    run: Run,
    splits: Mapping[str, data.Split],
    class_names: Sequence[str] | None,
    couplings: bool,
) -> tuple[int, ...]:
    """Encodes the splits one after another, and returns the shape of `latent`."""
    # Files are in order of path, in which test/ comes before train/.
    ordered = sorted(splits.items(), key=lambda item: (item[1].names or [""])[0])
    total = sum(len(split) for split in splits.values())
    names = [*run.model.names_of(Role.CODE), *["coupling"] * couplings]

    with outputs.writing(path, job) as draft:
        folder = os.path.dirname(draft)
        arrays: dict[str, np.ndarray] = {}
        start = 0

        def rows_on_disk(name: str, shape: tuple) -> np.ndarray:
            """The current split's part of an array that need not fit in memory."""
            if name not in arrays:
                whole = (total, *shape[1:])
                # A mapped file that outgrows its disk kills the process without a message.
                if (needed := 2 * 4 * np.prod(whole, dtype=float)) > shutil.disk_usage(folder).free:
                    raise UserError(
                        f"Writing {name} needs {needed / 2**30:.1f} GB of free disk. "
                        "Encode fewer images, or choose another --output."
                    )
                arrays[name] = np.memmap(
                    os.path.join(folder, f".{name}"), "float32", "w+", shape=whole
                )
            return arrays[name][start : start + shape[0]]

        for _, split in ordered:
            streaming.encode(run.model, split, names, rows_on_disk)
            start += len(split)

        arrays["split"] = np.concatenate([np.full(len(split), name) for name, split in ordered])
        if class_names and any(split.labels is not None for _, split in ordered):
            arrays["class_names"] = np.array(class_names)
            arrays["labels"] = np.concatenate(
                [np.full(len(s), NO_LABEL) if s.labels is None else s.labels for _, s in ordered]
            )
        if all(split.names for _, split in ordered):
            arrays["filenames"] = np.array([name for _, s in ordered for name in s.names or ()])
        if delimiter := _DELIMITERS.get(Path(path).suffix.lower()):
            files.write_csv(draft, _table(arrays, names), delimiter)
        else:
            with open(draft, "wb") as file:  # Given a name, NumPy would add ".npz" to it.
                np.savez(file, allow_pickle=False, step=run.progress.step, **arrays)
        shape = arrays["latent"].shape
        arrays.clear()
    return shape


def _table(arrays: Mapping[str, np.ndarray], numeric: Sequence[str]) -> Iterator[list[Any]]:
    """A header, and then a row for each image: what it is, and each number of its arrays."""
    texts = {"filename": arrays["filenames"]} if "filenames" in arrays else {}
    texts["split"] = arrays["split"]
    if "labels" in arrays:
        objects = arrays["labels"].reshape(len(arrays["labels"]), -1).T
        for number, labels in enumerate(objects, 1):
            heading = "label" if len(objects) == 1 else f"label_{number}"
            texts[heading] = texts_of(labels, list(arrays["class_names"]))
    numbers = (
        "_".join([name, *map(str, index)])
        for name in numeric
        for index in np.ndindex(arrays[name].shape[1:])
    )
    yield [*texts, *numbers]
    for row in range(len(arrays["split"])):
        yield [
            *(str(column[row]) for column in texts.values()),
            *(value for name in numeric for value in arrays[name][row].ravel()),
        ]
