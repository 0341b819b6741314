"""Loops over small slices of large tensors, compiled by XLA for a CPU.

What a turn of the loop computes stays in one core's cache. The tensors are first cut into
shards, which the cores take as they come free.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from capsules.tuned.xla import barrier

# Fixed, so that the order of a sweep's sum does not depend on the number of cores.
SHARDS = 8

Shards = list[tf.Tensor]
Visit = Callable[..., tuple[tf.Tensor, list[tf.Tensor]]]


def stored(x: tf.Tensor) -> tf.Tensor:
    """Makes XLA compute x once and keep it, instead of again inside each loop that reads it."""
    return barrier()(x)[0]


def add(terms: Iterable[tf.Tensor]) -> tf.Tensor:
    """A sum written out term by term, which XLA compiles to one loop."""
    return functools.reduce(tf.add, terms)


def shard(x: tf.Tensor, size: int) -> Shards:
    """Cuts the first axis into shards, each [slices, size, …]."""
    return tf.split(tf.reshape(x, [-1, size, *x.shape[1:]]), SHARDS)


def join(shards: Shards) -> tf.Tensor:
    """Undoes `shard`."""
    return tf.reshape(tf.concat(shards, axis=0), [-1, *shards[0].shape[2:]])


@tf.function(jit_compile=True, autograph=False)
def _sweep_shard(visit: Visit, tensors: list[tf.Tensor], shared: tuple) -> tuple[tf.Tensor, list]:
    count = tensors[0].shape[0]

    def turn(k: tf.Tensor, total: tf.Tensor, arrays: list) -> tuple:
        # A loop that indexed the whole tensor by k would not be vectorized.
        term, results = visit([stored(x[k]) for x in tensors], *shared)
        return k + 1, total + term, [a.write(k, x) for a, x in zip(arrays, results, strict=True)]

    # Only for the shapes: nothing reads these values, so they are never computed.
    term, results = visit([x[0] for x in tensors], *shared)
    arrays = [tf.TensorArray(x.dtype, count, element_shape=x.shape) for x in results]
    _, total, arrays = tf.while_loop(
        lambda k, *_: k < count, turn, (0, tf.zeros_like(term), arrays), maximum_iterations=count
    )
    return total, [array.stack() for array in arrays]


def sweep(visit: Visit, sharded: list[Shards], *shared: Any) -> tuple[tf.Tensor, list[Shards]]:
    """Calls `visit(slices, *shared)` with each slice of the sharded tensors.

    A visit returns a term and a list of slices. This returns the sum of the terms, and each
    of those slices as a sharded tensor.
    """
    outputs = [_sweep_shard(visit, list(tensors), shared) for tensors in zip(*sharded, strict=True)]
    totals, results = zip(*outputs, strict=True)
    return tf.add_n(totals), [list(shards) for shards in zip(*results, strict=True)]
