"""A run's checkpoints: `.keras` files that hold weights, sparsity state and optimizer."""

import dataclasses
import json
import re
import shutil
import zipfile

import keras

from experiments import files
from experiments.command import note
from experiments.errors import UserError, brief

KEEP_LAST = 3

_NAME = re.compile(r"step-(\d+)\.keras")
_PROGRESS = "progress.json"


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a run has come. The step also fixes its position in the data."""

    step: int = 0
    seconds: float = 0.0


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

    def paths(self) -> list[str]:
        """Newest first, and then `model.keras`, which is all that a passed-on run may have."""
        copy = [self.newest_model] if files.gfile.exists(self.newest_model) else []
        return [*map(self.path, reversed(self.steps())), *copy]

    def save(self, model: keras.Model, progress: Progress, keep_every: int = 0) -> None:
        with files.writing(self.path(progress.step)) as draft:
            model.save(draft)
            with zipfile.ZipFile(draft, "a") as archive:
                archive.writestr(_PROGRESS, json.dumps(dataclasses.asdict(progress)))
            # First, so that a run whose last checkpoint exists has nothing left to write.
            with files.writing(self.newest_model) as copy:
                shutil.copyfile(draft, copy)
        earlier = [step for step in self.steps() if step <= progress.step]
        for step in earlier[:-KEEP_LAST]:
            if not keep_every or step % keep_every:
                files.remove(self.path(step))

    def restore(self, model: keras.Model, step: int | None = None) -> Progress | None:
        """Loads that step, or else the newest whole checkpoint. None if nothing was saved."""
        steps = self.steps()
        if step is not None and step not in steps:
            kept = ", ".join(map(str, steps)) or "none yet"
            raise UserError(
                f"{self.run_folder} has no checkpoint at --step={step}. It has: {kept}."
            )
        warnings = []
        for path in self.paths() if step is None else [self.path(step)]:
            try:
                progress = _load(path, model)
            except (
                zipfile.BadZipFile,
                EOFError,
                KeyError,
                ValueError,
                *files.FILE_ERRORS,
            ) as error:
                warnings.append(f"{path} is damaged ({brief(error)})")
                continue
            for warning in warnings:
                note(f"Warning: {warning}. Using step {progress.step} instead.")
            return progress
        if warnings:
            cure = "Choose another --step." if step is not None else "No whole one is left."
            raise UserError(f"{warnings[0]}. {cure} Restore it, or train in a new --run_dir.")
        return None


def _load(path: str, model: keras.Model) -> Progress:
    with files.local_copy(path) as local:
        with zipfile.ZipFile(local) as archive:
            # HDF5 has no checksums of its own, and Keras reads past the archive's.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum does not match")
            progress = Progress(**json.loads(archive.read(_PROGRESS)))
        model.load_weights(local)
    return progress
