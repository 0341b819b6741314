"""One range, one ground and one order of axes for a whole set."""

import numpy as np
import pytest
from PIL import Image

import data
from tests import sample_files as files

SHADES = files.noise(6, 8, 8) / 255
SHADES[0, 0, 0], SHADES[1] = 1, SHADES[1] / 20  # One image is dark, and must stay so.
DIGITS = files.digits(64)[0]


def write_tiffs(folder, images):
    return files.write_image_folder(folder, images, suffix=".tif")


def write_array(folder, images):
    folder.mkdir(exist_ok=True)
    np.save(folder / "a.npy", images)
    return folder


each_format = pytest.mark.parametrize("write", [write_tiffs, write_array])


def pixels_of(path, **choices):
    return data.load(str(path), **choices).splits["all"].read(slice(None))[..., 0]


@each_format
@pytest.mark.parametrize(
    ("dtype", "white"),
    [("u1", 1), ("u2", 1), ("u2", 255), ("u2", 1023), ("u2", 4095), ("u2", 65535), ("i4", 255)],
)
def test_whole_numbers_are_out_of_the_bits_that_the_set_fills(tmp_path, write, dtype, white):
    stored = np.round(SHADES * white).astype(dtype)
    np.testing.assert_allclose(pixels_of(write(tmp_path, stored)), stored / white, atol=1e-6)


@each_format
@pytest.mark.parametrize("white", [1, 255])
def test_floats_that_overshoot_a_little_are_clipped(tmp_path, write, white):
    stored = np.float32(SHADES * white)
    stored[5, 0, :2] = 1.03 * white, -0.02 * white
    expected = np.clip(stored / white, 0, 1)
    np.testing.assert_allclose(pixels_of(write(tmp_path, stored)), expected, atol=1e-6)


@each_format
@pytest.mark.parametrize(("black", "white"), [(0, 16), (-1, 1), (-1000, 3000)])
def test_any_other_range_must_be_named(tmp_path, write, black, white):
    write(tmp_path, np.float32(black + SHADES * (white - black)))
    with pytest.raises(data.DataError, match="--pixel_range"):
        pixels_of(tmp_path)
    for said in ((black, white), f"{black},{white}"):
        np.testing.assert_allclose(pixels_of(tmp_path, pixel_range=said), SHADES, atol=1e-6)
    ranges = [(black, white), (black, 2 * white)]
    assert len({data.load(str(tmp_path), pixel_range=r).train.fingerprint for r in ranges}) == 2


@each_format
@pytest.mark.parametrize("images", [3, slice(None)])
def test_a_stuck_pixel_does_not_darken_the_set(tmp_path, write, images):
    stored = np.uint16(SHADES * 4095)
    stored[images, 4, 4] = 65535
    with pytest.raises(data.DataError, match="--pixel_range=0,4095 to clip"):
        pixels_of(write(tmp_path, stored))


@each_format
def test_a_later_set_has_the_runs_range_where_it_is_stored_alike(tmp_path, write):
    like = data.load(str(write_tiffs(tmp_path / "run", np.uint16(SHADES * 4095)))).reading
    dim = np.uint16(SHADES * 200)
    np.testing.assert_allclose(pixels_of(write(tmp_path / "a", dim), like=like), dim / 4095, 1e-6)
    eight_bit = write(tmp_path / "b", np.uint8(dim))
    np.testing.assert_allclose(pixels_of(eight_bit, like=like), dim / 255, 1e-6)
    wide = write(tmp_path / "d", np.int32(dim))
    np.testing.assert_allclose(pixels_of(wide, like=like), dim / 255, 1e-6)
    with pytest.raises(data.DataError, match=r"read as 0 to 4095.*--pixel_range=0,65535"):
        pixels_of(write(tmp_path / "c", np.uint16(SHADES * 65535)), like=like)


@pytest.mark.parametrize("white", [255, 65535])
def test_a_tiff_in_which_white_is_zero(tmp_path, white):
    stored = np.round((1 - SHADES[0]) * white).astype("u1" if white == 255 else "u2")
    Image.fromarray(stored).save(path := tmp_path / "a.tif")
    black_is_zero = bytes.fromhex("0601 0300 01000000 0100")  # The tag, its type, count and value.
    assert path.read_bytes().count(black_is_zero) == 1
    path.write_bytes(path.read_bytes().replace(black_is_zero, black_is_zero[:-2] + b"\0\0"))
    np.testing.assert_allclose(pixels_of(path)[0], SHADES[0], atol=1e-6)


def badges(folder, inks):
    """Squares of each ink on nothing, with one bright speck."""
    icons = np.zeros((len(inks), 12, 12, 2), "u1")
    icons[:, 3:9, 3:9, 0], icons[:, 3:9, 3:9, 1] = np.reshape(inks, (-1, 1, 1)), 255
    icons[::2, 0, 5] = 255
    return files.write_image_folder(folder, icons)


@pytest.mark.parametrize(("inks", "ground"), [([0, 20, 40], 1), ([255, 200], 0), ([0, 255], 0.5)])
def test_transparent_pictures_lie_on_one_ground_against_which_all_show(tmp_path, inks, ground):
    images = pixels_of(badges(tmp_path, inks))
    np.testing.assert_allclose(images[:, -1, -1], ground)
    np.testing.assert_allclose(images[:, 5, 5], np.divide(inks, 255), atol=1e-6)


def test_a_later_set_lies_on_the_runs_ground_unless_that_hides_it(tmp_path):
    like = data.load(str(badges(tmp_path / "run", [0, 20]))).reading
    assert pixels_of(badges(tmp_path / "grey", [128]), like=like)[0, -1, -1] == 1
    assert pixels_of(badges(tmp_path / "white", [255]), like=like)[0, -1, -1] == 0


def enlarged(digit, height, width):
    return np.asarray(Image.fromarray(digit).resize((width, height), Image.Resampling.BILINEAR))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        *(
            pytest.param(picture, picture[None], id=f"one of {picture.shape}")
            for picture in (enlarged(DIGITS[3], *size) for size in [(64, 64), (80, 100), (50, 70)])
        ),
        pytest.param(DIGITS.reshape(64, -1).T, DIGITS, id="flat, in columns"),
        pytest.param(DIGITS[:40].transpose(1, 2, 0), DIGITS[:40], id="images last"),
        pytest.param(DIGITS[:, 4:24].transpose(1, 2, 0), DIGITS[:, 4:24], id="oblong images last"),
        *(
            pytest.param(stack.reshape(len(stack), -1), stack, id=f"flat {stack.shape}")
            for stack in [np.stack([enlarged(digit, 8, 8) for digit in DIGITS])]
        ),
        pytest.param(*[np.pad(DIGITS[:28], [(0,), (0,), (6,)])] * 2, id="as many as they are high"),
    ],
)
def test_axes_are_told_by_the_pixels(tmp_path, stored, expected):
    np.testing.assert_allclose(pixels_of(write_array(tmp_path, stored)), expected / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "axes", "expected"),
    [
        ((64, 64), "HW", (1, 64, 64, 1)),
        ((64, 64), "NP", (64, 8, 8, 1)),
        ((28, 28, 40), "HWN", (40, 28, 28, 1)),
        ((28, 28, 40), "NHW", (28, 28, 40, 1)),
        ((5, 192), "NCP", (5, 8, 8, 3)),
        ((8, 8, 3, 20), "HWCN", (20, 8, 8, 3)),
    ],
)
def test_axes_that_noise_cannot_tell_must_be_named(tmp_path, shape, axes, expected):
    write_array(tmp_path, files.noise(*shape))
    with pytest.raises(data.DataError, match=f"--axes={axes}"):
        pixels_of(tmp_path)
    source = data.load(str(tmp_path), axes=axes)
    assert source.splits["all"].read(slice(None)).shape == expected
    later = write_array(tmp_path / "later", files.noise(*shape, seed=1))
    assert pixels_of(later, like=source.reading).shape == expected[:3]


def test_the_count_of_labels_tells_the_axes(tmp_path):
    path = files.write_npz(tmp_path / "a.npz", files.noise(28, 28, 40), np.arange(40) % 2)
    assert pixels_of(path).shape == (40, 28, 28)


def test_a_set_whose_name_only_begins_like_the_runs_is_another_set(tmp_path):
    own = write_array(tmp_path / "scans", np.float32(DIGITS[:40].transpose(1, 2, 0) / 255))
    like = data.load(str(own), pixel_range=1).reading
    stacked = write_array(tmp_path / "scans2", np.float32(DIGITS[:40] / 255))
    assert pixels_of(stacked, like=like).shape == (40, 28, 28)
    with pytest.raises(data.DataError, match="--pixel_range=0,255"):
        pixels_of(write_array(tmp_path / "scans3", np.float32(DIGITS[:40])), like=like)
