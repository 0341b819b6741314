"""The layers on grids of SO(2) capsules, and the whole network."""

import itertools

import keras
import numpy as np
import pytest
import scipy.ndimage
import tensorflow as tf
from scipy.interpolate import RegularGridInterpolator

import data
from capsules import GroupCapsNet, group
from capsules.group import GroupCaps, PoseConv, PoseDecoder, SobelCaps, smoothing, window
from capsules.group.convolution import spline_weights

SMALL = {
    "capsule_types": (2, 3),
    "conv_channels": (8, 4, 6),
    "angle_units": 5,
    "hidden_units": 7,
    "decoder_units": (5,),
    "num_classes": 4,
}


@pytest.fixture
def rng():
    keras.utils.set_random_seed(0)
    return np.random.default_rng(0)


def close(ours, theirs, tolerance=1e-9):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def as_complex(poses):
    return np.asarray(poses) @ [1, 1j]


def as_pairs(z):
    return np.stack([z.real, z.imag], axis=-1)


def capsule_grid(rng, *shape):
    """Poses and activations, of which some are silent and some have no pose."""
    z = np.exp(2j * np.pi * rng.random(shape)) * (rng.random(shape) > 0.1)
    return as_pairs(z), rng.random(shape) * (rng.random(shape) > 0.1)


def randomize(layer, rng):
    for weight in layer.weights:
        noise = rng.normal(0, 0.3, weight.shape)
        weight.assign(weight + (np.abs(noise) if "variance" in weight.name else noise))
    return layer


def network(rng, side, dtype="float64", **settings):
    model = GroupCapsNet(**SMALL | settings, dtype=dtype)
    model.build((None, side, side, 1))
    return randomize(model, rng)


def blobs(rng, side):
    """Two images with flat ground, and ink that lies off their middle."""
    images = np.zeros((2, side, side, 1))
    images[:, 2 : side - 7, 5 : side - 1] = rng.random((2, side - 9, side - 6, 1))
    return images


def turn(x):
    return np.rot90(x, axes=(1, 2)).copy()


def test_sobel_points_up_a_ramp_and_matches_scipy(rng):
    down, right = np.mgrid[:6, :6]
    ramp = (0.03 * right - 0.04 * down)[None, :, :, None]
    poses, activations = SobelCaps(dtype="float64")(ramp)
    close(as_complex(poses)[0, 1:-1, 1:-1], 0.6 - 0.8j)
    close(activations[0, 1:-1, 1:-1], 8 * 0.05)

    image = rng.random((5, 7))
    g = sum(scipy.ndimage.sobel(image, axis, mode="constant") * 1j ** (1 - axis) for axis in (0, 1))
    poses, activations = SobelCaps(floor=1, dtype="float64")(image[None, :, :, None])
    close(as_complex(poses)[0, :, :, 0], (np.abs(g) > 1) * g / np.abs(g))
    close(activations[0, :, :, 0], np.maximum(np.abs(g) - 1, 0))


def test_the_blurs_are_binomial(rng):
    images = rng.random((2, 8, 8, 3))

    def blurred(taps):
        kernel = np.outer(taps, taps)[None, :, :, None] / np.sum(taps) ** 2
        return scipy.ndimage.correlate(images, kernel, mode="constant")

    close(smoothing.smooth(tf.constant(images), 1), blurred([1, 2, 1]))
    close(smoothing.halve(tf.constant(images)), blurred([1, 3, 3, 1])[:, 1::2, 1::2])


def test_the_window_follows_the_ink(rng):
    images = np.zeros((1, 12, 14, 2))
    images[0, 1:5, 8:12] = 1 + 0.1 * rng.random((4, 4, 2))
    offsets = window.centre_of_mass(tf.constant(images))
    assert offsets.numpy().tolist() == [[-3, 3]]
    inside = window.cut(tf.constant(images), offsets, (8, 8))
    close(inside[0], np.pad(images[0, 1:5, 8:12], [(2, 2), (2, 2), (0, 0)]))
    close(window.cut(inside, -offsets, (12, 14)), images)


def test_the_spline_weights_sum_to_one(rng):
    x, y = tf.constant(rng.uniform(-np.sqrt(2), np.sqrt(2), (2, 100)))
    close(tf.reduce_sum(spline_weights(x, y), axis=1), 1)


def spline_kernel(weights, side, d, pose):
    knots = np.linspace(-np.sqrt(2), np.sqrt(2), 5)
    grid = weights.reshape(5, 5, -1)
    q = np.conj(pose) * d / (side // 2)
    return RegularGridInterpolator((knots, knots), grid, bounds_error=False, fill_value=None)(
        [q.real, q.imag]
    )[0]


def harmonic_kernel(weights, side, d, pose):
    def ring(index, radius):
        if side == 3:
            return np.isclose(radius, np.sqrt(index))
        return np.exp(-((radius - index) ** 2) / (2 * (0.6, 0.6, 0.45)[index] ** 2))

    radii = np.hypot(*np.mgrid[:side, :side] - side // 2)
    total = sum(weights[r] * ring(r, abs(d)) / np.linalg.norm(ring(r, radii)) for r in range(3))
    for m, r in itertools.product((1, 2), (1, 2)) if d else ():
        real, imaginary = weights[4 * m + 2 * r - 3 :][:2]
        radial = np.sqrt(2) * ring(r, abs(d)) / np.linalg.norm(ring(r, radii) * (radii > 0))
        total += ((real + 1j * imaginary) * radial * (np.conj(pose) * d / abs(d)) ** m).real
    return total


@pytest.mark.parametrize(
    ("form", "side", "types", "filters"),
    [
        ("spline", 3, 2, 4),
        ("spline", 5, 1, 2),
        ("harmonic", 3, 2, 4),
        ("harmonic", 5, 2, 4),
        ("harmonic", 5, 1, 12),  # This one turns its inputs.
    ],
)
def test_the_convolution_equals_a_loop_over_its_formula(form, side, types, filters, rng):
    features, (poses, _) = rng.normal(size=(1, 3, 4, 2)), capsule_grid(rng, 1, 3, 4, types)
    poses[0, 1, 1] = 0
    layer = PoseConv(filters, side, form, dtype="float64")
    layer.build((features.shape, poses.shape))
    weights, bias = randomize(layer, rng).get_weights()
    kernel = spline_kernel if form == "spline" else harmonic_kernel
    expected = np.zeros((3, 4, filters)) + bias
    for row, column, j, other_row, other_column in np.ndindex(3, 4, filters, 3, 4):
        d = complex(other_column - column, other_row - row)
        if max(abs(d.real), abs(d.imag)) <= side // 2:
            taps = kernel(weights[..., j], side, d, as_complex(poses)[0, row, column, j % types])
            expected[row, column, j] += taps @ features[0, other_row, other_column]
    close(layer((features, poses))[0], expected)


@pytest.mark.parametrize(("side", "nonlinear"), [(2, True), (2, False), (3, True)])
def test_aggregation_equals_a_loop_over_its_formula(side, nonlinear, rng):
    poses, activations = capsule_grid(rng, 1, side, 2 * side, 2)
    layer = GroupCaps(3, side, 5, nonlinear, dtype="float64")
    layer.build((poses.shape, activations.shape))
    first, second, *biases = randomize(layer, rng).get_weights()[:-2]
    ours = layer((poses, activations))
    steps = np.linspace(-1, 1, side)
    for block in range(2):
        at = np.s_[0, :, block * side : (block + 1) * side]
        p, a = as_complex(poses)[at].reshape(-1, 2), activations[at].reshape(-1, 2)  # [K, C]
        m = np.exp(1j * np.angle((a * p).sum(axis=0)))
        u = m.conj() * (steps + 1j * steps[:, None]).reshape(-1, 1)
        hidden = np.hstack([u.real, u.imag]) @ first
        angles = (
            np.maximum(hidden + biases[0], 0) @ second + biases[1] if biases else hidden @ second
        )
        votes = p.reshape(-1, 1) * np.exp(1j * angles.reshape(-1, 3))
        for got, expected in zip(ours, layer.routing((as_pairs(votes), a.ravel())), strict=True):
            close(got[0, 0, block], expected)


@pytest.mark.parametrize("iterations", [0, 1, 3])
def test_routing_by_moments_equals_routing_the_votes(iterations, rng):
    poses, activations = capsule_grid(rng, 2, 4, 4, 3)
    activations[0, :2, :2] = 0
    # Poses move along the circle only, so the gradient is taken by their angles.
    angles, a = tf.constant(np.angle(as_complex(poses))), tf.constant(activations)
    lengths, probe = np.linalg.norm(poses, axis=-1, keepdims=True), rng.normal(size=(2, 2, 2, 4, 2))
    results, weights = [], None
    for implementation in ("plain", "tuned"):
        layer = GroupCaps(4, iterations=iterations, implementation=implementation, dtype="float64")
        layer.build((poses.shape, a.shape))
        layer.set_weights(weights := weights or randomize(layer, rng).get_weights())
        with tf.GradientTape() as tape:
            tape.watch([angles, a])
            outputs = layer((lengths * tf.stack([tf.cos(angles), tf.sin(angles)], -1), a))
            loss = tf.reduce_sum(probe * outputs[0] * outputs[1][..., None])
        results.append([*outputs, *tape.gradient(loss, [angles, a, *layer.trainable_weights])])
    for plain, tuned in zip(*results, strict=True):
        close(tuned, plain)


def assert_equivariant(model, images, training=False):
    upright, turned = (model.stages(tf.constant(x), training) for x in (images, turn(images)))
    for before, after in zip(upright, turned, strict=True):
        assert np.ptp(before["activations"]) > 1e-3 and np.ptp(before["features"]) > 1e-3
        np.testing.assert_allclose(
            as_complex(after["poses"]),
            -1j * turn(as_complex(before["poses"])),
            0,
            1e-9,
            True,
            "pose",
        )
        for name in ("activations", "features"):
            close(after[name], turn(before[name]))


@pytest.mark.parametrize(
    ("side", "settings"),
    [
        (28, {}),  # The last block is 7×7.
        (40, {}),
        (28, {"kernel_form": "spline", "conv_kernel_size": 3, "nonlinear_angles": False}),
        (40, {"kernel_form": "spline", "window": 40, "centre": False, "smoothing": 0}),
        (40, {"weighting": "sigmoid", "routing": 2, "edge_floor": 0}),
        (21, {}),
    ],
)
def test_a_quarter_turn_turns_every_layer_and_keeps_the_scores(side, settings, rng):
    model, images = network(rng, side, **settings), blobs(rng, side)
    assert_equivariant(model, images)
    before, after = model(images), model(turn(images))
    for name in ("activation", "logits", "scores"):
        close(after[name], before[name])
    close(as_complex(after["latent"]), -1j * as_complex(before["latent"]))
    close(after["reconstruction"], turn(before["reconstruction"]))
    assert_equivariant(model, images, training=True)


@pytest.mark.parametrize("side", [28, 40])
def test_the_control_without_alignment_is_not_equivariant(side, rng, monkeypatch):
    def upright(self, poses, activations):
        return tf.ones_like(poses[0][0]), tf.zeros_like(poses[0][0])

    monkeypatch.setattr(GroupCaps, "block_pose", upright)
    model, images = network(rng, side), blobs(rng, side)
    with pytest.raises(AssertionError, match="pose"):
        assert_equivariant(model, images)
    before, after = (as_complex(model(x)["pose"]) for x in (images, turn(images)))
    assert np.abs(after + 1j * before).max() > 0.1


@pytest.mark.parametrize("side", [28, 40])
def test_real_digits_keep_their_poses_in_float32(side, rng):
    digits = data.load("mnist_sample").test.read(slice(32))
    digits = np.pad(digits, [(0, 0), *[[(side - 28) // 2] * 2] * 2, (0, 0)])
    model = network(rng, side, "float32")
    # As a graph, whose optimizer may reorder sums. Among many digits some votes nearly cancel
    # and magnify any difference in rounding, so there must be next to none among these few.
    poses = model.activations(np.concatenate([digits, turn(digits)]), ["pose"])["pose"]
    before, after = np.split(as_complex(poses), 2)
    assert np.abs(after + 1j * before).max() < 1e-6


def test_a_shift_changes_no_output(rng):
    model, images = network(rng, 40), np.pad(blobs(rng, 28), [(0, 0), (6, 6), (6, 6), (0, 0)])
    before, after = model(images), model(np.roll(images, (5, -3), axis=(1, 2)))
    for name in ("latent", "scores"):
        close(after[name], before[name])


@pytest.mark.parametrize("side", [28, 40])
@pytest.mark.parametrize("implementation", ["plain", "tuned"])
def test_blank_constant_and_symmetric_images_stay_finite(side, implementation, rng):
    images = np.zeros((3, side, side, 1), "float32")
    images[1] = 0.7
    images[2, side // 2 - 1 : side // 2 + 1, side // 2 - 1 : side // 2 + 1] = 1
    model = network(rng, side, "float32", implementation=implementation)
    with tf.GradientTape() as tape:
        outputs = model(images, training=True)
        batch = {"images": images, "labels": tf.constant([0, 1, 2])}
        loss = model.losses_of(batch, outputs)["loss"]
    for value in (*outputs.values(), *tape.gradient(loss, model.trainable_weights)):
        assert np.isfinite(value).all()
    assert not np.any(outputs["latent"][0])


def test_the_decoder_turns_its_picture_with_the_pose(rng):
    layer, features = PoseDecoder(40, 2, dtype="float64"), np.tile(rng.normal(size=(1, 6)), (2, 1))
    pictures = layer((features, as_pairs(np.exp(-1j * np.radians([0, 30]))))).numpy()
    expected = scipy.ndimage.rotate(pictures[0], 30, reshape=False, mode="nearest")
    ring = np.abs(np.hypot(*np.mgrid[:40, :40] - 19.5) - 12) < 6  # Where resampling is good.
    error, unturned = (np.abs(pictures[1] - x)[ring].mean() for x in (expected, pictures[0]))
    assert error < 0.02 * unturned


def test_the_loss_is_its_three_parts_and_the_margin_grows(rng):
    model, images = network(rng, 12, decay_steps=100), blobs(rng, 12)
    model.compile()
    outputs, labels = {k: v.numpy() for k, v in model(images).items()}, np.array([3, 1])
    a, logits, rows = outputs["activation"], outputs["logits"], np.arange(2)
    for step, margin in ((0, 0.2), (25, 0.55), (80, 0.9)):
        model.optimizer.iterations.assign(step)
        spread = (np.maximum(0, margin - a[rows, labels, None] + a) ** 2).sum(axis=1) - margin**2
        entropy = np.log(np.exp(logits).sum(axis=1)) - logits[rows, labels]
        pixels = np.square(outputs["reconstruction"] - images).sum(axis=(1, 2, 3))
        batch = {"images": images, "labels": tf.constant(labels)}
        close(model.losses_of(batch, model(images))["loss"], spread + entropy + pixels / 50, 1e-6)


@pytest.mark.parametrize(
    ("settings", "head"),
    [
        ({"head": "activations", "remake": False}, "activation"),
        ({"parts": "capsules"}, "activation"),
        ({"parts": "convolution"}, "logits"),
        ({"dtype": "mixed_bfloat16"}, "logits"),
    ],
)
def test_each_variant_learns_with_every_weight_and_saves(settings, head, rng, tmp_path):
    images, model = rng.random((4, 9, 12, 3)).astype("float32"), GroupCapsNet(**SMALL | settings)
    model.build(images.shape)
    model.compile()
    start = [weight.numpy() for weight in model.trainable_weights]
    outputs = model.learn((tf.constant(images), tf.range(4)))[1]
    assert set(outputs) == set(model.activation_names)
    np.testing.assert_array_equal(outputs["scores"], outputs[head])
    assert all(np.any(a != b.numpy()) for a, b in zip(start, model.trainable_weights, strict=True))
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(images)["latent"], model(images)["latent"])
    assert loaded.optimizer.iterations == 1


def test_every_public_layer_keeps_its_settings_at_any_batch_size(rng):
    poses, activations = (x.astype("float32") for x in capsule_grid(rng, 2, 3, 3, 2))
    layers = [
        (SobelCaps(0.5), activations),
        (GroupCaps(2, 3, 4, False, 2, "sigmoid", "plain"), (poses, activations)),
        (group.GroupRouting(group.Translations(2), 2), (poses[:, 0], activations[:, 0, :, 0])),
        (PoseConv(4, 5, "spline"), (activations, poses)),
        (PoseDecoder(5, 2, [3, 4]), (activations[:, 0, 0], poses[:, 0, 0, 0])),
    ]
    public = [getattr(group, name) for name in group.__all__]
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, keras.Layer)}
    assert kinds - {GroupCapsNet} == {type(layer) for layer, _ in layers}
    for layer, inputs in layers:
        expected, twin = layer(inputs), type(layer).from_config(layer.get_config())
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]]), inputs)
        traced = tf.function(twin, autograph=False, input_signature=[specs])
        traced(inputs)
        twin.set_weights(layer.get_weights())
        tf.nest.map_structure(lambda a, b: close(a, b, 1e-6), traced(inputs), expected)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: GroupCapsNet(capsule_types=(4, 8)), "one entry for each stage"),
        (lambda: GroupCapsNet(capsule_types=(4, 8, 7)), "multiple of the capsule_types"),
        (lambda: GroupCapsNet(window=28), "multiple of 8"),
        (lambda: GroupCapsNet(conv_kernel_size=4), "odd"),
        (lambda: GroupCapsNet(weighting="softmax"), "linear, sigmoid"),
        (lambda: GroupCapsNet(parts="convolution", head="activations"), "head=logits"),
        (lambda: GroupCapsNet(weighting="sigmoid", implementation="tuned"), "weighting=linear"),
        (lambda: GroupCapsNet().decode(np.zeros((1, 10, 2))), "features"),
        (lambda: GroupCaps(2).build(((1, 5, 4, 1, 2), (1, 5, 4, 1))), "must divide"),
        (lambda: PoseConv(3).build(((1, 4, 4, 1), (1, 4, 4, 2, 2))), "multiple of 2"),
        (lambda: group.GroupRouting()((np.ones((1, 3, 2, 9)), np.ones((1, 3)))), "needs votes"),
        (lambda: group.Product(), "one group or more"),
    ],
)
def test_bad_arguments_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_five_views_are_averaged_and_keep_the_invariance(rng):
    model = network(rng, 16, five_views=True, centre=False)
    single = network(rng, 16, centre=False)
    single.set_weights(model.get_weights())
    images = np.pad(rng.random((3, 14, 14, 1)), [(0, 0), (1, 1), (1, 1), (0, 0)])
    shifts = [(0, 0), *itertools.product((-1, 1), repeat=2)]
    views = [single(np.roll(images, shift, axis=(1, 2)))["scores"] for shift in shifts]
    assert np.abs(views[0] - views[1]).max() > 1e-3
    close(model(images)["scores"], np.mean(views, axis=0))
    close(model(np.rot90(images, axes=(1, 2)))["scores"], model(images)["scores"])


def test_jitter_follows_the_step_and_is_for_training_alone(rng):
    model, still = network(rng, 16, window_jitter=1.5), network(rng, 16)
    still.set_weights(model.get_weights())
    images = rng.random((3, 16, 16, 1))
    close(model(images)["scores"], still(images)["scores"])
    model.compile()
    scores = []
    for step in (0, 1, 0):
        model.optimizer.iterations.assign(step)
        scores.append(model(images, training=True)["scores"])
    close(scores[0], scores[2])
    assert np.abs(scores[0] - scores[1]).max() > 1e-3
