"""From a set of images to its page, by way of a run that is trained if there is none."""

import dataclasses
import itertools
import shlex
from typing import Any

from data.loading import name_of, place_of
from experiments.cli.errors import UserError
from experiments.exploring import contents
from experiments.families.registry import default_preset
from experiments.runs import folders
from experiments.runs.catalogue import Catalogue, for_loading
from experiments.runs.checkpoints import Checkpoints
from experiments.runs.choices import ImageChoice, RunChoice
from experiments.runs.run import Run, packaged_identity
from experiments.storage import files, outputs
from experiments.training.request import Request
from experiments.training.trainer import trained

_MODE = "views"


def explore(
    which: RunChoice, images: ImageChoice, hparams: dict[str, Any], most: int, output: str
) -> None:
    """`hparams` are for a run that has to be trained."""
    if images.dataset is None and which.run_dir is None:
        raise UserError("Give the images as --dataset, or a run's own with --run_dir.")
    folder = None if which.pretrained else _folder_for(which, images, hparams)
    place = images.dataset and place_of(images.dataset, images.data_dir)
    # The page holds nothing of the user's, so one with newer labels or codes may replace it.
    job = outputs.Job(
        "explore", [folder or packaged_identity(which.pretrained)], {"dataset": place}
    )
    output = outputs.check_file(output, job, [".html"])

    if folder is None or which.step is not None or not _needs_training(folder, place):
        (run,) = Run.chosen(dataclasses.replace(which, run_dir=folder or which.run_dir))
        if others := [name for name in hparams if run.config.hparams.get(name) != hparams[name]]:
            raise UserError(
                f"{run.folder} was not trained with this --{others[0]}. Leave it out, or choose "
                "a new --run_dir."
            )
    else:
        run = _new_run(folder, images, hparams)
    if folder:
        folders.remember_as_latest(folder)  # For `predict`.

    page, shown = contents.page_of(Catalogue.open(run, images), most)
    with outputs.writing(output, job) as draft:
        files.write_text(draft, page)
    print(
        f"Wrote {output} ({files.size(output) / 1e6:.1f} MB), with {len(shown['names']):,} images, "
        f"of which {sum(map(len, shown['duplicates'])):,} have a near-duplicate. "
        "Open it in a browser.\n"
        "Next: label some images there, download labels.csv, and name the rest with\n"
        f"  python -m experiments.predict {_flags_for_predict(folder, which, images)}"
    )


def _flags_for_predict(folder: str | None, which: RunChoice, images: ImageChoice) -> str:
    """The same run and the same reading, with the page's labels."""
    labels = {"labels": "labels.csv", "label_column": None, "file_column": None, "unlabelled": None}
    values = {"run_dir": folder, "pretrained": which.pretrained or None} | vars(images) | labels
    values["download"] = None
    return shlex.join(
        f"--{'' if value else 'no'}{name}" if isinstance(value, bool) else f"--{name}={value}"
        for name, value in values.items()
        if value is not None
    )


def _folder_for(which: RunChoice, images: ImageChoice, hparams: dict[str, Any]) -> str:
    """The given one, or where `train` would put it, unless other images or settings are there."""
    if which.run_dir is not None:
        return files.normalise(str(which.run_dir))
    dataset = str(images.dataset)
    usual = folders.default_folder(
        _MODE, default_preset(_MODE), name_of(dataset, images.data_dir), 0
    )

    def suits(folder: str) -> bool:
        stored = folders.read_config(folder)
        return stored is None or (
            stored.data is not None
            and stored.data.dataset == place_of(dataset, images.data_dir)
            and all(stored.hparams.get(name) == value for name, value in hparams.items())
        )

    others = (f"{usual}-{number}" for number in itertools.count(2))
    return next(filter(suits, itertools.chain([usual], others)))


def _needs_training(folder: str, place: str | None) -> bool:
    """If there is no run, or one such as this command trains, which was cut short."""
    stored, checkpoints = folders.read_config(folder), Checkpoints(folder)
    if stored is None:
        return True
    is_ours = (stored.mode, stored.preset) == (_MODE, default_preset(_MODE))
    if not (is_ours and stored.data and place in (None, stored.data.dataset)):
        return False
    steps = checkpoints.steps()
    return steps[-1] < stored.max_steps if steps else not checkpoints.exist()


def _new_run(folder: str, images: ImageChoice, hparams: dict[str, Any]) -> Run:
    if images.dataset is None and folders.read_config(folder) is None:
        raise UserError(f"There is no run in {folder}. To train one there, give --dataset.")
    return trained(
        Request(mode=_MODE, run_dir=folder, hparams=hparams, **vars(for_loading(images)))
    )
