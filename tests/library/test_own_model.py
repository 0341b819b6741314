"""A user's own subclass of `ImageModel`, written as docs/architecture.md says."""

from __future__ import annotations

import dataclasses

import keras
import numpy as np
import tensorflow as tf

from capsules.base import ImageModel
from capsules.hparams import HParams
from experiments.probing import streaming
from tests import sample_files


@dataclasses.dataclass(frozen=True, kw_only=True)
class PooledHParams(HParams):
    units: int = 3
    activation: str = "tanh"


@keras.saving.register_keras_serializable(package="tests")
class Pooled(ImageModel):
    hparams_class = PooledHParams

    def build_layers(self, image_shape):
        self.dense = keras.layers.Dense(self.hparams.units, self.hparams.activation)
        self.dense.build((None, image_shape[2]))

    def forward(self, images, labels=None, training=False):
        return {"latent": self.dense(tf.reduce_mean(images, [1, 2]))[:, None]}

    def losses_of(self, batch, outputs):
        return {"loss": tf.reduce_sum(tf.square(outputs["latent"] - 1), [1, 2])}

    def training_bytes(self, image_shape, batch_size):
        return 0


def test_four_methods_are_enough_to_train_save_and_encode(tmp_path):
    images, model = sample_files.noise(6, 5, 7, 3), Pooled(units=2, learning_rate=0.1)
    losses = model.fit(images, epochs=3, verbose=0).history["loss"]
    assert losses[2] < losses[0]
    model.save(tmp_path / "model.keras")
    kernel, bias = model.get_weights()
    expected = np.tanh(images.mean(axis=(1, 2)) / 255 @ kernel + bias)[:, None]
    loaded = keras.models.load_model(tmp_path / "model.keras")
    codes = streaming.activations(loaded, images, ["latent"])["latent"]
    np.testing.assert_allclose(codes, expected, atol=1e-5)
