"""Every model under the backend that is set: what it was released with, and how it trains."""

import pickle
import sys

import keras
import numpy as np
import pytest
from PIL import Image

import capsules
from capsules.inputs.intake import Intake
from tests import sample_files
from tests.backends.helpers import BACKEND, Refusal, array, assert_matches, close
from tests.sample_files import ROOT

RELEASED = ROOT / "tests" / "released_runs" / "format-1"
IMAGES, LABELS = sample_files.digits(24, classes=3)
TINY = {"conv_channels": 4, "num_prime_capsules": 2, "decoder_units": (16,), "routing": 2}


def released_digits(prefix):
    return sample_files.read_mnist(ROOT / "data" / "assets", prefix)[0][:8, ..., None]


def test_only_tensorflow_brings_the_tuned_forms():
    assert ("capsules.tuned" in sys.modules) == (BACKEND == "tensorflow")


@pytest.mark.parametrize("name", ["sparse", "dense", "supcaps", "cnn", "group", "em", "framed"])
def test_a_released_model_gives_the_codes_that_tensorflow_gave(name):
    model = keras.models.load_model(RELEASED / name / "model.keras")
    assert int(model.optimizer.iterations.numpy()) == 4
    margin = (model.image_shape[0] - 28) // 2
    images = np.pad(released_digits("train"), [(0,), (margin,), (margin,), (0,)])
    assert_matches(model.encode(images), np.load(RELEASED / "outputs.npz")[f"{name}_4"], name, 2e-4)


def test_a_released_network_of_our_layers_and_a_pickled_transformer_open():
    images, stored = released_digits("t10k"), np.load(RELEASED / "outputs.npz")
    model = keras.models.load_model(RELEASED / "own_model.keras")
    assert_matches(model.predict(images / 255, verbose=0), stored["own_model"], "own", 2e-4)
    transformer = pickle.loads((RELEASED / "transformer.pickle").read_bytes())
    codes = transformer.transform(images.reshape(8, -1))
    assert_matches(codes, stored["transformer"], "codes", 2e-4)
    assert_matches(transformer.inverse_transform(codes), stored["transformer_drawn"], "drawn", 2e-4)


def test_the_packaged_model_finds_a_digit_on_any_page():
    model = capsules.load_pretrained()
    codes, poses = model.encode(IMAGES[:4], return_pose=True)
    page = np.pad(255 - IMAGES[:4], [(0, 0), (2, 10), (9, 3)], constant_values=255)
    moved_codes, moved_poses = model.encode(page[..., None].repeat(3, axis=3), return_pose=True)
    close(moved_codes, codes, atol=1e-3)
    close(moved_poses, poses + np.array([2, 9, 0, 0, 0, 0]), atol=0.02)
    assert model.decode(codes).shape == (4, *model.image_shape)


def test_the_packaged_sparse_model_redraws_digits():
    model, digits = capsules.load_pretrained("sparse"), IMAGES / 255
    drawn = model.activations(digits, ["reconstruction"])["reconstruction"][:, 6:-6, 6:-6, 0]
    assert np.square(drawn - digits).sum() < 0.15 * np.square(digits).sum()


@pytest.mark.parametrize("size", [(9, 25), (97, 50)])
def test_the_intake_resizes_as_pillow_does(size):
    image = np.float32(sample_files.noise(*size) / 255)
    expected = Image.fromarray(image).resize((24, 20), Image.Resampling.BILINEAR)
    resized = Intake((20, 24), 1)(keras.ops.array(image[None, ..., None]))
    close(resized[0, ..., 0], expected, atol=2e-5)


def test_fit_moves_the_boosts_and_a_callback_sees_the_codes_of_the_moment():
    model, seen = capsules.SparseCaps(**TINY, boost_step=5), []

    def look(batch, logs):
        drawn = model.decode(np.ones((1, 16, 16)))
        seen.append(np.append(model.encode(IMAGES[:2]), drawn))

    watcher = keras.callbacks.LambdaCallback(on_train_batch_end=look)
    history = model.fit(IMAGES, batch_size=4, epochs=2, verbose=0, callbacks=[watcher]).history
    assert history["loss"][1] < history["loss"][0]
    mask = model.sparse_mask
    assert (mask.steps.numpy(), mask.last_boost_step.numpy()) == (12, 10)
    assert mask.boost.numpy().max() == pytest.approx(1.2)
    close(seen[-1], np.append(model.encode(IMAGES[:2]), model.decode(np.ones((1, 16, 16)))))
    assert np.abs(seen[-1] - seen[-2]).max() > 1e-4

    outputs = model.predict(IMAGES, batch_size=24, verbose=0)
    drawn = model.decode(outputs["latent"] * outputs["mask"][..., None])
    close(drawn, outputs["reconstruction"], atol=1e-5)
    error = np.square(drawn[..., 0] - IMAGES / 255).sum() / len(IMAGES)
    assert model.evaluate(IMAGES, verbose=0) == pytest.approx(error, 1e-5)


class Batches(keras.utils.PyDataset):
    def __init__(self, images, labels):
        super().__init__()
        self.batches = [{"image": images[i::3], "label": labels[i::3]} for i in range(3)]

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.batches[index]


def small_classifier():
    keras.utils.set_random_seed(0)
    return capsules.ConvNet(conv_channels=2, hidden_units=4, num_classes=3)


def test_every_source_of_batches_teaches_the_same():
    order = np.concatenate([np.arange(24)[i::3] for i in range(3)])
    images, labels = IMAGES[order], LABELS[order]
    sources = [Batches(IMAGES, LABELS), (batch for batch in Batches(IMAGES, LABELS).batches)]
    if BACKEND != "tensorflow":
        import torch

        pairs = torch.utils.data.TensorDataset(*map(torch.tensor, (images, labels)))
        sources.append(torch.utils.data.DataLoader(pairs, batch_size=8))
    expected = small_classifier()
    expected.compile(steps_per_execution=2)
    expected.fit(images, np.eye(3)[labels], batch_size=8, shuffle=False, verbose=0)
    for source in sources:
        model = small_classifier()
        model.fit(source, shuffle=False, steps_per_epoch=3, verbose=0)
        close(model.encode(images), expected.encode(images), atol=1e-5)
        if hasattr(source, "__len__"):
            close(model.encode(source), expected.encode(images), atol=1e-5)


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [(np.float32(IMAGES), LABELS, "divide by 255"), (IMAGES, LABELS + 1, "from 0 to 2")],
    ids=["pixels", "labels"],
)
def test_a_bad_batch_is_named_and_the_model_outlives_it(images, labels, cause):
    model = small_classifier()
    before = model.encode(IMAGES)
    model.compile(keras.optimizers.SGD(0.0), jit_compile=BACKEND == "jax")
    for method in (model.fit, model.evaluate):
        with pytest.raises(Refusal, match=cause):
            method(Batches(images, labels), verbose=0)
    close(model.encode(IMAGES), before)


def test_the_validation_loss_follows_a_growing_margin():
    sizes = {"conv_channels": 2, "num_prime_capsules": 1, "capsule_types": (1,), "routing": 1}
    model = capsules.MatrixCapsNet(**sizes, num_classes=3, decay_steps=8)
    model.compile(keras.optimizers.SGD(0.0))
    data = IMAGES[:4], LABELS[:4]
    losses = model.fit(*data, epochs=2, validation_data=data, verbose=0).history["val_loss"]
    a = model.activations(data[0], ["scores"])["scores"]
    for loss, margin in zip(losses, (0.375, 0.55), strict=True):
        short = np.maximum(0, margin - a[range(4), data[1], None] + a)
        assert loss == pytest.approx(np.square(short).sum(axis=1).mean() - margin**2, 1e-5)


def test_a_quarter_turn_turns_the_group_models_poses():
    model = keras.models.load_model(RELEASED / "group" / "model.keras", compile=False)
    margin = (model.image_shape[0] - 28) // 2
    images = np.pad(IMAGES[:4], [(0,), (margin,), (margin,)])
    both = np.concatenate([images, np.rot90(images, axes=(1, 2))])
    before, after = np.split(model.activations(both, ["pose"])["pose"] @ [1, 1j], 2)
    close(after, -1j * before, atol=1e-4)


@pytest.mark.skipif(BACKEND == "tensorflow", reason="tests/library has it for TensorFlow")
def test_mixed_precision_trains_and_the_transformer_fits():
    model = capsules.SparseCaps(**TINY, dtype="mixed_float16")
    losses = model.fit(IMAGES, batch_size=4, epochs=6, verbose=0).history["loss"]
    assert losses[-1] < losses[0] and array(model(IMAGES)["latent"]).dtype == np.float32
    transformer = capsules.CapsuleTransformer(hparams=TINY, batch_size=8, random_state=0)
    codes = transformer.fit_transform(IMAGES)
    close(transformer.fit_transform(IMAGES), codes, atol=1e-5)
    assert transformer.inverse_transform(codes).shape == IMAGES.shape
