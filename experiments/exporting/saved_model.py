"""A model's encoder as a TensorFlow SavedModel."""

import tensorflow as tf

from capsules.base import Tensors
from capsules.inputs.batches import check_pixels
from capsules.outputs import Role
from experiments.runs.choices import RunChoice
from experiments.runs.run import Run, job_of
from experiments.storage import files, outputs


def export_encoder(which: RunChoice, output: str | None) -> None:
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
    model, intake = run.model, run.config.intake

    @tf.function(input_signature=[tf.TensorSpec([None] * 4, name="images")], autograph=False)
    def serve(images: tf.Tensor) -> Tensors:
        check_pixels(images)
        found = model.encoder_outputs(intake(images))
        return {name: found[name] for name in model.names_of(Role.CODE, Role.SCORES)}

    # Holding the variables alone leaves out every tie to Keras and to this package.
    module = tf.Module()
    module.weights = list(serve.get_concrete_function().variables)
    module.serve = module.__call__ = serve
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    record = files.join(folder, "assets.extra", "sparsecaps.json")
    files.write_json(record, {"step": run.progress.step, **run.config.preprocessing.to_dict()})
    with files.blame_disk(folder):
        tf.saved_model.save(module, folder, signatures=serve, options=options)
