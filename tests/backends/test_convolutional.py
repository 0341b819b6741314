"""Convolutional vector capsules, against loops and by their properties."""

import keras
import numpy as np
import pytest
import scipy.signal
import scipy.special

import capsules
from tests.backends.helpers import array, close

GRID = np.random.default_rng(0).normal(size=(2, 7, 8, 2, 3)).astype("float32")


def squash(s):
    norm = np.linalg.norm(s, axis=-1, keepdims=True)
    return s * norm / (1 + norm**2)


@pytest.mark.parametrize(
    ("stride", "padding", "margins", "shared"),
    [
        (1, "same", [(1, 1), (1, 1)], False),
        (2, "same", [(1, 1), (0, 1)], False),
        (2, "valid", [(0, 0), (0, 0)], True),
    ],
)
def test_it_matches_loops(stride, padding, margins, shared):
    options = {"strides": stride, "padding": padding, "share_kernel": shared}
    layer = capsules.ConvCaps(4, 5, kernel_size=3, **options)
    outputs = array(layer(GRID))
    assert outputs.shape == layer.compute_output_shape(GRID.shape)
    kernel, bias = layer.get_weights()
    kernel = np.broadcast_to(kernel.reshape(3, 3, 3, -1, 4, 5), (3, 3, 3, 2, 4, 5))
    padded = np.pad(np.float64(GRID), [(0, 0), *margins, (0, 0), (0, 0)])
    assert outputs.shape[1:3] == tuple((side - 3) // stride + 1 for side in padded.shape[1:3])
    for image, row, column in np.ndindex(outputs.shape[:3]):
        window = padded[image, stride * row :, stride * column :][:3, :3]
        votes, logits = np.einsum("yxpa,yxapjd->pjd", window, kernel), np.zeros((2, 4))
        for _ in range(3):
            v = squash(np.einsum("pj,pjd->jd", scipy.special.softmax(logits, 1), votes) + bias)
            logits += np.einsum("pjd,jd->pj", votes, v)
        close(outputs[image, row, column], v, atol=1e-5)


def test_an_output_follows_its_window_and_sees_nothing_else():
    layer = capsules.ConvCaps(kernel_size=3, strides=2, padding="valid")
    outputs = array(layer(GRID))
    close(layer(GRID[:, 2:, 2:]), outputs[:, 1:, 1:], atol=1e-6)
    other = -GRID
    other[0, :3, 2:5] = GRID[0, :3, 2:5]
    is_same = np.abs(array(layer(other)) - outputs).max(axis=(3, 4)) < 1e-6
    assert np.argwhere(is_same).tolist() == [[0, 0, 1]]
    with pytest.raises(ValueError, match="2×8 grid is too small"):
        layer(GRID[:, :2])


def test_one_pass_over_a_feature_map_is_a_squashed_convolution():
    layer, features = (
        capsules.ConvCaps(2, 3, kernel_size=3, padding="valid", routing=1),
        GRID[..., 0],
    )
    outputs = layer(features)[0]
    kernel, bias = layer.get_weights()
    maps = [scipy.signal.correlate(features[0], kernel[..., f], "valid") for f in range(6)]
    close(outputs, squash(np.concatenate(maps, 2).reshape(5, 6, 2, 3) / 2 + bias), atol=1e-6)
    assert np.all(bias == np.float32(0.1))


def test_on_one_cell_it_is_the_dense_layer():
    layer, dense = capsules.ConvCaps(4, 5, kernel_size=1), capsules.LatentCaps(4, 5)
    outputs = layer(GRID[:, :1, :1])
    kernel, bias = layer.get_weights()
    dense.build((None, 2, 3))
    dense.set_weights([kernel.reshape(3, 2, 4, 5).swapaxes(0, 1), bias])
    close(outputs[:, 0, 0], dense(GRID[:, 0, 0]), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
def test_it_stacks_under_the_other_layers_at_any_size(dtype, tmp_path):
    inputs = keras.Input((None, None, 2))
    grid = capsules.ConvCaps(2, 4, kernel_size=3, strides=2, dtype=dtype)(inputs)
    grid = capsules.ConvCaps(3, 4, kernel_size=(3, 1), routing=2, dtype=dtype)(grid)
    routed = capsules.CapsuleBlocks(6, 4, num_blocks=1, return_coupling=True, dtype=dtype)(grid)
    top = capsules.SelfAttentionCaps(3, return_coupling=True, dtype=dtype)
    model = keras.Model(inputs, capsules.SparseMask(1)(top(capsules.SparseMask(1)(routed))))
    model.save(tmp_path / "own.keras")
    loaded = keras.models.load_model(tmp_path / "own.keras")
    for images in (GRID[..., 0], GRID[:, :4, :3, :, 1]):
        expected = array(model(images))
        assert expected.shape == (2, 3, 16) and expected.any()
        close(loaded.predict(images, verbose=0), expected, atol=0.03 * np.abs(expected).max())
