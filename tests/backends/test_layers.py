"""Each layer on its own, against a few lines of NumPy."""

import keras
import numpy as np
import pytest
import scipy.signal
import scipy.special

import capsules
from tests.backends.helpers import Refusal, array, close, compiled, gradient_of_sum


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def squash(s):
    norm = np.linalg.norm(s, axis=-1, keepdims=True)
    return s * norm / (1 + norm**2)


def couplings(batch, inputs, outputs):
    return scipy.special.softmax(normal(batch, inputs, outputs), axis=2)


@pytest.mark.parametrize("function", [capsules.squash, capsules.length])
def test_zero_has_a_finite_value_and_gradient(function):
    zeros = np.zeros((2, 3), "float32")
    assert not array(function(zeros)).any() and not array(gradient_of_sum(function, zeros)).any()


@pytest.mark.parametrize(("leaky", "divisor"), [(False, 2), (True, 3)])
def test_primary_capsules_are_divided_and_type_major(leaky, divisor):
    layer = capsules.PrimaryCaps(2, 3, kernel_size=3, leaky=leaky)
    image = normal(7, 9, 4)
    outputs = layer(image[None])[0]
    kernel, bias = layer.get_weights()
    maps = [scipy.signal.correlate(image, kernel[..., f], "valid")[::2, ::2] for f in range(6)]
    expected = np.reshape(maps, (2, 3, 12)).transpose(0, 2, 1) / divisor + bias[:, None]
    close(outputs, squash(expected).reshape(24, 3), atol=1e-6)
    assert np.all(bias == np.float32(0.1)) and np.abs(kernel).max() <= 0.2


@pytest.mark.parametrize("implementation", ["plain", "auto"])
@pytest.mark.parametrize(("leaky", "routing"), [(False, 3), (True, 3), (True, 1)])
def test_latent_capsules_route_by_agreement(leaky, routing, implementation):
    options = {"leaky": leaky, "routing": routing, "implementation": implementation}
    layer = capsules.LatentCaps(3, 4, return_coupling=True, **options)
    u = 4 * normal(10, 5)
    outputs, coupling = layer(u[None])
    kernel, bias = layer.get_weights()
    votes, logits = np.einsum("ia,iald->ild", u, kernel), np.zeros((10, 3))
    for _ in range(routing):
        c = np.exp(logits) / (np.exp(logits).sum(axis=1, keepdims=True) + leaky)
        v = squash(np.einsum("il,ild->ld", c, votes) + bias)
        logits += np.einsum("ild,ld->il", votes, v)
    close(outputs[0], v, atol=1e-5)
    close(coupling[0], c, atol=1e-5)


@pytest.mark.parametrize(
    ("grouping", "groups"),
    [("upstream", [[0, 1], [2, 3], [4, 5]]), ("paper", [[0, 3], [1, 4], [2, 5]])],
)
def test_support_groupings(grouping, groups):
    c = couplings(2, 6, 4)
    layer = capsules.SparseMask(2, support_grouping=grouping, return_details=True)
    _, _, support = layer([normal(2, 4, 3), c])
    close(support, sum(c[:, group].max(axis=1) for group in groups), 1e-6)


def test_ties_go_to_the_lower_index_with_the_papers_weights():
    layer = capsules.SparseMask(1, return_details=True)
    _, mask, _ = layer([normal(1, 16, 2), np.full((1, 4, 16), 1 / 16, "float32")])
    close(mask[0], [1, 0.449, 0.202, 0.091, 0.041, 0.018] + [0] * 10, atol=5e-4)


@pytest.mark.parametrize(
    ("mask_type", "labels", "expected"),
    [
        ("none", None, [1, 1, 1]),
        ("routing", None, [0, 1, 0]),
        ("norm", [2], [1, 0, 0]),
        ("label", [2], [0, 0, 1]),
        ("label", [[2, 1]], [0, 1, 1]),
        ("label", None, [1, 0, 0]),
    ],
)
def test_the_other_masks_keep_no_frequency(mask_type, labels, expected):
    v, c = np.float32([[[0.9], [0.2], [0.1]]]), np.float32([[[0.2, 0.7, 0.1]]])
    layer = capsules.SparseMask(1, mask_type=mask_type)
    masked = layer([v, c], labels=labels and keras.ops.array(labels), training=True)
    close(masked, v * np.float32(expected)[:, None], 0)
    assert not layer.frequency.numpy().any()


def test_frequency_starts_at_the_first_share_and_boosts_follow_the_band():
    layer = capsules.SparseMask(1, ema_decay=0.5, target_min_freq=0.2, target_max_freq=0.5)
    for winners in ([0, 0, 0, 1], [0, 0, 1, 1]):
        layer([normal(4, 4, 2), np.eye(4, dtype="float32")[winners][:, None]], training=True)
    close(layer.frequency.numpy(), [0.625, 0.375, 0, 0])
    layer.boost.assign([1.05, 2, 1, 3])
    layer.update_boost()
    close(layer.boost.numpy(), [1, 2, 1.1, 3.1], 1e-6)


def test_losses():
    lengths, targets = np.float32([[0.5, 0.3, 0.05]]), np.float32([[1, 0, 0]])
    expected = (0.5 * 0.4**2 + 0.25 * 0.2**2) / 3
    close(capsules.margin_loss(targets, lengths), [expected], 1e-6)
    images = normal(2, 3, 4, 2)
    errors = capsules.reconstruction_loss(images, 0 * images)
    close(errors, np.square(images).sum(axis=(1, 2, 3)), 1e-6)


@pytest.mark.parametrize("loss", [capsules.margin_loss, capsules.spread_loss])
def test_class_indices_mean_what_one_hot_rows_do(loss):
    lengths, labels = np.abs(normal(3, 3)), np.array([2, 0, 2])
    expected = loss(np.eye(3)[labels], lengths)
    for given in (labels, labels[:, None], np.float32(labels), list(labels)):
        close(loss(given, lengths), expected, 0)
    for wrong in (labels + 1, labels - 1, labels / 4):
        with pytest.raises(Refusal, match="from 0 to 2"):
            loss(wrong, lengths)
    with pytest.raises(ValueError, match="shape"):
        loss(np.eye(2)[labels // 2], lengths)


def users_model():
    images = keras.Input((12, 10, 2))
    primary = capsules.PrimaryCaps(2, 4, kernel_size=5)(images)
    routed = capsules.LatentCaps(5, 3, return_coupling=True)(primary)
    masked = capsules.SparseMask(2, target_min_freq=0.9, target_max_freq=1, name="mask")(routed)
    return keras.Model(images, capsules.Decoder((12, 10, 2), [16])(masked))


def test_the_layers_train_and_save_in_a_users_model(tmp_path):
    images = np.random.default_rng(0).random((12, 12, 10, 2), "float32")
    model = users_model()
    model.compile(keras.optimizers.Adam(0.01), loss=capsules.reconstruction_loss)
    # Epochs of three batches: the boosts must follow the steps, not the batch index.
    callbacks = [capsules.Boosting(every=2), capsules.Boosting(every=2)]
    losses = model.fit(images, images, 5, 3, verbose=0, callbacks=callbacks).history["loss"]
    assert losses[-1] < losses[0]
    assert model.get_layer("mask").boost.numpy().max() == pytest.approx(1.4)

    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    close(loaded(images), model(images), atol=1e-6)
    for ours, theirs in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("uses", "stride", "boosts"), [(1, 1, 3), (1, 2, 3), (2, 1, 6)])
def test_boosts_come_on_time_for_a_shared_layer_and_in_long_executions(uses, stride, boosts):
    inputs = keras.Input((6, 4))
    routed = capsules.LatentCaps(5, 3, return_coupling=True)(inputs)
    mask = capsules.SparseMask(2, target_min_freq=0.9, target_max_freq=1)
    model = keras.Model(inputs, sum(mask(routed) for _ in range(uses)))
    model.compile(loss="mse", steps_per_execution=stride)
    seen = []

    class Watcher(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model:  # Under JAX this is what fills the variables.
                seen.append(int(mask.last_boost_step.numpy()))

    callbacks = [capsules.Boosting(every=4), Watcher()]
    model.fit(normal(24, 6, 4), normal(24, 5, 3), 2, verbose=0, callbacks=callbacks)
    assert seen == [uses * batches // 4 * 4 for batches in range(stride, 13, stride)]
    assert mask.boost.numpy().max() == pytest.approx(1 + 0.1 * boosts)


def test_boosting_refuses_executions_that_skip_its_steps():
    model = users_model()
    model.compile(loss="mse", steps_per_execution=4)
    images = normal(8, 12, 10, 2)
    with pytest.raises(ValueError, match="steps_per_execution=4"):
        model.fit(images, images, verbose=0, callbacks=[capsules.Boosting()])


# For each public layer: arguments unlike the defaults, and an input.
LAYERS = {
    "PrimaryCaps": ({"num_types": 2, "kernel_size": (3, 2), "leaky": True}, normal(3, 6, 5, 2)),
    "LatentCaps": ({"num_capsules": 3, "routing": 2, "leaky": True}, normal(3, 6, 4)),
    "SparseMask": ({"num_types": 2, "gamma": 3}, [normal(3, 4, 2), couplings(3, 6, 4)]),
    "ConvCaps": ({"num_types": 2, "kernel_size": (3, 2), "strides": 2}, normal(3, 4, 5, 2, 3) / 4),
    "SelfAttentionCaps": ({"num_capsules": 3, "num_atoms": 5}, normal(3, 6, 4) / 4),
    "CapsuleBlocks": ({"num_capsules": 3, "num_blocks": 1}, normal(3, 2, 3, 2, 4) / 4),
    "Decoder": ({"image_shape": (3, 2, 2), "hidden_units": [5]}, normal(3, 4, 2)),
}


TESTED_APART = ("Frame", "FramedCaps", "EfficientCapsNet", "TransformerCaps", "StackedCaps")


def test_every_public_layer_is_listed():
    public = {name: getattr(capsules, name) for name in capsules.__all__}
    classes = {name: item for name, item in public.items() if isinstance(item, type)}
    layers = {name for name, item in classes.items() if issubclass(item, keras.Layer)}
    assert layers - {
        "SparseCaps",
        "ConvNet",
        "GroupCapsNet",
        "MatrixCapsNet",
        "ViewCaps",
        *TESTED_APART,
    } == set(LAYERS)


@pytest.mark.parametrize("name", LAYERS)
def test_config_unknown_batch_and_mixed_precision(name):
    arguments, inputs = LAYERS[name]
    layer = getattr(capsules, name)(**arguments)
    expected = layer(inputs)
    for dtype, tolerance in (("float32", 1e-6), ("mixed_bfloat16", 0.02)):
        twin = type(layer).from_config(layer.get_config() | {"dtype": dtype})
        twin(inputs)
        twin.set_weights(layer.get_weights())
        close(keras.ops.cast(compiled(twin, inputs)(inputs), "float32"), expected, atol=tolerance)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: capsules.PrimaryCaps(0), "num_types"),
        (lambda: capsules.PrimaryCaps()(normal(1, 8, 20, 1)), "too small"),
        (lambda: capsules.LatentCaps(routing=0), "routing"),
        (lambda: capsules.SparseMask(2, mask_type="top"), "weighted-routing"),
        (
            lambda: capsules.SparseMask(2, target_min_freq=0.5, target_max_freq=0.4),
            "must not exceed",
        ),
        (
            lambda: capsules.SparseMask(2, target_min_freq=0.5).build([(1, 16, 2), (1, 4, 16)]),
            "must not exceed",
        ),
        (lambda: capsules.SparseMask(2)(normal(2, 4, 2)), "return_coupling"),
        (lambda: capsules.SparseMask(4)([normal(1, 4, 2), couplings(1, 6, 4)]), "divide"),
    ],
)
def test_bad_arguments_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
