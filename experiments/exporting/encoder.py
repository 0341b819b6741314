"""A run's encoder as a TensorFlow graph, which every export is made from."""

import tensorflow as tf

from capsules.base import Tensors
from capsules.inputs.batches import check_pixels
from capsules.outputs import Role
from experiments.runs.run import Run


def traced_encoder(run: Run, image_shape: tuple[int | None, ...]) -> tf.Module:
    """Its `serve` takes any number of images [N, *image_shape], as they are stored."""
    model, intake = run.model, run.config.intake
    signature = [tf.TensorSpec([None, *image_shape], name="images")]

    @tf.function(input_signature=signature, autograph=False)
    def serve(images: tf.Tensor) -> Tensors:
        check_pixels(images)
        found = model.encoder_outputs(intake(images))
        return {name: found[name] for name in model.names_of(Role.CODE, Role.SCORES)}

    # Holding the variables alone leaves out every tie to Keras and to this package.
    module = tf.Module()
    module.weights = list(serve.get_concrete_function().variables)
    module.serve = module.__call__ = serve
    return module
