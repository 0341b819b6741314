import json
import runpy
import sys

import keras
import numpy as np
import pytest

import data
from tests.backends.helpers import close
from tests.sample_files import ROOT


def test_the_example_trains_the_papers_model_and_writes_its_codes(tmp_path, monkeypatch):
    sizes = {"conv_channels": 2, "num_prime_capsules": 1, "decoder_units": [4], "boost_step": 2}
    flags = ["--steps=4", "--batch_size=8", f"--settings={json.dumps(sizes)}"]
    monkeypatch.setattr(sys, "argv", ["example", *flags, f"--output={tmp_path}"])
    script = str(ROOT / "examples" / "train_on_any_backend.py")
    runpy.run_path(script)

    model = keras.models.load_model(tmp_path / "model.keras")
    assert model.optimizer.iterations.numpy() == 4
    assert model.sparse_mask.boost.numpy().max() == pytest.approx(1.2)
    images = np.pad(data.load("mnist_sample").test.read(range(5)), [(0,), (6,), (6,), (0,)])
    close(np.load(tmp_path / "codes.npy")[:5], model.encode(images), atol=1e-5)
    with pytest.raises(SystemExit):  # It would replace the model.
        runpy.run_path(script)
