import keras
import pytest


@pytest.fixture(autouse=True)
def _seeded_weights():
    keras.utils.set_random_seed(0)
