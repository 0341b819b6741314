"""A model's encoder as a TensorFlow SavedModel."""

import tensorflow as tf

from experiments.exporting.encoder import traced_encoder
from experiments.runs.choices import RunChoice
from experiments.runs.run import Run, job_of
from experiments.storage import files, outputs


def export_saved_model(which: RunChoice, output: str | None) -> None:
    (run,) = Run.chosen(which)
    path = files.normalise(output or run.path("saved_model"))
    job = job_of("export", [run], [], step=which.step)
    with outputs.Folder(path, job, has_pictures=False).checked().filling() as folder:
        _save(run, folder)
    print(
        f"Wrote the encoder of step {run.progress.step} to {path}. "
        "It takes float32 [N, H, W, C] in [0, 1], of any size."
    )


def _save(run: Run, folder: str) -> None:
    """Writes to an empty folder."""
    module = traced_encoder(run, (None, None, None))
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    record = files.join(folder, "assets.extra", "sparsecaps.json")
    files.write_json(record, {"step": run.progress.step, **run.config.preprocessing.to_dict()})
    with files.blame_disk(folder):
        tf.saved_model.save(module, folder, signatures=module.serve, options=options)
