"""A cosine and a sine that lend each other their gradients. Autodiff would compute both again."""

from collections.abc import Callable

import tensorflow as tf

from capsules.layers.ops import cos_and_sin
from capsules.layers.tunable import chooses_for


@tf.custom_gradient
def _sharing(angles: tf.Tensor) -> tuple[tuple[tf.Tensor, tf.Tensor], Callable]:
    cos, sin = tf.cos(angles), tf.sin(angles)
    return (cos, sin), lambda d_cos, d_sin: d_sin * cos - d_cos * sin


@chooses_for(cos_and_sin)
def _form(angles: tf.Tensor) -> Callable:
    return _sharing
