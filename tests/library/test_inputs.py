"""What the library makes of the images, weights and settings that users give it."""

import itertools

import keras
import numpy as np
import pandas
import pytest
import tensorflow as tf
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import capsules
import data
from capsules.framed import frame
from capsules.inputs.intake import Intake
from data.split import ArraySplit
from tests import sample_files

IMAGES, LABELS = sample_files.digits(16, classes=2)


def small(**settings):
    keras.utils.set_random_seed(0)
    sizes = {"conv_channels": 2, "num_prime_capsules": 1, "routing": 1, "decoder_units": (4,)}
    model = capsules.SparseCaps(**sizes | settings)
    model.build(IMAGES.shape)
    return model


@pytest.mark.parametrize(
    "settings",
    [
        {"size": (28, 28), "source_size": (28, 28), "channels": 1, "pad": 6, "digits": True},
        {"size": (20, 24), "source_size": (28, 28), "channels": 3, "pad": 1, "invert": True},
        {"size": (32, 32), "source_size": None, "channels": 2, "crop": (24, 21)},
        {"size": (30, 30), "source_size": (30, 30), "channels": 4},
        {"size": (20, 27), "channels": 3, "pad": 2, "keep_proportions": True, "invert": True},
    ],
)
def test_the_intake_shows_a_model_what_training_did(settings):
    intake, training = Intake(**settings), data.Preprocessing(**settings)
    any_shape = tf.function(intake, input_signature=[tf.TensorSpec([None] * 4)], autograph=False)
    sizes = [(28, 28), (40, 40), (9, 25), (97, 50), training.input_shape[:2]]
    for size, channels in itertools.product(sizes, (1, 2, 3, 4)):
        split = ArraySplit(sample_files.noise(2, *size, channels) // np.uint8([[[[1]]], [[[9]]]]))
        images, expected = split.read([0, 1]), training.apply(split).read([0, 1])
        for way in (intake, any_shape):
            np.testing.assert_allclose(way(tf.constant(images)), expected, atol=2e-5)


def test_the_intake_lays_transparent_images_on_the_runs_ground():
    half_clear = tf.constant([[[[0.2, 0.2, 0.2, 0.5]]]])
    seen = Intake((1, 1), 1, backdrop=0.5)(half_clear)
    np.testing.assert_allclose(seen, [[[[0.5 * 0.2 + 0.5 * 0.5]]]], atol=1e-6)


def test_an_image_of_weight_0_teaches_nothing():
    weighted, halved = small(mask_type="none"), small(mask_type="none")
    for model in (weighted, halved):
        model.compile(keras.optimizers.SGD(0.01))
    weights = np.repeat([2.0, 0], 8)
    history = weighted.fit(
        IMAGES, sample_weight=weights, validation_data=(IMAGES, None, weights), verbose=0
    )
    halved.fit(IMAGES[:8], verbose=0)
    for ours, theirs in zip(weighted.get_weights(), halved.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    expected = pytest.approx(halved.evaluate(IMAGES[:8], verbose=0), rel=1e-5)
    assert weighted.evaluate(IMAGES, sample_weight=weights, verbose=0) == expected
    assert history.history["val_loss"][0] == expected
    with pytest.raises(ValueError, match="each of the 16"):
        weighted.fit(IMAGES, sample_weight=weights[:3])


def test_class_weights_weigh_the_loss():
    model = capsules.ConvNet(conv_channels=2, hidden_units=4, num_classes=2)
    model.compile(keras.optimizers.SGD(0.0))
    history = model.fit(IMAGES, LABELS, class_weight={0: 2, 1: 0}, verbose=0)
    expected = model.evaluate(IMAGES[LABELS == 0], LABELS[LABELS == 0], verbose=0)
    assert history.history["loss"][0] == pytest.approx(expected, rel=1e-5)


def test_pixels_that_no_decoder_can_draw_are_refused():
    model, signed = small(), np.float32(IMAGES / 127.5 - 1)
    for use in (model.fit, model.encode, capsules.CapsuleTransformer().fit):
        with pytest.raises(ValueError, match="from -1 to 1"):
            use(signed)
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of range"):
        model.fit(tf.data.Dataset.from_tensors(signed), verbose=0)
    rows = IMAGES.reshape(16, -1)
    for scaler in (StandardScaler(), StandardScaler(with_mean=False)):
        with pytest.raises(ValueError, match="do not standardize"):
            capsules.CapsuleTransformer().fit(scaler.fit_transform(rows))


def test_the_transformer_holds_named_columns_to_their_order():
    table = pandas.DataFrame(IMAGES.reshape(16, -1)).add_prefix("pixel")
    fitted = capsules.CapsuleTransformer(conv_channels=2, num_prime_capsules=1).fit(table)
    np.testing.assert_array_equal(fitted.transform(table), fitted.transform(IMAGES))
    with pytest.raises(ValueError, match="same order"):
        fitted.transform(table[sorted(table.columns)])


def test_a_short_fit_of_the_transformer_keeps_its_codes_apart():
    images, labels = sample_files.digits(1000)
    encoder = capsules.CapsuleTransformer(conv_channels=64, num_prime_capsules=8, random_state=0)
    codes = encoder.fit_transform(images)
    assert SVC().fit(codes[:700], labels[:700]).score(codes[700:], labels[700:]) > 0.8
    error = np.square(encoder.inverse_transform(codes) - images).mean()
    assert error < 1.1 * images.var(axis=0).mean()


def test_the_decoder_starts_at_the_mean_image_once():
    model = small(start_at_mean=True)
    model.compile(keras.optimizers.SGD(0.0))
    model.fit(tf.data.Dataset.from_tensor_slices(IMAGES).batch(8), verbose=0)
    model.fit(255 - IMAGES, verbose=0)
    start = tf.sigmoid(model.decoder.dense_layers[-1].bias)
    np.testing.assert_allclose(start, (IMAGES / 255).mean(0).clip(0.01, 0.99).ravel(), atol=1e-5)


def test_an_iterator_over_a_folder_is_encoded_once_and_in_order(tmp_path):
    sample_files.write_image_folder(tmp_path, IMAGES, LABELS)
    generator = tf.keras.preprocessing.image.ImageDataGenerator(rescale=1 / 255)

    def flow(**options):
        return generator.flow_from_directory(
            tmp_path, (28, 28), "grayscale", batch_size=5, **options
        )

    for model in (small(), capsules.load_pretrained()):
        expected = model.encode(IMAGES[np.argsort(LABELS, kind="stable")])
        np.testing.assert_allclose(model.encode(flow(shuffle=False)), expected, atol=1e-4)
        for source, cause in ((flow(), "shuffle=False"), (itertools.repeat(IMAGES), "never end")):
            with pytest.raises(ValueError, match=cause):
                model.encode(source)
    with pytest.raises(ValueError, match="never end"):
        capsules.CapsuleTransformer().fit(flow())


def test_a_file_that_would_not_load_is_not_written(tmp_path):
    model = small()
    with pytest.raises(ValueError, match=r"\.keras"):
        model.save(tmp_path / "model.h5")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match=r"\.keras"):
        keras.saving.save_model(model, tmp_path / "model.h5")


@pytest.mark.parametrize(
    ("settings", "band"),
    [
        ({}, (0.03, 0.12)),
        ({"num_latent_capsules": 8}, (0.06, 0.24)),
        ({"num_latent_capsules": 64}, (0.0075, 0.03)),
        ({"num_latent_capsules": 8, "auto_band": False}, (0.03, 0.12)),
        ({"num_latent_capsules": 8, "target_min_freq": 0.03}, (0.03, 0.24)),
        (
            {"num_latent_capsules": 8, "target_min_freq": 0.03, "target_max_freq": 0.12},
            (0.03, 0.12),
        ),
    ],
)
def test_the_band_suits_the_capsules_unless_it_is_given(settings, band):
    mask = capsules.SparseCaps.from_config(small(**settings).get_config()).sparse_mask
    assert (mask.target_min_freq, mask.target_max_freq) == pytest.approx(band)


def test_the_layers_band_suits_its_input():
    mask = capsules.SparseMask(1)
    mask.build([(None, 8, 4), (None, 10, 8)])
    assert (mask.target_min_freq, mask.target_max_freq) == pytest.approx((0.06, 0.24))


def test_a_digit_in_a_far_corner_keeps_its_pose_under_a_gpus_rounding(monkeypatch):
    def to_tf32(x):
        bits = tf.bitcast(tf.convert_to_tensor(x, tf.float32), tf.int32)
        return tf.bitcast(tf.bitwise.bitwise_and(bits + 0x1000, ~0x1FFF), tf.float32)

    matmul, einsum = tf.matmul, tf.einsum
    monkeypatch.setattr(
        type(tf.constant(0)), "__matmul__", lambda a, b: matmul(*map(to_tf32, (a, b)))
    )
    monkeypatch.setattr(tf, "matmul", lambda a, b, **how: matmul(to_tf32(a), to_tf32(b), **how))
    monkeypatch.setattr(tf, "einsum", lambda how, *parts: einsum(how, *map(to_tf32, parts)))
    pages = np.float32(np.pad(IMAGES[..., None], [(0, 0), (228, 0), (228, 0), (0, 0)]) / 255)
    _, poses = capsules.Frame()(pages)
    for page, pose in zip(pages[..., 0], poses.numpy()[:, 0], strict=True):
        points, ink = np.argwhere(page), page[page > 0].astype(float)
        spread = np.cov(points.T, aweights=ink, bias=True) + frame._PIXEL_VARIANCE * np.eye(2)
        np.testing.assert_allclose(pose[:2], np.average(points, 0, ink), atol=1e-3)
        expected = frame._HEIGHT * np.sqrt(spread[0, 0]), spread[0, 1] / spread[0, 0]
        np.testing.assert_allclose(pose[[3, 5]], expected, atol=1e-3)
