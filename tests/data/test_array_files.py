"""NumPy and IDX files."""

import tracemalloc

import numpy as np
import pytest

import data
from data import limits
from tests import sample_files as files

GREY = files.noise(6, 7, 9, 1)
COLOUR = files.noise(6, 7, 9, 3)
SQUARE = files.noise(6, 8, 8, 1)
CLASSES = np.array([2, 0, 1, 1, 0, 2])


def assert_holds(split, images, labels=None):
    np.testing.assert_allclose(split.read(slice(None)), images / 255, atol=1e-6)
    np.testing.assert_equal(split.labels, labels)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        pytest.param(GREY, GREY, id="uint8"),
        pytest.param(GREY[..., 0], GREY, id="no channel axis"),
        pytest.param(GREY.transpose(0, 3, 1, 2), GREY, id="grey, channel first"),
        pytest.param(COLOUR, COLOUR, id="colour"),
        pytest.param(COLOUR.transpose(0, 3, 1, 2).copy(), COLOUR, id="colour, channel first"),
        pytest.param(GREY / 255, GREY, id="0-1"),
        pytest.param(GREY.astype(np.float32), GREY, id="0-255"),
        pytest.param(GREY.astype(">i8"), GREY, id="big-endian"),
        pytest.param(GREY.astype(np.uint16) * 257, GREY, id="16-bit"),
        pytest.param(GREY > 99, (GREY > 99) * 255, id="bool"),
        pytest.param(np.asfortranarray(COLOUR), COLOUR, id="fortran"),
        pytest.param(SQUARE.reshape(6, 64), SQUARE, id="flat"),
        pytest.param(
            files.noise(2, 6, 9, 9), files.noise(2, 6, 9, 9).transpose(0, 2, 3, 1), id="6"
        ),
    ],
)
def test_every_layout_and_range_gives_the_same_images(tmp_path, stored, expected):
    np.save(tmp_path / "a.npy", stored)
    np.savez_compressed(tmp_path / "a.npz", stored)
    for name in ("a.npy", "a.npz"):
        assert_holds(data.load(str(tmp_path / name)).splits["all"], expected)


@pytest.mark.parametrize(
    ("stored", "names"),
    [
        (CLASSES, ("0", "1", "2")),
        (CLASSES + 1, ("1", "2", "3")),
        (CLASSES[:, None] + 9.0, ("9", "10", "11")),
        (np.eye(3)[CLASSES], ("0", "1", "2")),
        (np.array(["ant", "bee", "élan"])[CLASSES], ("ant", "bee", "élan")),
        (np.array([b"a", b"b", b"c"])[CLASSES], ("a", "b", "c")),
    ],
)
def test_every_spelling_of_labels_gives_the_same_classes(tmp_path, stored, names):
    source = data.load(str(files.write_npz(tmp_path / "a.npz", GREY, stored)))
    assert_holds(source.splits["all"], GREY, CLASSES)
    assert source.class_names == names


def test_keras_names_in_an_archive_or_a_folder(tmp_path):
    arrays = {"x_train": GREY, "y_train": CLASSES, "X_test": GREY[:1], "y_test": CLASSES[:1]}
    np.savez(tmp_path / "a.npz", **arrays)
    (tmp_path / "npy").mkdir()
    for key, array in arrays.items():
        np.save(tmp_path / "npy" / key, array)
    (tmp_path / "npz").mkdir()
    files.write_npz(tmp_path / "npz" / "train.npz", GREY, CLASSES)
    files.write_npz(tmp_path / "npz" / "test.npz", GREY[:1], CLASSES[:1])
    for name in ("a.npz", "npy", "npz"):
        source = data.load(str(tmp_path / name))
        assert_holds(source.train, GREY, CLASSES)
        assert_holds(source.test, GREY[:1], [2])
        assert source.notes == ()
    assert_holds(data.load(str(tmp_path / "npy" / "x_train.npy")).splits["all"], GREY, CLASSES)


def test_a_dim_range_and_unused_arrays_get_notes(tmp_path):
    np.savez(tmp_path / "a.npz", images=GREY // 16, serial=np.arange(6))
    notes = " ".join(data.load(str(tmp_path / "a.npz")).notes)
    assert "Not used: serial" in notes and "from 0 to 15, read as 0 to 255" in notes


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (
            {"images": np.where(np.arange(6)[:, None, None, None] == 4, np.nan, GREY)},
            "NaN.*image 4",
        ),
        ({"images": GREY / 127.5 - 1}, "--pixel_range=-1,1"),
        ({"images": GREY * 4.0}, "--pixel_range=0,1020"),
        ({"images": GREY / 200}, "fits no usual range"),
        ({"images": GREY[:0]}, "is empty"),
        ({"images": COLOUR[0]}, "ambiguous"),
        ({"images": files.noise(5, 3, 9, 3)}, "ambiguous"),
        ({"images": files.noise(5, 3072)}, "ambiguous"),
        ({"images": np.array(["a.png"])}, "not pixels"),
        ({"images": GREY, "labels": CLASSES[:5]}, "there are 6 images"),
        ({"images": GREY, "labels": CLASSES / 2}, "0.5, which is not a class"),
        ({"images": GREY, "labels": np.full(6, np.inf)}, "inf, which is not a class"),
        ({"images": GREY, "labels": np.ones((6, 3))}, "not one-hot"),
        ({"first": GREY, "second": GREY}, "first, second.*--splits"),
        ({"x_train": GREY, "x_test": SQUARE}, "one size"),
    ],
)
def test_bad_arrays_name_the_file_and_the_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(data.DataError, match=f"bad.npz.*{cause}"):
        data.load(str(tmp_path / "bad.npz"))


class MakesAFileWhenUnpickled:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_nothing_is_unpickled(tmp_path, name, save):
    save(tmp_path / name, np.array([MakesAFileWhenUnpickled(tmp_path / "unpickled")]))
    with pytest.raises(data.DataError, match="pickled"):
        data.load(str(tmp_path / name))
    assert not (tmp_path / "unpickled").exists()


WRITERS = {
    "a.npy": np.save,
    "a.npz": np.savez,
    "packed.npz": np.savez_compressed,
    "a-images-idx3-ubyte": files.write_idx,
    "a-images-idx3-ubyte.gz": files.write_idx,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_off_anywhere_is_refused(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, GREY[..., 0])
    whole = path.read_bytes()
    for length in (1, 3, 9, 40, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(data.DataError, match=name):
            data.load(str(path))


@pytest.mark.parametrize("name", WRITERS)
def test_a_large_file_is_never_held_in_memory(tmp_path, monkeypatch, name):
    for limit in ("IN_MEMORY_BYTES", "CHUNK_BYTES", "HASHED_BYTES"):
        monkeypatch.setattr(limits, limit, 1 << 18)
    images = np.zeros((4000, 64, 64), np.uint8)
    images[-1] = files.noise(64, 64)
    WRITERS[name](tmp_path / name, images)
    tracemalloc.start()
    try:
        split = data.load(str(tmp_path / name)).splits["all"]
        last, _ = split.read([3999]), split.fingerprint
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < images.nbytes / 2
    np.testing.assert_allclose(last[0, :, :, 0], images[-1] / 255, atol=1e-6)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_folder_and_single_file(tmp_path, suffix):
    files.write_idx_folder(
        tmp_path, (GREY[..., 0], CLASSES), (GREY[:2, ..., 0], CLASSES[:2]), suffix
    )
    source = data.load(str(tmp_path))
    assert_holds(source.train, GREY, CLASSES)
    assert_holds(source.test, GREY[:2], CLASSES[:2])
    assert not source.is_mnist
    single = data.load(str(tmp_path / f"train-images-idx3-ubyte{suffix}"))
    assert_holds(single.splits["all"], GREY, CLASSES)


def test_idx_of_floats_under_a_dotted_name(tmp_path):
    files.write_idx(tmp_path / "my-images.idx3-ubyte", np.float32(GREY[..., 0] / 255))
    files.write_idx(tmp_path / "my-labels.idx1-ubyte", np.int32(CLASSES))
    assert_holds(data.load(str(tmp_path)).splits["all"], GREY, CLASSES)
