"""Matrix capsules, against plain loops over the paper's equations, and by their properties."""

import itertools

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf

import capsules
from capsules.em import ConvMatrixCaps, DenseMatrixCaps, PrimaryMatrixCaps
from capsules.em.routing import route_em


def children(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(*shape, 4, 4)), rng.random(shape)


def built(layer_class, inputs, *arguments, **options):
    layer = layer_class(*arguments, dtype="float64", **options)
    layer.build([x.shape for x in inputs])
    rng = np.random.default_rng(1)
    layer.set_weights([rng.normal(size=weight.shape) for weight in layer.weights])
    return layer


def em_by_loops(votes, activations, layer, window_size):
    """votes maps (child, (position, type)) to 16 numbers. Returns μ and a by parent."""
    _, beta_u, beta_a = layer.get_weights()
    log_density = dict.fromkeys(votes, 0.0)
    for t in range(1, layer.routing + 1):
        rivals = {child: [] for child, _ in votes}
        for (child, _), value in log_density.items():
            rivals[child].append(value)
        totals = {child: scipy.special.logsumexp(values) for child, values in rivals.items()}
        share = {key: np.exp(value - totals[key[0]]) for key, value in log_density.items()}
        means, results = {}, {}
        for parent in {parent for _, parent in votes}:
            keys = [key for key in votes if key[1] == parent]
            w = np.array([activations[key[0]] * share[key] for key in keys])
            v = np.array([votes[key] for key in keys])
            means[parent] = mean = w @ v / (w.sum() + 1e-7)
            variance = w @ (v - mean) ** 2 / (w.sum() + 1e-7) + 5e-4
            cost = w.sum() * np.sum(beta_u[parent[1]] + np.log(variance) / 2)
            scaled = 100 * len(beta_u) / window_size * cost
            z = 0.01 * (1 - 0.95**t) * (1000 * beta_a[parent[1]] - scaled)
            results[parent] = scipy.special.expit(z)
            for key in keys:
                terms = np.log(2 * np.pi * variance) + (votes[key] - mean) ** 2 / variance
                log_density[key] = np.log(results[parent]) - terms.sum() / 2
    return means, results


def assert_matches(outputs, expected):
    for output, values in zip(outputs, expected, strict=True):
        for (position, j), value in values.items():
            np.testing.assert_allclose(np.ravel(output[(*position, j)]), value, atol=1e-7)


@pytest.mark.parametrize(
    ("grid", "stride", "before"),
    [
        *(((4, 5), 1, None), ((5, 5), 2, None), ((6, 4), 2, None), ((7, 3), 4, None)),
        *(((2, 3), 1, (1, 1)), ((4, 5), 2, (0, 1))),
    ],
    ids=str,
)
def test_the_convolutional_layer_matches_loops(grid, stride, before):
    """`before` is how many rows and columns `same` adds before the grid."""
    poses, activations = inputs = children(2, *grid, 2)
    layer = built(ConvMatrixCaps, inputs, 3, strides=stride, padding="same" if before else "valid")
    outputs, kernel = [x.numpy()[1] for x in layer(inputs)], layer.kernel.numpy()
    assert outputs[1].shape == (*((side - (1 if before else 3)) // stride + 1 for side in grid), 3)
    assert ConvMatrixCaps.from_config(layer.get_config()).padding == layer.padding
    votes, (top, left) = {}, before or (0, 0)
    for y, x, j, u, v, c in np.ndindex(*outputs[1].shape, 3, 3, 2):
        child = stride * y + u - top, stride * x + v - left, c
        if 0 <= child[0] < grid[0] and 0 <= child[1] < grid[1]:
            votes[child, ((y, x), j)] = (poses[1][child] @ kernel[u, v, c, j]).ravel()
    assert_matches(outputs, em_by_loops(votes, activations[1], layer, 18))


@pytest.mark.parametrize("coordinates", [False, True])
def test_the_class_layer_matches_loops(coordinates):
    poses, activations = inputs = children(2, 3, 4, 2)
    layer = built(DenseMatrixCaps, inputs, 5, coordinate_addition=coordinates)
    votes = {}
    for y, x, c, j in np.ndindex(3, 4, 2, 5):
        vote = (poses[1, y, x, c] @ layer.kernel.numpy()[c, j]).ravel()
        vote[[3, 7]] += coordinates * np.array([(y + 0.5) / 3, (x + 0.5) / 4])
        votes[(y, x, c), ((), j)] = vote
    outputs = [x.numpy()[1] for x in layer(inputs)]
    assert_matches(outputs, em_by_loops(votes, activations[1], layer, 24))


@pytest.mark.parametrize("iterations", [1, 2, 3])
def test_each_child_is_spent_once_over_overlapping_windows(iterations):
    windows = np.array([[0, 1, 2], [1, 2, 3], [2, 3, 4]]).T  # [I, P]
    rng = np.random.default_rng(0)
    activations, zeros = rng.random(5), np.zeros(2)
    votes = tf.constant(rng.normal(size=(3, 2, 16, 3)))
    shares = route_em(votes, activations[windows], zeros, zeros, windows, iterations).assignments
    spent = np.bincount(windows.ravel(), shares.numpy().sum(axis=1).ravel())
    np.testing.assert_allclose(spent, np.ones(5))
    assert np.sum(shares * activations[windows][:, None]) == pytest.approx(activations.sum())


def test_one_step_gives_the_weighted_mean_vote():
    poses, activations = inputs = children(2, 6)
    layer = built(DenseMatrixCaps, inputs, 3, routing=1)
    total = np.einsum("bi,bixy,ijyz->bjxz", activations, poses, layer.kernel.numpy())
    np.testing.assert_allclose(layer(inputs)[0], (total.T / activations.sum(1)).T, atol=1e-6)


def test_a_window_as_large_as_the_grid_is_the_dense_layer():
    grid = children(2, 3, 3, 2)
    flat = grid[0].reshape(2, 18, 4, 4), grid[1].reshape(2, 18)
    conv, dense = built(ConvMatrixCaps, grid, 4), built(DenseMatrixCaps, flat, 4)
    for ours, theirs in zip(conv(grid), dense(flat), strict=True):
        np.testing.assert_allclose(ours[:, 0, 0], theirs, atol=1e-12)


def test_neither_order_nor_an_inactive_childs_pose_matters():
    poses, activations = inputs = children(2, 7)
    activations[:, 3] = 0
    layer = built(DenseMatrixCaps, inputs, 3)
    expected, order = layer(inputs), np.random.default_rng(0).permutation(7)
    poses[:, 3] += 5
    layer.kernel.assign(layer.kernel.numpy()[order])
    for ours, theirs in zip(layer((poses[:, order], activations[:, order])), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_a_planted_cluster_is_found():
    rng = np.random.default_rng(0)
    votes, targets = rng.normal(size=(64, 4, 16, 20)), rng.normal(size=(16, 20))
    votes[:32, 0] = targets + rng.normal(0, 0.05, (32, 16, 20))
    betas = np.zeros(4), np.full(4, -1000.0)
    routed = route_em(tf.constant(votes), np.ones((64, 20)), *betas, np.arange(64)[:, None], 3)
    assert np.abs(routed.poses[0] - targets).max() < 0.08
    # Every planted child joins it. Now and then, so does a stray one.
    assert np.min(routed.assignments[:32, 0]) > 0.999
    assert 32 < np.sum(routed.assignments[:, 0]) / 20 < 33
    assert np.min(routed.activations[0]) > 0.999 and np.max(routed.activations[1:]) < 0.32


def test_a_change_of_viewpoint():
    poses, activations = inputs = children(2, 2, 3, 2)
    general = np.random.default_rng(2).normal(size=(4, 4))
    signed_permutation = np.diag([1, -1, -1, 1])[[2, 0, 3, 1]]

    def errors(routing, matrix):
        layer = built(DenseMatrixCaps, inputs, 3, routing=routing, coordinate_addition=False)
        (mean, active), moved = layer(inputs), layer((matrix @ poses, activations))
        return np.abs(moved[0] - matrix @ mean.numpy()).max(), np.abs(moved[1] - active).max()

    assert errors(1, general)[0] < 1e-9
    assert max(errors(3, signed_permutation)) < 1e-9
    assert errors(3, general)[0] > 0.01  # Diagonal Gaussians do not turn with their votes.


@pytest.mark.parametrize("case", ["identical votes", "no activation", "huge votes"])
def test_degenerate_inputs_have_finite_values_and_gradients(case):
    poses, activations = (np.float32(x) for x in children(2, 4, 4, 2))
    layer = ConvMatrixCaps(3, kernel_size=3)
    layer.build([poses.shape, activations.shape])
    if case == "identical votes":
        poses[:] = 1
        layer.kernel.assign(np.ones(layer.kernel.shape))
    poses *= 1e3 if case == "huge votes" else 1
    inputs = [tf.constant(poses), tf.constant(activations * (case != "no activation"))]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = layer(inputs)
    for value in (*outputs, *tape.gradient(outputs, [*inputs, *layer.weights])):
        assert np.isfinite(tf.convert_to_tensor(value)).all()


def test_gradients_match_finite_differences():
    inputs = children(1, 4, 3, 2)
    layer = built(ConvMatrixCaps, inputs, 2)
    variables = [*map(tf.Variable, inputs), *layer.weights]

    def loss():
        outputs = layer([tf.convert_to_tensor(x) for x in variables[:2]])
        return sum(tf.reduce_sum(tf.sin(x)) for x in outputs)

    with tf.GradientTape() as tape:
        value = loss()
    rng = np.random.default_rng(0)
    for variable, gradient in zip(variables, tape.gradient(value, variables), strict=True):
        start, move, ends = variable.numpy(), 1e-7 * rng.normal(size=variable.shape), []
        for sign in (1, -1, 0):
            variable.assign(start + sign * move)
            ends.append(float(loss()))
        expected = np.sum(tf.convert_to_tensor(gradient) * move)
        assert (ends[0] - ends[1]) / 2 == pytest.approx(expected, rel=1e-4)


def test_primary_capsules_are_linear_poses_and_sigmoid_activations():
    features = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype("float32")
    layer = PrimaryMatrixCaps(2)
    poses, activations = layer(features)
    linear = features @ layer.get_weights()[0][0, 0]
    np.testing.assert_allclose(poses, linear[..., :32].reshape(2, 3, 4, 2, 4, 4), atol=1e-5)
    np.testing.assert_allclose(activations, scipy.special.expit(linear[..., 32:]), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
def test_the_layers_save_and_load_in_a_users_model(dtype, tmp_path):
    images = keras.Input((9, 7, 2))
    x = PrimaryMatrixCaps(2, kernel_size=(3, 1), dtype=dtype)(images)
    x = ConvMatrixCaps(3, kernel_size=(3, 2), strides=(2, 1), routing=2, dtype=dtype)(x)
    outputs = DenseMatrixCaps(4, coordinate_addition=False, return_coupling=True, dtype=dtype)(x)
    model, batch = keras.Model(images, outputs), np.random.default_rng(0).random((3, 9, 7, 2))
    model.save(tmp_path / "model.keras")
    again = keras.models.load_model(tmp_path / "model.keras")(batch)
    for symbol, ours, theirs in zip(outputs, model(batch), again, strict=True):
        assert ours.shape[1:] == symbol.shape[1:] and ours.dtype == tf.float32
        np.testing.assert_array_equal(ours, theirs)


def test_the_papers_sizes_have_its_numbers_of_weights():
    small = {"conv_channels": 64, "num_prime_capsules": 8, "capsule_types": (16, 16)}
    for settings, thousands in (({}, 316), (small, 67)):
        model = capsules.MatrixCapsNet(num_classes=5, **settings)
        model.build((None, 32, 32, 1))
        assert round(model.count_params() / 1000) == thousands


def test_inputs_that_do_not_fit_are_refused():
    for layer, inputs in itertools.product(
        (ConvMatrixCaps, DenseMatrixCaps), (np.zeros((2, 3, 4)), [np.zeros((2, 3, 4))] * 2)
    ):
        with pytest.raises(ValueError, match="takes"):
            layer()(inputs)
    with pytest.raises(ValueError, match="too small"):
        ConvMatrixCaps()(children(1, 2, 2, 1))
    with pytest.raises(ValueError, match="too small"):
        capsules.MatrixCapsNet().build((None, 16, 16, 1))
