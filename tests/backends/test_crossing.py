"""Models that leave the process: for another backend, or to train on several devices."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest

import capsules
from tests import sample_files
from tests.backends.helpers import BACKEND, assert_matches, each_backend, library
from tests.sample_files import ROOT

pytestmark = pytest.mark.skipif(BACKEND == "tensorflow", reason="JAX and PyTorch run these")

IMAGES = sample_files.digits(16)[0]
TINY = {"conv_channels": 4, "num_prime_capsules": 2, "decoder_units": (16,), "boost_step": 2}


def start(script, folder, *arguments, python=sys.executable, **environment):
    command = [python, "-c", f"import sys, keras, capsules, numpy as np\n{script}", *arguments]
    return subprocess.Popen(command, cwd=folder, env=os.environ | environment)


@pytest.fixture
def half_trained(tmp_path):
    """A saved model, and the same one after four more steps in this process."""
    model = capsules.SparseCaps(**TINY)
    model.fit(IMAGES, batch_size=4, verbose=0)
    model.save(tmp_path / "first.keras")
    np.save(tmp_path / "images.npy", IMAGES)
    model.fit(IMAGES, batch_size=4, shuffle=False, verbose=0)
    return model


def assert_went_on_alike(path, expected):
    model = keras.models.load_model(path)
    assert model.optimizer.iterations.numpy() == 8
    assert model.sparse_mask.boost.numpy().max() == pytest.approx(1.4)
    for name in ("boost", "frequency"):
        ours, theirs = (getattr(each.sparse_mask, name).numpy() for each in (model, expected))
        assert_matches(ours, theirs, name)
    assert_matches(model.encode(IMAGES), expected.encode(IMAGES), "codes")


GO_ON = """
model = keras.models.load_model("first.keras")
model.fit(images, batch_size=len(images) // 4, shuffle=False, verbose=0)
model.save(sys.argv[1])
"""


@pytest.mark.parametrize("other", [name for name in each_backend if name != BACKEND])
def test_training_goes_on_under_another_backend_and_comes_back(other, half_trained, tmp_path):
    python = ROOT / ".venv/bin/python" if other == "tensorflow" else sys.executable
    if not os.path.exists(python):
        pytest.skip("`make install` has not made the environment with TensorFlow")
    script = "images = np.load('images.npy')" + GO_ON
    assert start(script, tmp_path, "0.keras", python=python, KERAS_BACKEND=other).wait() == 0
    assert_went_on_alike(tmp_path / "0.keras", half_trained)


SHARING = {
    "jax": """
assert len(keras.distribution.list_devices()) == 2
keras.distribution.set_distribution(keras.distribution.DataParallel())
images = np.load("images.npy")""",
    "torch": """
import pathlib, torch
rank, meeting = int(sys.argv[1][0]), pathlib.Path("meeting").absolute().as_uri()
torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
images = np.load("images.npy")[rank::2]""",
}


def test_two_devices_learn_what_one_does(half_trained, tmp_path):
    names = ["0.keras", "1.keras"] if BACKEND == "torch" else ["0.keras"]
    environment = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    children = [start(SHARING[BACKEND] + GO_ON, tmp_path, name, **environment) for name in names]
    assert [child.wait(300) for child in children] == [0] * len(names)
    for name in names:
        assert_went_on_alike(tmp_path / name, half_trained)


@pytest.mark.skipif(BACKEND != "torch", reason="Only there is a layer a PyTorch module")
def test_no_other_method_of_ours_takes_the_place_of_pytorchs():
    def family(base):
        return {base}.union(*map(family, base.__subclasses__()))

    ours = [kind for kind in family(keras.Layer) if kind.__module__.startswith("capsules")]
    reserved = {name for name in dir(library.nn.Module) if name[0] != "_"} - {"compile", "forward"}
    assert capsules.SparseCaps in ours
    assert not [(kind, name) for kind in ours for name in reserved & set(vars(kind))]
