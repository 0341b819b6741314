"""The frame and the pose search, against SciPy and plain loops, and the packaged model."""

import keras
import numpy as np
import pytest
import scipy.ndimage
import tensorflow as tf
from sklearn.svm import SVC

import capsules
import data
from capsules.framed import edges, frame
from capsules.pretrained import MODEL_FILES

SMALL = {
    "conv_channels": 4,
    "num_prime_capsules": 2,
    "num_latent_atoms": 4,
    "decoder_units": [8],
    "routing": 2,
}


@pytest.fixture(scope="module")
def sample():
    return data.load("mnist_sample")


@pytest.fixture(scope="module")
def digits(sample):
    return sample.test.read(slice(8))


@pytest.fixture(scope="module")
def pretrained():
    return capsules.load_pretrained()


def reference_view(image, degrees, size):
    """The frame by NumPy's covariance and Cholesky factor, and SciPy's resampling."""
    points = np.indices(image.shape).reshape(2, -1)
    centre = np.average(points, axis=1, weights=image.ravel())
    covariance = np.cov(points, aweights=image.ravel(), bias=True) + 0.3 * np.eye(2)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rotation = np.array([[cos, -sin], [sin, cos]])
    (tall, _), (lean, wide) = np.linalg.cholesky(rotation.T @ covariance @ rotation)
    height, width = 4.35 * tall, 5.56 * np.hypot(wide, 0.3 * tall)
    matrix = rotation @ [[height, 0], [4.35 * lean, width]] / size
    offset = centre - matrix @ np.full(2, (size - 1) / 2)
    view = scipy.ndimage.affine_transform(
        image, matrix, offset, (size, size), order=1, mode="grid-constant"
    )
    return view, [*centre, degrees, height, width, lean / tall]


def test_views_and_poses_match_scipy(digits):
    images = np.pad(digits, [(0, 0), (1, 4), (9, 2), (0, 0)])
    degrees = [-30, 0, 75]
    views, poses = capsules.Frame(21, degrees)(images)
    for index, image in enumerate(images[..., 0].astype(float)):
        for which, angle in enumerate(degrees):
            view, pose = reference_view(image, angle, 21)
            np.testing.assert_allclose(views[index, which, ..., 0], view, atol=1e-4)
            np.testing.assert_allclose(poses[index, which], pose, atol=1e-4)


def test_a_quarter_turn_is_undone_by_the_view_at_90_degrees(digits):
    upright, _ = capsules.Frame()(digits)
    turned, _ = capsules.Frame(degrees=[90, -90])(np.rot90(digits, axes=(1, 2)))
    np.testing.assert_allclose(turned[:, 0], upright[:, 0], atol=1e-4)
    assert np.abs(turned[:, 1] - upright[:, 0]).max() > 0.5


def test_the_ground_may_be_light_coloured_or_noisy(digits):
    images = np.pad(digits, [(0, 0), (0, 12), (12, 0), (0, 0)])
    views, poses = capsules.Frame()(images)
    on_paper = capsules.Frame()(np.float32([0.9, 0.9, 0.7]) - 0.6 * images)
    np.testing.assert_allclose(on_paper[0], np.repeat(0.6 * views, 3, axis=4), atol=1e-4)
    np.testing.assert_allclose(on_paper[1], poses, atol=1e-3)

    noise = np.random.default_rng(0).normal(0, 0.02, images.shape).astype("float32")
    noisy = capsules.Frame()(0.2 + 0.7 * images + noise)[1]
    np.testing.assert_allclose(noisy[..., :2], poses[..., :2], atol=0.25)
    np.testing.assert_allclose(noisy[..., 3:5], poses[..., 3:5], rtol=0.05)


def test_thin_lines_in_a_large_image_are_not_missed():
    radius = np.hypot(*(np.indices((400, 400)) - 199.5))
    ring = (np.abs(radius - 150) < 1.5).astype("float32")
    views, poses = capsules.Frame()(ring[None, ..., None])
    pixel_area = poses[0, 0, 3] * poses[0, 0, 4] / 20**2
    assert float(tf.reduce_sum(views) * pixel_area) == pytest.approx(ring.sum(), rel=0.02)
    assert np.max(views) < 0.25  # A line of 3 pixels, in cells of over 20.


def test_a_view_goes_back_where_it_came_from(digits):
    smooth = scipy.ndimage.gaussian_filter(
        np.pad(digits, [(0, 0), (2, 6), (8, 3), (0, 0)]), (0, 1, 1, 0)
    )
    views, poses = capsules.Frame(60, [25])(smooth)
    back = frame.put_back(views[:, 0], poses[:, 0], smooth.shape[1:3])
    assert np.square(back - smooth).sum() < 0.01 * np.square(smooth).sum()


def test_edges_match_a_loop():
    images = np.random.default_rng(0).random((2, 12, 12, 2))
    found = edges.oriented_edges(tf.constant(images)).numpy().reshape(2, 6, 6, 2, 8)
    for index, row, column, channel, direction in np.ndindex(found.shape):
        plane = images[index, ..., channel]
        down, across = (scipy.ndimage.sobel(plane, axis, mode="constant") / 4 for axis in (0, 1))
        cosine = np.cos(np.arctan2(down, across) - direction * np.pi / 4)
        distances = np.indices((12, 12)) - np.reshape([2 * row + 0.5, 2 * column + 0.5], (2, 1, 1))
        window = np.exp(-np.square(distances).sum(0) / (2 * 0.9**2))
        mean = np.average(np.hypot(down, across) * np.maximum(cosine, 0) ** 5, weights=window)
        assert found[index, row, column, channel, direction] ** 2 == pytest.approx(mean, abs=2e-5)


def test_the_search_weighs_each_view_by_its_error(pretrained, digits):
    views, _ = capsules.Frame(20, range(-40, 41, 10))(digits)
    codes, errors = [], []
    for view in tf.unstack(views, axis=1):
        latent, coupling = pretrained.latent_caps(pretrained.primary_caps(pretrained.conv(view)))
        masked = pretrained.sparse_mask([latent, coupling])[0].numpy().reshape(len(digits), -1)
        kernel, bias = pretrained.edge_decoder.get_weights()
        target = edges.oriented_edges(view).numpy().reshape(len(digits), -1)
        errors.append(np.square(masked @ kernel + bias - target).sum(1) / np.square(target).sum(1))
        codes.append(latent)
    weights = np.array(errors) ** -4 / (np.array(errors) ** -4).sum(axis=0)  # [V, N]
    latent, pose = pretrained.encode(digits, return_pose=True)
    np.testing.assert_allclose(latent, np.einsum("vn,vnld->nld", weights, codes), atol=1e-4)
    np.testing.assert_allclose(pose[:, 2], np.arange(-40, 41, 10) @ weights, atol=1e-2)


def test_training_sees_only_the_upright_view(digits):
    losses = []
    for search in ({"search_views": 1}, {"search_views": 4, "search_degrees": 170}):
        keras.utils.set_random_seed(0)
        model = capsules.FramedCaps(**SMALL, **search)
        losses.append(model.fit(digits, epochs=3, shuffle=False, verbose=0).history["loss"])
    assert losses[0] == losses[1] and losses[0][-1] < losses[0][0]


@pytest.mark.parametrize("dtype, jit", [("float32", True), ("mixed_bfloat16", False)])
def test_blank_images_give_finite_outputs_and_weights(dtype, jit, tmp_path):
    blank = np.ones((4, 9, 30, 3), "float32") * np.float32([0, 0.5, 1, 0])[:, None, None, None]
    blank[3, 4, 7] = 1  # And a single pixel.
    model = capsules.FramedCaps(**SMALL, search_views=3, dtype=dtype)
    model.compile(jit_compile=jit)
    model.fit(blank, epochs=2, verbose=0)
    outputs = model.activations(blank, model.activation_names)
    assert all(np.isfinite(value).all() for value in [*outputs.values(), *model.get_weights()])
    np.testing.assert_allclose(outputs["pose"][:, :2], [[4, 14.5]] * 3 + [[4, 7]], atol=1e-5)

    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.encode(blank), model.encode(blank))


def test_the_packaged_model_takes_both_sizes_and_either_ground(pretrained, digits):
    assert MODEL_FILES["framed"].stat().st_size <= 8e6
    codes, poses = pretrained.encode(digits, return_pose=True)
    padded = np.pad(digits, [(0, 0), (2, 10), (9, 3), (0, 0)])
    for images in (padded, 1 - padded):
        moved_codes, moved_poses = pretrained.encode(images, return_pose=True)
        np.testing.assert_allclose(moved_codes, codes, atol=1e-3)
        np.testing.assert_allclose(moved_poses, poses + np.array([2, 9, 0, 0, 0, 0]), atol=0.02)
        drawn = pretrained.activations(images, ["reconstruction"])["reconstruction"]
        assert np.square(drawn - images).sum() < 0.15 * np.square(padded).sum()
    np.testing.assert_allclose(pretrained.encode(digits.repeat(3, axis=3)), codes, atol=1e-6)
    with pytest.raises(ValueError, match="or 4 channel"):
        pretrained.encode(np.zeros((1, 3, 28, 28)))


def test_the_packaged_model_generalizes_from_upright_digits(pretrained, sample):
    def features(split):
        return pretrained.encode(split.read(slice(None))).reshape(len(split), -1)

    upright = sample.train.take(slice(600))
    warped = data.affine_digits(sample.test.take(slice(300)), seed=0)
    svm = SVC(C=10).fit(features(upright), upright.labels)
    assert svm.score(features(warped), warped.labels) > 0.93  # Raw pixels get under 0.2.


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"frame_size": 8}, "frame_size"),
        ({"search_degrees": 200}, "search_degrees"),
        ({"unsupervised": False}, "labels"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        capsules.FramedCaps(**settings)
