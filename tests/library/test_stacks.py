"""Several routed layers, EM routing under the mask, and the band that follows a layer's size."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import capsules
from tests import sample_files

TINY = {"conv_channels": 4, "num_prime_capsules": 2, "decoder_units": (16,)}
IMAGES, LABELS = sample_files.digits(32)


def model_with(**settings):
    keras.utils.set_random_seed(0)
    model = capsules.SparseCaps(**TINY | settings)
    model.build(IMAGES.shape)
    return model


@pytest.mark.parametrize("mask_type", ["weighted-routing", "none"])
@pytest.mark.parametrize("routing_type", ["dynamic", "em"])
def test_gradients_neither_vanish_nor_explode_with_depth(routing_type, mask_type):
    def first_gradient(layers):
        model = model_with(num_latent_layers=layers, routing_type=routing_type, mask_type=mask_type)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(IMAGES[:8])["reconstruction"]))
        gradients = tape.gradient(loss, model.trainable_weights)
        assert all(np.isfinite(tf.convert_to_tensor(g)).all() for g in gradients)
        return np.linalg.norm(gradients[0])

    assert 0.01 < first_gradient(3) / first_gradient(1) < 100


def test_each_layer_routes_the_masked_capsules_of_the_one_below():
    model = model_with(num_latent_layers=3)
    outputs = model.activations(IMAGES[:4], model.activation_names)
    layers = [layer for layer, _ in model.levels().values()]
    for below, above, layer in (("_1", "_2", layers[1]), ("_2", "", layers[2])):
        mask = outputs[f"mask{below}"]
        assert np.all(np.count_nonzero(mask, axis=1) == 6)
        gain = 16 / np.linalg.norm(np.exp(-0.8 * np.arange(6)))
        latent, _ = layer(gain * mask[..., None] * outputs[f"latent{below}"])
        np.testing.assert_allclose(outputs[f"latent{above}"], latent, atol=1e-5)


def test_each_layer_keeps_its_own_frequencies_and_boosts(tmp_path):
    model = model_with(num_latent_layers=2, boost_step=1)
    supports = model.activations(IMAGES, ["support_1", "support"])
    model.fit(IMAGES, batch_size=32, verbose=0)
    model.save(tmp_path / "deep.keras")
    levels = keras.models.load_model(tmp_path / "deep.keras").levels()
    for suffix, (_, mask) in levels.items():
        wins = np.bincount(supports[f"support{suffix}"].argmax(axis=1), minlength=16) / 32
        np.testing.assert_allclose(mask.frequency, wins, atol=1e-6)
        np.testing.assert_allclose(mask.boost, np.where(wins < 0.03, 1.1, 1), atol=1e-6)


def test_em_support_is_a_share_of_the_activation():
    model = model_with(routing_type="em")
    outputs = model.activations(IMAGES[:4], model.activation_names)
    _, active = model.primary_caps(model.conv(model._prepared(tf.constant(IMAGES[:4]))))
    shares = outputs["coupling"].sum(axis=1) / np.sum(active, axis=(1, 2, 3))[:, None]
    np.testing.assert_allclose(outputs["support"], shares + 0.01, atol=1e-5)
    np.testing.assert_array_equal(outputs["mask"].argmax(axis=1), shares.argmax(axis=1))


def test_supervised_em_draws_from_the_class_that_it_predicts():
    model = model_with(routing_type="em", mask_type="label", unsupervised=False)
    kernel = model.latent_caps.kernel
    kernel.assign(kernel * np.linspace(1, 3, 16)[:, None, None])
    outputs = model.activations(IMAGES, ["latent", "scores", "mask"])
    predicted = outputs["scores"].argmax(axis=1)
    assert np.any(np.linalg.norm(outputs["latent"], axis=2).argmax(axis=1) != predicted)
    np.testing.assert_array_equal(outputs["mask"].argmax(axis=1), predicted)


@pytest.mark.parametrize("count", [1, 2, 8, 16, 64, 1000])
def test_a_layers_own_band_can_be_met(count):
    low, high = capsules.band_for(count)
    assert 0 < low < 1 / count <= high <= 1
    mask = capsules.SparseCaps(num_latent_capsules=count, auto_band=True).sparse_mask
    assert (mask.target_min_freq, mask.target_max_freq) == (low, high)
    assert count != 16 or (low, high) == (0.03, 0.12)


@pytest.mark.parametrize(
    ("count", "auto", "advice"),
    [(8, False, "0.06–0.24"), (64, False, "0.0075–0.03"), (16, False, None), (64, True, None)],
)
def test_a_band_that_cannot_be_met_is_named(count, auto, advice):
    boosting = capsules.Boosting()
    boosting.set_model(model_with(num_latent_capsules=count, auto_band=auto))
    with warnings.catch_warnings(record=True, action="always") as caught:
        boosting.on_train_begin()
    assert len(caught) == bool(advice)
    if advice:
        assert all(text in str(caught[0].message) for text in ("0.03–0.12", "auto_band", advice))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"num_latent_layers": 0}, "num_latent_layers"),
        ({"auto_band": True, "target_min_freq": 0.01}, "target_min_freq has no effect"),
        ({"routing_type": "em", "leaky": True}, "leaky has no effect"),
        ({"routing_type": "em", "num_latent_atoms": 8}, "4×4 poses"),
        ({"routing_type": "em", "routing": 1}, "supports tie"),
    ],
)
def test_settings_that_contradict_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        capsules.SparseCaps(**settings)
