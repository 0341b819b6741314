"""Runs that are killed, damaged, or short of disk."""

import contextlib
import errno
import functools
import json
import resource
import shutil
import signal
import time
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from experiments.cli.errors import UserError
from experiments.runs import folders
from experiments.storage import files, locks
from tests import sample_files
from tests.processes import finish, start, wait_for
from tests.running import TINY, assert_same_state, command, refusal, snapshot
from tools.save_release_fixtures import settle_ranks


def steps_of(run):
    return sorted(int(path.stem[5:]) for path in Path(run, "checkpoints").glob("step-*.keras"))


def logged(run, tag):
    """Every point of a curve, repeats included."""
    events = []
    for path in sorted(Path(run, "logs").glob("*tfevents*")):
        with contextlib.suppress(tf.errors.DataLossError):
            events += tf.compat.v1.train.summary_iterator(str(path))
    return [event.step for event in events for value in event.summary.value if value.tag == tag]


def test_a_run_that_is_killed_and_stopped_ends_as_one_left_alone():
    np.save("digits.npy", sample_files.digits(50)[0])
    flags = ["--preset=tiny", "--dataset=digits.npy", "--shift=2", "--batch_size=8"]
    flags += ["--hparams_override=boost_step=7,routing=2", "--save_step=20", "--keep_every=40"]
    threads = {"TF_NUM_INTRAOP_THREADS": "2"}

    def train(folder, steps=130):
        return start("train", *flags, f"--run_dir={folder}", f"--max_steps={steps}", env=threads)

    finish(train("whole"))
    assert steps_of("whole") == [40, 80, 100, 120, 130]

    process = train("broken", 100)
    wait_for(lambda: 20 in steps_of("broken"), process)
    wait_for(lambda: any(Path("broken/checkpoints").glob(".partial*")), process)
    process.kill()  # In the middle of a save.
    finish(process, -signal.SIGKILL)

    for number in (signal.SIGINT, signal.SIGTERM):
        before = max(steps_of("broken"))
        process = train("broken")
        wait_for(lambda: max(steps_of("broken")) > before, process)  # noqa: B023
        process.send_signal(number)
        _, err = finish(process, 128 + number)
        assert f"from step {before}" in err and f"saved at step {max(steps_of('broken'))}" in err

    finish(train("broken"))
    assert_same_state(Path("broken"), Path("whole"), 1e-6)
    curve = logged("broken", "loss")
    assert curve == sorted(set(curve)) and set(curve) >= set(range(10, 131, 10))
    assert not list(Path("broken").rglob(".partial*"))


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_checkpoint_falls_back_with_a_warning(
    run, capsys, damage, no_tensorboard_pictures
):
    newest = run / "checkpoints" / "step-00000060.keras"
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.write_bytes(content[:5000] if damage == "cut" else content)
    whole = (run / "model.keras").read_bytes()
    if damage == "cut":
        command("encode", "--split=test")
        command("export", "--step=60")
        assert np.load("codes.npz")["step"] == 60
        command("train", f"--run_dir={run}", "--max_steps=61")
        assert newest.read_bytes() == whole
        expected, err = "Using step 60", capsys.readouterr().err
    else:
        shutil.copytree(run, "before")
        (run / "model.keras").write_bytes(content)
        assert "damaged" in refusal("export", "--step=60")
        _, err = finish(start("train", f"--run_dir={run}"))
        assert_same_state(run, Path("before"), 1e-6)
        assert logged(run, "loss") == [10, 20, 30, 40, 50, 60]
        expected = "Using step 30"
    assert "step-00000060.keras is damaged" in err and expected in err


def test_a_copy_that_is_newer_than_every_checkpoint_is_used(run):
    (run / "checkpoints" / "step-00000060.keras").unlink()
    command("encode", "--split=test")
    assert np.load("codes.npz")["step"] == 60


def test_a_run_with_no_whole_checkpoint_is_not_started_over(run):
    for path in run.rglob("*.keras"):
        path.write_bytes(b"")
    before = snapshot(run)
    assert "No whole one" in refusal("train", f"--run_dir={run}")
    assert snapshot(run) == before


def test_a_full_disk_leaves_the_last_checkpoint(run):
    limit_files = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (4_000_000,) * 2)
    before = snapshot(run / "checkpoints"), (run / "model.keras").read_bytes()
    process = start("train", f"--run_dir={run}", "--max_steps=61", before=limit_files)
    assert "full disk" in finish(process, 1)[1].splitlines()[-1]
    assert (snapshot(run / "checkpoints"), (run / "model.keras").read_bytes()) == before


@pytest.mark.parametrize(
    ("save_step", "cause"), [(1, "outputs at step 61"), (5, "loss at step 62")]
)
def test_divergence_names_its_step_and_keeps_the_checkpoints(run, save_step, cause):
    config = json.loads((run / "config.json").read_text())
    config["hparams"]["learning_rate"] = 1e30
    (run / "config.json").write_text(json.dumps(config))
    before = snapshot(run / "checkpoints"), (run / "model.keras").read_bytes()
    message = refusal("train", f"--run_dir={run}", "--max_steps=70", f"--save_step={save_step}")
    assert f"Non-finite {cause}" in message and "step 60 is kept" in message
    assert (snapshot(run / "checkpoints"), (run / "model.keras").read_bytes()) == before


def test_a_second_trainer_is_refused_while_readers_go_on(run, capsys):
    process = start("train", f"--run_dir={run}", "--max_steps=100000", "--save_step=100000")
    try:
        wait_for(lambda: len(list((run / "logs").glob("*tfevents*"))) == 2, process)
        process.send_signal(signal.SIGSTOP)
        assert "Another trainer" in refusal("train", f"--run_dir={run}")
        command("svm_eval", "--protocol=mnist", "--train_size=50", "--test_size=20")
        assert "at step 60 of 100000" in capsys.readouterr().err
    finally:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("content", [None, "{}", '{"format_version": 1}', "{"])
def test_a_folder_that_is_no_run_is_left_alone(content):
    folder = Path("thesis")
    folder.mkdir()
    (folder / ("chapter.tex" if content is None else "config.json")).write_text(content or "text")
    before = snapshot(folder)
    assert "thesis" in refusal("train", *TINY, "--run_dir=thesis")
    assert snapshot(folder) == before and len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("name", ["train", "svm_eval"])
def test_a_newer_format_is_refused(run, name):
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"format_version": 99}))
    assert "format version 99" in refusal(name, f"--run_dir={run}")


def test_a_run_lives_on_any_file_system_that_tensorflow_reads(capsys):
    folder = "ram://bucket/run"
    for steps in (2, 3):
        command("train", *TINY, "--mode=cnn", f"--run_dir={folder}", f"--max_steps={steps}")
    assert "Resuming from step 2" in capsys.readouterr().err
    command("svm_eval", "--protocol=mnist", "--train_size=50", "--test_size=20")
    assert f"Using {folder} (cnn) at step 3" in capsys.readouterr().err
    assert {"config.json", "model.keras", "logs", "evaluation"} <= set(files.names_in(folder))
    assert [path.name for path in Path().iterdir()] == ["runs"]


@pytest.mark.parametrize("answer", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_a_claim_holds_until_it_is_stale(answer, monkeypatch):
    """In an object store, and on disks whose `flock` gives this answer."""
    folder = "cluster/run" if answer else "ram://bucket/leased"
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(answer, "No locks")))
    taken = pytest.raises(UserError, match="Another trainer")
    with locks.sole_trainer(folder), taken, locks.sole_trainer(folder):
        pass
    files.write_text(f"{folder}/{locks.LOCK_NAME}", "")  # What a killed trainer leaves.
    files.write_json(f"{folder}/{locks.LEASE_NAME}", time.time() - 3600)
    assert folders.read_config(folder) is None
    with locks.sole_trainer(folder):
        assert time.time() - files.read_json(f"{folder}/{locks.LEASE_NAME}") < 600


def test_a_released_run_opens_and_resumes(no_tensorboard_pictures):
    fixture = sample_files.ROOT / "tests" / "released_runs" / "format-1"
    shutil.copytree(fixture / "run", "run")
    expected = np.load(fixture / "expected.npz")
    model = keras.models.load_model("run/model.keras")
    np.testing.assert_allclose(model.encode(expected["images"]), expected["latent_4"], atol=1e-5)
    settle_ranks(Path("run"))
    for step in (4, 8):
        command("train", "--run_dir=run", f"--max_steps={step}")
        command("encode", "--run_dir=run", "--split=test")
        codes = np.load("codes.npz")
        for name in ("latent", "mask"):
            np.testing.assert_allclose(codes[name][:8], expected[f"{name}_{step}"], atol=1e-4)


def test_the_copy_stands_in_when_every_checkpoint_is_damaged(run, capsys):
    for path in (run / "checkpoints").iterdir():
        path.write_bytes(path.read_bytes()[:1000])
    command("export")
    assert "Using step 60 of" in capsys.readouterr().err


def test_other_settings_may_replace_a_run_that_saved_nothing(run, no_tensorboard_pictures):
    shutil.rmtree(run / "checkpoints")
    assert "batch_size is 32" in refusal("train", *TINY, "--batch_size=2", "--max_steps=1")
    (run / "model.keras").unlink()
    command("train", *TINY, "--batch_size=2", "--max_steps=1")
    assert json.loads((run / "config.json").read_text())["batch_size"] == 2


@pytest.mark.parametrize("edit", [{"mode": "x"}, {"seed": -1}, {"max_steps": "9"}])
def test_a_spoilt_configuration_is_named(run, edit):
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | edit))
    assert f"{next(iter(edit))} must be" in refusal("svm_eval")
