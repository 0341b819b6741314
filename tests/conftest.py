import os

import pytest

# Tests run side by side, and small models gain nothing from threads.
for name in ("TF_NUM_INTRAOP_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session", autouse=True)
def _offline(tmp_path_factory):
    """No test sees the real hosts, or the user's own downloads."""
    os.environ["SPARSECAPS_OFFLINE"] = "1"
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("tensorflow_datasets"))
