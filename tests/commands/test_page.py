"""The page of `explore`, driven in Chromium from its file."""

import contextlib
import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import capsules
from capsules.pretrained import cleaned
from experiments.speed import page as pages
from tests import sample_files as write
from tests.running import command, contents_of

pytestmark = pytest.mark.skipif(bool(pages.why_no_browser()), reason=str(pages.why_no_browser()))

IMAGES, LABELS = write.digits(60, classes=3)
MARKUP = '<img src=x onerror=document.body.remove()>&amp;"é", <!--'
NAMES = [f"{'abc'[label]}{index:02}.png" for index, label in enumerate(LABELS)]
NAMES[0] = f"=a00{MARKUP}.png"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder that holds photos/ and its page."""
    with contextlib.chdir(tmp_path_factory.mktemp("page")):
        Path("photos").mkdir()
        for name, image in zip(NAMES, IMAGES, strict=True):
            Image.fromarray(image).save(Path("photos", name))
        command("explore", "--pretrained", "--dataset=photos")
        return Path.cwd()


@pytest.fixture(scope="module")
def chromium():
    with pages.browser() as browser:
        yield browser


@pytest.fixture
def tab(chromium, made):
    """The page at a small laptop's size. It may raise no error, and ask for no other file."""
    faults = []
    with chromium.new_context(viewport={"width": 1280, "height": 680}) as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda line: line.type == "error" and faults.append(line.text))
        tab.on("request", lambda sent: sent.url.endswith(".html") or faults.append(sent.url))
        pages.seconds_to_open(tab, made / "page.html")
        yield tab
    assert not faults


def downloaded(tab):
    with tab.expect_download() as download:
        tab.click("#download")
    assert download.value.suggested_filename == "labels.csv"
    download.value.save_as("labels.csv")
    with open("labels.csv", encoding="utf-8-sig", newline="") as file:
        return {row["file"]: row["class"] for row in csv.DictReader(file)}


def pixels_of(canvas):
    """The red of each, as floats [H, W]."""
    read = "c => [c.width, ...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
    width, *values = canvas.evaluate(read)
    return np.reshape(values[::4], (-1, width)) / 255


def place_of(tab, page, name):
    """Where the unzoomed map should have an image."""
    box, places = tab.locator("#map").bounding_box(), np.array(page["places"])
    share = (places / places.max(axis=0))[page["names"].index(name)]
    return share * [box["width"] - 68, box["height"] - 68] + [box["x"] + 34, box["y"] + 34]


def test_select_label_reload_download_and_predict(tab, made):
    classes = {"a0": MARKUP, "b0": "=1+1", "c0": "two"}
    tab.get_by_role("tab", name="Images").click()
    for search, name in classes.items():
        tab.fill("#search", search.upper())
        tab.locator("#list-view").get_by_role("button", name="Select all").click()
        tab.fill("#class-name", name)
        tab.click("#label")
    tab.locator("#list-view .tick").first.click()
    tab.click("#unlabel")
    tab.locator("#list-view .tick").last.click()
    tab.click("#unlabel")
    tab.click("#undo")

    pages.seconds_to_open(tab, made / "page.html")
    assert tab.inner_text("#name") == NAMES[0] and MARKUP in tab.inner_text("#legend")
    assert tab.locator("img").count() == 0
    written = [MARKUP, "'=1+1", "two"]
    expected = {name: written[label] for name, label in zip(NAMES, LABELS, strict=True)}
    expected[f"'{NAMES[0]}"] = expected.pop(NAMES[0])
    chosen = {f"'{NAMES[0]}", NAMES[1], *NAMES[3:10]}
    assert downloaded(tab) == {name: expected[name] for name in chosen}

    command("predict", "--pretrained", f"--dataset={made}/photos", "--labels=labels.csv")
    with open("predictions.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["file"] for row in rows if row["named_by"] == "label"} == chosen
    assert np.mean([row["class"] == expected[row["file"]] for row in rows]) > 0.95


def test_the_map_answers_the_mouse(tab, made):
    page = contents_of(made / "page.html")
    ones = np.array([place_of(tab, page, name) for name in NAMES[1::3]])
    low, high = ones.min(axis=0) - 3, ones.max(axis=0) + 3
    inside = {n for n in NAMES if ((low < (p := place_of(tab, page, n))) & (p < high)).all()}
    tab.keyboard.down("Shift")
    tab.mouse.move(*low)
    tab.mouse.down()
    tab.mouse.move(*high, steps=4)
    tab.mouse.up()
    tab.keyboard.up("Shift")
    tab.fill("#class-name", "one")
    tab.click("#label")
    assert {name.lstrip("'") for name in downloaded(tab)} == inside and 20 <= len(inside) < 40

    # The image under the pointer stays there through a zoom, and follows a drag.
    start = place_of(tab, page, NAMES[2])
    tab.mouse.move(*start)
    for _ in range(12):
        tab.mouse.wheel(0, -200)
    tab.mouse.down()
    tab.mouse.move(500, 350, steps=3)
    tab.mouse.up()
    tab.wait_for_timeout(100)
    tab.mouse.click(500, 350)
    assert tab.inner_text("#name") == NAMES[2]
    shown = tab.locator("#neighbours .tile").evaluate_all("tiles => tiles.map(t => t.title)")
    listed = page["neighbours"][page["names"].index(NAMES[2])]
    assert [title.split("\n")[0] for title in shown] == [page["names"][index] for index in listed]
    picture = Image.fromarray(np.float32(pixels_of(tab.locator("#picture")))).resize((28, 28))
    assert np.corrcoef(np.ravel(picture), IMAGES[2].ravel())[0, 1] > 0.95


def test_the_keyboard_alone_labels_images(tab, made):
    for key in ("/", *"b1", "Enter", "Space", "ArrowRight", "ArrowRight", "Space", "l", *"one"):
        tab.keyboard.press(key)
    for key in ("Enter", "ArrowLeft", "l", *"odd", "Enter", "/", "Backspace", "Backspace"):
        tab.keyboard.press(key)
    assert downloaded(tab) == {"b10.png": "one", "b16.png": "one", "b13.png": "odd"}

    tab.get_by_role("tab", name="Images").press("ArrowLeft")
    for _ in range(7):  # Past the map's tools.
        tab.keyboard.press("Tab")
    assert tab.evaluate("() => document.activeElement.id") == "map"
    page, across = contents_of(made / "page.html"), []
    for key in ["ArrowLeft"] * 20 + ["ArrowRight"] * 3:
        tab.keyboard.press(key)
        across.append(place_of(tab, page, tab.inner_text("#name"))[0])
    assert (np.diff(across[-4:]) > 0).all()
    tab.keyboard.press("Space")
    assert tab.inner_text("#label") == "Label 1 selected"

    # The legend is drawn anew, and still the keys do not end up in the class.
    for key in ("Escape", "Tab", "Enter", "l", "m", "Enter", "l", "Enter", "l", "Escape", "/"):
        tab.keyboard.press(key)
    assert tab.evaluate("() => document.activeElement.id") == "search"
    assert len(downloaded(tab)) < 60 and tab.input_value("#class-name") == "m"


def test_every_view_and_colouring_fits_a_laptop(tab, made):
    page = contents_of(made / "page.html")
    tab.select_option("#colouring", "winning capsule")
    owned = [f"{n} ({len(images)})" for n, images in enumerate(page["owned"]) if images]
    assert tab.locator("#legend button").all_inner_texts() == owned
    tab.locator("#legend button").first.click()
    tiles = {
        "Images": 60,
        "Selected": len(next(filter(None, page["owned"]))),
        "Near-duplicates": 0,
        "Outliers": 12,
        "Capsules": sum(min(9, len(images)) for images in page["owned"]),
        "Map": 0,
    }
    for name, count in tiles.items():
        tab.get_by_role("tab", name=name).click()
        assert tab.locator("#list-view .tile").count() == count
        size = tab.locator("html").evaluate("page => [page.scrollWidth, page.scrollHeight]")
        assert size == [1280, 680]


def test_the_sliders_draw_what_the_decoder_does(tab, made):
    model = capsules.load_pretrained()
    digits = np.stack([cleaned(image[..., None] / np.float32(255)) for image in IMAGES])
    outputs = model.activations(digits, ["latent", "mask"])
    latent, mask = outputs["latent"], outputs["mask"][0]
    capsule = mask.argmax()
    assert tab.inner_text("#atoms h3") == f"The atoms of capsule {capsule}"

    def expected(code):
        return np.clip(2 * model.decoder((mask[:, None] * code)[None])[0, ..., 0] - 1, 0, 1)

    np.testing.assert_allclose(pixels_of(tab.locator("#drawing")), expected(latent[0]), atol=0.04)
    moved = latent[0].copy()
    for atom, deviations in ((1, 3), (5, -3), (20, 2)):
        tab.get_by_label(f"Atom {atom}", exact=True).fill(str(deviations))
        moved[capsule, atom] += deviations * latent[:, capsule, atom].std()
    assert np.abs(expected(moved) - expected(latent[0])).max() > 0.15
    np.testing.assert_allclose(pixels_of(tab.locator("#drawing")), expected(moved), atol=0.04)


def test_labels_follow_their_pictures_to_a_new_page_and_a_full_store_is_told(tab, made):
    shutil.copytree(made / "photos", "photos")
    flags = ("explore", "--pretrained", "--dataset=photos")
    command(*flags)
    pages.seconds_to_open(tab, Path("page.html"))
    tab.locator("#legend button").first.click()
    tab.fill("#class-name", "kept")
    tab.click("#label")
    *kept, replaced = downloaded(tab)
    Image.fromarray(IMAGES[0].T).save(Path("photos", replaced))
    command(*flags)
    pages.seconds_to_open(tab, Path("page.html"))
    assert list(downloaded(tab)) == kept and tab.is_hidden("#warning")

    tab.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    tab.locator("#legend button").last.click()
    tab.fill("#class-name", "rest")
    tab.click("#label")
    assert tab.is_visible("#warning") and len(downloaded(tab)) == 60


def explored(tab, *flags):
    command("explore", "--pretrained", *flags)
    pages.seconds_to_open(tab, Path("page.html"))


def give(tab, search, name):
    tab.fill("#search", search)
    tab.press("#search", "Enter")
    tab.locator("#list-view").get_by_role("button", name="Select all").click()
    tab.fill("#class-name", name)
    tab.dblclick("#label") if name else tab.click("#unlabel")


def test_a_correction_outlasts_the_download_that_it_corrects(tab):
    write.write_image_folder(Path("photos"), IMAGES[:6])
    explored(tab, "--dataset=photos")
    give(tab, "0003", "slip")
    give(tab, "0004", "gone")
    assert downloaded(tab) == {"0003.png": "slip", "0004.png": "gone"}
    give(tab, "0003", "right")
    explored(tab, "--dataset=photos", "--labels=labels.csv")
    give(tab, "0004", "")
    assert downloaded(tab) == {"0003.png": "right"}
    explored(tab, "--dataset=photos", "--labels=labels.csv")
    assert downloaded(tab) == {"0003.png": "right"}


def test_another_sample_loses_no_label(tab):
    write.write_image_folder(Path("photos"), IMAGES[:20], LABELS[:20])
    explored(tab, "--dataset=photos", "--max_images=10")
    give(tab, "png", "mine")
    labels = downloaded(tab)
    assert len(labels) == 20 and list(labels.values()).count("mine") == 10
    explored(tab, "--dataset=photos", "--max_images=4")
    assert downloaded(tab) == labels


def test_the_printed_command_takes_any_names_from_the_page(tab, capsys):
    folder = Path("my pics (1)")
    write.write_image_folder(folder / "more", IMAGES[:2])
    for name in ("caf\udce9.png", "caf\udce8.png", " lead.png", "back\\slash.png", "0000.png"):
        Image.fromarray(IMAGES[2]).save(folder / name)
    (folder / "broken.png").write_bytes(b"no picture")
    explored(tab, f"--dataset={folder}", "--skip_damaged")
    give(tab, "png", "a")
    give(tab, "more", "b")
    downloaded(tab)
    command("predict", *shlex.split(capsys.readouterr().out.splitlines()[-1])[3:])
    assert "to 7 labels of 2 classes" in capsys.readouterr().out


def test_the_benchmark_opens_a_page(run, monkeypatch, chromium):
    # Playwright can be started only once at a time.
    monkeypatch.setattr(pages, "browser", lambda: contextlib.nullcontext(chromium))
    flags = (f"--run_dir={run}", "--files=8", "--repeats=1", "--output=speed.json")
    command("benchmark", "--parts=page", *flags)
    found = json.loads(Path("speed.json").read_text())["page"]
    assert found["open_seconds"] > 0 and 0.5 < found["megabytes"] < 2
