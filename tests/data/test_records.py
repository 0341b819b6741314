"""The authors' TFRecords, and sets of tensorflow-datasets."""

import gzip
import zipfile
from unittest import mock

import numpy as np
import pytest

import data
from data.named import mnist
from data.readers import emnist
from tests import sample_files as files


def as_bytes(split):
    return np.rint(split.read(slice(None)) * 255).astype(np.uint8)


def examples(images, labels):
    """For comparing without regard to order, which tensorflow-datasets shuffles."""
    return sorted(
        (str(label), image.tobytes()) for image, label in zip(images, labels, strict=True)
    )


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_records_in_shards(tmp_path, suffix):
    images, labels = files.noise(7, 5, 6, 1), [5, 0, 4, 1, 0, 1, 2]
    for name, rows in [
        ("train.tfrecords-00000-of-00002", slice(0, 3)),
        ("train.tfrecords-00001-of-00002", slice(3, 5)),
        ("test.tfrecords", slice(5, 7)),
    ]:
        files.write_tfrecords(tmp_path / (name + suffix), images[rows], labels[rows])
    source = data.load(str(tmp_path))
    np.testing.assert_array_equal(as_bytes(source.train.take([4, 0])), images[[4, 0]])
    np.testing.assert_array_equal(as_bytes(source.test), images[5:])
    assert source.train.labels.tolist() == labels[:5] and len(source.class_names) == 6


def test_stereo_records_are_channel_major_and_get_smallnorbs_crop(tmp_path):
    images = files.noise(3, 96, 96, 2)
    source = data.load(str(files.write_tfrecords(tmp_path / "a.tfrecords", images, [0, 1, 2])))
    np.testing.assert_array_equal(as_bytes(source.splits["all"]), images)
    assert data.Preprocessing.for_source(source).input_shape == (32, 32, 2)


def test_two_digit_records_train_with_their_parts(tmp_path):
    parts = files.noise(1, 2, 6, 6)
    path = files.write_two_digit_tfrecords(tmp_path / "a.tfrecords", parts, [(7, 4)])
    source = data.load(str(path))
    preprocessing = data.Preprocessing.for_source(source)
    batch = next(iter(data.training_batches(source.train, preprocessing, batch_size=1, seed=0)))
    np.testing.assert_allclose(batch["parts"][..., 0], parts / 255, atol=1e-6)
    np.testing.assert_allclose(
        batch["images"][..., 0], np.minimum(parts.sum(1) / 255, 1), atol=1e-6
    )
    assert batch["labels"].numpy().tolist() == [[7, 4]]


def test_upstreams_own_records():
    folder = files.shared("upstream-records")
    digits = data.load(str(folder / "test_0shifted_mnist.tfrecords")).splits["all"]
    images, labels = files.read_mnist(mnist.SAMPLE_DIR, "t10k")
    # Despite its name, the file holds four shifts of the first test digit.
    shifted = [np.roll(images[0], (-2, across), (0, 1)) for across in range(-2, 2)]
    np.testing.assert_array_equal(as_bytes(digits)[..., 0], shifted)
    np.testing.assert_array_equal(digits.labels, [labels[0]] * 4)

    pairs = data.load(str(folder / "multitest_4shifted_mnist.tfrecords-00000-of-00002"))
    assert (
        pairs.splits["all"].labels[0].tolist() == [7, 4] and "1 of the 2 shards" in pairs.notes[0]
    )

    stereo = data.load(str(folder / "testduo.tfrecords")).splits["all"].read([0])[0]
    # Read with the wrong layout, each camera would show the object twice, off the centre.
    assert stereo.shape == (96, 96, 2)
    assert (stereo[32:64, 32:64].std(axis=(0, 1)) > 5 * stereo[:16].std(axis=(0, 1))).all()

    with pytest.raises(data.DataError, match="ambiguous"):
        data.load(str(folder))


def test_bad_records(tmp_path):
    path = files.write_tfrecords(tmp_path / "bad.tfrecords", files.noise(3, 9, 9), [0, 1, 2])
    whole = path.read_bytes()
    for content in (whole[:-7], whole[:60] + bytes([whole[60] ^ 1]) + whole[61:], b"some text" * 9):
        path.write_bytes(content)
        with pytest.raises(data.DataError, match=r"bad\.tfrecords is damaged"):
            data.load(str(path))
    sizes = {"height": [2], "width": [2], "depth": [1]}
    for records, cause in [
        ([{"image": b"1234"} | sizes], "no image_raw in record 0"),
        ([{"image_raw": b"123"} | sizes], "3 bytes, which is not 2×2×1"),
        (
            [{"image_raw": b"1234"} | sizes, {"image_raw": b"12"} | sizes | {"width": [1]}],
            "changes",
        ),
    ]:
        with pytest.raises(data.DataError, match=cause):
            data.load(str(files.write_examples(path, records)))


@pytest.mark.parametrize(
    ("name", "shape", "input_shape", "class_names"),
    [
        ("mnist", (28, 28, 1), (40, 40, 1), ("1", "2")),
        ("fashion_mnist", (28, 28, 1), (28, 28, 1), ("Trouser", "Pullover")),
        ("kmnist", (28, 28, 1), (28, 28, 1), ("ki", "su")),
        ("emnist/letters", (28, 28, 1), (28, 28, 1), ("1", "2")),
        ("cifar10", (32, 32, 3), (24, 24, 3), ("automobile", "bird")),
        ("smallnorb", (96, 96, 2), (32, 32, 2), ("human figures", "airplanes")),
    ],
)
def test_tfds_layouts(tmp_path, name, shape, input_shape, class_names):
    images, labels = files.noise(6, *shape), np.array([1, 2, 2, 1, 2, 1])
    files.write_tfds(tmp_path, name, train=(images[:4], labels[:4]), test=(images[4:], labels[4:]))
    source = data.load(name, str(tmp_path))
    assert examples(as_bytes(source.train), source.train.labels) == examples(
        images[:4], labels[:4] - 1
    )
    assert examples(as_bytes(source.test), source.test.labels) == examples(
        images[4:], labels[4:] - 1
    )
    assert source.class_names == class_names
    assert (source.dataset, source.name) == (name, name.replace("/", "_"))
    preprocessing = data.Preprocessing.for_source(source)
    assert preprocessing.input_shape == input_shape
    assert preprocessing.flip == (name == "cifar10")
    assert preprocessing.jitter == (name in ("cifar10", "smallnorb"))


def test_mnist_is_fetched_with_progress_into_a_new_folder_when_its_host_answers(
    tmp_path, server, capsys
):
    import tensorflow_datasets as tfds

    (server.folder / "mnist").touch()
    with (
        files.fake_tfds_download("mnist", train=files.digits(4), test=files.digits(2)),
        mock.patch.object(tfds.builder_cls("mnist"), "url_infos", {mnist.PROBE_URL: None}),
    ):
        source = data.load(None, str(tmp_path / "new"))
    assert source.description == "MNIST (4 training and 2 test digits)"
    assert (source.dataset, source.data_dir) == ("mnist", str(tmp_path / "new"))
    printed = capsys.readouterr()
    assert printed.out == "" and "Generating splits" in printed.err


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("fashion_mnsit", "Did you mean .*fashion_mnist"),
        ("emnist/nothing", "cannot open emnist/nothing"),
        ("kmnist", "kmnist cannot be downloaded"),
        ("iris", "Give --dataset an image set"),
    ],
)
def test_tfds_names_that_cannot_be_served(name, cause):
    with pytest.raises(data.DataError, match=cause) as caught:
        data.load(name)
    assert "\n" not in str(caught.value)


def test_shards_that_are_only_numbered_are_read_in_order(tmp_path):
    images = files.noise(12, 40, 40, 1)
    for number in range(12):
        name = f"sharded_test_0shifted_affnist.tfrecords-{number}"
        files.write_tfrecords(tmp_path / name, images[number : number + 1], [number % 10])
    np.testing.assert_array_equal(as_bytes(data.load(str(tmp_path)).splits["all"]), images)
    assert len(data.load(str(tmp_path / name)).splits["all"]) == 1
    (tmp_path / name.replace("11", "4")).unlink()
    assert "Read 11 of the 12 shards" in data.load(str(tmp_path)).notes[0]


def test_shifted_copies_of_a_digit_are_not_scored_against_each_other(tmp_path):
    path = files.write_tfrecords(tmp_path / "train_6shifted_mnist.tfrecords", *files.digits(10))
    assert "under other shifts" in data.load(str(path)).why_unscored


def test_a_set_stored_as_0_and_1_is_black_and_white(tmp_path):
    images, labels = files.digits(4)
    files.write_tfds(tmp_path, "kmnist", train=(np.uint8(images > 127), labels))
    split = data.load("kmnist", str(tmp_path)).splits["all"]
    expected = np.uint8(255 * (images > 127))
    assert examples(as_bytes(split), split.labels) == examples(expected, labels)


def test_emnists_letters_are_read_past_the_librarys_counts(tmp_path, server):
    import tensorflow_datasets as tfds

    images, labels = files.noise(9, 28, 28), np.uint8([1, 2, 26] * 3)
    with zipfile.ZipFile(server.folder / "gzip.zip", "w") as archive:
        for role, rows in (("train", slice(6)), ("test", slice(6, 9))):
            stored = {"images-idx3": images[rows].transpose(0, 2, 1), "labels-idx1": labels[rows]}
            for kind, array in stored.items():
                content = gzip.compress(files.write_idx(tmp_path / "idx", array).read_bytes())
                archive.writestr(f"gzip/emnist-letters-{role}-{kind}-ubyte.gz", content)
    theirs = tfds.builder_cls("emnist")
    ours = emnist._whole_class()
    with (
        mock.patch.object(theirs, "URL", server.url + "gzip.zip"),
        mock.patch.object(ours, "url_infos", {}),
        mock.patch.multiple(theirs.builder_configs["letters"], train_examples=4, test_examples=2),
    ):
        source = data.load("emnist/letters", str(tmp_path / "sets"))
    assert source.class_names == ("1", "2", "26") and len(source.train) == 6
    assert examples(as_bytes(source.test), source.test.labels) == examples(images[6:], [0, 1, 2])

    files.write_tfds(tmp_path / "older", "emnist/letters", train=(images, labels))
    assert "103,600 of the 145,600" in data.load("emnist/letters", str(tmp_path / "older")).notes[0]
