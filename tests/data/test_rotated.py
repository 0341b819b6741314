"""Rotated digits."""

import numpy as np
import pytest

import data


@pytest.fixture(scope="module")
def digits():
    return data.load("mnist_sample").test


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float16", 1e-3)])
def test_a_ramp_turns_anticlockwise_about_the_middle(dtype, tolerance):
    """Bilinear sampling is exact on a plane."""
    down, right = np.mgrid[-5:6, -6.5:7]
    ramp, angles = (0.5 + 0.05 * right).astype(dtype), np.array([17, 135, -80.5])
    turned = data.rotate(np.tile(ramp[..., None], (3, 1, 1, 2)), angles)
    is_inside = np.hypot(down, right) <= 5
    for ours, angle in zip(turned, np.radians(angles), strict=True):
        expected = 0.5 + 0.05 * (right * np.cos(angle) - down * np.sin(angle))
        np.testing.assert_allclose(ours[is_inside, 1], expected[is_inside], atol=tolerance)
    assert not turned[1, 0, 0].any()  # That corner comes from outside the image.


def test_right_angles_only_move_the_pixels(digits):
    some = digits.take(slice(5))
    turned = data.rotated_digits(some, degrees=(0, 90, 180, 270))
    expected = [np.rot90(some.read(slice(None)), turns, axes=(1, 2)) for turns in range(4)]
    np.testing.assert_array_equal(turned.read(slice(None)), np.concatenate(expected))
    np.testing.assert_array_equal(turned.labels, np.tile(some.labels, 4))


def test_the_named_set_has_fixed_angles_over_the_whole_circle(digits):
    source = data.load("rotated_mnist_sample")
    angles = source.test.degrees
    assert np.histogram(angles, 8, (0, 360))[0].min() > 200
    np.testing.assert_array_equal(source.test.read([7]), data.rotate(digits.read([7]), angles[7]))
    assert source.test.fingerprint == data.load("rotated_mnist_sample", seed=5).test.fingerprint
    assert source.test.fingerprint != data.rotated_digits(digits, seed=9).fingerprint
    assert source.description.startswith("generated rotated MNIST")


def test_training_draws_new_angles_and_repeats_them_on_resuming(digits):
    split = data.rotated_digits(digits.take([0]))
    preprocessing = data.Preprocessing.for_shape(split.image_shape)

    def batches(first_step):
        stream = data.training_batches(
            split, preprocessing, batch_size=1, seed=0, first_step=first_step
        )
        return [batch["images"].numpy() for batch in stream.take(2)]

    first, second = batches(0)
    assert np.abs(first - second).max() > 0.5
    np.testing.assert_array_equal(batches(1)[0], second)


@pytest.mark.parametrize("degrees", [np.nan, [1, 2]])
def test_bad_angles_are_refused(degrees):
    with pytest.raises(data.DataError, match="angle"):
        data.rotate(np.zeros((3, 4, 4, 1), np.float32), degrees)
