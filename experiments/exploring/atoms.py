"""A run's decoder and codes, in a form small enough for the page to draw from them."""

import base64
import math
from typing import Any

import numpy as np

from capsules.base import ImageModel
from experiments.probing.streaming import Outputs

_MOST_OUTPUT_WEIGHTS = 3_200_000
_MOST_NUMBERS = 11_000_000  # A byte each, which leaves the thumbnails a third of the page.


def packed_decoder(model: ImageModel, outputs: Outputs, top: np.ndarray) -> dict[str, Any] | None:
    """None if it is too large. A large image is drawn at every second or third pixel, and so on."""
    decoder = model.dense_decoder
    assert decoder is not None
    *hidden, (kernel, bias) = (layer.get_weights() for layer in decoder.dense_layers)
    places = np.arange(len(bias)).reshape(decoder.image_shape)
    places = places if places.shape[2] == 3 else places[..., :1]
    stride = math.ceil(math.sqrt(len(kernel) * places.size / _MOST_OUTPUT_WEIGHTS))
    places = places[::stride, ::stride]
    layers = [*hidden, (kernel[:, places.ravel()], bias[places.ravel()])]

    latent, mask = outputs["latent"], outputs["mask"]
    if latent.size + sum(kernel.size for kernel, _ in layers) > _MOST_NUMBERS:
        return None
    return {
        "shape": places.shape,
        "range": model.drawn_range,
        "layers": [{"rows": _in_bytes(kernel.T), "bias": _floats(bias)} for kernel, bias in layers],
        "codes": _in_bytes((mask[..., None] * latent).reshape(len(latent), -1)),
        "masks": _floats(mask[np.arange(len(top)), top]),
        "deviations": latent.std(axis=0).tolist(),  # [L, D]
    }


def _in_bytes(rows: np.ndarray) -> dict[str, str]:
    """rows ≈ scales · bytes, with a scale for each row."""
    scales = np.abs(rows).max(axis=1, keepdims=True) / 127 + 1e-30
    whole = np.rint(rows / scales).astype(np.int8)
    return {"bytes": base64.b64encode(whole.tobytes()).decode(), "scales": _floats(scales)}


def _floats(values: np.ndarray) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()
