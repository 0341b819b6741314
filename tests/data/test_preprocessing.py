import json

import numpy as np
import pytest
from PIL import Image

import data
from data import Preprocessing
from tests import sample_files as files


@pytest.fixture
def source_of(tmp_path):
    return lambda images: data.load(str(files.write_npz(tmp_path / "a.npz", images)))


def seen(preprocessing, source):
    """What the model sees, in grey levels."""
    return preprocessing.apply(source.splits["all"]).read(slice(None)) * 255


def padded(images, margin):
    return np.pad(images, ((0, 0), (margin, margin), (margin, margin), (0, 0)))


def resized(images, side):
    grey = (Image.fromarray(image[..., 0]) for image in images)
    return np.stack([each.resize((side, side), Image.Resampling.BILINEAR) for each in grey])[
        ..., None
    ]


def test_defaults(sample, source_of):
    digits = Preprocessing.for_source(sample)
    assert (digits.input_shape, digits.pad, digits.shift) == ((40, 40, 1), 6, 6)
    assert Preprocessing.for_source(sample, pad=0, shift=2).input_shape == (28, 28, 1)
    other = Preprocessing.for_source(source_of(files.noise(3, 20, 30, 3)))
    assert (other.input_shape, other.pad, other.shift) == ((20, 30, 3), 0, 0)


def test_the_stored_form_stays_readable(sample):
    stored = (
        '{"size": [28, 28], "channels": 1, "source_size": [28, 28], "crop": null, "pad": 6, '
        '"shift": 6, "invert": false, "flip": false, "jitter": false, "digits": true}'
    )
    assert Preprocessing.from_dict(json.loads(stored)) == Preprocessing.for_source(sample)
    cropped = Preprocessing((48, 40), 2, (96, 96), (32, 30), invert=True, jitter=True)
    assert Preprocessing.from_dict(json.loads(json.dumps(cropped.to_dict()))) == cropped
    with pytest.raises(data.DataError, match=r"blur.*Upgrade"):
        Preprocessing.from_dict(json.loads(stored) | {"blur": 1})
    with pytest.raises(data.DataError, match="damaged"):
        Preprocessing.from_dict({"pad": 1})


@pytest.mark.parametrize("side", [20, 28, 36, 40])
def test_models_of_digits_pad_smaller_images_evenly(sample, source_of, side):
    images = files.noise(2, side, side, 1)
    for model in (Preprocessing.for_source(sample), Preprocessing.for_shape((40, 40, 1))):
        expected = padded(images, (40 - side) // 2)
        np.testing.assert_allclose(seen(model, source_of(images)), expected, atol=1e-3)


def test_larger_images_are_resized_and_then_padded(sample, source_of):
    images = files.noise(2, 56, 56, 1)
    result = seen(Preprocessing.for_source(sample), source_of(images))
    np.testing.assert_allclose(result, padded(resized(images, 28), 6), atol=1.01)


@pytest.mark.parametrize(("side", "image_size", "pad"), [(28, 40, 0), (40, 28, 6)])
def test_evaluation_resizes_whatever_training_did(source_of, side, image_size, pad):
    images = files.noise(2, side, side, 1)
    source = source_of(images)
    preprocessing = Preprocessing.for_source(source, image_size=(image_size,) * 2, pad=pad)
    expected = padded(resized(images, image_size), pad)
    np.testing.assert_allclose(seen(preprocessing, source), expected, atol=1.01)


def test_a_model_of_pictures_enlarges_small_ones_but_pads_digits(source_of):
    preprocessing = Preprocessing.for_source(source_of(files.noise(2, 40, 40)))
    small, digits = files.noise(2, 20, 20, 1), files.noise(2, 28, 28, 1)
    np.testing.assert_allclose(seen(preprocessing, source_of(small)), resized(small, 40), atol=1.01)
    np.testing.assert_allclose(seen(preprocessing, source_of(digits)), padded(digits, 6), atol=1e-3)


def test_evaluation_crops_the_centre(source_of):
    images = files.noise(2, 32, 32, 3)
    preprocessing = Preprocessing((32, 32), 3, (32, 32), (24, 24), shift=3, flip=True, jitter=True)
    result = seen(preprocessing, source_of(images))
    np.testing.assert_allclose(result, images[:, 4:28, 4:28], atol=1e-3)


def test_channels_are_converted(source_of):
    colour, grey = files.noise(1, 9, 9, 3), files.noise(1, 9, 9, 1)
    result = seen(Preprocessing.for_shape((9, 9, 1)), source_of(colour))
    np.testing.assert_allclose(
        result[0, :, :, 0], Image.fromarray(colour[0]).convert("L"), atol=0.51
    )
    result = seen(Preprocessing.for_shape((9, 9, 3)), source_of(grey))
    np.testing.assert_allclose(result, np.repeat(grey, 3, axis=3), atol=1e-3)
    with pytest.raises(data.DataError, match="3 channels and the model takes 7"):
        seen(Preprocessing.for_shape((9, 9, 7)), source_of(colour))


def test_dark_ink_gets_a_hint_and_is_inverted_before_padding(source_of):
    digits = files.digits(10)[0][..., None]
    scans = source_of(255 - digits)
    plain = Preprocessing.for_source(scans)
    inverting = Preprocessing.for_source(scans, invert=True, pad=2)
    assert "try --invert" in plain.hints(scans.train)[0]
    assert inverting.hints(scans.train) == []
    np.testing.assert_allclose(seen(inverting, scans), padded(digits, 2), atol=1e-3)
    assert plain.hints(source_of(digits).train) == []
    assert "without it" in inverting.hints(source_of(digits).train)[0]
    assert plain.hints(source_of(files.noise(10, 28, 28)).train) == []


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"pad": -1}, "--pad"),
        ({"shift": -1}, "--shift"),
        ({"shift": 40}, "--shift"),
        ({"image_size": (0, 5)}, "--image_size"),
        ({"image_size": (600, 20)}, "limit is 512.*--image_size"),
        ({"pad": 300}, "limit is 512.*--pad"),
    ],
)
def test_bad_settings_name_their_flag(sample, settings, flag):
    with pytest.raises(data.DataError, match=flag):
        Preprocessing.for_source(sample, **settings)


def test_unpadded_digits_shift_by_two():
    assert data.Preprocessing.for_source(data.load("mnist_sample"), pad=0).shift == 2
