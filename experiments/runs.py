"""Run folders: finding them, and opening the model and the data that they record."""

import contextlib
import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import data
from capsules.base import ImageModel
from capsules.pretrained import MODEL_FILE, load_pretrained
from experiments import files
from experiments.checkpoints import Checkpoints, Progress
from experiments.command import Flags, note
from experiments.config import DataRecord, RunConfig
from experiments.errors import UserError
from experiments.locks import LOCK_NAME

RUNS_ROOT = "runs"
CONFIG_NAME = "config.json"

# Names the run that was trained last from this working folder, wherever it lies.
_LATEST = Path(RUNS_ROOT, ".latest")
_LARGEST_FRAMED_SIDE = 256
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
    return str(max((path.parent for path in found), key=lambda run: run.stat().st_mtime))


@dataclasses.dataclass(frozen=True)
class Run:
    """A run at one of its checkpoints, for inference."""

    folder: str
    config: RunConfig
    model: ImageModel
    progress: Progress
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
        return [cls(folder, config, load_pretrained(), Progress(**progress), is_pretrained=True)]

    @classmethod
    def open(cls, folder: str | None, step: int | None = None) -> "Run":
        folder = _latest() if folder is None else files.normalise(folder)
        config = read_config(folder)
        if config is None:
            raise UserError(f"There is no run in {folder}. Check --run_dir, or train one there.")
        # Half precision is for training. Codes are always computed in full.
        model = dataclasses.replace(config, precision="float32").untrained_model()
        progress = Checkpoints(folder).restore(model, step)
        if progress is None:
            raise UserError(
                f"{folder} has no checkpoint yet; its first comes at step "
                f"{min(config.save_step, config.max_steps)}. Wait for it, or train it again."
            )
        run = cls(folder, config, model, progress)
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
        }

    def load_data(
        self, flags: Flags | None = None, quiet: bool = False
    ) -> tuple[data.Source, data.Preprocessing]:
        """The images that the data flags name, or else the run's own, and their way in.

        `quiet` keeps back the notes on hold-outs, for a command that makes no use of them.
        """
        record = None if self.is_pretrained else self.config.data
        preprocessing = self.config.preprocessing
        dataset, data_dir, download, validate = None, None, False, False
        if flags is not None:
            dataset, data_dir, download = flags.dataset, flags.data_dir, flags.download
            if flags.invert is not None:
                preprocessing = dataclasses.replace(preprocessing, invert=flags.invert)
        is_own = record is not None and _names_same(dataset, record.dataset)
        if record is not None and is_own:
            dataset, validate = record.dataset, record.validate
            data_dir = data_dir or record.data_dir
            check_data_is_there(self.folder, record)
        load = functools.partial(
            data.load, dataset, data_dir, seed=self.config.seed, download=download
        )
        if record is not None and record.validate and not is_own:
            # The run's own images, moved elsewhere, keep their validation split.
            with contextlib.suppress(data.DataError):
                validate = load(validate=True).train.fingerprint == record.fingerprint
        source = load(validate=validate)
        notes = list(source.notes)
        if not self.config.is_framed:
            notes += preprocessing.hints(source.train)
        elif not (is_own or source.is_mnist):
            preprocessing = _at_own_size(source, preprocessing)
            self.model.image_shape = preprocessing.input_shape  # The size that it draws at.
        if record is not None and is_own:
            if source.train.fingerprint == record.fingerprint:
                notes = [*record.notes, *notes]
            else:
                notes.append(
                    f"Warning: {dataset} has changed since training, so test images may be "
                    "among those that the model was trained on."
                )
        source = dataclasses.replace(source, notes=tuple(dict.fromkeys(notes)))
        for text in source.notes:
            if not (quiet and "held out" in text):
                note(text)
        return source, preprocessing


def _at_own_size(source: data.Source, trained: data.Preprocessing) -> data.Preprocessing:
    """A framed model takes any size, and finds the ground at the border, which padding hides."""
    height, width, _ = source.train.image_shape
    shrink = max(1, height / _LARGEST_FRAMED_SIDE, width / _LARGEST_FRAMED_SIDE)
    size = max(1, round(height / shrink)), max(1, round(width / shrink))
    return data.Preprocessing(size, trained.channels, invert=trained.invert)


def check_data_is_there(folder: str, record: DataRecord) -> None:
    if os.path.isabs(record.dataset) and not os.path.exists(record.dataset):
        raise UserError(
            f"{folder} was trained on {record.dataset}, which is gone. "
            "Give its new place, or other images, as --dataset."
        )


def _names_same(given: str | None, recorded: str) -> bool:
    return given is None or recorded in (given, os.path.abspath(os.path.expanduser(given)))
