"""Efficient-CapsNet, against NumPy and the figures of its authors' weights."""

import keras
import numpy as np
import pytest
import scipy.ndimage
import scipy.special

import capsules
from capsules.efficient import augment, exponential_squash, load_smallnorb
from capsules.efficient.hparams import MULTIMNIST, SMALLNORB, EfficientHParams
from tests import sample_files
from tests.backends.helpers import BACKEND, array, close, gradient_of_sum
from tests.sample_files import shared

AUTHORS = "efficient_capsnet_smallnorb.h5"
IMAGES, LABELS = sample_files.digits(8, classes=3)
DIGITS = np.float32(IMAGES[..., None] / 255)
TINY = {"conv_channels": (2, 2, 2, 16), "decoder_units": (8,), "num_classes": 3}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def squash(s):
    norm = np.linalg.norm(np.float64(s), axis=-1, keepdims=True)
    return -np.expm1(-norm) * s / norm


def routed(u, kernel, prior):
    layer = capsules.SelfAttentionCaps(len(kernel), kernel.shape[3], return_coupling=True)
    layer.build(u.shape)
    layer.set_weights([kernel, prior])
    return [array(each) for each in layer(u)]


def test_the_squash_keeps_short_vectors_and_has_a_gradient_at_zero():
    vectors = normal(5, 3) * np.float32([[1e-6], [1e-3], [1], [10], [1e4]])
    close(exponential_squash(vectors), squash(vectors), 1e-5)
    zeros = np.zeros((1, 3), "float32")
    close(exponential_squash(zeros), zeros)
    close(gradient_of_sum(exponential_squash, zeros), zeros + 1)


def test_routing_is_attention_between_all_pairs_of_votes_in_any_order():
    u, kernel, prior = normal(2, 5, 3) / 3, normal(4, 5, 3, 6) / 2, normal(4, 5) / 4
    outputs, coupling = routed(u, kernel, prior)
    votes = np.einsum("bia,jiad->bijd", np.float64(u), kernel)
    pairs = np.einsum("bijd,bkjd->bikj", votes, votes) / np.sqrt(6)
    c = scipy.special.softmax(pairs.sum(axis=2), axis=2)
    close(coupling, c, atol=1e-6)
    close(outputs, squash(np.einsum("bij,bijd->bjd", c + prior.T, votes)), atol=1e-6)
    order = [3, 0, 4, 2, 1]
    close(routed(u[:, order], kernel[:, order], prior[:, order])[0], outputs, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "settings", "count"),
    [
        ((28, 28, 1), {}, 161_824),
        ((48, 48, 2), SMALLNORB | {"num_classes": 5}, 151_664),
        ((36, 36, 1), MULTIMNIST, 154_656),
    ],
)
def test_the_authors_networks_have_their_numbers_of_weights(shape, settings, count):
    model = capsules.EfficientCapsNet(remake=False, **settings)
    model.build((None, *shape))
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == count


def test_the_authors_weights_give_the_reference_lengths():
    row, column, camera = np.indices((48, 48, 2))
    wave = (np.sin(0.3 * row + camera) * np.cos(0.2 * column))[None]
    # Their mean and deviation are both ½, so the model standardizes (wave + 1) / 2 to the wave.
    model = load_smallnorb(shared(AUTHORS), np.stack([0 * wave[0], 1 + 0 * wave[0]]))
    scores = model.activations((wave + 1) / 2, ["scores"])["scores"]
    close(scores, [[0.08480, 0.06584, 0.07517, 0.19192, 0.87635]], 0, atol=1e-5)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="TensorFlow reads the records")
def test_the_authors_weights_name_real_toys():
    import data

    source = data.load(str(shared("upstream-records/testduo.tfrecords")))
    stored = source.splits["all"].read(slice(None))
    pairs = keras.ops.image.resize(stored, (64, 64))[:, 8:56, 8:56]
    scores = load_smallnorb(shared(AUTHORS), stored).activations(pairs, ["scores"])["scores"]
    assert list(scores.argmax(axis=1)) == [0, 1, 2, 3, 4, 0] and scores.max(axis=1).min() > 0.9


def test_the_loss_is_the_authors_for_one_digit_and_for_two():
    model = capsules.EfficientCapsNet(**TINY)
    model.compile()
    two = {"parts": DIGITS[None, :2], "labels": np.array([[2, 0]])}
    two["images"] = np.minimum(two["parts"].sum(axis=1), 1)
    for batch in ({"images": DIGITS[:1], "labels": np.array([1])}, two):
        v, present = model.encode(batch["images"]), np.eye(3)[batch["labels"].ravel()]
        lengths, t = np.linalg.norm(v[0], axis=1), present.sum(axis=0)
        margin = t * np.maximum(0, 0.9 - lengths) ** 2
        margin += (1 - t) / 2 * np.maximum(0, lengths - 0.1) ** 2
        errors = np.square(model.decode(present[..., None] * v) - DIGITS[: len(present)])
        loss = model.evaluate(batch, verbose=0)
        assert loss == pytest.approx(margin.sum() + 0.392 * errors.mean(), 1e-5)


def test_the_rate_steps_down_each_epoch_to_a_floor():
    rates = [array(EfficientHParams().schedule()(step)) for step in (3749, 7500, 562_500)]
    close(rates, [5e-4, 5e-4 * 0.97**2, 5e-5], 1e-5)


def test_a_digit_is_turned_moved_narrowed_and_holed():
    def varied(turn=0.0, down=0.0, squeeze=0.0, turns=False):
        uniform = scipy.special.erf(np.array([turn, down, 0, squeeze]) / 0.33 / np.sqrt(2))
        noise = np.float32([[*uniform, 1 if turns else -1, -1, 0.999, 0]])
        return array(augment.vary_digits(keras.ops.array(DIGITS[:1]), keras.ops.array(noise)))[0]

    def finished(image, lost=1):
        grid = np.indices((28, 28), float)
        grid[1] = 13.5 + (grid[1] - 13.5) * 28 / (28 - lost)
        image = scipy.ndimage.map_coordinates(image, grid, order=1, mode="grid-constant")
        image[4:8, 22:26] = 0
        return image[..., None]

    digit = DIGITS[0, ..., 0]
    close(varied(turn=0.5, squeeze=-0.5), finished(digit, lost=4), atol=1e-5)
    turned = scipy.ndimage.rotate(digit, -15, reshape=False, order=1, mode="grid-constant")
    close(varied(turn=0.5, turns=True), finished(turned), atol=1e-4)
    above = np.flatnonzero(digit.max(axis=1) > 0.1)[0]
    assert above > 2
    close(varied(down=-0.7), finished(np.roll(digit, -int(0.7 * above), axis=0)), atol=1e-5)


def test_an_object_is_moved_and_relit():
    images, noise = normal(1, 16, 8, 2), keras.ops.array(np.float32([[1, -1, 0.5, -1, 0, 0, 0, 0]]))
    moved = np.pad(images, [(0, 0), (0, 2), (1, 0), (0, 0)], "edge")[:, 2:, :-1]
    close(augment.shift_objects(keras.ops.array(images), noise), moved, atol=1e-6)
    mean = images.mean(axis=(1, 2))
    close(augment.relight(keras.ops.array(images), noise), 1 + (images + mean) / 2, atol=1e-6)


@pytest.mark.parametrize("settings", [{"augment": "digits"}, SMALLNORB | {"augment": "objects"}])
def test_it_trains_and_is_saved_whole(settings, tmp_path):
    keras.utils.set_random_seed(0)
    model = capsules.EfficientCapsNet(**TINY | settings, learning_rate=0.01)
    losses = model.fit(IMAGES, LABELS, epochs=15, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]
    deviation = DIGITS.std() if "standardize" in settings else 1
    close(model.standardizer.deviation.numpy(), [deviation], 1e-5)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    close(loaded.encode(IMAGES[:1]), model.encode(IMAGES)[:1], atol=1e-5)
