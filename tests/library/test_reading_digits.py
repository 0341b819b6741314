"""The packaged model on digits as people have them."""

import io

import keras
import matplotlib
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import capsules
from tests import sample_files
from tools.photograph_digits import photograph

IMAGES, LABELS = sample_files.read_mnist(sample_files.ROOT / "data" / "assets", "t10k")
FONT = f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf"


@pytest.fixture(scope="module")
def model():
    return capsules.load_pretrained()


def photographs(digits):
    files = (photograph(digit, np.random.default_rng([0, n])) for n, digit in enumerate(digits))
    return [Image.open(io.BytesIO(file)) for file in files]


def printed(digit, height=100, size=(300, 200), ink="black", paper="white", mode="RGB"):
    """Shares no code with the simulated photographs."""
    image = Image.new(mode, size, paper)
    place = [side / 2 + (side - height) / 4 * (side > 2 * height) for side in size]
    ImageDraw.Draw(image).text(place, str(digit), ink, ImageFont.truetype(FONT, height), "mm")
    return image


def test_it_reads_simulated_photographs_of_test_digits(model):
    digits, confidences = model.classify(photographs(IMAGES[:200, ..., None] / 255))
    is_right = digits == LABELS[:200]
    assert is_right.mean() >= 0.97 and confidences[is_right].mean() > 0.95


def test_it_reads_mnist(model):
    assert np.mean(model.classify(IMAGES[:1000])[0] == LABELS[:1000]) >= 0.99


@pytest.mark.parametrize(
    "style",
    [
        {"height": 80, "size": (1600, 1200), "ink": "navy", "paper": "wheat"},
        {"size": (66, 90)},
        {"height": 14, "size": (16, 16)},
        {"ink": (170, 170, 170), "paper": (200, 200, 200)},
        {"ink": "yellow"},
        {"ink": "white", "paper": "darkslategray"},
        {"paper": (0, 0, 0, 0), "mode": "RGBA"},
        {"ink": "white", "paper": (0, 0, 0, 0), "mode": "RGBA"},
    ],
    ids=["far", "tight", "tiny", "pale", "yellow", "chalk", "clear", "white on clear"],
)
def test_it_reads_any_pen_on_any_paper(model, style):
    assert list(model.classify([printed(d, **style) for d in range(10)])[0]) == list(range(10))


def test_a_hard_shadow_across_the_digit_changes_nothing(model):
    rows, columns = np.indices((200, 300))
    light = np.where(rows + columns > 300, 0.4, 1)[..., None]
    shaded = [np.uint8(light * np.array(printed(d, ink="gray"))) for d in range(10)]
    assert list(model.classify(shaded)[0]) == list(range(10))


@pytest.mark.parametrize(("desk", "degrees"), [((25, 25, 25), 0), ((110, 70, 40), 12)])
def test_a_sheet_on_a_desk_is_no_white_digit(model, desk, degrees):
    def on_desk(text):
        sheet = printed(text, 140, (400, 300), "navy").rotate(degrees, expand=True, fillcolor=desk)
        (image := Image.new("RGB", (800, 600), desk)).paste(sheet, (150, 90))
        return image

    digits, confidences = model.classify([on_desk(text) for text in "0123456789 "])
    assert list(digits[:10]) == list(range(10)) and confidences[10] < 0.2


def test_a_blank_page_gets_a_low_confidence(model):
    noise = np.random.default_rng(0).normal(0.6, 0.05, (90, 120, 3))
    plain = [np.zeros((28, 28)), np.ones((300, 200, 3)), np.full((50, 50), 130, np.uint8), noise]
    assert model.classify(plain + photographs([None] * 20))[1].max() < 0.2


def test_files_are_read_as_a_viewer_shows_them(model, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3  # Upside down.
    printed(6).rotate(180).save(tmp_path / "turned.jpg", exif=exif)
    printed(3).convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(np.uint16(printed(5, mode="L")) * 16).save(tmp_path / "deep.png")
    assert list(model.classify(sorted(tmp_path.iterdir()))[0]) == [5, 3, 6]
    assert model.classify([])[0].shape == (0,)
    for one in (printed(1), np.array(printed(1)), np.array(printed(1))[..., 0], "turned.jpg"):
        with pytest.raises(ValueError, match="list of images, even for one"):
            model.classify(one)


def test_a_saved_copy_reads_digits_and_a_changed_one_refuses(model, tmp_path):
    model.save(tmp_path / "copy.keras")
    copy = keras.models.load_model(tmp_path / "copy.keras")
    assert list(copy.classify(IMAGES[:3])[0]) == [7, 2, 1]
    copy.conv.bias.assign_add(np.full(copy.conv.bias.shape, 0.01))
    with pytest.raises(ValueError, match="unchanged model"):
        copy.classify(IMAGES[:3])
    with pytest.raises(ValueError, match="learned no classes"):
        capsules.SparseCaps().classify(IMAGES[:3])
