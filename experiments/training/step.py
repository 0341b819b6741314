"""The one training step, for one device or many."""

import functools
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

import data
from capsules.base import ImageModel, Tensors
from capsules.hparams import HParams
from capsules.layers import masks
from capsules.optimizers import authors_rmsprop
from capsules.schedules import FlooredDecay
from capsules.tuned import xla
from experiments.cli.errors import UserError
from experiments.runs.config import RunConfig

Step = Callable[[Tensors, bool], tuple[dict[str, np.ndarray], bool]]


def _optimizer(config: RunConfig, hparams: HParams) -> keras.Optimizer:
    if config.optimizer == "sgd":
        rate = FlooredDecay(hparams.learning_rate, hparams.decay_steps, hparams.decay_rate)
        return keras.optimizers.SGD(rate)
    if config.optimizer == "rmsprop":
        return authors_rmsprop(hparams.schedule(), config.batch_size)
    return hparams.adam()


def trainable_model(config: RunConfig, strategy: tf.distribute.Strategy) -> ImageModel:
    """The run's model at step 0, with its optimizer built so that a checkpoint can fill it."""
    with strategy.scope():
        model = config.untrained_model()
        model.compile(_optimizer(config, model.hparams), jit_compile=False)
        model.optimizer.build(model.trainable_weights)
    return model


def distributed_batches(
    config: RunConfig,
    model: ImageModel,
    split: data.Split,
    strategy: tf.distribute.Strategy,
    first_step: int,
) -> Iterator[Tensors]:
    """The same global batches, however many replicas share them."""

    def worker_batches(context: tf.distribute.InputContext) -> tf.data.Dataset:
        batches = config.family.batches(
            model,
            split,
            config.preprocessing,
            batch_size=config.batch_size,
            seed=config.seed,
            first_step=first_step,
            shard=(context.input_pipeline_id, context.num_input_pipelines),
        )
        per_replica = context.get_per_replica_batch_size(config.batch_size)
        return batches.rebatch(per_replica, drop_remainder=True)

    return iter(strategy.distribute_datasets_from_function(worker_batches))


def replica_step(model: ImageModel, batch: Tensors) -> Tensors:
    """What each device does, and a TPU compiles. It returns means over its share of the batch."""
    statistics, outputs = model.learn(batch)
    # On some CPUs a fused ReLU turns NaN into 0, so the decoder can hide a lost code.
    is_finite = tf.reduce_all(tf.math.is_finite(outputs["latent"]))
    statistics["loss"] = tf.where(is_finite, statistics["loss"], np.nan)
    for suffix in model.sparse_masks():
        support = outputs[f"support{suffix}"]
        statistics[f"wins{suffix}"] = masks.winners(support)
        statistics[f"ranked_support{suffix}"] = tf.sort(support, direction="DESCENDING")
    return {name: tf.reduce_mean(value, axis=0) for name, value in statistics.items()}


def make_step(model: ImageModel, strategy: tf.distribute.Strategy, jit: bool = False) -> Step:
    """Returns step(batch, wants_to_stop) → (means over the global batch, any worker wants to)."""
    if jit and not xla.can_compile():
        raise UserError("This TensorFlow has no XLA for this device. Leave out --jit.")
    learn = functools.partial(replica_step, model)
    replica_learn = tf.function(learn, jit_compile=True, autograph=False) if jit else learn

    @tf.function(autograph=False)
    def on_all_replicas(batch: Tensors, stop: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
        results = strategy.run(lambda batch: (replica_learn(batch), tf.identity(stop)), (batch,))
        return tf.nest.map_structure(lambda value: strategy.reduce("MEAN", value, None), results)

    def step(batch: Tensors, wants_to_stop: bool) -> tuple[dict[str, np.ndarray], bool]:
        statistics, stop = on_all_replicas(batch, tf.constant(float(wants_to_stop)))
        return {name: value.numpy() for name, value in statistics.items()}, bool(stop > 0)

    return step
