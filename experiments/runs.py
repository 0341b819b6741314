"""Run folders: finding them, and opening the model and the data that they record."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import data
from capsules.base import ImageModel
from capsules.pretrained import MODEL_FILE, load_pretrained
from experiments import files, run_input
from experiments.checkpoints import Checkpoints, Progress
from experiments.command import Flags, note
from experiments.config import RunConfig
from experiments.errors import UserError
from experiments.locks import LOCK_NAME
from experiments.outputs import Job

RUNS_ROOT = "runs"
CONFIG_NAME = "config.json"

# Names the run that was trained last from this working folder, wherever it lies.
_LATEST = Path(RUNS_ROOT, ".latest")
_CLUTTER = (LOCK_NAME, files.OUTPUT_MARKER, ".DS_Store", "Thumbs.db")


def default_folder(mode: str, preset: str, source: data.Source, seed: int) -> str:
    return files.join(RUNS_ROOT, f"{mode}-{preset}-{source.name}-seed{seed}")


def read_config(folder: str) -> RunConfig | None:
    """The run's settings; None where a new run may start; an error for anything else."""
    path = files.join(folder, CONFIG_NAME)
    try:
        if files.gfile.exists(folder) and not files.gfile.isdir(folder):
            raise UserError(f"{folder} is a file, not a run folder. Choose another --run_dir.")
        names = files.names_in(folder)
    except files.FILE_ERRORS as error:
        raise UserError(f"Cannot open {folder} ({files.brief(error)}). Check --run_dir.") from error
    if CONFIG_NAME in names:
        return RunConfig.from_json(files.read_json(path), path)
    if any(name not in _CLUTTER and not name.startswith(files.PARTIAL_PREFIX) for name in names):
        raise UserError(
            f"{folder} holds other files and is not a run (it has no {CONFIG_NAME}), so it is "
            "left alone. Choose another --run_dir."
        )
    return None


def write_config(folder: str, config: RunConfig) -> None:
    files.claim_folder(folder)
    files.write_json(files.join(folder, CONFIG_NAME), config.to_json())


def remember_as_latest(folder: str) -> None:
    with contextlib.suppress(UserError):  # A working folder may well be read-only.
        files.write_text(
            str(_LATEST), os.path.abspath(folder) if files.is_local(folder) else folder
        )


def _latest() -> str:
    if _LATEST.is_file():
        folder = _LATEST.read_text(encoding="utf-8")
        if files.gfile.exists(files.join(folder, CONFIG_NAME)):
            return folder.removeprefix(os.getcwd() + os.sep)
    found = list(Path(RUNS_ROOT).glob(f"*/{CONFIG_NAME}"))
    if not found:
        raise UserError(
            f"There is no run under {RUNS_ROOT}/ yet. Train one with "
            "`python -m experiments.train --preset=tiny`, or pass --run_dir."
        )
    # Only training writes this file. Scoring touches the folder.
    return str(max(found, key=lambda path: path.stat().st_mtime).parent)


@dataclasses.dataclass(frozen=True)
class Run:
    """A run at one of its checkpoints, for inference."""

    folder: str
    config: RunConfig
    model: ImageModel
    progress: Progress
    trained_images: np.ndarray | None
    is_pretrained: bool = False

    @classmethod
    def from_flags(cls, flags: Flags) -> list["Run"]:
        """The runs that `Command.run_flags` name."""
        if not flags.pretrained:
            folders = flags.run_dir if isinstance(flags.run_dir, list) else [flags.run_dir]
            return [cls.open(folder, flags.step) for folder in folders]
        if flags.run_dir is not None or flags.step is not None:
            raise UserError("--pretrained takes the place of --run_dir and --step. Leave them out.")
        path = str(MODEL_FILE.with_suffix(".json"))
        record = files.read_json(path)
        config, progress = RunConfig.from_json(record["config"], path), record["progress"]
        folder = files.join(RUNS_ROOT, "pretrained")  # For its scores and figures.
        seen = np.load(MODEL_FILE.with_suffix(".npy"))
        return [cls(folder, config, load_pretrained(), Progress(**progress), seen, True)]

    @classmethod
    def open(cls, folder: str | None, step: int | None = None) -> "Run":
        folder = _latest() if folder is None else files.normalise(folder)
        config = read_config(folder)
        if config is None:
            raise UserError(f"There is no run in {folder}. Check --run_dir, or train one there.")
        # Half precision is for training. Codes are always computed in full.
        model = dataclasses.replace(config, precision="float32").untrained_model()
        restored = Checkpoints(folder).restore(model, step)
        if restored is None:
            raise UserError(
                f"{folder} has no checkpoint yet; its first comes at step "
                f"{min(config.save_step, config.max_steps)}. Wait for it, or train it again."
            )
        run, progress = cls(folder, config, model, *restored), restored.progress
        unfinished = f" of {config.max_steps}" if progress.step < config.max_steps else ""
        note(f"Using {folder} ({config.mode}) at step {progress.step}{unfinished}.")
        return run

    def path(self, *parts: str) -> str:
        return files.join(self.folder, *parts)

    def provenance(self) -> dict[str, Any]:
        """What every measured row says of its run."""
        config = self.config
        return {
            "run": self.folder,
            "mode": config.mode,
            "preset": config.preset,
            "seed": config.seed,
            "step": self.progress.step,
            "training_seconds": round(self.progress.seconds),
            "trained_on": config.data.description if config.data else "unknown (imported)",
            "run_settings": json.loads(json.dumps(config.settings)),  # As it reads back.
        }

    def load_data(
        self, flags: Flags | None = None, scoring: bool = True
    ) -> tuple[data.Source, data.Preprocessing]:
        return run_input.open_images(self, flags, scoring)


def job_of(
    command: str, runs: Sequence[Run], sources: Sequence[data.Source], flags: Flags, *names: str
) -> Job:
    """The job of a command on these runs and images, and the flags that also decide its result."""
    folders = ["pretrained://" if run.is_pretrained else run.folder for run in runs]
    choices = {name: flags[name].value for name in ("invert", *names) if name in flags}
    choices["dataset"] = [(source.dataset, source.data_dir) for source in sources]
    return Job(command, folders, choices)
