import doctest
import pickle

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import capsules
from capsules.schedules import FlooredDecay
from tests import sample_files
from tests.processes import finish, python

TINY = {"conv_channels": 4, "num_prime_capsules": 2, "decoder_units": (16,)}
IMAGES, LABELS = sample_files.digits(200)


@pytest.fixture(scope="module")
def trained():
    keras.utils.set_random_seed(0)
    model = capsules.SparseCaps(**TINY)
    model.fit(IMAGES, batch_size=4, epochs=2, verbose=0)
    return model


def test_fit_needs_no_labels_and_boosts_every_50_batches(trained):
    assert trained.history.history["loss"][1] < trained.history.history["loss"][0]
    assert trained.sparse_mask.frequency.numpy().sum() == pytest.approx(1, abs=1e-4)
    assert trained.sparse_mask.boost.numpy().max() == pytest.approx(1.2)


def test_a_code_is_the_same_alone_and_inference_changes_nothing(trained):
    before = trained.get_weights()
    together = trained.encode(IMAGES[:7], batch_size=5)
    assert together.shape == (7, 16, 16) and trained.encode(IMAGES[:0]).shape == (0, 16, 16)
    np.testing.assert_allclose(
        trained.encode(IMAGES[6:7, ..., None] / 255), together[6:], atol=1e-6
    )
    predicted = trained.predict(IMAGES[:7], verbose=0)
    np.testing.assert_allclose(predicted["latent"], together, atol=1e-6)
    error = np.square(predicted["reconstruction"][..., 0] - IMAGES[:7] / 255).sum() / 7
    assert trained.evaluate(IMAGES[:7], verbose=0) == pytest.approx(error, 1e-5)
    for old, new in zip(before, trained.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


def test_a_saved_model_opens_in_a_fresh_process_which_import_leaves_alone(trained, tmp_path):
    trained.save(tmp_path / "model.keras")
    np.save(tmp_path / "images.npy", IMAGES[:3])
    script = """
import os, capsules, keras, numpy as np
assert "TF_ENABLE_ONEDNN_OPTS" not in os.environ
model = keras.models.load_model("model.keras")
mask = model.sparse_mask
np.savez("out.npz", model.encode(np.load("images.npy")), mask.frequency, mask.boost,
         model.optimizer.iterations)
"""
    finish(python("-c", script, cold=True, cwd=tmp_path))
    mask = trained.sparse_mask
    expected = trained.encode(IMAGES[:3]), mask.frequency.numpy(), mask.boost.numpy(), 100
    for loaded, value in zip(np.load(tmp_path / "out.npz").values(), expected, strict=True):
        np.testing.assert_allclose(loaded, value, atol=1e-6)


def test_a_data_set_of_oblong_colour_images():
    images = sample_files.noise(5, 19, 26, 3)
    model = capsules.SparseCaps(**TINY, routing=1)
    model.fit(tf.data.Dataset.from_tensor_slices(images).batch(2), shuffle=False, verbose=0)
    assert model.sparse_mask.steps.numpy() == 3
    assert model.decode(model.encode(images)).shape == images.shape
    streamed = model.encode(tf.data.Dataset.from_tensor_slices({"image": images}).batch(2))
    np.testing.assert_allclose(streamed, model.encode(list(images)), atol=1e-6)


@pytest.mark.parametrize("classes", [2, 10])
def test_one_hot_labels_mean_what_indices_do(classes):
    model = capsules.ConvNet(num_classes=classes, conv_channels=2, hidden_units=4)
    model.compile()
    labels = LABELS[:8] % classes
    one_hot = np.eye(classes)[labels]
    assert model.test_on_batch(IMAGES[:8], one_hot) == model.test_on_batch(IMAGES[:8], labels)


@pytest.mark.parametrize(
    ("method", "images", "labels", "cause"),
    [
        *((method, np.float32(IMAGES), LABELS, "divide by 255") for method in ("fit", "predict")),
        ("evaluate", IMAGES, LABELS + 100, "from 0 to 9"),
        ("evaluate", IMAGES, np.full((200, 10), 0.1), "rows of 0 and 1"),
    ],
)
def test_bad_values_in_a_data_set_are_named(method, images, labels, cause):
    model = capsules.ConvNet(conv_channels=2, hidden_units=4)
    model.compile()
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        getattr(model, method)(tf.data.Dataset.from_tensors((images, labels)), verbose=0)


def test_length_and_squash_are_saved_with_a_functional_model(tmp_path):
    inputs = keras.Input((3, 2))
    keras.Model(inputs, capsules.length(capsules.squash(inputs))).save(tmp_path / "head.keras")
    model = keras.models.load_model(tmp_path / "head.keras")
    np.testing.assert_allclose(
        model(np.array([[[3.0, 4], [0, 0], [1, 0]]])), [[25 / 26, 0, 0.5]], 1e-6
    )


@pytest.mark.parametrize("loss_type", ["softmax", "sigmoid"])
def test_losses_that_take_lengths_as_logits(loss_type):
    model = capsules.SparseCaps(
        **TINY, routing=1, unsupervised=False, remake=False, loss_type=loss_type
    )
    logits, targets = np.linalg.norm(model.encode(IMAGES[:4]), axis=2), np.eye(16)[LABELS[:4]]
    expected = {
        "softmax": -(targets * scipy.special.log_softmax(logits, axis=1)).sum() / 4,
        "sigmoid": np.mean(np.logaddexp(0, logits) - logits * targets / 2),
    }
    model.compile()
    assert model.test_on_batch(IMAGES[:4], LABELS[:4]) == pytest.approx(expected[loss_type], 1e-5)


def test_each_of_two_digits_is_drawn_from_its_own_capsule():
    model = capsules.SparseCaps(**TINY, routing=1, unsupervised=False, mask_type="label")
    parts, labels = np.float32(IMAGES[None, :2, ..., None] / 255), np.array([[3, 1]])
    image = np.minimum(parts.sum(axis=1), 1)
    v = model.encode(image)
    drawn = model.decode(np.eye(16)[labels[0], :, None] * v)
    margin = capsules.margin_loss(np.eye(16)[labels].sum(axis=1), np.linalg.norm(v, axis=2))
    model.compile()
    loss = model.test_step({"images": tf.constant(image), "labels": labels, "parts": parts})["loss"]
    assert float(loss) == pytest.approx(
        float(margin[0]) + 0.005 * np.square(drawn - parts[0]).sum(), 1e-5
    )


def test_the_baseline_has_upstreams_size_and_learns():
    model = capsules.ConvNet()
    model.build((None, 40, 40, 1))
    weights = 26 * 512 + (25 * 512 + 1) * 256 + (7 * 7 * 256 + 1) * 1024 + 1025 * 10
    assert model.count_params() == weights
    keras.utils.set_random_seed(0)
    model = capsules.ConvNet(conv_channels=(4, 8), hidden_units=32, learning_rate=0.01)
    model.fit(IMAGES, LABELS, batch_size=20, epochs=8, verbose=0)
    assert np.mean(np.argmax(model(IMAGES)["scores"], axis=1) == LABELS) > 0.8


def test_the_rate_decays_smoothly_to_its_floor():
    rate = FlooredDecay(0.001, 2000, 0.96)
    np.testing.assert_allclose([rate(1000), rate(10**7)], [0.001 * 0.96**0.5, 1e-6], 1e-6)


def test_the_rate_warms_up_evenly_and_a_saved_optimizer_keeps_that():
    settings = {"learning_rate": 0.005, "decay_rate": 0.5, "decay_steps": 1, "warmup_steps": 3}
    optimizer = capsules.SparseCaps(**settings).hparams.adam()
    optimizer, rates = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer)), []
    for step in range(5):
        optimizer.iterations.assign(step)
        rates.append(float(optimizer.learning_rate))
    shares = np.array([0.25, 0.5, 0.75, 1, 1])
    np.testing.assert_allclose(rates, 0.005 * 0.5 ** np.arange(5) * shares, 1e-6)


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda model: model.encode(IMAGES.astype(float)), "divide by 255"),
        (lambda model: model.encode(IMAGES // 128), "0 and 1"),
        (lambda model: model.encode(IMAGES * np.nan), "NaN"),
        (lambda model: model.encode(IMAGES[:, :20]), r"shape \(28, 28, 1\)"),
        (lambda model: model.encode(IMAGES[0]), "height, width"),
        (lambda _: capsules.SparseCaps().fit(IMAGES[:, :16]), "17×17"),
        (lambda _: capsules.ConvNet(conv_channels=2).fit(IMAGES), "needs labels"),
        (lambda _: capsules.ConvNet(num_classes=3).fit(IMAGES, LABELS), "from 0 to 2"),
        (lambda _: capsules.SparseCaps(remake=False), "no loss"),
    ],
)
def test_bad_input_is_named(trained, use, cause):
    with pytest.raises(ValueError, match=cause):
        use(trained)


def test_the_docstrings_example():
    assert doctest.testmod(capsules.model) == (0, 4)


def transformer(**settings):
    hparams = {"decoder_units": (64,), "routing": 2}
    return capsules.CapsuleTransformer(
        conv_channels=4, num_prime_capsules=2, hparams=hparams, random_state=0, **settings
    )


def test_the_transformer_clones_pickles_and_inverts(tmp_path):
    rows = IMAGES.reshape(200, -1).astype(float)
    with pytest.raises(NotFittedError):
        transformer().transform(rows)
    fitted = transformer(epochs=40, batch_size=20, learning_rate=0.005).fit(rows)
    codes = fitted.transform(rows)
    assert codes.shape == (200, len(fitted.get_feature_names_out())) == (200, 256)
    (tmp_path / "pickled").write_bytes(pickle.dumps((fitted, rows)))
    script = """
import pickle, sys, numpy as np
fitted, rows = pickle.load(open(sys.argv[1], "rb"))
np.save(sys.argv[2], fitted.transform(rows))
"""
    finish(python("-c", script, tmp_path / "pickled", tmp_path / "codes.npy"))
    np.testing.assert_allclose(np.load(tmp_path / "codes.npy"), codes, atol=1e-6)
    for unlike, cause in ((rows / 255, "Scale alike"), (rows.reshape(200, 14, 56), "shape")):
        with pytest.raises(ValueError, match=cause):
            fitted.transform(unlike)
    assert clone(fitted).get_params() == fitted.get_params()

    assert np.square(fitted.inverse_transform(codes) - rows).mean() < 0.8 * rows.var(axis=0).mean()
    exact = fitted.model_.activations(IMAGES, ["reconstruction"])["reconstruction"]
    drawn = fitted.set_params(masked=True).inverse_transform(fitted.transform(rows))
    np.testing.assert_allclose(drawn, 255 * exact.reshape(200, -1), atol=0.01)


def test_the_transformer_repeats_itself_in_a_grid_search():
    pipeline = make_pipeline(transformer(), StandardScaler(), LogisticRegression())
    grid = {"capsuletransformer__num_latent_atoms": [4, 4]}
    halves = [(np.arange(100), np.arange(100, 200))]
    search = GridSearchCV(pipeline, grid, cv=halves, refit=False, error_score="raise")
    first, second = search.fit(IMAGES, LABELS).cv_results_["mean_test_score"]
    assert first == second > 0.4
