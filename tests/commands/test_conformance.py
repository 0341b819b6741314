"""What every mode of every family must do. A family in the registry is tested with no more ado."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import capsules
from capsules.base import ImageModel
from capsules.outputs import Role
from experiments.families.registry import FAMILIES, family_for
from experiments.runs.run import Run
from tests import sample_files as write
from tests.graphs import assert_no_races, optimised_graphs
from tests.lite import run_tflite
from tests.running import assert_same_state, command, contents_of, without_its_end

IMAGES, LABELS = write.digits(10, classes=2)
INK = 255 - IMAGES
ODD_SIZE = (31, 27)

# Optional flags: fewer layers are quicker to trace, and the rest vary the way into the model.
FLAGS = {
    "SparseCaps-sparse": ("--image_size=21", "--pad=2", "--invert"),
    "SparseCaps-dense": ("--hparams_override=routing=1", "--pad=4"),
    "SparseCaps-supcaps": ("--hparams_override=routing=1", "--invert"),
    "ViewCaps-views": ("--hparams_override=side=32,num_prime_atoms=8",),
    "ConvNet-cnn": ("--image_size=33x25",),
    "FramedCaps-sparse": ("--hparams_override=routing=1,search_views=3", "--image_size=17"),
    "FramedCaps-dense": ("--hparams_override=routing=1,search_views=2",),
    "GroupCapsNet-group": (
        "--hparams_override=capsule_types=[],conv_channels=[4],window_jitter=1",
    ),
    "MatrixCapsNet-em": ("--invert",),
    "EfficientCapsNet-efficient": ("--hparams_override=augment=objects,standardize=true",),
    "StackedCaps-scae": (
        "--hparams_override=conv_channels=[8],conv_strides=[2],num_parts=3,template_size=2",
        "--invert",
    ),
    "TransformerCaps-suptransformer": ("--hparams_override=num_blocks=1,centre=false", "--invert"),
}
CASES = {f"{family.model}-{mode}": (family, mode) for family in FAMILIES for mode in family.modes}


def coloured(image):
    return Image.fromarray(np.uint8(np.array(image)[..., None] * [0.9, 1, 0.7]))


def write_mixed(folder):
    """Dark ink in grey and in colour, at the size of training and at others."""
    folder.mkdir()
    for index, size in enumerate([ODD_SIZE, ODD_SIZE, (40, 40), (28, 28), (300, 420), (24, 24)]):
        image = Image.fromarray(INK[index]).resize(size)
        (image if index % 2 else coloured(image)).save(folder / f"{index}.png")
    return [np.atleast_3d(Image.open(path))[None] for path in sorted(folder.iterdir())]


def assert_one_code(model, *flags):
    """From the command, from the saved model and from the export."""
    images = write_mixed(Path("mixed"))
    command("encode", *flags, "--dataset=mixed")
    command("export", *flags, "--output=exported")
    written, exported = np.load("codes.npz"), tf.saved_model.load("exported")
    codes = written["latent"]
    tolerance = 2e-4 * np.abs(codes).max()
    assert np.abs(codes[0] - codes[1]).max() > 10 * tolerance
    for index, (image, code) in enumerate(zip(images, codes, strict=True)):
        np.testing.assert_allclose(model.encode(image)[0], code, atol=tolerance)
        served = exported(np.float32(image) / 255)
        np.testing.assert_allclose(served["latent"][0], code, atol=tolerance)
        for name in set(model.names_of(Role.CODE)) - {"latent"}:
            np.testing.assert_allclose(served[name][0], written[name][index], 1e-4, 1e-3)
    np.testing.assert_allclose(model(images[3])["latent"][0], codes[3], atol=tolerance)
    assert set(written) - {"split", "step", "filenames"} == set(model.names_of(Role.CODE))
    assert set(served) == set(model.names_of(Role.CODE, Role.SCORES))
    with pytest.raises(tf.errors.InvalidArgumentError, match="divide by 255"):
        exported(np.float32(images[0]))
    return codes


def assert_as_declared(model, images):
    outputs = model.forward(model.intake(tf.constant(images / np.float32(255))))
    assert outputs.keys() == model.declared_outputs.keys()
    for name, (axes, meaning, _) in model.declared_outputs.items():
        assert outputs[name].shape[0] == len(images) and meaning.endswith(".")
        assert outputs[name].shape.rank == 1 + len(axes.split()), name
        assert np.isfinite(outputs[name]).all()
    assert outputs["latent"].shape.rank == 3
    for suffix in model.sparse_masks():
        assert outputs[f"mask{suffix}"].shape == outputs[model.masked_output + suffix].shape[:2]
    if model.can_classify:
        assert outputs["scores"].shape == (len(images), 2)
    if model.can_decode:
        assert model.decode(outputs["latent"]).shape == (len(images), *model.image_shape)
    else:
        with pytest.raises(ValueError, match="decode"):
            model.decode(outputs["latent"])


@pytest.mark.usefixtures("cached_resnet")
@pytest.mark.parametrize("case", CASES)
def test_a_family_trains_resumes_encodes_exports_and_saves(case, request):
    """On colour images with odd and unequal sides, in batches of one."""
    family, mode = CASES[case]
    presets = family.modes[mode].presets
    shortest = min(presets, key=lambda name: presets[name].max_steps)
    images = np.stack([coloured(Image.fromarray(ink).resize(ODD_SIZE)) for ink in INK])
    write.write_image_folder(Path("ink"), images, LABELS)
    flags = [f"--mode={mode}", f"--preset={shortest}", "--dataset=ink", *FLAGS.get(case, ())]
    command("train", *flags, "--batch_size=1", "--max_steps=4", "--save_step=2", "--run_dir=whole")
    assert json.loads(Path("whole/config.json").read_text())["model"] == family.model

    request.getfixturevalue("no_tensorboard_pictures")
    with optimised_graphs() as graphs:
        command("train", without_its_end(Path("whole"), Path("run")))
    assert_no_races(graphs)
    assert_same_state(Path("run"), Path("whole"), 0)

    first = keras.models.load_model("run/model.keras")
    first.save("again.keras")
    model = keras.models.load_model("again.keras")
    assert type(model) is family.model_class and int(model.optimizer.iterations.numpy()) == 4
    assert_as_declared(model, images[:3])
    codes = assert_one_code(model)

    command("export", "--output=encoder.tflite")
    lite = run_tflite(Path("encoder.tflite").read_bytes(), images[:3] / 255)
    np.testing.assert_allclose(lite["latent"], model.encode(images[:3]), rtol=0, atol=1e-4)

    # The first image again, among others of its size: in the run's own folder, and in a copy.
    shutil.copytree("ink", "copy")
    command("encode", "--output=own.npz")
    command("encode", "--dataset=copy", "--output=copy.npz")
    own = np.load("own.npz")["latent"]
    np.testing.assert_array_equal(np.load("copy.npz")["latent"], own)
    np.testing.assert_allclose(own[0], codes[0], atol=2e-4 * np.abs(codes).max())

    command("predict", *["--labels=folders"] * (not model.can_classify))
    named = pd.read_csv("predictions.csv")
    assert list(named["file"]) == list(np.load("own.npz")["filenames"])
    if model.can_classify:
        classes, confidences = model.classify(images[np.argsort(LABELS, kind="stable")])
        np.testing.assert_array_equal(named["class"], classes)
        np.testing.assert_allclose(named["confidence"], confidences, atol=2e-4)
    command("explore", "--run_dir=run")
    assert bool(contents_of("page.html")["decoder"]) == (model.dense_decoder is not None)

    command("import_checkpoint", "--checkpoint=run/model.keras", "--run_dir=imported")
    trained, imported = Run.open("run"), Run.open("imported")
    assert (imported.config.mode, imported.progress.step) == (mode, 4)
    assert imported.model.image_shape == trained.model.image_shape
    np.testing.assert_equal(imported.model.get_weights(), trained.model.get_weights())
    np.testing.assert_array_equal(imported.trained_images, trained.trained_images)
    assert imported.config.intake == trained.config.intake


def test_the_registry_has_every_public_model():
    public = (getattr(capsules, name) for name in capsules.__all__)
    models = {item for item in public if isinstance(item, type) and issubclass(item, ImageModel)}
    assert models == {family.model_class for family in FAMILIES}
    assert FLAGS.keys() <= CASES.keys()


@pytest.mark.parametrize("case", CASES)
def test_every_preset_has_valid_settings_and_one_family(case):
    family, mode = CASES[case]
    for name in family.modes[mode].presets:
        assert family_for(mode, name) is family
        model = family.model_class(**family.modes[mode].hparams_under(name))
        assert model.can_classify == bool(family.modes[mode].classes_setting)


def test_the_packaged_model_has_one_code_whatever_the_ink():
    model = capsules.load_pretrained()
    codes = assert_one_code(model, "--pretrained")
    np.testing.assert_allclose(codes[3], model.encode(IMAGES[3:4])[0], atol=1e-4)
    np.save("on_grey.npy", on_grey := 0.8 * INK / 255)
    command("encode", "--pretrained", "--dataset=on_grey.npy", "--invert", "--output=grey.npz")
    np.testing.assert_allclose(np.load("grey.npz")["latent"], model.encode(on_grey), atol=1e-4)
