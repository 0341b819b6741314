"""Several replicas and several workers against one device, on the same global batches."""

import json
import socket
from pathlib import Path

import pytest

from tests.running import TINY, assert_same_state, command, finish, saved_arrays, start, wait_for


def flags(optimizer, folder, steps=8):
    sizes = "--hparams_override=boost_step=2,ema_decay=0.5,conv_channels=4,decoder_units=[16]"
    sizes += ",prime_stride=2,learning_rate=0.001,start_at_mean=false"
    # Replicas round differently, and where two supports tie, that swaps their ranks in the mask.
    # With these settings the ranks that count stay at least 14 float32 steps apart.
    untied = ["--batch_size=8", "--seed=5", f"{sizes},routing=8"]
    run = [f"--optimizer={optimizer}", f"--run_dir={folder}", f"--max_steps={steps}"]
    return [*TINY, *untied, *run]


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


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_two_devices_and_two_workers_match_one_device(optimizer):
    command("train", *flags(optimizer, "one"))
    state = saved_arrays("one/model.keras")
    assert state["layers/sparse_mask/vars/1"].max() > 1.3  # The boosts have moved.

    _, err = finish(
        start("train", *flags(optimizer, "two"), "--strategy=mirrored", "--cpu_devices=2")
    )
    assert "2 replica" in err
    assert_same_state(Path("two"), Path("one"), 1e-4, optimizer=False)

    pair = workers(*flags(optimizer, "workers"), "--strategy=multi_worker")
    try:
        (_, chief), (out, err) = map(finish, pair)
    finally:
        pair[1].kill()
    assert "2 replica" in chief and out == ""
    assert len(list(Path("workers/logs").glob("*tfevents*"))) == 1
    assert_same_state(Path("workers"), Path("one"), 1e-4, optimizer=False)


def test_two_devices_start_from_the_same_mean_image():
    dense = [*TINY, "--mode=dense", "--max_steps=2", "--optimizer=sgd"]
    command("train", *dense, "--run_dir=one")
    finish(start("train", *dense, "--run_dir=two", "--strategy=mirrored", "--cpu_devices=2"))
    assert_same_state(Path("two"), Path("one"), 1e-4, optimizer=False)


def test_both_workers_restart_after_one_is_killed():
    command("train", *flags("sgd", "one", 40))
    arguments = [*flags("sgd", "run", 40), "--save_step=10"]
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
    assert_same_state(Path("run"), Path("one"), 1e-4)
