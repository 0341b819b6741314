"""Names, fallbacks, hold-outs and what every split promises."""

import functools
import gzip
import shutil
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest

import data
from data.named import mnist
from data.readers import network
from tests import sample_files as files
from tools import cut_mnist_sample


def as_bytes(split):
    return np.rint(split.read(slice(None))[..., 0] * 255)


def numbered(path, labels):
    """A set in which image i is filled with the value i + 2."""
    images = np.arange(2, len(labels) + 2, dtype=np.uint8)[:, None, None] * np.ones((5, 5), "u1")
    return str(files.write_npz(path, images, np.array(labels)))


def numbers(split):
    return (as_bytes(split)[:, 0, 0].astype(int) - 2).tolist()


def test_falling_back_imports_no_tensorflow_and_prints_nothing():
    program = (
        "import sys, data; assert data.load().name == 'mnist_sample'; "
        "assert not {'tensorflow', 'tensorflow_datasets', 'capsules'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], cwd=files.ROOT, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_sample(sample):
    assert sample.description == "MNIST sample (10,000 training and 2,000 test digits)"
    assert sample.is_mnist and sample.notes == ()
    assert sample.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert sample.test.labels[:5].tolist() == [7, 2, 1, 0, 4]
    np.testing.assert_array_equal(
        as_bytes(sample.test), files.read_mnist(mnist.SAMPLE_DIR, "t10k")[0]
    )


def test_sample_is_what_the_script_cuts(tmp_path, sample, monkeypatch):
    monkeypatch.setattr(
        gzip, "compress", functools.partial(gzip.compress, compresslevel=1)
    )  # Quicker.
    cut_mnist_sample.cut(files.shared("mnist"), tmp_path)
    cut = data.load("mnist", str(tmp_path))
    assert cut.train.fingerprint == sample.train.fingerprint
    assert cut.test.fingerprint == sample.test.fingerprint


def test_full_mnist_validates_on_its_last_10000_digits():
    folder = files.shared("mnist")
    source = data.load(None, str(folder), validate=True)
    images, labels = files.read_mnist(folder)
    assert source.description == "MNIST (50,000 training and 10,000 validation digits)"
    np.testing.assert_array_equal(as_bytes(source.test), images[50_000:])
    np.testing.assert_array_equal(source.train.labels, labels[:50_000])
    assert [len(split) for split in source.splits.values()] == [60_000, 10_000]


def test_no_name_falls_back_on_the_sample_and_says_so():
    source = data.load()
    assert (source.dataset, source.data_dir) == ("mnist_sample", None)
    assert "bundled sample" in source.notes[0]


@pytest.mark.parametrize("name", ["mnist", "affine_mnist", "multimnist", "affnist"])
def test_a_named_set_is_never_swapped(name):
    with pytest.raises(data.DataError, match="--data_dir"):
        data.load(name)


@pytest.mark.parametrize("name", [None, "mnist", "mnist_sample"])
def test_a_missing_data_dir_is_an_error(tmp_path, name):
    with pytest.raises(data.DataError, match="typo does not exist"):
        data.load(name, str(tmp_path / "typo"))


def test_idx_files_that_only_have_mnists_names_are_not_called_mnist(tmp_path, monkeypatch):
    files.write_idx_folder(tmp_path / "idx", files.digits(12), files.digits(5), suffix="")
    monkeypatch.chdir(tmp_path)
    source = data.load(None, "idx")
    assert (source.dataset, source.data_dir) == ("mnist", str(tmp_path / "idx"))
    assert not source.description.startswith("MNIST") and "not the full MNIST" in source.notes[0]


def test_an_incomplete_mnist_is_an_error_and_not_a_fallback(tmp_path):
    files.write_idx_folder(tmp_path, files.digits(12), files.digits(5))
    (tmp_path / "t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(data.DataError, match="lacks t10k-labels-idx1-ubyte"):
        data.load(None, str(tmp_path))


def test_reachability(server, monkeypatch):
    assert data.load().name == "mnist_sample"  # The server answers 404.
    (server.folder / "mnist").touch()
    assert network.reachable(mnist.PROBE_URL)
    monkeypatch.setenv("SPARSECAPS_OFFLINE", "1")
    assert not network.reachable(mnist.PROBE_URL)


def test_a_name_look_up_that_hangs_does_not_hold_up_the_fallback(server, monkeypatch):
    release, returned = threading.Event(), threading.Event()

    def hang(*arguments):
        release.wait(30)
        returned.set()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    monkeypatch.setattr(network, "_PROBE_SECONDS", 0.05)
    assert data.load().name == "mnist_sample"
    assert not returned.is_set()
    release.set()


def test_a_source_reopens_from_another_folder(tmp_path, monkeypatch):
    numbered(tmp_path / "mes données 1.npz", [0, 1] * 5)
    monkeypatch.chdir(tmp_path)
    source = data.load("mes données 1.npz")
    monkeypatch.chdir(files.ROOT)
    assert source.name == "mes_donnees_1"
    assert data.load(source.dataset, source.data_dir).train.fingerprint == source.train.fingerprint


def test_hold_out_is_seeded_stratified_and_leaves_the_splits_whole(tmp_path):
    path = numbered(tmp_path / "a.npz", [0] * 50 + [1] * 30 + [2] * 20)
    source = data.load(path, seed=1)
    assert np.bincount(source.test.labels).tolist() == [10, 6, 4]
    assert sorted(numbers(source.train) + numbers(source.test)) == list(range(100))
    assert numbers(source.splits["all"]) == list(range(100))
    assert numbers(data.load(path, seed=1).test) == numbers(source.test)
    assert numbers(data.load(path, seed=2).test) != numbers(source.test)
    assert "20 of the 100 images are held out" in source.notes[0]


@pytest.mark.parametrize(
    ("labels", "sizes"), [([0], (1, 1)), ([0, 1], (1, 1)), ([0, 1, 1, 2], (3, 1))]
)
def test_tiny_sets_work(tmp_path, labels, sizes):
    source = data.load(numbered(tmp_path / "a.npz", labels))
    assert (len(source.train), len(source.test)) == sizes
    assert len(set(source.train.labels)) == min(sizes[0], len(set(labels)))


@pytest.mark.parametrize(
    ("labels", "held"), [([0, 1] * 12, [20, 21, 22, 23]), ([0] * 12 + [1] * 12, [10, 11, 22, 23])]
)
def test_validation_is_the_last_sixth_or_that_of_each_class(tmp_path, labels, held):
    stored = np.load(numbered(tmp_path / "a.npz", labels))
    x, y = stored["images"], stored["labels"]
    np.savez(tmp_path / "b.npz", x_train=x, y_train=y, x_test=x[:3], y_test=y[:3])
    source = data.load(str(tmp_path / "b.npz"), validate=True)
    assert numbers(source.test) == held
    assert numbers(source.train) == [index for index in range(24) if index not in held]


def test_split_reads_takes_and_batches_in_order(tmp_path):
    split = data.load(numbered(tmp_path / "a.npz", list("abcdefg"))).splits["all"]
    taken = split.take([6, 0, 3]).take([2, 0])
    assert numbers(taken) == taken.labels.tolist() == [3, 6]
    assert [len(batch) for batch in split.batches(3)] == [3, 3, 1]
    np.testing.assert_array_equal(np.concatenate(list(split.batches(3))), split.read(range(7)))
    assert split.read([]).shape == (0, 5, 5, 1) and split.read([0]).dtype == np.float32
    with pytest.raises(IndexError):
        split.read([7])


@pytest.mark.parametrize("write", [files.write_npz, files.write_image_folder])
def test_fingerprint_follows_contents_and_not_location(tmp_path, write):
    def fingerprint(name, images, labels):
        path = tmp_path / (f"{name}.npz" if write is files.write_npz else name)
        return data.load(str(write(path, images, labels))).splits["all"].fingerprint

    images, labels = files.noise(4, 6, 6), np.array([0, 0, 1, 1])
    changed = images.copy()
    changed[2, 3, 3] ^= 1
    original = fingerprint("a", images, labels)
    assert fingerprint("b", images, labels) == original
    assert fingerprint("c", changed, labels) != original
    assert fingerprint("d", images, np.array([0, 1, 1, 1])) != original


def test_fingerprints_tell_views_apart(sample):
    plain = data.Preprocessing.for_source(sample)
    inverted = data.Preprocessing.for_source(sample, invert=True)
    few = sample.test.take(range(5))
    views = [few, sample.test.take(range(1, 6)), plain.apply(few), inverted.apply(few)]
    views += [data.affine_digits(few, seed=seed) for seed in (0, 1)]
    assert len({view.fingerprint for view in views}) == len(views)


def test_bad_paths(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty.npy").touch()
    shutil.copy(files.ROOT / "setup.py", tmp_path)
    for name, cause in [
        ("empty", "holds no data"),
        ("empty.npy", "is empty"),
        ("setup.py", "is of no known type"),
        ("missing.npz", "is neither a file"),
    ]:
        with pytest.raises(data.DataError, match=f"{name} {cause}"):
            data.load(str(tmp_path / name))
    with pytest.raises(data.DataError, match="is a file"):
        data.load(None, str(tmp_path / "setup.py"))


def test_a_set_that_is_asked_for_by_name_is_waited_for(server, monkeypatch):
    (server.folder / "mnist").touch()
    look_up, asked = socket.getaddrinfo, []

    def slowly(*arguments):
        threading.Event().wait(0.3)
        return look_up(*arguments)

    monkeypatch.setattr(socket, "getaddrinfo", slowly)
    monkeypatch.setattr(network, "_PROBE_SECONDS", 0.05)
    monkeypatch.setattr(
        mnist.tfds, "read", lambda name, request: asked.append(name) or mnist.read_sample(request)
    )
    assert data.load().name == "mnist_sample" and not asked
    assert data.load("mnist").name == "mnist" and asked == ["mnist"]


def test_a_bucket_is_not_taken_for_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in (("gs://bucket/photos",), ("kmnist", "gs://bucket/sets")):
        with pytest.raises(data.DataError, match=r"is gs://bucket/.*local or mounted"):
            data.load(*arguments)
    monkeypatch.setenv("TFDS_DATA_DIR", "gs://bucket/sets")
    with pytest.raises(data.DataError, match=r"TFDS_DATA_DIR is gs://bucket/sets.*--data_dir"):
        data.load("kmnist")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ({"pixel_range": "9,3"}, "is no range"),
        ({"pixel_range": "white"}, "is no range"),
        ({"splits": "learn=a"}, "is not understood"),
        ({"splits": "train=a,test=a"}, "is not understood"),
        ({"splits": "train=b"}, "--splits names b"),
        ({"axes": "NHH"}, "is not understood"),
        ({"axes": "NHWC"}, "does not fit"),
        ({"labels": "folders"}, "does not apply"),
        ({"labels": "lost.csv"}, "is not there"),
        ({"file_column": "name"}, "does not apply"),
    ],
)
def test_a_choice_that_cannot_be_followed_is_refused(tmp_path, said, cause):
    path = files.write_npz(tmp_path / "a.npz", *files.digits(6))
    with pytest.raises(data.DataError, match=cause):
        data.load(str(path), **said)


@pytest.mark.parametrize("flag", ["dataset", "data_dir", "labels"])
def test_a_path_that_cannot_be_looked_up_is_not_called_absent(tmp_path, flag):
    np.save(tmp_path / "images.npy", files.noise(6, 5, 5))
    flags = {"dataset": tmp_path / "images.npy", flag: str(tmp_path / ("x" * 300) / "set.csv")}
    with pytest.raises(data.DataError, match="name too long"):
        data.load(**flags)
