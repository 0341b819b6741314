"""The few things that `keras.ops` cannot say in the same words under every backend."""

import importlib
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

type Tensor = Any  # Of whichever backend is set.

NAME = keras.backend.backend()
if NAME not in ("tensorflow", "jax", "torch"):
    raise ImportError(f"capsules needs KERAS_BACKEND=tensorflow, jax or torch; got {NAME}.")
_library = importlib.import_module(NAME)

WIDEST_FLOAT = "float64" if NAME == "tensorflow" else "float32"  # Keras narrows it elsewhere.


def to_numpy(x: Any) -> np.ndarray:
    """Any array-like. NumPy alone cannot read a PyTorch tensor with a gradient or on a GPU."""
    return ops.convert_to_numpy(x) if ops.is_tensor(x) else np.asarray(x)


def dtype_of(x: Tensor) -> str:
    return keras.backend.standardize_dtype(x.dtype)


def constant(values: Any, like: Tensor) -> Tensor:
    """Numbers as a tensor of another's type, on its device."""
    return ops.convert_to_tensor(np.asarray(values, np.float64), dtype_of(like))


def gather(x: Tensor, indices: Any) -> Tensor:
    """x[indices], for indices from 0. `ops.take` would first search them for negative ones."""
    indices = ops.convert_to_tensor(indices)
    return _library.gather(x, indices) if NAME == "tensorflow" else x[indices]


def uniform_at(step: Tensor | int, shape: tuple, reach: float, dtype: str) -> Tensor:
    """Draws from ±reach by the step alone. `keras.random` takes no tensor for a seed.

    Each replica takes its own rows of the draw that a single device would make.
    """
    step, (replica, replicas) = ops.cast(step, "int32"), _replica()
    whole = (replicas, *shape)
    if NAME == "tensorflow":
        return _library.random.stateless_uniform(whole, [step, 0], -reach, reach, dtype)[replica]
    if NAME == "jax":
        return _library.random.uniform(_library.random.key(step), shape, dtype, -reach, reach)
    return keras.random.uniform(whole, -reach, reach, dtype, int(step))[replica]


def _replica() -> tuple[Tensor | int, int]:
    """Which share of the batch this is, and of how many. JAX sees the whole batch."""
    if NAME == "tensorflow" and _library.distribute.has_strategy():
        if context := _library.distribute.get_replica_context():
            return context.replica_id_in_sync_group, context.num_replicas_in_sync
    elif NAME == "torch" and _library.distributed.is_initialized():
        return _library.distributed.get_rank(), _library.distributed.get_world_size()
    return 0, 1


def as_graph(function: Callable) -> Callable:
    """Under TensorFlow, traced, so that its operations are fused. Elsewhere as it is."""
    return _library.function(function, autograph=False) if NAME == "tensorflow" else function


def is_compiling() -> bool:
    """Whether TensorFlow is tracing a graph for XLA."""
    return NAME == "tensorflow" and _library.__internal__.get_enclosing_xla_context() is not None


def require(holds: Tensor, message: str) -> None:
    """Stops with this message, unless every element is true."""
    holds = ops.all(holds)

    def check(holds: Any) -> None:
        if not holds:
            raise ValueError(message)

    if NAME == "tensorflow":
        if not is_compiling():  # XLA drops assertions, with a warning for each.
            _library.debugging.Assert(holds, [message])
    elif NAME == "jax" and isinstance(holds, _library.core.Tracer):
        _library.debug.callback(check, holds)
    elif not getattr(holds, "is_meta", False):  # Keras finds shapes with tensors of no values.
        check(holds)


def sum_over_replicas(x: Tensor) -> Tensor:
    """Adds up what each device found in its share of the batch. JAX sees the whole batch."""
    if NAME == "tensorflow" and _library.distribute.has_strategy():
        return _library.distribute.get_replica_context().all_reduce("SUM", x)
    if NAME == "torch" and _library.distributed.is_initialized():
        _library.distributed.all_reduce(x)
    return x
