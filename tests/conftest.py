import gc
import os
from pathlib import Path

import pytest

from experiments.cli import runtime

# Tests run side by side, and small models gain nothing from threads.
for name in ("TF_NUM_INTRAOP_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# Threads that spin as they wait make t-SNE several times slower beside another test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
# A GPU that is asked for would otherwise round the factors of a product to 11 bits.
os.environ.update(NVIDIA_TF32_OVERRIDE="0", JAX_DEFAULT_MATMUL_PRECISION="highest")
# As in the commands. With this allocator, a step takes a third of the time.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # For child processes.


def pytest_collection():
    if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
        runtime.start_tensorflow()  # Before any test imports it.


def pytest_collection_finish():
    gc.freeze()  # Tracing makes much garbage, and every collection would walk the libraries.


@pytest.fixture(scope="session", autouse=True)
def _offline(tmp_path_factory):
    """No test sees the real hosts, or the user's own downloads."""
    os.environ["SPARSECAPS_OFFLINE"] = "1"
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("tensorflow_datasets"))


@pytest.fixture(scope="session")
def _hub_cache(tmp_path_factory):
    from capsules.views.resnet_weights import REPOSITORY, REVISION
    from tests.resnet import write_random_weights

    cache = tmp_path_factory.mktemp("hub")
    model = cache / f"models--{REPOSITORY.replace('/', '--')}"
    return cache, write_random_weights(model / "snapshots" / REVISION)


@pytest.fixture
def cached_resnet(_hub_cache, monkeypatch):
    """The folder of a ResNet-18 of random weights, which models find as if they had fetched it."""
    cache, folder = _hub_cache
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    return folder
