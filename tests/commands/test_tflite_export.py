from pathlib import Path

import keras
import numpy as np
import pytest

import capsules
import data
from tests.lite import run_tflite
from tests.running import command, refusal

DIGITS = data.load("mnist_sample").test.read(slice(200))


def assert_same_outputs(path, model, images):
    for batch in (images, images[:1]):
        found = run_tflite(Path(path).read_bytes(), batch)
        assert {"latent", "mask", "support", "scores"} <= found.keys()
        for name, value in model.activations(batch, list(found)).items():
            np.testing.assert_allclose(found[name], value, rtol=0, atol=1e-4, err_msg=name)


def test_a_sparse_runs_file_gives_the_codes_of_keras(run):
    command("export", "--format=tflite")
    assert_same_outputs(
        run / "encoder.tflite", keras.models.load_model(run / "model.keras"), DIGITS
    )
    assert "another --image_size" in refusal("export", "--format=tflite", "--image_size=40")


def test_the_packaged_models_file_gives_the_codes_of_keras():
    command("export", "--pretrained", "--output=digits.tflite")
    assert_same_outputs("digits.tflite", capsules.load_pretrained(), DIGITS)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--image_size=28"], "any size"),
        (["--format=saved_model", "--output=a.tflite"], "is a folder"),
        (["--format=tflite", "--output=a.keras"], "End --output in .tflite"),
        (["--format=tflite", "--image_size=0"], "from 1 to 4096"),
        (["--format=tflite", "--image_size=9x5000"], "from 1 to 4096"),
    ],
)
def test_contradictions_are_refused(run, flags, cause):
    assert cause in refusal("export", *flags)
