"""What the pose search costs."""

import functools

import capsules
import data
from experiments.families.family import Stopwatch

_IMAGES = 512


def search_rates(stopwatch: Stopwatch) -> dict[str, float]:
    """Images a second, for 40×40 digits, with the pretrained model's views and with one."""
    digits = data.load("mnist_sample").test.take(slice(_IMAGES))
    images = data.affine_digits(digits, seed=0).read(slice(None))
    searching = capsules.load_pretrained()
    upright = capsules.FramedCaps.from_config(searching.get_config() | {"search_views": 1})
    upright.build(images.shape)
    upright.set_weights(searching.get_weights())
    models = {f"{searching.hparams.search_views} views": searching, "the frame alone": upright}
    rates = {}
    for name, model in models.items():
        rates[name] = len(images) / stopwatch.seconds(functools.partial(model.encode, images))
        print(f"Framed encoding, {name + ':':17} {rates[name]:.0f} images/s")
    return rates
