"""Upstream's starting weights."""

import keras

type Initializer = str | dict | keras.initializers.Initializer | None


def kernel(given: Initializer = None, stddev: float = 0.1) -> keras.initializers.Initializer:
    """The given initializer, or a normal truncated at two standard deviations."""
    return keras.initializers.get(given or keras.initializers.TruncatedNormal(stddev=stddev))


def bias(given: Initializer = None) -> keras.initializers.Initializer:
    """The given initializer, or the constant 0.1."""
    return keras.initializers.get(given or keras.initializers.Constant(0.1))
