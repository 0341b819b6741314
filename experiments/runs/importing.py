"""Makes a run of a checkpoint of the authors' code, or of a model that was trained in Python."""

from typing import Any

from experiments.cli.errors import UserError
from experiments.runs import folders, keras_file, upstream_checkpoint
from experiments.runs.checkpoints import Checkpoints, Progress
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
    path, trained_images = files.normalise(checkpoint), None
    if not path.endswith(".keras"):
        config, model = upstream_checkpoint.convert(path, mode, hparams, image_size)
    elif mode or hparams or image_size:
        raise UserError(
            "A .keras file knows its own settings. "
            "Leave out --mode, --hparams_override and --image_size."
        )
    else:
        config, model, trained_images = keras_file.convert(path)
    with sole_trainer(folder):
        folders.write_config(folder, config)
        checkpoints.save(model, Progress(config.max_steps), config.intake, trained_images)
    folders.remember_as_latest(folder)
    print(
        f"Imported step {config.max_steps} of a model ({config.mode}) for images of "
        f"{list(model.image_shape)} into {folder}.\nNext: python -m experiments.svm_eval"
    )
