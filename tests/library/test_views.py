"""The parts of `ViewCaps`, each beside its definition, and the real ResNet-18."""

import pickle
import shutil

import keras
import numpy as np
import pytest
import safetensors.numpy
import scipy.linalg
import scipy.ndimage
import tensorflow as tf
from scipy.special import log_softmax, softmax
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from capsules import ViewCaps, ViewTransformer
from capsules.views import augment, bank, losses, resnet_weights
from capsules.views.calibration import Calibration
from capsules.views.stems import ResNetStem
from tests import sample_files

IMAGES, LABELS = sample_files.digits(60, classes=2)
SMALL = {"side": 32, "num_prime_atoms": 8, "num_latent_capsules": 4, "num_latent_atoms": 4}


def test_the_real_stem_gives_the_numbers_of_timm(monkeypatch):
    monkeypatch.delenv("SPARSECAPS_OFFLINE")
    try:
        folder = resnet_weights.fetched().parent
    except ValueError:
        pytest.skip("The model hub is out of reach, and ResNet-18 is not in its cache.")
    stem = ResNetStem()
    stem.build((None, 96, 96, 3))
    stem.load(str(folder))
    row, column, k = np.ogrid[:96, :96, :3]
    found = stem.stages(np.float32(np.sin(0.3 * row + k) * np.cos(0.2 * column))[None]).numpy()[0]
    assert found.shape == (6, 6, 256)
    assert np.unravel_index(found.argmax(), found.shape) == (1, 5, 54)
    np.testing.assert_allclose([found.mean(), found.max()], [1.140032, 17.25908], 1e-5)


def test_other_weights_are_refused_by_name(cached_resnet, tmp_path):
    def fit():
        ViewCaps(stem_dir=str(tmp_path), **SMALL).fit(IMAGES)

    with pytest.raises(ValueError, match=r"there is no .*model\.safetensors"):
        fit()
    path, whole = tmp_path / "model.safetensors", cached_resnet / "model.safetensors"
    weights = safetensors.numpy.load_file(whole)
    narrow = weights | {"conv1.weight": weights["conv1.weight"][:, :1].copy()}
    for content in (whole.read_bytes()[:5000], *map(safetensors.numpy.save, (narrow, {}))):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged, or is not timm's ResNet-18"):
            fit()


def test_a_saved_model_needs_neither_the_folder_nor_the_hub(cached_resnet, tmp_path):
    folder = shutil.copytree(cached_resnet, tmp_path / "private")
    model = ViewCaps(stem_dir=str(folder), **SMALL)
    model.fit(IMAGES, epochs=1, verbose=0)
    model.save(tmp_path / "views.keras")
    shutil.rmtree(folder)
    loaded = keras.models.load_model(tmp_path / "views.keras")
    assert loaded.hparams.stem_dir is None
    np.testing.assert_array_equal(loaded.encode(IMAGES[:3]), model.encode(IMAGES[:3]))
    loaded.fit(IMAGES[::2], epochs=1, verbose=0)
    for part in ("stem", "calibration"):
        np.testing.assert_equal(*(getattr(each, part).get_weights() for each in (loaded, model)))
    assert not np.allclose(loaded.head.get_weights()[0], model.head.get_weights()[0])


@pytest.mark.parametrize("shear", [0, 0.4])
def test_a_mild_view_is_the_warp_and_the_gamma_that_its_noise_names(shear):
    image = scipy.ndimage.gaussian_filter(sample_files.noise(24, 24) / 255, 1)
    zoom, turn, down, across, gamma = 0.5, -0.8, 0.3, -1.0, 0.6
    distortions = augment.Distortions(shear=shear)
    noise = np.zeros((1, augment.noise_size(1, distortions)), np.float32)
    noise[0, augment.noise_size(1) :] = 1
    noise[0, [0, 2, 4, 5, 6]] = zoom, turn, down, across, gamma
    squares = tf.constant(image[None, ..., None], tf.float32)
    view = augment.random_view(squares, tf.constant(noise), augment.MILD, "upright", distortions)

    cos, sin = np.cos(np.radians(10 * turn)), np.sin(np.radians(10 * turn))
    matrix, middle = np.exp(0.2 * zoom) * np.array([[cos, sin], [-sin, cos]]), np.full(2, 11.5)
    matrix = matrix @ [[1, 0], [shear / 2, 1]]
    offset = middle - matrix @ middle + 0.07 * 24 * np.array([down, across])
    warped = scipy.ndimage.affine_transform(image, matrix, offset, order=1, mode="nearest")
    np.testing.assert_allclose(view[0, ..., 0], warped ** np.exp(0.3 * gamma), atol=1e-5)


def test_a_wide_image_keeps_its_proportions():
    rows, columns = np.ogrid[-10:10:20j, -30:30:60j]
    disc = np.float32(np.hypot(rows, columns) < 8)[None, ..., None]
    square = augment.squared(tf.constant(disc), 96).numpy()[0, ..., 0] > 0.5
    assert square.any(axis=0).sum() == square.any(axis=1).sum() == 26


def test_the_losses_are_their_equations():
    generator = np.random.default_rng(0)
    codes, support = generator.normal(size=(10, 6)), generator.uniform(0.5, 2, (10, 3))
    mask, partner = np.eye(3)[support.argmax(axis=1)], (np.arange(10) + 5) % 10

    z = normalize(codes)
    logits = z @ z.T / 0.3 + np.diag(np.full(10, -np.inf))
    expected = -log_softmax(logits, axis=1)[np.arange(10), partner]
    found = losses.contrast_loss(tf.constant(codes), 0.3)
    np.testing.assert_allclose(found, (expected[:5] + expected[5:]) / 2, 1e-5)

    z = normalize(codes - codes.mean(axis=0))
    centres = normalize([z[mask[:, j] == 1].mean(axis=0) for j in range(3)])
    targets = softmax((z + z[partner]) @ centres.T / 0.2, axis=1)
    for _ in range(3):
        targets = normalize(normalize(targets, "l1", axis=0), "l1")
    expected = -(targets * np.log(normalize(support**10, "l1"))).sum(axis=1)
    found = losses.cluster_loss(*map(tf.constant, (codes, mask, support)))
    np.testing.assert_allclose(found, (expected[:5] + expected[5:]) / 2, 1e-4)


def test_the_steady_axes_solve_fishers_problem():
    generator = np.random.default_rng(0)
    images = generator.normal(size=(200, 1, 12)) * np.linspace(1, 2, 12)
    grids = 5 + images + generator.normal(size=(200, 5, 12)) * np.linspace(0.1, 3, 12)
    calibration = Calibration(3)
    calibration.build((None, 2, 2, 3))
    calibration.fit(grids.reshape(200, 5, 2, 2, 3))

    centres = grids.mean(axis=1)
    within = np.cov((grids - centres[:, None]).reshape(-1, 12).T)
    shrunk = within + 0.3 * np.trace(within) / 12 * np.eye(12)
    expected = (centres - centres.mean(0)) @ scipy.linalg.eigh(np.cov(centres.T), shrunk)[1][
        :, :-4:-1
    ]
    expected /= np.sqrt(np.square(expected).sum(axis=1).mean())
    found = calibration.steady(calibration(np.float32(centres).reshape(200, 2, 2, 3)))
    np.testing.assert_allclose(np.abs(found), np.abs(expected), atol=1e-4)


def test_a_pair_is_two_views_of_one_image_or_of_neighbours():
    angles = np.arange(100) ** 2 / 4000  # Ever further apart, so the nearest is the one before.
    neighbours = bank.nearest(np.c_[np.cos(angles), np.sin(angles)], 1)
    np.testing.assert_array_equal(neighbours[:, 0], [1, *range(99)])
    views = bank.ViewBank(np.stack(np.mgrid[:100, :5], axis=2), neighbours, seed=0)
    pairs = np.concatenate([views.pairs(step, 50) for step in range(20)])
    (image, view), (partner, other) = pairs.transpose(1, 2, 0).astype(int)
    assert (view != other).all() and set(view) == set(other) == set(range(5))
    assert ((partner == image) | (partner == neighbours[image, 0])).all()
    assert np.mean(partner == image) == pytest.approx(0.5, abs=0.05)
    assert len(set(image[:50])) == 50 and set(image[:50]) != set(image[50:100])


def test_each_capsule_comes_to_own_the_images_of_one_planted_kind():
    keras.utils.set_random_seed(0)
    generator, kinds = np.random.default_rng(0), np.arange(200) % 4
    images = generator.normal(size=(4, 2304))[kinds] + generator.normal(size=(200, 2304))
    grids = (images[:, None] + generator.normal(size=(200, 5, 2304))).reshape(200, 5, 3, 3, 256)
    model = ViewCaps(num_prime_atoms=32, num_latent_capsules=4)
    model.build((None, 32, 32, 1))
    model.calibration.fit(grids)
    model.fit(bank.Pairs(bank.ViewBank(grids, bank.nearest(images, 10), 0), 64, 300), verbose=0)

    outputs = model.outputs_of_grids(tf.constant(grids.swapaxes(0, 1), tf.float32))
    assert adjusted_rand_score(kinds, np.argmax(outputs["mask"], axis=1)) == 1
    steady = outputs["latent"].numpy()[:, 4:]
    assert np.square(steady).sum() / 200 == pytest.approx(1, 1e-3)


@pytest.mark.usefixtures("cached_resnet")
@pytest.mark.parametrize(
    ("images", "settings"),
    [
        (np.zeros((4, 9, 9), "uint8"), {}),
        (sample_files.noise(2, 1, 70, 7), {"head": "mlp"}),
        (sample_files.noise(5, 40, 33, 2), {"mask_type": "none", "routing": 1}),
    ],
    ids=["blank", "one row in seven channels", "stereo"],
)
def test_odd_images_give_finite_codes(images, settings):
    model = ViewCaps(**SMALL, **settings)
    assert np.isfinite(model.fit(images, epochs=2, verbose=0).history["loss"]).all()
    codes = model.encode(images)
    assert codes.shape == (len(images), 8, 4) and np.isfinite(codes).all()


@pytest.mark.usefixtures("cached_resnet")
def test_a_stream_of_images_loads_the_stem_too():
    streamed, banked = ViewCaps(**SMALL), ViewCaps(**SMALL)
    streamed.fit(tf.data.Dataset.from_tensor_slices(IMAGES).batch(30), shuffle=False, verbose=0)
    banked.fit(IMAGES, epochs=1, verbose=0)
    assert streamed.optimizer.iterations.numpy() == 2
    np.testing.assert_equal(streamed.stem.get_weights(), banked.stem.get_weights())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"orientation": "sideways"}, "upright, any"),
        ({"side": 100}, "multiple of 32"),
        ({"stem": "scratch", "stem_dir": "here"}, "no effect"),
        ({"conv_channels": (8,)}, "no effect"),
        ({"routing": 1}, "same support"),
        ({"dropout": 1}, "dropout"),
        ({"patch": 2}, "patch"),
        ({"shear": -1}, "shear"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ViewCaps(**settings)


@pytest.mark.usefixtures("cached_resnet")
@pytest.mark.parametrize("stem", ["resnet18", "scratch"])
def test_the_transformer_follows_its_seed_and_pickles(stem):
    rows = IMAGES[:20].reshape(20, -1)
    transformer = ViewTransformer(stem=stem, steps=4, batch_size=10, hparams=SMALL, random_state=0)
    codes = transformer.fit_transform(rows)
    assert transformer.model_.optimizer.iterations.numpy() == 4
    np.testing.assert_array_equal(codes, transformer.model_.encode(IMAGES[:20]).reshape(20, -1))
    assert len(transformer.get_feature_names_out()) == codes.shape[1]
    np.testing.assert_allclose(clone(transformer).fit_transform(rows), codes, atol=1e-5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(transformer)).transform(rows), codes)


@pytest.mark.usefixtures("cached_resnet")
def test_a_code_has_a_gradient_for_the_pixels():
    model, image = ViewCaps(**SMALL), tf.constant(IMAGES[:1, ..., None] / 255, tf.float32)
    model.before_training(lambda: IMAGES[:8])
    with tf.GradientTape() as tape:
        tape.watch(image)
        code = model(image)["latent"]
    gradient = tape.gradient(code, image).numpy()
    assert np.isfinite(gradient).all() and gradient.any()
