"""Arithmetic on the sides of an image.

A side is a whole number, or a tensor in a TensorFlow graph that learns it only when it is called.
A number must stay one, since JAX compiles for known shapes alone.
"""

from typing import Any

from keras import ops

type Side = Any


def cast(side: Side, dtype: str) -> Side:
    return side if isinstance(side, int) else ops.cast(side, dtype)


def where(condition: Any, then: Side, otherwise: Side) -> Side:
    if isinstance(condition, bool):
        return then if condition else otherwise
    return ops.where(condition, then, otherwise)


def larger(first: Side, second: Side) -> Side:
    return where(first > second, first, second)


def rounded_ratio(top: Side, bottom: Side) -> Side:
    """The nearest whole number, and of two the even one."""
    ratio = top / bottom
    return round(ratio) if isinstance(ratio, float) else ops.cast(ops.round(ratio), "int32")
