"""The generator of affine MNIST, and the reader of the real affNIST."""

import dataclasses
import shutil

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats

import data
from tests import sample_files as files


def reference_warp(digit, degrees, shear, row_scale, column_scale, row_shift, column_shift):
    """The recipe by SciPy, on a canvas 20 pixels wider all round than the frame."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.diag([row_scale, column_scale]) @ [[1, shear], [0, 1]] @ [[cos, -sin], [sin, cos]]
    inverse, centre = np.linalg.inv(matrix), np.full(2, 39.5)
    offset = centre - inverse @ (centre + np.array([row_shift, column_shift]))
    return scipy.ndimage.affine_transform(np.pad(digit * 255.0, 26), inverse, offset, order=1)


def test_reproduces_real_affnist_within_2_grey_levels():
    real = np.load(files.shared("affnist_160.npz"))
    digits = files.read_mnist(files.shared("mnist"))[0][real["mnist_train_index"]]
    warped = data.warp(digits, data.AffineTransforms(*real["fitted_params"].T))
    assert np.abs(np.rint(warped[..., 0] * 255) - real["images"]).max() <= 2


def test_generated_digits_follow_their_transforms_and_keep_all_their_ink(sample):
    digits = sample.test.take(range(40))
    generated = data.affine_digits(digits, seed=3, passes=2)
    parameters = np.stack(dataclasses.astuple(generated.transforms), axis=1)
    for index, image in enumerate(generated.read(range(80))):
        expected = reference_warp(digits.read([index % 40])[0, :, :, 0], *parameters[index])
        lost = expected - np.pad(image[..., 0] * 255, 20)
        assert lost.min() > -1e-3 and lost.max() < 1 + 1e-3  # Truncation, and nothing else.
    np.testing.assert_array_equal(generated.labels, np.tile(digits.labels, 2))


def test_parameters_and_places_are_uniform(sample):
    generated = data.affine_digits(sample.test.take(range(1000)), seed=0)
    ink = generated.read(slice(None))[..., 0] > 0
    transforms = generated.transforms
    for values, low, high in [
        (transforms.degrees, -20, 20),
        (transforms.shear, -0.2, 0.2),
        (transforms.row_scale, 0.8, 1.2),
        (transforms.column_scale, 0.8, 1.2),
    ]:
        assert scipy.stats.kstest(values, "uniform", (low, high - low)).pvalue > 1e-3
    for inked in (ink.any(axis=1), ink.any(axis=2)):
        before, after = inked.argmax(axis=1), inked[:, ::-1].argmax(axis=1)
        assert before.min() == after.min() == 0
        assert np.histogram((before + 0.5) / (before + after + 1), 4, (0, 1))[0].min() > 200


def test_an_image_depends_on_its_seed_pass_and_index_alone(sample):
    digits = sample.test.take(range(10))
    whole = data.affine_digits(digits, seed=1, passes=3).read(range(30))
    some = data.affine_digits(digits, seed=1, passes=2).read([17, 2])
    np.testing.assert_array_equal(some, whole[[17, 2]])
    assert not np.array_equal(whole[:10], whole[10:20])
    assert not np.array_equal(whole[:10], data.affine_digits(digits, seed=2).read(range(10)))


def test_warp_is_exact_for_quarter_turns_and_whole_shifts():
    images = files.noise(2, 40, 40)
    warped = data.warp(images / 255, data.AffineTransforms(np.array([0, 90]), 0, 1, 1, [3, 0], 0))
    np.testing.assert_allclose(warped[0, 3:, :, 0] * 255, images[0, :-3], atol=1e-3)
    np.testing.assert_allclose(warped[1, :, :, 0] * 255, np.rot90(images[1]), atol=1e-3)
    assert not warped[0, :3].any()


def test_only_small_grey_images_are_warped(tmp_path):
    source = data.load(str(files.write_npz(tmp_path / "a.npz", files.noise(2, 32, 32, 3))))
    with pytest.raises(data.DataError, match="32×32×3"):
        data.affine_digits(source.train, seed=0)


def test_generated_source_says_what_it_is_and_ignores_the_runs_seed():
    source = data.load("affine_mnist_sample")
    assert source.description.startswith("generated affine MNIST, from MNIST sample")
    assert source.train.image_shape == (40, 40, 1) and not source.is_mnist
    assert data.load(source.dataset, seed=5).test.fingerprint == source.test.fingerprint


IMAGES, LABELS = files.noise(22, 40, 40), np.arange(22) % 10


def assert_is_the_set(split):
    np.testing.assert_allclose(split.read(slice(None))[..., 0], IMAGES / 255, atol=1e-6)
    np.testing.assert_array_equal(split.labels, LABELS)


def write_batches(folder):
    for index in range(11):
        rows = slice(2 * index, 2 * index + 2)
        files.write_affnist(folder / f"{index + 1}.mat", IMAGES[rows], LABELS[rows])
    (folder / "._1.mat").write_bytes(b"junk")
    return folder


@pytest.mark.parametrize("name", ["test.mat", "test.mat.zip", "affnist/test.mat"])
def test_affnist_in_one_file(tmp_path, name):
    assert data.find_affnist(tmp_path) is None
    path = files.write_affnist(tmp_path / name, IMAGES, LABELS)
    assert_is_the_set(data.find_affnist(tmp_path))
    assert_is_the_set(data.load(str(path)).splits["all"])
    assert data.find_affnist(tmp_path, "train") is None
    assert data.load("affnist", str(tmp_path)).description.startswith("affNIST (")


def test_affnist_batches_are_sorted_as_numbers(tmp_path):
    folder = write_batches(tmp_path / "test_batches")
    shutil.make_archive(tmp_path / "zipped" / "test_batches", "zip", tmp_path, "test_batches")
    assert_is_the_set(data.find_affnist(tmp_path))
    assert_is_the_set(data.find_affnist(tmp_path / "zipped"))
    (folder / "4.mat").unlink()
    with pytest.raises(data.DataError, match=r"lacks 4\.mat"):
        data.find_affnist(tmp_path)


@pytest.mark.parametrize("name", ["test.mat", "test.mat.zip"])
def test_affnist_cut_off(tmp_path, name):
    path = files.write_affnist(tmp_path / name, IMAGES, LABELS)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(data.DataError, match=f"{name} is damaged or cut off"):
        data.find_affnist(tmp_path)


def test_affnist_is_downloaded_on_request_and_only_whole(tmp_path, server):
    target = tmp_path / "new"
    with pytest.raises(data.DataError, match=r"Cannot download .*404"):
        data.find_affnist(target, download=True)
    files.write_affnist(server.folder / "test.mat.zip", IMAGES, LABELS)
    shutil.make_archive(server.folder / "training_batches", "zip", write_batches(tmp_path / "b"))
    assert data.find_affnist(target) is None

    server.cut_off_at = 1000
    with pytest.raises(data.DataError, match=r"Cannot download .*IncompleteRead"):
        data.find_affnist(target, download=True)
    assert not any(path.is_file() for path in target.rglob("*"))

    server.cut_off_at = None
    source = data.load("affnist", str(target), download=True)
    assert_is_the_set(source.train)
    assert_is_the_set(data.find_affnist(target))
    (tmp_path / "usual").touch()
    assert (target / "affnist/test.mat.zip").stat().st_mode == (tmp_path / "usual").stat().st_mode
