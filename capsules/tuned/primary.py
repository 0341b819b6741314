"""Chooses the form of `PrimaryCaps`'s convolution, alone or merged with the one before it."""

import inspect
import math
from collections.abc import Callable

import keras
import tensorflow as tf

from capsules.layers.primary import PrimaryCaps, primary_capsules
from capsules.layers.tunable import chooses_for
from capsules.tuned.devices import is_for_tflite, runs_on_cpu
from capsules.tuned.frequency import (
    Axis,
    break_even_batch,
    convolve_phases,
    frequency_conv2d,
    is_worth_fusing,
)
from capsules.tuned.patches import convolve_into_phases, suits_patches


@chooses_for(PrimaryCaps.convolve)
def _convolution_form(layer: PrimaryCaps, inputs: tf.Tensor) -> Callable | None:
    least = _least_frequency_batch(layer, inputs.shape)
    if inputs.shape[0] is None and 0 < least < math.inf:
        return lambda layer, inputs: tf.cond(
            tf.shape(inputs)[0] >= math.ceil(least),
            lambda: _by_frequency(layer, inputs),
            lambda: inspect.unwrap(PrimaryCaps.convolve)(layer, inputs),
        )
    return _by_frequency if (inputs.shape[0] or 0) >= least else None


@chooses_for(primary_capsules)
def _merged_form(conv: keras.Layer, layer: keras.Layer, images: tf.Tensor) -> Callable | None:
    # A subclass may do more in its `call`, which the merged form would skip.
    is_usual = type(layer) is PrimaryCaps and layer.built and layer.padding == "valid"
    if is_usual and suits_patches(conv) and _fuses(layer, conv.compute_output_shape(images.shape)):
        return _merged
    return None


def _by_frequency(layer: PrimaryCaps, inputs: tf.Tensor) -> tf.Tensor:
    rows, columns = _axes(layer, inputs.shape)
    extra = [0, rows.size - inputs.shape[1], columns.size - inputs.shape[2], 0]
    margins = [[total // 2, total - total // 2] for total in extra]
    padded = tf.pad(inputs, margins) if any(extra) else inputs
    kernel = tf.convert_to_tensor(layer.kernel)
    return frequency_conv2d(padded, kernel, layer.strides, _fuses(layer, inputs.shape))


def _merged(conv: keras.Layer, layer: PrimaryCaps, images: tf.Tensor) -> tf.Tensor:
    """Both convolutions, with no transpose between the two."""
    rows, columns = _axes(layer, conv.compute_output_shape(images.shape))
    phases = convolve_into_phases(conv, images, rows, columns)
    kernel = tf.convert_to_tensor(layer.kernel)
    return layer.capsules_of(convolve_phases(phases, kernel, rows, columns, fused=True))


def _axes(layer: PrimaryCaps, input_shape: tuple) -> tuple[Axis, Axis]:
    """Both spatial axes, as they are after any padding."""
    rows, columns = (
        Axis(max(size, (outputs - 1) * stride + kernel), kernel, stride)
        for size, outputs, kernel, stride in zip(
            input_shape[1:3], layer.grid(input_shape), layer.kernel_size, layer.strides, strict=True
        )
    )
    return rows, columns


def _least_frequency_batch(layer: PrimaryCaps, input_shape: tuple) -> float:
    """The batch size from which the convolution takes the frequency form, or infinity."""
    if is_for_tflite():  # It would store the transformed kernel, which is many times larger.
        return math.inf
    if layer.implementation != "auto":
        return math.inf if layer.implementation == "plain" else 0
    # Half precision has too few digits for the sums of a Fourier transform.
    if tf.as_dtype(layer.compute_dtype).size < 4 or not runs_on_cpu():
        return math.inf
    return break_even_batch(*_axes(layer, input_shape), *layer.kernel.shape[2:])


def _fuses(layer: PrimaryCaps, input_shape: tuple) -> bool:
    batch, (rows, columns) = input_shape[0], _axes(layer, input_shape)
    channels, filters = layer.kernel.shape[2:]
    is_large = is_worth_fusing(batch, rows, columns, channels, filters, layer.compute_dtype)
    return is_large and batch >= _least_frequency_batch(layer, input_shape)
