"""Makes a run of a checkpoint of the authors' code."""

from typing import Any

from experiments.cli.errors import UserError
from experiments.runs import folders
from experiments.runs.checkpoints import Checkpoints, Progress
from experiments.runs.upstream_checkpoint import convert
from experiments.storage import files
from experiments.storage.locks import sole_trainer


def import_run(
    checkpoint: str,
    run_dir: str,
    mode: str | None,
    hparams: dict[str, Any],
    image_size: tuple[int, int] | None,
) -> None:
    folder = files.normalise(run_dir)
    checkpoints = Checkpoints(folder)
    stored = folders.read_config(folder)
    if stored is not None and (stored.data is not None or checkpoints.exist()):
        raise UserError(f"{folder} already holds a run. Choose another --run_dir.")
    config, model = convert(files.normalise(checkpoint), mode, hparams, image_size)
    with sole_trainer(folder):
        folders.write_config(folder, config)
        checkpoints.save(model, Progress(config.max_steps), config.intake)
    folders.remember_as_latest(folder)
    print(
        f"Imported step {config.max_steps} of a {config.mode} model for images of "
        f"{list(model.image_shape)} into {folder}.\nNext: python -m experiments.svm_eval"
    )
