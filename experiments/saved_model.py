"""A model's encoder as a TensorFlow SavedModel."""

import tensorflow as tf

from capsules.base import Tensors
from capsules.batches import check_pixels
from experiments import files
from experiments.runs import Run

_OUTPUTS = ("latent", "mask", "support", "scores", "pose")


def export_encoder(run: Run, folder: str) -> None:
    """Writes to an empty folder."""
    model, intake = run.model, run.config.intake

    @tf.function(input_signature=[tf.TensorSpec([None] * 4, name="images")], autograph=False)
    def serve(images: tf.Tensor) -> Tensors:
        check_pixels(images)
        outputs = model.encoder_outputs(intake(images))
        return {name: outputs[name] for name in _OUTPUTS if name in outputs}

    # Holding the variables alone leaves out every tie to Keras and to this package.
    module = tf.Module()
    module.weights = list(serve.get_concrete_function().variables)
    module.serve = module.__call__ = serve
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    record = files.join(folder, "assets.extra", "sparsecaps.json")
    files.write_json(record, {"step": run.progress.step, **run.config.preprocessing.to_dict()})
    with files.blame_disk(folder):
        tf.saved_model.save(module, folder, signatures=serve, options=options)
