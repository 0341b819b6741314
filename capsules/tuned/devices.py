"""Where the graph that is being traced will run."""

import contextlib
import contextvars
import inspect
from collections.abc import Iterator

import tensorflow as tf

_LITE_CONVERTERS = ("tensorflow.lite.", "keras.src.export.litert")

_is_for_tflite = contextvars.ContextVar("is_for_tflite", default=False)


def runs_on_cpu() -> bool:
    """Whether there is no accelerator for TensorFlow to place operations on."""
    return not any(tf.config.list_logical_devices(kind) for kind in ("GPU", "TPU"))


@contextlib.contextmanager
def tracing_for_tflite() -> Iterator[None]:
    """For a graph that is traced first, and handed to the converter afterwards."""
    token = _is_for_tflite.set(True)
    try:
        yield
    finally:
        _is_for_tflite.reset(token)


def is_for_tflite() -> bool:
    """Whether TFLite's converter is tracing. It tells a layer nothing, so this asks who called."""
    frame = None if tf.executing_eagerly() else inspect.currentframe()
    while frame and not frame.f_globals.get("__name__", "").startswith(_LITE_CONVERTERS):
        frame = frame.f_back
    return frame is not None or _is_for_tflite.get()
