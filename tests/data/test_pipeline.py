"""The training stream, and MultiMNIST."""

import itertools

import numpy as np
import pytest

import data
from data import Preprocessing, limits
from tests import sample_files as files
from tests.processes import finish, python


def batches(split, preprocessing, count, seed=0, **settings):
    dataset = data.training_batches(split, preprocessing, seed=seed, **settings)
    return list(dataset.take(count).as_numpy_iterator())


def split_of(tmp_path, images, labels=None):
    return data.load(str(files.write_npz(tmp_path / "a.npz", images, labels))).splits["all"]


@pytest.fixture(scope="module")
def multimnist():
    return data.load("multimnist_sample")


@pytest.mark.parametrize("batch_size", [4, 25])
def test_each_epoch_holds_every_image_once_in_a_new_order(tmp_path, batch_size):
    images = files.noise(10, 6, 6, 1)
    split = split_of(tmp_path, images, np.arange(10))
    stream = batches(split, Preprocessing.for_shape((6, 6, 1)), 10, batch_size=batch_size)
    epochs = np.concatenate([batch["labels"] for batch in stream]).reshape(-1, 10)
    assert (np.sort(epochs) == np.arange(10)).all()
    assert len(np.unique(epochs, axis=0)) == len(epochs)
    for batch in stream:
        np.testing.assert_allclose(batch["images"], images[batch["labels"]] / 255, atol=1e-6)


def test_shapes_are_static(tmp_path, multimnist):
    def spec(split):
        preprocessing = Preprocessing.for_shape(split.image_shape)
        dataset = data.training_batches(split, preprocessing, batch_size=6, seed=0, shard=(1, 2))
        return {key: (*each.shape, each.dtype.name) for key, each in dataset.element_spec.items()}

    assert spec(split_of(tmp_path, files.noise(2, 5, 7, 3))) == {"images": (3, 5, 7, 3, "float32")}
    assert spec(multimnist.train) == {
        "images": (3, 36, 36, 1, "float32"),
        "labels": (3, 2, "int32"),
        "parts": (3, 2, 36, 36, 1, "float32"),
    }


def test_resuming_and_sharding_give_the_same_global_batches(multimnist):
    split = multimnist.train.take(range(20))
    everything = Preprocessing((36, 36), 1, crop=(30, 30), pad=1, shift=2, flip=True, jitter=True)
    whole = batches(split, everything, 5, batch_size=6)
    np.testing.assert_equal(batches(split, everything, 2, batch_size=6, first_step=3), whole[3:])
    for index in range(3):
        (shard,) = batches(split, everything, 1, batch_size=6, first_step=3, shard=(index, 3))
        rows = {key: value[2 * index : 2 * index + 2] for key, value in whole[3].items()}
        np.testing.assert_equal(shard, rows)
    (other,) = batches(split, everything, 1, seed=1, batch_size=6)
    assert not np.array_equal(other["images"], whole[0]["images"])
    assert len(batches(split, everything, 1, batch_size=6, first_step=10**12)) == 1


def test_shifts_cover_their_range_and_fill_with_black(tmp_path):
    image = files.noise(5, 5) | 1
    split = split_of(tmp_path, image[None])
    (batch,) = batches(split, Preprocessing((5, 5), 1, (5, 5), pad=1, shift=2), 1, batch_size=400)
    canvas = np.pad(image, 3)
    expected = {canvas[y : y + 7, x : x + 7].tobytes() for y, x in np.ndindex(5, 5)}
    assert {np.rint(each * 255).astype(np.uint8).tobytes() for each in batch["images"]} == expected


def test_crops_and_flips_cover_their_range(tmp_path):
    image = files.noise(7, 7, 3)
    preprocessing = Preprocessing((7, 7), 3, (7, 7), crop=(5, 5), flip=True)
    (batch,) = batches(split_of(tmp_path, image[None]), preprocessing, 1, batch_size=300)
    expected = {
        image[y : y + 5, x : x + 5][:, ::direction].tobytes()
        for y, x, direction in itertools.product(range(3), range(3), (1, -1))
    }
    assert {np.rint(each * 255).astype(np.uint8).tobytes() for each in batch["images"]} == expected


def test_jitter_has_upstreams_ranges_and_is_clipped(tmp_path):
    preprocessing = Preprocessing((6, 6), 1, (6, 6), jitter=True)
    mild = 110 + files.noise(1, 6, 6) // 8
    (batch,) = batches(split_of(tmp_path, mild), preprocessing, 1, batch_size=1000)
    brightness = batch["images"].mean(axis=(1, 2, 3)) * 255 - mild.mean()
    contrast = batch["images"].std(axis=(1, 2, 3)) * 255 / mild.std()
    np.testing.assert_allclose([brightness.min(), brightness.max()], [-63, 63], atol=1)
    np.testing.assert_allclose([contrast.min(), contrast.max()], [0.2, 1.8], atol=0.02)
    (batch,) = batches(split_of(tmp_path, files.noise(1, 6, 6)), preprocessing, 1, batch_size=50)
    assert (batch["images"].min(), batch["images"].max()) == (0, 1)


@pytest.mark.parametrize("cache_bytes", [0, limits.CACHE_BYTES])
def test_files_train_as_they_evaluate_whether_cached_or_streamed(
    tmp_path, monkeypatch, cache_bytes
):
    monkeypatch.setattr(limits, "CACHE_BYTES", cache_bytes)
    images = [files.noise(side, side + 1) for side in range(8, 13)]
    source = data.load(str(files.write_image_folder(tmp_path, images, range(5))))
    preprocessing = Preprocessing.for_source(source, image_size=(7, 9), pad=1, invert=True)
    evaluated = preprocessing.apply(source.splits["all"])
    for batch in batches(source.splits["all"], preprocessing, 4, batch_size=3):
        np.testing.assert_array_equal(batch["images"], evaluated.read(batch["labels"]))


@pytest.mark.parametrize(
    "settings", [{"batch_size": 0}, {"shard": (0, 3)}, {"shard": (2, 2)}, {"seed": -1}]
)
def test_bad_settings(sample, settings):
    with pytest.raises(data.DataError):
        batches(sample.test, Preprocessing.for_source(sample), 1, **{"batch_size": 4} | settings)


def test_a_process_exits_while_its_iterator_is_prefetching():
    program = """
import data
source = data.load("mnist_sample")
preprocessing = data.Preprocessing.for_source(source)
iterator = iter(data.training_batches(source.test, preprocessing, batch_size=8192, seed=0))
next(iterator)
"""
    finish(python("-c", program, cold=True))


def test_multimnist_overlays_two_shifted_digits_of_different_classes(tmp_path):
    digits, labels = files.digits(4)  # One of each class, so a label tells the digit.
    files.write_idx_folder(tmp_path, (digits, labels), (digits, labels))
    source = data.load("multimnist", str(tmp_path))
    (batch,) = batches(source.train, Preprocessing.for_source(source), 1, batch_size=500)
    assert set(map(tuple, batch["labels"])) == set(itertools.permutations(range(4), 2))
    np.testing.assert_allclose(batch["images"], np.minimum(batch["parts"].sum(axis=1), 1))
    places = {
        (label, np.pad(digits[label], ((y, 8 - y), (x, 8 - x))).tobytes()): (y, x)
        for label, y, x in np.ndindex(4, 9, 9)
    }
    parts = np.rint(batch["parts"] * 255).astype(np.uint8).reshape(-1, 36, 36)
    used = {places[key] for key in zip(batch["labels"].ravel(), map(bytes, parts), strict=True)}
    assert len(used) == 81


def test_multimnist_is_scored_on_fixed_pairs(multimnist, sample):
    test = multimnist.test
    assert test.labels.shape == (2000, 2) and (test.labels[:, 0] != test.labels[:, 1]).all()
    np.testing.assert_array_equal(test.labels[:, 0], sample.test.labels)
    again = data.load("multimnist_sample", seed=9).test
    np.testing.assert_array_equal(again.read([7, 3]), test.read(range(8))[[7, 3]])
