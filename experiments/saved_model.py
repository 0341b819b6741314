"""A model's encoder as a TensorFlow SavedModel."""

import tensorflow as tf

from capsules.base import Tensors
from experiments import files
from experiments.errors import UserError
from experiments.runs import Run

_OUTPUTS = ("latent", "mask", "support", "scores", "pose")


def export_encoder(run: Run, folder: str) -> None:
    """Writes to a new folder, or over an earlier export."""
    model = run.model
    is_free = not files.gfile.exists(folder) or (
        files.gfile.isdir(folder) and not files.names_in(folder)
    )
    record = files.join(folder, "assets.extra", "sparsecaps.json")
    if not is_free and not files.gfile.exists(record):
        raise UserError(
            f"{folder} exists and is no earlier export, so it is left alone. "
            "Choose another --output."
        )

    signature = [tf.TensorSpec([None, *model.image_shape], name="images")]

    @tf.function(input_signature=signature, autograph=False)
    def serve(images: tf.Tensor) -> Tensors:
        outputs = model.encoder_outputs(images)
        return {name: outputs[name] for name in _OUTPUTS if name in outputs}

    # Holding the variables alone leaves out every tie to Keras and to this package.
    module = tf.Module()
    module.weights = list(serve.get_concrete_function().variables)
    module.serve = module.__call__ = serve
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    files.write_json(record, {"step": run.progress.step, **run.config.preprocessing.to_dict()})
    with files.blame_disk(folder):
        tf.saved_model.save(module, folder, signatures=serve, options=options)
