"""Several replicas and several workers against one device, on the same global batches."""

import dataclasses
import json
import socket
from pathlib import Path

import numpy as np

from experiments.runs.folders import write_config
from tests import sample_files
from tests.processes import finish, start, wait_for
from tests.running import TINY, assert_same_state, command, planned, saved_arrays


def in_double_precision(folder, *flags):
    """Sets up a run, and returns the flag that trains it.

    Replicas round differently, and where two supports tie within that, their ranks swap.
    In float64 they do not come that near, whatever the seed.
    """
    np.save("digits.npy", sample_files.digits(64)[0])
    sizes = "--hparams_override=boost_step=2,ema_decay=0.5,conv_channels=4,decoder_units=[16]"
    config = planned(
        *TINY, "--dataset=digits.npy", "--batch_size=8", f"{sizes},routing=2", *flags
    ).config
    write_config(folder, dataclasses.replace(config, precision="float64"))
    return f"--run_dir={folder}"


def workers(*arguments):
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    return [
        start("train", *arguments, env={"TF_CONFIG": json.dumps(config), "no_proxy": "127.0.0.1"})
        for config in configs
    ]


def test_two_devices_and_two_workers_match_one_device():
    """Adam's moments are compared too, since its steps would hide a gradient of the wrong scale."""
    one, two, both = (
        in_double_precision(folder, "--max_steps=8") for folder in ("one", "two", "workers")
    )
    command("train", one)
    state = saved_arrays("one/model.keras")
    assert state["layers/sparse_mask/vars/1"].max() > 1.3  # The boosts have moved.

    _, err = finish(start("train", two, "--strategy=mirrored", "--cpu_devices=2"))
    assert "2 replica" in err and "Devices: 2 × CPU." in err
    assert_same_state(Path("two"), Path("one"), 1e-9)

    pair = workers(both, "--strategy=multi_worker")
    try:
        (_, chief), (out, err) = map(finish, pair)
    finally:
        pair[1].kill()
    assert "2 replica" in chief and out == ""
    assert "Devices: 1 × CPU, and 1 on other workers." in chief
    assert len(list(Path("workers/logs").glob("*tfevents*"))) == 1
    assert_same_state(Path("workers"), Path("one"), 1e-9)


def test_two_devices_start_from_the_same_mean_image():
    dense = [
        *TINY,
        "--mode=dense",
        "--max_steps=2",
        "--optimizer=sgd",
        "--hparams_override=routing=1",
    ]
    command("train", *dense, "--run_dir=one")
    finish(start("train", *dense, "--run_dir=two", "--strategy=mirrored", "--cpu_devices=2"))
    assert_same_state(Path("two"), Path("one"), 1e-4, optimizer=False)


def test_two_devices_augment_and_normalize_a_batch_as_one_does():
    flags = [*TINY, "--mode=efficient", "--max_steps=2", "--optimizer=sgd"]
    command("train", *flags, "--run_dir=one")
    finish(start("train", *flags, "--run_dir=two", "--strategy=mirrored", "--cpu_devices=2"))
    assert_same_state(Path("two"), Path("one"), 1e-5, optimizer=False)


def test_both_workers_restart_after_one_is_killed():
    command("train", in_double_precision("one", "--optimizer=sgd", "--max_steps=40"))
    arguments = [in_double_precision("run", "--optimizer=sgd", "--max_steps=40", "--save_step=10")]
    pair = workers(*arguments)
    try:
        wait_for(Path("run/checkpoints/step-00000010.keras").exists, pair[0])
        pair[1].kill()
        _, err = pair[0].communicate(timeout=300)
        assert pair[0].returncode != 0 and "Traceback" not in err
        assert not Path("run/checkpoints/step-00000040.keras").exists()
        pair = workers(*arguments)
        (_, err), _ = map(finish, pair)
    finally:
        for process in pair:
            process.kill()
    assert "Resuming from step" in err
    assert_same_state(Path("run"), Path("one"), 1e-9)
