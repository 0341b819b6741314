"""Where a layer may hand its heaviest loops to XLA, inside a graph that is not compiled."""

import contextlib
import contextvars
import functools
import importlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from capsules.backend import is_compiling
from capsules.tuned.devices import runs_on_cpu

# A smaller batch makes the loops too short, and a larger one overflows the cache.
_BATCHES = range(32, 257)

_is_allowed = contextvars.ContextVar("is_fusing_allowed", default=False)


@contextlib.contextmanager
def fusing_allowed() -> Iterator[None]:
    """Lets layers choose their fused forms, in a graph that is differentiated at most once.

    It is not for a user's graph: an export must run without XLA, and the fused forms have no
    second gradient.
    """
    token = _is_allowed.set(True)
    try:
        yield
    finally:
        _is_allowed.reset(token)


@functools.cache
def barrier() -> Any:
    """XLA's optimization barrier, or None if TensorFlow has moved it: it is no public name."""
    try:
        return importlib.import_module("tensorflow.compiler.tf2xla.python.xla").optimization_barrier
    except (ImportError, AttributeError):
        return None


@functools.cache
def can_compile() -> bool:
    """Whether XLA works on the default device. tensorflow-tpu has it, but not for the CPU."""
    try:
        with tf.init_scope():
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.ones([]))
    except (tf.errors.OpError, ValueError):
        return False
    return True


def may_fuse(batch: int | None, dtype: str) -> bool:
    """Whether a large enough layer gains by fusing here. It compiles anew for each batch size."""
    return (
        _is_allowed.get()
        and batch is not None
        and batch in _BATCHES
        and dtype == "float32"
        and runs_on_cpu()
        and not is_compiling()
        and not tf.config.functions_run_eagerly()
        and barrier() is not None
        and can_compile()
    )
