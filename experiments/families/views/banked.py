"""What the commands take from a frozen stem: a run's batches, and the grid as a control."""

import numpy as np
import tensorflow as tf

import data
from capsules import ViewCaps
from capsules.views import augment
from data.stream import shutdown
from experiments.cli.errors import UserError, blame_settings, note
from experiments.probing.streaming import Extractor

_IMAGES_AT_ONCE = 64


def banked_pairs(
    model: ViewCaps,
    split: data.Split,
    preprocessing: data.Preprocessing,
    *,
    batch_size: int,
    seed: int,
    first_step: int,
    shard: tuple[int, int],
) -> tf.data.Dataset:
    """As `data.training_batches`, with `grids` [b, 2, G, G, F] in the place of the images."""
    most = model.hparams.bank_images
    which = f"{len(split):,}" if len(split) <= most else f"{most:,} of the {len(split):,}"
    note(f"Passing five views each of {which} images through ResNet-18.")
    with blame_settings():
        bank = model.bank_of(preprocessing.apply(split).read, len(split), seed)
    index, shards = shard

    def pairs_at(step: np.ndarray) -> np.ndarray:
        with shutdown.producing():
            return np.split(bank.pairs(int(step), batch_size), shards)[index]

    @tf.autograph.experimental.do_not_convert
    def batch_at(step: tf.Tensor) -> dict[str, tf.Tensor]:
        grids = tf.numpy_function(pairs_at, [step], tf.float32, stateful=False)
        return {"grids": tf.ensure_shape(grids, (batch_size // shards, 2, *bank.grids.shape[2:]))}

    return tf.data.Dataset.counter(first_step).map(batch_at).prefetch(2)


def frozen_grid(model: ViewCaps) -> Extractor:
    """The stem's grid of the image itself, with no other view and no head."""
    if not model.hparams.is_frozen:
        raise UserError("--features=grid is the frozen ResNet-18's, and this run has its own stem.")

    @tf.function(autograph=False)
    def grids(images: tf.Tensor) -> tf.Tensor:
        return model.calibration(model.stem(augment.squared(images, model.hparams.square_side)))

    def extract(split: data.Split) -> np.ndarray:
        found = np.concatenate([grids(images) for images in split.batches(_IMAGES_AT_ONCE)])
        return found.reshape(len(split), -1)

    return extract
