"""A user's own network of our layers converts to TFLite as any Keras model does."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import capsules
from capsules import em, group
from tests import sample_files
from tests.lite import run_tflite

IMAGES = np.float32(sample_files.digits(5)[0][:, 6:22, 6:22, None]) / 255


def sparse(images):
    routed = capsules.LatentCaps(return_coupling=True)(capsules.PrimaryCaps()(images))
    return capsules.Decoder((16, 16, 1))(capsules.SparseMask(32)(routed))


def framed(images):
    views, _ = capsules.Frame()(images)
    return capsules.LatentCaps()(capsules.PrimaryCaps()(views[:, 0]))


def matrices(images):
    primary = em.PrimaryMatrixCaps()(keras.layers.AveragePooling2D(4)(images))
    return em.DenseMatrixCaps()(em.ConvMatrixCaps()(primary))[0]


def groups(images):
    poses, _ = group.GroupCaps(4)(group.SobelCaps()(images))
    features = group.PoseConv(4)([keras.layers.AveragePooling2D(2)(images), poses])
    return group.PoseDecoder(8)([keras.layers.Flatten()(features), poses[:, 4, 4, 0]])


@pytest.mark.parametrize("network", [sparse, framed, matrices, groups])
def test_the_layers_convert_with_no_extra_operations(network):
    keras.utils.set_random_seed(0)
    images = keras.Input(IMAGES.shape[1:])
    model = keras.Model(images, network(images))
    (found,) = run_tflite(
        tf.lite.TFLiteConverter.from_keras_model(model).convert(), IMAGES
    ).values()
    expected = model(IMAGES).numpy()
    assert np.abs(expected[0] - expected[1]).max() > 1e-4
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
