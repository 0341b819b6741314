import importlib.util
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

import data
from data import limits
from data.readers import image_files
from tests import sample_files as files

PICTURE = files.digits(3)[0][2, :, 2:26]  # 28×24, so that a missed rotation shows.


@pytest.fixture(params=["decoded on loading", "headers only"])
def either_survey(request, monkeypatch):
    if request.param == "headers only":
        monkeypatch.setattr(limits, "CHECKED_BYTES", 0)


def test_flat_folder(tmp_path):
    images = files.noise(5, 6, 8, 3)
    source = data.load(str(files.write_image_folder(tmp_path, images)))
    split = source.splits["all"]
    np.testing.assert_allclose(split.read(range(5)), images / 255, atol=1e-6)
    assert split.labels is None and source.class_names is None
    assert split.names == tuple(f"000{index}.png" for index in range(5))


def test_class_folders_among_clutter(tmp_path):
    decomposed = unicodedata.normalize("NFD", "été chaud")
    root = tmp_path / "unzipped"
    files.write_image_folder(root, files.noise(4, 6, 6), ["10", decomposed, "9", "10"])
    for clutter in (".DS_Store", "9/._0002.png", "9/Thumbs.db", "__MACOSX/9/a.png", ".git/a.png"):
        (root / clutter).parent.mkdir(parents=True, exist_ok=True)
        (root / clutter).write_bytes(b"junk")
    (root / "9" / "circle").symlink_to(root)
    (root / "read me.txt").touch()
    source = data.load(str(root))
    split = source.splits["all"]
    assert split.names == ("10/0000.png", "10/0003.png", "9/0002.png", "été chaud/0001.png")
    assert source.class_names == ("9", "10", "été chaud")
    assert split.labels.tolist() == [1, 1, 0, 2]
    assert source.notes[0].endswith(": read me.txt.")
    assert data.load(str(tmp_path)).splits["all"].fingerprint == split.fingerprint


@pytest.mark.parametrize(
    ("train", "test"), [("train", "test"), ("Training", "val"), ("training_set", "TestSet")]
)
def test_train_and_test_folders_share_their_classes(tmp_path, train, test):
    files.write_image_folder(tmp_path / train, files.noise(3, 6, 6), ["a", "b", "c"])
    files.write_image_folder(tmp_path / test, files.noise(1, 6, 6), ["c"])
    source = data.load(str(tmp_path))
    assert (source.train.labels.tolist(), source.test.labels.tolist()) == ([0, 1, 2], [2])
    assert source.test.names == (f"{test}/c/0000.png",)


def test_every_kind_of_file_gives_the_same_image(tmp_path, either_survey):
    clean = Image.fromarray(PICTURE)
    for name in ("grey.png", "grey.BMP", "grey.tiff", "grey.gif", "grey.pgm"):
        clean.save(tmp_path / name)
    for mode in ("RGB", "RGBA", "LA"):
        clean.convert(mode).save(tmp_path / f"{mode}.png")
    clean.convert("CMYK").save(tmp_path / "cmyk.tif")
    clean.save(tmp_path / "lossless.webp", lossless=True)
    clean.save(tmp_path / "really a png.jpg", "PNG")
    palette = Image.fromarray(255 - PICTURE)
    palette.putpalette([255 - index for index in range(256) for _ in "RGB"])
    palette.save(tmp_path / "palette.png")
    for name in ("deep.png", "deep.tif"):
        Image.fromarray(PICTURE.astype(np.uint16) * 257).save(tmp_path / name)
    Image.fromarray(np.float32(PICTURE / 255)).save(tmp_path / "float.tif")
    Image.fromarray(np.dstack([np.full_like(PICTURE, 255), PICTURE])).save(tmp_path / "alpha.png")
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned clockwise by a quarter.
    for name in ("turned.png", "turned.tif", "turned.JPG"):
        Image.fromarray(np.rot90(PICTURE)).save(
            tmp_path / name, exif=exif, **({"quality": 100} if "JPG" in name else {})
        )
    source = data.load(str(tmp_path))
    split = source.splits["all"]
    assert (len(split), split.image_shape) == (19, (28, 24, 1))
    for name, image in zip(split.names, split.read(slice(None)), strict=True):
        tolerance = 2.1 / 255 if name.endswith("JPG") else 1e-6
        np.testing.assert_allclose(image[..., 0], PICTURE / 255, atol=tolerance, err_msg=name)


def test_black_ink_on_a_transparent_ground_stays_visible(tmp_path):
    Image.fromarray(np.dstack([np.zeros_like(PICTURE), PICTURE])).save(tmp_path / "ink.png")
    image = data.load(str(tmp_path / "ink.png")).train.read([0])[0, :, :, 0]
    np.testing.assert_allclose(image, 1 - PICTURE / 255, atol=1e-6)


def test_one_colour_picture_makes_the_set_colour(tmp_path, either_survey):
    files.write_image_folder(tmp_path, [PICTURE, files.noise(28, 24, 3)])
    grey = data.load(str(tmp_path)).splits["all"].read([0])[0]
    np.testing.assert_allclose(grey, np.dstack([PICTURE] * 3) / 255, atol=1e-6)


def test_mixed_sizes_are_resized_once_and_whatever_their_neighbours(tmp_path):
    large = files.noise(40, 32)
    source = data.load(str(files.write_image_folder(tmp_path, [*files.noise(2, 8, 8), large])))
    assert source.train.image_shape == (8, 8, 1)
    preprocessing = data.Preprocessing.for_source(source, image_size=(20, 16))
    seen = preprocessing.apply(source.splits["all"]).read([2])[0, :, :, 0]
    expected = np.asarray(Image.fromarray(large).resize((16, 20), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(seen, expected / 255, atol=1.01 / 255)


@pytest.mark.parametrize(
    ("keep", "cause"), [(0, "empty"), (5, "damaged or not an image"), (200, "truncated")]
)
def test_a_damaged_file_is_named_on_loading(tmp_path, keep, cause):
    files.write_image_folder(tmp_path, files.noise(3, 20, 20))
    victim = tmp_path / "0001.png"
    victim.write_bytes(victim.read_bytes()[:keep])
    with pytest.raises(data.DataError, match=f"0001.png.*{cause}"):
        data.load(str(tmp_path))


def test_nan_in_a_picture(tmp_path):
    Image.fromarray(np.full((4, 4), np.nan, np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(data.DataError, match=r"a\.tif .it holds NaN"):
        data.load(str(tmp_path))


def test_a_huge_image_is_refused_before_it_is_decoded(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 10000 9000 255\n")  # A header, and no pixels.
    with pytest.raises(data.DataError, match=r"huge\.pgm .over the limit of 80,000,000 pixels"):
        data.load(str(tmp_path))


def test_a_third_split_is_kept_and_unknown_test_images_have_no_labels(tmp_path):
    for folder, classes in (("train", "aabb"), ("val", "ab"), ("test", ["unknown"])):
        files.write_image_folder(tmp_path / folder, files.noise(len(classes), 6, 6), list(classes))
    source = data.load(str(tmp_path))
    assert {name: len(s) for name, s in source.splits.items()} == {"train": 4, "val": 2, "test": 1}
    assert source.class_names == ("a", "b") and source.splits["test"].labels is None
    assert source.test.names[0].startswith("train/")


def test_classes_that_sound_like_splits(tmp_path):
    classes = ["cat", "dog", "freight_train", "owl", "test_tube"]
    files.write_image_folder(tmp_path, files.noise(5, 6, 6), classes)
    assert data.load(str(tmp_path)).class_names == tuple(classes)


def test_mixed_sizes_keep_their_proportions_on_their_own_ground(tmp_path):
    wide, tall = np.full((10, 40), 200, "u1"), np.full((20, 10), 30, "u1")
    wide[2:8, 14:26], tall[5:15, 3:7] = 0, 255
    source = data.load(str(files.write_image_folder(tmp_path, [wide, tall])))

    def seen(**choice):
        preprocessing = data.Preprocessing.for_source(source, image_size=(20, 20), **choice)
        return 255 * preprocessing.apply(source.splits["all"]).read([0, 1])[..., 0]

    halved = np.asarray(
        Image.fromarray(np.float32(wide)).resize((20, 5), Image.Resampling.BILINEAR)
    )
    np.testing.assert_allclose(
        seen()[0], np.pad(halved, [(7, 8), (0, 0)], constant_values=200), atol=1e-3
    )
    np.testing.assert_allclose(seen()[1], np.pad(tall, [(0,), (5,)], constant_values=30), atol=1e-3)
    assert (seen(keep_proportions=False)[1] > 140).sum() == 2 * (tall > 140).sum()


def test_damage_past_the_budget_is_listed_whole_and_can_be_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CHECKED_BYTES", 0)
    files.write_image_folder(tmp_path, files.noise(30, 20, 20))
    order = np.random.default_rng(0).permutation(30)
    victims = [tmp_path / f"{index:04}.png" for index in sorted(order[-2:])]
    for victim in victims:  # Their headers and their ends stay sound.
        content = victim.read_bytes()
        victim.write_bytes(content[:60] + content[-12:])
    both = f"2 image file.*{victims[0].name}.*{victims[1].name}.*--skip_damaged"
    split = data.load(str(tmp_path)).splits["all"]
    with pytest.raises(data.DataError, match=both):
        split.read(slice(None))
    assert len(data.load(str(tmp_path), skip_damaged=True).splits["all"]) == 28
    victims[0].write_bytes(victims[0].read_bytes()[:-12])
    with pytest.raises(data.DataError, match=both):
        data.load(str(tmp_path))


def test_an_archive_is_read_as_its_folder(tmp_path):
    root = tmp_path / "arbres"
    files.write_image_folder(root / "photos", files.noise(4, 6, 6))
    files.write_image_folder(root / "figures", files.noise(1, 6, 6))
    (root / "figures" / ".not-data").touch()
    (root / "photos" / "0000.png").rename(root / "photos" / "été.png")
    (root / "labels.csv").write_text("file,label\nété,a\n0001,b\n0002,a\n0003,b\n", "utf-8")
    archive = shutil.make_archive(tmp_path / "packed", "zip", root)
    with zipfile.ZipFile(archive, "a") as packed:
        packed.writestr("__MACOSX/photos/._0001.png", "junk")
    ours, theirs = (data.load(str(path)).splits["all"] for path in (archive, root))
    assert (ours.names, ours.fingerprint) == (theirs.names, theirs.fingerprint)
    assert ours.labels.tolist() == [1, 0, 1, 0]
    np.testing.assert_array_equal(ours.read(slice(None)), theirs.read(slice(None)))

    (tmp_path / "cut.zip").write_bytes((tmp_path / "packed.zip").read_bytes()[:-30])
    with pytest.raises(data.DataError, match=r"cut\.zip is damaged"):
        data.load(str(tmp_path / "cut.zip"))


def test_heic_is_read_upright_or_else_names_its_extra(tmp_path, monkeypatch):
    import pillow_heif

    pillow_heif.register_heif_opener()
    picture = np.kron(PICTURE, np.ones((3, 3), "u1"))
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = Image.fromarray(np.rot90(picture)).convert("RGB")
    turned.save(tmp_path / "IMG_1.HEIC", quality=-1, exif=exif.tobytes())
    image = data.load(str(tmp_path)).train.read([0])[0]
    np.testing.assert_allclose(image, picture[..., None] / 255, atol=2.1 / 255)

    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(image_files, "can_read_heic", image_files.can_read_heic.__wrapped__)
    with pytest.raises(data.DataError, match=r"IMG_1\.HEIC.*sparsecaps\[heic\]"):
        data.load(str(tmp_path))


def test_a_preview_of_a_large_photograph_looks_like_it(tmp_path):
    photo = Image.fromarray(PICTURE).resize((1200, 1400), Image.Resampling.BICUBIC)
    photo.save(tmp_path / "a.jpg")
    source = data.load(str(tmp_path))
    preprocessing = data.Preprocessing.for_source(source, image_size=(28, 24))
    real, quick = (
        preprocessing.apply(s).read([0]) for s in (source.train, source.train.previewed(28))
    )
    assert 0 < np.abs(real - quick).max() < 0.02
