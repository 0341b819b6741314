"""The groups and the routing over them, against matrices in NumPy and SciPy."""

import keras
import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf
from scipy.spatial.transform import Rotation
from scipy.special import expit

from capsules import spread_loss
from capsules.group import SO2, SO3, GroupRouting, Product, Translations

GROUPS = [SO2(), Translations(3), SO3(), Product(SO2(), Translations(2), SO3())]
each_group = pytest.mark.parametrize("group", GROUPS, ids=lambda group: type(group).__name__)
each_weighting = pytest.mark.parametrize("weighting", ["linear", "sigmoid"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw(group, rng, *shape):
    """Random elements, [*shape, group.size]."""
    if isinstance(group, Product):
        return np.concatenate([draw(factor, rng, *shape) for factor in group.factors], axis=-1)
    if isinstance(group, SO3):
        turns = Rotation.from_quat(rng.normal(size=(int(np.prod(shape)), 4)))
        return turns.as_matrix().reshape(*shape, 9)
    x = rng.normal(size=(*shape, group.size))
    return x / np.linalg.norm(x, axis=-1, keepdims=True) if isinstance(group, SO2) else x


def as_matrix(group, x):
    if isinstance(group, Product):
        parts = np.split(x, np.cumsum([factor.size for factor in group.factors])[:-1])
        return scipy.linalg.block_diag(*map(as_matrix, group.factors, parts))
    if isinstance(group, Translations):
        return np.block([[np.eye(len(x)), x[:, None]], [np.zeros(len(x)), 1]])
    return x.reshape(3, 3) if isinstance(group, SO3) else np.array([[x[0], -x[1]], [x[1], x[0]]])


def pose(x):
    return tuple(tf.unstack(tf.convert_to_tensor(x), axis=-1))


def compose(group, g, h):
    return np.stack(group.compose(pose(g), pose(h)), axis=-1)


def mean(group, v, w):
    return tf.stack(group.mean(pose(v), tf.convert_to_tensor(w)), axis=-1)


def router(group, weighting, iterations=2):
    layer = GroupRouting(group, iterations, weighting, dtype="float64")
    layer.build()
    layer.set_weights([np.array(1.7), np.array(0.4)])
    return lambda votes, activations: layer((votes, activations))


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9)


@each_group
def test_composition_is_the_matrix_product(group, rng):
    g, h = draw(group, rng, 2)
    close(as_matrix(group, compose(group, g, h)), as_matrix(group, g) @ as_matrix(group, h))


@each_group
def test_the_mean_is_equivariant_and_the_distance_invariant(group, rng):
    g, p, v = draw(group, rng, 20), draw(group, rng, 20), draw(group, rng, 8, 20)
    w = rng.random((8, 20))
    close(mean(group, compose(group, g, v), w), compose(group, g, mean(group, v, w)))
    for measure in (group.distance, group.agreement):
        moved = measure(pose(compose(group, g, p)), pose(compose(group, g, v)))
        close(moved, measure(pose(p), pose(v)))
    assert np.all(group.distance(pose(p), pose(p)) < group.distance(pose(p), pose(v)))


def test_means_and_distances_are_the_textbook_ones(rng):
    w = rng.random(7)
    for _ in range(20):  # Scattered rotations often sum to a reflection.
        v = draw(SO3(), rng, 7)
        expected = Rotation.from_matrix(v.reshape(7, 3, 3)).mean(w).as_matrix()
        close(mean(SO3(), v, w), expected.ravel())
    close(SO3().distance(pose(v[0]), pose(v[1])), np.linalg.norm(v[0] - v[1]))
    both = Product(SO2(), Translations(2))
    v = draw(both, rng, 7)
    direction = w @ v[:, :2]
    close(mean(both, v, w), [*direction / np.linalg.norm(direction), *w @ v[:, 2:] / w.sum()])
    expected = np.linalg.norm(v[0, 2:] - v[1, 2:]) - v[0, :2] @ v[1, :2]
    close(both.distance(pose(v[0]), pose(v[1])), expected)


@pytest.mark.parametrize("agreeing", [False, True])
def test_the_so3_mean_has_the_true_gradient(agreeing, rng):
    v = np.tile(draw(SO3(), rng, 1), (3, 1)) if agreeing else draw(SO3(), rng, 3)
    w = rng.random(3)
    ours, numeric = tf.test.compute_gradient(lambda x: mean(SO3(), x, w), [v], delta=1e-6)
    np.testing.assert_allclose(ours[0], numeric[0], atol=1e-6)


@each_group
@each_weighting
def test_routing_is_equivariant_and_ignores_order(group, weighting, rng):
    route = router(group, weighting)
    p, t, a = draw(group, rng, 5, 8, 1), draw(group, rng, 8, 3), rng.random((5, 8))
    g, order = draw(group, rng, 5, 1), rng.permutation(8)
    poses, activations = route(votes := compose(group, p, t), a)
    moved = route(compose(group, compose(group, g[:, None], p), t), a)
    close(moved[0], compose(group, g, poses))
    close(moved[1], activations)
    for ours, theirs in zip(route(votes[:, order], a[:, order]), (poses, activations), strict=True):
        close(ours, theirs)


@each_group
@each_weighting
def test_identical_votes_win_and_silent_inputs_do_not_count(group, weighting, rng):
    route, p, a = router(group, weighting), draw(group, rng, 1, 1, 4), rng.random((1, 6))
    poses, top = route(np.tile(p, (1, 6, 1, 1)), a)
    close(poses, p[0])
    votes = draw(group, rng, 1, 6, 4)
    scattered = route(votes, a)
    assert np.all(top > scattered[1])
    silent = route(np.hstack([votes, draw(group, rng, 1, 1, 4)]), np.append(a, [[0]], axis=1))
    for ours, theirs in zip(silent, scattered, strict=True):
        close(ours, theirs)


@each_weighting
@pytest.mark.parametrize("iterations", [0, 1, 2])
def test_routing_follows_the_equations(weighting, iterations, rng):
    votes, a = draw(SO2(), rng, 6, 3), np.array([0.3, 0, 2, 1, 0.5, 0.1])[:, None]
    v, w = votes @ [1, 1j], a
    for _ in range(iterations + 1):
        p = np.exp(1j * np.angle((w * v).sum(axis=0)))
        cos = (p.conj() * v).real
        used, w = w, a * ((1 + cos) / 2 if weighting == "linear" else expit(1.7 * cos + 0.4))
    if weighting == "linear":
        expected = expit(1.7 * (used * (1 + cos) / 2).sum(axis=0) / 5 + 0.4 - 1)
    else:
        expected = expit(1.7 * cos[a[:, 0] > 0].mean(axis=0) + 0.4)
    poses, activations = router(SO2(), weighting, iterations)(votes, a[:, 0])
    close(poses.numpy() @ [1, 1j], p)
    close(activations, expected)


@each_group
@each_weighting
def test_cancelling_equal_and_absent_votes_stay_finite(group, weighting, rng):
    v = draw(group, rng, 1)
    votes = tf.constant([[v, -v], [v, v], [v, v]], tf.float64)
    a = tf.constant([[1, 1], [1, 1], [0, 0]], tf.float64)
    with tf.GradientTape() as tape:
        tape.watch([votes, a])
        poses, activations = router(group, weighting)(votes, a)
    assert not np.any(poses[0]) and not np.any(poses[2]) and not np.any(activations[2])
    for value in (poses, activations, *tape.gradient([poses, activations], [votes, a])):
        assert np.isfinite(value).all()


def test_a_functional_model_saves_its_group(rng, tmp_path):
    group = GROUPS[-1]
    inputs = [keras.Input((5, 2, group.size)), keras.Input((5,))]
    model = keras.Model(inputs, GroupRouting(group, 2, "sigmoid")(inputs))
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    batch = [draw(group, rng, 3, 5, 2), rng.random((3, 5))]
    assert loaded.layers[-1].group == group
    np.testing.assert_array_equal(loaded(batch)[0], model(batch)[0])


def test_the_spread_loss():
    a = np.float32([[0.9, 0.5, 0.1], [0.9, 0.5, 0.1]])
    loss = spread_loss([[1, 0, 0], [0, 1, 1]], a, 0.6)
    np.testing.assert_allclose(loss, [0.2**2, 1.0**2 + 1.4**2], atol=1e-6)
