"""`ViewCaps` under the backend that is set."""

import keras
import numpy as np
import pytest
from PIL import Image

import capsules
from capsules.views import augment
from tests import resnet, sample_files
from tests.backends.helpers import array, assert_matches, close

IMAGES, _ = sample_files.digits(24, classes=3)
SMALL = {"num_prime_atoms": 8, "num_latent_capsules": 4, "num_latent_atoms": 4, "decay_steps": 12}
DISTORTED = {"elastic": 0.05, "shear": 0.2, "patch": 0.3}


def test_the_frozen_grid_is_that_of_a_network_with_batch_norms(cached_resnet):
    image = sample_files.noise(20, 20) / np.float32(255)
    model = capsules.ViewCaps(side=64, **SMALL)
    model.build((None, 20, 20, 1))
    model.stem.load(None)
    grids = model.fixed_grids(keras.ops.array(image[None, ..., None]))

    enlarged = np.clip(Image.fromarray(image).resize((64, 64), Image.Resampling.BICUBIC), 0, 1)
    features = resnet.third_stage(cached_resnet, (np.dstack([enlarged] * 3) - 0.45) / 0.225)
    assert_matches(
        grids[0, 0], np.sqrt(features.reshape(2, 2, 2, 2, 256).mean((1, 3))), "grid", 1e-3
    )


def test_a_view_with_half_a_turn_and_no_other_change_is_the_image_upside_down():
    squares = np.float32(sample_files.noise(2, 8, 8, 1) / 255).clip(0.01)
    noise = np.zeros((2, augment.noise_size(1)), np.float32)
    noise[:, 2], noise[1, 3] = 1, -1  # The second is mirrored too.
    views = augment.random_view(*map(keras.ops.array, (squares, noise)), augment.MILD, "any")
    close(views, [squares[0, ::-1, ::-1], squares[1, ::-1]], atol=1e-5)


def test_a_patch_is_a_copy_of_the_rectangle_that_its_noise_names():
    squares = np.float32(sample_files.noise(1, 16, 16, 2) / 255).clip(0.01)
    distortions = augment.Distortions(patch=0.5)
    noise = np.zeros((1, augment.noise_size(2, distortions)), np.float32)
    noise[0, -6:] = [-0.5, 0.25, 1, -1, 1, -0.75]  # Its centre, its size and its source.
    arrays = map(keras.ops.array, (squares, noise))
    expected = squares.copy()
    expected[0, 2:10, 8:10] = squares[0, 8:16, 4:6]
    close(augment.random_view(*arrays, augment.MILD, "upright", distortions), expected, atol=1e-5)


@pytest.mark.usefixtures("cached_resnet")
@pytest.mark.parametrize(
    "settings",
    [{"side": 32}, {"stem": "scratch", "conv_channels": (4, 4), "side": 16, **DISTORTED}],
    ids=["resnet18", "scratch"],
)
def test_it_learns_and_saves_and_no_turn_or_mirror_changes_a_code(settings, tmp_path):
    model = capsules.ViewCaps(orientation="any", learning_rate=0.02, **SMALL, **settings)
    losses = model.fit(IMAGES, verbose=0).history["loss"]
    assert len(losses) == 12 and np.mean(losses[-3:]) < np.mean(losses[:3])
    assert model.head.sparse_mask.last_boost_step.numpy() == 10
    assert np.isfinite(model.evaluate(IMAGES, verbose=0))

    codes = model.encode(IMAGES[:4])
    assert np.abs(codes[0] - codes[1]).max() > 0.01
    for moved in (np.rot90(IMAGES[:4], axes=(1, 2)), IMAGES[:4, :, ::-1]):
        close(model.encode(moved), codes, atol=1e-4)
    close(model.encode(IMAGES[2:3])[0], codes[2], atol=1e-4)
    model.save(tmp_path / "views.keras")
    close(
        array(keras.models.load_model(tmp_path / "views.keras")(IMAGES[:4])["latent"]),
        codes,
        atol=1e-5,
    )
