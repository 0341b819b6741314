"""A run's checkpoints: `.keras` files that hold weights, sparsity state and optimizer."""

import contextlib
import dataclasses
import io
import json
import re
import shutil
import zipfile
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from capsules.base import ImageModel
from capsules.inputs.intake import Intake
from data.errors import reason
from experiments.cli.errors import UserError, note
from experiments.storage import files

KEEP_LAST = 3

_NAME = re.compile(r"step-(\d+)\.keras")
_PROGRESS = "progress.json"
_TRAINED_IMAGES = "trained_images.npy"
DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, ValueError, OSError, tf.errors.OpError)


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a run has come. The step also fixes its position in the data."""

    step: int = 0
    seconds: float = 0.0


class Restored(NamedTuple):
    """What a checkpoint holds besides the model.

    Attributes:
        trained_images: Their `data.identities`. None in format 1, and for an imported model.
    """

    progress: Progress
    trained_images: np.ndarray | None


class Checkpoints:
    def __init__(self, run_folder: str) -> None:
        self.run_folder = run_folder
        self.folder = files.join(run_folder, "checkpoints")
        self.newest_model = files.join(run_folder, "model.keras")

    def path(self, step: int) -> str:
        return files.join(self.folder, f"step-{step:08d}.keras")

    def steps(self) -> list[int]:
        matches = map(_NAME.fullmatch, files.names_in(self.folder))
        return sorted(int(match[1]) for match in matches if match)

    def exist(self) -> bool:
        """Whether anything was saved. A passed-on run may have only `model.keras`."""
        return bool(self.steps()) or files.exists(self.newest_model)

    def _saved(self) -> dict[str, int | None]:
        """Each file's step, newest first. That of `model.keras` is None if it is damaged."""
        steps: dict[str, int | None] = {self.path(step): step for step in self.steps()}
        if files.exists(self.newest_model):
            steps[self.newest_model] = self._step_of_copy()
        return dict(sorted(steps.items(), key=lambda item: -(item[1] or 0)))

    def _step_of_copy(self) -> int | None:
        with contextlib.suppress(*DAMAGE):
            return _progress(self.newest_model).step
        return None

    def protect_copy(self) -> None:
        """Before a save replaces `model.keras`: sees that nothing would be lost with it."""
        try:
            step = _progress(self.newest_model).step
        except KeyError:
            raise UserError(
                f"{self.newest_model} was saved by something other than `train`, so it is left "
                "alone. Move it out of the run."
            ) from None
        except DAMAGE:
            return
        try:
            _progress(self.path(step))
        except DAMAGE:
            with files.writing(self.path(step)) as draft:
                tf.io.gfile.copy(self.newest_model, draft)

    def save(
        self,
        model: ImageModel,
        progress: Progress,
        intake: Intake,
        trained_images: np.ndarray | None = None,
        keep_every: int = 0,
    ) -> None:
        with files.writing(self.path(progress.step)) as draft:
            model.intake = intake  # For whoever loads the file. Our own batches come prepared.
            try:
                model.save(draft)
            finally:
                model.intake = None
            with zipfile.ZipFile(draft, "a") as archive:
                archive.writestr(_PROGRESS, json.dumps(dataclasses.asdict(progress)))
                if trained_images is not None:
                    with archive.open(_TRAINED_IMAGES, "w") as member:
                        np.save(member, trained_images)
            # First, so that a run whose last checkpoint exists has nothing left to write.
            with files.writing(self.newest_model) as copy:
                shutil.copyfile(draft, copy)
        earlier = [step for step in self.steps() if step <= progress.step]
        for step in earlier[:-KEEP_LAST]:
            if not keep_every or step % keep_every:
                files.remove(self.path(step))

    def restore(self, model: ImageModel, step: int | None = None) -> Restored | None:
        """Loads that step, or else the newest whole checkpoint. None if nothing was saved."""
        saved = self._saved()
        paths = [path for path, its_step in saved.items() if step is None or its_step == step]
        if step is not None and not paths:
            kept = sorted({each for each in saved.values() if each is not None})
            raise UserError(
                f"{self.run_folder} has no checkpoint at --step={step}. "
                f"It has: {', '.join(map(str, kept)) or 'none yet'}."
            )
        warnings = []
        for path in paths:
            try:
                restored = _load(path, model)
            except DAMAGE as error:
                warnings.append(f"{path} is damaged ({reason(error)})")
                continue
            for warning in warnings:
                note(f"Warning: {warning}. Using step {restored.progress.step} of {path} instead.")
            return restored
        if warnings:
            cure = "Choose another --step." if step is not None else "No whole one is left."
            raise UserError(f"{warnings[0]}. {cure} Restore it, or train in a new --run_dir.")
        return None


def check_whole(archive: zipfile.ZipFile) -> None:
    """HDF5 has no checksums of its own, and Keras reads past the archive's."""
    if archive.testzip() is not None:
        raise zipfile.BadZipFile("a checksum does not match")


def progress_in(archive: zipfile.ZipFile) -> Progress | None:
    """None in a file that no command saved."""
    has_it = _PROGRESS in archive.namelist()
    return Progress(**json.loads(archive.read(_PROGRESS))) if has_it else None


def trained_images_in(archive: zipfile.ZipFile) -> np.ndarray | None:
    has_them = _TRAINED_IMAGES in archive.namelist()
    return np.load(io.BytesIO(archive.read(_TRAINED_IMAGES))) if has_them else None


def _progress(path: str) -> Progress:
    """Raises one of `DAMAGE` unless the file is a whole checkpoint."""
    with files.local_copy(path) as local, zipfile.ZipFile(local) as archive:
        check_whole(archive)
        if (progress := progress_in(archive)) is None:
            raise KeyError(f"it has no {_PROGRESS}")
        return progress


def _load(path: str, model: ImageModel) -> Restored:
    with files.local_copy(path) as local:
        progress = _progress(local)
        with zipfile.ZipFile(local) as archive:
            trained_images = trained_images_in(archive)
        model.load_weights(local)
    return Restored(progress, trained_images)
