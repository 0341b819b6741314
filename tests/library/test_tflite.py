"""A user's own network of our layers converts to TFLite as any Keras model does."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import capsules
from capsules import em, group
from capsules.layers.ops import read_out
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


def test_faint_capsules_count_beside_a_large_bias():
    linear = keras.layers.Dense(8, kernel_initializer="ones", bias_initializer="ones")
    linear.build((None, 512))
    masked = keras.Input((512,))
    model = keras.Model(masked, keras.layers.Lambda(lambda x: read_out(linear, x), (8,))(masked))
    converted = tf.lite.TFLiteConverter.from_keras_model(model).convert()
    (found,) = run_tflite(converted, np.full((2, 512), 2**-26)).values()
    np.testing.assert_array_equal(found, 1 + 2**-17)


def test_a_loaded_model_converts():
    model = keras.models.load_model(
        sample_files.ROOT / "tests/released_runs/format-1/sparse/model.keras"
    )
    images = np.random.default_rng(0).random((3, *model.image_shape), "float32")
    found = run_tflite(tf.lite.TFLiteConverter.from_keras_model(model).convert(), images)
    for name, value in model(images).items():
        np.testing.assert_allclose(found[name], value, rtol=0, atol=1e-4, err_msg=name)


def test_plain_routing_converts_by_way_of_a_saved_model(tmp_path):
    images = keras.Input(IMAGES.shape[1:])
    primary = capsules.PrimaryCaps(implementation="plain")(images)
    model = keras.Model(images, capsules.LatentCaps(implementation="plain")(primary))
    model.export(tmp_path, verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path), ["serve"])
    (found,) = run_tflite(converter.convert(), IMAGES).values()
    np.testing.assert_allclose(found, model(IMAGES), rtol=0, atol=1e-5)
