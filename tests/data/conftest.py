import functools
import http.server
import threading
from collections import Counter

import numpy as np
import pytest

import data


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    """No test here sees the real hosts, or the user's own downloads."""
    monkeypatch.setenv("SPARSECAPS_OFFLINE", "1")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "default_data_dir"))


@pytest.fixture(scope="session")
def sample():
    return data.load("mnist_sample")


class _Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, outputfile):
        outputfile.write(source.read()[: self.server.cut_off_at])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves `server.folder` on loopback, and stands in for the hosts of MNIST and affNIST."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(_Handler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        httpd.folder, httpd.cut_off_at = folder, None
        httpd.url = f"http://127.0.0.1:{httpd.server_port}/"
        monkeypatch.setattr("data.named.affnist.BASE_URL", httpd.url)
        monkeypatch.setattr("data.named.mnist.PROBE_URL", httpd.url + "mnist")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("SPARSECAPS_OFFLINE")
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def read():
    """Returns read(path, **choices): for each split, how many images have each label."""

    def counts(path, **choices):
        source = data.load(str(path), **choices)
        names = np.array([*(source.class_names or ()), ""])
        return {
            role: dict(Counter([""] * len(s) if s.labels is None else names[s.labels].tolist()))
            for role, s in source.splits.items()
        }

    return counts
