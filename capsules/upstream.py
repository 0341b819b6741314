"""Between our weights and the variables of the authors' TensorFlow 1 code."""

from collections.abc import Mapping

import keras
import numpy as np

from capsules.model import SparseCaps


def upstream_variables(model: SparseCaps) -> dict[str, keras.Variable]:
    """The model's trainable weights by upstream's names. Each flattens in upstream's order,
    apart from the last layer of a colour decoder."""
    layers = {
        "conv1": model.conv,
        "conv_capsule1": model.primary_caps,
        "capsule2": model.latent_caps,
    }
    if model.hparams.remake:
        for number, layer in enumerate(model.decoder.dense_layers, 1):
            layers[f"recons/recons_{number}"] = layer
    variables = {}
    for scope, layer in layers.items():
        variables[f"{scope}/weights"] = layer.kernel
        variables[f"{scope}/biases"] = layer.bias
    return variables


def load_upstream_weights(model: SparseCaps, values: Mapping[str, np.ndarray]) -> None:
    """Fills a built model from arrays in upstream's names and layouts.

    The frequencies and boosts are optional, as they are absent from upstream's dense models.
    """
    last_layer = f"recons/recons_{len(model.hparams.decoder_units) + 1}/"
    for name, variable in upstream_variables(model).items():
        value = np.asarray(values[name])
        if value.size != np.prod(variable.shape):
            raise ValueError(
                f"{name} has the shape {value.shape}, where these settings need {variable.shape}."
            )
        if name.startswith(last_layer):
            # Upstream draws one whole channel after another.
            channels = model.image_shape[2]
            value = value.reshape(*value.shape[:-1], channels, -1).swapaxes(-1, -2)
        variable.assign(value.reshape(variable.shape))

    mask = model.sparse_mask
    state = {"freq_ema/freq_ema": mask.frequency, "boosting_weights/boosting_weights": mask.boost}
    for name, variable in state.items():
        if name in values:
            variable.assign(np.reshape(values[name], variable.shape))
    for counter in (mask.steps, mask.last_boost_step):
        counter.assign(int(values.get("global_step", 0)))
