"""A trained run, opened for inference."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

import data
from capsules.base import ImageModel
from capsules.pretrained import DIGIT_READER, MODEL_FILES, load_pretrained
from experiments.cli.errors import UserError, note
from experiments.runs import folders
from experiments.runs.checkpoints import Checkpoints, Progress
from experiments.runs.choices import RunChoice
from experiments.runs.config import RunConfig
from experiments.runs.logs import Curves, read_scalars
from experiments.storage import files
from experiments.storage.outputs import Job


@dataclasses.dataclass(frozen=True)
class Run:
    """A run at one of its checkpoints, for inference. `pretrained` names a packaged one."""

    folder: str
    config: RunConfig
    model: ImageModel
    progress: Progress
    trained_images: np.ndarray | None
    pretrained: str | None = None

    @classmethod
    def chosen(cls, choice: RunChoice) -> list["Run"]:
        if not choice.pretrained:
            named = choice.run_dir if isinstance(choice.run_dir, list) else [choice.run_dir]
            return [cls.open(folder, choice.step) for folder in named]
        if choice.run_dir is not None or choice.step is not None:
            raise UserError("--pretrained takes the place of --run_dir and --step. Leave them out.")
        return [cls.packaged(_packaged_name(choice.pretrained))]

    @classmethod
    def packaged(cls, name: str) -> "Run":
        if name not in MODEL_FILES:
            raise UserError(f"There is no --pretrained={name}. Choose {' or '.join(MODEL_FILES)}.")
        path = str(MODEL_FILES[name].with_suffix(".json"))
        record = files.read_json(path)
        config, progress = RunConfig.from_json(record["config"], path), record["progress"]
        folder = files.join(folders.RUNS_ROOT, _label(name))  # For its scores and figures.
        seen = np.load(MODEL_FILES[name].with_suffix(".npy"))
        return cls(folder, config, load_pretrained(name), Progress(**progress), seen, name)

    @classmethod
    def open(cls, folder: str | None, step: int | None = None) -> "Run":
        folder = folders.latest() if folder is None else files.normalise(folder)
        config = folders.read_config(folder)
        if config is None:
            raise UserError(f"There is no run in {folder}. Check --run_dir, or train one there.")
        model = config.inference_model()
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

    @property
    def reads_handwriting(self) -> bool:
        """Whether it is the packaged model that has a classifier for photographs of digits."""
        return self.pretrained == DIGIT_READER

    def curves(self) -> Curves:
        """What training logged. A packaged model keeps at most the history of its boosting."""
        if not self.pretrained:
            return read_scalars(self.path("logs"))
        if not (path := MODEL_FILES[self.pretrained].with_suffix(".npz")).exists():
            return {}
        with np.load(path) as stored:
            return {tag: {int(s): value for s, value in stored[tag].tolist()} for tag in stored}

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

    def names_classes_of(self, source: data.Source) -> bool:
        """Whether the model was trained to name these very classes."""
        record, names = self.config.data, list(source.class_names or ())
        are_same = names == record.class_names if record else len(names) == self.model.num_classes
        return self.model.can_classify and are_same


def _packaged_name(pretrained: bool | str) -> str:
    return pretrained if isinstance(pretrained, str) else DIGIT_READER


def _label(name: str) -> str:
    return "pretrained" if name == DIGIT_READER else f"pretrained-{name}"


def packaged_identity(pretrained: bool | str) -> str:
    """What a job calls a packaged model, which is the same in every working folder."""
    return f"{_label(_packaged_name(pretrained))}://"


def job_of(
    command: str, runs: Sequence[Run], sources: Sequence[data.Source], **choices: Any
) -> Job:
    """The job of a command on these runs and images, with the flags that also decide its result."""
    named = [packaged_identity(run.pretrained) if run.pretrained else run.folder for run in runs]
    datasets = [(source.dataset, source.data_dir) for source in sources]
    return Job(command, named, choices | {"dataset": datasets})
