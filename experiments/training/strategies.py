"""Chooses the devices to train on."""

import atexit
import gc
import json
import os
from multiprocessing.pool import ThreadPool

import tensorflow as tf

from data.errors import reason
from experiments.cli.errors import UserError
from experiments.training.hardware import GPU_INSTALL, has_tpu_kernels
from experiments.training.request import Devices


@atexit.register
def _close_thread_pools() -> None:
    """Strategies leave theirs open, and an open one may print a traceback as Python ends."""
    for item in gc.get_objects():
        if type(item) is ThreadPool:
            item.close()


def choose_strategy(devices: Devices) -> tf.distribute.Strategy:
    """This must come before any other use of TensorFlow, which fixes the devices."""
    gpus = tf.config.list_physical_devices("GPU")
    if devices.num_gpus is not None:
        if devices.num_gpus > len(gpus):
            raise UserError(
                f"--num_gpus={devices.num_gpus}, but TensorFlow sees {len(gpus)}. Lower it, or "
                f"if there are more, {GPU_INSTALL}."
            )
        gpus = gpus[: devices.num_gpus]
        tf.config.set_visible_devices(gpus, "GPU")
    if devices.cpu_devices > 1:
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0],
            [tf.config.LogicalDeviceConfiguration()] * devices.cpu_devices,
        )

    name = devices.strategy
    if devices.tpu is not None and name not in ("auto", "tpu"):
        raise UserError(f"--tpu contradicts --strategy={name}. Leave one of them out.")
    if name == "tpu" or devices.tpu is not None:
        return _tpu(devices.tpu)
    if name == "multi_worker" or (name == "auto" and os.environ.get("TF_CONFIG", "{}") != "{}"):
        return _multi_worker()
    if devices.cpu_devices > 1:
        return tf.distribute.MirroredStrategy([f"CPU:{i}" for i in range(devices.cpu_devices)])
    if name == "mirrored" or len(gpus) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def _multi_worker() -> tf.distribute.Strategy:
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        config["cluster"][config["task"]["type"]][config["task"]["index"]]
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(
            "--strategy=multi_worker needs TF_CONFIG in the environment, as in "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from error
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (tf.errors.OpError, ValueError) as error:
        raise UserError(f"Cannot join the workers of TF_CONFIG ({reason(error)}).") from error


def _tpu(name: str | None) -> tf.distribute.Strategy:
    if not has_tpu_kernels():
        raise UserError(
            "This TensorFlow has no TPU kernels. They come with the package tensorflow-tpu: "
            "in a new environment of Python 3.13, run `SPARSECAPS_FOR=tpu pip install -e .`."
        )
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver.connect(name or "local")
        return tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ImportError, OSError, RuntimeError, ValueError) as error:
        raise UserError(
            f"Cannot reach the TPU {name or 'local'!r} ({reason(error)}). "
            "Check --tpu, or use --strategy=auto."
        ) from error


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return True
    return strategy.extended.should_checkpoint
