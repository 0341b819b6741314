from experiments.speed import backends
from tests.backends.helpers import BACKEND, library


def test_the_benchmark_times_a_step_under_this_backend():
    settings = {"conv_channels": 2, "num_prime_capsules": 1, "decoder_units": [4], "routing": 1}
    found = backends.time_step(BACKEND, settings, batch_size=2, repeats=1)
    assert found["version"] == library.__version__ and found["step_seconds"] > 0
