"""A command replaces a file only if it provably wrote that file, for the same job."""

import csv
import json
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import data
from experiments.cli.errors import UserError
from experiments.storage import outputs
from tests import sample_files as write
from tests.running import TINY, command, refusal, snapshot

IMAGES, LABELS = write.digits(60, classes=3)
JOB = outputs.Job("encode", ["run"], {"dataset": "a"})


def test_only_the_same_job_replaces_an_untouched_file():
    for value in (1, 2):
        outputs.write_json("out/a.json", JOB, value)
    shutil.copy("out/a.json", "out/copy.json")
    before = snapshot(Path())
    for path, job, cause in (
        ("out/a.json", outputs.Job("study"), "written by `encode`"),
        ("out/a.json", outputs.Job("encode", ["other"], JOB.choices), "another --run_dir"),
        ("out/a.json", outputs.Job("encode", ["run"], {"dataset": "b"}), "another --dataset"),
        ("out/copy.json", JOB, "nothing shows"),
    ):
        with pytest.raises(UserError, match=cause):
            outputs.write_json(path, job, 3)
    assert snapshot(Path()) == before and Path("out/a.json").read_text() == "2\n"

    Path("out/a.json").write_text("[2]")
    with pytest.raises(UserError, match="has changed"):
        outputs.check_file("out/a.json", JOB, [".json"])


def test_a_file_that_appears_during_the_work_is_kept():
    with pytest.raises(UserError, match="left alone"), outputs.writing("a.json", JOB) as draft:
        Path(draft).write_text("ours")
        Path("a.json").write_text("theirs")
    assert Path("a.json").read_text() == "theirs"


def test_users_files_that_look_like_ours_are_left_alone(run):
    write.write_image_folder(Path("photos"), IMAGES, LABELS)
    Path("paper").mkdir()
    shutil.copy("photos/0/0000.png", "paper/reconstructions.png")
    Path("settings.json").write_text('{"protocol": "https", "hardware": "mine"}')
    np.savez("codes.npz", latent=[1], step=1)
    Path("report").mkdir()
    Path("report/results.json").write_text('[{"protocol": 1, "variant": 2}]')
    shutil.copy("report/results.json", "report/depth.json")
    os.mkfifo("pipe")
    before = snapshot(Path())
    for name, *flags in (
        *(("visualize", f"--output={path}") for path in ("paper", "photos", "photos/0")),
        *((name, "--output=settings.json") for name in ("svm_eval", "benchmark")),
        *((name, "--output=report") for name in ("reproduce", "study", "export")),
        ("encode",),
        ("encode", "--output=pipe"),
    ):
        assert "left alone" in refusal(name, *flags)
    assert snapshot(Path()) == before


def test_two_data_sets_of_one_name_keep_their_codes_and_reports(run):
    write.write_image_folder(Path("site1/images"), IMAGES[:30], LABELS[:30])
    write.write_image_folder(Path("site2/images"), IMAGES[30:45], LABELS[30:45])
    for _ in range(2):
        command("encode", "--dataset=site1/images")
        assert "another --dataset" in refusal("encode", "--dataset=site2/images")
        for site in ("site1", "site2"):
            command("svm_eval", f"--dataset={site}/images")
    assert len(np.load("codes.npz")["latent"]) == 30
    sizes = {
        path.parent.name: json.loads(path.read_text())["test_size"]
        for path in run.glob("evaluation/*/own-latent-svm.json")
    }
    assert sizes == {"images-step-60": 6, "images-step-60-2": 3}


def test_figures_never_join_the_images_around_them(run):
    write.write_image_folder(Path("photos"), IMAGES, LABELS)
    Path("photos/notes").mkdir()
    Path("photos/notes/todo.txt").write_text("mine")
    command("visualize", "--dataset=photos", "--output=photos/notes", "--examples=10")
    assert Path("photos/notes/reconstructions.png").exists()
    assert len(data.load("photos").splits["all"]) == 60


@pytest.mark.parametrize(("name", "delimiter"), [("t.csv", ","), ("t.TSV", "\t")])
def test_codes_as_a_table_are_those_of_the_archive(run, name, delimiter):
    names = np.array(["=1+1", 'a, "b"', "é"])
    write.write_image_folder(Path("photos"), IMAGES[:9], names[LABELS[:9]])
    for output in (name, "codes.npz"):
        command("encode", "--dataset=photos", f"--output={output}")
    with open(name, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=delimiter))
    codes = np.load("codes.npz")
    assert [row["label"] for row in rows] == ["'=1+1"] * 3 + ['a, "b"'] * 3 + ["é"] * 3
    assert [row["filename"] for row in rows][3:] == list(codes["filenames"][3:])
    for key in ("latent", "mask", "support"):
        table = np.float32([[row[c] for c in row if c.startswith(key)] for row in rows])
        np.testing.assert_array_equal(table, codes[key].reshape(9, -1))
    assert np.float32(rows[4]["latent_2_15"]) == codes["latent"][4, 2, 15]


def test_no_file_gets_the_name_of_another_format(run):
    assert ".npz or .csv" in refusal("encode", "--output=codes.parquet")
    assert "in .json" in refusal("svm_eval", "--output=rows.csv")


def test_a_model_that_the_user_saved_into_the_run_is_kept(run):
    keras.models.load_model(run / "model.keras").save(run / "model.keras")
    before = snapshot(run)
    assert "left alone" in refusal("train", *TINY, "--max_steps=61")
    assert snapshot(run) == before
