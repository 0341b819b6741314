"""What the conformance suite must say in each backend's own words."""

import importlib

import keras
import numpy as np
from keras import ops

BACKEND = keras.backend.backend()
library = importlib.import_module(BACKEND)
each_backend = ("tensorflow", "jax", "torch")

# What a check inside a step or a loss raises.
Refusal = library.errors.InvalidArgumentError if BACKEND == "tensorflow" else ValueError


def array(x):
    return ops.convert_to_numpy(x) if ops.is_tensor(x) else np.asarray(x)


def close(ours, theirs, rtol=1e-7, **options):
    np.testing.assert_allclose(array(ours), array(theirs), rtol, **options)


def assert_matches(ours, theirs, what, tolerance=1e-4):
    """As a share of the largest value."""
    assert np.shape(array(ours)) == np.shape(theirs), what
    error = np.abs(array(ours) - theirs).max()
    assert error <= tolerance * np.abs(theirs).max(), f"{what} is off by {error}"


def gradient_of_sum(function, x):
    x = ops.convert_to_tensor(x)
    if BACKEND == "jax":
        return library.grad(lambda x: function(x).sum())(x)
    if BACKEND == "torch":
        return library.autograd.grad(function(x.requires_grad_()).sum(), x)[0]
    with library.GradientTape() as tape:
        tape.watch(x)
        value = function(x)
    return tape.gradient(value, x)


def at_once(function, *inputs):
    """JAX would otherwise compile each operation by itself, which takes several times as long."""
    inputs = map(ops.convert_to_tensor, inputs)
    return (library.jit(lambda *x: function(*x)) if BACKEND == "jax" else function)(*inputs)


def compiled(layer, inputs):
    """The layer as its backend traces it. TensorFlow's is not told the size of the batch."""
    if BACKEND != "tensorflow":
        return library.jit(layer) if BACKEND == "jax" else layer
    specs = keras.tree.map_structure(lambda x: library.TensorSpec([None, *x.shape[1:]]), inputs)
    return library.function(layer, autograph=False, input_signature=[specs])
