"""What the machine has, and which part of it a strategy trains on."""

import collections
import os
import shutil
import subprocess

import tensorflow as tf

GPU_INSTALL = "add NVIDIA's libraries with `SPARSECAPS_FOR=gpu pip install -e .`"


def has_tpu_kernels() -> bool:
    from tensorflow.python.framework import kernels  # No public name tells.

    return bool(kernels.get_registered_kernels_for_op("TPUExecute").kernel)


def replica_kinds(strategy: tf.distribute.Strategy) -> list[str]:
    """CPU, GPU or TPU, for each replica that this process drives."""
    if strategy is tf.distribute.get_strategy():
        return ["GPU" if tf.config.get_visible_devices("GPU") else "CPU"]
    devices = strategy.extended.worker_devices
    return [tf.DeviceSpec.from_string(device).device_type for device in devices]


def host_share(strategy: tf.distribute.Strategy) -> float:
    """How much of the global batch is worked on in this machine's main memory."""
    return replica_kinds(strategy).count("CPU") / strategy.num_replicas_in_sync


def described(strategy: tf.distribute.Strategy) -> str:
    kinds = replica_kinds(strategy)
    if "GPU" in kinds:
        details = map(
            tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU")
        )
        kinds = [f"GPU ({each.get('device_name', 'unnamed')})" for each in details]
    listed = ", ".join(f"{count} × {kind}" for kind, count in collections.Counter(kinds).items())
    others = strategy.num_replicas_in_sync - len(kinds)
    return f"Devices: {listed}" + (f", and {others} on other workers." if others else ".")


def unloaded_gpu() -> str | None:
    """What to tell the user, if NVIDIA's driver has a GPU and TensorFlow has none."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or tf.config.list_physical_devices("GPU") or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):  # The tool is there, and no driver answers.
        return None
    if not names.strip():
        return None
    return (
        f"Warning: this machine has a GPU ({names.splitlines()[0]}) that TensorFlow cannot load, "
        f"so it stays idle. To use it, {GPU_INSTALL}. TF_CPP_MIN_LOG_LEVEL=0 shows what is missing."
    )
