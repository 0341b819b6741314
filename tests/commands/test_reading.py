"""`inspect_data`, and runs that keep the way in which their files were read."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import data
from experiments.runs.config import DataRecord
from tests import sample_files as write
from tests.processes import finish, python
from tests.running import command, planned, refusal

IMAGES, LABELS = write.digits(20, classes=2)
BRIEF = ("--preset=tiny", "--max_steps=2", "--batch_size=4", "--hparams_override=routing=1")

pytestmark = pytest.mark.usefixtures("no_tensorboard_pictures")


def test_inspect_data_reports_everything_and_needs_no_tensorflow():
    root = Path("trees")
    write.write_image_folder(root / "train", IMAGES[:6], ["ash", "ash", "ash", "fir", "fir", "$x$"])
    write.write_image_folder(
        root / "dev", [IMAGES[0], IMAGES[7, :20], IMAGES[8]], ["fir"] * 2 + ["."]
    )
    Image.fromarray(IMAGES[1]).convert("RGB").save(root / "train/ash/copy.bmp")
    (root / "train/fir/cut.png").write_bytes(b"\x89PNG")
    (root / "read me.txt").touch()
    write.write_tfrecords(Path("a.tfrecords"), IMAGES, LABELS)
    script = """
import contextlib, sys
from experiments.inspect_data import COMMAND
with open("report.txt", "w", encoding="utf-8") as report, contextlib.redirect_stdout(report):
    COMMAND.run(["--dataset=trees", "--image_size=32"])
COMMAND.run(["--dataset=a.tfrecords"])
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    finish(python("-c", script, cold=True))
    report = " ".join(Path("report.txt").read_text("utf-8").split())
    for fact in (
        "train 7, test 3 (dev)",
        "2 sizes from 20×28 to 28×28",
        "1 channel (grey)",
        "black to white is 0 to 255",
        "sees 32×32 pixels: resized in proportion",
        "$x$ 1 0 ash 4 0 fir 2 2 (no label) 0 1",
        "known type: read me.txt",
        "not an image): train/fir/cut.png",
        "within train: 2 images in 1 group(s) train/ash/0001.png, train/ash/copy.bmp",
        "across train and test: 2 images in 1 group(s) train/ash/0000.png, dev/fir/0000.png",
        "with different labels: 1 group(s)",
        "--skip_damaged",
    ):
        assert fact in report
    assert Path("trees-contact-sheet.png").exists() and Path("a-contact-sheet.png").exists()


def test_the_contact_sheet_shows_what_the_model_sees_and_never_joins_the_set(monkeypatch, capsys):
    monkeypatch.chdir(
        write.write_image_folder(Path("reds"), np.full((3, 8, 8, 3), (255, 0, 0), "u1"))
    )
    for flags, colour in (([], (255, 0, 0)), (["--invert"], (0, 255, 255))):
        command("inspect_data", "--dataset=.", *flags)
        assert "none; 3 images" in capsys.readouterr().out
        sheet = np.asarray(Image.open("reds-contact-sheet.png").convert("RGB"))
        assert (sheet == colour).all(axis=2).mean() > 0.2
    assert "left alone" in refusal("inspect_data", "--dataset=.", "--output=0000.png")


def test_a_run_reads_later_sets_as_it_read_its_own(capsys):
    deep, kinds = np.uint16(IMAGES) * 8, np.array(["ash", "fir", "yew", ""] * 5)
    write.write_image_folder(Path("scans"), [deep[0, :, :20], *deep[1:]], suffix=".tif")
    rows = "".join(f"{n:04};s{n % 3};{kind}\n" for n, kind in enumerate(kinds))
    Path("scans/notes.csv").write_text("id;site;tree\n" + rows)
    Path("scans/0099.tif").touch()
    flags = (*BRIEF, "--dataset=scans", "--image_size=24")
    assert "--label_column" in refusal("train", *flags)
    command("train", *flags, "--label_column=tree", "--pixel_range=2040", "--skip_damaged")
    told = capsys.readouterr().err
    assert "Read 20 images: 3 classes (ash, fir, yew) of 5 images, and 5 with no label" in told
    assert "sees 24×24 pixels: resized in proportion" in told

    command("train", *flags, "--max_steps=3")
    assert "the way they are read" in refusal("train", *flags, "--pixel_range=4095")
    command("encode")
    codes = dict(np.load("codes.npz"))
    np.testing.assert_array_equal(codes["labels"], [0, 1, 2, -1] * 5)
    model = keras.models.load_model(next(Path("runs").glob("*/model.keras")), compile=False)
    np.testing.assert_allclose(
        model(IMAGES[:1, :, :20])["latent"][0], codes["latent"][0], atol=1e-5
    )
    command("svm_eval", "--output=rows.json")
    row = json.loads(Path("rows.json").read_text())[0]
    assert (row["train_size"], row["test_size"]) == (12, 3)

    write.write_image_folder(Path("later"), deep[1:3], ["Fir", "Yew"], suffix=".tif")
    command("encode", "--dataset=later", "--output=later.npz")
    later = np.load("later.npz")
    np.testing.assert_allclose(later["latent"], codes["latent"][1:3], atol=1e-6)
    assert later["labels"].tolist() == [1, 2]


def test_labels_that_are_added_to_a_set_do_not_stop_its_run_from_resuming():
    write.write_image_folder(Path("photos"), IMAGES)
    command("train", *BRIEF, "--dataset=photos", "--run_dir=run")
    Path("photos/labels.csv").write_text("".join(f"{n:04}.png,{n % 2}\n" for n in range(20)))
    shutil.move("photos", "moved")
    assert len(planned("--run_dir=run", "--dataset=moved").source.trained_on) == 20
    command("encode", "--dataset=moved")
    np.testing.assert_array_equal(np.load("codes.npz")["labels"], LABELS)


def test_upstreams_padded_records_are_scored_under_the_papers_protocol(run):
    Path("records").mkdir()
    images, labels = write.digits(40)
    padded = np.pad(images, [(0,), (6,), (6,)])
    write.write_tfrecords(Path("records/train_6shifted_mnist.tfrecords"), padded[20:], labels[20:])
    write.write_tfrecords(Path("records/test_0shifted_mnist.tfrecords"), padded[:20], labels[:20])
    assert planned(*BRIEF, "--dataset=records").config.preprocessing.input_shape == (40, 40, 1)
    write.write_idx_folder(Path("idx"), (images[20:], labels[20:]), (images[:20], labels[:20]))
    rows = []
    for name, flags in (("a", ["--dataset=records"]), ("b", ["--dataset=mnist", "--data_dir=idx"])):
        command("svm_eval", *flags, "--protocol=paper", f"--output={name}.json")
        rows += json.loads(Path(f"{name}.json").read_text())
    assert len({(row["accuracy"], row["reconstruction_error"]) for row in rows}) == 1


@pytest.mark.parametrize(
    ("folders", "classes", "trained_on"),
    [
        (["train/a", "train/b", "dev/a", "dev/b"], ["dev", "train"], {"all": [0, 0, 1, 1]}),
        (["a", "b", "unlabelled"], ["a", "b", "unlabelled"], {"all": [0, 1, 2]}),
        (["bus", "train", "test_tube"], None, {"train": None, "test": None}),
        (
            ["x_train/x_train/a", "x_train/x_train/b", "x_test/x_test/a"],
            ["x_train"],
            {"train": [0, 0], "test": None},
        ),
    ],
)
def test_a_run_of_format_1_keeps_the_reading_that_it_was_trained_on(folders, classes, trained_on):
    for folder in folders:
        write.write_image_folder(Path("set", folder), np.uint16(IMAGES[:1]) * 16)
    like = DataRecord(str(Path("set").absolute()), None, False, "", "", classes, []).like
    splits = data.load("set", like=like).splits
    np.testing.assert_equal({role: split.labels for role, split in splits.items()}, trained_on)
    assert next(iter(splits.values())).read([0]).max() == pytest.approx(255 * 16 / 65535)


def test_a_run_of_format_1_keeps_its_withheld_labels_as_a_class():
    np.savez("a.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:2], y_test=[-1, -1])
    like = DataRecord("a.npz", None, False, "", "", ["-1", "0", "1"], []).like
    np.testing.assert_array_equal(data.load("a.npz", like=like).train.labels, LABELS + 1)


def test_a_reading_as_format_2_stores_it():
    stored = json.loads("""{
        "labels": "auto", "splits": {"train": ["b"], "test": ["a"]}, "label_column": "tree",
        "file_column": "id", "unlabelled": ["junk"], "pixel_range": [0, 2040], "axes": null,
        "skip_damaged": true, "ranges": {"16-bit": [0, 2040]}, "ground": 1.0,
        "classes": ["fir", "ash"], "place": "/elsewhere", "is_format_1": false
    }""")
    for split in "ab":
        write.write_image_folder(Path("set", split), np.uint16(IMAGES[:3]) * 4)
        Path("set", split, "t.csv").write_text("id,site,tree\n0,x,ash\n1,x,junk\n2,y,fir\n")
    source = data.load("set", like=data.Reading.from_dict(stored))
    assert source.splits["train"].labels.tolist() == [1, -1, 0] and source.test.names[0][0] == "a"
    np.testing.assert_allclose(source.train.read([0])[0, ..., 0], IMAGES[0] / 510, atol=1e-6)
