"""Times a step of `fit` under the backend that is set. It needs no TensorFlow.

python -m experiments.speed.backend_step SETTINGS_AS_JSON BATCH_SIZE REPEATS
"""

import importlib
import json
import sys
import time
from typing import Any

import keras
import numpy as np

import capsules

_WARM_UPS = 2
_IMAGE_SHAPE = (40, 40, 1)


def step_seconds(settings: dict[str, Any], batch_size: int, repeats: int) -> float:
    """The median. Keras reads each step's loss for a callback, so the device has finished it."""
    shape = (batch_size * (_WARM_UPS + repeats), *_IMAGE_SHAPE)
    images, ends = np.random.default_rng(0).random(shape, np.float32), []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
    )
    capsules.SparseCaps(**settings).fit(images, batch_size=batch_size, verbose=0, callbacks=[clock])
    return float(np.median(np.diff(ends)[-repeats:]))


if __name__ == "__main__":
    seconds = step_seconds(*map(json.loads, sys.argv[1:]))
    version = importlib.import_module(keras.backend.backend()).__version__
    print(json.dumps({"step_seconds": seconds, "version": version}))
