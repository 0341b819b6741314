"""Forms of the steps for which TFLite has no operation, or a less exact one."""

from collections.abc import Callable

import keras
import tensorflow as tf

from capsules.inputs.intake import resampled
from capsules.layers.ops import read_out, widest
from capsules.layers.tunable import chooses_for
from capsules.tuned.devices import is_for_tflite


def _resizing_matrix(stored: int, wanted: int) -> tf.Tensor:
    """[wanted, stored]. Resizing is linear, so this is what it makes of the identity."""
    with tf.init_scope():
        return tf.image.resize(tf.eye(stored)[..., None], (wanted, stored), antialias=True)[..., 0]


def _resampled_by_products(images: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    rows, columns = map(_resizing_matrix, images.shape[1:3], size)
    planes = tf.einsum("bhwc,ph->bcwp", images, rows)
    return tf.einsum("bcwp,qw->bpqc", planes, columns)


@chooses_for(resampled)
def _resampling_form(images: tf.Tensor, size: tuple[int, int]) -> Callable | None:
    is_known = images.shape[1:].is_fully_defined()
    return _resampled_by_products if is_known and is_for_tflite() else None


@chooses_for(widest)
def _widest_form(x: tf.Tensor) -> Callable | None:
    return (lambda x: tf.cast(x, "float32")) if is_for_tflite() else None


def _read_out_with_bias_last(linear: keras.layers.Dense, masked: tf.Tensor) -> tf.Tensor:
    """TFLite starts a sum at the bias, beside which the faint capsules' terms round to nothing."""
    with_one = tf.pad(masked, [[0, 0], [0, 1]], constant_values=1)
    return with_one @ tf.cast(tf.concat([linear.kernel, linear.bias[None]], axis=0), masked.dtype)


@chooses_for(read_out)
def _read_out_form(linear: keras.layers.Dense, masked: tf.Tensor) -> Callable | None:
    return _read_out_with_bias_last if is_for_tflite() else None
