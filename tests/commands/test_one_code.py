"""An image has one code: from the command, from the saved model and from the export."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import capsules
from tests import sample_files as write
from tests.running import command

IMAGES, LABELS = write.digits(10, classes=2)
INK = 255 - IMAGES
SMALL = "--hparams_override=routing=1,conv_channels=4"
FAMILIES = {
    "sparse": ("--preset=tiny", SMALL, "--image_size=20", "--pad=2", "--invert"),
    "dense": ("--preset=tiny", SMALL, "--mode=dense", "--pad=4"),
    "supcaps": ("--preset=tiny", SMALL, "--mode=supcaps", "--invert"),
    "cnn": ("--preset=tiny", "--mode=cnn", "--image_size=32x24"),
    "group": (
        "--preset=tiny",
        "--mode=group",
        "--hparams_override=capsule_types=[],conv_channels=[4]",
    ),
    "em": ("--preset=tiny", "--mode=em", "--hparams_override=routing=1", "--invert"),
    "framed": ("--preset=framed", f"{SMALL},search_views=3", "--image_size=16"),
}


def write_mixed(folder):
    """Dark ink in grey and in colour, at the size of training and at others."""
    folder.mkdir()
    for index, size in enumerate([(28, 28), (28, 28), (40, 40), (33, 21), (300, 420), (24, 24)]):
        image = Image.fromarray(INK[index]).resize(size)
        if index % 2:
            image = Image.fromarray(np.uint8(np.array(image)[..., None] * [0.9, 1, 0.7]))
        image.save(folder / f"{index}.png")
    return [np.atleast_3d(Image.open(path))[None] for path in sorted(folder.iterdir())]


def assert_one_code(model, *flags):
    images = write_mixed(Path("mixed"))
    command("encode", *flags, "--dataset=mixed")
    command("export", *flags, "--output=exported")
    codes, exported = np.load("codes.npz")["latent"], tf.saved_model.load("exported")
    tolerance = 2e-4 * np.abs(codes).max()
    assert np.abs(codes[0] - codes[1]).max() > 10 * tolerance
    for image, code in zip(images, codes, strict=True):
        np.testing.assert_allclose(model.encode(image)[0], code, atol=tolerance)
        served = exported(np.float32(image) / 255)["latent"]
        np.testing.assert_allclose(served[0], code, atol=tolerance)
    np.testing.assert_allclose(model(images[3])["latent"][0], codes[3], atol=tolerance)
    with pytest.raises(tf.errors.InvalidArgumentError, match="divide by 255"):
        exported(np.float32(images[0]))
    return codes


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_one_code(family):
    write.write_image_folder(Path("ink"), INK, LABELS)
    command("train", *FAMILIES[family], "--dataset=ink", "--max_steps=1", "--run_dir=run")
    codes = assert_one_code(keras.models.load_model("run/model.keras", compile=False))

    shutil.copytree("ink", "copy")
    command("encode", "--output=own.npz")
    command("encode", "--dataset=copy", "--output=copy.npz")
    own = np.load("own.npz")["latent"]
    np.testing.assert_array_equal(np.load("copy.npz")["latent"], own)
    np.testing.assert_allclose(own[0], codes[0], atol=2e-4 * np.abs(codes).max())


def test_the_packaged_model_has_one_code_whatever_the_ink():
    model = capsules.load_pretrained()
    codes = assert_one_code(model, "--pretrained")
    np.testing.assert_allclose(codes[0], model.encode(IMAGES[:1])[0], atol=1e-4)
    np.save("on_grey.npy", on_grey := 0.8 * INK / 255)
    command("encode", "--pretrained", "--dataset=on_grey.npy", "--invert", "--output=grey.npz")
    np.testing.assert_allclose(np.load("grey.npz")["latent"], model.encode(on_grey), atol=1e-4)
