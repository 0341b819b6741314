"""--mode=group through the real commands."""

import functools
import json
import timeit
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import data
from experiments.runs.logs import read_scalars
from experiments.speed import timings
from tests.processes import finish, start
from tests.running import assert_same_state, command, refusal, without_its_end


def padded_digits(count):
    digits = data.load("mnist_sample").test.take(slice(count))
    return np.pad(digits.read(slice(None)), [(0, 0), (6, 6), (6, 6), (0, 0)]), digits.labels


def test_it_learns_logs_and_resumes_exactly_on_another_number_of_threads(group_run):
    curves = read_scalars(str(group_run / "logs"))
    assert {"loss/spread", "loss/cross_entropy", "loss/reconstruction"} <= curves.keys()
    assert curves["loss/cross_entropy"][100] < 0.8 * curves["loss/cross_entropy"][10]
    copy = without_its_end(group_run, Path("copy"))
    finish(start("train", copy, env={"TF_NUM_INTEROP_THREADS": "4"}))
    assert_same_state(Path("copy"), group_run, 0)


def test_right_angles_score_as_upright_digits_do(group_run):
    flags = ["--protocol=mnist,right_angles,rotated", "--train_size=100", "--test_size=100"]
    command("svm_eval", f"--run_dir={group_run}", *flags, "--output=rows.json")
    rows = json.loads(Path("rows.json").read_text())
    own = {row["protocol"]: row for row in rows if row["classifier"] == "own"}
    model, (images, labels) = keras.models.load_model(group_run / "model.keras"), padded_digits(100)
    accuracy = np.mean(np.argmax(model(images)["scores"], axis=1) == labels)
    assert own["mnist"]["accuracy"] == own["right_angles"]["accuracy"] == accuracy > 0.2
    assert own["right_angles"]["test_size"] == 400
    assert own["rotated"]["test_set"].endswith("at random angles")


def test_codes_and_the_export_are_pose_times_activation(group_run):
    images, _ = padded_digits(6)
    np.save("digits.npy", images)
    command("encode", f"--run_dir={group_run}", "--dataset=digits.npy")
    command("export", f"--run_dir={group_run}", "--output=exported")
    outputs = keras.models.load_model(group_run / "model.keras")(images)
    expected = outputs["pose"] * outputs["activation"][..., None]
    assert expected.shape == (6, 10, 2)
    for codes in (np.load("codes.npz"), tf.saved_model.load("exported")(images)):
        np.testing.assert_allclose(codes["latent"], expected, atol=1e-5)


def test_the_figures_and_the_measures(group_run):
    command("visualize", f"--run_dir={group_run}", "--examples=20", "--output=figures")
    assert {path.stem for path in Path("figures").glob("*.png")} == {
        *("pose_field", "turned_reconstructions", "accuracy_by_angle", "accuracy_by_transform"),
        "reconstructions",
    }
    measures = json.loads(Path("figures/equivariance.json").read_text())["group"]
    assert measures["quarter_turns"]["changed_predictions"] == 0
    assert measures["quarter_turns"]["largest_pose_error"] < 1e-4
    chosen = np.random.default_rng(0).permutation(2000)[:20]
    images, labels = (each[chosen] for each in padded_digits(2000))
    turned = data.rotate(images, np.random.default_rng(0).uniform(0, 360, 20))
    model = keras.models.load_model(group_run / "model.keras")
    for view, outputs in (("upright", model(images)), ("rotated", model(turned))):
        for head, name in (("logits", "logits"), ("activations", "activation")):
            expected = np.mean(np.argmax(outputs[name], axis=1) == labels)
            assert measures["accuracy_by_head"][head][view] == expected


def test_an_ordinary_convolution_on_oblong_colour_images():
    rng = np.random.default_rng(0)
    np.savez("set.npz", images=rng.random((60, 9, 14, 3)), labels=np.arange(60) % 3)
    flags = ["--mode=group", "--preset=tiny", "--dataset=set.npz", "--max_steps=1"]
    command("train", *flags, "--hparams_override=parts=convolution")
    command("visualize", "--output=figures")
    assert [path.name for path in Path("figures").glob("*.png")] == ["accuracy_by_angle.png"]
    assert "multiple of 4" in refusal("train", *flags, "--hparams_override=window=30")


def test_the_benchmark_times_each_form(monkeypatch):
    """On a clock that each form's step moves by an amount of its own."""
    seconds = {("auto", "harmonic", 5): 1, ("plain", "harmonic", 5): 2}
    seconds |= {("auto", "harmonic", 3): 3, ("auto", "spline", 3): 4}

    def model_of(config, strategy):
        return config.hparams

    def step_of(hparams, strategy, jit):
        form = (hparams[name] for name in ("implementation", "kernel_form", "conv_kernel_size"))
        taken = seconds[tuple(form)]
        return lambda *_: clock.append(clock[-1] + taken)

    clock = [0]
    monkeypatch.setattr(timings, "trainable_model", model_of)
    monkeypatch.setattr(timings, "make_step", step_of)
    monkeypatch.setattr(timeit, "timeit", functools.partial(timeit.timeit, timer=lambda: clock[-1]))
    command("benchmark", "--parts=group", "--preset=tiny", "--repeats=1", "--output=speed.json")
    assert json.loads(Path("speed.json").read_text())["group"] == {
        "tuned": 1,
        "plain routing": 2,
        "3×3 harmonic kernels": 3,
        "3×3 spline kernels": 4,
    }
