"""Where the graph that is being traced will run."""

import tensorflow as tf


def runs_on_cpu() -> bool:
    """Whether there is no accelerator for TensorFlow to place operations on."""
    return not any(tf.config.list_logical_devices(kind) for kind in ("GPU", "TPU"))


def is_compiling() -> bool:
    """Whether the graph that is being traced is meant for XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None
