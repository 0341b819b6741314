"""A trained run, opened for inference."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

import data
from capsules.base import ImageModel
from capsules.pretrained import MODEL_FILE, load_pretrained
from experiments.cli.errors import UserError, note
from experiments.runs import folders
from experiments.runs.checkpoints import Checkpoints, Progress
from experiments.runs.choices import RunChoice
from experiments.runs.config import RunConfig
from experiments.storage import files
from experiments.storage.outputs import Job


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
    def chosen(cls, choice: RunChoice) -> list["Run"]:
        if not choice.pretrained:
            named = choice.run_dir if isinstance(choice.run_dir, list) else [choice.run_dir]
            return [cls.open(folder, choice.step) for folder in named]
        if choice.run_dir is not None or choice.step is not None:
            raise UserError("--pretrained takes the place of --run_dir and --step. Leave them out.")
        path = str(MODEL_FILE.with_suffix(".json"))
        record = files.read_json(path)
        config, progress = RunConfig.from_json(record["config"], path), record["progress"]
        folder = files.join(folders.RUNS_ROOT, "pretrained")  # For its scores and figures.
        seen = np.load(MODEL_FILE.with_suffix(".npy"))
        return [cls(folder, config, load_pretrained(), Progress(**progress), seen, True)]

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


def job_of(
    command: str, runs: Sequence[Run], sources: Sequence[data.Source], **choices: Any
) -> Job:
    """The job of a command on these runs and images, with the flags that also decide its result."""
    named = ["pretrained://" if run.is_pretrained else run.folder for run in runs]
    datasets = [(source.dataset, source.data_dir) for source in sources]
    return Job(command, named, choices | {"dataset": datasets})
